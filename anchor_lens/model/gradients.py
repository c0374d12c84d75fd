"""Gradients of a readout with respect to attention weights."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.model.adapters import Adapter, attached
from anchor_lens.model.forward import Finished, finish


def attention_attribution(
    adapter: Adapter,
    ids: Sequence[int],
    site: str,
    layer: int,
    position: int,
    loss: Callable[[Tensor], Tensor],
) -> Float[Tensor, "layer head query key"]:
    """A ⊙ ∂L/∂A in layers 0 to `layer`, where L is `loss` of the activation at `site`.

    The weights' own gradients are neither computed nor changed.
    """
    patterns: list[Tensor] = []
    readout: list[Tensor] = []

    def keep(into: list[Tensor], x: Tensor) -> Tensor:
        into.append(x if x.requires_grad else x.detach().requires_grad_())
        return into[-1]

    with torch.enable_grad():
        with ExitStack() as stack, adapter.evaluating(), suppress(Finished):
            for earlier in range(layer + 1):
                stack.enter_context(adapter.editing("pattern", earlier, partial(keep, patterns)))
            stack.enter_context(adapter.editing(site, layer, partial(keep, readout)))
            stack.enter_context(attached(adapter.point("resid_post", layer), finish))
            adapter.forward(torch.tensor([ids], device=adapter.device))
        value = loss(readout[0][0, position].flatten().cpu().double())
        gradients = torch.autograd.grad(value, patterns, materialize_grads=True)
    return torch.stack([(a.detach().float() * g.float())[0].cpu() for a, g in zip(patterns, gradients, strict=True)])
