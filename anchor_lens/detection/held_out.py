"""Every detector's held-out scores and their tables. Whatever is fitted for a fold comes from the other folds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit

from anchor_lens.core.shards import Measured
from anchor_lens.detection.combined import DESIGNS, Combined, Evidence, PlainProbe, training_sets
from anchor_lens.detection.rivals import METHODS, Mixture
from anchor_lens.probes.crossfit import MIN_CLASS, assign_folds, out_of_fold, require_both_classes
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED, Results, results_for
from anchor_lens.stats.bootstrap import MIN_GROUP, auc_estimate, estimate, random_stream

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


def score_split(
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
    folds = assign_folds(groups, settings.folds, seed, split)
    require_both_classes(correct, folds)
    shuffled = random_stream(seed, "detection", split).permutation(correct)
    real, control = training_sets(
        evidence, np.column_stack([correct, shuffled]), folds, range(settings.folds), settings
    )

    found: dict[str, ndarray] = {}
    models = []
    for fold, (training, shuffled_training) in enumerate(zip(real, control, strict=True)):
        tested = evidence.among(folds == fold)
        chance = random_stream(seed, "ablations", split, fold)
        probe = PlainProbe.fit(evidence, training, settings)
        own = FoldModels(
            probe,
            PlainProbe.fit(evidence, training, settings, "prompt"),
            Combined.fit(evidence, training),
            Mixture.fit(evidence, training, probe, settings, chance),
        )
        logits = own.combined.logits(tested)
        (gate, score_gate) = own.mixture.gates(tested)
        outputs = {
            "combined": expit(logits),
            "probe": expit(probe.logits(tested)),
            "question_only": expit(own.question_only.logits(tested, "prompt")),
            "surface": expit(Probe.fit(surface[training.rows], training.labels)(surface[folds == fold])),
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
    training = training_sets(evidence, correct[:, None], folds, [None], settings)[0][0]
    return PlainProbe.fit(evidence, training, settings), Combined.fit(evidence, training)


def has_thin_pathway(models: FoldModels) -> bool:
    return bool(min(models.mixture.q_anchored.sum(), (~models.mixture.q_anchored).sum()) < MIN_CLASS)


_COVERAGES = np.arange(1, 21) / 20


def tabulate(measured: Measured, splits: Sequence[SplitScores], alphas: ndarray | None) -> Results:
    """Each figure is a mean over the splits. An AUC compares only rows of one fold, which one model scored."""
    n = len(measured.answers)
    folds = [models for split in splits for models in split.models]
    aucs = [_aucs(measured, split, split.folds) for split in splits]
    within = [
        _aucs(measured, split, split.folds * n + measured.relations) for split in splits if measured.relations.any()
    ]
    rows = []
    curves = []
    shares = _COVERAGES[_COVERAGES * n >= MIN_GROUP]
    for method, (kind, passes) in METHODS.items():
        own = [split for split in splits if method in split.scores]
        if not own:
            continue
        resampled = {
            "auc": [found[method] for found in aucs[: len(own)]],
            "difference": [found[method] - found["probe"] for found in aucs[: len(own)]],
            "auc_within_relation": [found[method] for found in within[: len(own)]],
        }
        row: dict[str, object] = {"method": method}
        for name, values in resampled.items():
            summary = _summary(values, n, None if name == "difference" else measured.correct)
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), summary, strict=True))
        error = np.mean([calibration_error(split.probabilities[method], split.labels_of(method)) for split in own])
        rows.append(row | {"calibration_error": error, "passes": passes, "kind": kind, "splits": len(own), "n": n})
        accuracies = [accuracy_at(shares, split.scores[method], split.labels_of(method)) for split in own]
        curves.append(pd.DataFrame({"method": method, "coverage": shares, "accuracy": np.mean(accuracies, axis=0)}))

    thin = sum(map(has_thin_pathway, folds))
    note = (
        f"In {thin} of {len(folds)} training sets a pathway has under {MIN_CLASS} examples, "
        "so the mixture and reweighting have next to no split to use there."
    )
    tables = {
        "detection": pd.DataFrame(rows),
        "detection_scores": concatenate(_score_rows(measured, split, number) for number, split in enumerate(splits)),
        "detection_checks": _checks(measured, splits, alphas),
        "detection_coverage": concatenate(curves),
        "notes": pd.DataFrame({"note": [note] if thin else []}),
    }
    return results_for(measured.answers.model, measured.answers.dataset, tables)


def _aucs(measured: Measured, split: SplitScores, strata: ndarray) -> dict[str, ndarray]:
    return {
        method: measured.bootstrap.resampled_auc(scores[:, None], split.labels_of(method), strata)
        for method, scores in split.scores.items()
    }


def _summary(resampled: Sequence[ndarray], n: int, labels: ndarray | None = None) -> tuple[float, float, float]:
    """The mean over the splits, with its interval. For an AUC, give the `labels` that it tells apart."""
    if not resampled:
        return np.nan, np.nan, np.nan
    means = np.mean(resampled, axis=0)
    mean = estimate(means, np.array([n])) if labels is None or n < MIN_GROUP else auc_estimate(means, labels)
    return float(mean.value[0]), float(mean.low[0]), float(mean.high[0])


def _score_rows(measured: Measured, split: SplitScores, number: int) -> pd.DataFrame:
    shared = {"id": [answer.id for answer in measured.answers], "split": number, "fold": split.folds}
    pathway = np.where(split.q_anchored, Q_ANCHORED, A_ANCHORED)
    return concatenate(
        pd.DataFrame({**shared, "method": method, "score": scores, "probability": split.probabilities[method]}).assign(
            correct=split.labels_of(method), pathway=pathway
        )
        for method, scores in split.scores.items()
    )


def _checks(measured: Measured, splits: Sequence[SplitScores], alphas: ndarray | None) -> pd.DataFrame:
    folds = [models for split in splits for models in split.models]
    smaller = int(np.mean([min(split.q_anchored.sum(), (~split.q_anchored).sum()) for split in splits]))
    rows: list[tuple[object, ...]] = []
    for gate, name in enumerate(("pathway_probe_auc", "pathway_auc_of_clean_score")):
        found = [measured.bootstrap.resampled_auc(s.gates[gate][:, None], s.q_anchored, s.folds) for s in splits]
        rows.append((name, *_summary(found, smaller, splits[0].q_anchored)))
    chosen = Counter(models.combined.design for models in folds)
    qualities = np.mean([models.combined.design_aucs for models in folds], axis=0)
    for design, quality in zip(DESIGNS, qualities, strict=True):
        rows += [(f"validation_auc_{design}", quality), (f"chosen_{design}", chosen[design] / len(folds))]
    accepted = np.concatenate([split.correct[split.accepted] for split in splits])
    enough = len(accepted) >= MIN_GROUP * len(splits)
    rows += [
        ("threshold_target", ERROR_RATE),
        ("threshold_coverage", np.mean([split.accepted for split in splits])),
        ("threshold_error", 1 - accepted.mean() if enough else np.nan),
    ]
    if alphas is not None:
        rows += zip(("alpha_q", "alpha_a"), alphas.mean(axis=0), alphas.min(axis=0), alphas.max(axis=0), strict=True)
    # Some checks have no interval.
    return pd.DataFrame([dict(zip(("check", "value", "low", "high"), row, strict=False)) for row in rows])


_BINS = 10


def calibration_error(probability: Float[ndarray, " row"], correct: Bool[ndarray, " row"]) -> float:
    """The expected calibration error, over ten bins of equal width."""
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, probability - correct)).sum() / len(correct))


def accuracy_at(
    coverage: Float[ndarray, " share"], score: Float[ndarray, " row"], correct: Bool[ndarray, " row"]
) -> Float[ndarray, " share"]:
    """The accuracy of each share of the highest scores. Equal scores are taken in proportion."""
    _, level, sizes = np.unique(-score, return_inverse=True, return_counts=True)
    taken = np.append(0, sizes.cumsum())
    right = np.append(0, np.bincount(level, correct).cumsum())
    return np.asarray(np.interp(coverage * len(score), taken, right) / (coverage * len(score)))
