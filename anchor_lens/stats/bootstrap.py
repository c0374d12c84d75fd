"""95% intervals from a bootstrap that resamples whole groups of related rows.

1. Draw the groups with replacement, once for each resample. A row's weight is how often its group was drawn.
2. Compute the statistic under each set of weights. Resample 0 has weights of 1, so it is the sample itself.
3. Take the value from resample 0, and the interval from the 2.5th and 97.5th percentiles of the other resamples.
4. Correct the intervals that resampling makes too narrow: those of rare outcomes, constant columns and perfect AUCs.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy import ndarray

from anchor_lens.fingerprints import content_hash
from anchor_lens.stats.proportions import wilson
from anchor_lens.thresholds import MIN_GROUP


def random_stream(seed: int, *purpose: object) -> np.random.Generator:
    """Return a generator that depends only on the seed and the purpose, such as `random_stream(0, "folds", 2)`."""
    return np.random.default_rng(int(content_hash(seed, *purpose), 16))


RESAMPLES = 1000
_MOST_WEIGHTS_AT_ONCE = 2**22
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
        distinct_groups, group_of_row = np.unique(groups, return_inverse=True)
        n_groups = len(distinct_groups)
        equal_chances = np.full(n_groups, 1 / n_groups)
        times_drawn = random_stream(seed, "bootstrap").multinomial(n_groups, equal_chances, resamples)
        self._groups = group_of_row
        # Shaped [group, resample]. Resample 0 is the sample itself.
        self._group_weights = np.column_stack([np.ones(n_groups), times_drawn.T])

    @cached_property
    def _weights(self) -> Float[ndarray, "resample row"]:
        return np.ascontiguousarray(self._group_weights[self._groups].T)

    def mean(
        self, values: Shaped[ndarray, "row #column"], among: Bool[ndarray, "row #column"] | None = None
    ) -> Estimate:
        """Estimate each column's mean over the rows marked in `among`, leaving out values that are NaN.

        Values that are all either 0 or 1, or all either 0 or 100, are taken as a `rate`. Otherwise a column that never
        varies has no interval, since an interval without width would claim certainty.
        """
        distinct_values = np.unique(values[~np.isnan(values)].astype(float)).tolist()
        if distinct_values in ([0, 1], [0, 100]):
            return self.rate(values, among, whole=distinct_values[1])
        means, n_rows = self._resampled_means(values, among)
        return _without_zero_width(estimate(means, n_rows))

    def rate(
        self,
        values: Shaped[ndarray, "row #column"],
        among: Bool[ndarray, "row #column"] | None = None,
        whole: float = 100,
    ) -> Estimate:
        """Estimate the mean of values from 0 to `whole`. Near either end, the interval is widened to cover Wilson's.

        Resampling alone fails there: no resample of 0 hits in 29 has a hit, though the true rate may well be a tenth.
        """
        means, n_rows = self._resampled_means(values, among)
        rates = estimate(means, n_rows)
        counted = _counted(values, among)
        low = rates.low.copy()
        high = rates.high.copy()
        for column in np.flatnonzero(~np.isnan(rates.value)):
            share = rates.value[column] / whole
            n_of_rarer_outcome = min(share, 1 - share) * rates.n[column]
            if n_of_rarer_outcome >= _RARE:
                continue
            # Related rows may all have the same outcome, so each group counts as one try.
            tries = len(np.unique(self._groups[counted[:, column]]))
            wilson_low, wilson_high = wilson(round(share * tries), tries)
            low[column] = min(low[column], whole * wilson_low)
            high[column] = max(high[column], whole * wilson_high)
        return replace(rates, low=low, high=high)

    def paired_rates(
        self, differences: Shaped[ndarray, "row #column"], among: Bool[ndarray, "row #column"] | None = None
    ) -> Estimate:
        """Estimate the difference between two rates on the same rows, from each row's -100, 0 or 100.

        If no row differs in one direction, no resample does. That side of the interval then allows for as many such
        rows as Wilson's interval does for none seen.
        """
        means, n_rows = self._resampled_means(differences, among)
        paired = estimate(means, n_rows)
        counted = _counted(differences, among)
        signs = np.sign(np.where(counted, differences, 0))
        low = paired.low.copy()
        high = paired.high.copy()
        for column in np.flatnonzero(~np.isnan(paired.value)):
            _, unseen_share = wilson(0, len(np.unique(self._groups[counted[:, column]])))
            if signs[:, column].min() >= 0:
                low[column] = min(low[column], paired.value[column] - 100 * unseen_share)
            if signs[:, column].max() <= 0:
                high[column] = max(high[column], paired.value[column] + 100 * unseen_share)
        return replace(paired, low=low, high=high)

    def difference(
        self,
        values: Shaped[ndarray, "row #column"],
        first: Bool[ndarray, "row column"],
        second: Bool[ndarray, "row column"],
    ) -> Estimate:
        """Estimate the mean of the `first` rows minus the mean of the `second` rows. `n` counts the smaller set.

        Where all resamples agree, as when no row has the outcome, there is no interval: an interval without width
        would claim certainty.
        """
        first_means, n_first = self._resampled_means(values, first)
        second_means, n_second = self._resampled_means(values, second)
        return _without_zero_width(estimate(first_means - second_means, np.minimum(n_first, n_second)))

    def auc(
        self,
        scores: Float[ndarray, "row column"],
        labels: Bool[ndarray, " row"],
        strata: ndarray | None = None,
    ) -> Estimate:
        """Estimate the chance that a positive row outscores a negative row. Ties count half.

        With `strata`, only rows of the same stratum are compared. For cross-fitted scores the strata must separate the
        folds, because each fold's probe has its own intercept.
        """
        return auc_estimate(self.resampled_auc(scores, labels, strata), labels)

    def resampled_auc(
        self, scores: Float[ndarray, "row column"], labels: Bool[ndarray, " row"], strata: ndarray | None = None
    ) -> Float[ndarray, "resample column"]:
        """Return the AUC in the sample itself and then in each resample.

        Use this to average or subtract AUCs before `estimate` turns them into an interval.
        """
        if strata is None:
            rows_by_stratum = [np.arange(len(labels))]
        else:
            rows_by_stratum = [np.flatnonzero(strata == stratum) for stratum in set(strata)]
        n_resamples = self._group_weights.shape[1]
        wins = np.zeros((n_resamples, scores.shape[1]))
        pairs = np.zeros((n_resamples, 1))
        for rows in rows_by_stratum:
            positives = rows[labels[rows]]
            negatives = rows[~labels[rows]]
            if not (len(positives) and len(negatives)):
                continue
            # The rows may be a dataset's tokens, whose weights in all resamples would not fit in memory.
            step = max(1, _MOST_WEIGHTS_AT_ONCE // len(rows))
            blocks = [slice(start, start + step) for start in range(0, n_resamples, step)]
            for column, score in enumerate(scores.T):
                by_score = negatives[np.argsort(score[negatives])]
                # "left" counts a tie as a loss and "right" as a win, so their mean counts it half.
                n_beaten = [np.searchsorted(score[by_score], score[positives], side) for side in ("left", "right")]
                for block in blocks:
                    positive_weights = self._group_weights[self._groups[positives], block]
                    # Row k is the total weight of the k lowest negatives, in each resample.
                    weight_of_lowest = np.zeros((len(negatives) + 1, positive_weights.shape[1]))
                    np.cumsum(self._group_weights[self._groups[by_score], block], axis=0, out=weight_of_lowest[1:])
                    for beaten in n_beaten:
                        wins[block, column] += np.einsum("pb,pb->b", positive_weights, weight_of_lowest[beaten]) / 2
                    if column == 0:
                        pairs[block, 0] += positive_weights.sum(axis=0) * weight_of_lowest[-1]
        return _divide_or_nan(wins, pairs)

    def ratio(self, top: Float[ndarray, "row column"], bottom: Float[ndarray, "row #column"]) -> Estimate:
        """Estimate the sum of `top` divided by the sum of `bottom`, leaving out rows where `top` is NaN."""
        top_means, n_rows = self._resampled_means(top, None)
        bottom_means, _ = self._resampled_means(bottom, ~np.isnan(top))
        return estimate(_divide_or_nan(top_means, bottom_means), n_rows)

    def kappa(self, first: Bool[ndarray, "row column"], second: Bool[ndarray, "row column"]) -> Estimate:
        """Estimate Cohen's κ between two ways to split the rows in two. `n` counts the smaller side of `first`."""
        first_share, _ = self._resampled_means(first, None)
        second_share, _ = self._resampled_means(second, None)
        agreement, _ = self._resampled_means(first == second, None)
        chance_agreement = first_share * second_share + (1 - first_share) * (1 - second_share)
        kappas = _divide_or_nan(agreement - chance_agreement, 1 - chance_agreement)
        n_smaller_side = np.minimum(first.sum(axis=0), (~first).sum(axis=0))
        return estimate(kappas, n_smaller_side)

    def _resampled_means(self, values: ndarray, among: ndarray | None) -> tuple[ndarray, ndarray]:
        """Return the means, shaped [resample, column], and the number of rows that count in each column."""
        values = values.astype(float)
        counted = _counted(values, among)
        sums = self._weights @ np.where(counted, values, 0)
        total_weights = self._weights @ counted
        return _divide_or_nan(sums, total_weights), counted.sum(axis=0)


