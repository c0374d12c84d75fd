"""The detectors on the runs of layer_curves.py and sentences.py. Those that run the model again are tried on PopQA."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/detection")
short, whole = [], []
for model in options.model or [study.MEDIUM]:
    datasets = options.data or study.BENCHMARKS
    if "popqa" in datasets:
        study.run(
            options, model, ["popqa"], balance=True, costly_detectors="p_true,agreement,semantic_entropy,eigenscore"
        )
    short.append(study.run(options, model, datasets, balance=True, experiments="detection"))
    if not options.model:
        study.in_sentences(options, model, ["popqa"], costly_detectors="reweighting")
        whole.append(study.in_sentences(options, model, study.IN_SENTENCES, experiments="detection"))
al.figures.save(short, options.out, only=["detection", "transfer"])
if whole:
    al.figures.save(whole, options.out / "sentences", only="detection")
