"""The detectors that run the model again: reweighting in whole sentences, and the rivals on short answers."""

import study

import anchor_lens as al

options = study.parse(__doc__, out="figures/detection")
model, datasets = (options.model or [study.MEDIUM])[0], options.data or ["popqa"]

whole = study.in_sentences(options, model, datasets, costly_detectors="reweighting")
al.figures.save(whole, options.out / "sentences", only="detection")

rivals = "p_true,agreement,semantic_entropy,eigenscore"
halved = {"limit": options.limit // 2, "refusal_prompt": None}
short = study.run(options, model, datasets, "-rivals", costly_detectors=rivals, **halved)
al.figures.save(short, options.out / "rivals", only="detection")
