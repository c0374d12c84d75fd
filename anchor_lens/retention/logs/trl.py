"""The `groups` metric from TRL's completion files, and from the share that TRL logs.

A group is the rollouts of one prompt at one step. It is mixed if their rewards are not all equal, and the metric is the
share of groups that are mixed. The logged share needs no counting, but the completion files name no groups:

1. Read the trainer's state, to learn when it evaluated and what share it logged (`history_beside`).
2. Note each step's stretches, which are adjacent rows with one prompt, and note where the advantage changes
   (`TrlTally.add`).
3. Find the steps whose file an evaluation overwrote (`overwritten`).
4. Take the commonest length of the other steps' stretches as the group size. Cut their rows into groups of that size,
   and count the groups in which the advantage changes (`TrlTally.finish`). A step that cannot be cut so is a gap.
5. For an overwritten step, use the logged share if it agrees with the files at other steps, or else leave a gap.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.retention.logs.log_records import Record
from anchor_lens.retention.logs.rewards import NO_NUMBER, NOT_APART, check_groups, digest, is_same_reward
from anchor_lens.retention.logs.tallies import Tallied, named_steps
from anchor_lens.retention.logs.trainer_folder import TRAINER_STATE, output_folder, trainer_state
from anchor_lens.retention.ratios import StepRow, ratio_row

ZERO_STD = "frac_reward_zero_std"
"""The key under which TRL logs the share of groups whose rewards are all equal."""
_UNSET_EVAL_STEPS = 500
"""The `eval_steps` in a trainer's state when none was set, which therefore says nothing about evaluation."""
_TRLS_EPSILON = 1e-4
"""TRL divides by the rewards' spread plus this, and so magnifies a difference that is only rounding."""
_ADVANTAGE_OF_ROUNDING = 0.02
"""What that can make of the rounding in TRL's own sum of the rewards, which the columns do not show."""
_ONLY_0_OR_1_NOTE = (
    f"{ZERO_STD} is only ever 0 or 1. If rewards are scaled over the whole batch, it describes "
    "batches and not groups, which only the completion files then give."
)


@dataclass
class History:
    """What a TRL trainer's state says about its steps. The defaults describe a training without a state."""

    last_step: int = -1
    """The last step that the state covers."""
    evaluated_steps: set[int] = field(default_factory=set)
    eval_interval: int = 0
    """The number of steps between evaluations, or 0 if none are known."""
    trained_steps: set[int] = field(default_factory=set)
    """The steps at which the trainer logged new training rollouts."""
    mixed_shares: dict[int, float] = field(default_factory=dict)
    """The logged share of mixed groups, at the steps where it is that step's alone and not a mean over several."""


def history_beside(file: Path) -> History | None:
    """Read the trainer's state that belongs to one of TRL's completion files. For any other file, return None.

    Step 0 always counts as evaluated, since only an evaluation can write rows before the first step.
    """
    if not file.name.startswith("completions_"):
        return None
    try:
        state_file = trainer_state(output_folder(file.parent))[0]
        state = json.loads(state_file.read_bytes())
        entries = state["log_history"]
        last_step = max([state.get("global_step", 0), *(entry["step"] for entry in entries)])
        evaluated_steps = {entry["step"] for entry in entries if any(key.startswith("eval_") for key in entry)}

        # TRL logs the mean since its last log, so the share is one step's only if the step before was logged too.
        logged_steps = {0} | {entry["step"] for entry in entries if {"loss", ZERO_STD} & entry.keys()}
        mixed_shares = {}
        for entry in entries:
            if entry.get(ZERO_STD) is not None and entry["step"] - 1 in logged_steps:
                mixed_shares[entry["step"]] = 1.0 - entry[ZERO_STD]

        # The first evaluation shows the interval. The planned interval counts only if the state ends before that.
        planned_interval = state.get("eval_steps") or 0
        is_still_planned = last_step < planned_interval and planned_interval != _UNSET_EVAL_STEPS
        eval_interval = min(evaluated_steps - {0}, default=planned_interval if is_still_planned else 0)
    except (LookupError, OSError, ValueError, TypeError, AttributeError):
        # The state is missing or damaged. `TrlTally.finish` notes that the steps could not be checked.
        return History(evaluated_steps={0})
    trained_steps = {entry["step"] for entry in entries if {"reward", ZERO_STD} & entry.keys()}
    return History(last_step, evaluated_steps | {0}, eval_interval, trained_steps, mixed_shares)


