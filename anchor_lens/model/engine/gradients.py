"""Gradients through the model. A layer that passes none on is an error, since it would read as having no effect."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils._pytree import tree_leaves

from anchor_lens.errors import AnchorLensError, UndefinedError, first_cause
from anchor_lens.model.engine.adapters import Adapter
from anchor_lens.model.engine.call import calling
from anchor_lens.model.engine.checked_model import CheckedModel
from anchor_lens.model.memory import is_out_of_memory

_REMEDY = "load the model without the quantisation or kernel that it comes from"


@contextmanager
def unbroken_gradients(adapter: Adapter) -> Iterator[None]:
    """Raise if a module within a block takes a tensor that needs gradients, and gives back none that can pass them."""

    def check(layer: int, module: torch.nn.Module, arguments: Any, options: Any, output: Any) -> None:
        given = [x for x in tree_leaves((arguments, options)) if isinstance(x, Tensor)]
        results = [x for x in tree_leaves(output) if isinstance(x, Tensor) and x.is_floating_point()]
        if results and any(x.requires_grad for x in given) and not any(x.requires_grad for x in results):
            raise AnchorLensError(f"The {type(module).__name__} in layer {layer} has no backward pass; {_REMEDY}.")

    with ExitStack() as stack:
        for layer, block in enumerate(adapter.model.blocks):
            for module in block.modules():
                # A rotary embedding takes the stream only for its shape.
                if "rotary" not in type(module).__name__.lower():
                    stack.enter_context(module.register_forward_hook(partial(check, layer), with_kwargs=True))
        yield


def attention_attribution(
    model: CheckedModel,
    ids: Sequence[int],
    site: str,
    layer: int,
    position: int,
    loss: Callable[[Tensor], Tensor],
) -> Float[Tensor, "layer head query key"]:
    """Return A ⊙ ∂L/∂A in layers 0 to `layer`. A is the attention weights, and L is `loss` of the activation at `site`.

    The gradients of the model's parameters are neither computed nor changed.
    """
    attending_layers = model.adapter.layers_with("pattern", range(layer + 1))
    if not attending_layers:
        raise UndefinedError(f"This model has no attention up to layer {layer}.")
    patterns: list[Tensor] = []
    readout: list[Tensor] = []

    def keep(into: list[Tensor], x: Tensor) -> Tensor:
        # With frozen weights, the graph has to begin here.
        into.append(x if x.requires_grad else x.detach().requires_grad_())
        return into[-1]

    with calling(model, keeps_graph=True) as call:
        call.hold(unbroken_gradients(model.adapter))
        for attending_layer in attending_layers:
            call.edit("pattern", attending_layer, partial(keep, patterns))
        call.edit(site, layer, partial(keep, readout))
        call.stop_after(layer)
        call.run(torch.tensor([ids]))
    with torch.enable_grad():
        value = loss(readout[0][0, position].flatten().cpu().double())
        if not value.requires_grad:
            raise AnchorLensError("The loss has no gradient; compute it from the vector with torch's own operations.")
        gradients = _gradients(value, patterns)
    products = [
        (pattern.detach().float() * gradient.float())[0].cpu()
        for pattern, gradient in zip(patterns, gradients, strict=True)
    ]
    return torch.stack(products)


def _gradients(value: Tensor, patterns: Sequence[Tensor]) -> list[Tensor]:
    try:
        with warnings.catch_warnings():
            # For an operator without a backward pass, torch only warns, and leaves its share out.
            warnings.filterwarnings("error", message=".*autograd kernel was not registered")
            *earlier, last = torch.autograd.grad(value, patterns, allow_unused=True)
    except (RuntimeError, UserWarning) as error:
        if is_out_of_memory(error):
            raise
        raise AnchorLensError(f"Part of this model has no backward pass ({first_cause(error)}); {_REMEDY}.") from error
    if any(gradient is None for gradient in earlier):
        raise AnchorLensError(f"No gradient reaches this model's attention; {_REMEDY}.")
    # A site may lie before its own layer's attention, or beside it.
    return [*earlier, torch.zeros_like(patterns[-1]) if last is None else last]
