"""Tallies, which count a run's records one at a time, so that a log need not be held in memory.

This file has the `Tally` protocol, and the tallies of a user's records and of the callback's logged values. The tallies
of `groups` are in verl.py and trl.py.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.results.frames import concatenate
from anchor_lens.retention.logs.log_records import Record
from anchor_lens.retention.ratios import (
    IDK_COLUMNS,
    REPLAY_CONTROLS,
    RIGHT,
    UNASKED,
    WRONG,
    Verdicts,
    choose_reference,
    idk_columns,
    knowledge_tables,
    ratio_row,
    replay_row,
)

_OPTIONAL_OUTCOMES = (*REPLAY_CONTROLS, "leaked")
_LESSON_COLUMNS = {"step", "run", "id", *_OPTIONAL_OUTCOMES}
"""The columns that a lesson's row may have besides `kept`."""
_MOST_STEPS_NAMED = 10
STILL_WRITTEN = "its rows are incomplete, as in a file that is still being written"


@dataclass
class Tallied:
    """A finished tally's tables and notes for one run."""

    steps: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    examples: pd.DataFrame | None = None
    gaps: dict[int, str] = field(default_factory=dict)
    """The steps that have no value, each with the reason."""

    def with_gaps(self, further: dict[int, str]) -> "Tallied":
        """Return the tables with a row without values for each gap, and a note for each reason."""
        gaps = self.gaps | further
        if not gaps:
            return self
        whole = self.steps[~self.steps["step"].isin(gaps)] if len(self.steps) else self.steps
        steps = concatenate([whole, pd.DataFrame([ratio_row(step, 0, 0) for step in gaps])])
        steps_by_reason = defaultdict(list)
        for step, reason in gaps.items():
            steps_by_reason[reason].append(step)
        notes = [f"There is a gap at {named_steps(same)}: {reason}." for reason, same in steps_by_reason.items()]
        return Tallied(steps, self.notes + notes, self.examples)


@runtime_checkable
class Tally(Protocol):
    def add(self, record: Record) -> None:
        """Count one row, or raise and count none of it."""

    def finish(self, reference: int | None) -> Tallied:
        """Return the tables, after the last row. Only `knowledge` has a reference step."""


class CountTally:
    """Counts `replay` from rows of `step, kept` for each lesson, or of `step, kept, candidates` for each step."""

    def __init__(self) -> None:
        self._counts: defaultdict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
        """For each step and outcome, the hits and the tries."""
        self._count_rows_by_step: Counter[int] = Counter()
        self._n_blank_rows = 0

    def add(self, record: Record) -> None:
        if _is_about_something_else(record):
            if "kept" in record.cells:
                self._n_blank_rows += 1
            return
        step = record.count("step")
        if "candidates" in record.cells:
            counts = _counts_of_step(record)
            self._count_rows_by_step[step] += 1
        else:
            counts = _counts_of_lesson(record)
        for outcome, (hits, tries) in counts.items():
            earlier_hits, earlier_tries = self._counts[step].get(outcome, (0, 0))
            self._counts[step][outcome] = (earlier_hits + hits, earlier_tries + tries)

    def finish(self, reference: int | None) -> Tallied:
        notes = []
        n_repeated_steps = sum(n_rows > 1 for n_rows in self._count_rows_by_step.values())
        if n_repeated_steps:
            notes.append(f"{n_repeated_steps} steps have several rows of counts, which were added up.")
        if self._n_blank_rows:
            notes.append(f"{self._n_blank_rows} rows have nothing under kept, and were left out.")
        n_leaked = sum(counts.get("leaked", (0, 0))[0] for counts in self._counts.values())
        if n_leaked:
            notes.append(
                f"{n_leaked} lessons are logged as giving the answer away. Unless it was blanked before their retries, "
                "read kept_unleaked in place of the ratio."
            )
        return Tallied(pd.DataFrame([replay_row(step, counts) for step, counts in self._counts.items()]), notes)


def _is_about_something_else(record: Record) -> bool:
    """Return whether a row of a `replay` log has no counts, but has another value such as the loss."""
    # A last line without a line end may have lost its counts, and must be reported as half-written.
    if record.has("kept") or record.has("candidates") or record.unended:
        return False
    return any(record.has(column) for column in record.cells.keys() - _LESSON_COLUMNS)


def _counts_of_step(record: Record) -> dict[str, tuple[int, int]]:
    """Return each outcome's hits and tries from a row with the counts of a whole step."""
    candidates = record.count("candidates")
    counts = {"kept": (0, 0)}
    if record.has("kept") or candidates:  # `kept` may be blank only at a step without candidates
        counts["kept"] = (record.count("kept"), candidates)
    for outcome in filter(record.has, _OPTIONAL_OUTCOMES):
        counts[outcome] = (record.count(outcome), candidates)
    for outcome, (hits, _) in counts.items():
        if hits > candidates:
            raise AnchorLensError(f"At {record.where}, {outcome} is {hits}, but there are {candidates} candidates.")
    return counts


