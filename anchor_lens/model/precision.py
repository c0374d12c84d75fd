"""Keeping float32 exact, whatever the process has switched on for speed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Suspend autocast and TF32, whose rounding depends on the batch and could pass for a hook's effect."""
    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        backends: Any = torch.backends
        library, products = (backends.cudnn, backends.cuda) if device.type == "cuda" else (backends.mkldnn,) * 2
        products = getattr(products, "matmul", None)
        # Before version 2.9, torch has only the second switch.
        name, exact = ("fp32_precision", "ieee") if hasattr(products, "fp32_precision") else ("allow_tf32", False)
        # A switch that was never set reads as the one above it, and writing that back would pin it. So go from the top.
        for switch in (backends, library, products) if exact else (products,):
            if all(getattr(own, name, exact) not in (exact, "none") for own in (products, switch)):
                stack.callback(setattr, switch, name, getattr(switch, name))
                setattr(switch, name, exact)
        yield
