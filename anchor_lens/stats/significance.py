"""Tests: p-values that stay honest over many layers, and a gap between groups adjusted for what else differs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy import stats

from anchor_lens.stats.bootstrap import random_stream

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
    observed = sums.sum(axis=0) / discount
    null = signs @ sums
    return max_null_pvalues(np.abs(observed), np.abs(null)) if two_sided else max_null_pvalues(observed, null)


_MAX_KNOTS = 6
_ROWS_PER_KNOT = 20


@dataclass(frozen=True)
class AdjustedGap:
    value: float
    low: float
    high: float
    contributions: Float[ndarray, " row"]
    """Each row's share of the evidence. With no true gap, they scatter around 0."""
    understatement: float
    """How many times wider the sum's scatter may be than the contributions themselves suggest."""


def covariates(logit: Float[ndarray, "row *score"], relation: Int[ndarray, " row"]) -> Float[ndarray, "row term"]:
    """An orthonormal basis for an intercept per relation and a broken line in the logit, or in each of several.

    A straight line would not do: outcomes curve with the logit, and a flip is nearly a threshold
    on it, so the curvature left over would pass for a gap.
    """
    scores = logit.reshape(len(logit), -1).T
    places = np.linspace(0, 1, min(_MAX_KNOTS, len(logit) // (_ROWS_PER_KNOT * len(scores))) + 2)[:-1]
    lines = [np.maximum(score[:, None] - np.quantile(score, places), 0) for score in scores]
    terms = np.hstack([relation[:, None] == np.unique(relation), *lines])
    basis, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    return np.asarray(basis[:, sizes > 1e-10 * sizes[0]])


def adjusted_gap(
    outcome: Float[ndarray, " row"],
    member: Bool[ndarray, " row"],
    basis: Float[ndarray, "row term"],
    groups: Int[ndarray, " row"],
) -> AdjustedGap | None:
    """The regression coefficient of `member`, with a cluster-robust 95% interval.

    None if the covariates leave nothing to compare. An outcome that never varies gets no interval.
    """
    member_left, outcome_left = (column - basis @ (basis.T @ column) for column in (member * 1.0, outcome))
    spread = member_left @ member_left
    n_groups = len(np.unique(groups))
    freedom = len(outcome) - basis.shape[1] - 1
    if spread < 1e-8 or freedom < 1 or n_groups < 2:
        return None
    # Rounding noise in a constant outcome must not be scaled up into a test statistic.
    outcome_left[np.abs(outcome_left) < 1e-9 * np.abs(outcome).max()] = 0
    gap = member_left @ outcome_left / spread
    # Two guards against a standard error that is too small. A row pulls the fit towards itself, so its
    # residual is enlarged (HC3). And the few rows that carry the comparison may by luck hold none of a
    # rare outcome, so the variance is never taken to be below that of equal noise in all rows.
    freeness = np.maximum(1 - (basis**2).sum(axis=1), 1e-3)

    def clustered(residuals: ndarray) -> float:
        return float((group_sums((member_left * residuals)[:, None], groups) ** 2).sum())

    def variance(residuals: ndarray) -> float:
        return max(clustered(residuals / freeness), float(spread * (residuals @ residuals) / freedom))

    margin = stats.t.ppf(0.975, n_groups - 1) * np.sqrt(variance(outcome_left - gap * member_left)) / spread
    plain = clustered(outcome_left)
    understatement = (variance(outcome_left) / plain) ** 0.5 if plain else 1.0
    margin = margin if np.ptp(outcome) else np.nan
    bounds = float(gap - margin), float(gap + margin)
    return AdjustedGap(float(gap), *bounds, member_left * outcome_left, max(1.0, understatement))


def reach(
    effect: Float[ndarray, " test"], error: Float[ndarray, " test"], worth: float, count: int
) -> tuple[Float[ndarray, " test"], Float[ndarray, " test"]]:
    """How large each effect could still be, and how many questions in place of `count` would settle it.

    To settle it is to show the effect at its present estimate, or else that it is below `worth`, with a power of 80%.
    An effect that is already shown to be below `worth` needs none: NaN.
    """
    one, several, power = stats.norm.ppf([1 - ALPHA, 1 - ALPHA / max(1, len(effect)), 0.8])
    to_show = effect / (several + power)
    to_exclude = (worth - effect) / (one + power)
    needed = count * np.maximum((error / np.maximum(to_show, to_exclude)) ** 2, 1.5)
    digits = 10 ** np.floor(np.log10(needed) - 1)
    high = effect + one * error
    return high, np.where(high < worth, np.nan, np.ceil(needed / digits) * digits)
