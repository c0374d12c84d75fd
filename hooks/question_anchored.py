"""Give the exact question the MLP outputs of another question, as if the model recalled other facts.

anchor-lens run --hook hooks/question_anchored.py
"""

from jaxtyping import Float
from torch import Tensor

import anchor_lens as al
from anchor_lens.hooks import swap_questions


@al.hook(site="mlp_out", touches="exact_question", donors=swap_questions)
def question_anchored_patch(
    x: Float[Tensor, "batch pos d_model"], ctx: al.HookContext, strength: float = 1.0
) -> Float[Tensor, "batch pos d_model"]:
    return x.lerp(ctx.from_donors(x), strength)
