"""The layout that computes only new tokens: many branches side by side, kept apart by one mask."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.hooks.context import Rows
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.layout import Layout
from anchor_lens.model.tree import BLANK_NODE, SPILL_NODE, Branch, TokenTree, TreeCache

# A pack's tokens share one list of keys. Wider packs copy the prefix less often, but score more
# pairs of tokens that the mask then hides.
PACK_WIDTH = 24


class PackedLayout(Layout):
    """The branches' new tokens end to end, cut into packs of equal width."""

    def __init__(self, tree: TokenTree, branches: Sequence[Branch]) -> None:
        counts = np.array([len(branch.nodes) - branch.start for branch in branches])
        origins = (np.cumsum(counts) - counts - [branch.start for branch in branches]).tolist()
        super().__init__([branch.request for branch in branches], origins)

        tokens = [(b, at) for b in branches for at in range(b.start, len(b.nodes))]
        n_real, n_packs = len(tokens), math.ceil(len(tokens) / PACK_WIDTH)
        tokens += tokens[-1:] * (-n_real % n_packs)
        self.ids = torch.tensor([b.request.example.ids[at] for b, at in tokens]).view(n_packs, -1)
        self._positions = torch.tensor([at for _, at in tokens]).view(n_packs, -1)
        written = [b.nodes[at] for b, at in tokens[:n_real]] + [SPILL_NODE] * (len(tokens) - n_real)

        ancestors = np.full((len(tokens), int(self._positions.max()) + 1), BLANK_NODE)
        for row, (branch, at) in zip(ancestors, tokens, strict=True):
            row[: at + 1] = branch.nodes[: at + 1]
        visible, self._columns = _share_keys(ancestors, n_packs)
        self._n_columns = visible.shape[1]
        self.nodes = torch.tensor(written).view(n_packs, -1)
        self._cache = TreeCache(tree, self.nodes, visible)
        self._index_hooked_tokens(branches, origins)

    def inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        hidden = ~self._columns_where(torch.ones_like(self._columns, dtype=torch.bool))
        mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
        return {
            "attention_mask": mask.to(device),
            "position_ids": self._positions.to(device),
            "past_key_values": self._cache,
            "use_cache": True,
        }

    def outside_window(self, window: int) -> Tensor | None:
        if self._positions.max() < window:
            return None
        return self._columns_where(self._positions.view(-1, 1) - torch.arange(self._columns.shape[1]) >= window)

    def pick(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "read ..."]:
        picked = super().pick(x, site)
        if site not in ATTENTION_SITES:
            return picked
        return picked.gather(2, self._columns[self.read_index, None].to(x.device).expand(-1, x.shape[1], -1))

    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        assert self.rows is not None
        index, width = self._shown_index.to(x.device), self.ids.shape[1]
        if site not in ATTENTION_SITES:
            return x[index // width, index % width]
        columns = self._columns[self._shown_index, None, : self.rows.n_keys].to(x.device)
        by_token = x[index // width, :, index % width].gather(3, columns.expand(-1, -1, x.shape[1], -1))
        return by_token.transpose(1, 2)

    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        assert self.rows is not None
        real = self.rows.positions >= 0
        index, width = self._shown_index[real], self.ids.shape[1]
        pack, slot, real = (index // width).to(x.device), (index % width).to(x.device), real.to(x.device)
        if site not in ATTENTION_SITES:
            return x.index_put((pack, slot), edited[real])
        columns = self._columns[index, None, : self.rows.n_keys].to(x.device).expand(-1, x.shape[1], -1)
        by_token = x[pack, :, slot].scatter_(2, columns, edited.transpose(1, 2)[real])
        if x.requires_grad:  # the softmax needs its own output for its gradient
            x = x.clone()
        # Every key that a token may not see went to the blank column, which keeps its old value.
        x[pack, :, slot, 1:] = by_token[..., 1:]
        return x

    def _columns_where(self, chosen: Tensor) -> Tensor:
        """Turn a choice among each token's ancestors into a mask over its pack's keys."""
        mask = torch.zeros(len(chosen), self._n_columns, dtype=torch.bool).scatter_(1, self._columns, chosen)
        mask[:, 0] = False
        return mask.view(len(self.ids), 1, -1, self._n_columns)

    def _index_hooked_tokens(self, branches: Sequence[Branch], origins: Sequence[int]) -> None:
        hooked = [(b, o) for b, o in zip(branches, origins, strict=True) if b.hooked_from < len(b.nodes)]
        self.rows = None
        if hooked:
            first, last, origin = torch.tensor([(b.hooked_from, len(b.nodes) - 1, o) for b, o in hooked]).T[..., None]
            positions = first + torch.arange(int((last - first).max()) + 1)
            self._shown_index = origin + positions.minimum(last)
            examples = [branch.request.example for branch, _ in hooked]
            self.rows = Rows(examples, positions.masked_fill(positions > last, -1))


def _share_keys(ancestors: np.ndarray, n_packs: int) -> tuple[Tensor, Tensor]:
    """Each pack's nodes, and for each token the column at which it finds each of its ancestors.

    Column 0 is the blank node. The rest run newest first, so a model that masks by column instead
    of by our mask goes wrong at once, in the self-check, and not only on some later input.
    """
    lists, columns = [], []
    for pack in np.split(ancestors, n_packs):
        nodes, inverse = np.unique(np.append(pack, BLANK_NODE), return_inverse=True)
        lists.append(torch.from_numpy(np.append(BLANK_NODE, nodes[:0:-1])))
        columns.append(torch.from_numpy(-inverse[:-1].reshape(pack.shape) % len(nodes)))
    return torch.nn.utils.rnn.pad_sequence(lists, batch_first=True, padding_value=BLANK_NODE), torch.cat(columns)
