"""The `hook` decorator, which built-in hooks and users' hooks share, and the names that results give to hooks."""

import functools
import hashlib
import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints, overload

import numpy as np
from jaxtyping import AbstractArray, Float, jaxtyped
from torch import Tensor
from torch.nn import Module

from anchor_lens.data.spans import Example, Span, span
from anchor_lens.display import number_ranges
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, check_name
from anchor_lens.fingerprints import content_hash, fingerprint
from anchor_lens.hooks.context import Donation, Donors, HookContext, match_donors
from anchor_lens.hooks.sites import Layers, as_indices, check_site, means_all, site_and_layers

_NAMES_OF_SERIES = ("knockout", "random", "difference", "rebatched", "permuted", "pathways")
_SHARED = ("site", "layers", "donors")
_SHARED_ARGUMENTS = """Every hook also takes:
    site: Where in a layer it acts, in place of its usual site, such as "mlp_out" or "blocks.5.hook_resid_post".
    layers: The layers in which it acts; by default all.
    donors: For a hook that copies activations, whose: one answer, a list with one for each answer, a mapping from
        question ids, or a function from the answers to such a list.

Returns:
    A hook, to pass in the `hooks` of `Lens.read`, `Lens.answer`, `al.analyses.pathways` and others."""

HookFunction = Callable[..., Tensor | None]
SiteRule = str | Callable[..., str]
TouchRule = Span | str | Callable[..., Span | str] | None


@dataclass(frozen=True, eq=False)
class Hook:
    """A hook function with its arguments, site and layers chosen."""

    function: HookFunction
    arguments: Mapping[str, Any]
    site: str
    layers: tuple[int, ...] | None
    touches: Span | None
    donors: Donors | None = None
    donation: Donation | None = None
    """The donors' activations, which the engine fills in."""
    shapes: tuple[type, ...] = ()
    """The jaxtyping annotations of the function's first argument, one of which the tensor must fit."""
    depends_on: tuple[Span, ...] | None = None
    """If set, the hook treats two examples alike for as long as their tokens, and their membership
    of these spans, agree. The engine then computes that stretch once."""
    label: str | None = None
    """The name that `named` gave."""

    def named(self, name: str) -> "Hook":
        """Give the hook the name that tables and figures shall show, in place of its function and arguments.

        Args:
            name: Such as "Feature 81 removed".

        Returns:
            A copy with that name.
        """
        if check_name(name) in _NAMES_OF_SERIES:
            raise AnchorLensError(f"The name {name!r} belongs to a built-in line, so their results would mix.")
        return replace(self, label=name)

    @property
    def name(self) -> str:
        return self.function.__name__

    def __repr__(self) -> str:
        settings = {**self.arguments, "site": self.site}
        if self.layers is not None:
            settings["layers"] = self.layers
        if self.donors is not None:
            settings["donors"] = self.donors
        return f"{self.name}({', '.join(f'{key}={describe_value(value)}' for key, value in settings.items())})"

    def described_at(self, layer: int) -> str:
        """How a message names this hook in one layer."""
        return f"Hook {self.name!r} at {self.site} of layer {layer}"

    def _fingerprinted(self) -> object:
        return self.function, self.arguments, self.site, self.layers, self.touches, self.donors

    def matched(self, examples: Sequence[Example]) -> "Hook":
        """Return a copy whose donors are listed by example id, so that it also works on any part of `examples`."""
        return self if self.donors is None else replace(self, donors=match_donors(self.donors, examples))

    def apply(self, x: Float[Tensor, "*shape"], ctx: HookContext) -> Float[Tensor, "*shape"]:
        """Call the function on a tensor that it may edit in place, and check the shape of its result."""
        where = self.described_at(ctx.layer)
        if self.shapes:
            with jaxtyped("context"):
                if not isinstance(x, self.shapes):
                    raise AnchorLensError(f"{where} got shape {tuple(x.shape)}, against its annotation.")
        try:
            result = self.function(x, ctx, **self.arguments)
        except Exception as error:
            error.add_note(f"{where}, in a batch that starts with {ctx.examples[0].label}.")
            raise
        result = x if result is None else result
        if not isinstance(result, Tensor) or result.shape != x.shape:
            got = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
            raise AnchorLensError(f"{where} returned {got}, not {tuple(x.shape)}, for {ctx.examples[0].label}.")
        return result.to(x)


