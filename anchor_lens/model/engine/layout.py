"""How the tokens of one pass are laid out in the model's tensors.

Whatever the layout, hooks are shown one row per example, with keys in their true positions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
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
        self.read_index = np.array([o + at for r, o in placed for at in r.read_at], dtype=np.int64)
        self.predict_index = np.array([o + at for r, o in placed for at in r.predict_at], dtype=np.int64)
        self._sent: dict[tuple[str, torch.device], Tensor] = {}

    def on(self, device: torch.device, name: str, make: Callable[[], np.ndarray]) -> Tensor:
        """An index, made and sent to a device once for all the layers there."""
        if (name, device) not in self._sent:
            self._sent[name, device] = torch.from_numpy(make()).to(device)
        return self._sent[name, device]

    def places(self, device: torch.device, name: str, index: np.ndarray) -> tuple[Tensor, ...]:
        """The pack and the slot of each place on the flattened axis."""
        return self.on(device, name, lambda: np.stack(divmod(index, self.ids.shape[1]))).unbind()

    @property
    def n_columns(self) -> int:
        """The length of attention's key axis."""
        return int(self.ids.shape[1])

    def inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        """The model's arguments besides the ids."""
        return {}

    def mask(self, window: int | None, dtype: torch.dtype, device: torch.device) -> Tensor | None:
        """What to add to the scores under a sliding window or none, unless the model makes its own mask."""
        return None

    def pick(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "read ..."]:
        """The activations at the positions read."""
        pack, slot = self.places(x.device, "read", self.read_index)
        return x[pack, :, slot] if site in ATTENTION_SITES else x[pack, slot]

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
        real = self.rows.positions_on(x.device) >= 0
        if site in ATTENTION_SITES:
            return torch.where(real[:, None, :, None], edited, x)
        return torch.where(real.view(*real.shape, *[1] * (x.ndim - 2)), edited, x)
