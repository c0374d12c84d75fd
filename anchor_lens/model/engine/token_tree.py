"""The token tree, which keeps the keys and values of the tokens computed so far, so that later passes can reuse them.

In a causal model, a token's keys and values depend only on the tokens up to it. So sequences that start alike can share
them. The tree is a trie: a node stands for one token after one particular beginning, and its number is its row in each
layer's table of keys and in each layer's table of values.

For each request, `grow`:

1. Walks down from the root along the request's tokens, and reuses each node that exists.
2. Makes a new node for each token that has none. The next pass computes exactly the new nodes.
3. Makes a second node for a known token at or after the first position that is read or predicts. The tree keeps only
   keys and values, so that token must go through the model again to give its activations.
4. From the first token that a hook may change, tells nodes apart by a mark as well as by their token. The mark is all
   that the hooks can know of the token, so two requests share a changed token only if the hooks treat both alike.
   `_marks` in engines.py makes the marks.

When the engine has finished a list of requests, `release_scratch` frees the second nodes and the marked ones. Clean
nodes stay, and so do the marked nodes of a generation, which its next step builds on.

For example, with a letter for a token, and each request read at its last token:

    Request                    Its nodes      Computed
    a b c                      2 3 4          2 3 4      the tree was empty
    a b d e                    2 3 5 6        5 6        step 1 finds a and b
    a b c                      2 3 7          7          step 3: node 4 has c's keys, but not its activations
    a b d e, with b cut        2 3 8 9        8 9        step 4: d and e follow the cut, so they are marked
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.model.engine.requests import Request

BLANK_NODE = 0
"""The root. Its keys and values are zeros, and it stands in wherever a token has nothing to attend to."""
PADDING_NODE = 1
"""Takes the keys and values of padding, which nothing reads."""

TableName = tuple[int, str]
"""A layer, and `keys`, `values` or `stream`."""
_Edge = tuple[int, int, Hashable]
"""A parent node, a token, and the token's mark or None."""


@dataclass(frozen=True)
class Branch:
    """One request's path through the tree, up to the last position that is wanted."""

    request: Request
    nodes: "array[int]"
    """The node of each position."""
    start: int
    """The first position that the pass computes."""
    hooked_from: int
    """The first computed position that a hook may change."""

    @property
    def n_new(self) -> int:
        return len(self.nodes) - self.start

    def piece(self, start: int, end: int) -> "Branch":
        """Return the branch that computes only the positions from `start` up to `end`."""

        def within(positions: Sequence[int]) -> Sequence[int]:
            return positions[bisect_left(positions, start) : bisect_left(positions, end)]

        request = replace(
            self.request, read_at=within(self.request.read_at), predict_at=within(self.request.predict_at)
        )
        return Branch(request, self.nodes[:end], start, max(start, self.hooked_from))


class TokenTree:
    def __init__(self) -> None:
        self._lasting: dict[_Edge, int] = {}
        """The clean nodes, and the marked nodes of generation, which its next step builds on."""
        self._passing: dict[_Edge, int] = {}
        """The other marked nodes. The next list of requests may have other hooks, so these last for one list."""
        self._n_nodes = 2
        self._free_nodes: list[int] = []
        self._scratch_nodes: list[int] = []
        self._tables: dict[TableName, Tensor] = {}
        self._paths_so_far: dict[Hashable, array[int]] = {}
        """The nodes of each sequence that is being generated, so that a step need not walk from the root."""

    def grow(self, request: Request, touched_from: int, mark_of: Callable[[int], Hashable]) -> Branch:
        """Find the nodes that a request can reuse, and make the rest.

        Hooks may change the tokens from the position `touched_from` on, and `mark_of` gives such a position's mark.
        """
        ids = request.example.ids
        first_wanted = min(request.wanted)
        end = max(request.wanted) + 1
        is_generating = request.reply is not None
        nodes = self._paths_so_far.get(request.reply, array("q"))
        parent = nodes[-1] if nodes else BLANK_NODE
        first_new = end
        for position in range(len(nodes), end):
            is_marked = position >= touched_from
            edges = self._passing if is_marked and not is_generating else self._lasting
            edge = (parent, ids[position], mark_of(position) if is_marked else None)
            known_node = edges.get(edge)
            if known_node is not None and position < first_wanted:
                nodes.append(known_node)
            else:
                nodes.append(self._new_node())
                first_new = min(first_new, position)
                edges.setdefault(edge, nodes[-1])
                if known_node is not None or edges is self._passing:
                    self._scratch_nodes.append(nodes[-1])
            # Where a token has a second node, the first stays the parent of what follows.
            parent = edges[edge]
        if is_generating:
            # The last node may be such a second one, which is freed before the next step.
            self._paths_so_far[request.reply] = nodes[:-1] + array("q", [parent])
        return Branch(request, nodes, first_new, hooked_from=max(first_new, touched_from))

    def release_scratch(self) -> None:
        """Free the nodes that no later request can reach."""
        self._free_nodes += self._scratch_nodes
        self._scratch_nodes = []
        self._passing = {}
        # A pass with gradients leaves its graph on the tables, and the next pass must not inherit that graph.
        self._tables = {name: table.detach() if table.requires_grad else table for name, table in self._tables.items()}

    def clean_path(self, ids: Sequence[int]) -> list[int]:
        """Return the clean node of each of these tokens, or an empty list unless all of them have one."""
        path = [BLANK_NODE]
        for token in ids:
            node = self._lasting.get((path[-1], token, None))
            if node is None:
                return []
            path.append(node)
        return path[1:]

    def store(self, name: TableName, nodes: Int[Tensor, "pack slot"], values: Float[Tensor, "pack slot ..."]) -> None:
        table = self._tables.get(name)
        if table is None or len(table) < self._n_nodes:
            larger = values.new_empty(self._n_nodes * 3 // 2, *values.shape[2:])
            larger[BLANK_NODE] = 0
            if table is not None:
                larger[: len(table)] = table
            self._tables[name] = larger
        self._tables[name][nodes] = values

    def fetch(self, name: TableName, nodes: Int[Tensor, "pack ..."]) -> Float[Tensor, "pack ..."]:
        return _rows_of(self._tables[name], nodes)

    def fetch_by_head(
        self, name: TableName, heads: Int[Tensor, "pack head key"]
    ) -> Float[Tensor, "pack head key width"]:
        """Fetch single heads' keys or values. Head `h` of node `n` has the number `n * n_heads + h`."""
        return _rows_of(self._tables[name].flatten(0, 1), heads)

    def _new_node(self) -> int:
        if self._free_nodes:
            return self._free_nodes.pop()
        self._n_nodes += 1
        return self._n_nodes - 1


def _rows_of(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.to(table.device).flatten()).view(*rows.shape, *table.shape[1:])
