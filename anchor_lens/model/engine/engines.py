"""The three engines, which split the same requests into passes in three ways and give the same readings."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
import torch

from anchor_lens import progress
from anchor_lens.model.engine.call import ModelCall
from anchor_lens.model.engine.checked_model import CheckedModel, EngineKind
from anchor_lens.model.engine.forward import Pass
from anchor_lens.model.engine.layout import PaddedLayout
from anchor_lens.model.engine.packing import PackedLayout
from anchor_lens.model.engine.requests import Plan, Reading, Request
from anchor_lens.model.engine.token_tree import Branch, TokenTree

Item = TypeVar("Item")

_LONGEST_IN_ONE_PASS = 1.5
"""As a multiple of the tokens that a pass aims for. A text with more new tokens goes in pieces."""


def under_budget(items: Sequence[Item], cost: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Yield consecutive groups that cost at most `budget`. An item that costs more goes alone."""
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
    pass_tokens: int
    """How many tokens a pass aims for."""

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        """Return a reading for each request, in their order."""


def new_engine(model: CheckedModel, keep_streams: bool = False) -> Engine:
    """Start the engine that the self-check chose, with an empty cache."""
    if model.engine is EngineKind.PACKED:
        return TreeEngine(model, keep_streams and model.skips_blocks)
    if model.engine is EngineKind.PADDED:
        return PaddedEngine(model)
    return SingleEngine(model)


class SingleEngine:
    """A pass for each request. This is right whatever the hooks and the architecture do."""

    pass_tokens = 1

    def __init__(self, model: CheckedModel) -> None:
        self._model = model

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        readings = []
        for request in requests:
            readings += Pass(self._model, PaddedLayout([request]), plan).run()
            progress.reach(len(readings) / len(requests))
        return readings


class PaddedEngine:
    """Batches of whole sequences of similar length, for a model that takes no custom mask or cache."""

    def __init__(self, model: CheckedModel) -> None:
        self._model = model
        self.pass_tokens = model.adapter.pass_tokens

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        def length(row: int) -> int:
            return requests[row].n_tokens

        readings: dict[int, Reading] = {}
        for rows in under_budget(sorted(range(len(requests)), key=length), length, self.pass_tokens):
            layout = PaddedLayout([requests[row] for row in rows])
            readings.update(zip(rows, Pass(self._model, layout, plan).run(), strict=True))
            progress.reach(len(readings) / len(requests))
        return [readings[row] for row in range(len(requests))]


class _Work(NamedTuple):
    branch: Branch
    clean_nodes: list[int]
    """The same tokens without hooks, whose kept streams the pass starts from. Empty if it starts at the embedding."""


