"""The sizes of a model that decide what a job costs, from its configuration alone. No weight is fetched."""

from dataclasses import dataclass
from typing import Any

from transformers import AutoConfig

from anchor_lens.errors import AnchorLensError, first_cause
from anchor_lens.model.loading import skeleton_of
from anchor_lens.model.source import ModelSource


@dataclass(frozen=True)
class Dimensions:
    n_layers: int
    n_heads: int
    n_key_heads: int
    d_head: int
    d_model: int
    d_mlp: int
    n_weights: int
    n_working_weights: int
    """Those in the layers that each token is multiplied by. Of a mixture of experts, only the chosen ones count."""
    n_unembedding_weights: int
    context_length: int | None
    is_quantised: bool

    def width_of(self, site: str) -> int:
        if site in ("q", "z"):
            return self.n_heads * self.d_head
        if site in ("k", "v"):
            return self.n_key_heads * self.d_head
        return self.d_mlp if site == "mlp_post" else self.d_model


def read_dimensions(source: ModelSource, trust_remote_code: bool) -> Dimensions:
    """An adapter has the dimensions of its base."""
    source = source.base or source
    try:
        whole_config = AutoConfig.from_pretrained(
            source.name, revision=source.commit, trust_remote_code=trust_remote_code
        )
        skeleton = skeleton_of(whole_config, trust_remote_code)
    except Exception as error:  # each architecture fails in its own way
        raise AnchorLensError(f"The configuration of {source.name} could not be read: {first_cause(error)}.") from error
    config: Any = whole_config.get_text_config()
    n_heads = config.num_attention_heads
    n_experts = _first_of(config, "num_local_experts", "num_experts", "n_routed_experts") or 1
    share_of_experts = (_first_of(config, "num_experts_per_tok") or 1) / n_experts
    n_working_weights = 0.0
    for name, weight in skeleton.get_decoder().named_parameters():
        if weight.ndim > 1 and not any(part in name for part in ("embed", "wte", "wpe")):
            n_working_weights += weight.numel() * (share_of_experts if ".experts." in name else 1)
    return Dimensions(
        n_layers=config.num_hidden_layers,
        n_heads=n_heads,
        n_key_heads=_first_of(config, "num_key_value_heads") or n_heads,
        d_head=_first_of(config, "head_dim") or config.hidden_size // n_heads,
        d_model=config.hidden_size,
        d_mlp=_first_of(config, "intermediate_size", "n_inner") or 4 * config.hidden_size,
        n_weights=skeleton.num_parameters(),
        n_working_weights=round(n_working_weights),
        n_unembedding_weights=config.vocab_size * config.hidden_size,
        context_length=_first_of(config, "max_position_embeddings"),
        is_quantised=bool(getattr(whole_config, "quantization_config", None)),
    )


def _first_of(config: Any, *names: str) -> int | None:
    """Families name one size differently. A size that is given for each layer counts by its largest."""
    value = next(filter(None, (getattr(config, name, None) for name in names)), None)
    return max(value) if isinstance(value, list) else value
