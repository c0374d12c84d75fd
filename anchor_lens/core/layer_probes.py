"""A probe for each layer, with its controls, and how well it tells right from wrong beside its baselines.

At each layer:

1. Probes are cross-fitted on the clean activations: to the grades, and as a control to many shuffles of the grades.
2. The same probes score the activations under each cut and under its control.
3. Further probes are fitted for comparison: on other folds, on the end of the prompt, and on the cut activations.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.core.cohort import Cohort, Graded, curve, flips
from anchor_lens.core.cuts import KNOCKOUT, Cut, knockout_of
from anchor_lens.core.information import first_letters, refit
from anchor_lens.core.shards import CLEAN, PROMPT, Measured, attention_name
from anchor_lens.data.answer import Answer
from anchor_lens.probes.crossfit import auc, cross_fit, fit_layers, inner_auc, out_of_fold, require_both_classes
from anchor_lens.probes.folds import assign_folds
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.stats.bootstrap import Estimate, random_stream
from anchor_lens.stats.significance import max_null_pvalues
from anchor_lens.thresholds import ALPHA

OTHER_STRENGTHS = (0.1, 10.0)
"""Multiples of C at which the split is made again, to see how far it depends on the probe."""


@dataclass(frozen=True)
class Paired:
    """One measure under a cut, and under each draw of the cut's control. A row without either has NaN there."""

    cut: Float[ndarray, "row column"]
    controls: Float[ndarray, "draw row column"]


@dataclass(frozen=True)
class CutScores:
    logits: Paired
    displacement: Paired
    """How far the activation moved, relative to the clean one's length."""
    attention_removed: Paired


@dataclass(frozen=True)
class Scores:
    """What the probes make of each layer. Logits are the log-odds of "correct", by a probe that never saw the row."""

    probes: dict[int, list[Probe]]
    """By layer, each fold's probe."""
    folds: Int[ndarray, " row"]
    cuts: dict[Cut, CutScores]
    clean: Float[ndarray, "row layer"]
    question_only: Float[ndarray, "row layer"]
    """The logits of probes that read the end of the prompt, and so have not seen the answer."""
    inner_auc: Float[ndarray, "fold layer"]
    """Each layer's AUC within the other folds, by which a layer is chosen without seeing a fold."""
    shuffled_auc: Float[ndarray, "shuffle layer"]
    shuffled_excess: Float[ndarray, "shuffle layer"]
    """The knockout's flip rate less its control's, for probes fitted to shuffled labels."""
    other_splits: Bool[ndarray, "variant row layer"]
    """Q-Anchored under each of the other strengths, if this kind of probe has any, and then under other folds."""
    refitted: Float[ndarray, "series row layer"]
    """The logits of probes fitted anew on the cut activations, for the fourth claim."""
    rebatched: Float[ndarray, "row layer"] | None = None
    """In half precision, the clean logits once more, from other batches."""

    @property
    def knockout(self) -> Paired:
        return next(scores.logits for cut, scores in self.cuts.items() if cut.name == KNOCKOUT)


def paired_excess(clean: Float[ndarray, "row column"], logits: Paired) -> Float[ndarray, "row column"]:
    """Each row's flip under a cut, less its mean flip under the control's draws. A row without a control has NaN."""
    return np.asarray(flips(clean, logits.cut) - flips(clean, logits.controls).mean(axis=0))


