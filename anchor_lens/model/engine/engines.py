"""Three ways to run the same requests, from the plainest to the fastest."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Protocol, TypeVar, runtime_checkable

import torch

from anchor_lens.hooks.hook import Hook
from anchor_lens.model.adapters import Adapter
from anchor_lens.model.engine.forward import Pass, Plan, Reading
from anchor_lens.model.engine.layout import PaddedLayout, Request
from anchor_lens.model.engine.token_tree import Branch, PackedLayout, TokenTree

Item = TypeVar("Item")


def under_budget(items: Sequence[Item], cost: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Consecutive groups that cost at most `budget`. An item that costs more goes alone."""
    group: list[Item] = []
    spent = 0
    for item in items:
        if group and spent + cost(item) > budget:
            yield group
            group, spent = [], 0
        group.append(item)
        spent += cost(item)
    if group:
        yield group


@runtime_checkable
class Engine(Protocol):
    description: str
    pass_tokens: int
    """How many tokens a pass aims for."""

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        """A reading for each request, in their order."""


class SingleEngine:
    """Right whatever the hooks and the architecture do."""

    description = "one example at a time"
    pass_tokens = 1

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        return [Pass(self._adapter, PaddedLayout([request]), plan).run()[0] for request in requests]


class PaddedEngine:
    """For models that take no custom mask."""

    description = "padded batches without a cache"

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self.pass_tokens = adapter, adapter.pass_tokens

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        lengths = [len(request.example.ids) for request in requests]
        readings: dict[int, Reading] = {}
        by_length = sorted(range(len(requests)), key=lengths.__getitem__)
        for rows in under_budget(by_length, lengths.__getitem__, self.pass_tokens):
            layout = PaddedLayout([requests[row] for row in rows])
            readings.update(zip(rows, Pass(self._adapter, layout, plan).run(), strict=True))
        return [readings[row] for row in range(len(requests))]


class TreeEngine:
    """Computes each distinct token once, and again only from where a hook can change it."""

    description = "packed tokens with shared keys and values"

    def __init__(self, adapter: Adapter, keep_streams: bool = False) -> None:
        """With `keep_streams`, a pass over known tokens starts at the first layer that is hooked or read."""
        self._adapter, self._keep_streams, self.pass_tokens = adapter, keep_streams, adapter.pass_tokens
        self._tree = TokenTree()
        self._depth = adapter.n_layers
        """How many layers every node in the tree has been through."""

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        depth = self._adapter.n_layers if any(r.predict_at for r in requests) else max(plan.layers) + 1
        # Until this run has ended, the tree holds nodes without keys: an error must discard it.
        tree = self._tree if depth <= self._depth else TokenTree()
        self._tree = TokenTree()

        twins = self._clean_twins(tree, requests)
        readings: list[Reading] = []
        branches: list[Branch] = []
        n_tokens = 0
        for count, request in enumerate(requests, start=1):
            branches.append(tree.grow(request, _first_touched(request, plan), _marks(request, plan)))
            n_tokens += len(branches[-1].nodes) - branches[-1].start
            if n_tokens >= self.pass_tokens or count == len(requests):
                readings += self._pass(tree, branches, twins[count - len(branches) : count], plan)
                branches, n_tokens = [], 0
        tree.release_scratch()
        self._tree, self._depth = tree, depth
        return readings

    def _clean_twins(self, tree: TokenTree, requests: Sequence[Request]) -> list[list[int]]:
        """Each request's tokens as clean nodes, if the whole run can start from their streams."""
        if not self._keep_streams or any(request.branch is not None for request in requests):
            return []
        paths = [tree.clean_path(request.example.ids[: max(request.wanted) + 1]) for request in requests]
        return paths if all(paths) else []

    def _pass(
        self, tree: TokenTree, branches: Sequence[Branch], twins: Sequence[list[int]], plan: Plan
    ) -> list[Reading]:
        layout, first_layer = PackedLayout(tree, branches), _first_layer(plan) if twins else 0
        with ExitStack() as stack:
            if twins:
                nodes = [node for branch, path in zip(branches, twins, strict=True) for node in path[branch.start :]]
                nodes += nodes[-1:] * (layout.ids.numel() - len(nodes))
                stream = tree.fetch((first_layer, "stream"), torch.tensor(nodes).view_as(layout.ids))
                stack.enter_context(self._adapter.starting_at(first_layer, stream))
            elif self._keep_streams:
                for layer in range(self._adapter.n_layers):
                    keep = partial(tree.store, (layer, "stream"), layout.nodes)
                    stack.enter_context(self._adapter.editing("resid_pre", layer, keep))
            return Pass(self._adapter, layout, plan, first_layer).run()


def _first_layer(plan: Plan) -> int:
    hooked = [min(hook.layers or [0]) for hook in plan.hooks if isinstance(hook, Hook)]
    return min([*hooked, *plan.layers])


def _first_touched(request: Request, plan: Plan) -> int:
    touched = (hook.touches for hook in plan.hooks if isinstance(hook, Hook) and hook.touches is not None)
    starts = [at for span in touched for at in span.positions(request.example)[:1]]
    return min(starts, default=len(request.example.ids))


def _marks(request: Request, plan: Plan) -> list[Hashable]:
    """For each token, all that the hooks can know of it besides its id."""
    example, hooks = request.example, [hook for hook in plan.hooks if isinstance(hook, Hook)]
    if request.branch is not None or not hooks or any(hook.depends_on is None for hook in hooks):
        return [request.branch or object()] * len(example.ids)
    members = [set(span.positions(example)) for hook in hooks for span in hook.depends_on or ()]
    return [tuple(position in inside for inside in members) for position in range(len(example.ids))]
