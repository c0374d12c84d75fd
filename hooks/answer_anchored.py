"""Give the exact answer the attention outputs that it would have had after another question.

anchor-lens run --hook hooks/answer_anchored.py
"""

from jaxtyping import Float
from torch import Tensor

import anchor_lens as al
from anchor_lens.hooks import swap_questions


@al.hook(site="attn_out", touches="exact_answer", donors=swap_questions)
def answer_anchored_patch(
    x: Float[Tensor, "batch pos d_model"], ctx: al.HookContext
) -> Float[Tensor, "batch pos d_model"]:
    return ctx.from_donors(x)
