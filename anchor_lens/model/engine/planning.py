"""From a user's sites, layers and hooks to a `Plan`. All that can be checked before the real passes is checked here.

1. Each hook with donors gets their clean activations.
2. Each hook is fitted to the model. A hybrid model takes only the `hide` knockout.
3. A user's hook that declares which tokens it `touches` is tried on two examples, since the engine relies on that.
   A hook that magnifies rounding too much for the trial to tell gets whole examples, as if it had declared nothing.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps

import torch
from torch import Tensor

from anchor_lens.data.spans import Example, Span, span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.fingerprints import is_ours
from anchor_lens.hooks.attention import is_knockout, knockout
from anchor_lens.hooks.context import Donation, HookContext, match_donors
from anchor_lens.hooks.hook import AnyHook, Hook, PlainHook, bind_hooks
from anchor_lens.hooks.hook import hook as as_hook
from anchor_lens.hooks.sites import ATTENTION_SITES, Layers, check_indices, check_site
from anchor_lens.model.engine.checked_model import CheckedModel
from anchor_lens.model.engine.engines import Engine, SingleEngine, new_engine
from anchor_lens.model.engine.foreign_hooks import carries_foreign_hooks
from anchor_lens.model.engine.requests import Plan, Request
from anchor_lens.model.engine.rounding import disagreement, is_rounding, relative_errors

Read = Callable[[Sequence[Example], str, Span], list[Tensor]]
"""Gives some examples' clean activations at a site and a span, in every layer."""

_MAGNIFICATION = 10
"""How many times a model's own rounding a hook may cause."""
_LEAST_NOISE = 1e-6


class Planner:
    """Makes the plans of one workspace."""

    def __init__(self, model: CheckedModel) -> None:
        self._model = model
        self._carries_foreign_hooks = carries_foreign_hooks(model.adapter)
        self._donated: dict[tuple[str, tuple[int, ...], tuple[int, ...]], Tensor] = {}
        """Donors' activations by site, tokens and positions, so that they are read once for any number of hooks."""

    def plan(
        self, examples: Sequence[Example], sites: Sequence[str], layers: Layers, hooks: Iterable[AnyHook], read: Read
    ) -> Plan:
        ready: list[Hook | PlainHook] = []
        for hook in bind_hooks(hooks, examples):
            if isinstance(hook, Hook):
                hook = self._fitted_to_model(self._with_donation(hook, examples, read))
            ready.append(hook)
        typed = [hook for hook in ready if isinstance(hook, Hook)]
        uses_attention = not {*sites, *(hook.site for hook in typed)}.isdisjoint(ATTENTION_SITES)
        if uses_attention and self._model.cut_problem:
            raise AnchorLensError(self._model.cut_problem)

        has_foreign_hooks = self._carries_foreign_hooks or len(typed) < len(ready)
        needs_whole_tensors = has_foreign_hooks or any(hook.touches is None for hook in typed)
        if examples and not needs_whole_tensors:
            of_users = [hook for hook in typed if not is_ours(hook.function)]  # the tests cover the built-in hooks
            tried = _shortest_and_longest(examples)
            needs_whole_tensors = not all(_keeps_promise(self._model, hook, tried) for hook in of_users)
        chosen_layers = check_indices(layers, self._model.adapter.n_layers, "layer")
        return Plan([check_site(site) for site in sites], chosen_layers, ready, needs_whole_tensors, has_foreign_hooks)

    # 1. Donors

    def _with_donation(self, hook: Hook, examples: Sequence[Example], read: Read) -> Hook:
        if hook.donors is None or hook.touches is None:
            return hook
        donors = match_donors(hook.donors, examples)
        key_of_receiver = {}
        unread = {}
        n_unequal = 0
        for example in examples:
            donor = donors.get(example.id)
            if donor is None:
                raise AnchorLensError(f"Hook {hook.name!r} has no donor for {example.label}; leave that answer out.")
            given = tuple(required_positions(hook.touches, donor))
            received = tuple(hook.touches.positions(example))
            if hook.site in ATTENTION_SITES and given != received:
                raise AnchorLensError(f"To patch attention, the donor of {example.label} must have its positions.")
            if len(given) != len(received):
                n_unequal += 1
            key = (hook.site, donor.ids, given)
            key_of_receiver[example.id] = key
            if key not in self._donated:
                unread[key] = donor
        self._donated.update(zip(unread, read(list(unread.values()), hook.site, hook.touches), strict=True))
        if n_unequal:
            message = (
                f"{n_unequal} of {len(examples)} donors' spans differ in length, and are aligned at the last token."
            )
            warnings.warn(message, AnchorLensWarning, stacklevel=2)
        activations = {receiver: self._donated[key] for receiver, key in key_of_receiver.items()}
        layers = check_indices(hook.layers, self._model.adapter.n_layers, "layer")
        return replace(hook, donation=Donation(hook.touches, activations, layers))

    # 2. The model

    def _fitted_to_model(self, hook: Hook) -> Hook:
        adapter = self._model.adapter
        layers = check_indices(hook.layers, adapter.n_layers, "layer")
        cuts_all_heads = is_knockout(hook) and hook.arguments["heads"] is None
        if hook.layers and not cuts_all_heads and not adapter.layers_with(hook.site, layers):
            raise UndefinedError(f"This model has no attention in layer {layers[0]}.")
        if not (adapter.mixers and is_knockout(hook)):
            return hook
        # In a hybrid model the question would get past a cut in attention, so it is hidden from the other layers too.
        if hook.arguments["queries"] is not None:
            raise AnchorLensError("Recurrent and convolutional layers cannot hide a span from only some queries.")
        return knockout(**{**hook.arguments, "mode": "hide"}, layers=hook.layers)