def _counts_of_lesson(record: Record) -> dict[str, tuple[int, int]]:
    """Return each outcome's hits and tries from a row about a single lesson."""
    outcomes = ["kept", *filter(record.has, _OPTIONAL_OUTCOMES)]
    try:
        counts = {outcome: (int(record.flag(outcome)), 1) for outcome in outcomes}
    except AnchorLensError as error:
        raise AnchorLensError(f"{error} Counts for a whole step need a column called candidates.") from None
    if "leaked" in counts:
        has_leaked, _ = counts["leaked"]
        counts["kept_unleaked"] = (0, 0) if has_leaked else counts["kept"]
    return counts


class KnowledgeTally:
    """Counts `knowledge` from rows of `step, id, correct`, in any order."""

    def __init__(self) -> None:
        self._index_of_id: dict[str, int] = {}
        self._verdicts: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """For each step, the verdict on each question that was asked there, by the question's index."""
        self._questions: dict[int, str] = {}
        self._latest_texts: dict[int, tuple[int, str]] = {}
        """Each question's latest step with a reply, and that reply."""
        self._abstentions: defaultdict[int, Counter[bool]] = defaultdict(Counter)
        self._n_repeats = 0

    def add(self, record: Record) -> None:
        if "id" not in record.cells and "correct" not in record.cells:
            return
        step = record.count("step")
        question_id = record.text("id")
        verdict = RIGHT if record.flag("correct") else WRONG
        abstained = record.flag("abstained") if record.has("abstained") else None

        index = self._index_of_id.setdefault(question_id, len(self._index_of_id))
        earlier_verdict = self._verdicts[step].get(index, UNASKED)
        if earlier_verdict == verdict:
            self._n_repeats += 1
            return
        if earlier_verdict != UNASKED:
            raise AnchorLensError(
                f"At {record.where}, question {question_id!r} is both right and wrong at step {step}."
            )
        self._verdicts[step][index] = verdict
        if record.has("question"):
            self._questions[index] = record.text("question")
        if "text" in record.cells and step >= self._latest_texts.get(index, (0, ""))[0]:
            self._latest_texts[index] = (step, str(record.cells["text"] or ""))
        if abstained is not None:
            self._abstentions[step][abstained] += 1

    def finish(self, reference: int | None) -> Tallied:
        ids = list(self._index_of_id)
        verdicts = {
            step: Verdicts(np.fromiter(by_index, int), np.fromiter(by_index.values(), int))
            for step, by_index in self._verdicts.items()
        }
        reference_step = choose_reference(list(verdicts), reference)
        steps, questions, notes = knowledge_tables(verdicts, ids, reference_step)
        if self._questions:
            questions["question"] = pd.Series(self._questions, dtype="string")
        if self._latest_texts:
            last_step = max(verdicts)
            texts = {index: text for index, (step, text) in self._latest_texts.items() if step == last_step}
            questions["text_now"] = pd.Series(texts, dtype="string")
        if self._abstentions:
            counts = (self._abstentions[step] for step in steps["step"])
            steps = steps.join(pd.DataFrame([idk_columns(count[True], count.total()) for count in counts]))
        if self._n_repeats:
            notes.append(f"{self._n_repeats} rows repeat an earlier one, and count once.")
        return Tallied(steps.assign(reference=reference_step), notes, questions)


class LoggedTally:
    """Reads back the values that `RetentionCallback` logged as `retention/METRIC/COLUMN`. All its rates are shares."""

    def __init__(self, metric: str) -> None:
        self._prefix = logged_name(metric, "")
        self._rows: dict[int, dict[str, float]] = {}

    def add(self, record: Record) -> None:
        names = [name for name in record.cells if name.startswith(self._prefix) and record.has(name)]
        if not names:
            return
        step = record.count("step")
        logged = {name.removeprefix(self._prefix): record.number(name) for name in names}
        logged |= {column: 100 * logged[column] for column in IDK_COLUMNS if column in logged}
        # An export may hold only some of the columns. The others are computed from the counts, or else are NaN.
        if "kept" in logged and "candidates" in logged:
            defaults = ratio_row(step, int(logged["kept"]), int(logged["candidates"]))
        else:
            defaults = dict.fromkeys(ratio_row(step, 0, 0), math.nan) | {"step": step}
        self._rows[step] = defaults | logged

    def finish(self, reference: int | None) -> Tallied:
        if reference is not None:
            raise AnchorLensError("The callback's reference step was fixed when it ran, so no other can be chosen.")
        return Tallied(pd.DataFrame(self._rows.values()))


def logged_name(metric: str, column: str) -> str:
    """Return the key under which the callback logs a column of the `steps` table."""
    return f"retention/{metric}/{column}"


def named_steps(steps: Collection[int]) -> str:
    """Return steps as a message names them: "step 2", "steps 2, 4", or the first ten and then "and 5 more"."""
    noun = "steps" if len(steps) > 1 else "step"
    first_steps = sorted(steps)[:_MOST_STEPS_NAMED]
    text = f"{noun} {', '.join(map(str, first_steps))}"
    if len(steps) > _MOST_STEPS_NAMED:
        text += f" and {len(steps) - _MOST_STEPS_NAMED} more"
    return text
