"""The keys and values of every token computed so far, shared by all sequences that start alike."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float, Int
from torch import Tensor
from transformers import DynamicCache

from anchor_lens.model.layout import Request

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
