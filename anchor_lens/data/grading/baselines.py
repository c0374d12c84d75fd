"""Exact and substring match as papers compute them, faults included."""

import re
import string
from collections.abc import Callable, Sequence

from anchor_lens.data.grades import Grade

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def exact_match(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Correct if the prediction equals a gold answer after SQuAD's normalisation."""
    return _compare(prediction, gold, str.__eq__)


def substring_match(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Correct if a gold answer occurs anywhere in the normalised prediction: "US" does in "Australia"."""
    return _compare(prediction, gold, str.__contains__)


def _compare(prediction: str, gold: str | Sequence[str], accepts: Callable[[str, str], bool]) -> Grade:
    if not prediction.strip():
        return Grade.EMPTY
    said = _normalize(prediction)
    for alias in [gold] if isinstance(gold, str) else gold:
        # An alias with nothing left after normalising would be a substring of every prediction.
        wanted = _normalize(alias)
        if accepts(said, wanted) if wanted else prediction.lower().split() == alias.lower().split():
            return Grade.CORRECT
    return Grade.INCORRECT


def _normalize(text: str) -> str:
    """Lower case, without ASCII punctuation, articles or extra spaces."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())
