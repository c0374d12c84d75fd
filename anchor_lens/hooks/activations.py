"""Hooks that change the vectors at a span: patching, ablation and steering."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.spans import Span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.context import HookContext
from anchor_lens.hooks.hook import hook
from anchor_lens.hooks.sites import check_vector_site

Activation = Float[Tensor, "batch pos *width"]
Vectors = Float[Tensor, " d_model"] | Float[Tensor, "layer d_model"] | np.ndarray


@hook(site="resid_pre", touches=lambda at: at)
def patch_span(x: Activation, ctx: HookContext, at: Span | str) -> Activation:
    """Copy the activations at a span from `donors`.

    Args:
        at: The span.
    """
    return ctx.from_donors(x)


@hook(site="resid_pre", touches="exact_question")
def patch_question(x: Activation, ctx: HookContext) -> Activation:
    """Copy the activations at the exact question from `donors`."""
    return ctx.from_donors(x)


@hook(site="resid_pre", touches="exact_answer")
def patch_answer(x: Activation, ctx: HookContext) -> Activation:
    """Copy the activations at the exact answer from `donors`."""
    return ctx.from_donors(x)


@hook(site="mlp_out", touches=lambda at: at)
def zero_ablate(x: Activation, ctx: HookContext, at: Span | str = "exact_question") -> Activation:
    """Set the activations at a span to zero.

    Args:
        at: The span.
    """
    return _within(at, x, torch.zeros_like(x), ctx)


@hook(site="mlp_out", touches=lambda at: at)
def mean_ablate(x: Activation, ctx: HookContext, mean: Vectors, at: Span | str = "exact_question") -> Activation:
    """Set the activations at a span to a mean. You give it, so that no result depends on its batch.

    Args:
        mean: One vector, or one for each layer, such as `lens.read(answers, site, at, pool="mean").mean(dim=0)`.
        at: The span.
    """
    return _within(at, x, _vector(mean, x, ctx), ctx)


@hook(site="resid_post", touches=lambda at: at)
def steer(
    x: Activation, ctx: HookContext, direction: Vectors, at: Span | str = "exact_question", scale: float = 1.0
) -> Activation:
    """Add a vector to the activations at a span.

    Args:
        direction: One vector, such as `result.probes.direction(layer)`, or one for each of the model's layers.
        at: The span. To steer a reply while it is written, give `generating`.
        scale: What the vector is multiplied by. A probe's direction has length 1, while the stream may be hundreds
            long, so choose a share of that length: `lens.read` gives the stream.
    """
    return _within(at, x, x + scale * _vector(direction, x, ctx), ctx)


def _within(at: Span | str, x: Tensor, replacement: Tensor, ctx: HookContext) -> Tensor:
    check_vector_site(ctx.site)
    return torch.where(ctx.mask(at).view(*x.shape[:2], *[1] * (x.ndim - 2)), replacement, x)


def _vector(given: Vectors, x: Tensor, ctx: HookContext) -> Tensor:
    """Return this layer's vector, shaped like one token of `x`."""
    width = x[0, 0].numel()
    vectors = ctx._sent((id(given), x.dtype), lambda: _as_tensor(given, x.dtype))
    if vectors.shape not in ((width,), (ctx.n_layers, width)):
        raise AnchorLensError(
            f"At {ctx.site}, a vector has shape ({width},) or ({ctx.n_layers}, {width}), not {tuple(vectors.shape)}."
        )
    return (vectors[ctx.layer] if vectors.ndim == 2 else vectors).reshape(x.shape[2:])


def _as_tensor(given: Vectors, dtype: torch.dtype) -> Tensor:
    return torch.as_tensor(given if isinstance(given, Tensor) else np.array(given)).to(dtype)
