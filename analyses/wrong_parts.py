"""Fit a detector of wrong parts to replies with marked spans, such as RAGTruth's, and compare it with its rivals."""

import sys
from pathlib import Path

import anchor_lens as al

lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
questions = al.load_questions(sys.argv[1])
found = al.analyses.token_detection(lens, lens.answer(questions))
print(found.summary())

out = Path("runs", f"wrong-parts-{questions.name}")
found.save(out)
al.write_report(out)
