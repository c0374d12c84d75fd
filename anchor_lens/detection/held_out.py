"""Every detector's held-out scores, and the tables that compare them.

A split is one random assignment of the rows to folds. `score_split` does steps 1 to 3 for one split.

1. Assign the folds, keeping related questions together, and shuffle the labels for the control.
2. For each fold, fit every detector on the other folds, and score the fold's rows.
3. Add the baselines that need no fitting, and calibrate them on the other folds.
4. Average each detector's AUC, calibration error and accuracy over the splits (`tabulate`).
"""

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
from anchor_lens.probes.crossfit import MIN_CLASS, out_of_fold, require_both_classes
from anchor_lens.probes.folds import assign_folds
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED, Results, results_for
from anchor_lens.stats.bootstrap import auc_estimate, estimate, random_stream
from anchor_lens.thresholds import MIN_GROUP

ERROR_RATE = 0.2
"""The error rate at which the table of checks tries out the combined detector's threshold."""


@dataclass(frozen=True)
class FoldModels:
    """The detectors that score one fold, fitted on the other folds."""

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
    """The probability of being Q-Anchored: from the clean activations, and from the clean probe score alone."""
    accepted: Bool[ndarray, " row"]
    """Whether the combined detector's score reaches its threshold for `ERROR_RATE`."""
    scores: dict[str, Float[ndarray, " row"]] = field(default_factory=dict)
    probabilities: dict[str, Float[ndarray, " row"]] = field(default_factory=dict)

    def add_probabilities(self, method: str, probabilities: Float[ndarray, " row"]) -> None:
        """Add a method whose scores are already probabilities."""
        self.scores[method] = probabilities
        self.probabilities[method] = probabilities

    def add_scores(self, method: str, scores: Float[ndarray, " row"]) -> None:
        """Add a method's raw scores, and turn them into probabilities by a calibration fitted on the other folds."""
        self.scores[method] = scores
        self.probabilities[method] = expit(out_of_fold(scores[:, None], self.correct, self.folds))

    def labels_of(self, method: str) -> Bool[ndarray, " row"]:
        """Return the labels that a method is judged against. The control is judged against its shuffled labels."""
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
    """Assign the folds of split number `split`, and score every row with detectors fitted on the other folds.

    The control, `shuffled`, repeats all of the combined detector's fitting and choosing on shuffled labels.
    """
    folds = assign_folds(groups, settings.folds, seed, split)
    require_both_classes(correct, folds)
    shuffled_labels = random_stream(seed, "detection", split).permutation(correct)
    trainings, shuffled_trainings = training_sets(
        evidence, np.column_stack([correct, shuffled_labels]), folds, range(settings.folds), settings
    )

    probabilities: dict[str, ndarray] = {}
    q_anchored = np.empty(len(folds), dtype=bool)
    accepted = np.empty(len(folds), dtype=bool)
    gates: dict[str, ndarray] = {}
    models_by_fold = []
    for fold, (training, shuffled_training) in enumerate(zip(trainings, shuffled_trainings, strict=True)):
        in_fold = folds == fold
        tested = evidence.among(in_fold)
        ablation_stream = random_stream(seed, "ablations", split, fold)
        probe = PlainProbe.fit(evidence, training, settings)
        models = FoldModels(
            probe=probe,
            question_only=PlainProbe.fit(evidence, training, settings, "prompt"),
            combined=Combined.fit(evidence, training),
            mixture=Mixture.fit(evidence, training, probe, settings, ablation_stream),
        )
        models_by_fold.append(models)
        surface_probe = Probe.fit(surface[training.rows], training.labels)
        control = Combined.fit(evidence, shuffled_training)

        combined_logits = models.combined.logits(tested)
        fold_probabilities = {
            "combined": expit(combined_logits),
            "probe": expit(probe.logits(tested)),
            "question_only": expit(models.question_only.logits(tested, "prompt")),
            "surface": expit(surface_probe(surface[in_fold])),
            "shuffled": expit(control.logits(tested)),
            **models.mixture.probabilities(tested, ablation_stream),
        }
        _fill_fold(probabilities, in_fold, fold_probabilities)
        gate, score_gate = models.mixture.gates(tested)
        _fill_fold(gates, in_fold, {"gate": gate, "score_gate": score_gate})
        q_anchored[in_fold] = probe.q_anchored(tested)
        accepted[in_fold] = combined_logits >= models.combined.threshold(ERROR_RATE)

    scores = SplitScores(
        folds=folds,
        correct=correct,
        shuffled_labels=shuffled_labels,
        models=models_by_fold,
        q_anchored=q_anchored,
        gates=np.stack([gates["gate"], gates["score_gate"]]),
        accepted=accepted,
    )
    for method, values in probabilities.items():
        scores.add_probabilities(method, values)
    for method, values in baselines.items():
        scores.add_scores(method, values)
    return scores


