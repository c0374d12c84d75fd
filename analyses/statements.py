"""Probe true and false statements, and test the same probes on their negations: `statements.py [A.csv NOT_A.csv]`."""

import sys

import pandas as pd

import anchor_lens as al

if len(sys.argv) > 1:  # each file has the columns statement and label, and the first perhaps city
    plain, negated = map(pd.read_csv, sys.argv[1:3])
else:
    facts = [q for q in al.load_questions("geography", limit=300) if q.relation == "country"]
    places = [(q.subject, other.gold[0], q.gold[0]) for n, q in enumerate(facts) for other in (q, facts[n - 7])]
    rows = [(f"The city of {city} is in {said}.", said == country, city) for city, said, country in places]
    plain = pd.DataFrame(rows, columns=["statement", "label", "city"])
    negated = plain.assign(statement=plain["statement"].str.replace(" is in ", " is not in "), label=~plain["label"])

lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
found = al.analyses.probe(lens, plain["statement"], plain["label"], groups=plain.get("city"), name="statements")
on_negations = found.evaluate(
    lens, negated["statement"], negated["label"], groups=negated.get("city"), name="negations"
)
print(found.summary(), on_negations.summary(), sep="\n")
al.figures.save([found, on_negations], "runs/statements")
