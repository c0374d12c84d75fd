"""The published setting, with replies in whole sentences: under its own probe, and under our balanced one."""

import study

options = study.parse(__doc__, out="figures/study/sentences")
models, datasets = options.model or [study.MEDIUM], options.data or study.IN_SENTENCES
figures = ["delta_p", "flip_rate", "information"]

runs = [study.in_sentences(options, model, datasets) for model in models]
study.publish(runs, options.out, [*figures, "restated_subject", "idk_rate"])
balanced = [
    study.refitted(options, model, dataset, "-sentences", probe="logistic", balance=True)
    for model in models
    for dataset in datasets
]
study.publish(balanced, options.out / "balanced", figures)
