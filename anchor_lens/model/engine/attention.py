"""Our own attention function, which `transformers` models call during our passes.

It builds the weights only in a layer where something needs them, and takes the built-in cuts as ready-made masks.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

Edit = Callable[[Tensor], Tensor | None]
IMPLEMENTATION = "anchor_lens"
_FEW_QUERIES = 64
_SOFTMAXES = (torch.nn.functional.softmax, torch.softmax, Tensor.softmax)
_current: ContextVar["Attention"] = ContextVar("attention")


@dataclass
class Masks:
    """What one or more layers add to their scores and multiply their weights by, each [pack, #head, query, key]."""

    added: Tensor | None = None
    factors: Tensor | None = None
    complete: bool = False
    """Whether `added` is all the masking there is. If not, the model's own mask applies too."""
    _ready: dict[tuple[object, ...], tuple[Tensor, Tensor | None]] = field(default_factory=dict)

    def grouped(self, own: Tensor | None, like: Tensor, n_keys: int, groups: int) -> tuple[Tensor, Tensor | None]:
        """Both masks where `like` is, with the query heads that share a key head laid end to end. Made once a pass."""
        key = (self.complete or id(own), like.device, like.dtype, groups)
        if key not in self._ready:
            added = _additive(own, like, n_keys) if not self.complete else 0
            added = added + self.added.to(like) if self.added is not None else added
            assert isinstance(added, Tensor)
            self._ready[key] = (
                _group(added, groups),
                None if self.factors is None else _group(self.factors.to(like), groups),
            )
        return self._ready[key]


def _additive(mask: Tensor | None, like: Tensor, n_keys: int) -> Tensor:
    if mask is None:
        mask = torch.ones(1, 1, like.shape[2], n_keys, dtype=torch.bool, device=like.device).tril(
            n_keys - like.shape[2]
        )
    return torch.where(mask, 0, torch.finfo(like.dtype).min).to(like) if mask.dtype == torch.bool else mask.to(like)


def _group(mask: Tensor, groups: int) -> Tensor:
    if mask.shape[1] == 1:
        return mask.repeat(1, 1, groups, 1) if groups > 1 else mask
    return mask.reshape(len(mask), -1, groups * mask.shape[2], mask.shape[3])


class Attention:
    """What is to happen in each layer's attention during the present pass."""

    def __init__(self, layers: Mapping[torch.nn.Module, int], n_heads: int) -> None:
        self.layers = layers
        self._n_heads = n_heads
        self.edits: defaultdict[tuple[str, int], list[Edit]] = defaultdict(list)
        self.masks: dict[int, Masks] = {}

    @contextmanager
    def editing(self, site: str, layer: int, edit: Edit) -> Iterator[None]:
        self.edits[site, layer].append(edit)
        try:
            yield
        finally:
            self.edits[site, layer].remove(edit)

    @contextmanager
    def masked(self, masks: dict[int, Masks]) -> Iterator[None]:
        self.masks = masks
        try:
            yield
        finally:
            self.masks = {}

    @contextmanager
    def serving(self, configs: list[Any]) -> Iterator[None]:
        before = [config._attn_implementation for config in configs]
        token = _current.set(self)
        try:
            for config in configs:
                config._attn_implementation_internal = IMPLEMENTATION
            yield
        finally:
            _current.reset(token)
            for config, own in zip(configs, before, strict=True):
                config._attn_implementation_internal = own

    def is_watched(self, layer: int) -> bool:
        return bool(self.edits["attn_scores", layer] or self.edits["pattern", layer])

    def edited(self, site: str, layer: int, x: Tensor) -> Tensor:
        for edit in self.edits[site, layer]:
            changed = edit(x)
            x = x if changed is None else changed
        return x

    def intercepting(self, layer: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run attention that is written out in the model, with the edits placed around its softmax."""

        def around(softmax: Callable[..., Tensor], scores: Tensor, *more: Any, **options: Any) -> Tensor:
            by_head = self.edited("attn_scores", layer, scores.view(-1, self._n_heads, *scores.shape[-2:]))
            return self.edited("pattern", layer, softmax(by_head, *more, **options)).view(scores.shape)

        with _AroundSoftmax(around):
            return forward(*args, **kwargs)


class _AroundSoftmax(TorchFunctionMode):
    def __init__(self, around: Callable[..., Tensor]) -> None:
        super().__init__()
        self._around = around

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._around(func, *args, **kwargs or {}) if func in _SOFTMAXES else func(*args, **kwargs or {})


def _attend(
    module: torch.nn.Module,
    query: Float[Tensor, "pack head query width"],
    key: Float[Tensor, "pack key_head key width"],
    value: Float[Tensor, "pack key_head key value_width"],
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Float[Tensor, "pack query head value_width"], None]:
    state = _current.get()
    layer = state.layers[module]
    masks = state.masks.get(layer) or Masks()
    (packs, heads, queries, width) = query.shape
    scale = scaling or width**-0.5
    groups = heads // key.shape[1]
    n_keys = key.shape[2]
    fused = torch.nn.functional.scaled_dot_product_attention

    if masks.factors is not None or softcap or s_aux is not None or state.is_watched(layer):
        # In float32, as the fused kernels do their sums.
        added, factors = masks.grouped(attention_mask, exact := query.float(), n_keys, groups)
        scores = exact.reshape(packs, -1, groups * queries, width) @ key.float().transpose(2, 3)
        scores = (
            torch.add(added, scores, alpha=scale)
            if not softcap
            else softcap * (scores * (scale / softcap)).tanh() + added
        )
        scores = state.edited("attn_scores", layer, scores.view(packs, heads, queries, n_keys))
        if s_aux is None:
            weights = scores.softmax(dim=-1)
        else:  # a sink takes its share of the weight, and gives nothing back
            sinks = s_aux.view(1, -1, 1, 1).expand(packs, -1, queries, 1)
            weights = torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]
        weights = weights.reshape(packs, -1, groups * queries, n_keys)
        weights = state.edited("pattern", layer, (weights if factors is None else weights * factors).view(scores.shape))
        mixed = (weights.reshape(packs, -1, groups * queries, n_keys) @ value.float()).to(value.dtype)
    elif attention_mask is None and masks.added is None:
        mixed = fused(query, key, value, is_causal=queries > 1, scale=scale, enable_gqa=groups > 1)
    elif query.is_cpu and queries > _FEW_QUERIES:
        # This spares copying a large mask, but a GPU has no fast kernel for it.
        mixed = fused(
            query, key, value, masks.grouped(attention_mask, query, n_keys, 1)[0], scale=scale, enable_gqa=groups > 1
        )
    else:
        added, _factors = masks.grouped(attention_mask, query, n_keys, groups)
        mixed = fused(query.reshape(packs, -1, groups * queries, width), key, value, added, scale=scale)
    return mixed.reshape(packs, heads, queries, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
