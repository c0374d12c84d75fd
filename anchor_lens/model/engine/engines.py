"""Three ways to run the same requests, from the plainest to the fastest."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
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
            group = []
            spent = 0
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
        self._adapter = adapter
        self.pass_tokens = adapter.pass_tokens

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
        self._adapter = adapter
        self._keep_streams = keep_streams
        self.pass_tokens = adapter.pass_tokens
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
        waiting: list[tuple[Branch, list[int]]] = []
        n_tokens = 0
        for request, twin in zip(requests, twins, strict=True):
            touched_from = _first_touched(request, plan)
            branch = tree.grow(request, touched_from, _marks(request, plan, touched_from))
            if 2 * (len(branch.nodes) - branch.start) > 3 * self.pass_tokens:
                readings += self._pass(tree, waiting, plan, depth)
                readings.append(self._in_pieces(tree, branch, twin, plan, depth))
                waiting = []
                n_tokens = 0
                continue
            waiting.append((branch, twin))
            n_tokens = n_tokens + len(branch.nodes) - branch.start
            if n_tokens >= self.pass_tokens:
                readings += self._pass(tree, waiting, plan, depth)
                waiting = []
                n_tokens = 0
        readings += self._pass(tree, waiting, plan, depth)
        tree.release_scratch()
        self._tree = tree
        self._depth = depth
        return readings

    def _in_pieces(self, tree: TokenTree, branch: Branch, twin: list[int], plan: Plan, depth: int) -> Reading:
        """A long text takes several passes, so that no mask or set of weights is the square of its length."""
        count = math.ceil((len(branch.nodes) - branch.start) / self.pass_tokens)
        edges = np.linspace(branch.start, len(branch.nodes), count + 1).round().astype(int).tolist()
        readings = []
        for start, end in pairwise(edges):
            piece = branch.piece(start, end)
            readings += self._pass(
                tree, [(piece, twin)], plan if piece.request.read_at else replace(plan, sites=()), depth
            )
        return Reading.joined(readings)

    def _clean_twins(self, tree: TokenTree, requests: Sequence[Request]) -> list[list[int]]:
        """Each request's tokens as clean nodes, if the whole run can start from their streams."""
        if not self._keep_streams or any(request.branch is not None for request in requests):
            return [[]] * len(requests)
        paths = [tree.clean_path(request.example.ids[: max(request.wanted) + 1]) for request in requests]
        return paths if all(paths) else [[]] * len(requests)

    def _pass(self, tree: TokenTree, work: Sequence[tuple[Branch, list[int]]], plan: Plan, depth: int) -> list[Reading]:
        if not work:
            return []
        layout = PackedLayout(tree, [branch for branch, _ in work])
        resumes = bool(work[0][1])
        first_layer = _first_layer(plan) if resumes else 0
        with ExitStack() as stack:
            if resumes:
                nodes = [node for branch, twin in work for node in twin[branch.start : len(branch.nodes)]]
                nodes += nodes[-1:] * (layout.ids.numel() - len(nodes))
                stream = tree.fetch((first_layer, "stream"), torch.tensor(nodes).view_as(layout.ids))
                stack.enter_context(self._adapter.starting_at(first_layer, stream))
            elif self._keep_streams:
                for layer in range(self._adapter.n_layers):
                    stack.enter_context(
                        self._adapter.editing("resid_pre", layer, partial(layout.keep, (layer, "stream")))
                    )
            return Pass(self._adapter, layout, plan, range(first_layer, depth)).run()


def _first_layer(plan: Plan) -> int:
    hooked = [min(hook.layers or [0]) for hook in plan.hooks if isinstance(hook, Hook)]
    return min([*hooked, *plan.layers])


def _first_touched(request: Request, plan: Plan) -> int:
    touched = (hook.touches for hook in plan.hooks if isinstance(hook, Hook) and hook.touches is not None)
    starts = [at for span in touched for at in span.positions(request.example)[:1]]
    return min(starts, default=len(request.example.ids))


def _marks(request: Request, plan: Plan, touched_from: int) -> Callable[[int], Hashable]:
    """All that the hooks can know of a token besides its id. The first that they touch has all before it too."""
    hooks = [hook for hook in plan.hooks if isinstance(hook, Hook)]
    if request.branch is not None or any(hook.depends_on is None for hook in hooks):
        own = request.branch or object()
        return lambda _: own
    members = [set(span.positions(request.example)) for hook in hooks for span in hook.depends_on or ()]
    first = tuple(frozenset(at for at in inside if at <= touched_from) for inside in members)
    return lambda at: first if at == touched_from else tuple(at in inside for inside in members)
