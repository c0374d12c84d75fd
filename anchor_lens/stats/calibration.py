"""How far probabilities can be taken at their word, and what abstaining on the lowest gains."""

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

_BINS = 10


def calibration_error(probability: Float[ndarray, " row"], correct: Bool[ndarray, " row"]) -> float:
    """The expected calibration error, over ten bins of equal width."""
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, probability - correct)).sum() / len(correct))


def accuracy_at(
    coverage: Float[ndarray, " share"], score: Float[ndarray, " row"], correct: Bool[ndarray, " row"]
) -> Float[ndarray, " share"]:
    """The accuracy of each share of the highest scores. Equal scores are taken in proportion."""
    _, level, sizes = np.unique(-score, return_inverse=True, return_counts=True)
    taken, right = np.append(0, sizes.cumsum()), np.append(0, np.bincount(level, correct).cumsum())
    return np.asarray(np.interp(coverage * len(score), taken, right) / (coverage * len(score)))