# 3. The promise of `touches`


def _keeps_promise(model: CheckedModel, hook: Hook, examples: Sequence[Example]) -> bool:
    """Run a hook on whole examples, one at a time, and then as the engine would, and return whether both agree.

    If they differ by more than rounding can explain, the promise is broken, and that is an error.
    """
    touches = hook.touches
    assert touches is not None
    promise = f"Hook {hook.name!r} declares touches={touches}"

    @wraps(hook.function)  # so that a message about its result names the user's hook
    def watched(x: Tensor, ctx: HookContext) -> Tensor:
        edited = hook.apply(x.clone(), ctx)
        is_changed = ~torch.isclose(edited, x, rtol=1e-5, atol=1e-7)
        if ctx.site in ATTENTION_SITES:  # there a hook may change attention from its span, or to its span
            is_changed = (is_changed & ~ctx.key_mask(touches)[:, None, None]).transpose(1, 2)
        if (is_changed.flatten(2).any(dim=2) & ~ctx.mask(touches)).any():
            raise AnchorLensError(
                f"{promise} but changes other tokens of {ctx.examples[0].label} in layer {ctx.layer}; "
                "widen `touches` or leave it out."
            )
        return edited

    def streams(engine: Engine, hooks: Sequence[Hook], positions: Sequence[Sequence[int]]) -> list[Tensor]:
        requests = [Request(example, read_at) for example, read_at in zip(examples, positions, strict=True)]
        readings = engine.run(requests, Plan(["resid_post"], range(model.adapter.n_layers), hooks, is_trial=True))
        return [reading.activations["resid_post"] for reading in readings]

    compared = [sorted({*touches.positions(example), len(example.ids) - 1}) for example in examples]
    whole = streams(SingleEngine(model), [replace(hook, function=watched, arguments={})], compared)

    def errors_by_layer(*hooks: Hook) -> Tensor:
        return relative_errors(torch.cat(streams(SingleEngine(model), hooks, compared)), torch.cat(whole)).amax(dim=0)

    engine = new_engine(model)
    # The second time, the pass ends after the span's first token. That shows whether it leaned on the later tokens.
    for length in (None, 1):
        fast = torch.cat(streams(engine, [hook], [positions[:length] for positions in compared]))
        reference = torch.cat([rows[:length] for rows in whole])
        # In half precision, ten times the model's own error would let a broken promise pass.
        allowance = 1 if model.adapter.is_half_precision else _MAGNIFICATION
        if is_rounding(model, disagreement(model, fast, reference) / allowance):
            continue
        # Shrinking the stream in every layer, for one, lets each layer magnify the last one's rounding.
        errors = relative_errors(fast, reference).amax(dim=0)
        is_random = errors_by_layer(hook).max() > 0
        if is_random or (errors > _MAGNIFICATION * errors_by_layer(_noise(model), hook)).any():
            raise AnchorLensError(
                f"{promise} but does not act position by position, or is random; leave `touches` out."
            )
        warnings.warn(
            f"{promise}, which cannot be checked, since the model magnifies rounding under it. So each example runs "
            "alone, which is slow, and later layers may partly show noise. Try a weaker hook, or fewer `layers`.",
            AnchorLensWarning,
            stacklevel=2,
        )
        return False
    return True


def _noise(model: CheckedModel) -> Hook:
    """Return a hook that shakes the stream in every layer, by about as much as a layer's rounding does."""
    generator = torch.Generator().manual_seed(0)
    size = max(torch.finfo(model.adapter.coarsest_dtype).eps, _LEAST_NOISE)

    def shake(x: Tensor, _ctx: HookContext) -> Tensor:
        return (x.float() * (1 + size * torch.randn(x.shape, generator=generator).to(x.device))).to(x.dtype)

    return as_hook(site="resid_pre")(shake)()


def _shortest_and_longest(examples: Sequence[Example]) -> list[Example]:
    return [min(examples, key=lambda example: len(example.ids)), max(examples, key=lambda example: len(example.ids))]


def required_positions(wanted: Span | str, example: Example) -> Sequence[int]:
    positions = span(wanted).positions(example)
    if not positions:
        raise AnchorLensError(f"Span {wanted} is empty for {example.label}.")
    return positions
