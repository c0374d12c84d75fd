"""Probes for whether an answer is right: one type, its kinds, and cross-fitting."""
