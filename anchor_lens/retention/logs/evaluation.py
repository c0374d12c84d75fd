"""Which of TRL's completion files hold an evaluation's rows, which it writes over those of the training step."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from anchor_lens.retention.logs.finding import output_folder, trainer_state

ZERO_STD = "frac_reward_zero_std"
_UNSET_EVAL_STEPS = 500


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
            e["step"]: 1 - e[ZERO_STD] for e in entries if e.get(ZERO_STD) is not None and e["step"] - 1 in logged
        }
        planned = state.get("eval_steps") or 0
        every = min(evaluated - {0}, default=planned if reach < planned != _UNSET_EVAL_STEPS else 0)
    except (LookupError, OSError, ValueError, TypeError, AttributeError):  # a note says that nothing was checked
        return History(evaluated={0})
    trained = {entry["step"] for entry in entries if {"reward", ZERO_STD} & entry.keys()}
    return History(reach, evaluated | {0}, every, trained, groups)


def overwritten(history: History, endings: Mapping[int, bytes], stretches: Mapping[int, Counter[int]]) -> set[int]:
    """From each step's last prompt, and how often its runs of one prompt have each length."""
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