def _annotated_shapes(function: HookFunction, annotation: object) -> tuple[type, ...]:
    """Return the jaxtyping types in an annotation. Under `from __future__ import annotations` it is only text."""
    holder = SimpleNamespace(__annotations__={"x": annotation})
    names = inspect.unwrap(function)
    try:
        hint = get_type_hints(holder, getattr(names, "__globals__", {}))["x"]
    except NameError as error:
        message = f"The shape of hook {function.__name__!r} is not checked: in its annotation, {error}."
        warnings.warn(message, AnchorLensWarning, stacklevel=3)
        return ()
    options = get_args(hint) or (hint,)
    return options if all(isinstance(kind, type) and issubclass(kind, AbstractArray) for kind in options) else ()


class HookFactory:
    """A decorated function. Call it with the function's own arguments to get a `Hook`."""

    def __init__(self, function: HookFunction, site: SiteRule, touches: TouchRule, donors: Donors | None) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        if len(parameters) < 2:
            raise AnchorLensError(f"Hook {function.__name__!r} must take the activation and a context.")
        reserved = set(_SHARED) & {parameter.name for parameter in parameters[2:]}
        if reserved:
            raise AnchorLensError(f"Hook {function.__name__!r} cannot name an argument {reserved.pop()!r}.")
        self.function = function
        self._own_signature = inspect.Signature(parameters[2:])
        if not callable(site):
            check_site(site_and_layers(site, None)[0])
        self._site = site
        self._shapes = _annotated_shapes(function, parameters[0].annotation)
        self._touches = touches
        self._donors = donors
        self.span_arguments: tuple[str, ...] | None = None
        self.argument_rules: Mapping[str, Callable[..., Any]] = {}
        functools.update_wrapper(self, function, updated=())
        self.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{_SHARED_ARGUMENTS}".strip()
        # What `help` and editors show: the arguments of a call, and not those that the engine passes.
        shared = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _SHARED]
        shown = sorted([*parameters[2:], *shared], key=lambda parameter: parameter.kind)
        self.__signature__ = inspect.Signature(shown, return_annotation=Hook)

    def __get__(self, instance: object, owner: type | None = None) -> "HookFactory":
        return self  # having this method makes `help` treat the object as a function

    def named(self, name: str) -> Hook:
        """Do `Hook.named` on the hook with its default arguments."""
        return self().named(name)

    def __call__(
        self,
        *args: Any,
        site: str | None = None,
        layers: Layers = None,
        donors: Donors | None = None,
        **kwargs: Any,
    ) -> Hook:
        try:
            bound = self._own_signature.bind(*args, **kwargs)
        except TypeError as error:
            raise AnchorLensError(f"Hook {self.function.__name__!r}: {error}.") from None
        bound.apply_defaults()
        # A one-shot iterator would be empty from the second layer on.
        arguments = {k: tuple(v) if isinstance(v, Iterator) else v for k, v in bound.arguments.items()}
        arguments |= {name: _evaluate(rule, arguments) for name, rule in self.argument_rules.items()}
        default_site = _evaluate(self._site, arguments)
        touches = _evaluate(self._touches, arguments)
        donors = self._donors if donors is None else donors
        if donors is not None and touches is None:
            raise AnchorLensError(f"Hook {self.function.__name__!r} has donors, so it must declare `touches`.")
        spans: list[Any] = [arguments[name] for name in self.span_arguments or ()]
        site, layers = site_and_layers(site or default_site, layers)
        return Hook(
            self.function,
            arguments,
            site=check_site(site),
            layers=None if means_all(layers) else tuple(dict.fromkeys(as_indices(layers))),
            touches=None if touches is None else span(touches),
            donors=donors,
            shapes=self._shapes,
            depends_on=None if self.span_arguments is None else tuple(map(span, filter(None, spans))),
        )


def depending_only_on(*span_arguments: str) -> Callable[[HookFactory], HookFactory]:
    """Mark a built-in hook that knows nothing of an example but where these spans lie."""

    def mark(factory: HookFactory) -> HookFactory:
        factory.span_arguments = span_arguments
        return factory

    return mark


def settling(**rules: Callable[..., Any]) -> Callable[[HookFactory], HookFactory]:
    """Give a built-in hook a rule for each named argument, whose result replaces the value that was passed."""

    def mark(factory: HookFactory) -> HookFactory:
        factory.argument_rules = rules
        return factory

    return mark


