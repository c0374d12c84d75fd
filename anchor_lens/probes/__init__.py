"""Linear probes for whether an answer is right."""