def overwritten(history: History, last_prompts: Mapping[int, bytes], stretches: Mapping[int, Counter[int]]) -> set[int]:
    """Return the steps whose completion file TRL overwrote with an evaluation's rows.

    `last_prompts` has a digest of the last prompt in each step's file. `stretches` counts each step's stretches by
    their length. A step was overwritten if any of these holds:

    1. The state logs an evaluation there, or the step lies after the state's end and on the evaluation's schedule.
    2. Its file ends with the evaluation's last prompt, and the state logs no training rollouts there.
    3. It lies after the state's end, and its groups are not of the usual size.
    """
    steps_after_state = {step for step in last_prompts if step > history.last_step}
    overwritten_steps = history.evaluated_steps & last_prompts.keys()
    if history.eval_interval:
        overwritten_steps |= {step for step in steps_after_state if step % history.eval_interval == 0}

    # A step that generates nothing new writes the evaluation's rows again.
    evaluation_prompts = _last_prompts_of_evaluation(history, last_prompts, overwritten_steps)
    for step in last_prompts.keys() - history.trained_steps:
        if last_prompts[step] in evaluation_prompts:
            overwritten_steps.add(step)

    group_sizes = {}
    for step, lengths in sorted(stretches.items()):
        if lengths.total() > 1 and step not in overwritten_steps:  # a single stretch does not show the size
            group_sizes[step] = math.gcd(*lengths)
    if group_sizes:
        usual_size, _ = Counter(group_sizes.values()).most_common(1)[0]
        overwritten_steps |= {
            step for step in steps_after_state & group_sizes.keys() if group_sizes[step] != usual_size
        }
    return overwritten_steps


def _last_prompts_of_evaluation(
    history: History, last_prompts: Mapping[int, bytes], evaluated_steps: set[int]
) -> set[bytes]:
    """Return the prompts on which an evaluation's file ends, or an empty set if they cannot be told.

    Every evaluation ends on the same prompt. Training shuffles its prompts, so it does not repeat one on a schedule.
    """
    known_prompts = {last_prompts[step] for step in evaluated_steps}
    # If every file ends on one of these, training uses the same prompts, and they tell nothing.
    if known_prompts and known_prompts != set(last_prompts.values()):
        return known_prompts

    # Look for a single most common last prompt that ends every n-th file, where the state does not cover step n.
    most_common = Counter(last_prompts.values()).most_common(2)
    if len(most_common) < 2:
        return set()
    (prompt, count), (_, runner_up_count) = most_common
    if count == runner_up_count:
        return set()
    interval = min(step for step in last_prompts if step and last_prompts[step] == prompt)
    is_on_schedule = all(last_prompts[step] == prompt for step in last_prompts if step % interval == 0)
    if is_on_schedule and history.last_step < interval:
        return {prompt}
    return set()


class _Completion(NamedTuple):
    """One row of a TRL completion file, with a digest in place of its prompt."""

    step: int
    prompt: bytes
    advantage: float
    total_reward: float | None
    """The sum of the reward functions' columns without their weights, or None if the row has none."""

    @classmethod
    def of(cls, record: Record) -> "_Completion":
        rewards = [
            cell
            for column, cell in record.cells.items()
            if column not in ("step", "advantage") and isinstance(cell, float | int) and math.isfinite(cell)
        ]
        prompt = digest(str(record.cells.get("prompt")))
        return cls(record.count("step"), prompt, record.reward("advantage"), sum(rewards) if rewards else None)

    def has_same_reward(self, other: "_Completion") -> bool:
        if is_same_reward(self.advantage, other.advantage):
            return True
        if self.total_reward is None or other.total_reward is None:
            return False
        magnified = 2 * abs(self.total_reward - other.total_reward) / _TRLS_EPSILON
        is_near = abs(self.advantage - other.advantage) < max(magnified, _ADVANTAGE_OF_ROUNDING)
        return is_near and is_same_reward(self.total_reward, other.total_reward)


