"""ΔP and accuracy by layer and pathway, with the flip rates and claims that say whether to believe them."""

import pandas as pd
import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/study")
runs = study.reference_runs(options)
al.figures.save(runs, options.out, only=["delta_p", "flip_rate", "accuracy", "popularity", "probe_auc"])
for table in ("overview", "claims", "gaps"):
    pd.concat(getattr(run, table) for run in runs).to_csv(
        options.out / f"{table}.csv", index=False, float_format="%.4g"
    )
