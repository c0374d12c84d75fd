"""How the tokens of one pass are laid out in the model's tensors.

Whatever the layout, hooks are shown one row per example, with keys in their true positions.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.data.spans import Example
from anchor_lens.hooks.context import Rows
from anchor_lens.hooks.sites import ATTENTION_SITES


@dataclass(frozen=True)
class Request:
    """One sequence, and what is wanted from it."""

    example: Example
    read_at: Sequence[int] = ()
    predict_at: Sequence[int] = ()
    """Positions whose next token to score. Where none follows, the likeliest is chosen."""
    branch: Hashable = None
    """Set while generating: requests with the same branch continue the same sequence."""
    draw: tuple[float, float] | None = None
    """A temperature and a uniform number in [0, 1), to sample that next token instead."""

    @property
    def wanted(self) -> list[int]:
        return [*self.read_at, *self.predict_at]


class Layout(ABC):
    """The inputs of one pass, and where each request's tokens are in its flattened token axis."""

    ids: Int[Tensor, "pack slot"]
    rows: Rows | None
    """What hooks see, or None if they can change nothing in this pass."""

    def __init__(self, requests: Sequence[Request], origins: Sequence[int]) -> None:
        """Position `p` of request `i` is at `origins[i] + p` on the flattened axis."""
        self.requests = requests
        placed = list(zip(requests, origins, strict=True))
        self.read_index = torch.tensor([o + at for r, o in placed for at in r.read_at], dtype=torch.long)
        self.predict_index = torch.tensor([o + at for r, o in placed for at in r.predict_at], dtype=torch.long)

    def inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        """The model's arguments besides the ids."""
        return {}

    def outside_window(self, window: int) -> Tensor | None:
        """The scores that a sliding window hides and that the model will not hide by itself."""
        return None

    def pick(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "read ..."]:
        """The activations at the positions read."""
        index, width = self.read_index.to(x.device), self.ids.shape[1]
        if site in ATTENTION_SITES:
            return x[index // width, :, index % width]
        return x[index // width, index % width]

    @abstractmethod
    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        """A copy of `x` for a hook."""

    @abstractmethod
    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        """`x` with a hook's result put back."""


class PaddedLayout(Layout):
    """Whole sequences, a row each. Pads go on the right, where causal attention cannot see them."""

    def __init__(self, requests: Sequence[Request]) -> None:
        sequences = [torch.tensor(request.example.ids) for request in requests]
        self.ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
        super().__init__(requests, range(0, self.ids.numel(), self.ids.shape[1]))
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        positions = torch.arange(self.ids.shape[1]).expand_as(self.ids)
        examples = [request.example for request in requests]
        self.rows = Rows(examples, positions.masked_fill(positions >= lengths[:, None], -1))

    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        return x.clone()

    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        assert self.rows is not None
        # A NaN that a hook leaves in a pad would reach real tokens as 0 × NaN.
        real = (self.rows.positions >= 0).to(x.device)
        if site in ATTENTION_SITES:
            return torch.where(real[:, None, :, None], edited, x)
        return torch.where(real.view(*real.shape, *[1] * (x.ndim - 2)), edited, x)
