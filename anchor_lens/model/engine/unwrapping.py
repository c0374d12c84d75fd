"""Running the `transformers` model inside a TransformerBridge without the wrappers that a pass does not need.

TransformerLens puts a wrapper with hook points in place of each of the model's modules, and the wrappers are slow. For
one call of the model, `Unwrapping.applied`:

1. puts the original module back in place of each wrapper, except those whose hook points the call uses, and those that
   hold copies of the weights;
2. lets our attention function stand in for TransformerLens's, if the call has one;
3. afterwards puts every wrapper back.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch.nn import Module
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge.generalized_components.base import GeneralizedComponent

from anchor_lens.model.bridging import FusedPart
from anchor_lens.model.engine.arithmetic import replaced_forwards
from anchor_lens.model.engine.attention import Attention

# In other kinds of block, a hook point can depend on more than the wrapper that owns it.
_PLAIN_BLOCKS = ("BlockBridge", "ParallelBlockBridge", "DelegatedAttentionBlockBridge")


class _Place(NamedTuple):
    """Where in the model's tree of modules a wrapper stands."""

    siblings: dict[str, Any]
    name: str
    wrapper: Any


class Unwrapping:
    """What is known of a bridge's wrappers. It does not change after it is made."""

    def __init__(self, bridge: Any) -> None:
        network = bridge.original_model
        self._blocks = list(bridge.blocks)
        self._places = list(_places_in(network))
        self._owner_of_point = {
            point: wrapper
            for wrapper in network.modules()
            if isinstance(wrapper, GeneralizedComponent)
            for point in wrapper._modules.values()
            if isinstance(point, HookPoint)
        }
        self._configs = _attention_configs(network)

        self._attention_wrappers = {}
        for layer, block in enumerate(self._blocks):
            for name in ("attn", "self_attn"):
                if _original(block.submodules.get(name)) is not None:
                    self._attention_wrappers[layer] = block.submodules[name]
        wrappers = self._attention_wrappers.values()
        self._attention_parts = {part for wrapper in wrappers for part in wrapper.modules()}
        self._layer_of_module = {_original(wrapper): layer for layer, wrapper in self._attention_wrappers.items()}

        self._always_needed = {bridge.unembed}
        for place in self._places:
            if place.wrapper not in self._blocks and _holds_copied_weights(place.wrapper):
                self._always_needed.update(place.wrapper.modules())

        self.allows_our_attention = not any(
            wrapper in self._always_needed or isinstance(wrapper._modules.get("hook_q"), HookPoint)
            for wrapper in wrappers
        )
        """False where the attention's wrapper itself computes the queries, and so cannot step aside."""
        self.calls_attention_function = all(map(_calls_attention_function, self._layer_of_module))
        """False for an older model, whose attention is written out."""

    def new_attention(self, n_heads: int, fires_hook_points: bool) -> Attention:
        """Make one call's attention. With `fires_hook_points`, TransformerLens's hooks on attention act within it."""
        attention = Attention(self._layer_of_module, n_heads)
        if fires_hook_points:
            for layer, wrapper in self._attention_wrappers.items():
                attention.add_edit("attn_scores", layer, wrapper.hook_attn_scores)
                attention.add_edit("pattern", layer, wrapper.hook_pattern)
        return attention

    def wrappers_for(self, points: Iterable[tuple[HookPoint, int]]) -> set[Module]:
        """Return the wrappers that must stay so that these hook points, each given with its layer, fire."""
        wrappers: set[Module] = set()
        for point, layer in points:
            block = self._blocks[layer]
            owner = self._owner_of_point.get(point)
            if owner is not None:
                wrappers.add(owner)
            if _original(owner) is None or type(block).__name__ not in _PLAIN_BLOCKS:
                wrappers.update(block.modules())
        return wrappers

    @contextmanager
    def applied(self, needed: Set[Module] | None, attention: Attention | None) -> Iterator[None]:
        """Set aside the wrappers that are not `needed`, or none if that is None, and put `attention` to use."""
        idle = []
        if needed is not None:
            staying = {*needed, *self._always_needed}
            if attention is None:
                staying |= self._attention_parts
            idle = [place for place in self._places if place.wrapper not in staying]
        with ExitStack() as stack:
            if attention is not None:
                stack.enter_context(replaced_forwards(self._attention_forwards(attention)))
                if self.calls_attention_function:
                    stack.enter_context(attention.serving(self._configs))
            try:
                for siblings, name, wrapper in idle:
                    siblings[name] = wrapper._modules["_original_component"]
                yield
            finally:
                for siblings, name, wrapper in idle:
                    siblings[name] = wrapper

    def _attention_forwards(self, attention: Attention) -> dict[Module, Callable[..., Any]]:
        forwards: dict[Module, Callable[..., Any]] = {}
        for layer, wrapper in self._attention_wrappers.items():
            forwards[wrapper] = partial(_straight_through, wrapper)
            if not self.calls_attention_function and attention.has_edits(layer):
                module = _original(wrapper)
                forwards[module] = partial(attention.around_softmax, layer, module.forward)
        return forwards


def _straight_through(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    """An attention wrapper's `forward` that leaves the work to the model's module, and fires the output's hooks."""
    output = wrapper.original_component(*args, **kwargs)
    return (wrapper.hook_out(output[0]), *output[1:])


def _original(module: Any) -> Any:
    """The module inside a wrapper, which is None if the wrapper is empty. Any other module is its own original."""
    return module.original_component if isinstance(module, GeneralizedComponent) else module


def _places_in(parent: Module) -> Iterator[_Place]:
    for name, child in parent._modules.items():
        original = _original(child)
        if original is None:
            continue
        if original is not child:
            yield _Place(parent._modules, name, child)
        yield from _places_in(original)


def _holds_copied_weights(wrapper: Any) -> bool:
    """TransformerLens splits fused matrices into copies. A user edits the copies, so the copies are what must run."""
    original_weights = {id(weight) for weight in _original(wrapper).parameters()}
    for part in wrapper.submodules.values():
        if _original(part) is None:
            continue
        if isinstance(_original(part), FusedPart):
            return True
        if any(id(weight) not in original_weights for weight in part.parameters()):
            return True
    return False


def _attention_configs(network: Module) -> list[Any]:
    """Each configuration that tells a module which attention function to call, once."""
    configs = (vars(module).get("config") for module in network.modules())
    return list({id(config): config for config in configs if hasattr(config, "_attn_implementation")}.values())


def _calls_attention_function(module: Module) -> bool:
    return "ALL_ATTENTION_FUNCTIONS" in inspect.unwrap(type(module).forward).__code__.co_names
