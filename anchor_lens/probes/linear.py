"""One fitted logistic model."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.special import logit

from anchor_lens.probes.logistic import fit_logistic


@dataclass(frozen=True)
class Linear:
    coefficients: Float[ndarray, " term"]
    """A weight for each feature, and then the intercept."""

    @classmethod
    def fit(cls, features: Float[ndarray, "row feature"], labels: Bool[ndarray, " row"], c: float = 1.0) -> "Linear":
        """Without both classes there is no direction to find, and the model is their smoothed share."""
        if labels.all() or not labels.any():
            return cls(np.append(np.zeros(features.shape[1]), logit((labels.sum() + 0.5) / (len(labels) + 1))))
        return cls(np.append(*fit_logistic(features, labels[:, None], c)))

    def __call__(self, features: Float[ndarray, "row feature"]) -> Float[ndarray, " row"]:
        """The log-odds."""
        return np.asarray(features @ self.coefficients[:-1] + self.coefficients[-1])


def out_of_fold(features: ndarray, labels: ndarray, folds: ndarray, c: float = 1.0) -> Float[ndarray, " row"]:
    logits = np.empty(len(labels))
    for fold in np.unique(folds):
        own = folds == fold
        logits[own] = Linear.fit(features[~own], labels[~own], c)(features[own])
    return logits
