"""A model's weights at one moment: a copy to measure, and a digest to compare."""

from copy import deepcopy
from typing import Any

import torch

from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import fingerprint
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import wrap_in_bridge


def lens_on_copy(model: Any, tokenizer: Any, device: torch.device | str | None, dtype: torch.dtype | None) -> Lens:
    """TransformerLens rebuilds the model that it wraps, so one that is in training has to be copied."""
    copy = deepcopy(model)
    for module in copy.modules():
        # Mixed precision replaces the outermost forward with one that autocasts.
        if vars(module).pop("_original_forward", None):
            vars(module).pop("forward", None)
    if not hasattr(copy, "set_attn_implementation"):
        raise AnchorLensError(f"A {type(model).__name__} is not a transformers model, so it cannot be measured.")
    copy.requires_grad_(False).to(device=device)
    # As when a checkpoint is loaded: cast before merging, with adapters and rotary frequencies in float32.
    for name, weight in copy.named_parameters():
        weight.data = weight.data.to(torch.float32 if "lora_" in name else dtype or weight.dtype)
    if hasattr(copy, "merge_and_unload"):
        copy = copy.merge_and_unload()
    return Lens(wrap_in_bridge(copy, tokenizer), tokenizer=tokenizer)


def weights_digest(lens: Lens) -> str | None:
    """The same for equal weights however they were stored, or None if some are offloaded."""
    weights = list(lens._adapter.network.parameters())
    return None if any(weight.is_meta for weight in weights) else fingerprint(weights)
