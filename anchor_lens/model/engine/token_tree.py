"""The keys and values of every token computed so far, and the layout that computes only the new ones."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import DynamicCache

from anchor_lens.hooks.context import Rows
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.engine.layout import Layout, Request

BLANK_NODE = 0
"""Holds zeros, and stands in for keys that nobody may see."""
SPILL_NODE = 1
"""Takes the keys and values of padding."""


@dataclass(frozen=True)
class Branch:
    """One request's path through the tree. The pass computes it from `start` on."""

    request: Request
    nodes: list[int]
    start: int
    hooked_from: int


class TokenTree:
    """A trie of tokens. Each node is a row in every layer's table of keys and values."""

    def __init__(self) -> None:
        self._children: dict[tuple[int, int, Hashable], int] = {}
        self._passing: dict[tuple[int, int, Hashable], int] = {}
        self._size = 2
        self._free: list[int] = []
        self._scratch: list[int] = []
        self._tables: dict[tuple[int, str], Tensor] = {}

    def grow(self, request: Request, touched_from: int, marks: Sequence[Hashable]) -> Branch:
        """Find the nodes that `request` can reuse, and make the rest.

        Hooks may change the tokens from `touched_from` on. Such a node is shared only by requests
        whose `marks` agree up to its position, and outlives the run only while generating.
        """
        first_wanted, generating = min(request.wanted), request.branch is not None
        ids = request.example.ids[: max(request.wanted) + 1]
        nodes, parent, start = [], BLANK_NODE, len(ids)
        for position, token in enumerate(ids):
            hooked = position >= touched_from
            children = self._passing if hooked and not generating else self._children
            mark = tuple(marks[: position + 1]) if position == touched_from else marks[position]
            key = (parent, token, mark if hooked else None)
            known = children.get(key)
            if known is not None and position < first_wanted:
                node = known
            else:
                start, node = min(start, position), self._new_node()
                children.setdefault(key, node)
                if known is not None or children is self._passing:
                    self._scratch.append(node)
            nodes.append(node)
            # A node computed again for its output leaves the first copy as the parent of what follows.
            parent = children[key]
        return Branch(request, nodes, start, hooked_from=max(start, touched_from))

    def release_scratch(self) -> None:
        """Free the nodes that no later run can reach."""
        self._free += self._scratch
        self._scratch, self._passing = [], {}
        # A pass with gradients leaves its graph on the tables, and the next must not inherit it.
        self._tables = {key: table.detach() if table.requires_grad else table for key, table in self._tables.items()}

    def clean_path(self, ids: Sequence[int]) -> list[int]:
        """The nodes of these tokens without any hook, or none unless all have been computed."""
        path = [BLANK_NODE]
        for token in ids:
            if (node := self._children.get((path[-1], token, None))) is None:
                return []
            path.append(node)
        return path[1:]

    def store(
        self, table_key: tuple[int, str], nodes: Int[Tensor, "pack slot"], new: Float[Tensor, "pack slot ..."]
    ) -> None:
        table = self._tables.get(table_key)
        if table is None or len(table) < self._size:
            grown = new.new_empty(2 * self._size, *new.shape[2:])
            grown[BLANK_NODE] = 0
            if table is not None:
                grown[: len(table)] = table
            table = self._tables[table_key] = grown
        table[nodes.to(new.device)] = new

    def fetch(self, table_key: tuple[int, str], nodes: Int[Tensor, "pack count"]) -> Float[Tensor, "pack count ..."]:
        table = self._tables[table_key]
        return table.index_select(0, nodes.to(table.device).flatten()).view(*nodes.shape, *table.shape[1:])

    def _new_node(self) -> int:
        if self._free:
            return self._free.pop()
        self._size += 1
        return self._size - 1


class TreeCache(DynamicCache):
    """Presents the tree to `transformers` as a key-value cache, for one pass."""

    def __init__(self, tree: TokenTree, written: Int[Tensor, "pack slot"], visible: Int[Tensor, "pack key"]) -> None:
        super().__init__()
        self._tree, self._written, self._visible = tree, written, visible

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return self._exchange((layer_idx, "keys"), key_states), self._exchange((layer_idx, "values"), value_states)

    def _exchange(
        self, table_key: tuple[int, str], new: Float[Tensor, "pack head slot width"]
    ) -> Float[Tensor, "pack head key width"]:
        """Store this pass's keys or values first, since one pack may attend to another's."""
        self._tree.store(table_key, self._written, new.transpose(1, 2))
        return self._tree.fetch(table_key, self._visible).transpose(1, 2)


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
