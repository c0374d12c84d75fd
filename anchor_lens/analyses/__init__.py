"""The experiments. Each returns tables with per-example rows, which `anchor_lens.figures` draws.

`pathways` comes first. `detection` stands alone. The others take its result, and reuse its examples and probes.
"""

from anchor_lens.analyses.activation_patching import activation_patching
from anchor_lens.analyses.answer_only import answer_only
from anchor_lens.analyses.detecting.experiment import DetectionResult, detection
from anchor_lens.analyses.hook_effects import hook_effects
from anchor_lens.analyses.localising import head_knockout, window_knockout
from anchor_lens.analyses.logit_lens import logit_lens
from anchor_lens.analyses.pathways import pathways
from anchor_lens.analyses.saliency import saliency
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.analyses.token_patching import token_patching

__all__ = [
    "DetectionResult",
    "PathwayResult",
    "activation_patching",
    "answer_only",
    "detection",
    "head_knockout",
    "hook_effects",
    "logit_lens",
    "pathways",
    "saliency",
    "token_patching",
    "window_knockout",
]
