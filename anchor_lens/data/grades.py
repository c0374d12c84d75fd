"""What can become of an answer."""

from collections.abc import Callable, Sequence
from enum import StrEnum


class Grade(StrEnum):
    """Probes learn `correct` against `incorrect`. The other grades are counted and reported."""

    CORRECT = "correct"
    INCORRECT = "incorrect"
    ABSTAINED = "abstained"
    EMPTY = "empty"
    TRUNCATED = "truncated"


Grader = Callable[[str, Sequence[str], str], Grade | str | bool]
"""A function of the prediction, the gold answers and the question's text."""
