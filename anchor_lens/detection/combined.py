"""The plain probe, and our detector: several layers' probes, the knockout's effect and token probabilities."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.core.layer_probes import on_answer
from anchor_lens.core.shards import Measured
from anchor_lens.data.answers import Answer
from anchor_lens.probes.crossfit import auc, fit_layers, flipped
from anchor_lens.probes.probe import Probe, ProbeSettings, fit_probes, logits_of


@dataclass(frozen=True)
class Evidence:
    read: Callable[[str, int], ndarray]
    """Gives `clean`, `knockout` or `prompt` at the n-th probed layer, a row per example."""
    n_layers: int
    tokens: Float[ndarray, "row feature"]
    """Summaries of the answer's token probabilities."""

    def among(self, rows: Bool[ndarray, " row"]) -> "Evidence":
        return replace(self, read=lambda name, index: self.read(name, index)[rows], tokens=self.tokens[rows])


def evidence_of(measured: Measured) -> Evidence:
    return Evidence(measured.read, len(measured.layers), np.array([_token_features(a) for a in measured.answers]))


def token_baselines(answers: Sequence[Answer]) -> dict[str, Float[ndarray, " row"]]:
    logits = [on_answer(answer, answer.logits) for answer in answers]
    probabilities = [np.exp(on_answer(answer, answer.logprobs)) for answer in answers]
    return {
        f"{summary.__name__}_{name}": np.array([summary(row) for row in rows])
        for name, rows in (("logit", logits), ("probability", probabilities))
        for summary in (np.mean, np.min)
    }


def _token_features(answer: Answer) -> list[float]:
    """Saved detectors weigh these by position, so a change to them is a new format version."""
    logprobs = on_answer(answer, answer.logprobs)
    logits = on_answer(answer, answer.logits)
    exact = on_answer(answer, answer.logprobs, "exact_answer") or logprobs
    surprises = -np.array([np.mean(logprobs), min(logprobs), exact[0], sum(exact)])
    # The logarithm spreads out the confident answers, which all have a log-probability near 0.
    return [*np.log(np.maximum(surprises, 0) + 0.01), float(np.mean(logits)), min(logits), np.log(len(logprobs))]


SOURCES = ("clean", "knockout", "prompt")
_FITTED_ON = {"clean": 0, "knockout": 0, "prompt": 1}
"""The answer's probe also reads the knocked-out activations, and the question has a probe of its own."""


LayerProbes = Sequence[Sequence[Probe]]
"""For each layer, the answer's probe and the question's. Each is the mean of a training set's inner folds' probes."""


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


def training_sets(
    evidence: Evidence,
    labels: Bool[ndarray, "row labelling"],
    folds: Int[ndarray, " row"],
    held_out: Sequence[int | None],
    settings: ProbeSettings,
) -> list[list[Training]]:
    """For each labelling, a training set for each fold to hold out, or for None. Its inner folds are the others."""
    every = frozenset(np.unique(folds).tolist())
    outers = [every & {fold} for fold in held_out]
    omissions = {outer | more for outer in outers for more in (frozenset(), *({fold} for fold in every))}

    def fit_layer(index: int) -> dict[frozenset[int], tuple[list[list[Probe]], ndarray]]:
        arrays = {name: evidence.read(name, index) for name in SOURCES}

        @cache  # the probes that leave out the same folds serve several training sets
        def without(left_out: frozenset[int]) -> list[list[Probe]]:
            rows = ~np.isin(folds, list(left_out))
            return [fit_probes(arrays[name][rows], labels[rows], settings) for name in ("clean", "prompt")]

        def validated(omitted: frozenset[int]) -> tuple[list[list[Probe]], ndarray]:
            logits = np.empty((len(SOURCES), *labels.shape))
            probes = {fold: without(omitted | {fold}) for fold in sorted(every - omitted)}
            for fold, own in probes.items():
                logits[:, folds == fold] = [logits_of(own[p], arrays[n][folds == fold]) for n, p in _FITTED_ON.items()]
            labellings = range(labels.shape[1] * (omitted in outers))
            means = [[Probe.mean([own[p][n] for own in probes.values()]) for p in range(2)] for n in labellings]
            return means, logits[:, ~np.isin(folds, list(omitted))]

        return {omitted: validated(omitted) for omitted in omissions}

    by_layer = fit_layers(fit_layer, evidence.n_layers, settings)

    def training(outer: frozenset[int], labelling: int) -> Training:
        def validation(omitted: frozenset[int]) -> ndarray:
            return np.stack([found[omitted][1][..., labelling] for found in by_layer], axis=-1)

        rows = ~np.isin(folds, list(outer))
        probes = [found[outer][0][labelling] for found in by_layer]
        nested = {fold: validation(outer | {fold}) for fold in sorted(every - outer)}
        return Training(rows, labels[rows, labelling], folds[rows], probes, validation(outer), nested)

    return [[training(outer, labelling) for outer in outers] for labelling in range(labels.shape[1])]


