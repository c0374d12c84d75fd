"""How well the probes tell right from wrong, beside what can be had without them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort, Graded
from anchor_lens.analyses.rows import curve
from anchor_lens.analyses.scoring import Scores
from anchor_lens.data.answers import Answer
from anchor_lens.probes.crossfit import cross_fit
from anchor_lens.stats.bootstrap import Estimate


@dataclass(frozen=True)
class ProbeQuality:
    curves: list[pd.DataFrame]
    headline: dict[str, float | int]


def probe_quality(cohort: Cohort, scores: Scores) -> ProbeQuality:
    def estimate(values: ndarray, within_relation: bool = False) -> Estimate:
        if within_relation and not cohort.relations.any():  # it would only repeat the plain AUC
            gap = np.full(values.shape[1], np.nan)
            return Estimate(gap, gap, gap, np.zeros(len(gap), dtype=int))
        return cohort.bootstrap.auc(values, cohort.correct, cohort.relations if within_relation else None)

    surface = surface_features(cohort)
    low, high = np.percentile(scores.shuffled_auc, [2.5, 97.5], axis=0)
    lines = {
        "probe": estimate(cohort.clean),
        "within_relation": estimate(cohort.clean, within_relation=True),
        "question_only": estimate(scores.question_only),
        "logprob": estimate(np.array([[np.mean(on_answer(a, a.logprobs))] for a in cohort.answers])),
        "surface": estimate(cross_fit(surface, cohort.correct[:, None], scores.folds, 1.0).logits(surface)),
        "shuffled": Estimate(scores.shuffled_auc.mean(axis=0), low, high, np.full(len(low), len(cohort.answers))),
    }

    # Each fold is scored at the layer that did best in the other folds, so the choice earns nothing.
    chosen = np.nan_to_num(scores.inner_auc).argmax(axis=1)
    picks = chosen[scores.folds][:, None]
    held_out = np.take_along_axis(cohort.clean, picks, axis=1)
    best, usual = estimate(held_out), int(np.bincount(chosen).argmax())
    headline = {
        "best_layer": cohort.layers[usual],
        "auc": float(best.value[0]),
        "auc_low": float(best.low[0]),
        "auc_high": float(best.high[0]),
        "auc_within_relation": float(estimate(held_out, within_relation=True).value[0]),
        "auc_question_only": float(estimate(np.take_along_axis(scores.question_only, picks, axis=1)).value[0]),
        "auc_logprob": float(lines["logprob"].value[0]),
        "auc_surface": float(lines["surface"].value[0]),
        "auc_shuffled": float(lines["shuffled"].value[usual]),
    }
    return ProbeQuality([curve("probe_auc", name, cohort.layers, line) for name, line in lines.items()], headline)


def on_answer(answer: Answer, scores: Sequence[float], name: str = "answer") -> list[float]:
    """Those of an answer's `logprobs` or `logits` that belong to a span. Both end where its ids end."""
    return [scores[at - len(answer.ids)] for at in answer.spans[name]]


def surface_features(graded: Graded) -> Float[ndarray, "row feature"]:
    """Relation, popularity and lengths: what can be known without looking inside the model."""
    popularity, relations = graded.log_popularity, graded.relations
    lengths = [[len(a.spans[name]) for name in ("question", "exact_question", "answer")] for a in graded.answers]
    one_hot = relations[:, None] == np.unique(relations)
    return np.column_stack([one_hot, np.nan_to_num(popularity), np.isnan(popularity), np.log1p(lengths)])
