"""Probes at every layer for each of several training sets, with validation scores from within that set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.probes.evidence import Evidence
from anchor_lens.probes.logistic import fit_logistic
from anchor_lens.probes.parallel import fit_each

SOURCES = ("clean", "knockout", "prompt")
_FITTED_ON = {"clean": 0, "knockout": 0, "prompt": 1}
"""The answer's probe also reads the knocked-out activations, and the question has a probe of its own."""


@dataclass(frozen=True)
class LayerProbes:
    """Each is the mean of the probes of a training set's inner folds."""

    coefficients: Float[ndarray, "layer 2 term"]

    def logits(self, evidence: Evidence) -> Float[ndarray, "source row layer"]:
        by_layer = [
            [_apply(evidence.read(name, index), own[probe]) for name, probe in _FITTED_ON.items()]
            for index, own in enumerate(self.coefficients)
        ]
        return np.stack(by_layer, axis=-1)


@dataclass(frozen=True)
class Training:
    """All that later choices may draw on: one set's labels, and its rows' scores by probes that never saw them."""

    rows: Bool[ndarray, " everyone"]
    labels: Bool[ndarray, " row"]
    folds: Int[ndarray, " row"]
    probes: LayerProbes
    validation: Float[ndarray, "source row layer"]


def fit_layers(
    evidence: Evidence,
    labels: Bool[ndarray, "row labelling"],
    folds: Int[ndarray, " row"],
    held_out: Sequence[int | None],
    c: float,
) -> list[list[Training]]:
    """For each labelling, a training set for each fold to hold out, or for None. Its inner folds are the others.

    The probe that leaves out two folds serves both of their training sets, which halves the fits.
    """
    inner = {outer: [int(fold) for fold in np.unique(folds) if fold != outer] for outer in held_out}
    left_out = {_pair(outer, fold) for outer, own in inner.items() for fold in own}

    def fit_layer(index: int) -> list[tuple[ndarray, ndarray]]:
        arrays, fits = {name: evidence.read(name, index) for name in SOURCES}, {}
        for pair in left_out:
            rows = ~np.isin(folds, list(pair))
            fits[pair] = np.stack(
                [np.vstack(fit_logistic(arrays[n][rows], labels[rows], c)) for n in ("clean", "prompt")]
            )
        found = []
        for outer, own in inner.items():
            probes = [fits[_pair(outer, fold)] for fold in own]
            logits = np.empty((len(SOURCES), *labels.shape))
            for fold, fitted in zip(own, probes, strict=True):
                logits[:, folds == fold] = [_apply(arrays[n][folds == fold], fitted[p]) for n, p in _FITTED_ON.items()]
            found.append((np.mean(probes, axis=0), logits[:, folds != outer]))
        return found

    by_layer = list(fit_each(fit_layer, range(evidence.n_layers)))

    def training(number: int, labelling: int) -> Training:
        rows = np.asarray(folds != held_out[number])
        coefficients, logits = ([found[number][part][..., labelling] for found in by_layer] for part in range(2))
        probes = LayerProbes(np.stack(coefficients))
        return Training(rows, labels[rows, labelling], folds[rows], probes, np.stack(logits, axis=-1))

    return [[training(number, labelling) for number in range(len(held_out))] for labelling in range(labels.shape[1])]


def _pair(outer: int | None, inner: int) -> frozenset[int]:
    return frozenset({inner, inner if outer is None else outer})


def _apply(features: ndarray, coefficients: ndarray) -> ndarray:
    return np.asarray(features @ coefficients[:-1] + coefficients[-1])
