"""The runs of layer_curves.py under the field's usual probe. It is slow to fit, so every fourth layer is taken."""

import study

options = study.parse(__doc__, out="figures/study/unscaled")
study.reference_runs(options)
results = [
    study.refitted(options, model, dataset, every=4, probe="unscaled", balance=False)
    for model, datasets in study.plan(options).items()
    for dataset in datasets
]
study.publish(results, options.out, ["delta_p", "flip_rate", "information", "accuracy", "idk_rate"])
