"""The workspace, in which generation, reads and scores share one cache of keys and values.

A workspace serves one batch of examples, and the weights must not change while it is in use. Each of its methods:

1. has the `Planner` check the sites, layers and hooks;
2. makes a request for each example;
3. sends each request to the fastest engine that is right for it.

Generation also records the clean activations of each new token, so that reading them afterwards takes no pass.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens import progress
from anchor_lens.data.spans import Example, Span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.hook import AnyHook, Hook, listed
from anchor_lens.hooks.sites import Layers
from anchor_lens.model.engine.adapters import Adapter
from anchor_lens.model.engine.bounded import BoundedEngine
from anchor_lens.model.engine.checked_model import CheckedModel, EngineKind
from anchor_lens.model.engine.decoding import Row, Step, decode
from anchor_lens.model.engine.planning import Planner, required_positions
from anchor_lens.model.engine.requests import Draw, Plan, Reading, Request
from anchor_lens.model.engine.selfcheck import slides_window_as_configured
from anchor_lens.model.turns import in_turn

# Later positions are rarely read, and each costs only one token to compute again.
_RECORDED_STEPS = 16
_window_verdicts: WeakKeyDictionary[CheckedModel, bool] = WeakKeyDictionary()


class Workspace:
    @in_turn
    def __init__(self, model: CheckedModel, tokenizer: Any, *, reads_alone: bool, keep_streams: bool = False) -> None:
        """With `reads_alone`, each example is read and scored by itself. `keep_streams` speeds up a sweep."""
        self._model = model
        self._adapter = model.adapter
        self._tokenizer = tokenizer
        self._reads_alone = reads_alone
        self._engine = BoundedEngine(model, keep_streams)
        self._planner = Planner(model)
        self._recorded: dict[tuple[str, tuple[int, ...]], tuple[list[int], Tensor]] = {}
        """By site and tokens so far, some layers and their clean activations at the last of those tokens."""
        self.end_tokens = self._adapter.end_tokens() | {tokenizer.eos_token_id}
        self.context_length = self._adapter.context_length

    def generate(
        self,
        prompts: Sequence[Example],
        hooks: Iterable[AnyHook] = (),
        draws: Sequence[Iterator[Draw]] | None = None,
        recorded_sites: Sequence[str] = (),
        recorded_layers: Layers = None,
    ) -> Iterator[Step]:
        """Continue each prompt greedily, or by its draws, until the caller stops it. `decoding.py` has the steps."""
        plan = self._plan_generation(prompts, recorded_sites, recorded_layers, hooks)
        if plan.hooks or plan.needs_whole_tensors or self._reads_alone:  # `read` could not use these activations
            plan = replace(plan, sites=())
        return decode(prompts, draws, self._engine, partial(self._run_step, plan))

    def watch(
        self,
        prompts: Sequence[Example],
        hooks: Iterable[AnyHook],
        draws: Sequence[Iterator[Draw]] | None,
        sites: Sequence[str],
        layers: Layers,
    ) -> Iterator[Step]:
        """Do `generate`, but record nothing, and give every step its activations at these sites."""
        plan = self._plan_generation(prompts, sites, layers, hooks)
        return decode(prompts, draws, self._engine, lambda rows: self._run(_next_requests(rows), plan, alone=False))

    def _plan_generation(
        self, prompts: Sequence[Example], sites: Sequence[str], layers: Layers, hooks: Iterable[AnyHook]
    ) -> Plan:
        # A hook is tried on a few made-up tokens after the prompt too, since that is where generation goes.
        extended = [replace(prompt, ids=(prompt.ids + prompt.ids[-3:])[: self.context_length]) for prompt in prompts]
        hooks = listed(hooks)
        for hook in hooks:
            if isinstance(hook, Hook) and hook.donors is not None and hook.touches:
                _refuse_patching_a_growing_span(hook.name, hook.touches, prompts, extended)
        return self._plan(extended, sites, layers, hooks)

    def _run_step(self, plan: Plan, rows: Sequence[Row]) -> list[Reading]:
        if min(row.n_generated for row in rows) >= _RECORDED_STEPS:
            plan = replace(plan, sites=())
        readings = self._run(_next_requests(rows), plan, alone=False)
        for row, reading in zip(rows, readings, strict=True):
            for site, activations in reading.activations.items():
                self._recorded[site, row.so_far.ids] = (list(plan.layers), activations[0])
        return readings

    def read(
        self,
        examples: Sequence[Example],
        site: str,
        at: Span | str,
        layers: Layers = None,
        hooks: Iterable[AnyHook] = (),
    ) -> list[Float[Tensor, "_token _layer ..."]]:
        """Return each example's activations at every token of the span."""
        plan = self._plan(examples, [site], layers, hooks)
        requests = [Request(example, read_at=required_positions(at, example)) for example in examples]
        recalled = [self._recall(request, plan) for request in requests]
        missing = [request for request, activations in zip(requests, recalled, strict=True) if activations is None]
        computed = iter(self._run(missing, plan, self._reads_alone))
        return [next(computed).activations[site] if activations is None else activations for activations in recalled]

    def _recall(self, request: Request, plan: Plan) -> Tensor | None:
        """Return the request's activations if generation recorded them."""
        if plan.hooks or len(request.read_at) > 1 or request.n_tokens > self._adapter.reuse_limit:
            return None
        key = (plan.sites[0], request.example.ids[: request.read_at[0] + 1])
        if key not in self._recorded:
            return None
        layers, activations = self._recorded[key]
        if not set(plan.layers) <= set(layers):
            return None
        # NumPy indexes so small an array several times faster than torch.
        return torch.from_numpy(activations.numpy()[None, [layers.index(layer) for layer in plan.layers]])

    def read_sites(self, examples: Sequence[Example], sites: Sequence[str], at: Span | str) -> list[Reading]:
        """Do `read` at several sites, in every layer and in the same pass."""
        requests = [Request(example, read_at=required_positions(at, example)) for example in examples]
        return self._run(requests, self._plan(examples, sites, None, ()), self._reads_alone)

    def read_with_gradients(
        self, examples: Sequence[Example], site: str, at: Span, layer: int, hook: Hook
    ) -> Float[Tensor, "example feature"]:
        """Read one token and layer of each example, as a differentiable function of the hook's arguments."""
        plan = replace(self._plan(examples, [site], layer, [hook]), keeps_graph=True)
        requests = [Request(example, required_positions(at, example)) for example in examples]
        with torch.enable_grad():
            readings = self._run(requests, plan, self._reads_alone)
            return torch.stack([reading.activations[site].flatten() for reading in readings])

    def score(self, examples: Sequence[Example], at: Span | str, hooks: Iterable[AnyHook] = ()) -> list[Reading]:
        """Return each example's log-probability and logit for every token of the span, given the tokens before it."""
        requests = [Request(example, predict_at=_predicting_positions(at, example)) for example in examples]
        return self._run(requests, self._plan(examples, (), None, hooks), self._reads_alone)

    def read_and_score(
        self,
        examples: Sequence[Example],
        site: str,
        at: Span,
        layer: int,
        scored: Span,
        hooks: Iterable[AnyHook] = (),
    ) -> list[Reading]:
        """Do `read` at one layer and `score` of another span, in the same pass."""
        requests = [
            Request(example, required_positions(at, example), _predicting_positions(scored, example))
            for example in examples
        ]
        return self._run(requests, self._plan(examples, [site], layer, hooks), self._reads_alone)

    @in_turn
    def _plan(
        self, examples: Sequence[Example], sites: Sequence[str], layers: Layers, hooks: Iterable[AnyHook]
    ) -> Plan:
        refuse_unknown_tokens(self._adapter, self._tokenizer, examples)
        with progress.share(0.0):
            return self._planner.plan(examples, sites, layers, hooks, self.read)

    @in_turn
    def _run(self, requests: Sequence[Request], plan: Plan, alone: bool) -> list[Reading]:
        if not requests:
            return []
        longest = max(requests, key=lambda request: request.n_tokens)
        if longest.n_tokens > self.context_length:
            raise AnchorLensError(f"The tokens of {longest.example.label} exceed the model's context.")
        if alone or plan.needs_whole_tensors:
            return self._engine.run_alone(requests, plan)
        limit = self._reuse_limit(longest.n_tokens)
        if longest.n_tokens <= limit:
            return self._engine.run(requests, plan)

        message = f"Beyond {limit} tokens this model cannot reuse earlier ones, so longer texts run one at a time."
        warnings.warn(message, AnchorLensWarning, stacklevel=2)
        long_requests = [request for request in requests if request.n_tokens > limit]
        with progress.share(len(long_requests) / len(requests)):
            long_readings = iter(self._engine.run_alone(long_requests, plan))
        with progress.share(1 - len(long_requests) / len(requests)):
            short_readings = iter(
                self._engine.run([request for request in requests if request.n_tokens <= limit], plan)
            )
        return [next(long_readings if request.n_tokens > limit else short_readings) for request in requests]

    def _reuse_limit(self, longest: int) -> int:
        """The length up to which texts can share passes. A sliding window is tried when a text first outgrows it."""
        limit = self._adapter.reuse_limit
        window = min(self._adapter.windows.values(), default=longest)
        if longest <= window or self._model.engine is not EngineKind.PACKED:
            return limit
        if self._model not in _window_verdicts:
            with progress.share(0.0):
                _window_verdicts[self._model] = slides_window_as_configured(self._model)
            if not _window_verdicts[self._model]:
                message = (
                    f"This model does not slide its window as configured, so inputs over {window} tokens "
                    "run one at a time."
                )
                warnings.warn(message, AnchorLensWarning, stacklevel=2)
        return limit if _window_verdicts[self._model] else min(limit, window)


