"""One face for TransformerLens's two model classes."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformer_lens.hook_points import HookPoint
from transformers import GenerationConfig

from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import ATTENTION_SITES, SITES
from anchor_lens.model.engine.arithmetic import Products, full_precision, replaced_forwards
from anchor_lens.model.engine.attention import Attention, Edit
from anchor_lens.model.engine.unwrapping import Unwrapping
from anchor_lens.model.memory import free_bytes
from anchor_lens.model.quantisation import four_bit_layers, refuse_eight_bits
from anchor_lens.model.source import refuse_unless_decoder

_MIXERS = ("linear_attn", "conv", "mamba", "mixer")
_CACHE_SHARE = 0.25
_LIBRARIES = ("transformer_lens.", "transformers.", "accelerate.", "peft.")


class Adapter(ABC):
    """What the engine needs from a model: its sizes, its hook points and a forward pass."""

    takes_masks = False
    """Whether `forward` accepts position ids, a 4-D mask and a cache."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.n_layers: int = model.cfg.n_layers
        self.n_heads: int = model.cfg.n_heads
        self.d_model: int = model.cfg.d_model
        self.context_length: int = model.cfg.n_ctx
        self.reuse_limit = self.context_length
        """Beyond this length, a token's activations depend on how long the sequence is."""
        self.windows: dict[int, int] = {}
        """The sliding window of each layer that has one."""
        self.window_checked = False
        self.pass_tokens = 2048 if self.device.type == "cuda" else 768
        """How many tokens a pass aims for. Fewer leave a GPU waiting for Python."""
        self.token_axes: dict[tuple[str, int], int | None] = {}
        """For each site and layer, the axis on which the self-check found the positions, or None if on none."""
        self.skips_blocks = False
        """Whether the self-check found that a pass can start at a later block."""
        self.cut_problem: str | None = None
        """Why attention cannot be cut or read, if the self-check found that."""
        self.bridge_cuts = True
        """Whether TransformerLens's own hook points in attention take effect. If not, ours serve beside its hooks."""
        self.mixers: dict[int, list[torch.nn.Module]] = {}
        """By layer, a recurrent or convolutional module that mixes tokens beside attention, and its wrapper."""
        self.logit_scale: float | None = None
        """The factor on the unembedding's output, if the self-check found that this gives the model's logits."""
        self.has_experts = any("expert" in name for name, _ in self.network.named_parameters())
        self._compute_dtypes = {layer.compute_dtype for layer in four_bit_layers(self.network) if layer.compute_dtype}
        self.products = Products(self.network)
        self._points: dict[str, HookPoint] = dict(model.hook_dict)

    @property
    def attention(self) -> Attention | None:
        """Our own attention function's state, if passes go through that and so can take cuts as masks."""
        return None

    def routes(self) -> Iterator[None]:
        """Switch to the model's own way of running, then to each faster one, best first, and at last back again."""
        yield

    @contextmanager
    def with_their_hooks(self) -> Iterator[None]:
        """Run so that every one of TransformerLens's hook points fires."""
        yield

    @property
    @abstractmethod
    def network(self) -> torch.nn.Module:
        """The module that owns the weights."""

    @abstractmethod
    def forward(self, ids: Int[Tensor, "batch pos"], **inputs: Any) -> Float[Tensor, "_batch _pos vocab"]: ...

    def end_tokens(self) -> set[int]:
        found: set[int] = set()
        for settings in self._configurations():
            ids = getattr(settings, "eos_token_id", None)
            found.update([ids] if isinstance(ids, int) else ids or [])
        return found

    @abstractmethod
    def _configurations(self) -> list[object]:
        """The `transformers` configurations that may name end tokens."""

    def stated_logit_scale(self) -> float:
        """The factor by which the model's family multiplies its logits."""
        return 1.0

    def logit_cap(self) -> float:
        """The size to which logits are squeezed, or 0."""
        return max(0.0, float(getattr(self.model.cfg, "output_logits_soft_cap", None) or 0))

    def unembed(self, resid: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos vocab"]:
        """The logits that the model would give if this were its last residual stream."""
        with torch.no_grad(), self.evaluating():
            return self.logits_from(self.model.ln_final(self._beside(self.model.ln_final, resid)))

    def logits_from(self, normed: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos vocab"]:
        """The logits, given what the final norm puts out."""
        assert self.logit_scale is not None
        with torch.no_grad(), self.evaluating():
            logits: Tensor = self.model.unembed(self._beside(self.model.unembed, normed))
            if self.logit_scale != 1:
                logits = logits * self.logit_scale
            cap = self.logit_cap()
            if cap:
                logits = cap * torch.tanh(logits / cap)
        return logits.float()

    def _beside(self, module: torch.nn.Module, x: Tensor) -> Tensor:
        """`x` where a module's weights are. A split model with tied embeddings has its head on the first device."""
        weight = next(module.parameters(), None)
        return x.to(self.device if weight is None or weight.is_meta else weight.device, self.dtype)

    @property
    def dtype(self) -> torch.dtype:
        return next(p.dtype for p in self.network.parameters() if p.is_floating_point())

    @property
    def is_half_precision(self) -> bool:
        return self.coarsest_dtype.itemsize < 4

    @property
    def coarsest_dtype(self) -> torch.dtype:
        """The precision that decides how results are rounded. A 4-bit layer may compute in less than the others."""
        return min([self.dtype, *self._compute_dtypes], key=lambda dtype: dtype.itemsize)

    @property
    def device(self) -> torch.device:
        """Where inputs go. Offloaded weights rest on the meta device and run on the processor."""
        device = next(self.network.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    def cache_room(self) -> int:
        """For how many tokens' keys and values there is free memory, on the device that has the least to spare."""
        config = self.model.cfg
        heads = getattr(config, "n_key_value_heads", None) or self.n_heads
        per_layer = 2 * heads * config.d_head * self.dtype.itemsize
        places = Counter(next(block.parameters()).device for block in self.model.blocks)
        return min(free_bytes(place) // int(per_layer * n_layers) for place, n_layers in places.items())

    def shards_at_once(self, shard_tokens: int) -> int:
        """How many shards' keys and values there is room for. Together they make fewer and fuller passes."""
        # A processor gains little beyond two, and an interruption would lose more.
        most = 16 if self.device.type == "cuda" else 2
        return max(1, min(most, int(_CACHE_SHARE * self.cache_room() / shard_tokens)))

    def point(self, site: str, layer: int) -> HookPoint:
        if not self.has(site, layer):
            raise AnchorLensError(f"This model has no site {site!r} in layer {layer}.")
        return self._points[f"blocks.{layer}.{SITES[site]}"]

    def named_points(self, selector: str | Callable[[str], bool]) -> list[HookPoint]:
        """The hook points that a plain TransformerLens name or filter selects, each once."""
        names = [selector] if isinstance(selector, str) else list(filter(selector, self._points))
        if not names or names[0] not in self._points:
            raise AnchorLensError(f"This model has no hook point matching {selector!r}.")
        return list(dict.fromkeys(self._points[name] for name in names))

    def editing(self, site: str, layer: int, edit: Edit) -> AbstractContextManager[None]:
        """Show `edit` a site's tensor with positions before heads, whichever way the model keeps them."""
        axis = self.token_axes.get((site, layer), 1)
        if axis is None:
            raise AnchorLensError(f"In layer {layer} this model does not keep {site!r} as one vector for each token.")
        return attached(self.point(site, layer), partial(_positions_first, axis, edit))

    def layers_with(self, site: str, layers: Iterable[int]) -> list[int]:
        """Without those of a hybrid that have no attention, if the site lies in that."""
        return [n for n in layers if site not in ATTENTION_SITES or n not in self.mixers or self.has(site, n)]

    def has(self, site: str, layer: int) -> bool:
        return f"blocks.{layer}.{SITES[site]}" in self._points

    @contextmanager
    def starting_at(self, layer: int, stream: Float[Tensor, "batch pos d_model"]) -> Iterator[None]:
        """Pass over the earlier blocks, and give this one `stream`. The bridge's own option runs them all."""
        skipped = dict.fromkeys((block.original_component for block in self.model.blocks[:layer]), _unchanged)
        with replaced_forwards(skipped), self.editing("resid_pre", layer, stream.to):
            yield

    def carries_foreign_hooks(self) -> bool:
        """Whether the user left hooks on the model, through TransformerLens or plain PyTorch."""
        return bool(self._foreign_hook_tables())

    @contextmanager
    def without_foreign_hooks(self) -> Iterator[None]:
        """Set the user's hooks aside, so that they neither see nor sway the self-check."""
        saved = [(table, dict(table), foreign) for table, foreign in self._foreign_hook_tables()]
        try:
            for table, _, foreign in saved:
                for key in foreign:
                    del table[key]
            yield
        finally:
            for table, original, _ in saved:
                table.clear()
                table.update(original)

    def _foreign_hook_tables(self) -> list[tuple[dict[int, Any], list[int]]]:
        def foreign(module: torch.nn.Module, key: int, function: object) -> bool:
            libraries: str | tuple[str, ...] = _LIBRARIES
            if isinstance(module, HookPoint):  # it wraps all its hooks alike, also a few that the bridge wires itself
                given = (getattr(handle, "user_hook", None) for handle in module.fwd_hooks if handle.hook.id == key)
                function = next(given, None)
                libraries = "transformer_lens.model_bridge.component_setup"
            return not (getattr(getattr(function, "func", function), "__module__", None) or "").startswith(libraries)

        return [
            (table, keys)
            for module in {*self.network.modules(), *self._points.values()}
            for table in (module._forward_hooks, module._forward_pre_hooks)
            if table and (keys := [key for key, function in table.items() if foreign(module, key, function)])
        ]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch dropout and reduced precision off, and afterwards leave both as they were."""
        training = [module for module in self.network.modules() if module.training] if self.network.training else []
        try:
            for module in training:
                module.training = False
            with full_precision(self.device):
                yield
        finally:
            for module in training:
                module.training = True


def _positions_first(axis: int, edit: Edit, x: Tensor, hook: Any) -> Tensor | None:
    if axis == 1:
        return edit(x)
    edited = edit(x.transpose(1, 2))
    return None if edited is None else edited.transpose(1, 2)


def _in_place(edit: Edit, x: Tensor) -> None:
    """The bridge's resid_mid is the norm's input. A new tensor would reach the MLP but not the skip connection."""
    edited = edit(x)
    if edited is not None and edited is not x:
        x.copy_(edited)


class Finished(Exception):
    """Leaves the model once all that is wanted from it has been computed."""


def finish(x: Tensor) -> None:
    raise Finished


def _unchanged(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return hidden_states


@contextmanager
def attached(point: HookPoint, function: Callable[..., Any]) -> Iterator[None]:
    """Add one TransformerLens hook, and afterwards remove it and no other."""
    point.add_hook(function)
    handle = point.fwd_hooks[-1]
    try:
        yield
    finally:
        handle.hook.remove()
        point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]


class BridgeAdapter(Adapter):
    takes_masks = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        config = self._config = model.original_model.config.get_text_config()
        self.context_length = self.reuse_limit = max(self.context_length, _length_under_yarn(config))
        window = getattr(config, "sliding_window", None)
        if window:
            kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * self.n_layers
            self.windows = {layer: window for layer, kind in enumerate(kinds) if kind == "sliding_attention"}
        chunk = getattr(config, "attention_chunk_size", None)
        if chunk:
            self.reuse_limit = min(self.reuse_limit, chunk)
        if getattr(config, "attn_temperature_tuning", False):
            self.reuse_limit = min(self.reuse_limit, config.floor_scale - 1)
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope" or rope.get("llama_4_scaling_beta"):
            self.reuse_limit = min(self.reuse_limit, rope["original_max_position_embeddings"])
        self._points = {name.replace(".self_attn.", ".attn."): own for name, own in self._points.items()} | self._points
        for layer, block in enumerate(model.blocks):
            for mixer in filter(None, map(block.original_component._modules.get, _MIXERS)):
                self.mixers[layer] = [mixer, getattr(mixer, "original_component", mixer)]
        self._unwrapping = Unwrapping(model)
        self._is_lean = False
        self._shows_everything = False

    def stated_logit_scale(self) -> float:
        factors = [getattr(self._config, name, None) or 1 for name in ("logit_scale", "lm_head_multiplier")]
        return float(math.prod(factors) / (getattr(self._config, "logits_scaling", None) or 1))

    def logit_cap(self) -> float:
        return float(getattr(self._config, "final_logit_softcapping", None) or super().logit_cap())

    def point(self, site: str, layer: int) -> HookPoint:
        # Gemma 3n carries several streams side by side, and only their merger at the end decides the logits.
        if (site, layer) == ("resid_post", self.n_layers - 1) and hasattr(self._config, "altup_num_inputs"):
            merged: HookPoint = self.model.ln_final.hook_in
            return merged
        return super().point(site, layer)

    @property
    def attention(self) -> Attention | None:
        return self._unwrapping.attention if self._unwrapping.is_fused and self._is_ours else None

    @property
    def _is_ours(self) -> bool:
        return self._is_lean and not (self._shows_everything and self.bridge_cuts)

    def routes(self) -> Iterator[None]:
        self._is_lean = False
        route = self._unwrapping
        processed = getattr(self.model, "compatibility_mode", False) or getattr(self.model, "_weights_processed", False)
        yield
        for own_attention in () if processed else (True, False):
            self._is_lean = True
            route.choose(self.n_heads, own_attention)
            yield
        self._is_lean = False

    @contextmanager
    def with_their_hooks(self) -> Iterator[None]:
        self._shows_everything = True
        try:
            with (
                self._unwrapping.firing_their_points()
                if self._is_ours and self._unwrapping.attention
                else nullcontext()
            ):
                yield
        finally:
            self._shows_everything = False

    @property
    def network(self) -> torch.nn.Module:
        network: torch.nn.Module = self.model.original_model
        return network

    def forward(self, ids: Int[Tensor, "batch pos"], **inputs: Any) -> Float[Tensor, "_batch _pos vocab"]:
        # The bridge asks every layer to keep its attention weights, which nothing here reads.
        inputs = {"use_cache": False, "output_attentions": False, **inputs}
        with self._unwrapping.applied(bare=not self._shows_everything) if self._is_ours else nullcontext():
            if self._is_lean and not self._shows_everything:
                logits: Tensor = self.network(input_ids=ids, **inputs).logits
            else:
                logits = self.model(ids, return_type="logits", **inputs)
        return logits

    def _configurations(self) -> list[object]:
        return [self.network.config, getattr(self.network, "generation_config", None)]

    @contextmanager
    def editing(self, site: str, layer: int, edit: Edit) -> Iterator[None]:
        point = self.point(site, layer)
        ours = self._unwrapping.attention
        if site in ATTENTION_SITES and ours and self._is_ours:
            with ours.editing(site, layer, edit):
                yield
        else:
            with (
                self._unwrapping.needing(point, layer),
                super().editing(site, layer, partial(_in_place, edit) if site == "resid_mid" else edit),
            ):
                yield


def _length_under_yarn(config: Any) -> int:
    """The context that YaRN stretches a model to, or 0. Many configurations state only the length before that."""
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [rope, *(inner for inner in rope.values() if isinstance(inner, dict))]
    lengths = [
        (kind.get("factor") or 1) * kind.get("original_max_position_embeddings", config.max_position_embeddings)
        for kind in kinds
        if kind.get("rope_type") == "yarn"
    ]
    return int(max(lengths, default=0))


class HookedAdapter(Adapter):
    """TransformerLens 3's `HookedTransformer`, which builds its own masks and positions."""

    @property
    def network(self) -> torch.nn.Module:
        network: torch.nn.Module = self.model
        return network

    def forward(self, ids: Int[Tensor, "batch pos"], **inputs: Any) -> Float[Tensor, "_batch _pos vocab"]:
        # Left to itself it would hide any real token that is also the pad token.
        logits: Tensor = self.model(ids, return_type="logits", attention_mask=torch.ones_like(ids))
        return logits

    def _configurations(self) -> list[object]:
        # It keeps none of them, but loading it left its generation settings in the local cache.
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