def _fill_fold(columns: dict[str, ndarray], in_fold: Bool[ndarray, " row"], fold_values: Mapping[str, ndarray]) -> None:
    """Write one fold's values into columns that have a place for every row. A new name gets a new column."""
    for name, values in fold_values.items():
        if name not in columns:
            columns[name] = np.empty(len(in_fold), values.dtype)
        columns[name][in_fold] = values


def train_on_all(
    evidence: Evidence, correct: Bool[ndarray, " row"], groups: Int[ndarray, " row"], settings: ProbeSettings, seed: int
) -> tuple[PlainProbe, Combined]:
    """Fit the plain probe and the combined detector on all rows, for use on new answers."""
    folds = assign_folds(groups, settings.folds, seed)
    training = training_sets(evidence, correct[:, None], folds, [None], settings)[0][0]
    return PlainProbe.fit(evidence, training, settings), Combined.fit(evidence, training)


def has_thin_pathway(models: FoldModels) -> bool:
    """Return whether either pathway has too few examples in this training set to fit a probe on."""
    return _smaller_pathway_size(models.mixture.q_anchored) < MIN_CLASS


def _smaller_pathway_size(q_anchored: Bool[ndarray, " row"]) -> int:
    return int(min(q_anchored.sum(), (~q_anchored).sum()))


_COVERAGES = np.arange(1, 21) / 20
"""The shares of best-scored answers whose accuracy is tabulated: 5%, 10% and so on."""


def tabulate(measured: Measured, splits: Sequence[SplitScores], alphas: ndarray | None) -> Results:
    """Build the detection tables. Each figure is a mean over the splits.

    `alphas` has the reweighting's α_Q and α_A for each fold, or is None if that method was not run.
    """
    tables = {
        "detection": _comparison(measured, splits),
        "detection_scores": concatenate(_score_rows(measured, split, number) for number, split in enumerate(splits)),
        "detection_checks": _checks(measured, splits, alphas),
        "detection_coverage": _coverage_curves(splits, len(measured.answers)),
        "notes": pd.DataFrame({"note": _thin_pathway_notes(splits)}),
    }
    return results_for(measured.answers.model, measured.answers.dataset, tables)


def _comparison(measured: Measured, splits: Sequence[SplitScores]) -> pd.DataFrame:
    """Return a row per method, with its AUC, its difference from the plain probe's, and its calibration error."""
    n_rows = len(measured.answers)
    # An AUC compares only rows of one fold, because each fold was scored by a different model.
    aucs_by_split = [_resampled_aucs(measured, split, split.folds) for split in splits]
    relation_aucs_by_split = []
    if measured.relations.any():  # with a single relation these would only repeat the plain AUCs
        for split in splits:
            fold_and_relation = split.folds * n_rows + measured.relations
            relation_aucs_by_split.append(_resampled_aucs(measured, split, fold_and_relation))

    rows = []
    for method, (kind, passes) in METHODS.items():
        scored_splits = [split for split in splits if method in split.scores]
        if not scored_splits:
            continue
        # A method that was not run on every split was run on the first.
        n_splits = len(scored_splits)
        resampled = {
            "auc": [aucs[method] for aucs in aucs_by_split[:n_splits]],
            "difference": [aucs[method] - aucs["probe"] for aucs in aucs_by_split[:n_splits]],
            "auc_within_relation": [aucs[method] for aucs in relation_aucs_by_split[:n_splits]],
        }
        row: dict[str, object] = {"method": method}
        for name, values in resampled.items():
            labels = None if name == "difference" else measured.correct
            mean, low, high = _mean_over_splits(values, n_rows, labels)
            row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
        errors = [calibration_error(split.probabilities[method], split.labels_of(method)) for split in scored_splits]
        row |= {"calibration_error": np.mean(errors), "passes": passes, "kind": kind, "splits": n_splits, "n": n_rows}
        rows.append(row)
    return pd.DataFrame(rows)


def _resampled_aucs(measured: Measured, split: SplitScores, strata: ndarray) -> dict[str, ndarray]:
    """Return each method's AUC within `strata`, in the sample itself and then in each resample."""
    return {
        method: measured.bootstrap.resampled_auc(scores[:, None], split.labels_of(method), strata)
        for method, scores in split.scores.items()
    }


def _mean_over_splits(resampled: Sequence[ndarray], n_rows: int, labels: ndarray | None) -> tuple[float, float, float]:
    """Return a statistic's mean over the splits, and the two ends of its interval.

    If the statistic is an AUC, give the `labels` that it tells apart, so that a perfect AUC gets an interval too.
    """
    if not resampled:
        return np.nan, np.nan, np.nan
    means = np.mean(resampled, axis=0)
    # With too few rows the result must be a gap, and only `estimate` is told their number.
    mean = estimate(means, np.array([n_rows])) if labels is None or n_rows < MIN_GROUP else auc_estimate(means, labels)
    return float(mean.value[0]), float(mean.low[0]), float(mean.high[0])


