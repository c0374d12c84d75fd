"""A bridge around a copy of a model that a user holds. TransformerLens rebuilds whatever it wraps, hence the copy.

1. Refuse a model that could never be measured.
2. Copy it, tensor by tensor, to the device and precision that were asked for.
3. Take off the copy what trainers, accelerate and PEFT put around it.
4. Build the bridge.
"""

from collections import Counter
from copy import deepcopy
from types import FunctionType, MethodType
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_module
from torch import Tensor
from torch.nn import Module

from anchor_lens.errors import AnchorLensError, first_cause
from anchor_lens.model.bridging import Bridging, weights_kept_precise
from anchor_lens.model.memory import free_bytes, is_out_of_memory
from anchor_lens.model.quantisation import four_bit_layers, is_packed, refuse_eight_bits
from anchor_lens.model.source import refuse_unless_decoder
from anchor_lens.model.tuning import without_peft_wrapper

# Under these names torch.compile and activation checkpointing hold the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
_LOAD_INSTEAD = "save it and use Lens.load, which holds the only copy"


def refuse_unmeasurable(model: Any, name: str) -> None:
    """Raise an error that says why, if a model that was passed in could never be measured."""
    if not hasattr(model, "set_attn_implementation"):
        raise AnchorLensError(f"A {type(model).__name__} is not a transformers model, so it cannot be measured.")
    config = model.config.to_dict()
    # The configuration's `architectures` need not name the class that was loaded, so that class is checked last.
    refuse_unless_decoder(name, config | {"architectures": None})
    refuse_eight_bits(name, config)
    if model.get_output_embeddings() is None:
        raise AnchorLensError(f"{name} has no head that predicts tokens; load it with AutoModelForCausalLM.")
    _refuse_wrapped_layers(model, name)
    refuse_unless_decoder(name, config | {"architectures": [type(_base_of(model)).__name__]})


def _refuse_wrapped_layers(model: Any, name: str) -> None:
    """Raise if the model's layers lie inside a wrapper that we cannot take off."""
    # Under this name `transformers` lists the classes of a model's layers.
    layer_classes = getattr(model, "_no_split_modules", None) or ()

    def is_layer(module: Module) -> bool:
        return type(module).__name__ in layer_classes

    module_lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    for module_list in module_lists:
        for entry in map(_unwrapped, module_list):
            if not is_layer(entry) and any(map(is_layer, entry.children())):
                raise AnchorLensError(
                    f"The layers of {name} are wrapped in {type(entry).__name__}, which hides their parts; "
                    "pass the model without that wrapper."
                )


def bridge_on_copy(
    model: Any, tokenizer: Any, device: Any = None, dtype: torch.dtype | None = None, remedy: str = _LOAD_INSTEAD
) -> Any:
    """Return a bridge around a copy of a `transformers` or PEFT model, which itself stays as it is.

    `remedy` is the advice that the error gives if there is no memory for a copy.
    """
    model = _unwrapped(model)
    refuse_unmeasurable(model, "This model")

    dtype = dtype or model.dtype
    copy = _copy(model, None if device is None else torch.device(device), dtype, remedy)

    _undo_training_wrappers(copy)
    if device is not None and hasattr(copy, "hf_device_map"):  # accelerate split the model, but the copy is whole
        remove_hook_from_module(copy, recurse=True)
        vars(_base_of(copy)).pop("hf_device_map", None)
        Module.to(copy, device)  # the weights that were offloaded
    if dtype != model.dtype:
        for layer in four_bit_layers(copy):
            layer.compute_dtype = dtype
    network = without_peft_wrapper(copy) if hasattr(copy, "peft_config") else copy

    network.set_attn_implementation("eager")
    network.config.architectures = [type(network).__name__]
    bridging = Bridging()
    try:
        return bridging.build("model", tokenizer, hf_model=bridging.prepare(network), dtype=dtype)
    except Exception as error:  # TransformerLens has no error type of its own
        if isinstance(error, AnchorLensError) or is_out_of_memory(error):
            raise
        raise AnchorLensError(f"TransformerLens cannot wrap this model: {first_cause(error)}.") from error


def _copy(model: Module, device: torch.device | None, dtype: torch.dtype, remedy: str) -> Any:
    """Copy a model. Each tensor goes straight to its device and precision, so no second model is made on the way."""
    precise_ids = {id(weight) for weight in weights_kept_precise(model)}

    def place_of(tensor: Tensor) -> torch.device:
        return tensor.device if device is None or tensor.is_meta else device

    def dtype_of(weight: Tensor) -> torch.dtype:
        if is_packed(weight):
            return weight.dtype
        return torch.promote_types(weight.dtype, dtype) if id(weight) in precise_ids else dtype

    bytes_needed: Counter[torch.device] = Counter()
    for weight in model.parameters():
        bytes_needed[place_of(weight)] += weight.numel() * dtype_of(weight).itemsize
    for place, size in bytes_needed.items():
        if place.type == "meta":
            continue
        free = free_bytes(place)
        if size > free:
            raise AnchorLensError(
                f"A copy of this model needs {size / 1e9:.1f} GB on {place}, where {free / 1e9:.1f} GB are free; "
                f"{remedy}."
            )

    # `deepcopy` takes these in place of the tensors with these ids, and so copies only the modules around them.
    copies: dict[int, Any] = {}
    for weight in model.parameters():
        if type(weight) is torch.nn.Parameter:
            data = weight.detach().to(place_of(weight), dtype_of(weight), copy=True)
            copies[id(weight)] = torch.nn.Parameter(data, requires_grad=False)
        else:  # a quantised weight brings its scales along
            copies[id(weight)] = deepcopy(weight).to(place_of(weight))
        scales = getattr(weight, "quant_state", None)
        if scales:
            copies[id(scales)] = copies[id(weight)].quant_state
    for buffer in model.buffers():
        copies[id(buffer)] = buffer.detach().to(place_of(buffer), copy=True)
    return deepcopy(model, copies)


def _undo_training_wrappers(copy: Module) -> None:
    """Remove the wrappers that trainers add. Many are bound to the original, which a call on the copy would reach."""
    for module in list(copy.modules()):
        attributes = vars(module)
        # Mixed precision replaces the outermost forward with one that autocasts, and TRL with one that fuses its loss.
        forward_without_autocast = attributes.pop("_original_forward", None)
        if forward_without_autocast or _is_from_trl(attributes.get("forward")):
            attributes.pop("forward", None)
        attributes.pop("_compiled_call_impl", None)
        for name, value in list(attributes.items()):
            # accelerate replaces `to` and `cuda` on a model that it has split.
            is_wrapper = isinstance(value, FunctionType) and hasattr(value, "__wrapped__")
            if is_wrapper and name != "forward" and hasattr(type(module), name):
                del attributes[name]
        for name, child in module._modules.items():
            module._modules[name] = _unwrapped(child)


def _is_from_trl(forward: object) -> bool:
    module_name = getattr(forward, "__globals__", {}).get("__name__", "")
    return isinstance(forward, MethodType) and module_name.startswith("trl.")


def _unwrapped(module: Any) -> Any:
    for name in _WRAPPED:
        if name in getattr(module, "_modules", ()):
            return _unwrapped(module._modules[name])
    return module


def _base_of(model: Any) -> Any:
    """Return the `transformers` model inside a PEFT model, or any other model as it is."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model
