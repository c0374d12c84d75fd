"""The choices that define an analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

from anchor_lens.data.prompts import PROMPTS, Prompt
from anchor_lens.data.spans import Span
from anchor_lens.errors import AnchorLensError

MIN_SHUFFLES = 39
SWEEP_LIMIT = 150
"""How many questions the experiments with many passes take."""
COSTLY = ("reweighting", "p_true", "agreement")
"""Detectors that run the model again. They are measured only on request and on the first split."""


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What is taken from the model."""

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


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """How the measurements are analysed. Changing these needs no model."""

    folds: int = 5
    probe_c: float = 0.01
    shuffles: int = MIN_SHUFFLES

    def __post_init__(self) -> None:
        if self.folds < 3:
            raise AnchorLensError(f"Choosing a layer inside the training folds needs 3 folds, not {self.folds}.")
        if not 0 < self.probe_c < float("inf"):
            raise AnchorLensError(f"The probe's C must be a positive number, not {self.probe_c}.")
        if self.shuffles < MIN_SHUFFLES:
            raise AnchorLensError(f"The test on truth needs at least {MIN_SHUFFLES} shuffles, not {self.shuffles}.")

    def check_for_detection(self) -> None:
        if self.folds < 4:
            raise AnchorLensError(f"Choosing a detector inside the training folds needs 4 folds, not {self.folds}.")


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
