"""The layout that computes only the new nodes of the token tree, with no padding between examples.

1. The branches' new tokens are laid end to end. Each keeps its true position id.
2. That line is cut into packs of equal width, which are the model's batch. The part of one branch that falls into one
   pack is a piece.
3. Each pack gets one list of keys: every node on the paths of its pieces. A node's index in that list is its column.
4. A mask lets each token see only the columns of its own path, up to its own position.
5. In each layer, `TreeCache` stores the new keys and values in the tree, and then fetches each pack's list.

For example, branches with 3, 2 and 3 new tokens in packs of 4 give the packs `a a a b` and `b c c c`, and four pieces.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformers import DynamicCache

from anchor_lens.hooks.context import Rows
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.engine.layout import Layout
from anchor_lens.model.engine.token_tree import BLANK_NODE, PADDING_NODE, Branch, TableName, TokenTree

_COPY_COST = 4
"""Copying a key for a pack takes about as long as scoring that key against this many tokens."""
_NEVER_SEEN = 2**30
"""The position given to a key that is not on a piece's path. It lies after every token, so the mask hides it."""
_BLANK_COLUMN = 0


class PackedLayout(Layout):
    def __init__(self, tree: TokenTree, branches: Sequence[Branch]) -> None:
        self._tree = tree
        self._masks: dict[tuple[object, ...], Tensor] = {}

        # 1. One line of tokens
        counts = np.array([branch.n_new for branch in branches])
        origins = np.cumsum(counts) - counts - [branch.start for branch in branches]
        super().__init__([branch.request for branch in branches], origins.tolist())
        paths = [np.array(branch.nodes) for branch in branches]
        line_ids = np.concatenate([branch.request.example.ids[branch.start : len(branch.nodes)] for branch in branches])
        line_nodes = np.concatenate([path[branch.start :] for path, branch in zip(paths, branches, strict=True)])
        line_branches = np.repeat(np.arange(len(branches)), counts)

        # 2. Packs. The few slots that are left over at the end repeat the last token.
        n_tokens = len(line_ids)
        n_packs = math.ceil(n_tokens / _pack_width(paths, n_tokens))
        places = np.arange(n_packs * math.ceil(n_tokens / n_packs)).reshape(n_packs, -1)
        token_of_slot = np.minimum(places, n_tokens - 1)
        branch_of_slot = line_branches[token_of_slot]
        self.ids = torch.from_numpy(line_ids[token_of_slot].astype(np.int64))
        self._position_of_slot = token_of_slot - origins[branch_of_slot]
        self._node_of_slot = np.where(places < n_tokens, line_nodes[token_of_slot], PADDING_NODE)

        self._list_keys(paths, branch_of_slot)
        self._index_hooked_tokens(branches, origins)

    # 3. Each pack's list of keys

    def _list_keys(self, paths: Sequence[np.ndarray], branch_of_slot: np.ndarray) -> None:
        """The first column is the blank node, and the others run from the highest node to the lowest.

        That is the reverse of the tokens' order, on purpose. A model that masks by column, and not by our mask, then
        goes wrong at once in the self-check, and not only on some later input.
        """
        node_lists = []
        columns_by_piece: list[np.ndarray] = []
        self._piece_of_slot = np.empty_like(branch_of_slot)
        for pack, branches in enumerate(branch_of_slot):
            # Only the pack's last branch can go on in the next pack.
            last_position = self._position_of_slot[pack, -1]
            pieces = [*paths[branches[0] : branches[-1]], paths[branches[-1]][: last_position + 1]]
            rising = np.unique(np.concatenate([[BLANK_NODE], *pieces]))
            node_lists.append(np.append(BLANK_NODE, rising[:0:-1]))
            self._piece_of_slot[pack] = len(columns_by_piece) + branches - branches[0]
            columns_by_piece += [len(rising) - np.searchsorted(rising, piece) for piece in pieces]
        self.node_of_column = _padded_with_zeros(node_lists)
        """Shaped [pack, column]."""
        self._column_of_position = _padded_with_zeros(columns_by_piece)
        """Shaped [piece, position]."""

    @property
    def n_columns(self) -> int:
        return int(self.node_of_column.shape[1])

    # 4. The mask

    def mask(self, window: int | None, dtype: torch.dtype, device: torch.device) -> Tensor:
        if window and window > self._position_of_slot.max():
            window = None  # it hides nothing, so its layers can share the other layers' mask
        if (window, dtype, device) not in self._masks:
            key_positions = self.sent_to(device, "key positions", self._position_of_column)
            if len(key_positions) == len(self.ids):  # one piece in each pack, so its slots can share a row
                key_positions = key_positions[:, None]
            else:
                key_positions = key_positions[self.sent_to(device, "pieces", lambda: self._piece_of_slot)]
            query_positions = self._position_ids(device).int()[..., None]
            is_hidden = key_positions > query_positions
            if window:
                is_hidden |= key_positions <= query_positions - window
            mask = torch.zeros(is_hidden.shape, dtype=dtype, device=device)
            self._masks[window, dtype, device] = mask.masked_fill_(is_hidden, torch.finfo(dtype).min)[:, None]
        return self._masks[window, dtype, device]

    def _position_of_column(self) -> np.ndarray:
        """Shaped [piece, column]: the inverse of `_column_of_position`."""
        n_pieces, n_positions = self._column_of_position.shape
        positions = np.full((n_pieces, self.n_columns), _NEVER_SEEN, dtype=np.int32)
        np.put_along_axis(positions, self._column_of_position, np.arange(n_positions)[None], axis=1)
        positions[:, _BLANK_COLUMN] = _NEVER_SEEN
        return positions

    def _position_ids(self, device: torch.device) -> Tensor:
        return self.sent_to(device, "positions", lambda: self._position_of_slot)

    # 5. The cache

    def inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        return {
            "attention_mask": self.mask(None, dtype, device),
            "position_ids": self._position_ids(device),
            "past_key_values": TreeCache(self._tree, self),
            "use_cache": True,
        }

    def keep(self, name: TableName, values: Float[Tensor, "pack slot ..."]) -> None:
        """Store a tensor of this pass in the tree, each token's part at that token's node."""
        self._tree.store(name, self.sent_to(values.device, "nodes", lambda: self._node_of_slot), values)

    # From packs and columns to the rows and positions that readers and hooks expect

    def pick_read(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "read ..."]:
        picked = super().pick_read(x, site)
        if site in ATTENTION_SITES:
            return picked.gather(2, self._key_columns("read", self.read_places, x))
        return picked

    def _index_hooked_tokens(self, branches: Sequence[Branch], origins: np.ndarray) -> None:
        """Hooks are shown a row for each branch that they may change, from its first such token on."""
        hooked = [index for index, branch in enumerate(branches) if branch.hooked_from < len(branch.nodes)]
        if not hooked:
            self.rows = None
            return
        first = np.array([[branches[index].hooked_from] for index in hooked])
        last = np.array([[len(branches[index].nodes) - 1] for index in hooked])
        positions = first + np.arange((last - first).max() + 1)
        # A shorter row is padded with copies of its last token.
        self._shown_places = origins[hooked][:, None] + np.minimum(positions, last)
        self._real_cells = np.nonzero(positions <= last)
        self._real_places = self._shown_places[self._real_cells]
        examples = [branches[index].request.example for index in hooked]
        self.rows = Rows(examples, torch.from_numpy(np.where(positions > last, -1, positions)))

    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        assert self.rows is not None
        packs, slots = self.packs_and_slots(x.device, "shown", self._shown_places)
        if site not in ATTENTION_SITES:
            return x[packs, slots]
        columns = self._key_columns("shown", self._shown_places, x, self.rows.n_keys)
        return x[packs, :, slots].gather(3, columns).transpose(1, 2)

    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        assert self.rows is not None
        real_cells = self.sent_to(x.device, "real cells", lambda: np.stack(self._real_cells)).unbind()
        packs, slots = self.packs_and_slots(x.device, "merged", self._real_places)
        if site not in ATTENTION_SITES:
            return x.index_put((packs, slots), edited[real_cells])
        columns = self._key_columns("merged", self._real_places, x, self.rows.n_keys)
        by_token = x[packs, :, slots].scatter_(2, columns, edited.transpose(1, 2)[real_cells])
        if x.requires_grad:  # the softmax needs its own output for its gradient
            x = x.clone()
        # What the hook wrote at later positions went to the blank column, which keeps its old value.
        x[packs, :, slots, 1:] = by_token[..., 1:]
        return x

    def _key_columns(self, name: str, places: np.ndarray, scores: Tensor, n_keys: int | None = None) -> Tensor:
        """For the tokens at these places and each head, the column of each position. Later positions get the blank."""

        def make() -> np.ndarray:
            columns = self._column_of_position[self._piece_of_slot.ravel()[places], :n_keys]
            is_visible = np.arange(columns.shape[-1]) <= self._position_of_slot.ravel()[places, None]
            return np.where(is_visible, columns, _BLANK_COLUMN)

        columns = self.sent_to(scores.device, f"{name} columns", make).unsqueeze(-2)
        return columns.expand(*places.shape, scores.shape[1], columns.shape[-1])


