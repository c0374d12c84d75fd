"""Significance tests over many layers, a gap between two sets of rows adjusted for covariates, and power.

A test at every layer would often pass somewhere by luck. So each layer's statistic is compared with the largest
statistic over all layers in each draw from the null.

An adjusted gap is estimated and tested in these steps:

1. `covariates` builds a basis for what is adjusted for: the relation and the probe's logit.
2. `adjusted_gap` removes that basis from both the outcome and the membership, and regresses one remainder on the other.
3. It takes the larger of a cluster-robust and a classical variance for the interval.
4. `sign_flip_pvalues` tests the rows' contributions to several gaps together.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy import sparse, stats

from anchor_lens.stats.bootstrap import random_stream
from anchor_lens.thresholds import ALPHA

SIGN_FLIPS = 1999


def max_null_pvalues(observed: Float[ndarray, " test"], null: Float[ndarray, "draw test"]) -> Float[ndarray, " test"]:
    """Return each test's p-value: the share of null draws whose largest statistic reaches the observed one.

    The data count as one more draw, so that no p-value is 0.
    """
    largest_by_draw = null.max(axis=1)[:, None]
    reached = largest_by_draw >= observed - 1e-12  # a tie counts, even after rounding
    return np.asarray((1 + reached.sum(axis=0)) / (1 + len(null)))


def group_sums(values: Float[ndarray, "row column"], groups: Int[ndarray, " row"]) -> Float[ndarray, "group column"]:
    distinct_groups, group_of_row = np.unique(groups, return_inverse=True)
    sums = np.zeros((len(distinct_groups), values.shape[1]))
    np.add.at(sums, group_of_row, values)
    return sums


def sign_flip_pvalues(
    contributions: Float[ndarray, "row test"],
    groups: Int[ndarray, " row"],
    seed: int,
    two_sided: bool = False,
    discount: Float[ndarray, " test"] | float = 1.0,
) -> Float[ndarray, " test"]:
    """Test that each column sums to more than 0, by flipping the signs of whole groups at random.

    With `two_sided`, a sum below 0 counts too. Each observed statistic is first divided by its `discount`.
    """
    sums = group_sums(contributions, groups)
    # Every column gets a null variance of 1, so that the largest statistic over columns favours none of them.
    scale = np.sqrt((sums**2).sum(axis=0))
    sums /= np.where(scale > 0, scale, 1)
    signs = random_stream(seed, "signs").choice([-1.0, 1.0], (SIGN_FLIPS, len(sums)))
    observed = sums.sum(axis=0) / discount
    null = signs @ sums
    if two_sided:
        return max_null_pvalues(np.abs(observed), np.abs(null))
    return max_null_pvalues(observed, null)


_MAX_KNOTS = 6
_ROWS_PER_KNOT = 20


@dataclass(frozen=True)
class AdjustedGap:
    """How much higher an outcome is among members than among other rows with the same covariates."""

    value: float
    low: float
    high: float
    contributions: Float[ndarray, " row"]
    """Each row's term in the gap's numerator. With no true gap, these terms scatter around 0."""
    understatement: float
    """How many times larger the standard error of the contributions' sum may be than their own scatter suggests."""


