"""One forward pass: attach the hooks, gather what is read, and stop as early as possible."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.context import HookContext
from anchor_lens.hooks.hook import Hook, PlainHook
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.adapters import Adapter, attached
from anchor_lens.model.engine.layout import Layout


@dataclass(frozen=True)
class Plan:
    """What to do in a pass, whichever sequences it holds."""

    sites: Sequence[str] = ()
    layers: Sequence[int] = ()
    hooks: Sequence[Hook | PlainHook] = ()
    opaque: bool = False
    """Some hook has made no promise, so it must see every tensor whole."""
    differentiable: bool = False
    """Keep the graph, for gradients with respect to a hook's arguments."""


@dataclass(frozen=True)
class Reading:
    """What one request asked for, on the processor and in float32."""

    activations: dict[str, Float[Tensor, "read layer ..."]]
    tokens: Int[Tensor, " predicted"]
    logprobs: Float[Tensor, " predicted"]
    logits: Float[Tensor, " predicted"]


class Finished(Exception):
    """Leaves the model once the last layer that is read has run."""


class Pass:
    def __init__(self, adapter: Adapter, layout: Layout, plan: Plan, first_layer: int = 0) -> None:
        self._adapter, self._layout, self._plan = adapter, layout, plan
        self._first_layer = first_layer
        self._predicts = len(layout.predict_index) > 0
        self._depth = adapter.n_layers if self._predicts else max(plan.layers) + 1
        self._taken: dict[tuple[str, int], Tensor] = {}
        self._fired: Counter[tuple[str, int]] = Counter()
        """How often each callback ran, by its description and its turn in attaching."""

    def run(self) -> list[Reading]:
        adapter, layout = self._adapter, self._layout
        logits = torch.empty(0, 1)
        with (
            ExitStack() as stack,
            adapter.evaluating(),
            torch.set_grad_enabled(self._plan.differentiable),
            suppress(Finished),
        ):
            self._attach_windows(stack)
            self._attach_hooks(stack)
            self._attach_readers(stack)
            stack.enter_context(adapter.products.tuned_for(layout.ids.numel()))
            inputs = layout.inputs(adapter.dtype, adapter.device)
            logits = adapter.forward(layout.ids.to(adapter.device), **inputs).flatten(0, 1)
            if self._plan.opaque:
                logits = logits[layout.predict_index.to(logits.device)]
        for (description, _), count in self._fired.items():
            if count != 1:
                label = layout.requests[0].example.label
                raise AnchorLensError(f"{description} fired {count} times, not once, for {label}.")
        return self._readings(logits.float())

    def _once(self, description: str, function: Callable[..., Any]) -> Callable[..., Any]:
        key = (description, len(self._fired))
        self._fired[key] = 0

        def counted(*args: Any, **kwargs: Any) -> Any:
            self._fired[key] += 1
            return function(*args, **kwargs)

        return counted

    def _attach_windows(self, stack: ExitStack) -> None:
        hidden = {size: self._layout.outside_window(size) for size in set(self._adapter.windows.values())}
        for layer, size in self._adapter.windows.items():
            if (mask := hidden[size]) is not None and layer >= self._first_layer:
                stack.enter_context(self._adapter.editing("attn_scores", layer, partial(_hide, mask)))

    def _attach_hooks(self, stack: ExitStack) -> None:
        for hook in self._plan.hooks:
            if not isinstance(hook, Hook):
                for point in self._adapter.named_points(hook[0]):
                    stack.enter_context(attached(point, self._checked_plain(point.name or "", hook)))
            elif self._layout.rows is not None:
                for layer in hook.layers or range(self._depth):
                    if layer < self._depth:
                        description = f"Hook {hook.name!r} at {hook.site} of layer {layer}"
                        edit = self._once(description, partial(self._edit, hook, layer))
                        stack.enter_context(self._adapter.editing(hook.site, layer, edit))

    def _attach_readers(self, stack: ExitStack) -> None:
        for site in self._plan.sites:
            for layer in dict.fromkeys(self._plan.layers):
                take = self._once(f"Site {site} of layer {layer}", partial(self._take, site, layer))
                stack.enter_context(self._adapter.editing(site, layer, take))
        if self._plan.opaque:
            return
        if self._predicts:
            stack.callback(self._adapter.model.unembed.register_forward_pre_hook(self._keep_predicted).remove)
        else:
            stack.enter_context(attached(self._adapter.point("resid_post", self._depth - 1), finish))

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
        return (args[0].flatten(0, 1)[None, self._layout.predict_index.to(args[0].device)], *args[1:])

    def _readings(self, logits: Float[Tensor, "predicted vocab"]) -> list[Reading]:
        requests = self._layout.requests
        following = [(*r.example.ids, -1)[at + 1] for r in requests for at in r.predict_at]
        tokens = torch.tensor(following, dtype=torch.long, device=logits.device)
        tokens = torch.where(tokens >= 0, tokens, logits.argmax(dim=1))
        for row, draw in enumerate(request.draw for request in requests for _ in request.predict_at):
            if draw and following[row] < 0:
                tokens[row] = _sampled(logits[row], *draw)
        own_logits = logits.gather(1, tokens[:, None])[:, 0]
        logprobs = own_logits - logits.logsumexp(dim=1)
        if logprobs.isnan().any():
            raise AnchorLensError("The model's output is NaN; try dtype float32 or bfloat16.")

        n_read, n_predicted = [len(r.read_at) for r in requests], [len(r.predict_at) for r in requests]
        by_site = {site: self._stacked(site).split(n_read) for site in self._plan.sites}
        predicted = zip(*(part.cpu().split(n_predicted) for part in (tokens, logprobs, own_logits)), strict=True)
        return [
            Reading({site: parts[row] for site, parts in by_site.items()}, *own) for row, own in enumerate(predicted)
        ]

    def _stacked(self, site: str) -> Float[Tensor, "read layer ..."]:
        stacked = torch.stack([self._taken[site, layer].cpu() for layer in self._plan.layers], dim=1).float()
        if site not in ATTENTION_SITES and not stacked.isfinite().all():
            raise AnchorLensError(f"The model's {site} is not finite; try dtype float32 or bfloat16.")
        return stacked


