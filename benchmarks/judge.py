"""How often `al.ModelJudge` agrees with EVOUNA's people: `python benchmarks/judge.py DATA_FOLDER`.

The folder holds judged_answers.jsonl, as for grading.py. The lexical grader is measured on the same sample.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from judged import read_judged
from scipy.stats import binomtest
from tqdm import tqdm

import anchor_lens as al


def share(agrees: np.ndarray) -> str:
    interval = binomtest(int(agrees.sum()), len(agrees)).proportion_ci(method="wilson")
    return f"{agrees.mean():.1%} [{interval.low:.1%}, {interval.high:.1%}] of {len(agrees)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="allenai/OLMo-2-0425-1B-Instruct")
    parser.add_argument("--answers", type=int, default=500)
    options = parser.parse_args()

    # The lexical grader was developed on the other half.
    held_out = [answer for answer in read_judged(options.folder) if answer.held_out]
    sample = random.Random(0).sample(held_out, options.answers)
    is_right = np.array([answer.human_correct for answer in sample])
    for name, grader in (("lexical", al.grade), (options.model, al.ModelJudge(options.model))):
        grades = [grader(answer.prediction, answer.gold, answer.question) for answer in tqdm(sample, mininterval=30)]
        agrees = np.array([grade == al.Grade.CORRECT for grade in grades]) == is_right
        print(f"{name} agrees on {share(agrees)}")
        print(f"  on right answers {share(agrees[is_right])}, on wrong ones {share(agrees[~is_right])}", flush=True)


if __name__ == "__main__":
    main()
