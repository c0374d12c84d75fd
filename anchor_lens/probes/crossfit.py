"""Cross-fitted probes: every row is scored by a probe that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.stats import rankdata

from anchor_lens.probes.logistic import fit_logistic


@dataclass(frozen=True)
class CrossFit:
    """For each fold and each set of labels, the probe fitted on the other folds."""

    weights: Float[ndarray, "fold feature fit"]
    intercepts: Float[ndarray, "fold fit"]
    folds: Int[ndarray, " row"]

    def logits(self, features: Float[ndarray, "row feature"]) -> Float[ndarray, "row fit"]:
        logits = np.empty((len(features), self.weights.shape[2]))
        for fold, (weights, intercepts) in enumerate(zip(self.weights, self.intercepts, strict=True)):
            logits[self.folds == fold] = features[self.folds == fold] @ weights + intercepts
        return logits


def cross_fit(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, "row fit"],
    folds: Int[ndarray, " row"],
    c: Float[ndarray, " fit"] | float,
    n_folds: int | None = None,
) -> CrossFit:
    fits = [
        fit_logistic(features[folds != fold], labels[folds != fold], c) for fold in range(n_folds or folds.max() + 1)
    ]
    return CrossFit(np.stack([weights for weights, _ in fits]), np.stack([bias for _, bias in fits]), folds)


def auc(scores: Float[ndarray, "row #fit"], labels: Bool[ndarray, "row #fit"]) -> Float[ndarray, " fit"]:
    """The area under each column's ROC curve, or NaN where a class is missing."""
    positives = labels.sum(axis=0)
    pairs = positives * (len(labels) - positives)
    wins = (rankdata(scores, axis=0) * labels).sum(axis=0) - positives * (positives + 1) / 2
    return np.asarray(wins / np.where(pairs > 0, pairs, np.nan))


def inner_auc(
    features: Float[ndarray, "row feature"],
    labels: Bool[ndarray, " row"],
    folds: Int[ndarray, " row"],
    c: float,
) -> Float[ndarray, " fold"]:
    """For each fold, the cross-validated AUC within the other folds: a basis for choosing without it."""
    n_folds = folds.max() + 1
    logits = np.empty((len(labels), n_folds))
    # The probe that saw neither of two folds scores each of them on the other's behalf.
    for first, second in combinations(range(n_folds), 2):
        training = (folds != first) & (folds != second)
        weights, intercept = fit_logistic(features[training], labels[training, None], c)
        for scored, outer in ((first, second), (second, first)):
            logits[folds == scored, outer] = features[folds == scored] @ weights[:, 0] + intercept
    return np.array([auc(logits[folds != f, f, None], labels[folds != f, None])[0] for f in range(n_folds)])


@dataclass(frozen=True)
class Probes:
    """The truth probes of one analysis, for every layer and fold."""

    layers: tuple[int, ...]
    weights: Float[ndarray, "fold layer feature"]
    intercepts: Float[ndarray, "fold layer"]

    def at_layers(self, layers: Sequence[int]) -> "Probes":
        columns = [self.layers.index(layer) for layer in layers]
        return Probes(tuple(layers), self.weights[:, columns], self.intercepts[:, columns])

    def logits(
        self, activations: Float[ndarray, "row layer feature"], folds: Int[ndarray, " row"]
    ) -> Float[ndarray, "row layer"]:
        """The log-odds of "correct", each row by the probe that did not see its fold."""
        logits = np.empty(activations.shape[:2])
        for fold, (weights, intercepts) in enumerate(zip(self.weights, self.intercepts, strict=True)):
            logits[folds == fold] = np.einsum("rlf,lf->rl", activations[folds == fold], weights) + intercepts
        return logits
