"""What a detector may know about some answers. Grades are never part of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from jaxtyping import Bool, Float
from numpy import ndarray

LayerReader = Callable[[str, int], ndarray]
"""Gives one named array at the n-th probed layer, a row per example."""


@dataclass(frozen=True)
class Evidence:
    read: LayerReader
    """Has `clean`, `knockout` and `prompt`."""
    n_layers: int
    tokens: Float[ndarray, "row feature"]
    """Summaries of the answer's token probabilities."""

    def among(self, rows: Bool[ndarray, " row"]) -> "Evidence":
        return replace(self, read=lambda name, index: self.read(name, index)[rows], tokens=self.tokens[rows])