class TreeCache(DynamicCache):
    """Presents the token tree to `transformers` as a key-value cache, for one pass."""

    def __init__(self, tree: TokenTree, layout: PackedLayout) -> None:
        super().__init__()
        self._tree = tree
        self._layout = layout

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return self._exchange((layer_idx, "keys"), key_states), self._exchange((layer_idx, "values"), value_states)

    def _exchange(
        self, name: TableName, new: Float[Tensor, "pack head slot width"]
    ) -> Float[Tensor, "pack head key width"]:
        # Storing comes first, since a token may attend to tokens that another pack of the same pass computes.
        self._layout.keep(name, new.transpose(1, 2))
        n_heads = new.shape[1]

        def head_numbers() -> np.ndarray:
            return np.asarray(n_heads * self._layout.node_of_column[:, None] + np.arange(n_heads)[:, None])

        # Fetched head by head, the keys need no second copy before attention's products.
        return self._tree.fetch_by_head(name, self._layout.sent_to(new.device, f"{n_heads} heads", head_numbers))


def _pack_width(paths: Sequence[np.ndarray], n_tokens: int) -> int:
    """Choose the width for which attention costs least.

    Wider packs copy the keys of a common beginning less often, but score more pairs that the mask then hides.
    """
    shortest = min(map(len, paths))
    n_shared = int((paths[0][:shortest] == paths[-1][:shortest]).sum())
    n_unshared = sum(map(len, paths)) - n_shared * len(paths)

    def cost_of_a_token(width: int) -> float:
        n_keys = n_shared + max(n_unshared / len(paths), width * n_unshared / n_tokens)
        return n_keys * (_COPY_COST / width + 1)

    powers_of_two: list[int] = [2**power for power in range(12) if 2**power < n_tokens]
    return min([*powers_of_two, n_tokens], key=cost_of_a_token)


def _padded_with_zeros(rows: Sequence[np.ndarray]) -> np.ndarray:
    table = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return table
