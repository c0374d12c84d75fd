"""ΔP and accuracy by layer and pathway, with the controls and claims that say whether to believe them."""

import study

options = study.parse(__doc__, out="figures/study")
figures = ["delta_p", "flip_rate", "information", "accuracy", "popularity", "probe_auc"]
runs = study.reference_runs(options)
study.publish(runs, options.out, figures)
for measure in ("delta_p", "accuracy"):
    study.publish_by_dataset(runs, options.out, measure)
