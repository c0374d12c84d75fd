"""Which rows must stay together, and their folds."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int
from numpy import ndarray
from scipy.cluster.hierarchy import DisjointSet

from anchor_lens.data.questions import Question
from anchor_lens.errors import UndefinedError
from anchor_lens.stats.seeding import random_stream

MIN_CLASS = 5


def related_groups(questions: Sequence[Question]) -> Int[ndarray, " row"]:
    """One number for all rows that are linked by a shared question or a shared subject."""
    linked = DisjointSet(range(len(questions)))
    first_row: dict[tuple[str, str], int] = {}
    for row, question in enumerate(questions):
        for kind, text in (("question", question.text), ("subject", question.subject)):
            if text:
                linked.merge(row, first_row.setdefault((kind, " ".join(text.casefold().split())), row))
    return np.unique([linked[row] for row in range(len(questions))], return_inverse=True)[1]


def assign_folds(groups: Int[ndarray, " row"], n_folds: int, seed: int, draw: int = 0) -> Int[ndarray, " row"]:
    """Folds of near-equal size that keep each group whole. The labels play no part."""
    sizes = np.bincount(groups)
    if len(sizes) < n_folds:
        raise UndefinedError(
            f"Undefined: {n_folds} folds need {n_folds} unrelated questions, but there are {len(sizes)}."
        )
    shuffled = random_stream(seed, "folds", draw).permutation(len(sizes))
    fold_of_group, filled = np.empty(len(sizes), dtype=int), np.zeros(n_folds, dtype=int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[group] = filled.argmin()
        filled[fold_of_group[group]] += sizes[group]
    return np.asarray(fold_of_group[groups])


def require_both_classes(correct: Bool[ndarray, " row"], folds: Int[ndarray, " row"] | None = None) -> None:
    n_correct, total = int(correct.sum()), len(correct)
    in_one_fold = folds is not None and any(len(set(folds[correct == label])) < 2 for label in (True, False))
    if min(n_correct, total - n_correct) < MIN_CLASS or in_one_fold:
        easier = "better-known subjects (--most-popular) or a larger model"
        raise UndefinedError(
            f"Undefined: {n_correct} correct of {total} usable answers, and a probe needs at least {MIN_CLASS} "
            f"right and {MIN_CLASS} wrong on unrelated subjects; use more questions, "
            f"{easier if 2 * n_correct <= total else 'or harder ones'}."
        )
