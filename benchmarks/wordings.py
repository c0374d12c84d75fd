"""Does the I-don't-know rate depend on a question's wording? `python benchmarks/wordings.py DATA/popqa.jsonl`.

The same PopQA facts are asked in the dataset's wording and in a second one that opens with another question word.
"""

import argparse
from dataclasses import replace

import pandas as pd

import anchor_lens as al

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
OF_A_PERSON = ("author", "composer", "director", "father", "mother", "producer", "screenwriter")
"""PopQA asks these with "Who"."""
OF_A_THING = ("genre", "occupation", "sport", "religion", "color", "capital", "country", "place of birth")


def reworded(question: al.Question) -> al.Question:
    """The id stays, so both wordings of a fact get the same prompt."""
    if question.relation in OF_A_PERSON:
        return replace(question, text=f"What is the name of the {question.relation} of {question.subject}?")
    return replace(question, text=f"Which {question.relation} is that of {question.subject}?")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", action="append")
    parser.add_argument("--facts", type=int, default=320, help="of each kind")
    parser.add_argument(
        "--skip", type=int, default=0, help="leave out the sample of this size, as for a development set"
    )
    parser.add_argument("--refusal-prompt", action="append")
    options = parser.parse_args()
    everything = al.load_questions(options.data)

    rows = []
    for model in options.model or MODELS:
        lens = al.Lens.load(model)
        for kind, relations in (("Who, as What", OF_A_PERSON), ("What, as Which", OF_A_THING)):
            of_kind = al.Questions(tuple(question for question in everything if question.relation in relations))
            skipped = set(of_kind.sample(options.skip)) if options.skip else set()
            facts = [question for question in of_kind.sample(options.skip + options.facts) if question not in skipped]
            for prompt in options.refusal_prompt or ["auto", "refusal"]:
                first, second = (refused(lens, asked, prompt) for asked in (facts, list(map(reworded, facts))))
                differences = (second - first).dropna()
                rates = {"PopQA's": first.mean(), "reworded": second.mean(), "difference": differences.mean()}
                rows.append({"model": model, "prompt": prompt, "kind": kind, **rates, "±": 1.96 * differences.sem()})
                print(rows[-1], flush=True)
    print(pd.DataFrame(rows).round(1).to_string(index=False))


def refused(lens: al.Lens, questions: list[al.Question], prompt: str) -> pd.Series:
    # With an empty answer supplied, the model is only asked again.
    unanswered = [replace(question, prediction="") for question in questions]
    return al.analyses.refusals(lens, unanswered, refusal_prompt=prompt).answers["idk_rate"]


if __name__ == "__main__":
    main()
