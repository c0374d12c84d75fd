"""Probes at every layer for each of several training sets, with validation scores from within that set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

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
    nested: Mapping[int, Float[ndarray, "source _rest layer"]]
    """For each inner fold, the other rows' validation scores by probes that did not see that fold either.

    A stacker that is to be tried on a fold must learn from these, since `validation` has absorbed the fold's labels.
    """


def fit_layers(
    evidence: Evidence,
    labels: Bool[ndarray, "row labelling"],
    folds: Int[ndarray, " row"],
    held_out: Sequence[int | None],
    c: float,
) -> list[list[Training]]:
    """For each labelling, a training set for each fold to hold out, or for None. Its inner folds are the others."""
    every = frozenset(np.unique(folds).tolist())
    outers = [every & {fold} for fold in held_out]
    omissions = {outer | more for outer in outers for more in (frozenset(), *({fold} for fold in every))}

    def fit_layer(index: int) -> dict[frozenset[int], tuple[ndarray, ndarray]]:
        arrays = {name: evidence.read(name, index) for name in SOURCES}

        @cache  # the probes that leave out the same folds serve several training sets
        def without(left_out: frozenset[int]) -> ndarray:
            rows = ~np.isin(folds, list(left_out))
            return np.stack([np.vstack(fit_logistic(arrays[n][rows], labels[rows], c)) for n in ("clean", "prompt")])

        def validated(omitted: frozenset[int]) -> tuple[ndarray, ndarray]:
            logits = np.empty((len(SOURCES), *labels.shape))
            probes = {fold: without(omitted | {fold}) for fold in sorted(every - omitted)}
            for fold, fitted in probes.items():
                logits[:, folds == fold] = [_apply(arrays[n][folds == fold], fitted[p]) for n, p in _FITTED_ON.items()]
            mean = np.mean(list(probes.values()), axis=0) if omitted in outers else np.empty(0)
            return mean, logits[:, ~np.isin(folds, list(omitted))]

        return {omitted: validated(omitted) for omitted in omissions}

    by_layer = list(fit_each(fit_layer, range(evidence.n_layers)))

    def training(outer: frozenset[int], labelling: int) -> Training:
        def validation(omitted: frozenset[int]) -> ndarray:
            return np.stack([found[omitted][1][..., labelling] for found in by_layer], axis=-1)

        rows, probes = ~np.isin(folds, list(outer)), np.stack([found[outer][0][..., labelling] for found in by_layer])
        nested = {fold: validation(outer | {fold}) for fold in sorted(every - outer)}
        return Training(rows, labels[rows, labelling], folds[rows], LayerProbes(probes), validation(outer), nested)

    return [[training(outer, labelling) for outer in outers] for labelling in range(labels.shape[1])]


def _apply(features: ndarray, coefficients: ndarray) -> ndarray:
    return np.asarray(features @ coefficients[:-1] + coefficients[-1])
