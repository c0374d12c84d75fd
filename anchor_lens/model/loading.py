"""Loading exactly the model that was asked for, on a sensible device and in a sensible precision."""

import gc
import warnings
from collections.abc import Collection
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.sources.transformers import (
    determine_architecture_from_hf_config,
    get_hf_model_class_for_architecture,
)
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.model.families import for_text, mend
from anchor_lens.model.source import Loading, ModelSource, find_model, has_tokenizer

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# The rest of an accelerator's memory is for keys, values and activations.
_WEIGHT_SHARE = 0.6
# `torch.compile` puts this into the name of every weight that it wraps.
_UNCOMPILED = {r"_orig_mod\.": ""}


def load_bridge(source: ModelSource, loading: Loading) -> tuple[Any, Any]:
    """The model as a TransformerBridge, and its tokenizer as its authors set it up. An adapter is merged in."""
    dtype, place = resolve_dtype(loading.dtype), choose_device(loading.device)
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
    whole, words = source.base or source, source.tokenizer or source
    options: dict[str, Any] = {"revision": whole.commit, "trust_remote_code": loading.trust_remote_code}
    try:
        config = AutoConfig.from_pretrained(whole.name, **options)
        dtype = dtype or _choose_dtype(config, place, loading.trust_remote_code)
        tokenizer = AutoTokenizer.from_pretrained(words.name, **options | {"revision": words.commit})
        if config.model_type == "gemma3n":  # its vision tower cannot even be built without the library timm
            config.text_config.architectures = ["Gemma3nForCausalLM"]
            options |= {
                "config": config.text_config,
                "dtype": dtype,
                "device_map": loading.device_map,
                "attn_implementation": "eager",
            }
            network = _load_checked(source, "", text_only=True, offload_folder=offload, **options)
            network = network if loading.device_map else network.to(place)
            return _boot("model", tokenizer, hf_model=network, dtype=dtype), tokenizer
        # TransformerLens would take a folder's short name for one of its own aliases of a hub model.
        name = whole.name if whole.commit else whole.place
        loader = SimpleNamespace(from_pretrained=partial(_load_checked, source, offload_folder=offload))
        return _boot(name, tokenizer, model_class=loader, dtype=dtype, **placement, **options), tokenizer
    except AnchorLensError:
        raise
    except Exception as error:  # the loaders of four libraries share no error type
        cause = getattr(error, "strerror", None) or (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise AnchorLensError(f"{source.name} could not be loaded: {cause.rstrip('.')}.") from error


def bridge_on_copy(model: Any, tokenizer: Any, device: Any = None, dtype: torch.dtype | None = None) -> Any:
    """A bridge around a copy of a `transformers` or PEFT model, since TransformerLens rebuilds whatever it wraps."""
    model = getattr(model, "_orig_mod", model)  # under torch.compile
    if not hasattr(model, "set_attn_implementation"):
        raise AnchorLensError(f"A {type(model).__name__} is not a transformers model, so it cannot be measured.")
    copy = deepcopy(model).requires_grad_(False).to(device=device)
    for module in copy.modules():
        # Mixed precision replaces the outermost forward with one that autocasts, and TRL with one that fuses its loss.
        if vars(module).pop("_original_forward", None) or _is_from_trl(vars(module).get("forward")):
            vars(module).pop("forward", None)
    # As when a checkpoint is loaded: cast before merging, with adapters and rotary frequencies in float32.
    for name, weight in copy.named_parameters():
        weight.data = weight.data.to(torch.float32 if "lora_" in name else dtype or weight.dtype)
    network = _merged(copy) if hasattr(copy, "peft_config") else copy
    network.set_attn_implementation("eager")
    network.config.architectures = [type(network).__name__]
    return _boot("model", tokenizer, hf_model=network.eval(), dtype=network.dtype)


def _is_from_trl(forward: object) -> bool:
    """Such a method holds on to the model in training, so its copy would still run that one."""
    home = getattr(forward, "__globals__", {}).get("__name__", "")
    return isinstance(forward, MethodType) and home.startswith("trl.")


def _merged(tuned: Any) -> Any:
    """The plain model that computes the same: with its active adapters merged in, unless they are switched off."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers = {name: module for name, module in tuned.named_modules() if isinstance(module, BaseTunerLayer)}
    if not layers:
        raise AnchorLensError("This adapter changes no weights, as in prompt tuning, so it cannot be merged in.")
    if hasattr(tuned, "merge_and_unload"):
        return tuned.unload() if all(own.disable_adapters for own in layers.values()) else tuned.merge_and_unload()
    for name, layer in layers.items():  # `transformers` can hold adapters itself, but has no way to merge them
        if not layer.disable_adapters:
            layer.merge()
        tuned.set_submodule(name, layer.get_base_layer())
    return tuned


def _boot(name: str, tokenizer: Any, **options: Any) -> Any:
    own = deepcopy(tokenizer)
    if "name_or_path" not in own.init_kwargs:  # built in memory, where TransformerLens 3 would load it again by name
        own.init_kwargs |= {"name_or_path": "", "add_bos_token": True}
    with for_text():
        return mend(TransformerBridge.boot_transformers(name, tokenizer=own, **options))


def _load_checked(source: ModelSource, _name: str, text_only: bool = False, **options: Any) -> Any:
    """Load the weights on TransformerLens's behalf, since it does not look at which of them were found."""
    whole = source.base or source
    kind = _model_class(options["config"])
    renamed = _UNCOMPILED | ({r"^model\.language_model\.": "model."} if text_only else {})
    network, report = kind.from_pretrained(
        whole.name, **options, key_mapping=renamed, ignore_mismatched_sizes=True, output_loading_info=True
    )
    if misshapen := [name for name, *_ in report["mismatched_keys"]]:
        raise AnchorLensError(f"The weights in {whole.name} do not fit its config.json: {_some(misshapen)}.")
    _require_weights(whole.name, report["missing_keys"], report["unexpected_keys"])
    if report["unexpected_keys"] and not text_only:
        message = f"{whole.name} has weights that its config.json has no use for: {_some(report['unexpected_keys'])}."
        warnings.warn(message, AnchorLensWarning, stacklevel=2)
    return _with_adapter(network, source.name, options.get("offload_folder")) if source.base else network


def _model_class(config: Any) -> Any:
    with for_text():
        return get_hf_model_class_for_architecture(determine_architecture_from_hf_config(config))


def _with_adapter(network: Any, folder: str, offload_folder: str | None) -> Any:
    from peft import PeftConfig, PeftModel

    tuned = PeftModel(network, PeftConfig.from_pretrained(folder))
    renamed = _UNCOMPILED | (getattr(network, "_checkpoint_conversion_mapping", None) or {})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the weights, which are named below
        report = tuned.load_adapter(folder, "default", key_mapping=renamed, offload_folder=offload_folder)
    _require_weights(f"The adapter {folder}", report.missing_keys, report.unexpected_keys)
    if report.unexpected_keys:
        raise AnchorLensError(f"The adapter {folder} has weights that fit nowhere: {_some(report.unexpected_keys)}.")
    return _merged(tuned)


def _require_weights(owner: str, missing: Collection[str], unexpected: Collection[str]) -> None:
    if missing:
        found = f" It has other names instead, such as {min(unexpected)}." if unexpected else ""
        raise AnchorLensError(f"{owner} lacks weights that the model needs: {_some(missing)}.{found}")


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def release_memory() -> None:
    """Free a model that was dropped. A bridge is full of cycles, and torch keeps a GPU's memory to itself."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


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
    """float32, which is exact, unless the weights would not fit a GPU."""
    if device.type != "cuda":
        return torch.float32
    with torch.device("meta"):
        text_only = config.model_type == "gemma3n"
        kind, config = (AutoModelForCausalLM, config.text_config) if text_only else (_model_class(config), config)
        skeleton = kind.from_config(config, trust_remote_code=trust_remote_code)
    release_memory()  # or an earlier model would decide this one's precision
    fits = 4 * skeleton.num_parameters() <= _WEIGHT_SHARE * torch.cuda.mem_get_info(device)[0]
    return torch.float32 if fits else torch.bfloat16


def tokenizer_of(model: Any) -> Any:
    """The tokenizer that was published or saved with a `transformers` model."""
    try:
        source = find_model(model.name_or_path, getattr(model.config, "_commit_hash", None))
        if source.commit or has_tokenizer(Path(source.name)):
            return AutoTokenizer.from_pretrained(source.name, revision=source.commit, trust_remote_code=False)
    except (OSError, ValueError):
        pass
    raise AnchorLensError("This model's tokenizer cannot be found; pass one as Lens(model, tokenizer=...).")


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
