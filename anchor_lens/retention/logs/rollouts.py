"""`groups` from verl's rollout dumps, TRL's completion files and TRL's logged share."""

import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.retention.logs.log_records import Record
from anchor_lens.retention.logs.tallies import Tallied
from anchor_lens.retention.logs.trainer_folder import TRAINER_STATE, output_folder, trainer_state
from anchor_lens.retention.ratios import StepRow, ratio_row

ZERO_STD = "frac_reward_zero_std"
_UNSET_EVAL_STEPS = 500
_UID = re.compile(r"(.+)_(\d+)_(\d+)")
_FILTERED = (
    "Every prompt has unequal rewards at every step. A dump made after group filtering (dynamic sampling) reads "
    "1.0 whatever the model does, and so do continuous rewards; to measure groups, dump before the filter."
)
_ONLY_0_OR_1 = (
    f"{ZERO_STD} is only ever 0 or 1. If rewards are scaled over the whole batch, it describes "
    "batches and not groups, which only the completion files then give."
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
        self._repeats = 0

    def add(self, record: Record) -> None:
        step = record.count("step")
        score = record.number("score")
        rollout: object
        parts = _UID.fullmatch(record.text("uid") if record.has("uid") else "")
        if parts:
            group = parts[1]
            rollout = parts[2]
            output = int(parts[3])
        else:
            group = record.text("uid" if record.has("uid") else "input")
            rollout = object()
            output = 0
        if step in self._rows:
            raise Interleaved
        if step not in self._open and not self._hold_all_steps:
            self._close()
        rollouts = self._open.setdefault(step, defaultdict(dict))[_digest(group)]
        self._repeats += rollout in rollouts and rollouts[rollout][0] == output
        # A rollout of several outputs counts once, with its last one's score.
        rollouts[rollout] = max(rollouts.get(rollout, (output, score)), (output, score))

    def finish(self, reference: int | None) -> Tallied:
        self._close()
        tallied = _groups_result(list(self._rows.values()), self._sizes)
        if self._repeats:
            tallied.notes.append(f"{self._repeats} rows repeat a rollout's uid, which counts once with its best score.")
        return tallied

    def _close(self) -> None:
        for step, groups in self._open.items():
            mixed = sum(len({score for _, score in rollouts.values()}) > 1 for rollouts in groups.values())
            self._rows[step] = ratio_row(step, mixed, len(groups))
            self._sizes.update(map(len, groups.values()))
        self._open.clear()


@dataclass
class History:
    """What the trainer's state says. Without a state it reaches no step."""

    reach: int = -1
    evaluated: set[int] = field(default_factory=set)
    every: int = 0
    """How often the trainer evaluates, or 0."""
    trained: set[int] = field(default_factory=set)
    """The steps at which it logged new training rollouts."""
    groups: dict[int, float] = field(default_factory=dict)
    """Only where the logged share is one step's, and not a mean since an earlier log."""


def history_beside(file: Path) -> History | None:
    """None unless the file is one of TRL's."""
    if not file.name.startswith("completions_"):
        return None
    try:
        state = json.loads(trainer_state(output_folder(file.parent))[0].read_bytes())
        entries = state["log_history"]
        reach = max([state.get("global_step", 0), *(entry["step"] for entry in entries)])
        evaluated = {entry["step"] for entry in entries if any(key.startswith("eval_") for key in entry)}
        logged = {0} | {entry["step"] for entry in entries if {"loss", ZERO_STD} & entry.keys()}
        groups = {
            e["step"]: 1.0 - e[ZERO_STD] for e in entries if e.get(ZERO_STD) is not None and e["step"] - 1 in logged
        }
        planned = state.get("eval_steps") or 0
        every = min(evaluated - {0}, default=planned if reach < planned != _UNSET_EVAL_STEPS else 0)
    except (LookupError, OSError, ValueError, TypeError, AttributeError):  # a note says that nothing was checked
        return History(evaluated={0})
    trained = {entry["step"] for entry in entries if {"reward", ZERO_STD} & entry.keys()}
    return History(reach, evaluated | {0}, every, trained, groups)


def overwritten(history: History, endings: Mapping[int, bytes], stretches: Mapping[int, Counter[int]]) -> set[int]:
    """The steps whose file TRL wrote over with an evaluation's rows.

    They are told from each step's last prompt, and from how often its runs of one prompt have each length.
    """
    unchecked = {step for step in endings if step > history.reach}
    found = history.evaluated & endings.keys() | {s for s in unchecked if history.every and s % history.every == 0}
    # Every evaluation ends on the same prompt. Training, which shuffles, does not keep to such a beat.
    held_out = {endings[step] for step in found}
    if held_out >= set(endings.values()):  # one set of prompts for both tells nothing
        held_out.clear()
    (ending, most), *others = Counter(endings.values()).most_common(2)
    if others and most > others[0][1]:
        every = min(step for step in endings if step and endings[step] == ending)
        if not held_out and all(own == ending for step, own in endings.items() if step % every == 0):
            held_out = {ending} if history.reach < every else set()
    # A step that generates nothing new writes the evaluation's rows again.
    found |= {step for step in endings.keys() - history.trained if endings[step] in held_out}
    sizes = {s: math.gcd(*own) for s, own in sorted(stretches.items()) if own.total() > 1 and s not in found}
    usual = Counter(sizes.values()).most_common(1)
    return found | {step for step in unchecked & sizes.keys() if sizes[step] != usual[0][0]}


class TrlTally:
    """TRL logs no group id or total reward. But a group's rows are adjacent, and equal rewards have one advantage."""

    def __init__(self, group_size: int | None, history: History | None) -> None:
        self._given = group_size
        self._history = history
        self._last: tuple[int, bytes, float] | None = None
        self._stretches: defaultdict[int, Counter[int]] = defaultdict(Counter)
        """For each step, how often a run of rows with one prompt has each length."""
        self._length = 0
        self._endings: dict[int, bytes] = {}
        self._changes: defaultdict[int, bytearray] = defaultdict(bytearray)
        """For each row of a step, whether its advantage differs from the row before's."""

    def add(self, record: Record) -> None:
        row = record.count("step"), _digest(str(record.cells.get("prompt"))), record.number("advantage")
        if self._last is not None and row[:2] != self._last[:2]:
            self._end_stretch()
        self._changes[row[0]].append(self._last is not None and row[2] != self._last[2])
        self._last = row
        self._length = self._length + 1
        self._endings[row[0]] = row[1]

    def evaluated(self) -> set[int]:
        """The steps whose rows are an evaluation's."""
        self._end_stretch()
        return overwritten(self._history or History(), self._endings, self._stretches) if self._endings else set()

    def finish(self, reference: int | None) -> Tallied:
        lost = self.evaluated()
        lengths = {length for step, own in self._stretches.items() if step not in lost for length in own}
        size = self._given or math.gcd(*lengths)
        if any(length % size for length in lengths) or (size == 1 and max(lengths) > 1):
            wanted = f"groups of {size}" if self._given else "groups of one size"
            raise AnchorLensError(f"The adjacent rows with equal prompts do not form {wanted}, as TRL writes them.")
        rows = []
        for step in self._changes.keys() - lost:
            mixed = np.frombuffer(self._changes[step], bool).reshape(-1, size)[:, 1:].any(axis=1)
            rows.append(ratio_row(step, int(mixed.sum()), mixed.size))
        notes = _groups_result(rows, Counter([size])).notes
        if rows and not self._given and all(row["candidates"] == 1 for row in rows):
            remedy = argument("group_size")
            notes.append(f"Each step has one prompt, taken as a group of {size}; if not, give {remedy}.")
        if self._history and (unchecked := [s for s in self._changes.keys() - lost if s > self._history.reach]):
            notes.append(
                f"No readable {TRAINER_STATE} reaches {named_steps(unchecked)}. "
                "If TRL evaluated there, the rows are the evaluation's."
            )
        return Tallied(pd.DataFrame(rows + self._in_place_of(lost, rows, notes)), notes)

    def _in_place_of(self, lost: set[int], rows: list[StepRow], notes: list[str]) -> list[StepRow]:
        logged = self._history.groups if self._history else {}
        compared = [abs(logged[int(row["step"])] - row["value"]) for row in rows if row["step"] in logged]
        # The two differ where rewards are scaled over the whole batch, or where a step has several batches.
        taken = lost & logged.keys() if max(compared, default=0) < 1e-3 else set()
        if taken:
            notes.append(f"Evaluation overwrote the rows of {named_steps(taken)}, so {TRAINER_STATE} gives the value.")
            notes += [_ONLY_0_OR_1] if not compared and set(logged.values()) <= {0, 1} else []
        if lost - taken:
            notes.append(
                f"The rows of {named_steps(lost - taken)} appear to be an evaluation's, "
                f"and no {TRAINER_STATE} has the same measure for that step alone. Each is a gap."
            )
        uncounted = dict.fromkeys(("low", "high", "kept", "candidates"), math.nan)
        return [{"step": step, "value": logged[step] if step in taken else math.nan} | uncounted for step in lost]

    def _end_stretch(self) -> None:
        if self._last and self._length:
            self._stretches[self._last[0]][self._length] += 1
        self._length = 0


class ZeroStdTally:
    """One less TRL's `frac_reward_zero_std`. It comes without counts, and so without an interval."""

    def __init__(self) -> None:
        self._values: dict[int, float] = {}
        self._again: set[int] = set()

    def add(self, record: Record) -> None:
        if record.has(ZERO_STD):
            step = record.count("step")
            value = 1 - record.number(ZERO_STD)
            if not 0 <= value <= 1:
                raise AnchorLensError(f"At {record.where}, {ZERO_STD} is {1 - value:g}, but must be from 0 to 1.")
            if abs(self._values.get(step, value) - value) > 0:
                self._again.add(step)
            self._values[step] = value
        elif ZERO_STD in record.cells:  # in a table, an evaluation's row follows the step's own
            self._values.setdefault(record.count("step"), math.nan)

    def finish(self, reference: int | None) -> Tallied:
        notes = [_ONLY_0_OR_1] if {v for v in self._values.values() if v == v} <= {0, 1} else []
        if self._again:
            notes.append(f"Several values were logged for {named_steps(self._again)}, and the last was used.")
        return Tallied(pd.DataFrame({"step": list(self._values), "value": list(self._values.values())}), notes)


def named_steps(steps: Collection[int]) -> str:
    more = f" and {len(steps) - 10} more" * (len(steps) > 10)
    return f"step{'s' * (len(steps) > 1)} {', '.join(map(str, sorted(steps)[:10]))}{more}"


def _groups_result(rows: list[StepRow], sizes: Counter[int]) -> Tallied:
    if set(sizes) == {1}:
        raise AnchorLensError("Every prompt has a single rollout, so there are no groups whose rewards could differ.")
    notes = [_FILTERED] if rows and all(row["value"] == 1 for row in rows) else []
    if len(sizes) > 1:
        usual, count = sizes.most_common(1)[0]
        notes.append(
            f"{sizes.total() - count} of {sizes.total()} groups do not have the usual {usual} rollouts: "
            "rows are missing, or equal prompts in a step were taken as one group."
        )
    return Tallied(pd.DataFrame(rows), notes)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
