"""Loading exactly the model that was asked for, on a sensible device and in a sensible precision.

1. `load_bridge` checks the options, reads the configuration, chooses the precision and loads the tokenizer.
2. It has TransformerLens build the bridge, with `_load_checked` in place of the model's class.
3. `_load_checked` loads the weights, and refuses a model with any that are missing or of the wrong shape.
4. If the model is an adapter, those weights were its base's. `_with_adapter` adds the adapter, with the same checks.
"""

import warnings
from collections.abc import Collection
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from transformer_lens.model_bridge.sources.transformers import (
    determine_architecture_from_hf_config,
    get_hf_model_class_for_architecture,
)
from transformers import AutoConfig, AutoModelForCausalLM

from anchor_lens.errors import AnchorLensError, AnchorLensWarning, first_cause
from anchor_lens.model.bridging import Bridging
from anchor_lens.model.families import for_text
from anchor_lens.model.memory import free_bytes, release_memory
from anchor_lens.model.quantisation import refuse_eight_bits
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.model.tokenizer_files import load_tokenizer
from anchor_lens.model.tuning import add_updates_before_rounding, without_peft_wrapper
from anchor_lens.model.turns import in_turn

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# The rest of an accelerator's memory is for keys, values and activations.
_WEIGHT_SHARE = 0.6
# `torch.compile` puts this into the name of every weight that it wraps.
_UNCOMPILED = {r"_orig_mod\.": ""}


@in_turn
def load_bridge(source: ModelSource, loading: Loading) -> tuple[Any, Any]:
    """Return the model as a TransformerBridge, and its tokenizer as its authors set it up."""
    dtype = resolve_dtype(loading.dtype)
    device = choose_device(loading.device)
    if loading.device and loading.device_map:
        raise AnchorLensError("Give a device or a device map, not both.")
    if source.base and not find_spec("peft"):
        raise AnchorLensError(f"{source.name} is an adapter, which needs peft; install anchor-lens's extra lora.")
    offload_folder = None
    if loading.offload_folder and loading.device_map:
        offload_folder = str(Path(loading.offload_folder).expanduser())
    elif loading.offload_folder:
        warnings.warn("The offload folder is not used without a device map.", AnchorLensWarning, stacklevel=3)

    full_model = source.base or source
    options: dict[str, Any] = {"revision": full_model.commit, "trust_remote_code": loading.trust_remote_code}
    try:
        config = AutoConfig.from_pretrained(full_model.name, **options)
        refuse_eight_bits(full_model.name, config.to_dict())
        dtype = dtype or _choose_dtype(config, device, loading.trust_remote_code)
        tokenizer = load_tokenizer(source.tokenizer or source, loading.trust_remote_code)
        bridging = Bridging()
        load = partial(_load_checked, source, bridging, offload_folder=offload_folder)

        if config.model_type == "gemma3n":
            # Its vision tower cannot even be built without the library timm, so only the text model is loaded.
            config.text_config.architectures = ["Gemma3nForCausalLM"]
            options |= {
                "config": config.text_config,
                "dtype": dtype,
                "device_map": loading.device_map,
                "attn_implementation": "eager",
            }
            network = load("", text_only=True, **options)
            if not loading.device_map:
                network = network.to(device)
            return bridging.build("model", tokenizer, hf_model=network, dtype=dtype), tokenizer

        if loading.device_map:
            options["device_map"] = loading.device_map
        elif getattr(config, "quantization_config", None):
            options["device_map"] = {"": str(device)}  # quantised weights cannot always be moved once loaded
        else:
            options["device"] = device
        # TransformerLens would take a folder's short name for one of its own aliases of a hub model.
        name = full_model.location
        loader = SimpleNamespace(from_pretrained=load)
        bridge = bridging.build(name, tokenizer, model_class=loader, dtype=dtype, **options)
        # An adapter may have added tokens since TransformerLens read the configuration.
        vocabulary_size = bridge.original_model.config.get_text_config().vocab_size
        bridge.cfg.d_vocab = vocabulary_size
        bridge.cfg.d_vocab_out = vocabulary_size
        return bridge, tokenizer
    except AnchorLensError:
        raise
    except Exception as error:  # the loaders of four libraries share no error type
        raise AnchorLensError(f"{source.name} could not be loaded: {first_cause(error)}.") from error


