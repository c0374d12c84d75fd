"""What did fine-tuning change? A model and its LoRA adapter on the same questions, paired.

python analyses/base_against_adapter.py ADAPTER_FOLDER
"""

import sys

import anchor_lens as al

models = {"base": "HuggingFaceTB/SmolLM2-135M-Instruct", "fine-tuned": sys.argv[1]}
questions = al.load_questions("geography", limit=300)

results = []
for model in models.values():
    lens = al.Lens.load(model)
    results.append(al.analyses.pathways(lens, lens.answer(questions), refusal_prompt=None))

comparison = al.analyses.compare(*results, names=list(models))
print(comparison)
al.figures.save(comparison, "runs/base-against-adapter")
