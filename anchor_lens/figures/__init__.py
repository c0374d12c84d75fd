"""A result in, a matplotlib figure out. `chart` draws any measure, and `save` draws all that a result allows."""

from anchor_lens.figures.curves import chart, figure_of
from anchor_lens.figures.detectors import detection, token_detection, transfer
from anchor_lens.figures.files import save
from anchor_lens.figures.groups import refusals
from anchor_lens.figures.passages import conflict, copying_heads
from anchor_lens.figures.training import retention

accuracy = figure_of("accuracy")
activation_patching = figure_of("activation_patching")
answer_only = figure_of("answer_only")
by_position = figure_of("by_position", optional_controls=False)
by_position_and_grade = figure_of("by_position_and_grade")
conflict_layers = figure_of("conflict_layers", "Draw where cutting the passage turns an answer back to memory.")
delta_p = figure_of("delta_p")
flip_rate = figure_of("flip_rate", optional_controls=False)
head_knockout = figure_of("head_knockout", optional_controls=False)
idk_probability = figure_of("idk_probability")
idk_rate = figure_of("idk_rate")
information = figure_of("information")
logit_lens = figure_of("logit_lens")
patching_curves = figure_of("patching_curves", "Draw a patching map as a line for each span, by layer.")
patching_logprob = figure_of("patching_logprob", optional_controls=False)
patching_map = figure_of("patching_map", "Draw a causal trace as a heat map.", optional_controls=False)
popularity = figure_of("popularity")
probe_auc = figure_of("probe_auc", optional_controls=False)
restated_subject = figure_of("restated_subject", "Draw the knockout with and without the restated subject.")
saliency = figure_of("saliency")
sources = figure_of("sources", "Draw what cutting the question, the passage or the earlier answer flips.")
sources_information = figure_of("sources_information", "Draw how much information about truth each of those takes.")
stability = figure_of("stability", optional_controls=False)
token_patching = figure_of("token_patching")
window_knockout = figure_of("window_knockout")

__all__ = [
    "accuracy",
    "activation_patching",
    "answer_only",
    "by_position",
    "by_position_and_grade",
    "chart",
    "conflict",
    "conflict_layers",
    "copying_heads",
    "delta_p",
    "detection",
    "flip_rate",
    "head_knockout",
    "idk_probability",
    "idk_rate",
    "information",
    "logit_lens",
    "patching_curves",
    "patching_logprob",
    "patching_map",
    "popularity",
    "probe_auc",
    "refusals",
    "restated_subject",
    "retention",
    "saliency",
    "save",
    "sources",
    "sources_information",
    "stability",
    "token_detection",
    "token_patching",
    "transfer",
    "window_knockout",
]