class TrlTally:
    """Counts mixed groups in TRL's completion files.

    TRL logs no group id or total reward. But a group's rows are adjacent, and equal rewards give equal advantages.
    """

    def __init__(self, group_size: int | None, history: History | None) -> None:
        self._given_size = group_size
        self._history = history
        self._previous: _Completion | None = None
        self._stretches: defaultdict[int, Counter[int]] = defaultdict(Counter)
        """For each step, how many of its stretches of one prompt have each length."""
        self._stretch_length = 0
        """The number of rows so far in the stretch that is being read."""
        self._last_prompts: dict[int, bytes] = {}
        self._advantage_changes: defaultdict[int, bytearray] = defaultdict(bytearray)
        """For each row of a step, whether its advantage differs from that of the row before."""
        self._steps_without_number: set[int] = set()

    def add(self, record: Record) -> None:
        row = _Completion.of(record)
        if math.isnan(row.advantage):
            self._steps_without_number.add(row.step)
        previous = self._previous
        if previous is not None and (row.step != previous.step or row.prompt != previous.prompt):
            self._end_stretch()
        self._advantage_changes[row.step].append(previous is not None and not row.has_same_reward(previous))
        self._stretch_length += 1
        self._last_prompts[row.step] = row.prompt
        self._previous = row

    def overwritten_steps(self) -> set[int]:
        """Return the steps whose rows are an evaluation's. Call this after the last row."""
        self._end_stretch()
        if not self._last_prompts:
            return set()
        return overwritten(self._history or History(), self._last_prompts, self._stretches)

    def finish(self, reference: int | None) -> Tallied:
        overwritten_steps = self.overwritten_steps()
        training_steps = self._advantage_changes.keys() - overwritten_steps
        group_size = self._group_size(training_steps)
        gaps = {step: NOT_APART for step in training_steps if not self._has_whole_groups(step, group_size)}
        gaps |= dict.fromkeys(training_steps & self._steps_without_number, NO_NUMBER)
        rows = [self._count_step(step, group_size) for step in training_steps - gaps.keys()]

        notes = check_groups(rows, Counter([group_size]))
        if rows and not self._given_size and all(row["candidates"] == 1 for row in rows):
            remedy = argument("group_size")
            notes.append(f"Each step has one prompt, taken as a group of {group_size}; if not, give {remedy}.")
        if self._history:
            unchecked_steps = [step for step in training_steps if step > self._history.last_step]
            if unchecked_steps:
                notes.append(
                    f"No readable {TRAINER_STATE} reaches {named_steps(unchecked_steps)}. "
                    "If TRL evaluated there, the rows are the evaluation's."
                )

        replacement_rows, replacement_notes = self._replace_overwritten(overwritten_steps, rows)
        return Tallied(pd.DataFrame(rows + replacement_rows), notes + replacement_notes, gaps=gaps)

    def _group_size(self, training_steps: set[int]) -> int:
        """Return the given or inferred group size. Raise unless some step consists of whole groups of that size."""
        lengths: Counter[int] = Counter()
        for step in training_steps:
            lengths.update(self._stretches[step])
        if not lengths:
            return 0
        commonest = max(lengths.keys() - {1}, key=lambda length: (lengths[length], -length), default=1)
        # Where equal prompts are often adjacent, the commonest stretch may itself be several groups.
        sizes = [self._given_size] if self._given_size else [commonest, max(2, math.gcd(*lengths))]
        for size in sizes:
            if any(self._has_whole_groups(step, size) for step in training_steps):
                return size
        wanted = f"groups of {self._given_size}" if self._given_size else "groups of one size"
        raise AnchorLensError(f"The adjacent rows with equal prompts do not form {wanted}, as TRL writes them.")

    def _has_whole_groups(self, step: int, group_size: int) -> bool:
        return all(length % group_size == 0 for length in self._stretches[step])

    def _count_step(self, step: int, group_size: int) -> StepRow:
        changes_by_group = np.frombuffer(self._advantage_changes[step], bool).reshape(-1, group_size)
        # A group's first row was compared with the group before, so it does not count.
        is_mixed = changes_by_group[:, 1:].any(axis=1)
        return ratio_row(step, int(is_mixed.sum()), is_mixed.size)

    def _replace_overwritten(self, steps: set[int], counted_rows: list[StepRow]) -> tuple[list[StepRow], list[str]]:
        """Return rows and notes for the overwritten steps. Each has the logged share as its value, or is a gap."""
        logged_shares = self._history.mixed_shares if self._history else {}
        # The logged share differs from the files' where rewards are scaled over the whole batch, or where a step has
        # several batches. It is then no substitute.
        differences = [
            abs(logged_shares[int(row["step"])] - row["value"]) for row in counted_rows if row["step"] in logged_shares
        ]
        agrees_with_files = max(differences, default=0) < 1e-3
        replaced_steps = steps & logged_shares.keys() if agrees_with_files else set()
        gap_steps = steps - replaced_steps

        notes = []
        if replaced_steps:
            notes.append(
                f"Evaluation overwrote the rows of {named_steps(replaced_steps)}, so {TRAINER_STATE} gives the value."
            )
            if not differences and set(logged_shares.values()) <= {0, 1}:  # no file could confirm the logged share
                notes.append(_ONLY_0_OR_1_NOTE)
        if gap_steps:
            notes.append(
                f"The rows of {named_steps(gap_steps)} appear to be an evaluation's, "
                f"and no {TRAINER_STATE} has the same measure for that step alone. Each is a gap."
            )

        no_counts = dict.fromkeys(("low", "high", "kept", "candidates"), math.nan)
        rows = []
        for step in steps:
            value = logged_shares[step] if step in replaced_steps else math.nan
            rows.append({"step": step, "value": value} | no_counts)
        return rows, notes

    def _end_stretch(self) -> None:
        if self._previous is not None and self._stretch_length:
            self._stretches[self._previous.step][self._stretch_length] += 1
        self._stretch_length = 0


