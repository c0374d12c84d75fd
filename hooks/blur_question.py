"""Give every token of the question their mean attention output.

A mean mixes positions, so this hook declares no `touches` and gets one whole example at a time.

    anchor-lens run --hook hooks/blur_question.py
"""

from jaxtyping import Float
from torch import Tensor

import anchor_lens as al


@al.hook(site="attn_out")
def blur_question(x: Float[Tensor, "batch pos d_model"], ctx: al.HookContext) -> None:
    question = ctx.mask("question")
    x[question] = x[question].mean(dim=0)
