"""The choices that define an analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from anchor_lens.data.prompts import PROMPTS, REFUSAL_PROMPTS, Prompt, resolve_prompt
from anchor_lens.data.spans import Span, span_from_json
from anchor_lens.errors import AnchorLensError
from anchor_lens.options import Default

COSTLY = ("reweighting", "p_true", "agreement", "semantic_entropy", "eigenscore")
"""Detectors that run the model again. They are measured only on request and on the first split."""


AUTO = "auto"
PRESETS: dict[str, dict[str, Any]] = {
    "sentences": {"prompt": "sentences", "probe": "unscaled", "balance": False, "refusal_prompt": AUTO}
}
PRESET_EXPERIMENTS = {"sentences": ("restated_subject",)}


def with_preset(preset: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options, with the preset's value for each that was left to its default."""
    if preset is not None and preset not in PRESETS:
        raise AnchorLensError(f"Unknown preset {preset!r}; choose from {', '.join(PRESETS)}.")
    chosen = {name: str(value) if isinstance(value, Default) else value for name, value in options.items()}
    for name, value in PRESETS.get(preset or "", {}).items():
        # A refusal prompt of None turns that step off. Any other None leaves the choice open.
        is_open = name not in options or (options[name] is None and name != "refusal_prompt")
        if is_open or isinstance(options[name], Default):
            chosen[name] = value
    return chosen


def resolve_refusal(given: Prompt | str | None) -> Prompt | str | None:
    return given if given in (None, AUTO) else resolve_prompt(given or "")


@dataclass(frozen=True)
class RefusalChoice:
    """Which of `REFUSAL_PROMPTS` was chosen, each one's I-don't-know rate, and the questions that decided it."""

    name: str
    rates: dict[str, float]
    set_aside: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What is taken from the model. The fields are the arguments of `al.analyses.pathways` that have their names."""

    site: str = "mlp_out"
    at: Span | str = "exact_answer"
    keys: Span | str = "exact_question"
    mode: str = "zero"
    layers: tuple[int, ...] | None = None
    draws: int = 1
    refusal_prompt: Prompt | str | None = PROMPTS["refusal"]
    """`auto` until the choice is made."""
    seed: int = 0
    refusal_choice: RefusalChoice | None = None

    def __post_init__(self) -> None:
        if self.draws < 1:
            raise AnchorLensError(f"The random control needs at least 1 draw, not {self.draws}.")

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "MeasureSettings":
        values: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(cls)}
        values |= {name: span_from_json(values[name]) for name in ("at", "keys")}
        values["layers"] = values["layers"] and tuple(values["layers"])
        for name, kind in (("refusal_prompt", Prompt), ("refusal_choice", RefusalChoice)):
            values[name] = kind(**values[name]) if isinstance(values[name], Mapping) else values[name]
        return cls(**values)

    def _with_choice(self, choice: RefusalChoice | None) -> "MeasureSettings":
        return replace(self, refusal_prompt=REFUSAL_PROMPTS[choice.name], refusal_choice=choice) if choice else self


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
