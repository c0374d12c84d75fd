"""Generation and reads that share one cache, for as long as the weights stay as they are."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.spans import Example, Span, span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.hooks.attention import is_knockout, knockout
from anchor_lens.hooks.context import Donation, match_donors
from anchor_lens.hooks.hook import AnyHook, Hook, bind_hooks
from anchor_lens.hooks.sites import ATTENTION_SITES, Layers, check_indices, check_site
from anchor_lens.model.adapters import Adapter
from anchor_lens.model.engine.bounded import BoundedEngine
from anchor_lens.model.engine.engines import TreeEngine
from anchor_lens.model.engine.forward import Plan, Reading
from anchor_lens.model.engine.layout import Request
from anchor_lens.model.engine.selfcheck import EngineType, check_promise, check_window
from anchor_lens.model.turns import in_turn

# Later positions are rarely read, and each costs only one token to compute again.
_RECORDED_STEPS = 16


@dataclass
class Continuation:
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    logits: list[float] = field(default_factory=list)
    ended: bool = False
    """The model chose an end token, which `ids` leaves out."""


@dataclass(eq=False)
class _Writing:
    """A prompt whose reply is being generated."""

    example: Example
    draws: Iterator[tuple[float, float]] | None
    continuation: Continuation = field(default_factory=Continuation)

    def length(self) -> int:
        return len(self.example.ids) + len(self.continuation.ids)

    def next_request(self) -> Request:
        grown = replace(self.example, ids=self.example.ids + tuple(self.continuation.ids))
        last = [len(grown.ids) - 1]
        return Request(grown, read_at=last, predict_at=last, branch=self, draw=next(self.draws) if self.draws else None)


class Workspace:
    """Holds one shard's keys and values, and the clean activations seen while generating."""

    @in_turn
    def __init__(self, adapter: Adapter, engine_type: EngineType, tokenizer: Any, sweep: bool, alone: bool) -> None:
        self._adapter = adapter
        self._engine_type = engine_type
        self._tokenizer = tokenizer
        self._alone = alone
        self._end_tokens = adapter.end_tokens() | {tokenizer.eos_token_id}
        resumes = sweep and adapter.skips_blocks and engine_type is TreeEngine
        self._engine = BoundedEngine(adapter, partial(TreeEngine, keep_streams=True) if resumes else engine_type)
        self._foreign_hooks = adapter.carries_foreign_hooks()
        self._recorded: dict[tuple[str, tuple[int, ...]], tuple[list[int], Tensor]] = {}
        """By site and text so far, some layers and their activations at its last token."""
        self._donated: dict[tuple[str, tuple[int, ...], tuple[int, ...]], Tensor] = {}

    def generate(
        self,
        examples: Sequence[Example],
        should_stop: Callable[[Sequence[int]], bool],
        max_new_tokens: int,
        hooks: Iterable[AnyHook] = (),
        record: Sequence[str] = (),
        draws: Sequence[Iterator[tuple[float, float]]] | None = None,
        record_layers: Layers = None,
    ) -> list[Continuation]:
        """Continue each example greedily, or by its `draws`. Clean activations at `record` are kept for `read`."""
        # A promise is tried on tokens after the prompt too, since that is where generation goes.
        extended = [replace(e, ids=(e.ids + e.ids[-3:])[: self._adapter.context_length]) for e in examples]
        plan = self._plan(extended, record, record_layers, hooks)
        if plan.hooks or plan.opaque or self._alone:
            plan = replace(plan, sites=())
        rows = [_Writing(example, draws[row] if draws else None) for row, example in enumerate(examples)]
        waiting = rows
        while waiting:
            active = self._engine.first_batch(waiting, _Writing.length)
            waiting = waiting[len(active) :]
            while active:
                active = self._step(active, plan, should_stop, max_new_tokens)
                # Rows that have outgrown the cache wait, so that the others need not be computed anew at each step.
                if len(active) > 1 and sum(map(_Writing.length, active)) > self._engine.room:
                    staying = self._engine.first_batch(active, lambda row: 2 * row.length())
                    active, waiting = staying, active[len(staying) :] + waiting
        return [row.continuation for row in rows]

    def _step(
        self, rows: Sequence[_Writing], plan: Plan, should_stop: Callable[[Sequence[int]], bool], max_new_tokens: int
    ) -> list[_Writing]:
        """Add a token to each row. Returns those that go on."""
        if min(len(row.continuation.ids) for row in rows) >= _RECORDED_STEPS:
            plan = replace(plan, sites=())
        requests = [row.next_request() for row in rows]
        unfinished = []
        for row, request, reading in zip(rows, requests, self._run(requests, plan), strict=True):
            for site, activation in reading.activations.items():
                self._recorded[site, request.example.ids] = list(plan.layers), activation[0]
            if self._extend(row.continuation, reading, should_stop, len(request.example.ids), max_new_tokens):
                unfinished.append(row)
        return unfinished

    def _extend(
        self,
        continuation: Continuation,
        reading: Reading,
        should_stop: Callable[[Sequence[int]], bool],
        length: int,
        max_new_tokens: int,
    ) -> bool:
        """Add the chosen token, and say whether to go on. The token that ends an answer is free."""
        (token,) = reading.tokens.tolist()
        if token in self._end_tokens:
            continuation.ended = True
            return False
        if length >= self._adapter.context_length:
            return False
        stops = should_stop([*continuation.ids, token])
        if not stops and len(continuation.ids) == max_new_tokens:
            return False
        continuation.ids.append(token)
        continuation.logprobs += reading.logprobs.tolist()
        continuation.logits += reading.logits.tolist()
        return not stops

    def read(
        self,
        examples: Sequence[Example],
        site: str,
        at: Span | str,
        layers: Layers = None,
        hooks: Iterable[AnyHook] = (),
    ) -> list[Float[Tensor, "_token _layer ..."]]:
        """For each example, the activations at every token of the span."""
        plan = self._plan(examples, [site], layers, hooks)
        requests = [Request(example, read_at=_required(at, example)) for example in examples]
        found = [self._recall(request, plan) for request in requests]
        missing = [request for request, known in zip(requests, found, strict=True) if known is None]
        computed = iter(self._run(missing, plan, comparable=True))
        return [next(computed).activations[site] if known is None else known for known in found]

    def read_with_gradients(
        self, examples: Sequence[Example], site: str, at: Span, layer: int, hook: Hook
    ) -> Float[Tensor, "example feature"]:
        """`read` at one token and layer, as a function of the hook's arguments."""
        plan = replace(self._plan(examples, [site], layer, [hook]), differentiable=True)
        with torch.enable_grad():
            readings = self._run([Request(example, _required(at, example)) for example in examples], plan, True)
            return torch.stack([reading.activations[site].flatten() for reading in readings])

    def score(self, examples: Sequence[Example], at: Span | str, hooks: Iterable[AnyHook] = ()) -> list[Reading]:
        """For each example, the log-probability and logit of every token of the span, given those before it."""
        requests = [Request(example, predict_at=_predictors(at, example)) for example in examples]
        return self._run(requests, self._plan(examples, (), None, hooks), comparable=True)

    def read_and_score(
        self,
        examples: Sequence[Example],
        site: str,
        at: Span,
        layer: int,
        scored: Span,
        hooks: Iterable[AnyHook] = (),
    ) -> list[Reading]:
        """`read` at one layer and `score` of another span, in the same pass."""
        requests = [Request(e, _required(at, e), _predictors(scored, e)) for e in examples]
        return self._run(requests, self._plan(examples, [site], layer, hooks), comparable=True)

    def _recall(self, request: Request, plan: Plan) -> Tensor | None:
        ids = request.example.ids
        if plan.hooks or len(request.read_at) > 1 or len(ids) > self._adapter.reuse_limit:
            return None
        layers, recorded = self._recorded.get((plan.sites[0], ids[: request.read_at[0] + 1]), ([], None))
        if recorded is None or not set(plan.layers) <= set(layers):
            return None
        return torch.from_numpy(recorded.numpy()[None, [layers.index(layer) for layer in plan.layers]])

    @in_turn
    def _plan(
        self,
        examples: Sequence[Example],
        sites: Sequence[str],
        layers: Layers,
        hooks: Iterable[AnyHook],
    ) -> Plan:
        """Validate everything that can be known before the model runs."""
        refuse_unknown_tokens(self._adapter, self._tokenizer, examples)
        ready = [self._with_donation(h, examples) if isinstance(h, Hook) else h for h in bind_hooks(hooks, examples)]
        ready = [self._for_this_model(hook) if isinstance(hook, Hook) else hook for hook in ready]
        typed = [hook for hook in ready if isinstance(hook, Hook)]
        if self._adapter.cut_problem and {*sites, *(hook.site for hook in typed)} & set(ATTENTION_SITES):
            raise AnchorLensError(self._adapter.cut_problem)
        foreign = self._foreign_hooks or len(typed) < len(ready)
        opaque = foreign or any(hook.touches is None for hook in typed)
        if not opaque and examples:
            for hook in typed:
                # The built-in hooks' promises are held by the test suite.
                if not hook.function.__module__.startswith("anchor_lens."):
                    extremes = [pick(examples, key=lambda example: len(example.ids)) for pick in (min, max)]
                    check_promise(self._adapter, self._engine_type(self._adapter), hook, extremes)
        chosen = check_indices(layers, self._adapter.n_layers, "layer")
        return Plan([check_site(site) for site in sites], chosen, ready, opaque, foreign)

    def _for_this_model(self, hook: Hook) -> Hook:
        """In a hybrid the question would get past a cut in attention, so it is hidden from the other layers too."""
        layers = check_indices(hook.layers, self._adapter.n_layers, "layer")
        cuts_all = is_knockout(hook) and hook.arguments["heads"] is None
        if not cuts_all and hook.layers and not self._adapter.layers_with(hook.site, layers):
            raise UndefinedError(f"This model has no attention in layer {layers[0]}.")
        if not (self._adapter.mixers and is_knockout(hook)):
            return hook
        if hook.arguments["queries"] is not None:
            raise AnchorLensError("Recurrent and convolutional layers cannot hide a span from only some queries.")
        return knockout(**{**hook.arguments, "mode": "hide"}, layers=hook.layers)

    def _with_donation(self, hook: Hook, examples: Sequence[Example]) -> Hook:
        """Read the donors' clean activations, once for any number of hooks and layers."""
        if hook.donors is None or hook.touches is None:
            return hook
        donors = match_donors(hook.donors, examples)
        keys = {}
        unread = {}
        unequal = 0
        for example in examples:
            donor = donors.get(example.id)
            if donor is None:
                raise AnchorLensError(f"Hook {hook.name!r} has no donor for {example.label}; leave that answer out.")
            theirs = tuple(_required(hook.touches, donor))
            own = tuple(hook.touches.positions(example))
            if hook.site in ATTENTION_SITES and theirs != own:
                raise AnchorLensError(f"To patch attention, the donor of {example.label} must have its positions.")
            unequal += len(theirs) != len(own)
            key = keys[example.id] = (hook.site, donor.ids, theirs)
            if key not in self._donated:
                unread[key] = donor
        self._donated.update(zip(unread, self.read(list(unread.values()), hook.site, hook.touches), strict=True))
        if unequal:
            message = f"{unequal} of {len(examples)} donors' spans differ in length, and are aligned at the last token."
            warnings.warn(message, AnchorLensWarning, stacklevel=2)
        return replace(hook, donation=Donation(hook.touches, {id_: self._donated[key] for id_, key in keys.items()}))

    @in_turn
    def _run(self, requests: Sequence[Request], plan: Plan, comparable: bool = False) -> list[Reading]:
        """Send each request to the fastest engine that is right for it.

        Rounding depends on the batch, so on request the `comparable` results are computed alone.
        """
        if self._engine_type is TreeEngine:
            check_window(self._adapter, max((len(request.example.ids) for request in requests), default=0))
        for request in requests:
            if len(request.example.ids) > self._adapter.context_length:
                raise AnchorLensError(f"The tokens of {request.example.label} exceed the model's context.")
        limit = self._adapter.reuse_limit
        alone = [len(request.example.ids) > limit for request in requests]
        if plan.opaque or (comparable and self._alone):
            alone = [True] * len(requests)
        elif any(alone):
            message = f"Beyond {limit} tokens this model cannot reuse earlier ones, so longer texts run one at a time."
            warnings.warn(message, AnchorLensWarning, stacklevel=2)
        slow = [request for request, flag in zip(requests, alone, strict=True) if flag]
        fast = [request for request, flag in zip(requests, alone, strict=True) if not flag]
        readings = {True: iter(self._engine.run_alone(slow, plan)), False: iter(self._engine.run(fast, plan))}
        return [next(readings[flag]) for flag in alone]


