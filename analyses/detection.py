"""The detectors on the built-in questions and the four benchmarks. It adds to the runs of layer_curves.py."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/detection")
models, datasets = options.model or [study.MEDIUM], options.data or ["geography", *study.BENCHMARKS]
runs = [study.run(options, model, datasets, experiments="detection") for model in models]
al.figures.save(runs, options.out, only=["detection", "transfer"])
