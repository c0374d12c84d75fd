"""The choices that define an analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from anchor_lens.data.prompts import PROMPTS, Prompt
from anchor_lens.data.spans import Span, span_from_json
from anchor_lens.errors import AnchorLensError

COSTLY = ("reweighting", "p_true", "agreement")
"""Detectors that run the model again. They are measured only on request and on the first split."""


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What is taken from the model. The fields are the arguments of `al.analyses.pathways` that have their names."""

    site: str = "mlp_out"
    at: Span | str = "exact_answer"
    keys: Span | str = "exact_question"
    mode: str = "zero"
    layers: tuple[int, ...] | None = None
    draws: int = 1
    refusal_prompt: Prompt | None = PROMPTS["refusal"]
    seed: int = 0

    def __post_init__(self) -> None:
        if self.draws < 1:
            raise AnchorLensError(f"The random control needs at least 1 draw, not {self.draws}.")

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "MeasureSettings":
        own = {field.name: stored[field.name] for field in fields(cls)}
        own |= {name: span_from_json(own[name]) for name in ("at", "keys")}
        own["layers"] = own["layers"] and tuple(own["layers"])
        own["refusal_prompt"] = own["refusal_prompt"] and Prompt(**own["refusal_prompt"])
        return cls(**own)


@dataclass(frozen=True)
class DetectionSettings:
    costly: Sequence[str] = ()
    splits: int = 3

    def __post_init__(self) -> None:
        names = [self.costly] if isinstance(self.costly, str) else list(self.costly)
        if unknown := set(names) - {*COSTLY, "all"}:
            raise AnchorLensError(
                f"Unknown costly detector {unknown.pop()!r}; choose all, or from {', '.join(COSTLY)}."
            )
        if self.splits < 1:
            raise AnchorLensError(f"Detection needs at least 1 split, not {self.splits}.")
        object.__setattr__(self, "costly", tuple(name for name in COSTLY if name in names or "all" in names))
