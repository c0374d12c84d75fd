"""Where does the model recall a capital? Give it one country's activations while it reads another country's name."""

import anchor_lens as al

lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def fact(country: str, capital: str) -> al.Answer:
    return lens.encode(f"The capital of {country} is", answer=f" {capital}", spans={"subject": country})


by_position = al.analyses.patching_map(lens, fact("France", "Paris"), fact("Japan", "Tokyo"))
print(by_position)
al.figures.save(by_position, "runs/causal-trace/one-pair")

capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Egypt": "Cairo", "Peru": "Lima"}
clean = [fact(country, capital) for country, capital in capitals.items()]
by_head = al.analyses.patching_map(lens, clean, [fact("Spain", "Madrid")] * len(clean), by="head")
print(by_head)
al.figures.save(by_head, "runs/causal-trace/five-pairs")
