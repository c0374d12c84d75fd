"""Quantised weights, which run as they are stored. bitsandbytes's 4-bit layers are the kind that is tested."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import Module

from anchor_lens.errors import AnchorLensError


def is_quantised(network: Module) -> bool:
    config = getattr(network, "config", None)
    return getattr(config, "quantization_config", None) is not None or any(map(is_packed, network.parameters()))


def is_packed(weight: torch.Tensor) -> bool:
    """Return whether a tensor holds quantised codes, whatever its dtype says. A cast would destroy them."""
    return hasattr(weight, "quant_state") or not weight.is_floating_point() or weight.dtype.itemsize < 2


def four_bit_layers(network: Module) -> list[Any]:
    return [module for module in network.modules() if hasattr(module._parameters.get("weight"), "quant_state")]


def refuse_eight_bits(name: str, config: Mapping[str, Any]) -> None:
    settings = config.get("quantization_config") or {}
    if settings.get("load_in_8bit") or settings.get("_load_in_8bit"):
        raise AnchorLensError(
            f"{name} is in bitsandbytes's 8 bits, where a token's rounding depends on all the others in its pass, "
            "so a cut could not keep the question from the answer; use 4 bits or bfloat16."
        )


def keep_differentiable(network: Module) -> None:
    """Keep bitsandbytes from repacking its weights for a processor's bfloat16 kernel, which has no backward pass."""
    for layer in four_bit_layers(network):
        layer.support_avx512bf16_for_cpu = False
        if getattr(layer.weight.quant_state, "packing_format_for_cpu", False):
            layer.state_dict()  # this is bitsandbytes's public way to undo the repacking
