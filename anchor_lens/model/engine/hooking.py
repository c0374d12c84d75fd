"""Applying a plan's hooks in one pass, and catching those that misbehave.

1. Our attention takes the built-in cuts as masks, which are made once for all layers. That needs every hook on
   attention to be such a cut, since the hooks must act in their order.
2. Any other typed hook is called in each of its layers. The layout shows it a row for each example, and puts its result
   back.
3. A hook of TransformerLens's kind is attached to its hook points as it is.
4. In a hybrid model, a knockout also hides its tokens from the recurrent and convolutional modules.

A `Watch` notes whether each hook fired once and gave finite numbers. It is read only after the pass, because reading a
number in each layer would make a GPU wait there.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from jaxtyping import Bool
from torch import Tensor

from anchor_lens.data.spans import span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import is_fixed_mask, is_knockout
from anchor_lens.hooks.context import HookContext
from anchor_lens.hooks.hook import Hook, PlainHook
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.engine.adapters import Adapter
from anchor_lens.model.engine.attention import Masks
from anchor_lens.model.engine.call import ModelCall
from anchor_lens.model.engine.layout import Layout
from anchor_lens.model.engine.requests import Plan


class Watch:
    """What the hooks and readers of one pass did."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._descriptions: list[str] = []
        self._calls: Counter[int] = Counter()
        self._suspicions: list[tuple[Tensor, Callable[[int], str]]] = []

    def once(self, description: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that the pass must call exactly once."""
        self._descriptions.append(description)
        return partial(self._counted, len(self._descriptions) - 1, function)

    def _counted(self, number: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._calls[number] += 1
        return function(*args, **kwargs)

    def refuse_miscounts(self) -> None:
        for number, description in enumerate(self._descriptions):
            if self._calls[number] != 1:
                raise AnchorLensError(f"{description} fired {self._calls[number]} times, not once, for {self._label}.")

    def suspect(self, is_bad: Bool[Tensor, " row"], message: Callable[[int], str]) -> None:
        """Note which rows of a hook's result are bad, and how to say that of one row."""
        self._suspicions.append((is_bad, message))

    def refuse_bad_rows(self) -> None:
        """Raise for the first bad row. Those of later layers only inherited its NaN."""
        by_device = defaultdict(list)
        for is_bad, _ in self._suspicions:
            by_device[is_bad.device].append(is_bad)
        if not any(torch.cat(flags).any() for flags in by_device.values()):
            return
        for is_bad, message in self._suspicions:
            if is_bad.any():
                raise AnchorLensError(message(int(is_bad.int().argmax()))) from None


class Hooking:
    def __init__(self, adapter: Adapter, call: ModelCall, layout: Layout, layers: range, watch: Watch) -> None:
        """`layers` are those that the pass runs."""
        self._adapter = adapter
        self._call = call
        self._layout = layout
        self._layers = layers
        self._watch = watch
        self._device = adapter.device
        self._dtype = adapter.dtype
        self._is_trial = False

    def attach(self, plan: Plan) -> None:
        self._is_trial = plan.is_trial
        as_masks = []
        if self._call.attention is not None and self._adapter.calls_attention_function:
            as_masks = self._hooks_to_take_as_masks(plan)
            self._call.attention.masks = self._masks_by_layer(as_masks)
        else:
            self._impose_windows()
        for hook in plan.hooks:
            if not isinstance(hook, Hook):
                self._attach_plain(hook)
            elif hook not in as_masks and self._layout.rows is not None:
                self._attach_typed(hook)
        if self._adapter.mixers:
            for hook in plan.typed_hooks:
                if is_knockout(hook) and hook.arguments["heads"] is None:
                    self._hide_from_mixers(hook)

    # 1. Masks

    def _hooks_to_take_as_masks(self, plan: Plan) -> list[Hook]:
        on_attention = [hook for hook in plan.typed_hooks if hook.site in ATTENTION_SITES]
        if self._layout.rows is None or plan.needs_whole_tensors or not all(map(is_fixed_mask, on_attention)):
            return []
        return on_attention

    def _masks_by_layer(self, hooks: Sequence[Hook]) -> dict[int, Masks]:
        @cache  # layers with the same window and the same hooks share their masks
        def masks_for(window: int | None, *active: Hook) -> Masks:
            added = self._layout.mask(window, self._dtype, self._device)
            is_complete = added is not None
            factors = None
            for hook in active:
                effect = self._effect_of(hook)
                if hook.site == "pattern":
                    factors = effect if factors is None else factors * effect
                else:
                    added = effect if added is None else added + effect
            return Masks(added, factors, is_complete)

        by_layer = {}
        for layer in self._layers:
            active = [hook for hook in hooks if hook.layers is None or layer in hook.layers]
            by_layer[layer] = masks_for(self._adapter.windows.get(layer), *active)
        return by_layer

    def _effect_of(self, hook: Hook) -> Tensor:
        """What a hook adds to scores of 0 is its mask, and so is what it makes of weights of 1."""
        n_packs, n_slots = self._layout.ids.shape
        n_heads = 1 if hook.arguments["heads"] is None else self._adapter.n_heads
        neutral = 1.0 if hook.site == "pattern" else 0.0
        untouched = torch.full((n_packs, n_heads, n_slots, self._layout.n_columns), neutral, device=self._device)
        return self._apply(hook, 0, untouched)

    def _impose_windows(self) -> None:
        """Without our attention, a model takes one mask for all layers, so a sliding window needs an edit."""
        usual_mask = self._layout.mask(None, self._dtype, self._device)
        for layer in self._layers:
            mask = self._layout.mask(self._adapter.windows.get(layer), self._dtype, self._device)
            if mask is not None and mask is not usual_mask:
                self._call.edit("attn_scores", layer, partial(_hide, mask))

    # 2. Typed hooks

    def _attach_typed(self, hook: Hook) -> None:
        reached = [layer for layer in hook.layers or self._layers if layer < self._layers.stop]
        for layer in self._adapter.layers_with(hook.site, reached):
            edit = self._watch.once(hook.described_at(layer), partial(self._apply, hook, layer))
            self._call.edit(hook.site, layer, edit)

    def _apply(self, hook: Hook, layer: int, x: Tensor) -> Tensor:
        rows = self._layout.rows
        assert rows is not None
        ctx = HookContext(layer, self._adapter.n_layers, hook.site, rows, x.device, hook.donation, self._is_trial)
        edited = hook.apply(self._layout.show(x, hook.site), ctx)
        self._watch.suspect(
            _has_non_finite(edited.detach(), hook.site, is_real=rows.positions_on(x.device) >= 0),
            lambda row: f"{hook.described_at(layer)} made NaN or infinity for {rows.examples[row].label}.",
        )
        return self._layout.merge(x, edited, hook.site)

    # 3. TransformerLens's hooks

    def _attach_plain(self, pair: PlainHook) -> None:
        selector, function = pair
        for point in self._adapter.named_points(selector):
            description = f"Hook {getattr(function, '__name__', 'function')!r} at {point.name or ''}"
            checked: Callable[..., Any] = partial(self._apply_plain, description, function)
            # A filter may well select points that this architecture leaves idle, so only a name has to fire.
            if isinstance(selector, str):
                checked = self._watch.once(description, checked)
            self._call.add_plain_hook(point, checked)

    def _apply_plain(self, description: str, function: Callable[..., Any], x: Tensor, hook: Any) -> Any:
        message = f"{description} returned the wrong shape or NaN for {self._layout.requests[0].example.label}."
        returned = function(x, hook=hook)
        edited = x if returned is None else returned
        if not isinstance(edited, Tensor) or edited.shape != x.shape:
            raise AnchorLensError(message)
        self._watch.suspect(edited.isnan().any()[None], lambda _: message)
        return returned

    # 4. Hybrid models

    def _hide_from_mixers(self, cut: Hook) -> None:
        assert self._layout.rows is not None  # a hybrid's sequences are whole, with a row each
        is_shown = ~self._layout.rows.membership(span(cut.arguments["keys"]), self._device)
        for layer in cut.layers or self._layers:
            for mixer in self._adapter.mixers.get(layer, ()):
                self._call.hold(mixer.register_forward_pre_hook(partial(_as_padding, is_shown), with_kwargs=True))


def _has_non_finite(edited: Tensor, site: str, is_real: Bool[Tensor, "batch pos"]) -> Bool[Tensor, " batch"]:
    if site == "attn_scores":
        edited = edited.clamp(min=0)  # minus infinity is how a score is masked
    # A sum is finite only if all its terms are, and summing is far quicker than testing each term.
    if site in ATTENTION_SITES:
        sums = edited.sum(dim=(1, 3), dtype=torch.float32)
    else:
        sums = edited.flatten(2).sum(dim=2, dtype=torch.float32)
    return (~sums.isfinite() & is_real).any(dim=1)


def _hide(mask: Tensor, scores: Tensor) -> Tensor:
    return scores.masked_fill(mask.to(scores.device) < 0, torch.finfo(scores.dtype).min)


def _as_padding(is_shown: Tensor, _mixer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Give a recurrent or convolutional module the hidden tokens as it gets padding: as zeros, and in its mask."""
    stream = args[0] if args else kwargs["hidden_states"]
    is_shown = is_shown.to(stream.device)
    stream = stream * is_shown[..., None]
    if "attention_mask" in kwargs:
        kwargs = kwargs | {"attention_mask": is_shown}
    if args:
        return (stream, *args[1:]), kwargs
    return args, kwargs | {"hidden_states": stream}
