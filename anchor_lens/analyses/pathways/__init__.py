"""The pathway analysis: measure, probe, split by the knockout, and test the split."""
