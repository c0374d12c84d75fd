"""One interface to TransformerLens's two classes of model: a model's sizes, its hook points and its forward pass.

An adapter holds facts about the model, and no state of a pass. How the model is to run is an argument, the `Route`.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens.hook_points import HookPoint
from transformers import GenerationConfig

from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import ATTENTION_SITES, SITES
from anchor_lens.model.engine.arithmetic import full_precision, without_cudnn_attention
from anchor_lens.model.engine.attention import Attention
from anchor_lens.model.engine.unwrapping import Unwrapping
from anchor_lens.model.memory import free_bytes
from anchor_lens.model.quantisation import four_bit_layers, refuse_eight_bits
from anchor_lens.model.source import refuse_unless_decoder

_MIXER_NAMES = ("linear_attn", "conv", "mamba", "mixer")


@dataclass(frozen=True)
class Route:
    """A way to call a model. The default is TransformerLens's own, which is the slowest."""

    is_unwrapped: bool = False
    """Whether the wrappers that a call does not need are set aside."""
    has_our_attention: bool = False
    """Whether our attention stands in for TransformerLens's."""


AS_GIVEN = Route()


class Adapter(ABC):
    takes_masks = False
    """Whether `forward` accepts position ids, a 4-D mask and a cache."""
    calls_attention_function = False
    """Whether the model's attention is a function that ours can replace. Only then can a cut be taken as a mask."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.n_layers: int = model.cfg.n_layers
        self.n_heads: int = model.cfg.n_heads
        self.n_key_heads: int = getattr(model.cfg, "n_key_value_heads", None) or self.n_heads
        self.d_model: int = model.cfg.d_model
        self.context_length: int = model.cfg.n_ctx
        self.reuse_limit: int = self.context_length
        """In a longer sequence, a token's activations depend on the sequence's length, so they cannot be reused."""
        self.windows: dict[int, int] = {}
        """The sliding window of each layer that has one."""
        self.mixers: dict[int, list[torch.nn.Module]] = {}
        """By layer, a hybrid model's recurrent or convolutional module and the wrapper around that module."""
        self.pass_tokens = 2048 if self.device.type == "cuda" else 768
        """How many tokens a pass aims for. Fewer leave a GPU waiting for Python."""
        self.has_experts = any("expert" in name for name, _ in self.network.named_parameters())
        self.linears = [module for module in self.network.modules() if type(module) is torch.nn.Linear]
        self.hook_points: dict[str, HookPoint] = dict(model.hook_dict)
        self._compute_dtypes = {layer.compute_dtype for layer in four_bit_layers(self.network) if layer.compute_dtype}

    @property
    @abstractmethod
    def network(self) -> torch.nn.Module:
        """The module that owns the weights."""

    @property
    def device(self) -> torch.device:
        """Where inputs go. Offloaded weights rest on the meta device and run on the processor."""
        device = next(self.network.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> torch.dtype:
        return next(weight.dtype for weight in self.network.parameters() if weight.is_floating_point())

    @property
    def coarsest_dtype(self) -> torch.dtype:
        """The precision that decides how results are rounded. A 4-bit layer may compute in less than the others."""
        return min([self.dtype, *self._compute_dtypes], key=lambda dtype: dtype.itemsize)

    @property
    def is_half_precision(self) -> bool:
        return self.coarsest_dtype.itemsize < 4

    @property
    def has_processed_weights(self) -> bool:
        """Whether TransformerLens has folded or centred the weights, which only its wrappers can then run."""
        return any(vars(self.model).get(flag) for flag in ("compatibility_mode", "_weights_processed"))

    # Calling the model

    def faster_routes(self) -> list[Route]:
        """The routes to try in place of `AS_GIVEN`, the fastest first."""
        return []

    def new_attention(self, route: Route) -> Attention | None:
        """The state of our attention for one call, or None if the route does not use our attention."""
        return None

    @abstractmethod
    def forward(
        self,
        ids: Int[Tensor, "batch pos"],
        *,
        route: Route,
        attention: Attention | None,
        points: Sequence[tuple[HookPoint, int]],
        **inputs: Any,
    ) -> Float[Tensor, "_batch _pos vocab"]:
        """Compute the logits. `points` are the hook points that must fire, each with its layer."""

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch off dropout, reduced precision and cuDNN's attention, and afterwards leave them as they were."""
        in_training = []
        if self.network.training:
            in_training = [module for module in self.network.modules() if module.training]
        try:
            for module in in_training:
                module.training = False
            with full_precision(self.device), without_cudnn_attention():
                yield
        finally:
            for module in in_training:
                module.training = True

    # Sites

    def has_site(self, site: str, layer: int) -> bool:
        return f"blocks.{layer}.{SITES[site]}" in self.hook_points

    def point(self, site: str, layer: int) -> HookPoint:
        if not self.has_site(site, layer):
            raise AnchorLensError(f"This model has no site {site!r} in layer {layer}.")
        return self.hook_points[f"blocks.{layer}.{SITES[site]}"]

    def named_points(self, selector: str | Callable[[str], bool]) -> list[HookPoint]:
        """Return the hook points that a TransformerLens name or filter selects. A point with two names comes once."""
        names = [selector] if isinstance(selector, str) else list(filter(selector, self.hook_points))
        if not names or names[0] not in self.hook_points:
            raise AnchorLensError(f"This model has no hook point matching {selector!r}.")
        return list(dict.fromkeys(self.hook_points[name] for name in names))

    def layers_with(self, site: str, layers: Iterable[int]) -> list[int]:
        """Return the layers that have this site. A hybrid model's recurrent layers have no attention sites."""
        if site not in ATTENTION_SITES:
            return list(layers)
        return [layer for layer in layers if layer not in self.mixers or self.has_site(site, layer)]

    def needs_edit_in_place(self, site: str) -> bool:
        """Whether the model would ignore, in part, a new tensor from a hook at this site."""
        return False

    # Tokens and logits

    def end_tokens(self) -> set[int]:
        tokens: set[int] = set()
        for configuration in self._configurations():
            named = getattr(configuration, "eos_token_id", None)
            tokens.update([named] if isinstance(named, int) else named or [])
        return tokens

    @abstractmethod
    def _configurations(self) -> list[object]:
        """The `transformers` configurations that may name end tokens."""

    def stated_logit_scale(self) -> float:
        """The factor by which the model's family multiplies its logits."""
        return 1.0

    def logit_cap(self) -> float:
        """The size to which logits are squeezed, or 0."""
        return max(0.0, float(getattr(self.model.cfg, "output_logits_soft_cap", None) or 0))

    def unembed(self, stream: Float[Tensor, "batch pos d_model"], scale: float) -> Float[Tensor, "batch pos vocab"]:
        """Compute the logits that the model would give if this were its last residual stream."""
        with torch.no_grad(), self.evaluating():
            normed = self.model.ln_final(self._moved_to(self.model.ln_final, stream))
        return self.logits_from(normed, scale)

    def logits_from(self, normed: Float[Tensor, "batch pos d_model"], scale: float) -> Float[Tensor, "batch pos vocab"]:
        """Compute the logits from the output of the final norm."""
        with torch.no_grad(), self.evaluating():
            logits: Tensor = self.model.unembed(self._moved_to(self.model.unembed, normed))
            if scale != 1:
                logits = logits * scale
            cap = self.logit_cap()
            if cap:
                logits = cap * torch.tanh(logits / cap)
        return logits.float()

    def _moved_to(self, module: torch.nn.Module, x: Tensor) -> Tensor:
        """`x` on the device of a module's weights. A split model with tied embeddings has its head on the first."""
        weight = next(module.parameters(), None)
        device = self.device if weight is None or weight.is_meta else weight.device
        return x.to(device, self.dtype)

    # Memory

    @property
    def cache_bytes_per_layer(self) -> int:
        """The size of one token's keys and values in one layer."""
        return int(2 * self.n_key_heads * self.model.cfg.d_head * self.dtype.itemsize)

    def cache_room(self) -> int:
        """How many tokens' keys and values fit in the free memory of the device that has the least to spare."""
        layers_on = Counter(next(block.parameters()).device for block in self.model.blocks)
        return min(
            free_bytes(device) // (self.cache_bytes_per_layer * n_layers) for device, n_layers in layers_on.items()
        )


class BridgeAdapter(Adapter):
    """A `TransformerBridge`, which is a `transformers` model with wrappers around its modules."""

    takes_masks = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._config = model.original_model.config.get_text_config()
        self.context_length = max(self.context_length, _length_under_yarn(self._config))
        self.reuse_limit = min([self.context_length, *_reuse_limits(self._config)])
        self.windows = _sliding_windows(self._config, self.n_layers)
        # Some families call their attention `self_attn`.
        renamed = {name.replace(".self_attn.", ".attn."): point for name, point in self.hook_points.items()}
        self.hook_points = renamed | self.hook_points
        for layer, block in enumerate(model.blocks):
            for mixer in filter(None, map(block.original_component._modules.get, _MIXER_NAMES)):
                self.mixers[layer] = [mixer, getattr(mixer, "original_component", mixer)]
        self._unwrapping = Unwrapping(model)
        self.calls_attention_function = self._unwrapping.calls_attention_function

    @property
    def network(self) -> torch.nn.Module:
        network: torch.nn.Module = self.model.original_model
        return network

    def faster_routes(self) -> list[Route]:
        if self.has_processed_weights:
            return []
        if self._unwrapping.allows_our_attention:
            return [Route(is_unwrapped=True, has_our_attention=True), Route(is_unwrapped=True)]
        return [Route(is_unwrapped=True)]

    def new_attention(self, route: Route) -> Attention | None:
        if not route.has_our_attention:
            return None
        return self._unwrapping.new_attention(self.n_heads, fires_hook_points=not route.is_unwrapped)

    def forward(
        self,
        ids: Int[Tensor, "batch pos"],
        *,
        route: Route,
        attention: Attention | None,
        points: Sequence[tuple[HookPoint, int]],
        **inputs: Any,
    ) -> Float[Tensor, "_batch _pos vocab"]:
        # The bridge would ask every layer to keep its attention weights, which nothing here reads.
        inputs = {"use_cache": False, "output_attentions": False, **inputs}
        needed = self._unwrapping.wrappers_for(points) if route.is_unwrapped else None
        with self._unwrapping.applied(needed, attention):
            if route.is_unwrapped:
                logits: Tensor = self.network(input_ids=ids, **inputs).logits
            else:
                logits = self.model(ids, return_type="logits", **inputs)
        return logits

    def point(self, site: str, layer: int) -> HookPoint:
        # Gemma 3n carries several streams side by side, and only their merger at the end decides the logits.
        if (site, layer) == ("resid_post", self.n_layers - 1) and hasattr(self._config, "altup_num_inputs"):
            merged: HookPoint = self.model.ln_final.hook_in
            return merged
        return super().point(site, layer)

    def needs_edit_in_place(self, site: str) -> bool:
        # The bridge's resid_mid is the norm's input. A new tensor would reach the MLP but not the skip connection.
        return site == "resid_mid"

    def _configurations(self) -> list[object]:
        return [self.network.config, getattr(self.network, "generation_config", None)]

    def stated_logit_scale(self) -> float:
        factors = [getattr(self._config, name, None) or 1 for name in ("logit_scale", "lm_head_multiplier")]
        divisor = getattr(self._config, "logits_scaling", None) or 1
        return float(math.prod(factors) / divisor)

    def logit_cap(self) -> float:
        return float(getattr(self._config, "final_logit_softcapping", None) or super().logit_cap())


def _length_under_yarn(config: Any) -> int:
    """The context that YaRN stretches a model to, or 0. Many configurations state only the length before that."""
    rope = getattr(config, "rope_parameters", None) or {}
    by_kind_of_layer = [inner for inner in rope.values() if isinstance(inner, dict)]
    lengths = [
        (settings.get("factor") or 1) * settings.get("original_max_position_embeddings", config.max_position_embeddings)
        for settings in (rope, *by_kind_of_layer)
        if settings.get("rope_type") == "yarn"
    ]
    return int(max(lengths, default=0))


def _reuse_limits(config: Any) -> Iterator[int]:
    """The lengths past which the model treats positions in a way that packed tokens do not reproduce."""
    if getattr(config, "attention_chunk_size", None):
        yield config.attention_chunk_size
    if getattr(config, "attn_temperature_tuning", False):
        yield config.floor_scale - 1
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" or rope.get("llama_4_scaling_beta"):
        yield rope["original_max_position_embeddings"]


def _sliding_windows(config: Any, n_layers: int) -> dict[int, int]:
    window = getattr(config, "sliding_window", None)
    if not window:
        return {}
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * n_layers
    return {layer: window for layer, kind in enumerate(kinds) if kind == "sliding_attention"}


class HookedAdapter(Adapter):
    """TransformerLens 3's `HookedTransformer`, which builds its own masks and positions."""

    @property
    def network(self) -> torch.nn.Module:
        network: torch.nn.Module = self.model
        return network

    def forward(
        self,
        ids: Int[Tensor, "batch pos"],
        *,
        route: Route,
        attention: Attention | None,
        points: Sequence[tuple[HookPoint, int]],
        **inputs: Any,
    ) -> Float[Tensor, "_batch _pos vocab"]:
        # Without this mask, the model would hide any real token that is also the pad token.
        logits: Tensor = self.model(ids, return_type="logits", attention_mask=torch.ones_like(ids))
        return logits

    def _configurations(self) -> list[object]:
        # The model keeps no configuration, but loading it left its generation settings in the local cache.
        with suppress(OSError, ValueError):
            return [GenerationConfig.from_pretrained(self.model.cfg.tokenizer_name or "", local_files_only=True)]
        return []


def adapt(model: Any) -> Adapter:
    if hasattr(model, "original_model") and hasattr(model, "hook_dict"):
        refuse_unless_decoder(model.cfg.model_name, model.original_model.config.to_dict())
        refuse_eight_bits(model.cfg.model_name, model.original_model.config.to_dict())
        return BridgeAdapter(model)
    if any(kind.__name__ == "HookedTransformer" for kind in type(model).__mro__):
        return HookedAdapter(model)
    raise AnchorLensError(
        f"Lens wraps a transformers, PEFT or TransformerLens model, not a {type(model).__name__}; "
        "use Lens.load for a model's name or folder."
    )
