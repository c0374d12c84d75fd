"""Whose activations a hook borrows, and how they line up with the example's own tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.spans import Example, Span
from anchor_lens.errors import AnchorLensError

Donors = (
    Example
    | Sequence[Example | None]
    | Mapping[str, Example | None]
    | Callable[[Sequence[Any]], Sequence[Example | None]]
)
"""One donor for all, one per answer in order, one per question id, or a function that chooses them."""


def match_donors(donors: Donors, examples: Sequence[Any]) -> Mapping[str, Example | None]:
    """The donor of each question id, or None where it has none."""
    if isinstance(donors, Mapping):
        return donors
    chosen = [donors] * len(examples) if isinstance(donors, Example) else donors
    chosen = chosen(examples) if callable(chosen) else chosen
    if len(chosen) != len(examples):
        raise AnchorLensError(f"A hook needs one donor per answer, not {len(chosen)} for {len(examples)}.")
    matched: dict[str, Example | None] = {}
    for example, donor in zip(examples, chosen, strict=True):
        if matched.setdefault(example.question.id, donor) != donor:
            raise AnchorLensError(f"Two different donors were given for {example.label}.")
    return matched


@dataclass(frozen=True)
class Donation:
    """The donors' clean activations at one span, by the id of the question that receives them."""

    span: Span
    activations: Mapping[str, Float[Tensor, "_token _layer ..."]]

    def for_position(self, example: Example, position: int, layer: int) -> Float[Tensor, "..."]:
        """Spans line up at their last tokens. A shorter donor's first token covers the rest."""
        given, own = self.activations[example.question.id], self.span.positions(example)
        return given[max(0, len(given) - len(own) + own.index(position)), layer]