def _score_rows(measured: Measured, split: SplitScores, split_number: int) -> pd.DataFrame:
    """Return a row per method and answer, with its held-out score in this split."""
    ids = [answer.id for answer in measured.answers]
    pathways = np.where(split.q_anchored, Q_ANCHORED, A_ANCHORED)
    tables = []
    for method, scores in split.scores.items():
        columns = {
            "id": ids,
            "split": split_number,
            "fold": split.folds,
            "method": method,
            "score": scores,
            "probability": split.probabilities[method],
            "correct": split.labels_of(method),
            "pathway": pathways,
        }
        tables.append(pd.DataFrame(columns))
    return concatenate(tables)


def _checks(measured: Measured, splits: Sequence[SplitScores], alphas: ndarray | None) -> pd.DataFrame:
    """Return a row per check on the detectors' parts: the gates, the designs, the threshold and the alphas."""
    rows: list[dict[str, object]] = []

    # How well does each gate predict the pathway?
    smaller_pathway_size = int(np.mean([_smaller_pathway_size(split.q_anchored) for split in splits]))
    for gate, check in enumerate(("pathway_probe_auc", "pathway_auc_of_clean_score")):
        aucs = [
            measured.bootstrap.resampled_auc(split.gates[gate][:, None], split.q_anchored, split.folds)
            for split in splits
        ]
        mean, low, high = _mean_over_splits(aucs, smaller_pathway_size, splits[0].q_anchored)
        rows.append({"check": check, "value": mean, "low": low, "high": high})

    # How well did each design validate, and how often was it chosen?
    detectors = [models.combined for split in splits for models in split.models]
    times_chosen = Counter(detector.design for detector in detectors)
    design_aucs = np.mean([detector.design_aucs for detector in detectors], axis=0)
    for design, design_auc in zip(DESIGNS, design_aucs, strict=True):
        rows.append({"check": f"validation_auc_{design}", "value": design_auc})
        rows.append({"check": f"chosen_{design}", "value": times_chosen[design] / len(detectors)})

    # Does the threshold keep its error rate on held-out answers?
    accepted_correct = np.concatenate([split.correct[split.accepted] for split in splits])
    has_enough = len(accepted_correct) >= MIN_GROUP * len(splits)
    rows.append({"check": "threshold_target", "value": ERROR_RATE})
    rows.append({"check": "threshold_coverage", "value": np.mean([split.accepted for split in splits])})
    rows.append({"check": "threshold_error", "value": 1 - accepted_correct.mean() if has_enough else np.nan})

    if alphas is not None:  # here `low` and `high` are the range over the folds
        summaries = zip(alphas.mean(axis=0), alphas.min(axis=0), alphas.max(axis=0), strict=True)
        for check, (mean, low, high) in zip(("alpha_q", "alpha_a"), summaries, strict=True):
            rows.append({"check": check, "value": mean, "low": low, "high": high})
    return pd.DataFrame(rows)


def _coverage_curves(splits: Sequence[SplitScores], n_rows: int) -> pd.DataFrame:
    """Return a row per method and coverage, with the accuracy of that share of the best-scored answers."""
    coverages = _COVERAGES[_COVERAGES * n_rows >= MIN_GROUP]
    curves = []
    for method in METHODS:
        accuracies = [
            accuracy_at(coverages, split.scores[method], split.labels_of(method))
            for split in splits
            if method in split.scores
        ]
        if accuracies:
            mean_accuracy = np.mean(accuracies, axis=0)
            curves.append(pd.DataFrame({"method": method, "coverage": coverages, "accuracy": mean_accuracy}))
    return concatenate(curves)


def _thin_pathway_notes(splits: Sequence[SplitScores]) -> list[str]:
    is_thin = [has_thin_pathway(models) for split in splits for models in split.models]
    if not any(is_thin):
        return []
    return [
        f"In {sum(is_thin)} of {len(is_thin)} training sets a pathway has under {MIN_CLASS} examples, "
        "so the mixture and reweighting have next to no split to use there."
    ]


_BINS = 10


def calibration_error(probability: Float[ndarray, " row"], correct: Bool[ndarray, " row"]) -> float:
    """Return the expected calibration error, over ten bins of equal width."""
    bins = np.minimum((probability * _BINS).astype(int), _BINS - 1)
    overestimate_by_bin = np.bincount(bins, weights=probability - correct)
    return float(np.abs(overestimate_by_bin).sum() / len(correct))


def accuracy_at(
    coverage: Float[ndarray, " share"], score: Float[ndarray, " row"], correct: Bool[ndarray, " row"]
) -> Float[ndarray, " share"]:
    """Return the accuracy among the best-scored rows, for each share of the rows in `coverage`.

    Where a share ends among equal scores, those rows count with their mean accuracy.
    """
    _, rank_of_row, rows_per_rank = np.unique(-score, return_inverse=True, return_counts=True)
    rows_up_to_rank = np.append(0, rows_per_rank.cumsum())
    right_up_to_rank = np.append(0, np.bincount(rank_of_row, weights=correct).cumsum())
    n_covered = coverage * len(score)
    return np.asarray(np.interp(n_covered, rows_up_to_rank, right_up_to_rank) / n_covered)
