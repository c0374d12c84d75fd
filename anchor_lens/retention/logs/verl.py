"""The `groups` metric from verl's rollout dumps, and from a user's rows of `step`, `score` and `uid` or `input`.

A group is the rollouts of one prompt at one step, and it is mixed if their rewards are not all equal.

1. When a step ends, its rows are put into groups, by their ids or else by their prompts (`_grouped`).
2. Of each group only its size and the number of its commonest reward are kept.
3. After the last step, the usual size of a group is known. Rows that were grouped by their prompt may then prove to be
   several groups, if the prompt was drawn twice. They count where their rewards settle how many of those are mixed.
4. A step is a gap if a reward is no number, if its groups cannot be told apart, or if it is still being written.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import multimode
from typing import NamedTuple

import pandas as pd

from anchor_lens.retention.logs.log_records import Record
from anchor_lens.retention.logs.rewards import NO_NUMBER, NOT_APART, check_groups, digest, is_same_reward
from anchor_lens.retention.logs.tallies import STILL_WRITTEN, Tallied, named_steps
from anchor_lens.retention.ratios import StepRow, ratio_row

_THREE_PARTS = re.compile(r"(.+)_(\d{1,9})_(\d{1,9})", re.DOTALL)
"""A uid of verl's: the sample, the rollout of that sample, and the output of that rollout."""
_UUID = re.compile(r"[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}")


class Interleaved(Exception):
    """More rows of a step came after the step had been counted. The log must be read again, holding all steps."""


class _Row(NamedTuple):
    uid: str | None
    prompt: bytes | None
    score: float


class _Group(NamedTuple):
    size: int
    n_commonest: int
    """How many of its rollouts have its commonest reward."""
    is_by_prompt: bool


@dataclass
class _Step:
    groups: Counter[_Group] = field(default_factory=Counter)
    n_rows: int = 0
    gap: str | None = None


class VerlTally:
    """To save memory, a step is counted and dropped as soon as the next begins, unless `hold_all_steps` is set."""

    def __init__(self, hold_all_steps: bool = False) -> None:
        self._hold_all_steps = hold_all_steps
        self._open_steps: dict[int, list[_Row]] = {}
        self._steps: dict[int, _Step] = {}
        self._n_repeats = 0
        self._has_ids_of_rows = False

    def add(self, record: Record) -> None:
        step = record.count("step")
        score = record.reward("score")
        uid = record.text("uid") if record.has("uid") else None
        prompt = digest(record.text("input")) if uid is None or record.has("input") else None
        if step in self._steps:
            raise Interleaved
        if step not in self._open_steps and not self._hold_all_steps:
            self._count_open_steps()
        self._open_steps.setdefault(step, []).append(_Row(uid, prompt, score))

    # 1. and 2. A step's groups

    def _count_open_steps(self) -> None:
        for step, rows in self._open_steps.items():
            if any(math.isnan(row.score) for row in rows):
                self._steps[step] = _Step(n_rows=len(rows), gap=NO_NUMBER)
            else:
                self._steps[step] = _Step(Counter(self._grouped(rows)), len(rows))
        self._open_steps.clear()

    def _grouped(self, rows: Sequence[_Row]) -> list[_Group]:
        parts = list(filter(None, (_THREE_PARTS.fullmatch(row.uid or "") for row in rows)))
        if len(parts) == len(rows) and _are_verls(rows, parts):
            return self._by_sample(rows, parts)
        # An id that no two rows share names a row, and not its group.
        uids = {row.uid for row in rows} - {None}
        ids_name_rows = len(uids) == len(rows) > 1 and all(row.prompt for row in rows)
        if ids_name_rows:
            self._has_ids_of_rows = True
        scores = defaultdict(list)
        for row in rows:
            scores[row.prompt if row.uid is None or ids_name_rows else row.uid].append(row.score)
        return [_group(rewards, is_by_prompt=isinstance(key, bytes)) for key, rewards in scores.items()]

    def _by_sample(self, rows: Sequence[_Row], parts: Sequence[re.Match[str]]) -> list[_Group]:
        """A rollout of several outputs counts once, with its last output's score."""
        self._n_repeats += len(rows) - len({row.uid for row in rows})
        last_outputs: defaultdict[str, dict[str, tuple[int, float]]] = defaultdict(dict)
        for row, part in zip(rows, parts, strict=True):
            sample, rollout, output = part.groups()
            scored = (int(output), row.score)
            last_outputs[sample][rollout] = max(scored, last_outputs[sample].get(rollout, scored))
        return [
            _group((score for _, score in rollouts.values()), is_by_prompt=False) for rollouts in last_outputs.values()
        ]

    # 3. and 4. The steps' values

    def finish(self, reference: int | None) -> Tallied:
        self._count_open_steps()
        *earlier, last = (self._steps[step] for step in sorted(self._steps))
        is_last_smaller = bool(earlier) and last.n_rows < earlier[-1].n_rows
        usual_size = _usual_size(
            earlier if is_last_smaller and any(step.groups for step in earlier) else self._steps.values()
        )
        if is_last_smaller and not last.gap and _is_unfinished(last, earlier, usual_size):
            last.gap = STILL_WRITTEN

        rows = []
        gaps = {}
        split_steps = set()
        sizes: Counter[int] = Counter()
        for number, step in self._steps.items():
            size = _size_in(step, usual_size)
            counts = None if step.gap else _mixed_and_all(step.groups, size)
            if counts is None:
                gaps[number] = step.gap or NOT_APART
                continue
            rows.append(ratio_row(number, *counts))
            for group, count in step.groups.items():
                sizes[size if group.is_by_prompt and group.size % size == 0 else group.size] += count
                if group.is_by_prompt and group.size > size:
                    split_steps.add(number)
        notes = check_groups(rows, sizes) + _notes_on_small_steps(rows)
        if split_steps:
            notes.append(f"At {named_steps(split_steps)}, a prompt with too many rollouts is taken as several groups.")
        if self._n_repeats:
            notes.append(f"{self._n_repeats} rows repeat a rollout's uid, which counts once with its best score.")
        if self._has_ids_of_rows:
            notes.append("No two rows of a step share a uid, and those are not verl's, so rows are grouped by input.")
        return Tallied(pd.DataFrame(rows), notes, gaps=gaps)


