"""Loading exactly the model that was asked for, on a sensible device and in a sensible precision."""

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
    """The model as a TransformerBridge, and its tokenizer as its authors set it up."""
    dtype = resolve_dtype(loading.dtype)
    place = choose_device(loading.device)
    if loading.device and loading.device_map:
        raise AnchorLensError("Give a device or a device map, not both.")
    if source.base and not find_spec("peft"):
        raise AnchorLensError(f"{source.name} is an adapter, which needs peft; install anchor-lens's extra lora.")
    placement: dict[str, Any] = {"device_map": loading.device_map} if loading.device_map else {"device": place}
    offload = None
    if loading.offload_folder and loading.device_map:
        offload = str(Path(loading.offload_folder).expanduser())
    elif loading.offload_folder:
        warnings.warn("The offload folder is not used without a device map.", AnchorLensWarning, stacklevel=3)
    whole = source.base or source
    words = source.tokenizer or source
    options: dict[str, Any] = {"revision": whole.commit, "trust_remote_code": loading.trust_remote_code}
    try:
        config = AutoConfig.from_pretrained(whole.name, **options)
        refuse_eight_bits(whole.name, config.to_dict())
        dtype = dtype or _choose_dtype(config, place, loading.trust_remote_code)
        tokenizer = load_tokenizer(words, loading.trust_remote_code)
        bridging = Bridging()
        load = partial(_load_checked, source, bridging, offload_folder=offload)
        if getattr(config, "quantization_config", None) and not loading.device_map:
            placement = {"device_map": {"": str(place)}}  # quantised weights cannot always be moved once loaded
        if config.model_type == "gemma3n":  # its vision tower cannot even be built without the library timm
            config.text_config.architectures = ["Gemma3nForCausalLM"]
            options |= {
                "config": config.text_config,
                "dtype": dtype,
                "device_map": loading.device_map,
                "attn_implementation": "eager",
            }
            network = load("", text_only=True, **options)
            network = network if loading.device_map else network.to(place)
            return bridging.build("model", tokenizer, hf_model=network, dtype=dtype), tokenizer
        # TransformerLens would take a folder's short name for one of its own aliases of a hub model.
        name = whole.name if whole.commit else whole.place
        loader = SimpleNamespace(from_pretrained=load)
        bridge = bridging.build(name, tokenizer, model_class=loader, dtype=dtype, **placement, **options)
        # An adapter may have added tokens since TransformerLens read the configuration.
        bridge.cfg.d_vocab = bridge.cfg.d_vocab_out = bridge.original_model.config.get_text_config().vocab_size
        return bridge, tokenizer
    except AnchorLensError:
        raise
    except Exception as error:  # the loaders of four libraries share no error type
        raise AnchorLensError(f"{source.name} could not be loaded: {first_cause(error)}.") from error


def _load_checked(source: ModelSource, bridging: Bridging, _name: str, text_only: bool = False, **options: Any) -> Any:
    """Load the weights on TransformerLens's behalf, since it does not look at which of them were found."""
    whole = source.base or source
    kind = _model_class(options["config"])
    renamed = _UNCOMPILED | ({r"^model\.language_model\.": "model."} if text_only else {})
    network, report = kind.from_pretrained(
        whole.name, **options, key_mapping=renamed, ignore_mismatched_sizes=True, output_loading_info=True
    )
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    if misshapen:
        raise AnchorLensError(f"The weights in {whole.name} do not fit its config.json: {_some(misshapen)}.")
    _require_weights(whole.name, report["missing_keys"], report["unexpected_keys"])
    if report["unexpected_keys"] and not text_only:
        message = f"{whole.name} has weights that its config.json has no use for: {_some(report['unexpected_keys'])}."
        warnings.warn(message, AnchorLensWarning, stacklevel=2)
    if source.base:
        network = _with_adapter(network, source.name, options.get("offload_folder"))
    return bridging.prepare(network)


def _model_class(config: Any) -> Any:
    with for_text():
        return get_hf_model_class_for_architecture(determine_architecture_from_hf_config(config))


def _with_adapter(network: Any, folder: str, offload_folder: str | None) -> Any:
    from peft import PeftConfig, PeftModel

    _fit_vocabulary(network, folder)
    tuned = PeftModel(network, PeftConfig.from_pretrained(folder))
    renamed = _UNCOMPILED | (getattr(network, "_checkpoint_conversion_mapping", None) or {})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the weights, which are named below
        report = tuned.load_adapter(folder, "default", key_mapping=renamed, offload_folder=offload_folder)
    _require_weights(f"The adapter {folder}", report.missing_keys, report.unexpected_keys)
    # With added tokens, PEFT saves a module that was trained whole a second time, under a name that it never reads.
    unused = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
    if unused:
        raise AnchorLensError(f"The adapter {folder} has weights that fit nowhere: {_some(unused)}.")
    network = without_peft_wrapper(tuned)
    add_updates_before_rounding(network)
    return network


def _fit_vocabulary(network: Any, folder: str) -> None:
    """An adapter that was trained with added tokens brings embeddings of its own, which have more rows."""
    from peft import load_peft_weights

    ends = (network.get_input_embeddings(), network.get_output_embeddings())
    names = [name for name, module in network.named_modules() if module in ends]
    endings = tuple(
        f"{name}{inner}.weight" for name in names for inner in ("", ".base_layer", ".token_adapter.base_layer")
    )
    saved = {len(weight) for key, weight in load_peft_weights(folder, device="cpu").items() if key.endswith(endings)}
    if saved and saved != {len(ends[0].weight)}:
        with torch.random.fork_rng(devices=[]):  # the new rows are drawn at random, and then replaced
            network.resize_token_embeddings(max(saved), mean_resizing=False)


def _require_weights(owner: str, missing: Collection[str], unexpected: Collection[str]) -> None:
    if missing:
        found = f" It has other names instead, such as {min(unexpected)}." if unexpected else ""
        raise AnchorLensError(f"{owner} lacks weights that the model needs: {_some(missing)}.{found}")


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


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
    """float32, which is exact, unless the weights would not fit a GPU. A quantised model runs as it was saved."""
    if getattr(config, "quantization_config", None) and config.dtype in DTYPES.values():
        return config.dtype  # type: ignore[no-any-return]
    if device.type != "cuda":
        return torch.float32
    with torch.device("meta"):
        text_only = config.model_type == "gemma3n"
        kind, config = (AutoModelForCausalLM, config.text_config) if text_only else (_model_class(config), config)
        skeleton = kind.from_config(config, trust_remote_code=trust_remote_code)
    release_memory()  # or an earlier model would decide this one's precision
    fits = 4 * skeleton.num_parameters() <= _WEIGHT_SHARE * free_bytes(device)
    return torch.float32 if fits else torch.bfloat16
