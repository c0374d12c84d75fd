"""Where does the model recall a capital? Restore one country's activations after another country's name."""

import anchor_lens as al

lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def fact(country: str, capital: str) -> al.Answer:
    return lens.encode(f"The capital of {country} is the city of", answer=f" {capital}", spans={"subject": country})


by_position = al.analyses.patching_map(lens, [fact("France", "Paris")], [fact("Spain", "Paris")])
print(by_position)
al.figures.save(by_position, "runs/causal-trace/one-pair")

capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Egypt": "Cairo", "South Korea": "Seoul"}
clean = [fact(country, capital) for country, capital in capitals.items()]
by_span = al.analyses.patching_map(lens, clean, [fact("Spain", capital) for capital in capitals.values()])
print(by_span)
al.figures.save(by_span, "runs/causal-trace/five-pairs")
