"""The settings of torch under which a pass runs, and the faster order of a matrix product for a pass of few tokens."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

_FEW_TOKENS = range(2, 65)
"""For one token the two orders are the same product, and for many the usual order is as fast."""


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Suspend autocast and TF32, whose rounding depends on the batch and could pass for a hook's effect."""
    backends: Any = torch.backends
    if device.type == "cuda":
        library = backends.cudnn
        products = backends.cuda.matmul
    else:
        library = backends.mkldnn
        products = getattr(backends.mkldnn, "matmul", None)

    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if hasattr(products, "fp32_precision"):
            # A switch that was never set shows the value of the switch above it, and writing that value back would pin
            # it. So the switches are turned from the top down, and only while the products are still rounded.
            for switch in (backends, library, products):
                if _rounds(products) and _rounds(switch):
                    stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                    switch.fp32_precision = "ieee"
        elif getattr(products, "allow_tf32", False):  # the only switch before torch 2.9
            stack.callback(setattr, products, "allow_tf32", True)
            products.allow_tf32 = False
        yield


def _rounds(switch: object) -> bool:
    return getattr(switch, "fp32_precision", "ieee") not in ("ieee", "none")


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Leave attention to torch's other kernels. cuDNN plans anew for each shape, and no two of our passes share one."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def products_tuned_for(n_tokens: int, linears: Sequence[torch.nn.Linear]) -> AbstractContextManager[None]:
    """In a pass of few tokens, let the linear layers compute W·xᵀ in place of x·Wᵀ.

    With few rows, the processor's library spreads the first product over its threads, and the second hardly at all.
    benchmarks/speed/products.py measures the gain.
    """
    forwards = {}
    if n_tokens in _FEW_TOKENS and torch.get_num_threads() > 1:
        for linear in linears:
            is_wrapped = "forward" in vars(linear)  # as accelerate does to a layer that it offloads
            if linear.weight.is_cpu and linear.weight.dtype == torch.float32 and not is_wrapped:
                forwards[linear] = partial(_weights_first, linear)
    return replaced_forwards(forwards)


def _weights_first(linear: torch.nn.Linear, x: Float[Tensor, "*token d_in"]) -> Float[Tensor, "*token d_out"]:
    rows = x.reshape(-1, x.shape[-1])
    product = (linear.weight @ rows.T).T.contiguous().view(*x.shape[:-1], -1)
    return product if linear.bias is None else product.add_(linear.bias)


@contextmanager
def replaced_forwards(forwards: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Give each module another `forward`, and afterwards the one that it had."""
    earlier = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, forward in earlier.items():
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward
