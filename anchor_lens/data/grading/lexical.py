"""The default grader."""

from collections.abc import Sequence

from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grades import Grade
from anchor_lens.data.grading.baselines import exact_match
from anchor_lens.data.grading.refusals import is_refusal


def grade(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Grade `prediction` against one accepted answer or several."""
    if is_refusal(prediction):
        return Grade.ABSTAINED
    return exact_match(
        fold(prediction), [fold(alias) for alias in ([gold] if isinstance(gold, str) else gold)]
    )
