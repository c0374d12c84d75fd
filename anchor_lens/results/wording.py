"""How the summary, the figures and the report name models, datasets and spans, and how they word a number."""

import re
from collections.abc import Iterable

import pandas as pd

_BENCHMARKS = {
    "popqa": "PopQA",
    "triviaqa": "TriviaQA",
    "hotpotqa": "HotpotQA",
    "nq": "NQ",
    "gsm8k": "GSM8K",
    "commonsenseqa": "CommonsenseQA",
    "truthfulqa": "TruthfulQA",
    "mmlu": "MMLU",
    "squad": "SQuAD",
    "xquad": "XQuAD",
    "ragtruth": "RAGTruth",
    "ragtruth_qa": "RAGTruth QA",
}
_PART_OF_A_NAME = re.compile(r"(?:^|(?<=, ))\w+(?=$|, | \()")
"""A dataset's own name, also where a result's name stands before it or a run's folder after it."""
_SPANS = {
    "exact_question": "the question's key words",
    "subject": "the question's subject",
    "property": "the words for what is asked",
    "question": "the whole question",
    "choices": "the options",
    "context": "the passage",
    "answer_sentence": "the passage's sentence with the answer",
    "thinking": "the reasoning",
    "earlier_answer": "the reply so far",
    "with_restated_subject": "the question's key words and their copy in the reply",
}


def model_titles(models: Iterable[str]) -> dict[str, str]:
    """Map each model's name to its last part: `org/model` to `model`."""
    return _unless_alike({model: model.rstrip("/").rsplit("/", 1)[-1] for model in models})


def dataset_titles(datasets: Iterable[str]) -> dict[str, str]:
    """Map each dataset's name to the spelling that papers use: `popqa` to `PopQA`."""

    def title(dataset: str) -> str:
        return _PART_OF_A_NAME.sub(lambda part: _BENCHMARKS.get(part[0], part[0]), dataset)

    return _unless_alike({dataset: title(dataset) for dataset in datasets})


def _unless_alike(titles: dict[str, str]) -> dict[str, str]:
    """Return the titles, or the names themselves if two titles would look alike."""
    return titles if len(set(titles.values())) == len(titles) else {name: name for name in titles}


def span_words(span: object) -> str:
    """Say which tokens a span holds. Results that did not record their span give None or NaN."""
    if not isinstance(span, str):
        return "the chosen tokens"
    return _SPANS.get(span, f"the span {span}")


def p_value_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def difference_words(
    value: float, low: float, high: float, style: str, unit: str = "", words: tuple[str, str] = ("higher", "lower")
) -> str:
    """Give a difference's size and direction: -9 with the interval -12 to -5 is "9 points [5, 12] lower"."""
    if value < 0:
        return difference_words(-value, -high, -low, style, unit, words[::-1])
    interval = "" if pd.isna(low) else f" [{low:z{style}}, {high:z{style}}]"
    return f"{value:z{style}}{unit}{interval} {words[0]}"
