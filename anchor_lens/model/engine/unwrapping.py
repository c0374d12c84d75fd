"""Running the `transformers` model inside a TransformerBridge, with only those of its wrappers that a pass needs."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch.nn import Module
from transformer_lens.hook_points import HookPoint
from transformer_lens.model_bridge.generalized_components.base import GeneralizedComponent

from anchor_lens.model.bridging import FusedPart
from anchor_lens.model.engine.arithmetic import replaced_forwards
from anchor_lens.model.engine.attention import Attention

# In other kinds of block, a site can depend on more than the wrapper that owns it.
_PLAIN_BLOCKS = ("BlockBridge", "ParallelBlockBridge", "DelegatedAttentionBlockBridge")


def _inner(module: Any) -> Any:
    return module.original_component if isinstance(module, GeneralizedComponent) else module


def _places(parent: Module) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Where in the model's own tree a wrapper stands in for one of its modules."""
    for name, child in parent._modules.items():
        inner = _inner(child)
        if inner is not None:
            yield from [(parent._modules, name, child)] * (inner is not child)
            yield from _places(inner)


def _has_own_weights(wrapper: Any) -> bool:
    """TransformerLens splits fused matrices into copies. Those are what a user edits, so they are what must run."""
    inside = {id(weight) for weight in _inner(wrapper).parameters()}
    parts = (part for part in wrapper.submodules.values() if _inner(part) is not None)
    return any(
        isinstance(_inner(part), FusedPart) or any(id(weight) not in inside for weight in part.parameters())
        for part in parts
    )


class Unwrapping:
    def __init__(self, bridge: Any) -> None:
        network = bridge.original_model
        self._blocks = list(bridge.blocks)
        self._places = list(_places(network))
        wrappers = [module for module in bridge.original_model.modules() if isinstance(module, GeneralizedComponent)]
        self._owners = {
            point: own for own in wrappers for point in own._modules.values() if isinstance(point, HookPoint)
        }
        named = (
            (layer, block.submodules.get(name))
            for layer, block in enumerate(self._blocks)
            for name in ("attn", "self_attn")
        )
        self._attentions = {layer: wrapper for layer, wrapper in named if _inner(wrapper) is not None}
        self._configs = list(
            {
                id(own): own for m in network.modules() if hasattr(own := vars(m).get("config"), "_attn_implementation")
            }.values()
        )
        self._needed: Counter[Module] = Counter()
        self._always = {bridge.unembed}
        for _, _, wrapper in self._places:
            self._always |= (
                set(wrapper.modules()) if wrapper not in self._blocks and _has_own_weights(wrapper) else set()
            )
        self._joint = any(
            own in self._always or isinstance(own._modules.get("hook_q"), HookPoint)
            for own in self._attentions.values()
        )
        self.attention: Attention | None = None
        """Ours, if it stands in for TransformerLens's."""
        self.is_fused = False

    def choose(self, n_heads: int, own_attention: bool) -> None:
        layers = {_inner(wrapper): layer for layer, wrapper in self._attentions.items()}
        self.attention = Attention(layers, n_heads) if own_attention and not self._joint else None
        # Older models have their attention written out, and call no function that could be ours.
        forwards = (inspect.unwrap(type(module).forward) for module in layers)
        self.is_fused = bool(self.attention) and all(
            "ALL_ATTENTION_FUNCTIONS" in own.__code__.co_names for own in forwards
        )

    @contextmanager
    def needing(self, point: HookPoint, layer: int) -> Iterator[None]:
        """Keep in place the wrappers that make a hook point fire."""
        block = self._blocks[layer]
        owner = self._owners.get(point)
        kept = (
            [owner]
            if owner is not None and type(block).__name__ in _PLAIN_BLOCKS and _inner(owner) is not None
            else [*block.modules(), *([] if owner is None else [owner])]
        )
        self._needed.update(kept)
        try:
            yield
        finally:
            self._needed.subtract(kept)

    @contextmanager
    def firing_their_points(self) -> Iterator[None]:
        """Call TransformerLens's points for the scores and the pattern from our attention, where they take effect."""
        assert self.attention is not None
        with ExitStack() as stack:
            for layer, wrapper in self._attentions.items():
                stack.enter_context(self.attention.editing("attn_scores", layer, wrapper.hook_attn_scores))
                stack.enter_context(self.attention.editing("pattern", layer, wrapper.hook_pattern))
            yield

    @contextmanager
    def applied(self, bare: bool) -> Iterator[None]:
        """Our attention takes over if it is in use, and with `bare` the wrappers that are not needed step aside."""
        attention = self.attention
        forwards = {}
        theirs = set() if attention else {part for own in self._attentions.values() for part in own.modules()}
        idle = [p for p in self._places if bare and not (self._needed[p[2]] or p[2] in self._always or p[2] in theirs)]
        for layer, wrapper in self._attentions.items() if attention else ():
            assert attention is not None
            forwards[wrapper] = partial(_straight_through, wrapper)
            if not self.is_fused and attention.is_watched(layer):
                forwards[_inner(wrapper)] = partial(attention.intercepting, layer, _inner(wrapper).forward)
        with ExitStack() as stack:
            stack.enter_context(replaced_forwards(forwards))
            if attention and self.is_fused:
                stack.enter_context(attention.serving(self._configs))
            try:
                for siblings, name, wrapper in idle:
                    siblings[name] = wrapper._modules["_original_component"]
                yield
            finally:
                for siblings, name, wrapper in idle:
                    siblings[name] = wrapper


def _straight_through(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    output = wrapper.original_component(*args, **kwargs)
    return (wrapper.hook_out(output[0]), *output[1:])