def covariates(
    logit: Float[ndarray, "row *score"], relation: Int[ndarray, "row *factor"]
) -> Float[ndarray, "row term"]:
    """Return an orthonormal basis for an intercept per relation and a piecewise linear function of the logit.

    If `logit` has several columns, each gets such a function, and each column of `relation` gets its own intercepts.
    A straight line would not do: outcomes curve with the logit,
    and a flip is nearly a threshold on it, so the curvature left over would pass for a gap.
    """
    scores = logit.reshape(len(logit), -1).T
    n_knots = min(_MAX_KNOTS, len(logit) // (_ROWS_PER_KNOT * len(scores)))
    # A hinge at quantile 0 is the straight line itself. A hinge at quantile 1 would be all zeros, and is dropped.
    quantiles = np.linspace(0, 1, n_knots + 2)[:-1]
    hinges = [np.maximum(score[:, None] - np.quantile(score, quantiles), 0) for score in scores]
    intercepts = [factor[:, None] == np.unique(factor) for factor in relation.reshape(len(relation), -1).T]
    terms = np.hstack([*intercepts, *hinges])
    basis, singular_values, _ = np.linalg.svd(terms, full_matrices=False)
    is_independent = singular_values > 1e-10 * singular_values[0]
    return np.asarray(basis[:, is_independent])


def stratum_intercepts(strata: Int[ndarray, " row"]) -> sparse.csr_array:
    """Return an orthonormal basis for an intercept per stratum. It is sparse, since there may be very many."""
    _, stratum_of_row, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    return sparse.csr_array((sizes[stratum_of_row] ** -0.5, (np.arange(len(strata)), stratum_of_row)))


def adjusted_gap(
    outcome: Float[ndarray, " row"],
    member: Bool[ndarray, " row"],
    basis: Float[ndarray, "row term"] | sparse.csr_array,
    groups: Int[ndarray, " row"],
) -> AdjustedGap | None:
    """Return the coefficient of `member` in a regression of `outcome` on `member` and the covariates' `basis`.

    The 95% interval is cluster-robust. An outcome that never varies gets no interval. The result is None if the
    covariates explain the membership fully, or if there are too few rows or groups.
    """

    def without_covariates(column: ndarray) -> ndarray:
        return np.asarray(column - basis @ (basis.T @ column))

    member_residuals = without_covariates(member.astype(float))
    outcome_residuals = without_covariates(outcome)
    member_squares = member_residuals @ member_residuals
    n_groups = len(np.unique(groups))
    degrees_of_freedom = len(outcome) - basis.shape[1] - 1
    if member_squares < 1e-8 or degrees_of_freedom < 1 or n_groups < 2:
        return None
    # Rounding noise in a constant outcome must not be scaled up into a test statistic.
    outcome_residuals[np.abs(outcome_residuals) < 1e-9 * np.abs(outcome).max()] = 0
    gap = member_residuals @ outcome_residuals / member_squares

    leverage = (basis**2).sum(axis=1)
    one_minus_leverage = np.maximum(1 - leverage, 1e-3)

    def clustered_variance(residuals: ndarray) -> float:
        """Return the cluster-robust variance of the gap's numerator."""
        sums = group_sums((member_residuals * residuals)[:, None], groups)
        return float((sums**2).sum())

    def guarded_variance(residuals: ndarray) -> float:
        """Return the variance of the gap's numerator, with two guards against a value that is too small."""
        # A row pulls the fit towards itself, so its residual is enlarged (HC3).
        robust = clustered_variance(residuals / one_minus_leverage)
        # The few rows that carry the comparison may by luck hold none of a rare outcome. So the variance is never
        # taken to be below that of equal noise in all rows.
        classical = float(member_squares * (residuals @ residuals) / degrees_of_freedom)
        return max(robust, classical)

    fit_residuals = outcome_residuals - gap * member_residuals
    critical_value = stats.t.ppf(0.975, n_groups - 1)
    margin = critical_value * np.sqrt(guarded_variance(fit_residuals)) / member_squares
    if not np.ptp(outcome):
        margin = np.nan

    # Sign flips of the contributions have the unguarded variance, so their test must be discounted by the guards.
    unguarded_variance = clustered_variance(outcome_residuals)
    understatement = 1.0
    if unguarded_variance:
        understatement = (guarded_variance(outcome_residuals) / unguarded_variance) ** 0.5
    return AdjustedGap(
        value=float(gap),
        low=float(gap - margin),
        high=float(gap + margin),
        contributions=member_residuals * outcome_residuals,
        understatement=max(1.0, understatement),
    )


def reach(
    effect: Float[ndarray, " test"], error: Float[ndarray, " test"], worth: float, count: int
) -> tuple[Float[ndarray, " test"], Float[ndarray, " test"]]:
    """Return each effect's one-sided 95% upper bound, and how many questions would settle whether it is there.

    `error` is the effect's standard error with `count` questions, and `worth` is the smallest effect worth finding.
    To settle an effect is to show it at its present estimate, or else to show that it is below `worth`, with a power
    of 80%. Where the bound is already below `worth`, the number of questions is NaN.
    """
    n_tests = max(1, len(effect))
    z_one_test, z_all_tests, z_power = stats.norm.ppf([1 - ALPHA, 1 - ALPHA / n_tests, 0.8])
    upper_bound = effect + z_one_test * error

    # Either of these standard errors would settle the effect, and the larger one takes fewer questions.
    error_to_show = effect / (z_all_tests + z_power)
    error_to_exclude = (worth - effect) / (z_one_test + z_power)
    target_error = np.maximum(error_to_show, error_to_exclude)
    # The error falls with the square root of the count. The advice is always at least half as many again.
    needed = count * np.maximum((error / target_error) ** 2, 1.5)
    # Round up to two significant digits.
    rounding_unit = 10 ** np.floor(np.log10(needed) - 1)
    rounded = np.ceil(needed / rounding_unit) * rounding_unit
    return upper_bound, np.where(upper_bound < worth, np.nan, rounded)
