"""What a hook is told about the tensor in its hands, and about the donors whose activations it may borrow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from anchor_lens.data.spans import Example, Span, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import ATTENTION_SITES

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
        if matched.setdefault(example.id, donor) != donor:
            raise AnchorLensError(f"Two different donors were given for {example.label}.")
    return matched


@dataclass(frozen=True)
class Donation:
    """The donors' clean activations at one span, by the id of the question that receives them."""

    span: Span
    activations: Mapping[str, Float[Tensor, "_token _layer ..."]]

    def for_position(self, example: Example, position: int, layer: int) -> Float[Tensor, "..."]:
        """Spans line up at their last tokens. A shorter donor's first token covers the rest."""
        given = self.activations[example.id]
        own = self.span.positions(example)
        return given[max(0, len(given) - len(own) + own.index(position)), layer]


@dataclass(frozen=True)
class Rows:
    """The examples in one pass and the positions computed for each. Shared by all layers."""

    examples: Sequence[Example]
    positions: Int[Tensor, "batch pos"]
    _made: dict[tuple[object, ...], Tensor] = field(default_factory=dict)

    @cached_property
    def n_keys(self) -> int:
        return int(self.positions.max()) + 1

    def positions_on(self, device: torch.device) -> Int[Tensor, "batch pos"]:
        if (device,) not in self._made:
            self._made[device,] = self.positions.to(device)
        return self._made[device,]

    def membership(self, wanted: Span, device: torch.device) -> Bool[Tensor, "batch key"]:
        if (wanted, device) not in self._made:
            inside = np.zeros((len(self.examples), self.n_keys), dtype=bool)
            for row, example in zip(inside, self.examples, strict=True):
                row[[at for at in wanted.positions(example) if at < len(row)]] = True
            self._made[wanted, device] = torch.from_numpy(inside).to(device)
        return self._made[wanted, device]


@dataclass(frozen=True)
class HookContext:
    """The second argument of a hook. Its tensors are on the device of the hooked tensor.

    Row `i` of the hooked tensor belongs to `examples[i]`. The `pos` axis holds only the tokens
    being computed, which may start mid-sequence. The `key` axis of attention starts at position 0.

    During generation the answer's spans are not yet known, and asking for one is an error. The prompt's spans work,
    and so does `al.span("prompt").after()`.
    """

    layer: int
    n_layers: int
    site: str
    _rows: Rows = field(repr=False)
    _device: torch.device = field(repr=False)
    _donation: Donation | None = field(default=None, repr=False)

    @property
    def examples(self) -> Sequence[Example]:
        """The example in each row of the hooked tensor, with its `question`, `ids` and `spans`."""
        return self._rows.examples

    @property
    def positions(self) -> Int[Tensor, "batch pos"]:
        """Each token's position in its example's `ids`, or -1 for padding."""
        return self._rows.positions_on(self._device).clone()

    @property
    def key_positions(self) -> Int[Tensor, " key"]:
        """The position of each token on attention's `key` axis."""
        return torch.arange(self._rows.n_keys, device=self._device)

    def mask(self, name: Span | str) -> Bool[Tensor, "batch pos"]:
        """Find a span on the hooked tensor's `pos` axis, which at attention holds the queries.

        Args:
            name: A span's name, or a combination of spans.

        Returns:
            A tensor [batch, pos] that is true within the span.
        """
        positions = self._rows.positions_on(self._device)
        return self._rows.membership(span(name), self._device).gather(1, positions.clamp(min=0)) & (positions >= 0)

    def key_mask(self, name: Span | str) -> Bool[Tensor, "batch key"]:
        """Find a span on attention's `key` axis.

        Args:
            name: A span's name, or a combination of spans.

        Returns:
            A tensor [batch, key] that is true within the span.
        """
        return self._rows.membership(span(name), self._device).clone()

    def from_donors(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        """Patch in the clean activations of the hook's `donors`.

        Args:
            x: The hooked tensor.

        Returns:
            A copy in which the span that the hook `touches` is the donors'.
        """
        if self._donation is None:
            raise AnchorLensError("This hook copies from donors, so call it with donors=....")
        patched = x.clone()
        for row, column in self.mask(self._donation.span).nonzero().tolist():
            position = int(self._rows.positions[row, column])
            given = self._donation.for_position(self.examples[row], position, self.layer).to(x)
            if self.site in ATTENTION_SITES:
                patched[row, :, column, : position + 1] = given[:, : position + 1]
            else:
                patched[row, column] = given
        return patched
