"""The published setting, with replies in whole sentences: under its own probe, and under our balanced one."""

import study

options = study.parse(__doc__, out="figures/study/sentences", limit=500)
models, datasets = options.model or [study.MEDIUM], options.data or ["popqa", "triviaqa"]
figures, layers = ["delta_p", "flip_rate", "information"], None if options.model else range(1, 32, 3)

runs = [study.run(options, model, datasets, "-sentences", preset="sentences", layers=layers) for model in models]
study.publish(runs, options.out, [*figures, "restated_subject", "idk_rate"])
balanced = [
    study.refitted(options, model, dataset, "-sentences", probe="logistic", balance=True)
    for model in models
    for dataset in datasets
]
study.publish(balanced, options.out / "balanced", figures)
