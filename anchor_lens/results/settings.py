"""The choices that define an analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from anchor_lens.data.prompts import POOLED_REFUSAL_PROMPTS, Prompt, resolve_prompt
from anchor_lens.data.spans import Span, knockout_mode, span_from_json
from anchor_lens.errors import AnchorLensError
from anchor_lens.options import Default

COSTLY = ("reweighting", "p_true", "agreement", "semantic_entropy", "eigenscore")
"""Detectors that run the model again. They are measured only on request and on the first split."""


AUTO = "auto"
"""As the refusal prompt, the built-in pool."""
REFUSALS_ONLY = "refusals"
"""The preset of a run that answers and asks again, and reads no activations."""
PRESETS: dict[str, dict[str, Any]] = {
    "sentences": {"prompt": "sentences", "probe": "unscaled", "balance": False},
    REFUSALS_ONLY: {},
    "lists": {"data": ["geography-lists"], "prompt": "list", "segments": "items", "refusal_prompt": "none"},
    "passages": {"data": ["geography-passages"], "refusal_prompt": "none"},
}
PRESET_EXPERIMENTS = {"sentences": ("restated_subject",), "passages": ("conflict", "sources")}
PRESET_LIMITS = {"passages": 180}
"""How many of its built-in questions a preset asks, unless the user gives a limit."""


def with_preset(preset: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options, with the preset's value for each that was left to its default."""
    if preset is not None and preset not in PRESETS:
        raise AnchorLensError(f"Unknown preset {preset!r}; choose from {', '.join(PRESETS)}.")
    chosen = {name: str(value) if isinstance(value, Default) else value for name, value in options.items()}
    for name, value in PRESETS.get(preset or "", {}).items():
        if options.get(name) is None or isinstance(options[name], Default):
            chosen[name] = value
    return chosen


GivenRefusal = Prompt | str | Sequence[Prompt | str] | None
"""A refusal prompt as a user gives it: `auto`, a prompt or its name, template or file, several to pool, or None."""
Refusal = Prompt | tuple[Prompt, ...] | str | None
"""The same as it is recorded. Its only text is `auto`."""


def resolve_refusal(given: GivenRefusal) -> Refusal:
    if given is None or given == "none":
        return None
    if isinstance(given, str | Prompt):
        return AUTO if given == AUTO else resolve_prompt(given)
    if not given:
        raise AnchorLensError("A pool of refusal prompts needs at least one; None skips asking again.")
    return tuple(map(resolve_prompt, given))


def refusal_pool(refusal: Refusal) -> tuple[Prompt, ...]:
    """Return the prompts among which the questions are dealt out. There are none if nothing is asked again."""
    if isinstance(refusal, str):
        return POOLED_REFUSAL_PROMPTS
    if isinstance(refusal, Prompt):
        return (refusal,)
    return refusal or ()


@dataclass(frozen=True)
class RefusalChoice:
    """In a run of format 2: the one prompt that `auto` chose, each prompt's rate, and the questions that decided it."""

    name: str
    rates: dict[str, float]
    set_aside: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What is taken from the model. The fields are the arguments of `al.analyses.pathways` that have their names."""

    site: str = "mlp_out"
    at: Span | str = "exact_answer"
    keys: Span | str = "exact_question"
    mode: str = "auto"
    layers: tuple[int, ...] | None = None
    draws: int = 1
    refusal_prompt: Refusal = AUTO
    seed: int = 0
    refusal_choice: RefusalChoice | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", knockout_mode(self.mode, self.keys))
        if self.draws < 1:
            raise AnchorLensError(f"The random control needs at least 1 draw, not {self.draws}.")

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "MeasureSettings":
        values: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(cls)}
        values |= {name: span_from_json(values[name]) for name in ("at", "keys")}
        values["layers"] = values["layers"] and tuple(values["layers"])
        for name, kind in (("refusal_prompt", Prompt), ("refusal_choice", RefusalChoice)):
            values[name] = kind(**values[name]) if isinstance(values[name], Mapping) else values[name]
        if isinstance(values["refusal_prompt"], list):
            values["refusal_prompt"] = tuple(Prompt(**prompt) for prompt in values["refusal_prompt"])
        return cls(**values)


@dataclass(frozen=True)
class DetectionSettings:
    costly: Sequence[str] = ()
    splits: int = 3

    def __post_init__(self) -> None:
        names = [self.costly] if isinstance(self.costly, str) else list(self.costly)
        unknown = set(names) - {*COSTLY, "all"}
        if unknown:
            raise AnchorLensError(
                f"Unknown costly detector {unknown.pop()!r}; choose all, or from {', '.join(COSTLY)}."
            )
        if self.splits < 1:
            raise AnchorLensError(f"Detection needs at least 1 split, not {self.splits}.")
        object.__setattr__(self, "costly", tuple(name for name in COSTLY if name in names or "all" in names))
