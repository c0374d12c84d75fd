"""Fit a detector of wrong answers, and use it on plain questions that have no gold answer."""

import anchor_lens as al

lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
graded = lens.answer(al.load_questions("geography", limit=300))
detector = al.analyses.detection(lens, graded, splits=1).detectors["geography"]

answers = lens.answer(["What is the capital of Peru?", "What is the capital of Palau?", "In which country is Tartu?"])
print(detector.score(lens, answers)[["question", "answer", "probability", "pathway"]].to_string())
