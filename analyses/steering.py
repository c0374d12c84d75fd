"""Steer replies along a truth direction while they are written, beside random directions of the same length."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch

import anchor_lens as al

LAYER = 19
STRENGTHS = (-0.4, -0.2, 0.2, 0.4)  # as shares of the stream's length
MEASURES = {"accuracy": "Accuracy", "idk_rate": "I-don't-know rate", "broken": "Broken replies"}

lens = al.Lens.load("HuggingFaceTB/SmolLM2-360M-Instruct")
questions = al.load_questions("geography", limit=300)
tested = questions[::3]
subjects = {question.subject for question in tested}
answers = lens.answer([question for question in questions if question.subject not in subjects])
result = al.analyses.pathways(lens, answers, site="resid_post", layers=LAYER, refusal_prompt=None)
length = float(torch.from_numpy(result.activations()).norm(dim=-1).mean())

noise = torch.randn(4, lens.d_model, generator=torch.Generator().manual_seed(0))
directions = {f"random {number}": each / each.norm() for number, each in enumerate(noise, 1)}
directions["truth"] = result.probes.direction(LAYER)

unsteered = lens.answer(tested, prompt="refusal")  # which gives leave to say "I don't know"
tables = []
for name, direction in directions.items():
    for strength in STRENGTHS:
        push = al.hooks.steer(direction, at="generating", scale=strength * length, layers=LAYER)
        paired = al.analyses.compare(unsteered, lens.answer(tested, prompt="refusal", hooks=[push]))
        tables.append(paired.comparison.assign(direction=name, strength=strength))
table = pd.concat(tables).drop(columns=["model", "dataset"])

figure, axes = plt.subplots(1, len(MEASURES), figsize=(9, 3), sharey=True, layout="constrained")
for ax, (measure, title) in zip(axes, MEASURES.items(), strict=True):
    for name, rows in table[table["measure"] == measure].groupby("direction"):
        line = rows.set_index("strength")[["difference", "low", "high"]].reindex(sorted([0, *STRENGTHS]), fill_value=0)
        if name == "truth":
            (truth,) = ax.plot(line["difference"], "o-", color="C0", label="Truth direction, with its 95% interval")
            ax.fill_between(line.index, line["low"], line["high"], color="C0", alpha=0.15, linewidth=0)
        else:
            (control,) = ax.plot(line["difference"], color="grey", linewidth=0.9, label="Control: random directions")
    ax.set(title=title, xlabel="Strength (share of the stream's length)")
axes[0].set_ylabel("Steered less unsteered (points)")
figure.legend(handles=[truth, control], loc="outside lower center", ncols=2, frameon=False)

Path("runs/steering").mkdir(parents=True, exist_ok=True)
figure.savefig("runs/steering/steering.png", dpi=150)
table.to_csv("runs/steering/steering.csv", index=False)
print(unsteered)
print(table.pivot_table("difference", ["measure", "strength"], "direction").round(1))
print("The fewest questions behind an accuracy, which leaves truncated replies out:", table["n"].min())
