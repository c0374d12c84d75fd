"""Measure the graders against people's verdicts: python benchmarks/grading.py DATA_FOLDER"""

import argparse
from pathlib import Path
from statistics import fmean

from judged import Judged, halves, read_judged

from anchor_lens.data.grading import GRADERS, Grade

SOURCES = {"evouna_nq": "NQ", "evouna_tq": "TriviaQA"}


def figures(verdicts: list[tuple[Judged, bool]]) -> list[float]:
    """Agreement on each source, then the share of wrong answers accepted on each and on both."""
    groups = [[pair for pair in verdicts if pair[0].source == source] for source in SOURCES]
    agreement = [fmean(answer.human_correct == accepted for answer, accepted in group) for group in groups]
    false_accepts = [
        fmean(accepted for answer, accepted in group if not answer.human_correct) for group in (*groups, verdicts)
    ]
    return agreement + false_accepts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds judged_answers.jsonl")
    answers = read_judged(parser.parse_args().folder)
    columns = [*SOURCES.values(), *SOURCES.values(), "both"]
    print(f"{'':<32}{'agreement':>20}{'wrong answers accepted':>30}")
    print(f"{'grader':<11}{'half':<13}{'answers':>8}" + "".join(f"{column:>10}" for column in columns))
    for name, grader in GRADERS.items():
        verdicts = [(a, grader(a.prediction, a.gold, a.question) == Grade.CORRECT) for a in answers]
        for half, rows in halves(answers):
            cells = "".join(f"{figure:>10.1%}" for figure in figures([verdicts[row] for row in rows]))
            print(f"{name:<11}{half:<13}{len(rows):>8}{cells}")


if __name__ == "__main__":
    main()
