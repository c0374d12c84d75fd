"""Intervals and tests. Rows that share a question or a subject always count as one draw."""
