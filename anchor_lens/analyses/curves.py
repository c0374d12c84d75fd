"""The layer curves of the pathway analysis, each with its control."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort, by_pathway, delta_p, flips
from anchor_lens.analyses.rows import curve
from anchor_lens.analyses.scoring import OTHER_STRENGTHS, Scores, paired_excess
from anchor_lens.stats.bootstrap import MIN_GROUP, Estimate
from anchor_lens.stats.seeding import random_stream

PERMUTATIONS = 100


def knockout_curves(cohort: Cohort, cut: Float[ndarray, "cut row layer"]) -> Iterator[pd.DataFrame]:
    """ΔP by pathway and the flip rates, for the knockout and for the random control."""
    # The control is split by its own flips: that is the picture which any disturbance draws.
    for series, after in (("knockout", cut[0]), ("random", cut[1])):
        for pathway, members in by_pathway(flips(cohort.clean, after) == 1).items():
            estimate = cohort.bootstrap.mean(delta_p(cohort.clean, after), members)
            yield curve("delta_p", series, cohort.layers, estimate, pathway)

    flipped, excess = flips(cohort.clean, cut), paired_excess(cohort.clean, cut)
    for series, values in (
        ("knockout", flipped[0]),
        ("random", flipped[1:].mean(axis=0)),
        ("difference", excess),
    ):
        yield curve("flip_rate", series, cohort.layers, cohort.bootstrap.mean(100 * values, ~np.isnan(excess)))


def outcome_curves(cohort: Cohort, outcomes: Mapping[str, ndarray]) -> Iterator[pd.DataFrame]:
    """Each outcome by pathway, beside the split that the knockout's shifts give when dealt out at random."""
    stream, shifts = random_stream(cohort.seed, "shifts"), cohort.knocked_out - cohort.clean
    chance = np.zeros_like(shifts)
    for _ in range(PERMUTATIONS):
        chance += flips(cohort.clean, cohort.clean + stream.permutation(shifts)) / PERMUTATIONS

    for measure, outcome in outcomes.items():
        values = outcome.reshape(len(outcome), -1)
        for (pathway, members), weights in zip(
            by_pathway(cohort.q_anchored).items(), (chance, 1 - chance), strict=True
        ):
            real, permuted = cohort.bootstrap.mean(values, members), _weighted_mean(values, weights)
            for series, estimate in (("knockout", real), ("permuted", permuted)):
                if measure == "log_popularity":
                    yield curve("popularity", series, cohort.layers, _geometric(estimate), pathway)
                else:
                    yield curve(measure, series, cohort.layers, estimate, pathway)


def stability_curves(cohort: Cohort, scores: Scores) -> Iterator[pd.DataFrame]:
    """How well the split agrees with itself under another probe, and with the layer before."""
    names = [f"C × {factor:g}" for factor in OTHER_STRENGTHS] + ["other folds"]
    for name, other in zip(names, scores.other_splits, strict=True):
        yield curve("stability", name, cohort.layers, cohort.bootstrap.kappa(cohort.q_anchored, other))
    later = np.flatnonzero(np.diff(cohort.layers) == 1) + 1
    if len(later):
        agreement = cohort.bootstrap.kappa(cohort.q_anchored[:, later], cohort.q_anchored[:, later - 1])
        yield curve("stability", "previous layer", [cohort.layers[index] for index in later], agreement)


def _weighted_mean(values: Float[ndarray, "row #layer"], weights: Float[ndarray, "row layer"]) -> Estimate:
    weights = np.where(np.isnan(values), 0, weights)
    n = np.round(weights.sum(axis=0)).astype(int)
    mean = (np.nan_to_num(values) * weights).sum(axis=0) / np.where(n >= MIN_GROUP, weights.sum(axis=0), np.nan)
    return Estimate(mean, np.full_like(mean, np.nan), np.full_like(mean, np.nan), n)


def _geometric(logs: Estimate) -> Estimate:
    return replace(logs, value=10**logs.value, low=10**logs.low, high=10**logs.high)
