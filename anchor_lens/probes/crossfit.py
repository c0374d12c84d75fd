"""Cross-fitting: every row is scored by a probe that never saw its fold."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.stats import rankdata
from threadpoolctl import threadpool_info, threadpool_limits

from anchor_lens.errors import AnchorLensWarning, UndefinedError, argument
from anchor_lens.probes.probe import Probe, ProbeSettings, fit_probes, logits_of
from anchor_lens.progress import track

MIN_CLASS = 5
_MOST_AT_ONCE = 4
"""Each fit holds a layer's activations in memory."""


def require_both_classes(correct: Bool[ndarray, " row"], folds: Int[ndarray, " row"] | None = None) -> None:
    n_correct = int(correct.sum())
    total = len(correct)
    in_one_fold = folds is not None and any(len(set(folds[correct == label])) < 2 for label in (True, False))
    if min(n_correct, total - n_correct) < MIN_CLASS or in_one_fold:
        easier = f"better-known subjects ({argument('most_popular')}) or a larger model"
        raise UndefinedError(
            f"Undefined: {n_correct} correct of {total} usable answers, and a probe needs at least {MIN_CLASS} "
            f"right and {MIN_CLASS} wrong on unrelated subjects; use more questions, "
            f"{easier if 2 * n_correct <= total else 'or harder ones'}."
        )


@dataclass(frozen=True)
class CrossFit:
    """For each fold and each set of labels, the probe fitted on the other folds."""

    probes: Sequence[Sequence[Probe]]
    folds: Int[ndarray, " row"]

    def logits(self, features: Float[ndarray, "row feature"]) -> Float[ndarray, "row fit"]:
        """Each row's log-odds by the probes that did not see it. A row that was not measured stays NaN."""
        logits = np.full((len(features), len(self.probes[0])), np.nan)
        known = ~np.isnan(features[:, 0])
        for fold, probes in enumerate(self.probes):
            rows = known & (self.folds == fold)
            logits[rows] = logits_of(probes, features[rows])
        return logits


def cross_fit(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, "row fit"],
    folds: Int[ndarray, " row"],
    settings: ProbeSettings,
    strengths: Float[ndarray, " fit"] | float = 1.0,
) -> CrossFit:
    trainings = (folds != fold for fold in range(settings.folds))
    return CrossFit([fit_probes(features[rows], labels[rows], settings, strengths) for rows in trainings], folds)


def out_of_fold(features: ndarray, labels: ndarray, folds: ndarray, settings: ProbeSettings | None = None) -> ndarray:
    """Each row's log-odds by a probe fitted on the other folds. The default is that of `Probe.fit`."""
    logits = np.empty(len(labels))
    for in_fold in np.unique(folds)[:, None] == folds:
        logits[in_fold] = Probe.fit(features[~in_fold], labels[~in_fold], settings)(features[in_fold])
    return logits


def flipped(before: ndarray, after: ndarray) -> ndarray:
    """Whether a probe's verdict differs between two log-odds. Under the knockout, this defines Q-Anchored."""
    return np.asarray((before > 0) != (after > 0))


def auc(
    scores: Float[ndarray, "row #fit"], labels: Bool[ndarray, "row #fit"], folds: Int[ndarray, " row"]
) -> Float[ndarray, " fit"]:
    """For each column, the chance that a positive outscores a negative of the same fold. NaN without such a pair.

    Each fold is scored by another probe, whose intercept follows the other folds' labels. Comparing across folds
    would put a probe that knows nothing well below chance.
    """
    wins = np.zeros(max(scores.shape[1], labels.shape[1]))
    pairs = np.zeros_like(wins)
    for fold in np.unique(folds):
        rows = folds == fold
        positives = labels[rows].sum(axis=0)
        pairs += positives * (rows.sum() - positives)
        wins += (rankdata(scores[rows], axis=0) * labels[rows]).sum(axis=0) - positives * (positives + 1) / 2
    return np.asarray(wins / np.where(pairs > 0, pairs, np.nan))


def inner_auc(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, " row"],
    folds: Int[ndarray, " row"],
    settings: ProbeSettings,
) -> Float[ndarray, " fold"]:
    """For each fold, compute the cross-validated AUC within the other folds, for a choice without that fold."""

    def fit(rows: Bool[ndarray, " row"]) -> list[Probe]:
        return [Probe.fit(features[rows], labels[rows], settings)]

    logits = validation_logits(features, folds, fit)
    aucs = np.empty(len(logits))
    for outer, of_outer in enumerate(logits):
        rows = folds != outer
        aucs[outer] = auc(of_outer[rows], labels[rows, None], folds[rows])[0]
    return aucs


def validation_logits(
    features: Float[ndarray, "row feature"], folds: Int[ndarray, " row"], fit: Callable[[ndarray], Sequence[Probe]]
) -> Float[ndarray, "fold row fit"]:
    """For each fold, score the rows of the others by probes that saw neither that fold nor the row's own.

    `fit` fits some probes on the rows of a mask. The fold's own rows are NaN.
    """
    n_folds = int(folds.max()) + 1
    logits = np.empty(0)
    # The probes that saw neither of two folds score each of them on the other's behalf.
    for first, second in combinations(range(n_folds), 2):
        probes = fit((folds != first) & (folds != second))
        if not logits.size:
            logits = np.full((n_folds, len(folds), len(probes)), np.nan)
        for scored, outer in ((first, second), (second, first)):
            logits[outer, folds == scored] = logits_of(probes, features[folds == scored])
    return logits


def fit_layers(fit: Callable[[int], Any], count: int, settings: ProbeSettings) -> list[Any]:
    """Call `fit` for each of `count` layers, and give each warning of the fits once.

    Our solver's small products cannot keep all of BLAS's threads busy, so several layers are fitted at once. Other
    classifiers need not be safe in threads, so their layers go one at a time.
    """
    threads = min((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
    workers = min(threads, _MOST_AT_ONCE) if settings.probe == "logistic" else 1
    with (
        threadpool_limits(threads // workers, "blas"),
        ThreadPoolExecutor(workers) as pool,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        fitted = list(track(pool.map(fit, range(count)), "Fitting probes", "layers", count))
    for message, times in Counter(str(warning.message).strip().partition("\n")[0] for warning in caught).items():
        warnings.warn(f"In {times} fits the {settings.name} probe said: {message}", AnchorLensWarning, stacklevel=2)
    return fitted
