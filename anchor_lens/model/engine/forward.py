"""One forward pass: attach the hooks, gather what is read, and stop as early as possible."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.data.spans import span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import is_fixed_mask, is_knockout
from anchor_lens.hooks.context import HookContext
from anchor_lens.hooks.hook import Hook, PlainHook
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.adapters import Adapter, Finished, attached, finish
from anchor_lens.model.engine.attention import Masks
from anchor_lens.model.engine.gradients import unbroken_gradients
from anchor_lens.model.engine.layout import Layout


@dataclass(frozen=True)
class Plan:
    """What to do in a pass, whichever sequences it holds."""

    sites: Sequence[str] = ()
    layers: Sequence[int] = ()
    hooks: Sequence[Hook | PlainHook] = ()
    opaque: bool = False
    """Some hook has made no promise, so it must see every tensor whole."""
    foreign: bool = False
    """Some hook is TransformerLens's or torch's own, so all of the model must run, with all its hook points."""
    differentiable: bool = False
    """Keep the graph, for gradients with respect to a hook's arguments."""


@dataclass(frozen=True)
class Reading:
    """What one request asked for, on the processor and in float32."""

    activations: dict[str, Float[Tensor, "read layer ..."]]
    tokens: Int[Tensor, " predicted"]
    logprobs: Float[Tensor, " predicted"]
    logits: Float[Tensor, " predicted"]

    @classmethod
    def joined(cls, pieces: Sequence["Reading"]) -> "Reading":
        """One request's reading, from those of its consecutive pieces. A later piece's attention has more keys."""
        activations = {}
        for site in {site for piece in pieces for site in piece.activations}:
            parts = [piece.activations[site] for piece in pieces if site in piece.activations]
            width = max(part.shape[-1] for part in parts)
            activations[site] = torch.cat(
                [torch.nn.functional.pad(part, (0, width - part.shape[-1])) for part in parts]
            )
        columns = ("tokens", "logprobs", "logits")
        return cls(activations, *(torch.cat([getattr(piece, name) for piece in pieces]) for name in columns))


