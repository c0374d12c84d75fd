"""Telling rounding from error, where two ways of running a model should give the same activations.

Most models agree to a fixed tolerance. Two kinds do not, though nothing is wrong:

- Some magnify rounding, as Pythia does with its huge attention scores. So where the tolerance is missed, noise of the
  size of one rounding is put into the model's stream, and a few times the effect of that noise is allowed.
- In half precision, rounding can send a token to another expert. So there a minority of tokens may differ at will.
"""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.model.engine.call import calling
from anchor_lens.model.engine.checked_model import CheckedModel

_TIMES_THE_NOISE = 4
_AGREEING_SHARE = 0.7
_TRIAL_TOKENS = 32


def relative_errors(
    value: Float[Tensor, "*rows width"], reference: Float[Tensor, "*rows width"]
) -> Float[Tensor, "*rows"]:
    return torch.div((value - reference).norm(dim=-1), reference.norm(dim=-1).clamp(min=1e-20))


def disagreement(
    model: CheckedModel, value: Float[Tensor, "token *layer width"], reference: Float[Tensor, "token *layer width"]
) -> float:
    """The largest relative error. For experts in half precision, it is the error that most tokens stay within."""
    errors = relative_errors(value, reference)
    if model.adapter.is_half_precision and model.adapter.has_experts:
        errors = errors.quantile(_AGREEING_SHARE, dim=0, interpolation="lower")
    return float(errors.max())


def is_rounding(model: CheckedModel, error: float) -> bool:
    tolerance = 5e-2 if model.adapter.is_half_precision else 1e-4
    ceiling = 0.25 if model.adapter.is_half_precision else 1e-2
    if error <= tolerance:
        return True
    return error <= ceiling and error <= _TIMES_THE_NOISE * _effect_of_rounding(model)


def _effect_of_rounding(model: CheckedModel) -> float:
    adapter = model.adapter
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(min(adapter.model.cfg.d_vocab, 1000), (1, _TRIAL_TOKENS), generator=generator)

    def shake(size: float, x: Tensor) -> Tensor:
        noise = torch.randn(x.shape, generator=generator).to(x.device)
        return (x.float() + size * noise * x.float()).to(x.dtype)

    def streams_under_noise(size: float) -> Float[Tensor, "token layer width"]:
        streams: list[Tensor] = []
        with calling(model) as call:
            for layer in range(adapter.n_layers):
                call.edit("resid_pre", layer, partial(shake, size))
                call.edit("resid_post", layer, lambda x: streams.append(x[0].cpu().float()))
            call.run(ids[:, : adapter.context_length])
        return torch.stack(streams, dim=1)

    one_rounding = torch.finfo(adapter.coarsest_dtype).eps / 2
    return disagreement(model, streams_under_noise(one_rounding), streams_under_noise(0.0))
