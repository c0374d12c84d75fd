"""Detectors of wrong answers: compared on held-out folds, and kept for new questions."""