def _counted(values: ndarray, among: ndarray | None) -> ndarray:
    """Mark the values that are not NaN and, if `among` is given, are among its rows."""
    is_known = ~np.isnan(values)
    return np.asarray(is_known if among is None else is_known & among)


def _without_zero_width(original: Estimate) -> Estimate:
    """Return the estimate with NaN for the ends of any interval that has no width beyond rounding."""
    has_width = original.high - original.low > 1e-12 * np.abs(original.value)
    low, high = np.where(has_width, [original.low, original.high], np.nan)
    return replace(original, low=low, high=high)


def _divide_or_nan(top: ndarray, bottom: ndarray) -> ndarray:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def estimate(resampled: Float[ndarray, "resample column"], n: Int[ndarray, " column"]) -> Estimate:
    """Turn a statistic's resamples into its value and interval. Resample 0 must be the sample itself.

    `n` is the number of rows behind each column. A column with fewer than `MIN_GROUP` rows is NaN.
    """
    resampled = np.where(n >= MIN_GROUP, resampled, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a gap's column is all NaN
        low, high = np.nanpercentile(resampled[1:], [2.5, 97.5], axis=0)
    return Estimate(resampled[0], low, high, n)


def auc_estimate(resampled: Float[ndarray, "resample column"], labels: Bool[ndarray, " row"]) -> Estimate:
    """Turn resampled AUCs into their values and intervals.

    An AUC of 1 or 0 is the same in every resample. It gets Wilson's interval instead, for as many pairs of a positive
    and a negative as can be formed without using a row twice.
    """
    aucs = estimate(resampled, np.full(resampled.shape[1], len(labels)))
    pairs = max(1, int(min(labels.sum(), (~labels).sum())))
    low_if_perfect, _ = wilson(pairs, pairs)
    low = np.where(aucs.value > 1 - 1e-12, low_if_perfect, aucs.low)
    high = np.where(aucs.value < 1e-12, 1 - low_if_perfect, aucs.high)
    return replace(aucs, low=low, high=high)
