"""Where the tokens of one pass lie in the model's tensors.

The model sees ids shaped [pack, slot]. Here a pack is one padded sequence; `packing.py` has the layout in which it is
not. Whatever the layout, a hook is shown one row for each example, with attention's keys at their true positions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.hooks.context import Rows
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.engine.requests import Request


class Layout(ABC):
    """The inputs of one pass, and the place of each request's tokens. A place is an index into the flattened ids."""

    ids: Int[Tensor, "pack slot"]
    rows: Rows | None
    """The examples and positions that hooks are shown, or None if hooks can change no token of this pass."""

    def __init__(self, requests: Sequence[Request], origins: Sequence[int]) -> None:
        """Position `p` of request `i` has the place `origins[i] + p`."""
        self.requests = requests
        read = []
        predicting = []
        for request, origin in zip(requests, origins, strict=True):
            read += [origin + position for position in request.read_at]
            predicting += [origin + position for position in request.predict_at]
        self.read_places = np.array(read, dtype=np.int64)
        self.predicting_places = np.array(predicting, dtype=np.int64)
        self._sent: dict[tuple[str, torch.device], Tensor] = {}

    def sent_to(self, device: torch.device, name: str, make: Callable[[], np.ndarray]) -> Tensor:
        """Make an index and send it to a device, once for all the layers there. Each sending makes a GPU wait."""
        if (name, device) not in self._sent:
            self._sent[name, device] = torch.from_numpy(make()).to(device)
        return self._sent[name, device]

    def packs_and_slots(self, device: torch.device, name: str, places: np.ndarray) -> tuple[Tensor, ...]:
        return self.sent_to(device, name, lambda: np.stack(divmod(places, self.ids.shape[1]))).unbind()

    @property
    def n_columns(self) -> int:
        """The length of attention's key axis."""
        return int(self.ids.shape[1])

    def inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        """The model's arguments besides the ids."""
        return {}

    def mask(self, window: int | None, dtype: torch.dtype, device: torch.device) -> Tensor | None:
        """What to add to the attention scores of a layer with this sliding window, or None if the model masks."""
        return None

    def pick_read(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "read ..."]:
        """Take the activations at the positions that are read."""
        packs, slots = self.packs_and_slots(x.device, "read", self.read_places)
        return x[packs, :, slots] if site in ATTENTION_SITES else x[packs, slots]

    def pick_predicting(self, x: Float[Tensor, "pack slot width"]) -> Float[Tensor, "predicting width"]:
        """Take the vectors at the positions whose next token is wanted."""
        return x.flatten(0, 1)[self.sent_to(x.device, "predicting", lambda: self.predicting_places)]

    @abstractmethod
    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        """Copy a site's tensor for a hook, with a row for each of `rows`."""

    @abstractmethod
    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        """Put a hook's result back into the site's tensor."""


class PaddedLayout(Layout):
    """Each sequence whole, in a pack of its own. Pads go on the right, where causal attention cannot see them."""

    def __init__(self, requests: Sequence[Request]) -> None:
        sequences = [torch.tensor(request.example.ids) for request in requests]
        self.ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
        n_slots = self.ids.shape[1]
        super().__init__(requests, origins=range(0, self.ids.numel(), n_slots))
        lengths = torch.tensor([request.n_tokens for request in requests])
        positions = torch.arange(n_slots).expand_as(self.ids)
        examples = [request.example for request in requests]
        self.rows = Rows(examples, positions.masked_fill(positions >= lengths[:, None], -1))

    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        return x.clone()

    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        assert self.rows is not None
        # Pads keep their old values. A NaN that a hook left in one would reach real tokens as 0 × NaN.
        is_real = self.rows.positions_on(x.device) >= 0
        if site in ATTENTION_SITES:
            return torch.where(is_real[:, None, :, None], edited, x)
        return torch.where(is_real.view(*is_real.shape, *[1] * (x.ndim - 2)), edited, x)
