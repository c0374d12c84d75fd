"""`groups` from verl's rollout dumps, TRL's completion files and TRL's logged share."""

import hashlib
import math
import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.record import Record
from anchor_lens.retention.logs.tallies import Tallied
from anchor_lens.retention.ratios import StepRow, ratio_row

ZERO_STD = "frac_reward_zero_std"
_UID = re.compile(r"(.+)_(\d+)_(\d+)")
_FILTERED = (
    "Every prompt has unequal rewards at every step. A dump made after group filtering (dynamic sampling) reads "
    "1.0 whatever the model does, and so do continuous rewards; to measure groups, dump before the filter."
)


class Interleaved(Exception):
    """A step's rows came again after it had been counted."""


class VerlTally:
    """Groups by `uid` where there is one, and else by `input`. Only the present step's groups are held."""

    def __init__(self, hold_all_steps: bool = False) -> None:
        self._hold_all_steps = hold_all_steps
        self._open: dict[int, defaultdict[bytes, dict[object, tuple[int, float]]]] = {}
        self._rows: dict[int, StepRow] = {}
        self._sizes: Counter[int] = Counter()

    def add(self, record: Record) -> None:
        step, score = record.count("step"), record.number("score")
        rollout: object
        if parts := _UID.fullmatch(record.text("uid") if record.has("uid") else ""):
            group, rollout, output = parts[1], parts[2], int(parts[3])
        else:
            group, rollout, output = record.text("uid" if record.has("uid") else "input"), object(), 0
        if step in self._rows:
            raise Interleaved
        if step not in self._open and not self._hold_all_steps:
            self._close()
        rollouts = self._open.setdefault(step, defaultdict(dict))[_digest(group)]
        # A rollout of several outputs counts once, with its last one's score.
        rollouts[rollout] = max(rollouts.get(rollout, (output, score)), (output, score))

    def finish(self, reference: int | None) -> Tallied:
        self._close()
        return _groups_result(list(self._rows.values()), self._sizes)

    def _close(self) -> None:
        for step, groups in self._open.items():
            mixed = sum(len({score for _, score in rollouts.values()}) > 1 for rollouts in groups.values())
            self._rows[step] = ratio_row(step, mixed, len(groups))
            self._sizes.update(map(len, groups.values()))
        self._open.clear()


class TrlTally:
    """TRL logs no group id or total reward. But a group's rows are adjacent, and equal rewards have one advantage."""

    def __init__(self, group_size: int | None) -> None:
        self._given = group_size
        self._last: tuple[int, bytes, float] | None = None
        self._stretches: Counter[int] = Counter()
        """How often a run of rows with one prompt has each length."""
        self._length = 0
        self._changes: defaultdict[int, bytearray] = defaultdict(bytearray)
        """For each row of a step, whether its advantage differs from the row before's."""

    def add(self, record: Record) -> None:
        row = record.count("step"), _digest(str(record.cells["prompt"])), record.number("advantage")
        if self._last is not None and row[:2] != self._last[:2]:
            self._end_stretch()
        self._changes[row[0]].append(self._last is not None and row[2] != self._last[2])
        self._last, self._length = row, self._length + 1

    def finish(self, reference: int | None) -> Tallied:
        self._end_stretch()
        size = self._given or math.gcd(*self._stretches)
        if any(length % size for length in self._stretches) or (size == 1 and max(self._stretches) > 1):
            wanted = f"groups of {size}" if self._given else "groups of one size"
            raise AnchorLensError(f"The adjacent rows with equal prompts do not form {wanted}, as TRL writes them.")
        rows = []
        for step, changes in self._changes.items():
            mixed = np.frombuffer(changes, bool).reshape(-1, size)[:, 1:].any(axis=1)
            rows.append(ratio_row(step, int(mixed.sum()), len(changes) // size))
        tallied = _groups_result(rows, Counter([size]))
        if not self._given and all(row["candidates"] == 1 for row in rows):
            tallied.notes.append(f"Each step has one prompt, taken as a group of {size}; if not, give the group size.")
        return tallied

    def _end_stretch(self) -> None:
        self._stretches[self._length] += 1
        self._length = 0


class ZeroStdTally:
    """One less TRL's `frac_reward_zero_std`. It comes without counts, and so without an interval."""

    def __init__(self) -> None:
        self._values: dict[int, float] = {}

    def add(self, record: Record) -> None:
        if ZERO_STD in record.cells:
            self._values[record.count("step")] = 1 - record.number(ZERO_STD) if record.has(ZERO_STD) else math.nan

    def finish(self, reference: int | None) -> Tallied:
        notes = []
        if set(self._values.values()) <= {0.0, 1.0}:
            notes.append(
                f"{ZERO_STD} is only ever 0 or 1. If rewards are scaled over the whole batch, it describes "
                "batches and not groups; read the completion files instead."
            )
        return Tallied(pd.DataFrame({"step": list(self._values), "value": list(self._values.values())}), notes)


def _groups_result(rows: list[StepRow], sizes: Counter[int]) -> Tallied:
    if set(sizes) == {1}:
        raise AnchorLensError("Every prompt has a single rollout, so there are no groups whose rewards could differ.")
    notes = [_FILTERED] if all(row["value"] == 1 for row in rows) else []
    if len(sizes) > 1:
        usual, count = sizes.most_common(1)[0]
        notes.append(
            f"{sizes.total() - count} of {sizes.total()} groups do not have the usual {usual} rollouts: "
            "rows are missing, or equal prompts in a step were taken as one group."
        )
    return Tallied(pd.DataFrame(rows), notes)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
