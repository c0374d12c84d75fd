"""Scale down the MLP outputs at the exact question, at two strengths. Each gets its own curve.

anchor-lens run --hook hooks/dampen.py
"""

import torch
from jaxtyping import Float
from torch import Tensor

import anchor_lens as al


@al.hook(site="mlp_out", touches="exact_question")
def dampen(
    x: Float[Tensor, "batch pos d_model"], ctx: al.HookContext, factor: float = 0.5
) -> Float[Tensor, "batch pos d_model"]:
    return torch.where(ctx.mask("exact_question")[..., None], x * factor, x)


mild = dampen(factor=0.5)
strong = dampen(factor=0.1)