class ZeroStdTally:
    """Reads `groups` as 1 minus TRL's `frac_reward_zero_std`. That comes without counts, and so without an interval."""

    def __init__(self) -> None:
        self._values: dict[int, float] = {}
        self._conflicting_steps: set[int] = set()

    def add(self, record: Record) -> None:
        if record.has(ZERO_STD):
            step = record.count("step")
            value = 1 - record.number(ZERO_STD)
            if not 0 <= value <= 1:
                raise AnchorLensError(f"At {record.where}, {ZERO_STD} is {1 - value:g}, but must be from 0 to 1.")
            earlier_value = self._values.get(step, math.nan)
            if not math.isnan(earlier_value) and earlier_value != value:
                self._conflicting_steps.add(step)
            self._values[step] = value
        elif ZERO_STD in record.cells:
            # A blank cell is a gap, unless the step has a value: in a table, an evaluation's row follows the step's.
            self._values.setdefault(record.count("step"), math.nan)

    def finish(self, reference: int | None) -> Tallied:
        notes = []
        distinct_values = {value for value in self._values.values() if not math.isnan(value)}
        if distinct_values <= {0, 1}:
            notes.append(_ONLY_0_OR_1_NOTE)
        without_value = [step for step, value in self._values.items() if math.isnan(value)]
        if without_value:
            notes.append(f"There is a gap at {named_steps(without_value)}: {ZERO_STD} is NaN or missing.")
        if self._conflicting_steps:
            notes.append(
                f"Several values were logged for {named_steps(self._conflicting_steps)}, and the last was used."
            )
        return Tallied(pd.DataFrame({"step": list(self._values), "value": list(self._values.values())}), notes)
