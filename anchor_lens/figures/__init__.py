"""A result in, a matplotlib Figure out. Each function is named after the measure that it draws."""

from anchor_lens.figures.detectors import detection, transfer
from anchor_lens.figures.experiments import (
    activation_patching,
    answer_only,
    head_knockout,
    logit_lens,
    patching_logprob,
    saliency,
    token_patching,
    window_knockout,
)
from anchor_lens.figures.pathways import (
    accuracy,
    delta_p,
    flip_rate,
    idk_probability,
    idk_rate,
    popularity,
    probe_auc,
    stability,
)
from anchor_lens.figures.saving import save
from anchor_lens.figures.training import retention

__all__ = [
    "accuracy",
    "activation_patching",
    "answer_only",
    "delta_p",
    "detection",
    "flip_rate",
    "head_knockout",
    "idk_probability",
    "idk_rate",
    "logit_lens",
    "patching_logprob",
    "popularity",
    "probe_auc",
    "retention",
    "saliency",
    "save",
    "stability",
    "token_patching",
    "transfer",
    "window_knockout",
]