def _load_checked(source: ModelSource, bridging: Bridging, _name: str, text_only: bool = False, **options: Any) -> Any:
    """Load the weights on TransformerLens's behalf, since it does not check that all of them were there."""
    model_name = (source.base or source).name
    model_class = _model_class(options["config"])
    key_mapping = dict(_UNCOMPILED)
    if text_only:
        key_mapping[r"^model\.language_model\."] = "model."
    network, report = model_class.from_pretrained(
        model_name, **options, key_mapping=key_mapping, ignore_mismatched_sizes=True, output_loading_info=True
    )
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    if misshapen:
        raise AnchorLensError(f"The weights in {model_name} do not fit its config.json: {_some(misshapen)}.")
    unused = report["unexpected_keys"]
    _require_weights(model_name, report["missing_keys"], unused)
    if unused and not text_only:
        message = f"{model_name} has weights that its config.json has no use for: {_some(unused)}."
        warnings.warn(message, AnchorLensWarning, stacklevel=2)
    if source.base:
        network = _with_adapter(network, source.name, options.get("offload_folder"))
    return bridging.prepare(network)


def _model_class(config: Any) -> Any:
    with for_text():
        return get_hf_model_class_for_architecture(determine_architecture_from_hf_config(config))


def _with_adapter(network: Any, folder: str, offload_folder: str | None) -> Any:
    """Return the network with the adapter in `folder` applied, all of whose weights must fit."""
    from peft import PeftConfig, PeftModel

    _fit_vocabulary(network, folder)
    tuned = PeftModel(network, PeftConfig.from_pretrained(folder))
    key_mapping = _UNCOMPILED | (getattr(network, "_checkpoint_conversion_mapping", None) or {})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the weights, which are named below
        report = tuned.load_adapter(folder, "default", key_mapping=key_mapping, offload_folder=offload_folder)
    _require_weights(f"The adapter {folder}", report.missing_keys, report.unexpected_keys)
    # With added tokens, PEFT saves a module that was trained whole a second time, under a name that it never reads.
    unused = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
    if unused:
        raise AnchorLensError(f"The adapter {folder} has weights that fit nowhere: {_some(unused)}.")
    network = without_peft_wrapper(tuned)
    add_updates_before_rounding(network)
    return network


def _fit_vocabulary(network: Any, folder: str) -> None:
    """Resize the network's embeddings to the adapter's, which have more rows if it was trained with added tokens."""
    from peft import load_peft_weights

    embedding = network.get_input_embeddings()
    unembedding = network.get_output_embeddings()
    key_endings: list[str] = []
    for name, module in network.named_modules():
        if module in (embedding, unembedding):
            key_endings += [f"{name}{inner}.weight" for inner in ("", ".base_layer", ".token_adapter.base_layer")]

    saved_weights = load_peft_weights(folder, device="cpu")
    saved_sizes = {len(weight) for key, weight in saved_weights.items() if key.endswith(tuple(key_endings))}
    del saved_weights  # resizing needs the memory
    if saved_sizes and saved_sizes != {len(embedding.weight)}:
        with torch.random.fork_rng(devices=[]):  # the new rows are drawn at random, and then replaced
            network.resize_token_embeddings(max(saved_sizes), mean_resizing=False)


def _require_weights(owner: str, missing: Collection[str], unexpected: Collection[str]) -> None:
    if missing:
        hint = f" It has other names instead, such as {min(unexpected)}." if unexpected else ""
        raise AnchorLensError(f"{owner} lacks weights that the model needs: {_some(missing)}.{hint}")


def _some(names: Collection[str]) -> str:
    """List the first three names for a message, as in "a, b, c and 4 more"."""
    listed = ", ".join(sorted(names)[:3])
    if len(names) > 3:
        listed += f" and {len(names) - 3} more"
    return listed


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


def _choose_dtype(config: Any, device: torch.device, trust_remote_code: bool) -> torch.dtype:
    """Choose float32, or bfloat16 if the weights would not fit the GPU. A quantised model runs as it was saved."""
    if getattr(config, "quantization_config", None) and config.dtype in DTYPES.values():
        return config.dtype  # type: ignore[no-any-return]
    if device.type != "cuda":
        return torch.float32
    skeleton = skeleton_of(config, trust_remote_code)
    release_memory()  # or an earlier model would decide this one's precision
    bytes_in_float32 = 4 * skeleton.num_parameters()
    return torch.float32 if bytes_in_float32 <= _WEIGHT_SHARE * free_bytes(device) else torch.bfloat16


def skeleton_of(config: Any, trust_remote_code: bool) -> Any:
    """Build a model on the meta device, where its parameters can be counted without taking memory."""
    with torch.device("meta"):
        if config.model_type == "gemma3n":
            model_class: Any = AutoModelForCausalLM
            config = config.text_config
        else:
            model_class = _model_class(config)
        return model_class.from_config(config, trust_remote_code=trust_remote_code)
