"""The keys and values of every token computed so far, and the layout that computes only the new ones."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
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
    nodes: "array[int]"
    start: int
    hooked_from: int

    def piece(self, start: int, end: int) -> "Branch":
        """The tokens from `start` to `end`, and what is wanted from those."""

        def within(positions: Sequence[int]) -> Sequence[int]:
            return positions[bisect_left(positions, start) : bisect_left(positions, end)]

        request = replace(
            self.request, read_at=within(self.request.read_at), predict_at=within(self.request.predict_at)
        )
        return Branch(request, self.nodes[:end], start, max(start, self.hooked_from))


class TokenTree:
    """A trie of tokens. Each node is a row in every layer's table of keys and values."""

    def __init__(self) -> None:
        self._children: dict[tuple[int, int, Hashable], int] = {}
        self._passing: dict[tuple[int, int, Hashable], int] = {}
        self._size = 2
        self._free: list[int] = []
        self._scratch: list[int] = []
        self._tables: dict[tuple[int, str], Tensor] = {}
        self._tips: dict[Hashable, tuple[array[int], int]] = {}
        """For each sequence that is being generated, its nodes so far and the parent of its next."""

    def grow(self, request: Request, touched_from: int, mark_of: Callable[[int], Hashable]) -> Branch:
        """Find the nodes that `request` can reuse, and make the rest.

        Hooks may change the tokens from `touched_from` on. Such a node is shared only by requests
        whose marks agree up to its position, and outlives the run only while generating.
        """
        first_wanted = min(request.wanted)
        generating = request.branch is not None
        ids = request.example.ids
        start = max(request.wanted) + 1
        nodes, parent = self._tips.get(request.branch) or (array("q"), BLANK_NODE)
        for position in range(len(nodes), start):
            hooked = position >= touched_from
            children = self._passing if hooked and not generating else self._children
            key = (parent, ids[position], mark_of(position) if hooked else None)
            known = children.get(key)
            if known is not None and position < first_wanted:
                node = known
            else:
                start = min(start, position)
                node = self._new_node()
                children.setdefault(key, node)
                if known is not None or children is self._passing:
                    self._scratch.append(node)
            nodes.append(node)
            # A node computed again for its output leaves the first copy as the parent of what follows.
            parent = children[key]
        if generating:  # a second copy of the last node is released after this run, so the first takes its place
            self._tips[request.branch] = nodes[:-1] + array("q", [parent]), parent
        return Branch(request, nodes, start, hooked_from=max(start, touched_from))

    def release_scratch(self) -> None:
        """Free the nodes that no later run can reach."""
        self._free += self._scratch
        self._scratch = []
        self._passing = {}
        # A pass with gradients leaves its graph on the tables, and the next must not inherit it.
        self._tables = {key: table.detach() if table.requires_grad else table for key, table in self._tables.items()}

    def clean_path(self, ids: Sequence[int]) -> list[int]:
        """The nodes of these tokens without any hook, or none unless all have been computed."""
        path = [BLANK_NODE]
        for token in ids:
            node = self._children.get((path[-1], token, None))
            if node is None:
                return []
            path.append(node)
        return path[1:]

    def store(
        self, table_key: tuple[int, str], nodes: Int[Tensor, "pack slot"], new: Float[Tensor, "pack slot ..."]
    ) -> None:
        table = self._tables.get(table_key)
        if table is None or len(table) < self._size:
            grown = new.new_empty(self._size * 3 // 2, *new.shape[2:])
            grown[BLANK_NODE] = 0
            if table is not None:
                grown[: len(table)] = table
            table = self._tables[table_key] = grown
        table[nodes] = new

    def fetch(
        self, table_key: tuple[int, str], rows: Int[Tensor, "pack ..."], by_head: bool = False
    ) -> Float[Tensor, "pack ..."]:
        """A row is a node, or with `by_head` one head of a node, numbered across all nodes."""
        table = self._tables[table_key].flatten(0, int(by_head))
        return table.index_select(0, rows.to(table.device).flatten()).view(*rows.shape, *table.shape[1:])

    def _new_node(self) -> int:
        if self._free:
            return self._free.pop()
        self._size += 1
        return self._size - 1


class TreeCache(DynamicCache):
    """Presents the tree to `transformers` as a key-value cache, for one pass."""

    def __init__(self, tree: TokenTree, layout: "PackedLayout") -> None:
        super().__init__()
        self._tree = tree
        self._layout = layout

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return self._exchange((layer_idx, "keys"), key_states), self._exchange((layer_idx, "values"), value_states)

    def _exchange(
        self, table_key: tuple[int, str], new: Float[Tensor, "pack head slot width"]
    ) -> Float[Tensor, "pack head key width"]:
        """Store this pass's keys or values first, since one pack may attend to another's."""
        self._layout.keep(table_key, new.transpose(1, 2))
        heads = new.shape[1]
        visible = self._layout.visible
        # Fetched head by head, they need no second copy before the products.
        rows = self._layout.on(new.device, f"keys of {heads}", lambda: heads * visible[:, None] + np.c_[:heads])
        return self._tree.fetch(table_key, rows, by_head=True)


_COPY_COST = 4
"""Copying a key for a pack takes about as long as scoring it against this many tokens."""
_UNSEEN = 2**30


def _pack_width(branches: Sequence[Branch], n_tokens: int) -> int:
    """A pack's tokens share one list of keys. Wider packs copy a common start less often, but score more pairs of
    tokens that the mask then hides."""
    paths = [branch.nodes for branch in branches]
    first = np.array(paths[0][: min(map(len, paths))])
    last = np.array(paths[-1][: min(map(len, paths))])
    shared = int((first == last).sum())
    own = sum(map(len, paths)) - shared * len(paths)
    widths: list[int] = [width for width in (2**power for power in range(12)) if width < n_tokens] + [n_tokens]
    return min(widths, key=lambda w: (shared + max(own / len(paths), w * own / n_tokens)) * (_COPY_COST / w + 1))


class PackedLayout(Layout):
    """The branches' new tokens end to end, cut into packs of equal width. A branch's part of a pack is a piece."""

    def __init__(self, tree: TokenTree, branches: Sequence[Branch]) -> None:
        counts = np.array([len(branch.nodes) - branch.start for branch in branches])
        origins = np.cumsum(counts) - counts - [branch.start for branch in branches]
        super().__init__([branch.request for branch in branches], origins.tolist())

        n_real = int(counts.sum())
        n_packs = math.ceil(n_real / _pack_width(branches, n_real))
        slots = np.arange(n_real + -n_real % n_packs).reshape(n_packs, -1)
        tokens = np.minimum(slots, n_real - 1)
        paths = [np.array(branch.nodes) for branch in branches]
        owners = np.repeat(np.arange(len(branches)), counts)[tokens]
        ids = np.concatenate([b.request.example.ids[b.start : len(b.nodes)] for b in branches])
        written = np.concatenate([path[branch.start :] for path, branch in zip(paths, branches, strict=True)])
        self.ids = torch.from_numpy(ids[tokens].astype(np.int64))
        self._positions = tokens - origins[owners]
        self._tree = tree
        self._written = np.where(slots < n_real, written[tokens], SPILL_NODE)
        self._share_keys(paths, owners)
        self._masks: dict[tuple[object, ...], Tensor] = {}
        self._index_hooked_tokens(branches, origins.tolist())

    def _share_keys(self, paths: Sequence[np.ndarray], owners: np.ndarray) -> None:
        """Each pack's nodes, and for each piece the column at which it finds each position.

        Column 0 is the blank node. The rest run newest first, so a model that masks by column instead
        of by our mask goes wrong at once, in the self-check, and not only on some later input.
        """
        lists = []
        columns = list[np.ndarray]()
        self._pieces = np.empty_like(owners)
        for pack, (own, last) in enumerate(zip(owners, self._positions[:, -1], strict=True)):
            pieces = [*paths[own[0] : own[-1]], paths[own[-1]][: last + 1]]
            nodes = np.unique(np.concatenate([[BLANK_NODE], *pieces]))
            self._pieces[pack] = len(columns) + own - own[0]
            lists.append(np.append(BLANK_NODE, nodes[:0:-1]))
            columns += [len(nodes) - np.searchsorted(nodes, piece) for piece in pieces]
        self.visible = _padded(lists)
        self._columns = _padded(columns)

    @property
    def n_columns(self) -> int:
        return int(self.visible.shape[1])

    def keep(self, table_key: tuple[int, str], new: Float[Tensor, "pack slot ..."]) -> None:
        self._tree.store(table_key, self.on(new.device, "written", self._written.view), new)

    def inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
        return {
            "attention_mask": self.mask(None, dtype, device),
            "position_ids": self.on(device, "positions", self._positions.view),
            "past_key_values": TreeCache(self._tree, self),
            "use_cache": True,
        }

    def mask(self, window: int | None, dtype: torch.dtype, device: torch.device) -> Tensor:
        window = window if window and window <= self._positions.max() else None
        if (window, dtype, device) not in self._masks:
            keys = self.on(device, "key positions", self._key_positions)
            queries = self.on(device, "positions", self._positions.view)
            keys = keys[:, None] if len(keys) == len(queries) else keys[self.on(device, "pieces", self._pieces.view)]
            queries = queries.int()[..., None]
            hidden = (keys > queries) | (keys <= queries - window) if window else keys > queries
            mask = torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill_(hidden, torch.finfo(dtype).min)
            self._masks[window, dtype, device] = mask[:, None]
        return self._masks[window, dtype, device]

    def _key_positions(self) -> np.ndarray:
        positions = np.full((len(self._columns), self.n_columns), _UNSEEN, dtype=np.int32)
        np.put_along_axis(positions, self._columns, np.arange(self._columns.shape[1])[None], axis=1)
        positions[:, 0] = _UNSEEN
        return positions

    def _columns_of(self, name: str, index: np.ndarray, x: Tensor, n_keys: int | None = None) -> Tensor:
        """For some tokens and each head, the column of each position. Later positions get the blank one."""

        def make() -> np.ndarray:
            columns = self._columns[self._pieces.ravel()[index], :n_keys]
            return np.where(np.arange(columns.shape[-1]) <= self._positions.ravel()[index, None], columns, 0)

        columns = self.on(x.device, f"{name} columns", make).unsqueeze(-2)
        return columns.expand(*index.shape, x.shape[1], columns.shape[-1])

    def pick(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "read ..."]:
        picked = super().pick(x, site)
        return picked.gather(2, self._columns_of("read", self.read_index, x)) if site in ATTENTION_SITES else picked

    def show(self, x: Float[Tensor, "pack ..."], site: str) -> Float[Tensor, "batch ..."]:
        assert self.rows is not None
        pack, slot = self.places(x.device, "shown", self._shown)
        if site not in ATTENTION_SITES:
            return x[pack, slot]
        return x[pack, :, slot].gather(3, self._columns_of("shown", self._shown, x, self.rows.n_keys)).transpose(1, 2)

    def merge(
        self, x: Float[Tensor, "*packed"], edited: Float[Tensor, "batch ..."], site: str
    ) -> Float[Tensor, "*packed"]:
        assert self.rows is not None
        real = self.on(x.device, "real", lambda: np.stack(self._real)).unbind()
        pack, slot = self.places(x.device, "merged", index := self._shown[self._real])
        if site not in ATTENTION_SITES:
            return x.index_put((pack, slot), edited[real])
        columns = self._columns_of("merged", index, x, self.rows.n_keys)
        by_token = x[pack, :, slot].scatter_(2, columns, edited.transpose(1, 2)[real])
        if x.requires_grad:  # the softmax needs its own output for its gradient
            x = x.clone()
        # Every key that a token may not see went to the blank column, which keeps its old value.
        x[pack, :, slot, 1:] = by_token[..., 1:]
        return x

    def _index_hooked_tokens(self, branches: Sequence[Branch], origins: Sequence[int]) -> None:
        hooked = [(b, o) for b, o in zip(branches, origins, strict=True) if b.hooked_from < len(b.nodes)]
        self.rows = None
        if hooked:
            first, last, origin = np.array([(b.hooked_from, len(b.nodes) - 1, o) for b, o in hooked]).T[..., None]
            positions = first + np.arange((last - first).max() + 1)
            self._shown = origin + np.minimum(positions, last)
            self._real = np.nonzero(positions <= last)
            examples = [branch.request.example for branch, _ in hooked]
            self.rows = Rows(examples, torch.from_numpy(np.where(positions > last, -1, positions)))


def _padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    table = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    for own, row in zip(table, rows, strict=True):
        own[: len(row)] = row
    return table