class Pass:
    def __init__(self, adapter: Adapter, layout: Layout, plan: Plan, layers: range | None = None) -> None:
        self._adapter = adapter
        self._layout = layout
        self._plan = plan
        self._predicts = len(layout.predict_index) > 0
        self._layers = layers or range(adapter.n_layers if self._predicts else max(plan.layers) + 1)
        self._device = adapter.device
        # Logits then take a quarter of the unembedding's own size, and its weights are still read seldom enough.
        self._logit_rows = max(64, adapter.d_model // 4)
        self._normed: Tensor | None = None
        """The final norm's output at the predicting positions, if the pass left their unembedding for later."""
        self._taken: dict[tuple[str, int], Tensor] = {}
        self._fired: Counter[tuple[str, int]] = Counter()
        """How often each callback ran, by its description and its turn in attaching."""

    def run(self) -> list[Reading]:
        adapter = self._adapter
        layout = self._layout
        logits = torch.empty(0, 1)
        with (
            ExitStack() as stack,
            adapter.evaluating(),
            torch.set_grad_enabled(self._plan.differentiable),
            suppress(Finished),
        ):
            if self._plan.foreign:
                stack.enter_context(adapter.with_their_hooks())
            if self._plan.differentiable:
                stack.enter_context(unbroken_gradients(adapter))
            fused = self._attach_masks(stack)
            self._attach_hooks(stack, [hook for hook in self._plan.hooks if not any(hook is own for own in fused)])
            self._attach_readers(stack)
            stack.enter_context(adapter.products.tuned_for(layout.ids.numel()))
            inputs = layout.inputs(adapter.dtype, self._device)
            logits = adapter.forward(layout.ids.to(self._device), **inputs).flatten(0, 1)
            if self._plan.foreign:
                logits = logits[layout.on(logits.device, "predicted", layout.predict_index.view)]
        for (description, _), count in self._fired.items():
            if count != 1:
                label = layout.requests[0].example.label
                raise AnchorLensError(f"{description} fired {count} times, not once, for {label}.")
        return self._readings(logits)

    def _once(self, description: str, function: Callable[..., Any]) -> Callable[..., Any]:
        key = (description, len(self._fired))
        self._fired[key] = 0
        return partial(Pass._counted, self, key, function)

    def _counted(self, key: tuple[str, int], function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._fired[key] += 1
        return function(*args, **kwargs)

    def _attach_masks(self, stack: ExitStack) -> list[Hook]:
        """Sliding windows, and the hooks that our attention takes as masks made once for all layers. Gives those."""
        adapter = self._adapter
        layout = self._layout
        if adapter.attention is None:
            unwindowed = layout.mask(None, adapter.dtype, self._device)
            for layer in self._layers:
                mask = layout.mask(adapter.windows.get(layer), adapter.dtype, self._device)
                if mask is not unwindowed:
                    stack.enter_context(adapter.editing("attn_scores", layer, partial(_hide, mask)))
            return []
        hooks = [hook for hook in self._plan.hooks if isinstance(hook, Hook) and hook.site in ATTENTION_SITES]
        fused = hooks if layout.rows is not None and not self._plan.opaque and all(map(is_fixed_mask, hooks)) else []

        @cache
        def masks(window: int | None, *active: Hook) -> Masks:
            whole = layout.mask(window, adapter.dtype, self._device)
            own = {"attn_scores": whole, "pattern": None}
            for hook in active:
                effect = self._effect(hook)
                before = own[hook.site]
                own[hook.site] = (
                    effect if before is None else before * effect if hook.site == "pattern" else before + effect
                )
            return Masks(own["attn_scores"], own["pattern"], complete=whole is not None)

        by_layer = {
            n: masks(adapter.windows.get(n), *(h for h in fused if h.layers is None or n in h.layers))
            for n in self._layers
        }
        stack.enter_context(adapter.attention.masked(by_layer))
        return fused

    def _effect(self, hook: Hook) -> Tensor:
        """What a hook adds to the scores or multiplies the weights by: its result on zeros, or on ones."""
        heads = 1 if hook.arguments["heads"] is None else self._adapter.n_heads
        shape = (len(self._layout.ids), heads, self._layout.ids.shape[1], self._layout.n_columns)
        return self._edit(hook, 0, torch.full(shape, float(hook.site == "pattern"), device=self._device))

    def _attach_hooks(self, stack: ExitStack, hooks: Sequence[Hook | PlainHook]) -> None:
        for hook in hooks:
            if not isinstance(hook, Hook):
                for point in self._adapter.named_points(hook[0]):
                    stack.enter_context(attached(point, self._checked_plain(point.name or "", hook)))
            elif self._layout.rows is not None:
                chosen = [layer for layer in hook.layers or self._layers if layer < self._layers.stop]
                for layer in self._adapter.layers_with(hook.site, chosen):
                    edit = self._once(
                        f"Hook {hook.name!r} at {hook.site} of layer {layer}", partial(self._edit, hook, layer)
                    )
                    stack.enter_context(self._adapter.editing(hook.site, layer, edit))
        for hook in self._plan.hooks if self._adapter.mixers else ():
            if isinstance(hook, Hook) and is_knockout(hook) and hook.arguments["heads"] is None:
                self._hide_from_mixers(stack, hook)

    def _hide_from_mixers(self, stack: ExitStack, cut: Hook) -> None:
        assert self._layout.rows is not None  # a hybrid's sequences are whole, a row each
        shown = ~self._layout.rows.membership(span(cut.arguments["keys"]), self._device)
        for layer in cut.layers or self._layers:
            for mixer in self._adapter.mixers.get(layer, ()):
                stack.callback(mixer.register_forward_pre_hook(partial(_as_padding, shown), with_kwargs=True).remove)

    def _attach_readers(self, stack: ExitStack) -> None:
        for site in self._plan.sites:
            for layer in self._adapter.layers_with(site, dict.fromkeys(self._plan.layers)):
                take = self._once(f"Site {site} of layer {layer}", partial(self._take, site, layer))
                stack.enter_context(self._adapter.editing(site, layer, take))
        if self._plan.foreign:
            return
        if self._predicts:
            stack.callback(self._adapter.model.unembed.register_forward_pre_hook(self._keep_predicted).remove)
        else:
            stack.enter_context(self._adapter.editing("resid_post", self._layers[-1], finish))

    def _edit(self, hook: Hook, layer: int, x: Tensor) -> Tensor:
        assert self._layout.rows is not None
        ctx = HookContext(layer, self._adapter.n_layers, hook.site, self._layout.rows, x.device, hook.donation)
        return self._layout.merge(x, hook.apply(self._layout.show(x, hook.site), ctx), hook.site)

    def _checked_plain(self, name: str, pair: PlainHook) -> Callable[..., Any]:
        selector, function = pair
        description = f"Hook {getattr(function, '__name__', 'function')!r} at {name}"
        label = self._layout.requests[0].example.label

        def checked(x: Tensor, hook: Any) -> Any:
            result = function(x, hook=hook)
            changed = x if result is None else result
            if not isinstance(changed, Tensor) or changed.shape != x.shape or changed.isnan().any():
                raise AnchorLensError(f"{description} returned the wrong shape or NaN for {label}.")
            return result

        # A filter may well select points that this architecture leaves idle.
        return self._once(description, checked) if isinstance(selector, str) else checked

    def _take(self, site: str, layer: int, x: Tensor) -> None:
        self._taken[site, layer] = self._layout.pick(x, site)

    def _keep_predicted(self, _module: torch.nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Only the positions that predict are unembedded. If they are many, that is done later, a few at a time."""
        index = self._layout.on(args[0].device, "predicted", self._layout.predict_index.view)
        normed = args[0].flatten(0, 1)[None, index]
        if len(index) > self._logit_rows and self._adapter.logit_scale is not None:
            self._normed = normed
            raise Finished
        return normed, *args[1:]

    def _predictions(self, logits: Float[Tensor, "row vocab"]) -> tuple[Tensor, ...]:
        """The token at each predicting position, with its log-probability and its logit."""
        requests = self._layout.requests
        ids = [(r.example.ids[at + 1 : at + 2] or (-1,))[0] for r in requests for at in r.predict_at]
        draws = [r.draw for r in requests for _ in r.predict_at]
        # Filled in place. Small results that were kept between the large logits would stop their memory being reused.
        tokens = torch.empty(len(ids), dtype=torch.long)
        scores = torch.empty(2, len(ids), dtype=torch.float32)
        for start in range(0, len(ids), self._logit_rows):
            rows = slice(start, start + self._logit_rows)
            some = logits[rows] if self._normed is None else self._adapter.logits_from(self._normed[:, rows])[0]
            tokens[rows], scores[:, rows] = _chosen(some.float(), ids[rows], draws[rows])
            del some
        if scores.isnan().any():
            raise AnchorLensError("The model's output is NaN; try dtype float32 or bfloat16.")
        return tokens, *scores

    def _readings(self, logits: Float[Tensor, "row vocab"]) -> list[Reading]:
        requests = self._layout.requests
        n_read = [len(r.read_at) for r in requests]
        n_predicted = [len(r.predict_at) for r in requests]
        by_site = {site: self._stacked(site).split(n_read) for site in self._plan.sites}
        predicted = zip(*(part.split(n_predicted) for part in self._predictions(logits)), strict=True)
        return [
            Reading({site: parts[row] for site, parts in by_site.items()}, *own) for row, own in enumerate(predicted)
        ]

    def _stacked(self, site: str) -> Float[Tensor, "read layer ..."]:
        """A hybrid's layers without attention have NaN for it."""
        taken = [self._taken.get((site, layer)) for layer in self._plan.layers]
        like = next((own for own in taken if own is not None), None)
        if like is None:
            like = torch.empty(len(self._layout.read_index), self._adapter.n_heads, self._layout.n_columns)
        layers = [torch.full_like(like, torch.nan) if own is None else own.to(like.device) for own in taken]
        stacked = torch.stack(layers, dim=1).cpu().float()
        if site not in ATTENTION_SITES and not stacked.isfinite().all():
            raise AnchorLensError(f"The model's {site} is not finite; try dtype float32 or bfloat16.")
        return stacked


def _chosen(
    logits: Float[Tensor, "row vocab"], ids: Sequence[int], draws: Sequence[Any]
) -> tuple[Int[Tensor, " row"], Float[Tensor, "2 row"]]:
    """Each row's given token or, for -1, its sampled or likeliest. With those, their log-probabilities and logits."""
    tokens = torch.tensor(ids, dtype=torch.long, device=logits.device)
    tokens = torch.where(tokens >= 0, tokens, logits.argmax(dim=1))
    rows = [row for row, draw in enumerate(draws) if draw and ids[row] < 0]
    if rows:
        tokens[rows] = _sampled(logits[rows], [draws[row] for row in rows]).to(tokens.device)
    token_logits = logits.gather(1, tokens[:, None])[:, 0]
    return tokens, torch.stack([token_logits - logits.logsumexp(dim=1), token_logits])


def _sampled(logits: Float[Tensor, "row vocab"], draws: Sequence[Any]) -> Int[Tensor, " row"]:
    """Inverts the distribution function, so that a sample depends on neither the batch nor torch's random state."""
    temperatures, uniforms = torch.tensor(draws, dtype=torch.float64).T[..., None]
    cumulative = (logits.cpu().double() / temperatures).softmax(dim=1).cumsum(dim=1)
    return torch.sum(cumulative[:, :-1] <= uniforms * cumulative[:, -1:], dim=1)


def _hide(mask: Tensor | None, scores: Tensor) -> Tensor:
    assert mask is not None
    return scores.masked_fill(mask.to(scores.device) < 0, torch.finfo(scores.dtype).min)


def _as_padding(shown: Tensor, _mixer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Give a recurrent or convolutional module some tokens as it would get padding: as zeros, and in its mask."""
    hidden = args[0] if args else kwargs["hidden_states"]
    hidden = hidden * (shown := shown.to(hidden.device))[..., None]
    kwargs = kwargs | ({"attention_mask": shown} if "attention_mask" in kwargs else {})
    return ((hidden, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": hidden})
