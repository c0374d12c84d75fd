"""What a hook is told about the tensor in its hands, and about the donors whose activations it may borrow."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from anchor_lens.data.spans import Example, Span, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import ATTENTION_SITES, SITES

Donors = (
    Example
    | Sequence[Example | None]
    | Mapping[str, Example | None]
    | Callable[[Sequence[Any]], Sequence[Example | None]]
)
"""One donor for all, one per answer in order, one per question id, or a function that chooses them."""


def match_donors(donors: Donors, examples: Sequence[Any]) -> Mapping[str, Example | None]:
    """Return the donor of each example's id, or None for an example that has no donor."""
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
class Rows:
    """The examples in one pass and the positions computed for each, on the processor. All layers share this."""

    examples: Sequence[Example]
    positions: Int[Tensor, "batch pos"]
    _sent: dict[tuple[Hashable, torch.device], Tensor] = field(default_factory=dict)

    @cached_property
    def n_keys(self) -> int:
        return int(self.positions.max()) + 1

    def sent_to(self, device: torch.device, name: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """Make a tensor and send it to a device, once for all the layers there. Each sending makes a GPU wait."""
        if (name, device) not in self._sent:
            self._sent[name, device] = make().to(device)
        return self._sent[name, device]

    def positions_on(self, device: torch.device) -> Int[Tensor, "batch pos"]:
        return self.sent_to(device, "positions", lambda: self.positions)

    def membership(self, wanted: Span, device: torch.device) -> Bool[Tensor, "batch key"]:
        """Whether each position of each example lies in the span."""

        def make() -> Tensor:
            inside = np.zeros((len(self.examples), self.n_keys), dtype=bool)
            for row, example in enumerate(self.examples):
                inside[row, [position for position in wanted.positions(example) if position < self.n_keys]] = True
            return torch.from_numpy(inside)

        return self.sent_to(device, wanted, make)

    def mask(self, wanted: Span, device: torch.device) -> Bool[Tensor, "batch pos"]:
        """Whether each computed token lies in the span."""
        positions = self.positions_on(device)
        return self.membership(wanted, device).gather(1, positions.clamp(min=0)) & (positions >= 0)


@dataclass(frozen=True, eq=False)
class Donation:
    """The donors' clean activations at one span."""

    span: Span
    activations: Mapping[str, Float[Tensor, "_token _layer ..."]]
    """By the id of the example that receives them, in all the model's layers."""
    layers: tuple[int, ...]
    """The layers in which the hook acts."""

    def cells(self, rows: Rows) -> Int[Tensor, "2 patched"]:
        """The row and the column of each token of a pass that is patched."""
        return rows.mask(self.span, torch.device("cpu")).nonzero().T

    def values(self, rows: Rows, site: str) -> Float[Tensor, "patched layer ..."]:
        """What each of those tokens receives. Spans line up at their ends, and a short donor repeats its start."""
        values = []
        for row, column in self.cells(rows).T.tolist():
            example = rows.examples[row]
            given = self.activations[example.id]
            receiving = self.span.positions(example)
            from_the_end = len(receiving) - receiving.index(int(rows.positions[row, column]))
            value = given[max(0, len(given) - from_the_end), list(self.layers)]
            if site in ATTENTION_SITES:  # the donor's pass had another number of keys
                value = torch.nn.functional.pad(value, (0, rows.n_keys - value.shape[-1]))
            values.append(value)
        return torch.stack(values)


class _Layer(int):
    """A layer's number. In TransformerLens `hook.layer` is a method, so calling this one gets an explanation."""

    def __call__(self) -> int:
        raise AnchorLensError(
            "Under @al.hook the layer is a number: write ctx.layer, without brackets, where TransformerLens has "
            "hook.layer(). A function that is written for TransformerLens can be given as a (name, function) pair."
        )


@dataclass(frozen=True)
class HookContext:
    """The second argument of a hook. Its tensors are on the device of the hooked tensor.

    Row `i` of the hooked tensor belongs to `examples[i]`. The `pos` axis holds only the tokens
    being computed, which may start mid-sequence. The `key` axis of attention starts at position 0.

    During generation the answer's spans are not yet known, and asking for one is an error. The prompt's spans work,
    and so does `generating`: the prompt's last token, which chooses the reply's first, and every token after it.
    """

    layer: int
    n_layers: int
    site: str
    _rows: Rows = field(repr=False)
    _device: torch.device = field(repr=False)
    _donation: Donation | None = field(default=None, repr=False)
    is_trial: bool = False
    """Whether the engine is only trying the hook's promise of `touches`. Before a generation, such a pass has made-up
    tokens. A hook that logs or keeps state should do neither then, but must still change `x` as it would."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "layer", _Layer(self.layer))

    @property
    def name(self) -> str:
        """TransformerLens's name for this hook point, such as `blocks.5.hook_resid_post`."""
        return f"blocks.{self.layer}.{SITES[self.site]}"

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
        return self._rows.mask(span(name), self._device)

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
        donation = self._donation
        patched = x.clone()
        rows, columns = self._sent((donation, "cells"), lambda: donation.cells(self._rows))
        if len(rows) == 0:
            return patched
        by_layer = self._sent((donation, "values"), lambda: donation.values(self._rows, self.site))
        given = by_layer[:, donation.layers.index(self.layer)].to(x.dtype)
        if self.site in ATTENTION_SITES:
            is_visible = self.key_positions <= self.positions[rows, columns, None]
            patched[rows, :, columns] = torch.where(is_visible[:, None], given, x[rows, :, columns])
        else:
            patched[rows, columns] = given
        return patched

    def _sent(self, name: Hashable, make: Callable[[], Tensor]) -> Tensor:
        """For the built-in hooks: a tensor on this device, which is made and sent once in a pass."""
        return self._rows.sent_to(self._device, name, make)
