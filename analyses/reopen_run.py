"""Carry on in Python from a command-line run: a new hook, on the stored answers and probes.

anchor-lens run --model HuggingFaceTB/SmolLM2-135M-Instruct --limit 300 --out runs/geography-135m
"""

import anchor_lens as al

result = al.load_run("runs/geography-135m").pathways()
lens = al.Lens.load(result.examples.model)


@al.hook(site="mlp_out", touches="subject")
def mute_subject(x, ctx):
    x[ctx.mask("subject")] = 0


muted = al.analyses.hook_effects(lens, result, mute_subject(layers=range(10)))
print(muted)
result.save("runs/muted-subject", also=muted)
print(al.write_report("runs/muted-subject"))