BEST_LAYERS = 8
DESIGNS = {"best_layers": 1.0, "with_question": 1.0, "every_layer": 0.02}
"""Each with its stacker's C, which is small where the inputs are many."""


def ranked_layers(
    validation: Float[ndarray, "source row layer"],
    labels: Bool[ndarray, " row"],
    folds: Int[ndarray, " row"],
    source: str,
) -> Int[ndarray, " layer"]:
    """From the best validation AUC to the worst."""
    return np.argsort(-np.nan_to_num(auc(validation[SOURCES.index(source)], labels[:, None], folds)), kind="stable")


@dataclass(frozen=True)
class PlainProbe:
    """One probe, at the layer that validated best, fitted again on the whole training set."""

    index: int
    """Among the probed layers."""
    model: Probe
    calibration: Probe

    @classmethod
    def fit(
        cls, evidence: Evidence, training: Training, settings: ProbeSettings, source: str = "clean"
    ) -> "PlainProbe":
        index = int(ranked_layers(training.validation, training.labels, training.folds, source)[0])
        model = Probe.fit(evidence.read(source, index)[training.rows], training.labels, settings)
        return cls(index, model, Probe.fit(training.validation[SOURCES.index(source)][:, [index]], training.labels))

    def logits(self, evidence: Evidence, source: str = "clean") -> Float[ndarray, " row"]:
        return self.calibration(self.model(evidence.read(source, self.index))[:, None])

    def q_anchored(self, evidence: Evidence) -> Bool[ndarray, " row"]:
        return flipped(*(self.model(evidence.read(name, self.index)) for name in ("clean", "knockout")))


@dataclass(frozen=True)
class Combined:
    probes: LayerProbes
    design: str
    best: Int[ndarray, "2 chosen"]
    """The best layers at the answer, and at the question's end."""
    stacker: Probe
    calibration: Probe
    validation_logits: Float[ndarray, " row"]
    """Calibrated, and from probes and stackers that did not see the row. Thresholds come from these."""
    validation_labels: Bool[ndarray, " row"]
    design_aucs: Float[ndarray, " design"]

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> "Combined":
        labels = training.labels
        tokens = evidence.tokens[training.rows]
        tried = np.empty((len(labels), len(DESIGNS)))
        for fold, nested in training.nested.items():
            own = training.folds == fold
            for column, design in enumerate(DESIGNS):
                best, stacker = _stack(design, nested, tokens[~own], labels[~own], training.folds[~own])
                tried[own, column] = stacker(_inputs(design, best, training.validation[:, own], tokens[own]))
        quality = auc(tried, labels[:, None], training.folds)
        winner = int(np.nan_to_num(quality).argmax())
        design = list(DESIGNS)[winner]
        calibration = Probe.fit(tried[:, [winner]], labels)
        best, stacker = _stack(design, training.validation, tokens, labels, training.folds)
        return cls(
            training.probes, design, best, stacker, calibration, calibration(tried[:, [winner]]), labels, quality
        )

    def logits(self, evidence: Evidence) -> Float[ndarray, " row"]:
        by_layer = [
            [own[probe](evidence.read(name, index)) for name, probe in _FITTED_ON.items()]
            for index, own in enumerate(self.probes)
        ]
        inputs = _inputs(self.design, self.best, np.stack(by_layer, axis=-1), evidence.tokens)
        return self.calibration(self.stacker(inputs)[:, None])

    def threshold(self, error_rate: float) -> float:
        """The lowest log-odds above which validation answers were wrong that rarely, or infinity.

        One more wrong answer is assumed than was seen, so that a lucky handful promises nothing.
        """
        order = np.argsort(-self.validation_logits, kind="stable")
        ranked = self.validation_logits[order]
        accepted = np.arange(1, len(order) + 1)
        meets = (np.cumsum(~self.validation_labels[order]) + 1) / (accepted + 1) <= error_rate
        meets[:-1] &= ranked[1:] < ranked[:-1]  # a threshold cannot part equal scores
        return float(ranked[meets][-1]) if meets.any() else np.inf


def _stack(design: str, validation: ndarray, tokens: ndarray, labels: ndarray, folds: ndarray) -> tuple[ndarray, Probe]:
    best = np.stack([ranked_layers(validation, labels, folds, source)[:BEST_LAYERS] for source in ("clean", "prompt")])
    stacking = ProbeSettings(probe_c=DESIGNS[design], balance=False)
    return best, Probe.fit(_inputs(design, best, validation, tokens), labels, stacking)


def _inputs(
    design: str, best: ndarray, logits: Float[ndarray, "source row layer"], tokens: Float[ndarray, "row token"]
) -> Float[ndarray, "row input"]:
    clean, knocked_out, question = logits
    effect = knocked_out - clean
    if design == "every_layer":
        return np.hstack([clean, effect, question, tokens])
    means = [clean[:, best[0]].mean(axis=1), effect[:, best[0]].mean(axis=1)]
    return np.column_stack([*means, *([question[:, best[1]].mean(axis=1)] * (design == "with_question")), tokens])