def _evaluate(rule: Any, arguments: Mapping[str, Any]) -> Any:
    """Return a rule's value. A rule that is a function is called with those of the hook's arguments that it names."""
    if not callable(rule):
        return rule
    return rule(**{name: arguments[name] for name in inspect.signature(rule).parameters})


@overload
def hook(function: HookFunction, /) -> HookFactory: ...
@overload
def hook(
    *, site: SiteRule = "resid_post", touches: TouchRule = None, donors: Donors | None = None
) -> Callable[[HookFunction], HookFactory]: ...
def hook(
    function: HookFunction | None = None,
    /,
    *,
    site: SiteRule = "resid_post",
    touches: TouchRule = None,
    donors: Donors | None = None,
) -> HookFactory | Callable[[HookFunction], HookFactory]:
    """Turn `function(x, ctx, ...)` into a hook. It returns the new `x`, or edits `x` in place.

    Args:
        function: The function, when the decorator is used without brackets.
        site: Where it acts, unless a call chooses another site.
        touches: A promise that it acts position by position and changes only this span, which lets
            the engine batch and reuse work. Without it, the hook gets one whole example at a time.
        donors: Whose activations `ctx.from_donors` gives, unless a call chooses others.

    `site` and `touches` may each be a function of the hook's own arguments, which it receives by name.

    Returns:
        A function of the remaining arguments, which makes the hook.

    Example:
        @al.hook(site="mlp_out", touches="subject")
        def dampen(x, ctx, factor=0.5):
            return torch.where(ctx.mask("subject")[..., None], x * factor, x)

        lens.read(answers, hooks=[dampen(factor=0.2, layers=range(4))])
    """
    decorate = functools.partial(HookFactory, site=site, touches=touches, donors=donors)
    return decorate if function is None else decorate(function)


PlainHook = tuple[str | Callable[[str], bool], Callable[..., Any]]
"""TransformerLens's own `(name, function)` pair."""
AnyHook = Hook | HookFactory | PlainHook


def listed(hooks: Iterable[AnyHook] | Hook | HookFactory) -> list[Hook | PlainHook]:
    """The hooks as a list, giving any that was not called its default arguments."""
    given = [hooks] if isinstance(hooks, Hook | HookFactory) else hooks
    bound = [hook() if isinstance(hook, HookFactory) else hook for hook in given]
    for hook in bound:
        if not isinstance(hook, Hook) and not (isinstance(hook, tuple) and len(hook) == 2):
            raise AnchorLensError(f"{hook!r} is no hook; decorate it with @hook, or list a (name, function) pair.")
    return bound


def bind_hooks(hooks: Iterable[AnyHook], examples: Sequence[Example]) -> list[Hook | PlainHook]:
    """Match each example with its donor now, because shards will separate them."""
    return [hook.matched(examples) if isinstance(hook, Hook) else hook for hook in listed(hooks)]


def condition_name(hook: Hook | PlainHook) -> str:
    """What the tables call a typed hook or a plain `(name, function)` pair."""
    if isinstance(hook, tuple):
        return f"{describe_value(hook[1])} at {describe_value(hook[0])}"
    return hook.label or repr(hook)


def refuse_namesakes(hooks: Iterable[Hook | PlainHook]) -> None:
    for name, count in Counter(map(condition_name, hooks)).items():
        if count > 1:
            raise AnchorLensError(f"Two hooks are both called {name}, so their results would mix; rename one.")


def describe_value(value: object) -> str:
    """Like `repr`, but an array gives a digest of all its numbers and a function gives its name."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return f"<array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:8]}>"
    if isinstance(value, Example):
        return f"<example {content_hash(value.ids)[:8]}>"
    if isinstance(value, partial):
        given = [*map(describe_value, value.args), *(f"{k}={describe_value(v)}" for k, v in value.keywords.items())]
        return f"{describe_value(value.func)}({', '.join(given)})"
    if isinstance(value, list | tuple | range) and all(type(item) is int and item >= 0 for item in value):
        return f"[{number_ranges(value)}]"
    if isinstance(value, Mapping | Sequence) and not isinstance(value, str | range):
        parts = [describe_value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        return f"[{', '.join(parts)}]" if len(parts) <= 8 else f"<{len(parts)} items {content_hash(parts)[:8]}>"
    if isinstance(value, Module | Set) or " at 0x" in repr(value):  # their repr hides the contents, or varies
        return str(getattr(value, "__name__", None) or f"<{type(value).__name__} {fingerprint(value)[:8]}>")
    return str(getattr(value, "__name__", None) or repr(value))
