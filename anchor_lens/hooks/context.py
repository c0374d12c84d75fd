"""What a hook is told about the tensor in its hands."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from anchor_lens.data.spans import Example, Span, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.donors import Donation
from anchor_lens.hooks.sites import ATTENTION_SITES


@dataclass(frozen=True)
class Rows:
    """The examples in one pass and the positions computed for each. Shared by all layers."""

    examples: Sequence[Example]
    positions: Int[Tensor, "batch pos"]
    _membership: dict[Span, Tensor] = field(default_factory=dict)

    @property
    def n_keys(self) -> int:
        return int(self.positions.max()) + 1

    def membership(self, wanted: Span) -> Bool[Tensor, "batch key"]:
        if wanted not in self._membership:
            inside = torch.zeros(len(self.examples), self.n_keys, dtype=torch.bool)
            for row, example in enumerate(self.examples):
                inside[row, [at for at in wanted.positions(example) if at < inside.shape[1]]] = True
            self._membership[wanted] = inside
        return self._membership[wanted]


@dataclass(frozen=True)
class HookContext:
    """The second argument of a hook. Its tensors are on the device of the hooked tensor.

    Row `i` of the hooked tensor belongs to `examples[i]`. The `pos` axis holds only the tokens
    being computed, which may start mid-sequence. The `key` axis of attention starts at position 0.
    """

    layer: int
    n_layers: int
    site: str
    _rows: Rows = field(repr=False)
    _device: torch.device = field(repr=False)
    _donation: Donation | None = field(default=None, repr=False)

    @property
    def examples(self) -> Sequence[Example]:
        return self._rows.examples

    @property
    def positions(self) -> Int[Tensor, "batch pos"]:
        """Each token's position in its example's `ids`, or -1 for padding."""
        return self._rows.positions.to(self._device, copy=True)

    @property
    def key_positions(self) -> Int[Tensor, " key"]:
        return torch.arange(self._rows.n_keys, device=self._device)

    def mask(self, name: Span | str) -> Bool[Tensor, "batch pos"]:
        """Which tokens on the `pos` axis (attention's queries) lie in the span."""
        positions = self._rows.positions
        inside = self._rows.membership(span(name)).gather(1, positions.clamp(min=0))
        return (inside & (positions >= 0)).to(self._device)

    def key_mask(self, name: Span | str) -> Bool[Tensor, "batch key"]:
        """Which tokens on attention's `key` axis lie in the span."""
        return self._rows.membership(span(name)).to(self._device, copy=True)

    def from_donors(self, x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        """A copy of `x` in which the span that the hook touches holds its donors' clean activations."""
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