class TreeEngine:
    """Computes a distinct token once, and again only if it is read or if a hook can change it.

    1. Each request grows a branch in the token tree, which tells how many of its tokens are new.
    2. Branches are collected until their new tokens fill a pass, and are then packed and run.
    3. A pass stops after the last layer that is needed. The tree is then only that deep, so later requests that need
       more layers start a new tree.

    With `keep_streams`, the tree also keeps each clean token's residual stream before every layer. Later requests for
    the same tokens can then start at its first hooked layer, which halves the cost of a sweep over layers.
    """

    def __init__(self, model: CheckedModel, keep_streams: bool = False) -> None:
        self._model = model
        self._n_layers = model.adapter.n_layers
        self._keep_streams = keep_streams
        self.pass_tokens = model.adapter.pass_tokens
        self._tree = TokenTree()
        self._depth = self._n_layers
        """How many layers every node in the tree has been through."""

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        predicts = any(request.predict_at for request in requests)
        depth = self._n_layers if predicts else max(plan.layers) + 1
        tree = self._tree if depth <= self._depth else TokenTree()
        # Until these requests are done, the tree holds nodes that have no keys yet. An error must not leave it in use.
        self._tree = TokenTree()

        readings: list[Reading] = []
        waiting: list[_Work] = []
        n_waiting_tokens = 0
        for request, clean_nodes in zip(requests, self._clean_nodes(tree, requests), strict=True):
            touched_from = _first_touched(request, plan)
            branch = tree.grow(request, touched_from, _marks(request, plan, touched_from))
            is_long = branch.n_new > _LONGEST_IN_ONE_PASS * self.pass_tokens
            if not is_long:
                waiting.append(_Work(branch, clean_nodes))
                n_waiting_tokens += branch.n_new
            # A long branch may build on the waiting ones, so they run first.
            if is_long or n_waiting_tokens >= self.pass_tokens:
                readings += self._run_pass(tree, waiting, plan, depth)
                waiting = []
                n_waiting_tokens = 0
                if is_long:
                    readings.append(self._run_in_pieces(tree, _Work(branch, clean_nodes), plan, depth))
                progress.reach(len(readings) / len(requests))
        readings += self._run_pass(tree, waiting, plan, depth)

        tree.release_scratch()
        self._tree = tree
        self._depth = depth
        return readings

    def _clean_nodes(self, tree: TokenTree, requests: Sequence[Request]) -> list[list[int]]:
        """Each request's clean nodes, if all requests have them. One pass cannot start at two layers."""
        if self._keep_streams and all(request.reply is None for request in requests):
            paths = [tree.clean_path(request.example.ids[: max(request.wanted) + 1]) for request in requests]
            if all(paths):
                return paths
        return [[] for _ in requests]

    def _run_in_pieces(self, tree: TokenTree, work: _Work, plan: Plan, depth: int) -> Reading:
        """Run a long text in several passes, so that no mask or set of weights is the square of its length."""
        branch = work.branch
        n_pieces = math.ceil(branch.n_new / self.pass_tokens)
        edges = np.linspace(branch.start, len(branch.nodes), n_pieces + 1).round().astype(int).tolist()
        readings = []
        for start, end in pairwise(edges):
            piece = branch.piece(start, end)
            piece_plan = plan if piece.request.read_at else replace(plan, sites=())
            readings += self._run_pass(tree, [_Work(piece, work.clean_nodes)], piece_plan, depth)
        return Reading.joined(readings)

    def _run_pass(self, tree: TokenTree, works: Sequence[_Work], plan: Plan, depth: int) -> list[Reading]:
        if not works:
            return []
        layout = PackedLayout(tree, [work.branch for work in works])
        if works[0].clean_nodes:
            first_layer = _first_layer(plan)
            nodes = [node for branch, clean_nodes in works for node in clean_nodes[branch.start : len(branch.nodes)]]
            nodes += nodes[-1:] * (layout.ids.numel() - len(nodes))  # the slots left over repeat the last token
            stream = tree.fetch((first_layer, "stream"), torch.tensor(nodes).view_as(layout.ids))
            later_layers = Pass(self._model, layout, plan, range(first_layer, depth))
            return later_layers.run(lambda call: call.start_at(first_layer, stream))

        def keep_streams(call: ModelCall) -> None:
            for layer in range(self._n_layers):
                call.edit("resid_pre", layer, partial(layout.keep, (layer, "stream")))

        return Pass(self._model, layout, plan, range(depth)).run(keep_streams if self._keep_streams else None)


def _first_layer(plan: Plan) -> int:
    """The first layer that is hooked or read. A pass that only predicts tokens reads none, and needs the last."""
    hooked = [min(hook.layers or [0]) for hook in plan.typed_hooks]
    return min([*hooked, min(plan.layers) if plan.sites else max(plan.layers)])


def _first_touched(request: Request, plan: Plan) -> int:
    """The first position that a hook may change, or the sequence's length if there is none."""
    first = request.n_tokens
    for hook in plan.typed_hooks:
        if hook.touches is not None:
            first = min([first, *hook.touches.positions(request.example)[:1]])
    return first


def _marks(request: Request, plan: Plan, touched_from: int) -> Callable[[int], Hashable]:
    """Return the function that gives a position's mark: all that the hooks can know of that token besides its id.

    A built-in cut knows only whether a token lies in its spans. A user's hook may know anything about the example, so
    there the mark belongs to this request alone. So it does in generation, where marked nodes outlast the step.
    """
    hooks = plan.typed_hooks
    if request.reply is not None or any(hook.depends_on is None for hook in hooks):
        unique_mark = request.reply or object()
        return lambda position: unique_mark

    spans = [set(wanted.positions(request.example)) for hook in hooks for wanted in hook.depends_on or ()]
    # The tokens before the first touched one have no marks, so its mark says which of them lie in the spans.
    first_mark = tuple(frozenset(position for position in inside if position <= touched_from) for inside in spans)

    def mark_of(position: int) -> Hashable:
        return first_mark if position == touched_from else tuple(position in inside for inside in spans)

    return mark_of
