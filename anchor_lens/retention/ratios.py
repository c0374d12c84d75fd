"""The rows of the `steps` table for all three metrics, from counts and verdicts that were logged or measured."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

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
IDK_COLUMNS = ("idk_rate", "idk_rate_low", "idk_rate_high")

StepRow = dict[str, int | float]


class Verdicts(NamedTuple):
    """One step's verdicts. A question that was not asked there may be left out."""

    questions: Int[ndarray, " asked"]
    """Their indices."""
    verdicts: Int[ndarray, " asked"]
    """RIGHT, WRONG, UNASKED or NOT_GRADED."""

    def of_all(self, n_questions: int) -> Int[ndarray, " question"]:
        verdicts = np.full(n_questions, UNASKED)
        verdicts[self.questions] = self.verdicts
        return verdicts


def ratio_row(step: int, kept: int, candidates: int) -> StepRow:
    """Return the columns that every metric has: `kept / candidates` as the value, with its interval and counts."""
    value, low, high = share("value", kept, candidates).values()
    return {"step": step, "value": value, "low": low, "high": high, "kept": kept, "candidates": candidates}


def idk_columns(refusals: int, replies: int) -> dict[str, float]:
    """Return the I-don't-know rate with its interval. As in every other table, it runs from 0 to 100."""
    return {column: 100 * value for column, value in share("idk_rate", refusals, replies).items()}


def too_few_graded(ungradable: int, replies: int) -> bool:
    """Return whether over a fifth of the replies cannot be graded.

    The remaining replies are then no fair sample, and would make a collapsed model look good.
    """
    return 5 * ungradable > replies


def replay_row(step: int, counts: Mapping[str, tuple[int, int]]) -> StepRow:
    """Return a step's row for `replay`.

    `counts` has a pair of hits and tries for `kept`, and perhaps for the controls, `kept_unleaked` and `leaked`.
    """
    row = ratio_row(step, *counts["kept"])
    for name in (*REPLAY_CONTROLS, "kept_unleaked"):
        if name in counts:
            row |= share(name, *counts[name])
    if "leaked" in counts:
        n_leaked, _ = counts["leaked"]
        row["n_leaked"] = n_leaked
    return row


def check_reference(metric: str, reference: int | None) -> None:
    if reference is not None and metric != "knowledge":
        raise AnchorLensError(f"A reference step applies to knowledge, not to {metric}.")


def choose_reference(steps: Sequence[int], reference: int | None) -> int:
    """Return the reference step that was asked for, or by default the first step."""
    if reference is not None and reference not in steps:
        raise AnchorLensError(f"There is no step {reference} to refer to; they run from {min(steps)} to {max(steps)}.")
    return min(steps) if reference is None else reference


def knowledge_tables(
    verdicts: Mapping[int, Verdicts], ids: Sequence[str], reference: int
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return the tables of `knowledge`: one with a row per step, one with a row per question, and notes.

    A question counts at a step only if it was graded there. It is forgotten at a step if it is wrong there and was
    right when it was last graded. `forgotten_at` is the last such step, unless the question has come back since.
    """
    at_reference = verdicts[reference].of_all(len(ids))
    n_asked_at_reference = int((at_reference != UNASKED).sum())
    last_graded = np.full(len(ids), UNASKED)
    times_forgotten = np.zeros(len(ids), dtype=int)
    forgotten_at = np.full(len(ids), -1)
    rows = []
    for step in sorted(verdicts):
        asked, at_step = verdicts[step]
        graded = np.isin(at_step, (RIGHT, WRONG))
        right = at_step == RIGHT
        was_right = graded & (at_reference[asked] == RIGHT)
        was_wrong = graded & (at_reference[asked] == WRONG)
        n_asked_both_times = int(((at_step != UNASKED) & (at_reference[asked] != UNASKED)).sum())
        forgotten = asked[(last_graded[asked] == RIGHT) & (at_step == WRONG)]
        times_forgotten[forgotten] += 1
        forgotten_at[forgotten] = step
        last_graded[asked[graded]] = at_step[graded]
        rows.append(
            ratio_row(step, int(right[was_right].sum()), int(was_right.sum()))
            | share("learned", int(right[was_wrong].sum()), int(was_wrong.sum()))
            | share("accuracy", int(right.sum()), int(graded.sum()))
            | {"n_forgotten": len(forgotten), "n_missing": n_asked_at_reference - n_asked_both_times}
        )
    steps = pd.DataFrame(rows)

    questions = pd.DataFrame(
        {
            "id": list(ids),
            "correct_at_reference": _as_truth_values(at_reference),
            "correct_now": _as_truth_values(verdicts[max(verdicts)].of_all(len(ids))),
            "forgotten_at": pd.Series(forgotten_at, dtype="Int64").mask((forgotten_at < 0) | (last_graded == RIGHT)),
            "forgetting_events": times_forgotten,
        }
    )

    notes = []
    if not (at_reference == RIGHT).any():
        notes.append(f"Nothing is right at the reference step {reference}, so retention is undefined.")
    n_unasked = (at_reference == UNASKED).sum()
    if n_unasked:
        notes.append(f"{n_unasked} questions have no answer at the reference step, and count only towards accuracy.")
    n_incomplete_steps = (steps["n_missing"] > 0).sum()
    if n_incomplete_steps:
        notes.append(f"{n_incomplete_steps} steps lack some of the reference's questions, which are left out there.")
    return steps, questions, notes


def _as_truth_values(verdicts: Int[ndarray, " question"]) -> "pd.Series":
    return pd.Series(verdicts == RIGHT, dtype="boolean").mask(~np.isin(verdicts, (RIGHT, WRONG)))