def fit_and_score(measured: Measured, settings: ProbeSettings) -> Scores:
    correct = measured.correct
    require_both_classes(correct)
    folds = assign_folds(measured.groups, settings.folds, measured.seed)
    other_folds = assign_folds(measured.groups, settings.folds, measured.seed, draw=1)
    require_both_classes(correct, folds)

    # A layer's probes are fitted together. The first column of labels is for the probe itself, the next are for its
    # other strengths, and the rest are shuffles. One shuffle serves all layers, so that its maximum over the layers
    # can be compared with the real maximum.
    real_strengths = [1.0, *OTHER_STRENGTHS] if settings.probe == "logistic" else [1.0]
    n_real = len(real_strengths)
    stream = random_stream(measured.seed, "shuffles")
    labels = np.column_stack([correct] * n_real + [stream.permutation(correct) for _ in range(settings.shuffles)])
    strengths = np.array(real_strengths + [1.0] * settings.shuffles)
    truth_and_letter = np.column_stack([correct, first_letters(measured.answers)])
    knockout = knockout_of(measured.settings)
    names_of_passes = [name for cut in measured.cuts for name in (cut.name, *cut.draw_names)]

    def score_layer(index: int) -> tuple[list[Probe], dict[str, ndarray]]:
        clean = measured.read(CLEAN, index)
        activations = {name: measured.read(name, index) for name in names_of_passes}
        fit = cross_fit(clean, labels, folds, settings, strengths)
        clean_logits = fit.logits(clean)
        logits = {name: fit.logits(cut_activations) for name, cut_activations in activations.items()}

        shuffled_excess = paired_excess(clean_logits, _paired(knockout, logits))[:, n_real:]
        n_paired = int((~np.isnan(shuffled_excess[:, 0])).sum())
        other_fit = cross_fit(clean, correct[:, None], other_folds, settings)
        other_flips = [
            flips(clean_logits, logits[KNOCKOUT])[:, 1:n_real],
            flips(other_fit.logits(clean), other_fit.logits(activations[KNOCKOUT])),
        ]
        knocked_out = activations[KNOCKOUT]
        under_control = activations[knockout.draw_names[0]]
        scores = {
            "clean": clean_logits[:, 0],
            "question_only": out_of_fold(measured.read(PROMPT, index), correct, folds, settings),
            "inner_auc": inner_auc(clean, correct, folds, settings),
            "shuffled_auc": auc(clean_logits[:, n_real:], labels[:, n_real:], folds),
            "shuffled_excess": np.nansum(shuffled_excess, axis=0) / max(1, n_paired),
            "other_splits": np.hstack(other_flips).T == 1,
            "refitted": refit(clean, knocked_out, under_control, truth_and_letter, folds, settings, clean_logits[:, 0]),
        }
        rebatched = measured.rebatched(index)
        if rebatched is not None:
            scores["rebatched"] = fit.logits(rebatched)[:, 0]
        lengths = np.maximum(np.linalg.norm(clean, axis=1), np.finfo(np.float32).tiny)
        for name in names_of_passes:
            scores[f"logits of {name}"] = logits[name][:, 0]
            scores[f"displacement of {name}"] = np.linalg.norm(activations[name] - clean, axis=1) / lengths
            scores[f"attention_removed of {name}"] = measured.read(attention_name(name), index)
        # Copies, since a view would keep the results of every shuffle alive.
        probes = [of_fold[0] if of_fold[0].linear is None else deepcopy(of_fold[0]) for of_fold in fit.probes]
        return probes, deepcopy(scores)

    probes, by_layer = zip(*fit_layers(score_layer, len(measured.layers), settings), strict=True)
    stacked = {name: np.stack([scores[name] for scores in by_layer], axis=-1) for name in by_layer[0]}
    by_measure = {
        measure.name: {name: stacked.pop(f"{measure.name} of {name}") for name in names_of_passes}
        for measure in fields(CutScores)
    }
    cuts = {
        cut: CutScores(**{measure: _paired(cut, by_pass) for measure, by_pass in by_measure.items()})
        for cut in measured.cuts
    }
    return Scores(dict(zip(measured.layers, probes, strict=True)), folds, cuts, **stacked)


def _paired(cut: Cut, by_pass: Mapping[str, ndarray]) -> Paired:
    return Paired(by_pass[cut.name], np.stack([by_pass[name] for name in cut.draw_names]))


def probe_quality(cohort: Cohort, scores: Scores) -> tuple[list[pd.DataFrame], dict[str, float | int]]:
    """Return the curves of the held-out AUC and of its baselines, and the figures for the overview.

    Every AUC compares only answers of one fold, so that the baselines are judged on the same pairs as the probe.
    """

    def estimate(values: ndarray, within_relation: bool = False) -> Estimate:
        if within_relation and not cohort.relations.any():  # it would only repeat the plain AUC
            gap = np.full(values.shape[1], np.nan)
            return Estimate(gap, gap, gap, np.zeros(len(gap), dtype=int))
        strata = scores.folds * len(scores.folds) + cohort.relations if within_relation else scores.folds
        return cohort.bootstrap.auc(values, cohort.correct, strata)

    surface = surface_features(cohort)
    logprobs = np.array([[np.mean(on_answer(answer, answer.logprobs))] for answer in cohort.answers])
    low, high = np.percentile(scores.shuffled_auc, [2.5, 97.5], axis=0)
    lines = {
        "probe": estimate(cohort.clean),
        "within_relation": estimate(cohort.clean, within_relation=True),
        "question_only": estimate(scores.question_only),
        "logprob": estimate(logprobs),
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
    if cohort.positions is not None:
        # Later segments are more often wrong, and the segments of a reply share how hard its question is.
        by_position = out_of_fold(position_features(cohort), cohort.correct, scores.folds)[:, None]
        lines["position"] = estimate(by_position)
        lines["within_reply"] = cohort.bootstrap.auc(cohort.clean, cohort.correct, cohort.replies)
        within = cohort.bootstrap.auc(np.hstack([held_out, logprobs, by_position]), cohort.correct, cohort.replies)
        headline["auc_position"] = float(lines["position"].value[0])
        for name, value in zip(("auc", "auc_logprob", "auc_position"), within.value, strict=True):
            headline[f"{name}_within_reply"] = float(value)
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
    """Take the part of an answer's `logprobs` or `logits` that belongs to a span. Both end where its ids end."""
    return [scores[at - len(answer.ids)] for at in answer.spans[name]]


def surface_features(graded: Graded) -> Float[ndarray, "row feature"]:
    """Relation, popularity, lengths and any position: what can be known without looking inside the model."""
    popularity = graded.log_popularity
    relations = graded.relations
    lengths = [[len(a.spans[name]) for name in ("question", "exact_question", "answer")] for a in graded.answers]
    one_hot = relations[:, None] == np.unique(relations)
    features = np.column_stack([one_hot, np.nan_to_num(popularity), np.isnan(popularity), np.log1p(lengths)])
    return features if graded.positions is None else np.hstack([features, position_features(graded)])


def position_features(graded: Graded) -> Float[ndarray, "row 4"]:
    """Where a segment stands in its reply, in segments and in tokens, and how many tokens it has."""
    assert graded.positions is not None
    lengths = [[len(a.spans.get(name, ())) for name in ("earlier_answer", "answer")] for a in graded.answers]
    return np.column_stack([graded.positions == 1, np.log(graded.positions), np.log1p(lengths)])
