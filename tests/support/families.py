"""A tiny random model of each family of text generators, built from its own configuration class.

`python -m tests.support.families` writes the manual's table of them.
"""

import re
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

import anchor_lens as al
from tests.support.tiny import COMMON, save_model, train_tokenizer

MANUAL = Path(__file__).parents[2] / "docs/reference/models.md"
_TABLE = re.compile(r"(\| Batches \| Attention \| Modes \| Families \|\n.*\n)((?:\|.*\n)*)")
SMALL = {
    **COMMON,
    "pad_token_id": 0,
    "init_std": COMMON["initializer_range"],
    **dict.fromkeys(("hidden_size", "n_embd", "d_model", "word_embed_proj_dim"), 32),
    **dict.fromkeys(
        ("intermediate_size", "n_inner", "ffn_dim", "intermediate_size_mlp", "shared_intermediate_size"), 48
    ),
    **dict.fromkeys(("num_hidden_layers", "n_layer", "num_layers", "n_layers"), 4),
    **dict.fromkeys(("num_attention_heads", "n_head", "num_heads", "n_heads"), 4),
    **dict.fromkeys(("max_position_embeddings", "n_positions", "max_seq_len"), 256),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 16),
    **dict.fromkeys(("sliding_window", "window_size"), 24),
    **dict.fromkeys(("head_dim", "global_head_dim", "linear_key_head_dim", "linear_value_head_dim", "v_head_dim"), 8),
    **dict.fromkeys(("num_key_value_heads", "num_experts_per_tok", "linear_num_key_heads"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
    **dict.fromkeys(
        ("kv_lora_rank", "q_lora_rank", "qk_nope_head_dim", "hidden_size_per_layer_input", "laurel_rank"), 8
    ),
    **dict.fromkeys(("rotary_dim", "qk_rope_head_dim", "linear_num_value_heads"), 4),
    "vocab_size_per_layer_input": COMMON["vocab_size"],
}
_LATENT = {"num_key_value_heads": 4, "head_dim": 4}
_ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"] * 2}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"] * 2}
_SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}

PLAIN = """apertus arcee bloom codegen cohere cohere2 ernie4_5 exaone4 falcon gemma gemma2 glm glm4 glm4_moe gpt2
gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe hunyuan_v1_dense llama ministral ministral3 mistral mixtral mpt
nemotron olmo olmo2 olmo3 olmoe opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_moe seed_oss smollm3 stablelm starcoder2
xglm"""
FAMILIES = {name: {} for name in PLAIN.split()} | {
    "deepseek_v2": _LATENT,
    "deepseek_v3": _LATENT,
    "gemma3_text": _ALTERNATING,
    "gemma3n_text": _ALTERNATING | {"num_kv_shared_layers": 2, "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0]},
    "gemma4_text": _ALTERNATING | {"num_kv_shared_layers": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": _MAMBA | {"layer_types": ["mamba", "attention"] * 2},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "llama4_text": {"num_experts_per_tok": 1},
    "qwen3_5_text": _LINEAR | {"rope_parameters": _SECTIONS},
    "qwen3_next": _LINEAR,
}
# Checkpoints that also take images, each with the family of its text model.
WRAPPERS = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "llama4": "llama4_text",
    "mistral3": "mistral",
    "qwen3_5": "qwen3_5_text",
    "qwen3_vl": "qwen3_vl_text",
}
_FURTHER = FAMILIES | {"qwen3_vl_text": {"rope_parameters": _SECTIONS}}
_VISION = {
    **SMALL,
    **dict.fromkeys(("out_hidden_size", "vision_output_dim", "projector_input_dim", "projector_output_dim"), 32),
    **dict.fromkeys(("num_hidden_layers", "depth"), 1),
    "deepstack_visual_indexes": [0],
    "position_embedding_size": 16,
}


def _settings(kind, wanted):
    known = set(vars(kind())) | set(getattr(kind, "__dataclass_fields__", ()))
    return {name: value for name, value in wanted.items() if name in known}


def config_of(family):
    kind = transformers.CONFIG_MAPPING[family]
    if family not in WRAPPERS:
        return kind(**_settings(kind, SMALL) | _FURTHER[family])
    vision = type(getattr(kind(), "vision_config", None) or transformers.Gemma4VisionConfig())
    return kind(text_config=config_of(WRAPPERS[family]), vision_config=vision(**_settings(vision, _VISION)))


def stock_class(config):
    wraps = config.model_type in WRAPPERS and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if wraps else transformers.AutoModelForCausalLM


def save_family(family, tokenizer, folder):
    config = config_of(family)
    return save_model(config, tokenizer, folder, kind=stock_class(config))


def treatment(lens):
    """How the self-check chose to run a model, as the manual's table says it."""
    engine, adapter = lens.check().engine.split()[0].capitalize(), lens.runner.adapter
    attention = "TransformerLens's"
    if lens.runner.checked_model().route.has_our_attention:
        attention = "Fused" if adapter.calls_attention_function else "The model's own"
    return f"| {engine} | {attention} | {'`hide`' if adapter.mixers else 'All'} |"


def documented():
    return {row[: row.rindex("|", 0, -1) + 1]: row for row in _TABLE.search(MANUAL.read_text())[2].splitlines()}


if __name__ == "__main__":
    rows, tokenizer = defaultdict(list), train_tokenizer()
    for family in sorted([*FAMILIES, *WRAPPERS]):
        with TemporaryDirectory() as folder:
            rows[treatment(al.Lens.load(save_family(family, tokenizer, folder)))].append(f"`{family}`")
    body = "".join(f"{start} {', '.join(names)} |\n" for start, names in rows.items())
    MANUAL.write_text(_TABLE.sub(lambda match: match[1] + body, MANUAL.read_text()))
