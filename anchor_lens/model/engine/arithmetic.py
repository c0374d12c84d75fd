"""How a pass does its matrix products: in full precision, and in the faster order when it has few tokens."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor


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


_FEW_TOKENS = range(2, 65)


class Products:
    """With few rows, the processor's library spreads W·xᵀ over its threads and x·Wᵀ hardly at all."""

    def __init__(self, network: torch.nn.Module) -> None:
        self._linears = [module for module in network.modules() if type(module) is torch.nn.Linear]

    def tuned_for(self, n_tokens: int) -> AbstractContextManager[None]:
        candidates = self._linears if n_tokens in _FEW_TOKENS and torch.get_num_threads() > 1 else []
        # A module with a forward of its own is offloaded or wrapped, and is left to it.
        plain = (
            m for m in candidates if m.weight.is_cpu and m.weight.dtype == torch.float32 and "forward" not in vars(m)
        )
        return replaced_forwards({module: partial(_weights_first, module) for module in plain})


def _weights_first(linear: torch.nn.Linear, x: Float[Tensor, "*token d_in"]) -> Float[Tensor, "*token d_out"]:
    product = (linear.weight @ x.reshape(-1, x.shape[-1]).T).T.contiguous().view(*x.shape[:-1], -1)
    return product if linear.bias is None else product.add_(linear.bias)


@contextmanager
def replaced_forwards(forwards: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Give each module another `forward`, and afterwards the one that it had."""
    own = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, previous in own.items():
            vars(module).pop("forward", None)
            vars(module).update({"forward": previous} if previous else {})
