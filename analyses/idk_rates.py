"""The I-don't-know rate by layer and pathway, from the same runs as layer_curves.py."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/study")
runs = study.reference_runs(options)
al.figures.save(runs, options.out, only=["idk_rate", "idk_probability"])
study.publish_by_dataset(runs, options.out, "idk_rate")
