"""The detectors that are compared."""

SAMPLES = 5

METHODS = {
    "combined": ("ours", 2),
    "probe": ("baseline", 1),
    "mixture": ("published", 1),
    "mixture_random_gate": ("ablation", 1),
    "mixture_random_experts": ("ablation", 1),
    "mixture_score_gate": ("ablation", 1),
    "reweighting": ("published", 2),
    "mean_logit": ("baseline", 1),
    "min_logit": ("baseline", 1),
    "mean_probability": ("baseline", 1),
    "min_probability": ("baseline", 1),
    "p_true": ("baseline", 2),
    "agreement": ("baseline", 1 + SAMPLES),
    "question_only": ("baseline", 1),
    "surface": ("baseline", 1),
    "shuffled": ("control", 2),
}
"""Each one's kind, and its passes over a new question. Generating the answer counts as one."""
