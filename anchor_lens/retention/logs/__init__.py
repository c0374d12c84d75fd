"""Retention from what a trainer or a user's code has logged. Files are streamed, and no model is needed."""
