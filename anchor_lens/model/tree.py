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

    def exchange(
        self,
        table_key: tuple[int, str],
        new: Float[Tensor, "pack head slot width"],
        written: Int[Tensor, "pack slot"],
        visible: Int[Tensor, "pack key"],
    ) -> Float[Tensor, "pack head key width"]:
        """Store this pass's keys or values, then fetch all those that each pack needs."""
        table = self._tables.get(table_key)
        if table is None or len(table) < self._size:
            grown = new.new_empty(2 * self._size, new.shape[1], new.shape[3])
            grown[BLANK_NODE] = 0
            if table is not None:
                grown[: len(table)] = table
            table = self._tables[table_key] = grown
        table[written.to(new.device)] = new.transpose(1, 2)
        fetched = table.index_select(0, visible.to(new.device).flatten())
        return fetched.view(*visible.shape, *table.shape[1:]).transpose(1, 2)

    def _new_node(self) -> int:
        if self._free:
            return self._free.pop()
        self._size += 1
        return self._size - 1


class TreeCache(DynamicCache):
    """Presents the tree to `transformers` as a key-value cache, for one pass."""

    def __init__(self, tree: TokenTree, written: Int[Tensor, "pack slot"], visible: Int[Tensor, "pack key"]) -> None:
        super().__init__()
        self._tree, self._indices = tree, (written, visible)

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return (
            self._tree.exchange((layer_idx, "keys"), key_states, *self._indices),
            self._tree.exchange((layer_idx, "values"), value_states, *self._indices),
        )
