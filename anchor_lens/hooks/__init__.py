"""The hook decorator and the built-in hooks."""

from anchor_lens.data.editing import choose_donors, edit_tokens, patch_tokens, swap_questions
from anchor_lens.hooks.activations import (
    mean_ablate,
    patch_answer,
    patch_question,
    patch_span,
    steer,
    zero_ablate,
)
from anchor_lens.hooks.attention import knockout, reweight_attention
from anchor_lens.hooks.context import HookContext
from anchor_lens.hooks.hook import hook

__all__ = [
    "HookContext",
    "choose_donors",
    "edit_tokens",
    "hook",
    "knockout",
    "mean_ablate",
    "patch_answer",
    "patch_question",
    "patch_span",
    "patch_tokens",
    "reweight_attention",
    "steer",
    "swap_questions",
    "zero_ablate",
]
