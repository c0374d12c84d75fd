"""One model and dataset with attention cut after the softmax (zero) and before it (mask)."""

import study
from sklearn.metrics import cohen_kappa_score

import anchor_lens as al

options = study.parse(__doc__, out="figures/knockout-modes", limit=600, work="runs/modes")
model, data = (options.model or [study.MEDIUM])[0], (options.data or ["geography"])[:1]
runs = {
    "zero": study.run(options, model, data, dtype="float32"),
    "mask": study.run(options, model, data, suffix="-mask", dtype="float32", mode="mask", refusal_prompt=None),
}
named = [
    al.Results(curves=run.curves.assign(dataset=run.curves["dataset"] + f", {mode}")) for mode, run in runs.items()
]
al.figures.save(named, options.out, only=["delta_p", "flip_rate"])

zero, mask = (run.effects.query("condition == 'knockout'") for run in runs.values())
paired = zero.merge(mask, on=["dataset", "id", "layer"], suffixes=("_zero", "_mask"))
agreement = paired.groupby("layer").apply(lambda rows: cohen_kappa_score(rows["pathway_zero"], rows["pathway_mask"]))
agreement.rename("kappa").to_csv(options.out / "agreement.csv", float_format="%.4g")
print(f"The modes' splits agree at a median κ of {agreement.median():.2f} over the layers.")