def refuse_unknown_tokens(adapter: Adapter, tokenizer: Any, examples: Iterable[Example]) -> None:
    """A tokenizer may have more tokens than the model has rows. That matters only once a text uses such a token."""
    n_rows = adapter.model.cfg.d_vocab
    for example in examples:
        token = max(example.ids)
        if token >= n_rows:
            raise AnchorLensError(
                f"The text of {example.label} has the token {tokenizer.decode([token])!r}, number {token}, but the "
                f"model has rows for only {n_rows} tokens; use the model's own tokenizer, or leave that token out."
            )


def _refuse_patching_a_growing_span(
    name: str, patched: Span, prompts: Sequence[Example], extended: Sequence[Example]
) -> None:
    """A span lines up with its donor's at the end, so every step would get the donor's last token."""
    for prompt, longer in zip(prompts, extended, strict=True):
        if max(patched.positions(longer), default=0) >= len(prompt.ids):
            raise AnchorLensError(
                f"Hook {name!r} copies donors' activations at {patched}, which grows while a reply is written; "
                "patch a span of the prompt, or patch the finished answers with `read` or `logprob`."
            )


def _next_requests(rows: Sequence[Row]) -> list[Request]:
    return [row.next_request() for row in rows]


def _predicting_positions(scored: Span | str, example: Example) -> list[int]:
    """Each token is predicted at the position before it."""
    positions = [position - 1 for position in required_positions(scored, example)]
    if positions[0] < 0:
        raise AnchorLensError(f"Span {scored} includes the first token, which nothing predicts.")
    return positions
