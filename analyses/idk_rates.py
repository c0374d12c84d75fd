"""The I-don't-know rate by layer and pathway, from the same runs as layer_curves.py."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/study")
al.figures.save(study.reference_runs(options), options.out, only=["idk_rate", "idk_probability"])
