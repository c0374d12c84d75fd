"""Our attention function, which `transformers` models call in place of theirs during our passes.

Building the attention weights is slow, so each layer takes the first of these ways that it can:

1. With no mask at all, torch's fused causal kernel.
2. With masks that only add to the scores, the fused kernel with those masks. A `mask` knockout is such a mask.
3. Otherwise the scores and weights are built. That is needed for a `zero` knockout, for a hook or a read at the scores
   or the weights, and for a model with attention sinks or a soft cap.

Older models have their attention written out, and call no such function. There the edits go around the softmax.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

Edit = Callable[[Tensor], Tensor | None]
"""Takes a site's tensor, and returns the tensor to go on with, or None to keep it."""

IMPLEMENTATION = "anchor_lens"
_FEW_QUERIES = 64
_SOFTMAXES = (torch.nn.functional.softmax, torch.softmax, Tensor.softmax)
_serving: ContextVar["Attention"] = ContextVar("attention")


@dataclass
class Masks:
    """The masks of one or more layers, each shaped [pack, #head, query, key]."""

    added: Tensor | None = None
    """What is added to the scores."""
    factors: Tensor | None = None
    """What the weights are multiplied by."""
    is_complete: bool = False
    """Whether `added` is all the masking there is. If not, the mask that the model made applies too."""
    _prepared: dict[tuple[object, ...], tuple[Tensor, Tensor | None]] = field(default_factory=dict)

    def prepared(
        self, models_mask: Tensor | None, query: Tensor, n_keys: int, group_size: int
    ) -> tuple[Tensor, Tensor | None]:
        """Return `added` and `factors` with the query's device and dtype, and with its heads in groups.

        The result is kept, so that layers which share these masks do this work once.
        """
        key = (None if self.is_complete else id(models_mask), query.device, query.dtype, group_size)
        if key not in self._prepared:
            if self.added is None:
                added = _additive(models_mask, query, n_keys)
            elif self.is_complete:
                added = self.added.to(query)
            else:
                added = _additive(models_mask, query, n_keys) + self.added.to(query)
            factors = None if self.factors is None else _in_groups(self.factors.to(query), group_size)
            self._prepared[key] = (_in_groups(added, group_size), factors)
        return self._prepared[key]


def _additive(models_mask: Tensor | None, query: Tensor, n_keys: int) -> Tensor:
    """The model's mask as numbers to add. `transformers` gives None for a plain causal mask."""
    n_queries = query.shape[2]
    if models_mask is None:
        everything = torch.ones(1, 1, n_queries, n_keys, dtype=torch.bool, device=query.device)
        models_mask = everything.tril(n_keys - n_queries)
    if models_mask.dtype == torch.bool:
        models_mask = torch.where(models_mask, 0, torch.finfo(query.dtype).min)
    return models_mask.to(query)


def _in_groups(mask: Tensor, group_size: int) -> Tensor:
    """Lay the query heads that share a key head end to end, so that the keys need not be copied for each."""
    n_packs, n_heads, n_queries, n_keys = mask.shape
    if n_heads > 1:
        return mask.reshape(n_packs, -1, group_size * n_queries, n_keys)
    return mask.repeat(1, 1, group_size, 1) if group_size > 1 else mask


