"""A bridge around a copy of a model that its owner holds. TransformerLens rebuilds whatever it wraps."""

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
    """Say at once, in a sentence, why a model that was passed in could never be measured."""
    if not hasattr(model, "set_attn_implementation"):
        raise AnchorLensError(f"A {type(model).__name__} is not a transformers model, so it cannot be measured.")
    config = model.config.to_dict()
    refuse_unless_decoder(name, config | {"architectures": None})
    refuse_eight_bits(name, config)
    if model.get_output_embeddings() is None:
        raise AnchorLensError(f"{name} has no head that predicts tokens; load it with AutoModelForCausalLM.")
    kinds = getattr(model, "_no_split_modules", None) or ()
    for layers in (module for module in model.modules() if isinstance(module, torch.nn.ModuleList)):
        for layer in map(_unwrapped, layers):
            if type(layer).__name__ not in kinds and any(type(inner).__name__ in kinds for inner in layer.children()):
                raise AnchorLensError(
                    f"The layers of {name} are wrapped in {type(layer).__name__}, which hides their parts; "
                    "pass the model without that wrapper."
                )
    refuse_unless_decoder(name, config | {"architectures": [type(_base_of(model)).__name__]})


def bridge_on_copy(
    model: Any, tokenizer: Any, device: Any = None, dtype: torch.dtype | None = None, remedy: str = _LOAD_INSTEAD
) -> Any:
    """`model` is a `transformers` or PEFT model, and stays as it is. `remedy` is the advice if no copy fits."""
    model = _unwrapped(model)
    refuse_unmeasurable(model, "This model")
    dtype = dtype or model.dtype
    copy = _copy(model, None if device is None else torch.device(device), dtype, remedy)
    _undo_training_wrappers(copy)
    if device is not None and hasattr(copy, "hf_device_map"):
        remove_hook_from_module(copy, recurse=True)
        vars(_base_of(copy)).pop("hf_device_map", None)
        Module.to(copy, device)  # the weights that were offloaded
    for layer in four_bit_layers(copy) if dtype != model.dtype else ():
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
    """Each tensor goes straight to its place in its precision, so the owner's device never holds a second model."""
    precise = {id(weight) for weight in weights_kept_precise(model)}

    def place_of(tensor: Tensor) -> torch.device:
        return tensor.device if device is None or tensor.is_meta else device

    def dtype_of(weight: Tensor) -> torch.dtype:
        if is_packed(weight):
            return weight.dtype
        return torch.promote_types(weight.dtype, dtype) if id(weight) in precise else dtype

    needed: Counter[torch.device] = Counter()
    for weight in model.parameters():
        needed[place_of(weight)] += weight.numel() * dtype_of(weight).itemsize
    for place, size in needed.items():
        if place.type != "meta" and size > (free := free_bytes(place)):
            raise AnchorLensError(
                f"A copy of this model needs {size / 1e9:.1f} GB on {place}, where {free / 1e9:.1f} GB are free; "
                f"{remedy}."
            )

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
    """Take off what trainers put on. Much of it is bound to the original, which a call on the copy would then reach."""
    for module in list(copy.modules()):
        attributes = vars(module)
        # Mixed precision replaces the outermost forward with one that autocasts, and TRL with one that fuses its loss.
        if attributes.pop("_original_forward", None) or _is_from_trl(attributes.get("forward")):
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
    home = getattr(forward, "__globals__", {}).get("__name__", "")
    return isinstance(forward, MethodType) and home.startswith("trl.")


def _unwrapped(module: Any) -> Any:
    for name in _WRAPPED:
        if name in getattr(module, "_modules", ()):
            return _unwrapped(module._modules[name])
    return module


def _base_of(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model
