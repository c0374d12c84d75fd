"""Graders that compare an answer's words with the gold answers."""

from anchor_lens.data.grades import Grader
from anchor_lens.data.grading.baselines import exact_match, substring_match
from anchor_lens.data.grading.lexical import grade as grade
from anchor_lens.data.grading.refusals import is_refusal as is_refusal

GRADERS: dict[str, Grader] = {"lexical": grade, "exact": exact_match, "substring": substring_match}
