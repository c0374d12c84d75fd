"""95% intervals: from resampling whole groups of rows, with seeded streams, and for plain counts."""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy import ndarray

from anchor_lens.fingerprints import content_hash


def random_stream(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(int(content_hash(seed, *purpose), 16))


MIN_GROUP = 20
"""An estimate from fewer rows is a gap, never a number."""
RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A value for each column, its interval, and the number of rows behind it."""

    value: Float[ndarray, " column"]
    low: Float[ndarray, " column"]
    high: Float[ndarray, " column"]
    n: Int[ndarray, " column"]


class Bootstrap:
    """One set of resamples, used for every estimate so that differences are paired."""

    def __init__(self, groups: Int[ndarray, " row"], seed: int, resamples: int = RESAMPLES) -> None:
        distinct, index = np.unique(groups, return_inverse=True)
        uniform = np.full(len(distinct), 1 / len(distinct))
        counts = random_stream(seed, "bootstrap").multinomial(len(distinct), uniform, resamples)
        # Row 0 is the sample itself.
        self._weights = np.vstack([np.ones(len(groups)), counts[:, index]])

    def mean(
        self, values: Shaped[ndarray, "row #column"], among: Bool[ndarray, "row #column"] | None = None
    ) -> Estimate:
        """Each column's mean over the chosen rows, leaving out values that are NaN."""
        return estimate(*self._means(values, among))

    def difference(
        self,
        values: Shaped[ndarray, "row #column"],
        first: Bool[ndarray, "row column"],
        second: Bool[ndarray, "row column"],
    ) -> Estimate:
        """The mean of the first rows less that of the second. `n` is the smaller side's.

        Where all resamples agree, as when nobody has the outcome, there is no interval: one without width would
        claim certainty.
        """
        (means, n), (others, m) = self._means(values, first), self._means(values, second)
        found = estimate(means - others, np.minimum(n, m))
        low, high = (np.where(found.low < found.high, edge, np.nan) for edge in (found.low, found.high))
        return Estimate(found.value, low, high, found.n)

    def auc(
        self,
        scores: Float[ndarray, "row column"],
        labels: Bool[ndarray, " row"],
        strata: ndarray | None = None,
    ) -> Estimate:
        """The chance that a positive outscores a negative, of the same stratum if given. Ties count half."""
        return estimate(self.resampled_auc(scores, labels, strata), np.full(scores.shape[1], len(labels)))

    def resampled_auc(
        self, scores: Float[ndarray, "row column"], labels: Bool[ndarray, " row"], strata: ndarray | None = None
    ) -> Float[ndarray, "resample column"]:
        """`auc` in the sample itself and then in each resample, to combine further before `estimate`."""
        members = [np.arange(len(labels))] if strata is None else [np.flatnonzero(strata == s) for s in set(strata)]
        wins, pairs = np.zeros((len(self._weights), scores.shape[1])), np.zeros((len(self._weights), 1))
        for rows in members:
            positives, negatives = rows[labels[rows]], rows[~labels[rows]]
            up, down = self._weights.T[positives], self._weights.T[negatives]
            pairs[:, 0] += up.sum(axis=0) * down.sum(axis=0)
            for column, score in enumerate(scores.T):
                order = np.argsort(score[negatives])
                below = np.vstack([np.zeros(len(self._weights)), down[order].cumsum(axis=0)])
                for side in ("left", "right"):
                    rank = np.searchsorted(score[negatives][order], score[positives], side)
                    wins[:, column] += np.einsum("pb,pb->b", up, below[rank]) / 2
        return _ratio(wins, pairs)

    def ratio(self, top: Float[ndarray, "row column"], bottom: Float[ndarray, "row #column"]) -> Estimate:
        """The sum of `top` over the sum of `bottom`, leaving out rows where `top` is NaN."""
        (above, n), (below, _) = self._means(top, None), self._means(bottom, ~np.isnan(top))
        return estimate(_ratio(above, below), n)

    def kappa(self, first: Bool[ndarray, "row column"], second: Bool[ndarray, "row column"]) -> Estimate:
        """Cohen's κ between two splits. `n` is the smaller side of the first."""
        share, other, agreement = (self._means(values, None)[0] for values in (first, second, first == second))
        chance = share * other + (1 - share) * (1 - other)
        return estimate(_ratio(agreement - chance, 1 - chance), np.minimum(first.sum(axis=0), (~first).sum(axis=0)))

    def _means(self, values: ndarray, among: ndarray | None) -> tuple[ndarray, ndarray]:
        values = values.astype(float)
        counted = ~np.isnan(values) if among is None else ~np.isnan(values) & among
        return _ratio(self._weights @ np.where(counted, values, 0), self._weights @ counted), counted.sum(axis=0)


def _ratio(top: ndarray, bottom: ndarray) -> ndarray:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def estimate(resampled: Float[ndarray, "resample column"], n: Int[ndarray, " column"]) -> Estimate:
    resampled = np.where(n >= MIN_GROUP, resampled, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a gap's column is all NaN
        low, high = np.nanpercentile(resampled[1:], [2.5, 97.5], axis=0)
    return Estimate(resampled[0], low, high, n)
