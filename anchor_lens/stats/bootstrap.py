"""95% intervals: from resampling whole groups of rows, with seeded streams, and for plain counts."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy import ndarray

from anchor_lens.fingerprints import content_hash
from anchor_lens.stats.proportions import wilson


def random_stream(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(int(content_hash(seed, *purpose), 16))


MIN_GROUP = 20
"""An estimate from fewer rows is a gap, never a number."""
RESAMPLES = 1000
_RARE = 5
"""With fewer hits or misses than this, resamples vary too little to show how uncertain a rate is."""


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
        self._groups = index
        # Row 0 is the sample itself.
        self._weights = np.vstack([np.ones(len(groups)), counts[:, index]])

    def mean(
        self, values: Shaped[ndarray, "row #column"], among: Bool[ndarray, "row #column"] | None = None
    ) -> Estimate:
        """Each column's mean over the chosen rows, leaving out values that are NaN.

        Values that are all either 0 or 1, or all either 0 or 100, are taken as a `rate`. Otherwise a column that never
        varies has no interval, since one without width would claim certainty.
        """
        levels = np.unique(values[~np.isnan(values)].astype(float)).tolist()
        if levels in ([0, 1], [0, 100]):
            return self.rate(values, among, whole=levels[1])
        return _without_certainty(estimate(*self._means(values, among)))

    def rate(
        self,
        values: Shaped[ndarray, "row #column"],
        among: Bool[ndarray, "row #column"] | None = None,
        whole: float = 100,
    ) -> Estimate:
        """The mean of values from 0 to `whole`. Near either end, its interval is at least Wilson's.

        No resample of 0 hits in 29 has a hit, though the true rate may well be a tenth.
        """
        rates = estimate(*self._means(values, among))
        counted = _counted(values, among)
        low = rates.low.copy()
        high = rates.high.copy()
        for column in np.flatnonzero(~np.isnan(rates.value)):
            share = rates.value[column] / whole
            if min(share, 1 - share) * rates.n[column] >= _RARE:
                continue
            # Related rows may stand or fall together, so each group counts as one try.
            tries = len(np.unique(self._groups[counted[:, column]]))
            least, most = wilson(round(share * tries), tries)
            low[column] = min(low[column], whole * least)
            high[column] = max(high[column], whole * most)
        return replace(rates, low=low, high=high)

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
        (means, n) = self._means(values, first)
        (others, m) = self._means(values, second)
        return _without_certainty(estimate(means - others, np.minimum(n, m)))

    def auc(
        self,
        scores: Float[ndarray, "row column"],
        labels: Bool[ndarray, " row"],
        strata: ndarray | None = None,
    ) -> Estimate:
        """The chance that a positive outscores a negative, of the same stratum if given. Ties count half.

        For cross-fitted scores the strata must part the folds, because each fold's probe has its own intercept.
        """
        return auc_estimate(self.resampled_auc(scores, labels, strata), labels)

    def resampled_auc(
        self, scores: Float[ndarray, "row column"], labels: Bool[ndarray, " row"], strata: ndarray | None = None
    ) -> Float[ndarray, "resample column"]:
        """`auc` in the sample itself and then in each resample, to combine further before `estimate`."""
        members = [np.arange(len(labels))] if strata is None else [np.flatnonzero(strata == s) for s in set(strata)]
        wins = np.zeros((len(self._weights), scores.shape[1]))
        pairs = np.zeros((len(self._weights), 1))
        for rows in members:
            positives = rows[labels[rows]]
            negatives = rows[~labels[rows]]
            up = self._weights.T[positives]
            down = self._weights.T[negatives]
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
        (above, n) = self._means(top, None)
        (below, _) = self._means(bottom, ~np.isnan(top))
        return estimate(_ratio(above, below), n)

    def kappa(self, first: Bool[ndarray, "row column"], second: Bool[ndarray, "row column"]) -> Estimate:
        """Cohen's κ between two splits. `n` is the smaller side of the first."""
        share, other, agreement = (self._means(values, None)[0] for values in (first, second, first == second))
        chance = share * other + (1 - share) * (1 - other)
        return estimate(_ratio(agreement - chance, 1 - chance), np.minimum(first.sum(axis=0), (~first).sum(axis=0)))

    def _means(self, values: ndarray, among: ndarray | None) -> tuple[ndarray, ndarray]:
        values = values.astype(float)
        counted = _counted(values, among)
        return _ratio(self._weights @ np.where(counted, values, 0), self._weights @ counted), counted.sum(axis=0)


def _counted(values: ndarray, among: ndarray | None) -> ndarray:
    is_known = ~np.isnan(values)
    return np.asarray(is_known if among is None else is_known & among)


def _without_certainty(uncertain: Estimate) -> Estimate:
    """The same estimate, with NaN for the ends of any interval that has no width beyond rounding."""
    has_width = uncertain.high - uncertain.low > 1e-12 * np.abs(uncertain.value)
    low, high = np.where(has_width, [uncertain.low, uncertain.high], np.nan)
    return replace(uncertain, low=low, high=high)


def _ratio(top: ndarray, bottom: ndarray) -> ndarray:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def estimate(resampled: Float[ndarray, "resample column"], n: Int[ndarray, " column"]) -> Estimate:
    resampled = np.where(n >= MIN_GROUP, resampled, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a gap's column is all NaN
        low, high = np.nanpercentile(resampled[1:], [2.5, 97.5], axis=0)
    return Estimate(resampled[0], low, high, n)


def auc_estimate(resampled: Float[ndarray, "resample column"], labels: Bool[ndarray, " row"]) -> Estimate:
    """`estimate` for AUCs. No resample can spoil a perfect order, so that gets Wilson's interval for as many pairs
    as can be formed without using a row twice."""
    aucs = estimate(resampled, np.full(resampled.shape[1], len(labels)))
    pairs = max(1, int(min(labels.sum(), (~labels).sum())))
    least = wilson(pairs, pairs)[0]
    low = np.where(aucs.value > 1 - 1e-12, least, aucs.low)
    high = np.where(aucs.value < 1e-12, 1 - least, aucs.high)
    return replace(aucs, low=low, high=high)
