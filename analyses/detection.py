"""The detectors on the built-in questions and the four benchmarks, with the costly ones on two of them."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/detection", work="runs/detection")
datasets, runs = options.data or ["geography", *study.BENCHMARKS], []
for model in options.model or [study.MEDIUM]:
    if costly := [name for name in datasets if name in ("geography", "popqa")]:
        study.run(options, model, costly, dtype="float32", costly_detectors="all")
    runs.append(study.run(options, model, datasets, dtype="float32", experiments="detection"))
al.figures.save(runs, options.out, only=["detection", "transfer"])
