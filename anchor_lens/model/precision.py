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
        backend: Any = getattr(torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn, "matmul", None)
        # Before version 2.9, torch has only the second switch.
        name, exact = ("fp32_precision", "ieee") if hasattr(backend, "fp32_precision") else ("allow_tf32", False)
        if (chosen := getattr(backend, name, exact)) not in (exact, "none"):
            stack.callback(setattr, backend, name, chosen)
            setattr(backend, name, exact)
        yield