class Attention:
    """The masks and edits of each layer's attention, for one call of the model."""

    def __init__(self, layer_of_module: Mapping[torch.nn.Module, int], n_heads: int) -> None:
        self.layer_of_module = layer_of_module
        self.masks: dict[int, Masks] = {}
        self._n_heads = n_heads
        self._edits: defaultdict[tuple[str, int], list[Edit]] = defaultdict(list)

    def add_edit(self, site: str, layer: int, edit: Edit) -> None:
        self._edits[site, layer].append(edit)

    def has_edits(self, layer: int) -> bool:
        return bool(self._edits["attn_scores", layer] or self._edits["pattern", layer])

    def edited(self, site: str, layer: int, x: Tensor) -> Tensor:
        for edit in self._edits[site, layer]:
            changed = edit(x)
            if changed is not None:
                x = changed
        return x

    @contextmanager
    def serving(self, configs: Sequence[Any]) -> Iterator[None]:
        """Make the modules with these `transformers` configurations call our attention function."""
        implementations = [config._attn_implementation for config in configs]
        token = _serving.set(self)
        try:
            for config in configs:
                config._attn_implementation_internal = IMPLEMENTATION
            yield
        finally:
            _serving.reset(token)
            for config, implementation in zip(configs, implementations, strict=True):
                config._attn_implementation_internal = implementation

    def around_softmax(self, layer: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run the `forward` of a module whose attention is written out, with the edits before and after its softmax."""

        def edited_softmax(softmax: Callable[..., Tensor], scores: Tensor, *more: Any, **options: Any) -> Tensor:
            by_head = self.edited("attn_scores", layer, scores.view(-1, self._n_heads, *scores.shape[-2:]))
            return self.edited("pattern", layer, softmax(by_head, *more, **options)).view(scores.shape)

        with _ReplacedSoftmax(edited_softmax):
            return forward(*args, **kwargs)


class _ReplacedSoftmax(TorchFunctionMode):
    def __init__(self, replacement: Callable[..., Tensor]) -> None:
        super().__init__()
        self._replacement = replacement

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _SOFTMAXES:
            return self._replacement(func, *args, **kwargs or {})
        return func(*args, **kwargs or {})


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
    """The function that `transformers` calls, with its names for the arguments. `s_aux` holds the attention sinks."""
    attention = _serving.get()
    layer = attention.layer_of_module[module]
    masks = attention.masks.get(layer) or Masks()
    n_packs, n_heads, n_queries, width = query.shape
    n_keys = key.shape[2]
    group_size = n_heads // key.shape[1]
    scale = scaling or width**-0.5
    needs_weights = masks.factors is not None or softcap or s_aux is not None or attention.has_edits(layer)

    if not needs_weights and attention_mask is None and masks.added is None:
        mixed = scaled_dot_product_attention(
            query, key, value, is_causal=n_queries > 1, scale=scale, enable_gqa=group_size > 1
        )
    elif not needs_weights and query.is_cpu and n_queries > _FEW_QUERIES:
        # Leaving the groups to the kernel spares copying a large mask. A GPU has no fast kernel that does so.
        added, _factors = masks.prepared(attention_mask, query, n_keys, group_size=1)
        mixed = scaled_dot_product_attention(query, key, value, added, scale=scale, enable_gqa=group_size > 1)
    elif not needs_weights:
        added, _factors = masks.prepared(attention_mask, query, n_keys, group_size)
        grouped_query = query.reshape(n_packs, -1, group_size * n_queries, width)
        mixed = scaled_dot_product_attention(grouped_query, key, value, added, scale=scale)
    else:
        by_head = (n_packs, n_heads, n_queries, n_keys)
        by_group = (n_packs, -1, group_size * n_queries, n_keys)
        query = query.float()  # the fused kernels also do their sums in float32
        added, factors = masks.prepared(attention_mask, query, n_keys, group_size)
        products = query.reshape(n_packs, -1, group_size * n_queries, width) @ key.float().transpose(2, 3)
        if softcap:
            scores = softcap * (products * (scale / softcap)).tanh() + added
        else:
            scores = torch.add(added, products, alpha=scale)
        del products  # as large as the weights
        weights = _softmax(attention.edited("attn_scores", layer, scores.view(by_head)), s_aux)
        if factors is not None:
            weights = (weights.reshape(by_group) * factors).view(by_head)
        weights = attention.edited("pattern", layer, weights)
        mixed = (weights.reshape(by_group) @ value.float()).to(value.dtype)
    return mixed.reshape(n_packs, n_heads, n_queries, -1).transpose(1, 2).contiguous(), None


def _softmax(
    scores: Float[Tensor, "pack head query key"], sinks: Tensor | None
) -> Float[Tensor, "pack head query key"]:
    """A head's sink takes its share of the weight, and has no value to give."""
    if sinks is None:
        return scores.softmax(dim=-1)
    n_packs, _, n_queries, _ = scores.shape
    sink_scores = sinks.view(1, -1, 1, 1).expand(n_packs, -1, n_queries, 1)
    return torch.cat([scores, sink_scores], dim=-1).softmax(dim=-1)[..., :-1]


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
