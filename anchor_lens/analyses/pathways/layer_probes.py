"""A probe for each layer, with its controls, and how well it tells right from wrong beside its baselines."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.analyses.pathways.cohort import Cohort, Graded, curve, flips
from anchor_lens.analyses.pathways.information import first_letters, refit
from anchor_lens.analyses.pathways.measurements import cut_names
from anchor_lens.analyses.pathways.shards import Measured
from anchor_lens.data.answers import Answer
from anchor_lens.probes.crossfit import (
    assign_folds,
    auc,
    cross_fit,
    fit_layers,
    inner_auc,
    out_of_fold,
    require_both_classes,
)
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.stats.bootstrap import Estimate, random_stream
from anchor_lens.stats.significance import ALPHA, max_null_pvalues

OTHER_STRENGTHS = (0.1, 10.0)
"""Multiples of C at which the split is made again, to see how far it depends on the probe."""


@dataclass(frozen=True)
class Scores:
    """Log-odds of "correct". Cut 0 is the knockout, and the others are the random draws."""

    probes: dict[int, list[Probe]]
    """By layer, each fold's."""
    folds: Int[ndarray, " row"]
    clean: Float[ndarray, "row layer"]
    cut: Float[ndarray, "cut row layer"]
    displacement: Float[ndarray, "cut row layer"]
    """How far each cut moved the activation, relative to the clean one's length."""
    attention_removed: Float[ndarray, "cut row layer"]
    question_only: Float[ndarray, "row layer"]
    inner_auc: Float[ndarray, "fold layer"]
    shuffled_auc: Float[ndarray, "shuffle layer"]
    shuffled_excess: Float[ndarray, "shuffle layer"]
    """The knockout's flip rate less the random one's, for probes fitted to shuffled labels."""
    other_splits: Bool[ndarray, "variant row layer"]
    """Q-Anchored under each of the other strengths, if this kind of probe has any, and then under other folds."""
    refitted: Float[ndarray, "series row layer"]
    """By probes fitted anew on the cut activations, for the fourth claim."""
    rebatched: Float[ndarray, "row layer"] | None = None
    """In half precision, the clean log-odds once more, from other batches."""


def paired_excess(
    clean: Float[ndarray, "row column"], cut: Float[ndarray, "cut row column"]
) -> Float[ndarray, "row column"]:
    """Each row's flip under the knockout less its mean flip under the random draws, or NaN without them."""
    flipped = flips(clean, cut)
    return np.asarray(flipped[0] - flipped[1:].mean(axis=0))


def fit_and_score(measured: Measured, settings: ProbeSettings) -> Scores:
    read = measured.read
    correct = measured.correct
    seed = measured.seed
    require_both_classes(correct)
    folds, other_folds = (assign_folds(measured.groups, settings.folds, seed, draw) for draw in range(2))
    require_both_classes(correct, folds)
    # One shuffle serves all layers, so that its maximum over layers is comparable with the real one.
    stream = random_stream(seed, "shuffles")
    real = [1, *(OTHER_STRENGTHS if settings.probe == "logistic" else ())]
    n_real = len(real)
    names = cut_names(measured.settings)
    labels = np.column_stack([correct] * n_real + [stream.permutation(correct) for _ in range(settings.shuffles)])
    with_letters = np.column_stack([correct, first_letters(measured.answers)])

    def score_layer(index: int) -> tuple[list[Probe], dict[str, ndarray]]:
        clean = read("clean", index)
        prompt = read("prompt", index)
        cuts = [read(name, index) for name in names]
        fit = cross_fit(clean, labels, folds, settings, np.array(real + [1] * settings.shuffles, dtype=float))
        other = cross_fit(clean, correct[:, None], other_folds, settings)
        before = fit.logits(clean)
        after = np.stack([fit.logits(cut) for cut in cuts])
        excess = paired_excess(before, after)[:, n_real:]
        splits = [flips(before, after[0])[:, 1:n_real], flips(other.logits(clean), other.logits(cuts[0]))]
        lengths = np.maximum(np.linalg.norm(clean, axis=1), np.finfo(np.float32).tiny)
        found = {
            "clean": before[:, 0],
            "cut": after[..., 0],
            "displacement": np.stack([np.linalg.norm(cut - clean, axis=1) / lengths for cut in cuts]),
            "attention_removed": np.stack([read(f"{name}.attention", index) for name in names]),
            "question_only": out_of_fold(prompt, correct, folds, settings),
            "inner_auc": inner_auc(clean, correct, folds, settings),
            "shuffled_auc": auc(before[:, n_real:], labels[:, n_real:], folds),
            "shuffled_excess": np.nansum(excess, axis=0) / max(1, int((~np.isnan(excess[:, 0])).sum())),
            "other_splits": np.hstack(splits).T == 1,
            "refitted": refit(clean, cuts, with_letters, folds, settings, before[:, 0]),
        }
        again = measured.rebatched(index)
        if again is not None:
            found["rebatched"] = fit.logits(again)[:, 0]
        # Copies, since a view would keep every shuffle alive.
        return [deepcopy(own[0]) if own[0].linear is not None else own[0] for own in fit.probes], deepcopy(found)

    probes, by_layer = zip(*fit_layers(score_layer, len(measured.layers), settings), strict=True)
    stacked = {name: np.stack([found[name] for found in by_layer], axis=-1) for name in by_layer[0]}
    return Scores(dict(zip(measured.layers, probes, strict=True)), folds, **stacked)


