"""Push the answer's residual stream along a probe's direction, beside a random direction of the same length."""

import torch

import anchor_lens as al

LAYER = 19
lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
answers = lens.answer(al.load_questions("geography", limit=300))
# The probes at the steered layer must follow their own direction, so the later layers are the ones to watch.
result = al.analyses.pathways(lens, answers, site="resid_post", layers=range(LAYER, 30), refusal_prompt=None)

noise = torch.randn(lens.d_model, generator=torch.Generator().manual_seed(0))
directions = {"probe": result.probes.direction(layer=LAYER), "random": noise / noise.norm()}
scale = 0.1 * float(lens.read(result.examples, "resid_post", layers=LAYER).norm(dim=-1).mean())

print(f"Mean P(correct) at layers {LAYER} to 29")
for name, sign in (("probe", 0), ("probe", +1), ("probe", -1), ("random", +1), ("random", -1)):
    push = al.hooks.steer(directions[name], at="exact_answer", scale=sign * scale, layers=LAYER)
    scores = result.probes.scores(lens.read(result.examples, "resid_post", hooks=[push]), result.examples)
    print(f"{f'{sign:+} {name}' if sign else 'unsteered':<10}", *(f"{p:.2f}" for p in scores.mean(dim=0)))
