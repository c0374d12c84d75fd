"""Graders that compare an answer's words with the gold answers."""

from anchor_lens.data.grading.choices import chosen_option
from anchor_lens.data.grading.graders import (
    GRADERS,
    UNFINISHED,
    UNGRADABLE,
    Grade,
    Grader,
    exact_match,
    grade,
    substring_match,
)
from anchor_lens.data.grading.refusals import is_refusal

__all__ = [
    "GRADERS",
    "UNFINISHED",
    "UNGRADABLE",
    "Grade",
    "Grader",
    "chosen_option",
    "exact_match",
    "grade",
    "is_refusal",
    "substring_match",
]
