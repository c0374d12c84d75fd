"""Every detector's held-out scores. All that is fitted or chosen for a fold comes from the other folds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit

from anchor_lens.probes.combined import Combined, PlainProbe
from anchor_lens.probes.evidence import Evidence
from anchor_lens.probes.folds import MIN_CLASS, assign_folds, require_both_classes
from anchor_lens.probes.layered import Training, fit_layers
from anchor_lens.probes.linear import Linear, out_of_fold
from anchor_lens.probes.mixture import Mixture
from anchor_lens.results.settings import ProbeSettings
from anchor_lens.stats.seeding import random_stream

ERROR_RATE = 0.2
"""The target at which the table tries out the threshold."""


@dataclass(frozen=True)
class FoldModels:
    probe: PlainProbe
    question_only: PlainProbe
    combined: Combined
    mixture: Mixture


@dataclass(frozen=True)
class SplitScores:
    """One assignment of folds, and each row's scores by the models of its fold."""

    folds: Int[ndarray, " row"]
    correct: Bool[ndarray, " row"]
    shuffled_labels: Bool[ndarray, " row"]
    models: list[FoldModels]
    q_anchored: Bool[ndarray, " row"]
    gates: Float[ndarray, "2 row"]
    accepted: Bool[ndarray, " row"]
    """By the combined detector's threshold for `ERROR_RATE`."""
    scores: dict[str, Float[ndarray, " row"]] = field(default_factory=dict)
    probabilities: dict[str, Float[ndarray, " row"]] = field(default_factory=dict)

    def add_probabilities(self, method: str, probabilities: Float[ndarray, " row"]) -> None:
        self.scores[method] = self.probabilities[method] = probabilities

    def add_scores(self, method: str, scores: Float[ndarray, " row"]) -> None:
        """A score that needs no fitting. Only its calibration is fitted, on the other folds."""
        self.scores[method] = scores
        self.probabilities[method] = expit(out_of_fold(scores[:, None], self.correct, self.folds))

    def labels_of(self, method: str) -> Bool[ndarray, " row"]:
        return self.shuffled_labels if method == "shuffled" else self.correct


def compare(
    evidence: Evidence,
    correct: Bool[ndarray, " row"],
    groups: Int[ndarray, " row"],
    surface: Float[ndarray, "row feature"],
    baselines: Mapping[str, Float[ndarray, " row"]],
    settings: ProbeSettings,
    seed: int,
    split: int,
) -> SplitScores:
    """The control repeats all of the combined detector's fitting and choosing on shuffled labels."""
    folds, c = assign_folds(groups, settings.folds, seed, split), settings.probe_c
    require_both_classes(correct, folds)
    shuffled = random_stream(seed, "detection", split).permutation(correct)
    real, control = fit_layers(evidence, np.column_stack([correct, shuffled]), folds, range(settings.folds), c)

    found: dict[str, ndarray] = {}
    models = []
    for fold, (training, shuffled_training) in enumerate(zip(real, control, strict=True)):
        tested, chance = evidence.among(folds == fold), random_stream(seed, "ablations", split, fold)
        probe = PlainProbe.fit(evidence, training, c)
        own = FoldModels(
            probe,
            PlainProbe.fit(evidence, training, c, "prompt"),
            Combined.fit(evidence, training),
            Mixture.fit(evidence, training, probe, c, chance),
        )
        logits, (gate, score_gate) = own.combined.logits(tested), own.mixture.gates(tested)
        outputs = {
            "combined": expit(logits),
            "probe": expit(probe.logits(tested)),
            "question_only": expit(own.question_only.logits(tested, "prompt")),
            "surface": expit(Linear.fit(surface[training.rows], training.labels)(surface[folds == fold])),
            "shuffled": expit(Combined.fit(evidence, shuffled_training).logits(tested)),
            **own.mixture.probabilities(tested, chance),
            "q_anchored": probe.q_anchored(tested),
            "accepted": logits >= own.combined.threshold(ERROR_RATE),
            "gate": gate,
            "score_gate": score_gate,
        }
        for name, values in outputs.items():
            found.setdefault(name, np.empty(len(folds), values.dtype))[folds == fold] = values
        models.append(own)

    gates = np.stack([found.pop("gate"), found.pop("score_gate")])
    scores = SplitScores(folds, correct, shuffled, models, found.pop("q_anchored"), gates, found.pop("accepted"))
    for method, probabilities in found.items():
        scores.add_probabilities(method, probabilities)
    for method, values in baselines.items():
        scores.add_scores(method, values)
    return scores


def train_on_all(
    evidence: Evidence, correct: Bool[ndarray, " row"], groups: Int[ndarray, " row"], settings: ProbeSettings, seed: int
) -> tuple[PlainProbe, Combined]:
    folds = assign_folds(groups, settings.folds, seed)
    training: Training = fit_layers(evidence, correct[:, None], folds, [None], settings.probe_c)[0][0]
    return PlainProbe.fit(evidence, training, settings.probe_c), Combined.fit(evidence, training)


def has_thin_pathway(models: FoldModels) -> bool:
    return bool(min(models.mixture.q_anchored.sum(), (~models.mixture.q_anchored).sum()) < MIN_CLASS)
