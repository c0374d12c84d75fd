"""P-values that stay honest when many layers are tested at once."""

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from anchor_lens.stats.seeding import random_stream

ALPHA = 0.05
SIGN_FLIPS = 1999


def max_null_pvalues(observed: Float[ndarray, " test"], null: Float[ndarray, "draw test"]) -> Float[ndarray, " test"]:
    """How often the largest statistic of a null draw reaches each observed one, counting the data as a draw."""
    reached = null.max(axis=1)[:, None] >= observed - 1e-12
    return np.asarray((1 + reached.sum(axis=0)) / (1 + len(null)))


def group_sums(values: Float[ndarray, "row column"], groups: Int[ndarray, " row"]) -> Float[ndarray, "group column"]:
    distinct, index = np.unique(groups, return_inverse=True)
    sums = np.zeros((len(distinct), values.shape[1]))
    np.add.at(sums, index, values)
    return sums


def sign_flip_pvalues(
    contributions: Float[ndarray, "row test"],
    groups: Int[ndarray, " row"],
    seed: int,
    two_sided: bool = False,
    discount: Float[ndarray, " test"] | float = 1.0,
) -> Float[ndarray, " test"]:
    """Test that each column sums to more than 0, by flipping the signs of whole groups at random.

    Each observed statistic is first divided by its `discount`.
    """
    sums = group_sums(contributions, groups)
    scale = np.sqrt((sums**2).sum(axis=0))
    sums /= np.where(scale > 0, scale, 1)
    signs = random_stream(seed, "signs").choice([-1.0, 1.0], (SIGN_FLIPS, len(sums)))
    observed, null = sums.sum(axis=0) / discount, signs @ sums
    return max_null_pvalues(np.abs(observed), np.abs(null)) if two_sided else max_null_pvalues(observed, null)
