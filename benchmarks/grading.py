"""Measure the graders against people's verdicts and GSM8K's, and time them: python benchmarks/grading.py DATA_FOLDER

The folder holds judged_answers.jsonl, with the fields source (evouna_nq or evouna_tq), model, question, gold,
prediction and human_correct, and gsm8k_solutions.jsonl, with question, gold, solution and is_correct.
"""

import argparse
import re
import time
from pathlib import Path
from statistics import fmean

from judged import Judged, halves, read_judged, read_rows

from anchor_lens.data.grading import GRADERS, Grade, grade

SOURCES = {"evouna_nq": "NQ", "evouna_tq": "TriviaQA"}


def figures(verdicts: list[tuple[Judged, bool]]) -> list[float]:
    """Agreement on each source, then the share of wrong answers accepted on each and on both."""
    groups = [[pair for pair in verdicts if pair[0].source == source] for source in SOURCES]
    agreement = [fmean(answer.human_correct == accepted for answer, accepted in group) for group in groups]
    false_accepts = [
        fmean(accepted for answer, accepted in group if not answer.human_correct) for group in (*groups, verdicts)
    ]
    return agreement + false_accepts


def report_judged(answers: list[Judged]) -> None:
    columns = [*SOURCES.values(), *SOURCES.values(), "both"]
    print(f"{'':<32}{'agreement':>20}{'wrong answers accepted':>30}")
    print(f"{'grader':<11}{'half':<13}{'answers':>8}" + "".join(f"{column:>10}" for column in columns))
    for name, grader in GRADERS.items():
        verdicts = [(a, grader(a.prediction, a.gold, a.question) == Grade.CORRECT) for a in answers]
        for half, rows in halves(answers):
            cells = "".join(f"{figure:>10.1%}" for figure in figures([verdicts[row] for row in rows]))
            print(f"{name:<11}{half:<13}{len(rows):>8}{cells}")


def report_gsm8k(folder: Path) -> None:
    """Each solution as published, then without its closing "A:" line and its calculator's notes."""
    rows = read_rows(folder / "gsm8k_solutions.jsonl")
    print(f"\n{'grader':<11}{'GSM8K':<13}{'answers':>8}{'agreement':>12}{'wrong answers accepted':>25}")
    for name, grader in GRADERS.items():
        for form, removed in (("published", "(?!)"), ("unmarked", r"<<.*?>>|\nA: .*\Z")):
            verdicts = [
                (row["is_correct"], grader(re.sub(removed, "", row["solution"]), [row["gold"]], row["question"]))
                for row in rows
            ]
            agreement = fmean(right == (ours == Grade.CORRECT) for right, ours in verdicts)
            accepted = fmean(ours == Grade.CORRECT for right, ours in verdicts if not right)
            print(f"{name:<11}{form:<13}{len(rows):>8}{agreement:>12.2%}{accepted:>25.2%}")


def long_inputs(size: int) -> dict[str, tuple[str, list[str]]]:
    letters = str.maketrans("0123456789", "bakedimonu")
    names = [f"{number * 7919:09}"[::-1].translate(letters).title() for number in range(size)]
    return {
        "line breaks": ("Lyon" + "\n" * size + "I think", ["Paris"]),
        "lines of working": ("3 * 4 = 12\n" * size, ["14"]),
        "gold answers": ("It is Lyon, I think", names),
        "items of one gold list": (", ".join(reversed(names)), [", ".join(names)]),
    }


def report_time() -> None:
    sizes = (1000, 4000, 16000)
    print(f"\n{'seconds for this many':<24}" + "".join(f"{size:>9}" for size in sizes))
    inputs = [long_inputs(size) for size in sizes]
    for kind in inputs[0]:
        seconds = []
        for sized in inputs:
            start = time.process_time()
            grade(*sized[kind])
            seconds.append(time.process_time() - start)
        print(f"{kind:<24}" + "".join(f"{value:>9.2f}" for value in seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds judged_answers.jsonl and gsm8k_solutions.jsonl")
    folder = parser.parse_args().folder
    report_judged(read_judged(folder))
    report_gsm8k(folder)
    report_time()


if __name__ == "__main__":
    main()