def _are_verls(rows: Sequence[_Row], parts: Sequence[re.Match[str]]) -> bool:
    """Tell verl's ids from a user's own that look alike, such as `quiz_0_1`."""
    if all(_UUID.fullmatch(part[1]) for part in parts):
        return True
    if 2 * len({row.uid for row in rows}) <= len(rows):  # verl gives each row its own
        return False
    outputs = defaultdict(set)
    first_prompts = defaultdict(set)
    for row, part in zip(rows, parts, strict=True):
        outputs[part[1], part[2]].add(int(part[3]))
        if int(part[3]) == 0:
            first_prompts[part[1]].add(row.prompt)
    counts_from_zero = all(0 in numbers for numbers in outputs.values())
    # If every rollout seems to have several outputs, the last number more likely counts the rollouts themselves.
    has_plain_rollout = any(len(numbers) == 1 for numbers in outputs.values())
    return counts_from_zero and has_plain_rollout and all(len(prompts) == 1 for prompts in first_prompts.values())


def _group(rewards: Iterable[float], is_by_prompt: bool) -> _Group:
    ordered = sorted(rewards)
    counts = [1]
    for lower, higher in pairwise(ordered):
        if is_same_reward(lower, higher):
            counts[-1] += 1
        else:
            counts.append(1)
    return _Group(len(ordered), max(counts), is_by_prompt)


def _usual_size(steps: Iterable[_Step]) -> int:
    """Return the commonest size above 1, or the smallest of several such. It is 1 only if there is no other."""
    sizes: Counter[int] = Counter()
    for step in steps:
        for group, count in step.groups.items():
            sizes[group.size] += count
    return max(sizes.keys() - {1}, key=lambda size: (sizes[size], -size), default=1)


def _size_in(step: _Step, usual_size: int) -> int:
    """Return a step's group size. If all its groups are larger than usual, the trainer's setting has changed."""
    sizes = {group.size for group in step.groups}
    return max(usual_size, *sizes) if len(sizes) == 1 and step.groups.total() > 1 else usual_size


def _notes_on_small_steps(rows: Sequence[StepRow]) -> list[str]:
    """A file that ends between two groups looks whole, and only its size tells."""
    usual = max(multimode(row["candidates"] for row in rows), default=0)
    small = [int(row["step"]) for row in rows if row["candidates"] < usual]
    if not small:
        return []
    return [f"There are fewer groups than the usual {usual} at {named_steps(small)}, whose rows may be incomplete."]


def _is_unfinished(last: _Step, earlier: Sequence[_Step], usual_size: int) -> bool:
    """Whether a last step with fewer rows than the one before lacks rollouts that every earlier step has."""

    def has_short_group(step: _Step) -> bool:
        return any(group.size < usual_size for group in step.groups)

    return has_short_group(last) and not any(map(has_short_group, earlier))


def _mixed_and_all(groups: Counter[_Group], usual_size: int) -> tuple[int, int] | None:
    """Count a step's mixed groups and all its groups, or return None if they cannot be told apart."""
    if usual_size > 1 and all(group.size == 1 for group in groups):
        return None
    n_mixed = 0
    n_groups = 0
    for group, count in groups.items():
        n_parts = math.ceil(group.size / usual_size) if group.is_by_prompt else 1
        n_others = group.size - group.n_commonest
        if n_parts == 1 or n_others <= 1:  # a single odd reward makes one group mixed, wherever it lies
            n_mixed += count * min(n_others, 1)
        elif group.n_commonest < usual_size and group.size % usual_size == 0:  # no reward could fill a group
            n_mixed += count * n_parts
        else:
            return None
        n_groups += count * n_parts
    return n_mixed, n_groups
