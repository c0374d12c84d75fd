"""Questions, prompts, grades and spans. Nothing here needs a model."""
