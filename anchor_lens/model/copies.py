"""A model's weights at one moment: a copy to measure, and a digest to compare."""

import hashlib
from copy import deepcopy
from typing import Any

import torch

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import wrap_in_bridge


def lens_on_copy(model: Any, tokenizer: Any, device: torch.device | str | None, dtype: torch.dtype | None) -> Lens:
    """TransformerLens rebuilds the model that it wraps, so one that is in training has to be copied."""
    copy = deepcopy(model)
    for module in copy.modules():
        # Mixed precision replaces the outermost forward with one that autocasts.
        if vars(module).pop("_original_forward", None):
            vars(module).pop("forward", None)
    if hasattr(copy, "peft_config") and hasattr(copy, "merge_and_unload"):
        copy = copy.merge_and_unload()
    elif not hasattr(copy, "set_attn_implementation"):
        raise AnchorLensError(f"A {type(model).__name__} is not a transformers model, so it cannot be measured.")
    copy.requires_grad_(False).to(device=device)
    # The rotary frequencies stay in float32, as they do when a model is loaded.
    for weight in copy.parameters() if dtype else ():
        weight.data = weight.data.to(dtype)
    return Lens(wrap_in_bridge(copy, tokenizer), tokenizer=tokenizer)


def weights_digest(lens: Lens) -> str | None:
    """The same for equal weights however they were stored, or None if some are offloaded."""
    digest = hashlib.sha256()
    for weight in lens._adapter.network.parameters():
        if weight.is_meta:
            return None
        digest.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
