"""Measure the span extractors: python benchmarks/spans.py DATA_FOLDER [--qa]"""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from judged import Judged, halves, read_judged, read_rows
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from anchor_lens.data.extraction import CharRange, key_phrase, question_keywords

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Model-labelled: the row of nq.jsonl, counted from 0, and the characters of its subject's name.
NQ_SUBJECTS = Path(__file__).with_name("nq_subjects.csv")


def places(piece: str, text: str, flags: int = 0) -> list[CharRange]:
    return [match.span() for match in re.finditer(re.escape(piece), text, flags)] if piece else []


def alias_places(answer: Judged) -> list[CharRange]:
    """Wherever a gold alias occurs in the prediction, in any letter case."""
    return [place for alias in answer.gold for place in places(alias.strip(), answer.prediction, re.I)]


def iou(one: CharRange, other: CharRange) -> float:
    shared = max(0, min(one[1], other[1]) - max(one[0], other[0]))
    return shared / (one[1] - one[0] + other[1] - other[0] - shared)


def finds_alias(extract: Callable[[str, str], CharRange | None], answer: Judged) -> bool:
    span = extract(answer.question, answer.prediction)
    return span is not None and any(iou(span, place) >= 0.5 for place in alias_places(answer))


def sentence_answers(folder: Path) -> list[Judged]:
    """The correct answers of 5 to 40 words that contain a gold alias."""
    return [
        answer
        for answer in read_judged(folder)
        if answer.human_correct and 5 <= len(answer.prediction.split()) <= 40 and alias_places(answer)
    ]


def report_answers(name: str, extract: Callable[[str, str], CharRange | None], answers: list[Judged]) -> None:
    hits = [finds_alias(extract, answer) for answer in answers]
    for half, rows in halves(answers):
        print(f"{name:<6}{half:<13}{len(rows):>8}{fmean(hits[row] for row in rows):>12.1%}")


def covers(spans: Sequence[CharRange], text: str, subject: str) -> bool:
    """Whether every character of the subject but its spaces lies in some span."""
    inside = {offset for start, end in spans for offset in range(start, end)}
    return any(
        all(offset in inside or text[offset].isspace() for offset in range(*place)) for place in places(subject, text)
    )


def token_use(tokenizer: PreTrainedTokenizerBase, text: str) -> tuple[float, bool]:
    """The share of tokens that the keywords take, and whether as many are left for the control."""
    spans = question_keywords(text)
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    others = [(start, end) for start, end in offsets if not any(start < b and a < end for a, b in spans)]
    taken = len(offsets) - len(others)
    spare = sum(any(char.isalnum() for char in text[start:end]) for start, end in others)
    return taken / len(offsets), 0 < taken <= spare


def question_sets(folder: Path) -> dict[str, list[tuple[str, str | None]]]:
    """Each set's questions, with their subjects where those are known."""
    rows = {name: read_rows(folder / f"{name}.jsonl") for name in ("popqa", "triviaqa", "hotpotqa", "nq")}
    sets = {name: [(row["question"], row.get("subj")) for row in own] for name, own in rows.items()}
    sets["popqa, lower"] = [(row["question"].lower(), (row["subj"] or "").lower()) for row in rows["popqa"]]
    labels = (map(int, line.split(",")) for line in NQ_SUBJECTS.read_text(encoding="utf-8").splitlines()[1:])
    questions = [row["question"] for row in rows["nq"]]
    sets["nq, labelled"] = [(questions[row], questions[row][start:end]) for row, start, end in labels]
    return sets


def report_questions(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    print(f"{'set':<14}{'questions':>10}{'tokens taken':>14}{'control possible':>18}{'subject covered':>17}")
    for name, rows in question_sets(folder).items():
        shares, controlled = zip(*(token_use(tokenizer, text) for text, _ in rows), strict=True)
        line = f"{name:<14}{len(rows):>10}{fmean(shares):>14.1%}{fmean(controlled):>18.1%}"
        if any(subject for _, subject in rows):
            line += f"{fmean(covers(question_keywords(text), text, subject or '') for text, subject in rows):>17.1%}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds judged_answers.jsonl and the four question sets")
    parser.add_argument("--qa", action="store_true", help="also measure the QA model (minutes on a CPU)")
    arguments = parser.parse_args()
    report_questions(arguments.folder)
    answers = sentence_answers(arguments.folder)
    print(f"\n{'':<6}{'half':<13}{'answers':>8}{'IoU >= 0.5':>12}")
    report_answers("rule", key_phrase, answers)
    if arguments.qa:
        from anchor_lens.model.qa_extractor import QAExtractor

        report_answers("qa", QAExtractor(), answers)


if __name__ == "__main__":
    main()
