"""Does the split depend on the kind of probe? The same answers under a mass-mean probe and a scikit-learn one."""

from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import anchor_lens as al

lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
answers = lens.answer(al.load_questions("geography", limit=300))
probes = {"mass-mean": "mass-mean", "ridge": make_pipeline(StandardScaler(), RidgeClassifier(alpha=1000))}

results = []
for name, probe in probes.items():
    result = al.analyses.pathways(lens, answers, probe=probe, layers=range(9, 30, 4), refusal_prompt=None)
    print(result)
    al.figures.save(result, f"runs/custom-probe/{name}", only=["delta_p", "flip_rate", "probe_auc"])
    results.append(result)

al.figures.save(al.analyses.compare(*results, names=list(probes)), "runs/custom-probe")
