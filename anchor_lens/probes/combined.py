"""The plain probe, and our detector: several layers' probes, the knockout's effect and token probabilities."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.probes.crossfit import auc
from anchor_lens.probes.evidence import Evidence
from anchor_lens.probes.layered import SOURCES, LayerProbes, Training
from anchor_lens.probes.linear import Linear

BEST_LAYERS = 8
DESIGNS = {"best_layers": 1.0, "with_question": 1.0, "every_layer": 0.02}
"""Each with its stacker's C, which is small where the inputs are many."""


def ranked_layers(
    validation: Float[ndarray, "source row layer"], labels: Bool[ndarray, " row"], source: str
) -> Int[ndarray, " layer"]:
    """From the best validation AUC to the worst."""
    return np.argsort(-np.nan_to_num(auc(validation[SOURCES.index(source)], labels[:, None])), kind="stable")


@dataclass(frozen=True)
class PlainProbe:
    """One probe, at the layer that validated best, fitted again on the whole training set."""

    index: int
    """Among the probed layers."""
    model: Linear
    calibration: Linear

    @classmethod
    def fit(cls, evidence: Evidence, training: Training, c: float, source: str = "clean") -> "PlainProbe":
        index = int(ranked_layers(training.validation, training.labels, source)[0])
        model = Linear.fit(evidence.read(source, index)[training.rows], training.labels, c)
        return cls(index, model, Linear.fit(training.validation[SOURCES.index(source)][:, [index]], training.labels))

    def logits(self, evidence: Evidence, source: str = "clean") -> Float[ndarray, " row"]:
        return self.calibration(self.model(evidence.read(source, self.index))[:, None])

    def q_anchored(self, evidence: Evidence) -> Bool[ndarray, " row"]:
        before, after = (self.model(evidence.read(name, self.index)) > 0 for name in ("clean", "knockout"))
        return np.asarray(before != after)


@dataclass(frozen=True)
class Combined:
    probes: LayerProbes
    design: str
    best: Int[ndarray, "2 chosen"]
    """The best layers at the answer, and at the question's end."""
    stacker: Linear
    calibration: Linear
    validation_logits: Float[ndarray, " row"]
    """Calibrated, and from probes and stackers that did not see the row. Thresholds come from these."""
    validation_labels: Bool[ndarray, " row"]
    design_aucs: Float[ndarray, " design"]

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> "Combined":
        labels, tokens = training.labels, evidence.tokens[training.rows]
        tried = np.empty((len(labels), len(DESIGNS)))
        for fold, nested in training.nested.items():
            own = training.folds == fold
            for column, design in enumerate(DESIGNS):
                best, stacker = _stack(design, nested, tokens[~own], labels[~own])
                tried[own, column] = stacker(_inputs(design, best, training.validation[:, own], tokens[own]))
        quality = auc(tried, labels[:, None])
        winner = int(np.nan_to_num(quality).argmax())
        design, calibration = list(DESIGNS)[winner], Linear.fit(tried[:, [winner]], labels)
        best, stacker = _stack(design, training.validation, tokens, labels)
        return cls(
            training.probes, design, best, stacker, calibration, calibration(tried[:, [winner]]), labels, quality
        )

    def logits(self, evidence: Evidence) -> Float[ndarray, " row"]:
        inputs = _inputs(self.design, self.best, self.probes.logits(evidence), evidence.tokens)
        return self.calibration(self.stacker(inputs)[:, None])

    def threshold(self, error_rate: float) -> float:
        """The lowest log-odds above which validation answers were wrong that rarely, or infinity.

        One more wrong answer is assumed than was seen, so that a lucky handful promises nothing.
        """
        order = np.argsort(-self.validation_logits, kind="stable")
        ranked, accepted = self.validation_logits[order], np.arange(1, len(order) + 1)
        meets = (np.cumsum(~self.validation_labels[order]) + 1) / (accepted + 1) <= error_rate
        meets[:-1] &= ranked[1:] < ranked[:-1]  # a threshold cannot part equal scores
        return float(ranked[meets][-1]) if meets.any() else np.inf


def _stack(design: str, validation: ndarray, tokens: ndarray, labels: ndarray) -> tuple[ndarray, Linear]:
    best = np.stack([ranked_layers(validation, labels, source)[:BEST_LAYERS] for source in ("clean", "prompt")])
    return best, Linear.fit(_inputs(design, best, validation, tokens), labels, DESIGNS[design])


def _inputs(
    design: str, best: ndarray, logits: Float[ndarray, "source row layer"], tokens: Float[ndarray, "row token"]
) -> Float[ndarray, "row input"]:
    clean, knocked_out, question = logits
    effect = knocked_out - clean
    if design == "every_layer":
        return np.hstack([clean, effect, question, tokens])
    means = [clean[:, best[0]].mean(axis=1), effect[:, best[0]].mean(axis=1)]
    return np.column_stack([*means, *([question[:, best[1]].mean(axis=1)] * (design == "with_question")), tokens])
