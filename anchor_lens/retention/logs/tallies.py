"""What every metric's tally offers, and the tallies of `replay` and `knowledge` from a user's records."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.log_records import Record
from anchor_lens.retention.ratios import (
    REPLAY_CONTROLS,
    UNASKED,
    choose_reference,
    knowledge_tables,
    ratio_row,
    replay_row,
)
from anchor_lens.stats.proportions import share

_OF_LESSONS = {"step", "run", "id", *REPLAY_CONTROLS, "leaked"}


@dataclass
class Tallied:
    steps: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    examples: pd.DataFrame | None = None


@runtime_checkable
class Tally(Protocol):
    def add(self, record: Record) -> None:
        """Count one row, or raise and count none of it."""

    def finish(self, reference: int | None) -> Tallied: ...


class CountTally:
    """Rows of `step, kept` for each lesson, or of `step, kept, candidates` for each step."""

    def __init__(self) -> None:
        self._counts: defaultdict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
        self._rows_of_counts: Counter[int] = Counter()
        self._blanks = 0

    def add(self, record: Record) -> None:
        if not (record.has("kept") or record.has("candidates") or record.unended) and any(
            map(record.has, record.cells.keys() - _OF_LESSONS)
        ):
            self._blanks += "kept" in record.cells
            return  # a row about something else, such as the loss
        step = record.count("step")
        found = self._per_step(record) if "candidates" in record.cells else self._per_lesson(record)
        self._rows_of_counts[step] += "candidates" in record.cells
        for name, (hits, tries) in found.items():
            earlier = self._counts[step].get(name, (0, 0))
            self._counts[step][name] = earlier[0] + hits, earlier[1] + tries

    def finish(self, reference: int | None) -> Tallied:
        repeated = sum(rows > 1 for rows in self._rows_of_counts.values())
        notes = [f"{repeated} steps have several rows of counts, which were added up."] if repeated else []
        notes += [f"{self._blanks} rows have nothing under kept, and were left out."] if self._blanks else []
        return Tallied(pd.DataFrame([replay_row(step, counts) for step, counts in self._counts.items()]), notes)

    def _per_step(self, record: Record) -> dict[str, tuple[int, int]]:
        candidates = record.count("candidates")
        names = [n for n in ("kept", *REPLAY_CONTROLS, "leaked") if record.has(n) or (n == "kept" and candidates)]
        found = {name: (record.count(name), candidates) for name in names}
        for name, (hits, _) in found.items():
            if hits > candidates:
                raise AnchorLensError(f"At {record.where}, {name} is {hits}, but there are {candidates} candidates.")
        return {"kept": (0, 0)} | found

    def _per_lesson(self, record: Record) -> dict[str, tuple[int, int]]:
        names = ["kept", *filter(record.has, (*REPLAY_CONTROLS, "leaked"))]
        try:
            found = {name: (int(record.flag(name)), 1) for name in names}
        except AnchorLensError as error:
            raise AnchorLensError(f"{error} Counts for a whole step need a column called candidates.") from None
        if "leaked" in found:
            found["kept_unleaked"] = (0, 0) if found["leaked"][0] else found["kept"]
        return found


class KnowledgeTally:
    """Rows of `step, id, correct` in any order. Each is kept as one byte."""

    def __init__(self) -> None:
        self._columns: dict[str, int] = {}
        self._verdicts: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._refusals: defaultdict[int, Counter[bool]] = defaultdict(Counter)
        self._repeats = 0

    def add(self, record: Record) -> None:
        if not {"id", "correct"} & record.cells.keys():
            return
        step = record.count("step")
        id_ = record.text("id")
        stored = record.flag("correct") - UNASKED
        abstained = record.flag("abstained") if record.has("abstained") else None
        column = self._columns.setdefault(id_, len(self._columns))
        verdicts = self._verdicts[step]
        verdicts.extend(bytes(max(0, column + 1 - len(verdicts))))
        if verdicts[column] == stored:
            self._repeats += 1
            return
        if verdicts[column]:
            raise AnchorLensError(f"At {record.where}, question {id_!r} is both right and wrong at step {step}.")
        verdicts[column] = stored
        if abstained is not None:
            self._refusals[step][abstained] += 1

    def finish(self, reference: int | None) -> Tallied:
        verdicts = {
            step: np.frombuffer(row.ljust(len(self._columns), b"\0"), np.int8) + np.int8(UNASKED)
            for step, row in self._verdicts.items()
        }
        chosen = choose_reference(list(verdicts), reference)
        steps, questions, notes = knowledge_tables(verdicts, list(self._columns), chosen)
        if self._refusals:
            counts = (self._refusals[step] for step in steps["step"])
            steps = steps.join(pd.DataFrame([share("idk_rate", count[True], count.total()) for count in counts]))
        if self._repeats:
            notes.append(f"{self._repeats} rows repeat an earlier one, and count once.")
        return Tallied(steps.assign(reference=chosen), notes, questions)


class LoggedTally:
    """What `RetentionCallback` logged, as `retention/METRIC/COLUMN`."""

    def __init__(self, metric: str) -> None:
        self._prefix = logged_name(metric, "")
        self._rows: dict[int, dict[str, float]] = {}

    def add(self, record: Record) -> None:
        own = [name for name in record.cells if name.startswith(self._prefix) and record.has(name)]
        if own:
            step = record.count("step")
            row = {name.removeprefix(self._prefix): record.number(name) for name in own}
            # An export may hold only some of the columns.
            counted = (
                ratio_row(step, int(row["kept"]), int(row["candidates"]))
                if {"kept", "candidates"} <= row.keys()
                else {}
            )
            self._rows[step] = dict.fromkeys(ratio_row(step, 0, 0), math.nan) | {"step": step} | counted | row

    def finish(self, reference: int | None) -> Tallied:
        if reference is not None:
            raise AnchorLensError("The callback's reference step was fixed when it ran, so no other can be chosen.")
        return Tallied(pd.DataFrame(self._rows.values()))


def logged_name(metric: str, column: str) -> str:
    return f"retention/{metric}/{column}"
