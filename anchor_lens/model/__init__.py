"""The only code that drives a model."""
