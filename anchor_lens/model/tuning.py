"""PEFT adapters. One is merged into its base only where that changes nothing, and otherwise runs as it was trained.

A merge rounds the sum to the base's precision, which in bfloat16 or 4 bits erases most of a light update. On tied
embeddings it would also change the other end of the model.
"""

import sys
from collections import Counter
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import Module

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.quantisation import is_quantised

# These choose what to do from the whole input, in a wrapper around the model that our passes do not call.
_ROUTED_KINDS = ("XLORA", "POLY")


def adapter_layers(network: Module) -> dict[str, Any]:
    """Return, by name, the PEFT modules that each wrap one layer of the base model."""
    if "peft" not in sys.modules:  # then there is no adapter, and peft need not be installed
        return {}
    from peft.tuners.tuners_utils import BaseTunerLayer

    return {name: module for name, module in network.named_modules() if isinstance(module, BaseTunerLayer)}


def adapter_weights(network: Module) -> list[torch.nn.Parameter]:
    """Return the weights that adapters add, without those of the layers that they wrap."""
    layers = adapter_layers(network).values()
    of_base = {id(weight) for layer in layers for weight in layer.get_base_layer().parameters()}
    return [weight for layer in layers for weight in layer.parameters() if id(weight) not in of_base]


def adapter_settings(network: Module) -> list[object]:
    """Return what, beside their weights, decides the effect of adapters that are not merged."""
    return [(layer.active_adapters, getattr(layer, "scaling", None)) for layer in adapter_layers(network).values()]


def without_peft_wrapper(tuned: Any) -> Any:
    """Return a `transformers` model that computes what this PEFT model does.

    Adapters that are switched off are dropped, those that merge exactly are merged, and any others stay in their
    layers. `tuned` is changed in place, so it must not be a user's own model.
    """
    network = tuned.get_base_model() if hasattr(tuned, "get_base_model") else tuned
    for config in tuned.peft_config.values():
        if config.peft_type in _ROUTED_KINDS or getattr(config, "alora_invocation_tokens", None):
            raise AnchorLensError("This adapter switches itself on by what it reads, so it cannot be measured here.")
    layers = adapter_layers(network)
    if not layers:
        raise AnchorLensError("This adapter changes no weights, as in prompt tuning, so it cannot be measured here.")
    _keep_only_modules_in_use(network)
    is_off = all(layer.disable_adapters for layer in layers.values())
    if not is_off and not _merges_exactly(network):
        return network
    if hasattr(tuned, "merge_and_unload"):
        return tuned.unload() if is_off else tuned.merge_and_unload()
    for name, layer in layers.items():  # `transformers` can hold adapters itself, but has no way to merge them
        if not layer.disable_adapters:
            layer.merge()
        network.set_submodule(name, layer.get_base_layer())
    return network


def add_updates_before_rounding(network: Module) -> None:
    """Let each plain LoRA on a half-precision layer join the layer's own product, so that the sum is rounded once.

    PEFT rounds the base's output first. A light update is smaller than half a step of that rounding, so the second
    rounding takes it off again: of an adapter that was trained in float32, about a quarter of the effect is left.
    """
    from peft.tuners.lora import Linear as LoraLinear

    for layer in adapter_layers(network).values():
        base = layer.get_base_layer()
        if type(layer) is not LoraLinear or layer.lora_variant or type(base) is not torch.nn.Linear:
            continue
        if base.weight.dtype.itemsize == 2 and not base.weight.is_meta:
            # On a model that is split over devices, accelerate's own forward calls this one.
            name = "_old_forward" if "_old_forward" in vars(layer) else "forward"
            vars(layer)[name] = partial(_forward_with_update, layer)


def _forward_with_update(layer: Any, x: Float[Tensor, "*token d_in"]) -> Float[Tensor, "*token d_out"]:
    """Run a LoRA layer, with the update added inside the base layer's matrix product."""
    base = layer.get_base_layer()
    rows = x.reshape(-1, x.shape[-1]).to(base.weight.device)
    (name,) = layer.active_adapters
    down = layer.lora_A[name]
    up = layer.lora_B[name]
    update = up(down(rows.to(down.weight.dtype))) * layer.scaling[name]
    product = torch.addmm(update.to(rows.dtype), rows, base.weight.T)
    if base.bias is not None:
        # The bias comes last. It would swallow the update if the two were rounded together first.
        product = product + base.bias
    return product.view(*x.shape[:-1], -1)


def _keep_only_modules_in_use(network: Module) -> None:
    """Replace PEFT's wrapper around a module that was trained whole by the version in use: trained or original."""
    from peft.utils import ModulesToSaveWrapper

    for name, module in list(network.named_modules()):
        if isinstance(module, ModulesToSaveWrapper):
            trained = [module.modules_to_save[key] for key in module.active_adapters if key in module.modules_to_save]
            in_use = trained[0] if trained and not module.disable_adapters else module.original_module
            network.set_submodule(name, in_use)


def _merges_exactly(network: Module) -> bool:
    """Return whether every adapted weight is in float32, in memory, and not tied to another."""
    if is_quantised(network) or any(weight.is_meta for weight in network.parameters()):
        return False
    uses = Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))
    adapted = (weight for layer in adapter_layers(network).values() for weight in layer.get_base_layer().parameters())
    return all(weight.dtype == torch.float32 and uses[id(weight)] == 1 for weight in adapted)
