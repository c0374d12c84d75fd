"""From held-out scores to the detection tables."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy import ndarray

from anchor_lens.analyses.detecting.cases import Cases
from anchor_lens.analyses.detecting.comparing import ERROR_RATE, SplitScores, has_thin_pathway
from anchor_lens.analyses.detecting.methods import METHODS
from anchor_lens.probes.combined import DESIGNS
from anchor_lens.probes.folds import MIN_CLASS
from anchor_lens.results.tables import A_ANCHORED, Q_ANCHORED, Results, concatenate, results_for
from anchor_lens.stats.bootstrap import MIN_GROUP, estimate
from anchor_lens.stats.calibration import accuracy_at, calibration_error

_COVERAGES = np.arange(1, 21) / 20


def tabulate(cases: Cases, splits: Sequence[SplitScores], alphas: ndarray | None) -> Results:
    """Each figure is a mean over the splits. An AUC compares only rows of one fold, which one model scored."""
    n, folds = len(cases.answers), [models for split in splits for models in split.models]
    aucs = [_aucs(cases, split, split.folds) for split in splits]
    within = [_aucs(cases, split, split.folds * n + cases.relations) for split in splits if cases.relations.any()]
    rows, curves, shares = [], [], _COVERAGES[_COVERAGES * n >= MIN_GROUP]
    for method, (kind, passes) in METHODS.items():
        if not (own := [split for split in splits if method in split.scores]):
            continue
        resampled = {
            "auc": [found[method] for found in aucs[: len(own)]],
            "difference": [found[method] - found["probe"] for found in aucs[: len(own)]],
            "auc_within_relation": [found[method] for found in within[: len(own)]],
        }
        row: dict[str, object] = {"method": method}
        for name, values in resampled.items():
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), _summary(values, n), strict=True))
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
        "detection_scores": concatenate(_score_rows(cases, split, number) for number, split in enumerate(splits)),
        "detection_checks": _checks(cases, splits, alphas),
        "detection_coverage": concatenate(curves),
        "notes": pd.DataFrame({"note": [note] if thin else []}),
    }
    return results_for(cases.answers.model, cases.answers.dataset, tables)


def _aucs(cases: Cases, split: SplitScores, strata: ndarray) -> dict[str, ndarray]:
    return {
        method: cases.bootstrap.resampled_auc(scores[:, None], split.labels_of(method), strata)
        for method, scores in split.scores.items()
    }


def _summary(resampled: Sequence[ndarray], n: int) -> tuple[float, float, float]:
    if not resampled:
        return np.nan, np.nan, np.nan
    found = estimate(np.mean(resampled, axis=0), np.array([n]))
    return float(found.value[0]), float(found.low[0]), float(found.high[0])


def _score_rows(cases: Cases, split: SplitScores, number: int) -> pd.DataFrame:
    shared = {"id": [answer.question.id for answer in cases.answers], "split": number, "fold": split.folds}
    pathway = np.where(split.q_anchored, Q_ANCHORED, A_ANCHORED)
    return concatenate(
        pd.DataFrame({**shared, "method": method, "score": scores, "probability": split.probabilities[method]}).assign(
            correct=split.labels_of(method), pathway=pathway
        )
        for method, scores in split.scores.items()
    )


def _checks(cases: Cases, splits: Sequence[SplitScores], alphas: ndarray | None) -> pd.DataFrame:
    folds = [models for split in splits for models in split.models]
    smaller = int(np.mean([min(split.q_anchored.sum(), (~split.q_anchored).sum()) for split in splits]))
    rows: list[tuple[object, ...]] = []
    for gate, name in enumerate(("pathway_probe_auc", "pathway_auc_of_clean_score")):
        found = [cases.bootstrap.resampled_auc(s.gates[gate][:, None], s.q_anchored, s.folds) for s in splits]
        rows.append((name, *_summary(found, smaller)))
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