def refuse_unknown_tokens(adapter: Adapter, tokenizer: Any, examples: Iterable[Example]) -> None:
    """A tokenizer may have more tokens than the model has rows. That matters only once a text uses one."""
    rows = adapter.model.cfg.d_vocab
    for example in examples:
        token = max(example.ids)
        if token >= rows:
            raise AnchorLensError(
                f"The text of {example.label} has the token {tokenizer.decode([token])!r}, number {token}, but the "
                f"model has rows for only {rows} tokens; use the model's own tokenizer, or leave that token out."
            )


def _required(at: Span | str, example: Example) -> Sequence[int]:
    positions = span(at).positions(example)
    if not positions:
        raise AnchorLensError(f"Span {at} is empty for {example.label}.")
    return positions


def _predictors(at: Span | str, example: Example) -> list[int]:
    positions = [position - 1 for position in _required(at, example)]
    if positions[0] < 0:
        raise AnchorLensError(f"Span {at} includes the first token, which nothing predicts.")
    return positions


def pad_keys(rows: Sequence[Tensor], n_keys: int) -> Float[Tensor, "example ... key"]:
    """Stack attention rows whose key axes differ in length. Keys beyond a query hold zeros."""
    return torch.stack([torch.nn.functional.pad(row, (0, n_keys - row.shape[-1])) for row in rows])
