"""The three ratios from counts and verdicts, whether those were logged or measured."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy import ndarray

from anchor_lens.errors import AnchorLensError
from anchor_lens.stats.proportions import share

RIGHT = 1
WRONG = 0
UNASKED = -1
NOT_GRADED = -2
REPLAY_CONTROLS = ("no_lesson", "other_lesson")

StepRow = dict[str, int | float]
Verdicts = Mapping[int, Int[ndarray, " question"]]
"""RIGHT, WRONG, UNASKED or NOT_GRADED for each question, by step."""


def ratio_row(step: int, kept: int, candidates: int) -> StepRow:
    value, low, high = share("value", kept, candidates).values()
    return {"step": step, "value": value, "low": low, "high": high, "kept": kept, "candidates": candidates}


def too_few_graded(ungradable: int, replies: int) -> bool:
    """Above a fifth, the replies that can be graded are a choice few, and would make a collapsed model look good."""
    return 5 * ungradable > replies


def replay_row(step: int, counts: Mapping[str, tuple[int, int]]) -> StepRow:
    """`counts` has hits and tries for `kept`, and perhaps for the controls, `leaked` and `kept_unleaked`."""
    row = ratio_row(step, *counts["kept"])
    for name in (*REPLAY_CONTROLS, "kept_unleaked"):
        row |= share(name, *counts[name]) if name in counts else {}
    return row | ({"n_leaked": counts["leaked"][0]} if "leaked" in counts else {})


def check_reference(metric: str, reference: int | None) -> None:
    if reference is not None and metric != "knowledge":
        raise AnchorLensError(f"A reference step applies to knowledge, not to {metric}.")


def choose_reference(steps: Sequence[int], reference: int | None) -> int:
    if reference is not None and reference not in steps:
        raise AnchorLensError(f"There is no step {reference} to refer to; they run from {min(steps)} to {max(steps)}.")
    return min(steps) if reference is None else reference


def knowledge_tables(
    verdicts: Verdicts, ids: Sequence[str], reference: int
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """A row per step, a row per question, and notes. A question counts at a step only if it was graded there."""
    start = verdicts[reference]
    latest = np.full(len(ids), UNASKED)
    rows = []
    forgetting = np.zeros(len(ids), dtype=int)
    for step, now in sorted(verdicts.items(), key=lambda entry: entry[0]):
        asked = np.isin(now, (RIGHT, WRONG))
        right = now == RIGHT
        known = asked & (start == RIGHT)
        unknown = asked & (start == WRONG)
        forgotten = (latest == RIGHT) & (now == WRONG)
        forgetting += forgotten
        latest = np.where(asked, now, latest)
        rows.append(
            ratio_row(step, int(right[known].sum()), int(known.sum()))
            | share("learned", int(right[unknown].sum()), int(unknown.sum()))
            | share("accuracy", int(right.sum()), int(asked.sum()))
            | {"n_forgotten": int(forgotten.sum()), "n_missing": int(((now == UNASKED) & (start != UNASKED)).sum())}
        )
    steps = pd.DataFrame(rows)
    at_reference = pd.Series(start == RIGHT, dtype="boolean").mask(~np.isin(start, (RIGHT, WRONG)))
    questions = pd.DataFrame({"id": list(ids), "correct_at_reference": at_reference, "forgetting_events": forgetting})
    notes = []
    if not (start == RIGHT).any():
        notes.append(f"Nothing is right at the reference step {reference}, so retention is undefined.")
    unasked = (start == UNASKED).sum()
    if unasked:
        notes.append(f"{unasked} questions have no answer at the reference step, and count only towards accuracy.")
    lacking = (steps["n_missing"] > 0).sum()
    if lacking:
        notes.append(f"{lacking} steps lack some of the reference's questions, which are left out there.")
    return steps, questions, notes