def _sampled(logits: Float[Tensor, " vocab"], temperature: float, uniform: float) -> int:
    """Inverts the distribution function, so that a sample depends on neither the batch nor torch's random state."""
    cumulative = (logits.cpu().double() / temperature).softmax(dim=0).cumsum(dim=0)
    return int(torch.searchsorted(cumulative[:-1], uniform * cumulative[-1], right=True))


def _hide(mask: Tensor, scores: Tensor) -> Tensor:
    return scores.masked_fill(mask.to(scores.device), torch.finfo(scores.dtype).min)


def finish(x: Tensor, hook: Any) -> None:
    raise Finished


def attention_attribution(
    adapter: Adapter,
    ids: Sequence[int],
    site: str,
    layer: int,
    position: int,
    loss: Callable[[Tensor], Tensor],
) -> Float[Tensor, "layer head query key"]:
    """A ⊙ ∂L/∂A in layers 0 to `layer`, where L is `loss` of the activation at `site`.

    The weights' own gradients are neither computed nor changed.
    """
    patterns: list[Tensor] = []
    readout: list[Tensor] = []

    def keep(into: list[Tensor], x: Tensor) -> Tensor:
        into.append(x if x.requires_grad else x.detach().requires_grad_())
        return into[-1]

    with torch.enable_grad():
        with ExitStack() as stack, adapter.evaluating(), suppress(Finished):
            for earlier in range(layer + 1):
                stack.enter_context(adapter.editing("pattern", earlier, partial(keep, patterns)))
            stack.enter_context(adapter.editing(site, layer, partial(keep, readout)))
            stack.enter_context(attached(adapter.point("resid_post", layer), finish))
            adapter.forward(torch.tensor([ids], device=adapter.device))
        value = loss(readout[0][0, position].flatten().cpu().double())
        gradients = torch.autograd.grad(value, patterns, materialize_grads=True)
    return torch.stack([(a.detach().float() * g.float())[0].cpu() for a, g in zip(patterns, gradients, strict=True)])
