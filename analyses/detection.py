"""The detectors on the built-in questions and the four benchmarks."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/detection", work="runs/detection")
models, datasets = options.model or [study.MEDIUM], options.data or ["geography", *study.BENCHMARKS]
runs = [study.run(options, model, datasets, dtype="float32", experiments="detection") for model in models]
al.figures.save(runs, options.out, only=["detection", "transfer"])