def probe_quality(cohort: Cohort, scores: Scores) -> tuple[list[pd.DataFrame], dict[str, float | int]]:
    """The curves of the held-out AUC and its baselines, and the overview's figures.

    Every AUC compares only answers of one fold, so that the baselines are judged on the same pairs as the probe.
    """

    def estimate(values: ndarray, within_relation: bool = False) -> Estimate:
        if within_relation and not cohort.relations.any():  # it would only repeat the plain AUC
            gap = np.full(values.shape[1], np.nan)
            return Estimate(gap, gap, gap, np.zeros(len(gap), dtype=int))
        strata = scores.folds * len(scores.folds) + cohort.relations if within_relation else scores.folds
        return cohort.bootstrap.auc(values, cohort.correct, strata)

    surface = surface_features(cohort)
    low, high = np.percentile(scores.shuffled_auc, [2.5, 97.5], axis=0)
    lines = {
        "probe": estimate(cohort.clean),
        "within_relation": estimate(cohort.clean, within_relation=True),
        "question_only": estimate(scores.question_only),
        "logprob": estimate(np.array([[np.mean(on_answer(a, a.logprobs))] for a in cohort.answers])),
        "surface": estimate(out_of_fold(surface, cohort.correct, scores.folds)[:, None]),
        "shuffled": Estimate(scores.shuffled_auc.mean(axis=0), low, high, np.full(len(low), len(cohort.answers))),
    }

    # Each fold is scored at the layer that did best in the other folds, so the choice earns nothing.
    chosen = np.nan_to_num(scores.inner_auc).argmax(axis=1)
    picks = chosen[scores.folds][:, None]
    held_out = np.take_along_axis(cohort.clean, picks, axis=1)
    best = estimate(held_out)
    usual = int(np.bincount(chosen).argmax())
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
    return [curve("probe_auc", name, cohort.layers, line) for name, line in lines.items()], headline


def beats_chance(cohort: Cohort, scores: Scores, best_auc_low: float) -> Bool[ndarray, " layer"]:
    """The layers whose probe knows something of truth. The flips of any other probe say nothing about it.

    A layer's interval must lie above 0.5. Among many layers some do so by luck, so the same must hold for the best
    layer as chosen inside the training folds, and some layer must beat what shuffled labels reach at any layer.
    """
    aucs = cohort.bootstrap.auc(cohort.clean, cohort.correct, scores.folds)
    p_values = max_null_pvalues(np.nan_to_num(aucs.value), np.nan_to_num(scores.shuffled_auc))
    is_more_than_luck = best_auc_low > 0.5 and p_values.min() < ALPHA
    return np.asarray((aucs.low > 0.5) & is_more_than_luck)


def on_answer(answer: Answer, scores: Sequence[float], name: str = "answer") -> list[float]:
    """Those of an answer's `logprobs` or `logits` that belong to a span. Both end where its ids end."""
    return [scores[at - len(answer.ids)] for at in answer.spans[name]]


def surface_features(graded: Graded) -> Float[ndarray, "row feature"]:
    """Relation, popularity and lengths: what can be known without looking inside the model."""
    popularity = graded.log_popularity
    relations = graded.relations
    lengths = [[len(a.spans[name]) for name in ("question", "exact_question", "answer")] for a in graded.answers]
    one_hot = relations[:, None] == np.unique(relations)
    return np.column_stack([one_hot, np.nan_to_num(popularity), np.isnan(popularity), np.log1p(lengths)])
