"""Which rows are related, and so share a fold and are resampled together.

Rows are related if they share a passage, a subject or a question. An instruction, such as "Summarise this article", is
no question: it says nothing of what a row is about, and would tie a whole dataset into one group.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache

import numpy as np
from jaxtyping import Bool, Int
from numpy import ndarray
from scipy.cluster.hierarchy import DisjointSet

from anchor_lens.data.questions import Question
from anchor_lens.errors import UndefinedError
from anchor_lens.stats.bootstrap import random_stream

_REFERS_TO_PASSAGE = re.compile(
    r"\b(?:summar\w+|tl;?dr|following|above|below"
    r"|(?:this|these|the) (?:articles?|passages?|texts?|documents?|reviews?))\b"
)
_FEWEST_PASSAGES = 5
_LEAST_SHARE_OF_PASSAGES = 0.1


def related_groups(questions: Sequence[Question]) -> Int[ndarray, " row"]:
    """Give each row a group number. Rows that are linked by a passage, a subject or a question get the same one."""

    @cache  # the segments of a reply share their passage
    def key(text: str | None) -> str:
        return " ".join((text or "").casefold().split())

    texts = [key(question.text) for question in questions]
    passages = ["" if question.closed_book else key(question.context) for question in questions]
    instructions = _instructions(questions, texts, passages)
    links = []
    for question, text, passage in zip(questions, texts, passages, strict=True):
        is_instruction = passage and text in instructions
        shared = {"question": "" if is_instruction else text, "subject": key(question.subject), "passage": passage}
        links.append([link for link in shared.items() if link[1]])
    return linked_groups(links)


def _instructions(questions: Sequence[Question], texts: Sequence[str], passages: Sequence[str]) -> set[str]:
    """Find the texts that come with several passages, and either refer to the passage or come with many of them.

    A text that has the same gold answer under all its passages is a question all the same.
    """
    asked: defaultdict[str, dict[str, Question]] = defaultdict(dict)
    for question, text, passage in zip(questions, texts, passages, strict=True):
        if passage:
            asked[text][passage] = question
    many = max(_FEWEST_PASSAGES, _LEAST_SHARE_OF_PASSAGES * len(set(passages)))
    instructions = set()
    for text, by_passage in asked.items():
        if len(by_passage) > 1 and (len(by_passage) >= many or _REFERS_TO_PASSAGE.search(text)):
            shared_gold = set.intersection(*(set(question.gold) for question in by_passage.values()))
            if not shared_gold:
                instructions.add(text)
    return instructions


def linked_groups(links: Sequence[Iterable[Hashable]]) -> Int[ndarray, " row"]:
    """Number the groups of rows that share any of their links, directly or through other rows."""
    linked = DisjointSet(range(len(links)))
    first_row: dict[Hashable, int] = {}
    for row, of_row in enumerate(links):
        for link in of_row:
            linked.merge(row, first_row.setdefault(link, row))
    return np.unique([linked[row] for row in range(len(links))], return_inverse=True)[1]


def rows_to_choose_on(groups: Int[ndarray, " row"], seed: int) -> Bool[ndarray, " row"]:
    """Mark about a third of the rows, in whole groups. What is chosen on those can be fairly reported on the rest."""
    n_parts = 3
    _, numbered = np.unique(groups, return_inverse=True)
    if len(set(numbered)) < n_parts:
        raise UndefinedError(f"Undefined: {len(set(numbered))} unrelated examples are too few to set some aside.")
    return np.asarray(assign_folds(numbered, n_parts, seed, draw=2) == 0)


def assign_folds(groups: Int[ndarray, " row"], n_folds: int, seed: int, draw: int = 0) -> Int[ndarray, " row"]:
    """Make folds of near-equal size that keep each group whole. The labels play no part."""
    sizes = np.bincount(groups)
    if len(sizes) < n_folds:
        raise UndefinedError(
            f"Undefined: {n_folds} folds need as many unrelated questions, but there are {len(sizes)}; use fewer folds."
        )
    shuffled = random_stream(seed, "folds", draw).permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), dtype=int)
    filled = np.zeros(n_folds, dtype=int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[group] = filled.argmin()
        filled[fold_of_group[group]] += sizes[group]
    return np.asarray(fold_of_group[groups])
