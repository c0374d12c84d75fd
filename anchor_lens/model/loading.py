"""Loading a model through TransformerBridge, on a sensible device and in a sensible precision."""

import gc
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.source import ModelSource

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# The rest of an accelerator's memory is for keys, values and activations.
_WEIGHT_SHARE = 0.6


def load_bridge(
    source: ModelSource,
    dtype: torch.dtype | str | None,
    device: torch.device | str | None,
    device_map: str | dict[str, str | int] | None,
    offload_folder: str | Path | None,
    trust_remote_code: bool,
    tokenizer_from: ModelSource | None = None,
    lora: Path | None = None,
) -> tuple[Any, Any]:
    """The bridge, and the model's tokenizer as its authors set it up. A `lora` adapter is merged in."""
    dtype = resolve_dtype(dtype)
    if device and device_map:
        raise AnchorLensError("Give a device or a device map, not both.")
    place, words = choose_device(device), tokenizer_from or source
    placement: dict[str, Any] = {"device": place}
    if device_map:
        placement = {"device_map": device_map, "offload_folder": offload_folder and str(offload_folder)}
    options: dict[str, Any] = {"revision": source.commit, "trust_remote_code": trust_remote_code}
    try:
        precision = dtype or _choose_dtype(source, place, options)
        tokenizer = AutoTokenizer.from_pretrained(words.name, **options | {"revision": words.commit})
        if lora:
            from peft import PeftModel

            base = AutoModelForCausalLM.from_pretrained(
                source.name, dtype=precision, **placement if device_map else {"device_map": place}, **options
            )
            return wrap_in_bridge(PeftModel.from_pretrained(base, lora).merge_and_unload(), tokenizer), tokenizer
        bridge = TransformerBridge.boot_transformers(
            source.name, dtype=precision, tokenizer=deepcopy(tokenizer), **placement, **options
        )
        return bridge, tokenizer
    except Exception as error:  # the loaders of four libraries share no error type
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise AnchorLensError(f"{lora or source.name} could not be loaded: {cause}.") from error


def wrap_in_bridge(network: Any, tokenizer: Any) -> Any:
    """A bridge around a `transformers` model, whose modules it replaces for good."""
    network.set_attn_implementation("eager")
    network.config.architectures = [type(network).__name__]
    return TransformerBridge.boot_transformers(
        network.name_or_path or "model", hf_model=network.eval(), tokenizer=deepcopy(tokenizer), dtype=network.dtype
    )


def release_memory() -> None:
    """Free a model that was dropped. A bridge is full of cycles, and torch keeps a GPU's memory to itself."""
    gc.collect()
    torch.cuda.empty_cache()


def resolve_dtype(dtype: torch.dtype | str | None) -> torch.dtype | None:
    if isinstance(dtype, str) and dtype not in DTYPES:
        raise AnchorLensError(f"Unknown dtype {dtype!r}; choose from {', '.join(DTYPES)}.")
    return DTYPES[dtype] if isinstance(dtype, str) else dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def choose_device(device: torch.device | str | None) -> torch.device:
    # Apple's MPS is never chosen unasked: TransformerLens warns of silently wrong results there.
    try:
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError):
        raise AnchorLensError(f"Device {device!r} is not available here.") from None
    return place


def _choose_dtype(source: ModelSource, device: torch.device, options: dict[str, Any]) -> torch.dtype:
    """float32, which is exact and lets reads be batched, unless the weights would not fit a GPU."""
    if device.type != "cuda":
        return torch.float32
    config = AutoConfig.from_pretrained(source.name, **options)
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(config, trust_remote_code=options["trust_remote_code"])
    release_memory()  # or an earlier model would decide this one's precision
    fits = 4 * skeleton.num_parameters() <= _WEIGHT_SHARE * torch.cuda.mem_get_info(device)[0]
    return torch.float32 if fits else torch.bfloat16


def stock_tokenizer(wrapped: Any) -> Any:
    """The tokenizer as published. TransformerLens makes its copy add a BOS token to every text."""
    if wrapped is None:
        raise AnchorLensError("This model has no tokenizer; pass one as Lens(model, tokenizer=...).")
    try:
        stock = AutoTokenizer.from_pretrained(wrapped.name_or_path, local_files_only=True, trust_remote_code=False)
    except (OSError, ValueError):
        return wrapped
    # A user's added tokens or chat template must survive.
    same = stock.get_vocab() == wrapped.get_vocab() and stock.chat_template == wrapped.chat_template
    return stock if same else wrapped
