"""From the probes' verdicts to the tables of the pathway analysis: its curves, claims and cautions."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.core.claims import (
    groups_claim,
    information_claim,
    only_where_testable,
    tokens_claim,
    truth_claim,
)
from anchor_lens.core.cohort import (
    Cohort,
    by_pathway,
    curve,
    delta_p,
    effect_rows,
    exclusion_rows,
    flips,
    pathway_gaps,
)
from anchor_lens.core.cuts import KNOCKOUT, Cut
from anchor_lens.core.description import describe_answers
from anchor_lens.core.information import Information
from anchor_lens.core.layer_probes import (
    OTHER_STRENGTHS,
    CutScores,
    Paired,
    Scores,
    beats_chance,
    paired_excess,
    probe_quality,
    surface_features,
)
from anchor_lens.core.positions import ByPosition
from anchor_lens.core.random_control import missing_reason
from anchor_lens.core.shards import Measured, missing_span
from anchor_lens.data.spans import span
from anchor_lens.errors import argument
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.charts import difference_name
from anchor_lens.results.frames import concatenate, labelled
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results
from anchor_lens.results.verdicts import CONTROL_SCOPE
from anchor_lens.results.wording import span_words
from anchor_lens.stats.bootstrap import Estimate, random_stream
from anchor_lens.thresholds import MIN_GROUP

_PERMUTATIONS = 100
_REFUSAL_MEASURES = ("idk_rate", "idk_probability")


def tabulate(measured: Measured, cohort: Cohort, scores: Scores, probing: ProbeSettings) -> Results:
    described = describe_answers(measured.given, measured.refusals, measured.answers)
    ids = [answer.id for answer in cohort.answers]
    refusals = {name: np.full(len(ids), np.nan) for name in _REFUSAL_MEASURES}
    nuisances = {}
    if measured.refusals:
        refusals = {name: measured.refusals.of(ids)[name].to_numpy() for name in _REFUSAL_MEASURES}
        nuisances = dict.fromkeys(refusals, measured.refusals.nuisances(ids))
    outcomes = {"accuracy": 100.0 * cohort.correct, **refusals, "log_popularity": cohort.log_popularity}
    auc_curves, quality = probe_quality(cohort, scores)
    gaps = pathway_gaps(cohort, outcomes, "pathways", nuisances)
    information = Information.of(cohort, scores.refitted, surface_features(cohort), scores.folds)

    claims = [
        tokens_claim(cohort, scores.knockout),
        truth_claim(cohort, scores.knockout, scores.shuffled_excess),
        groups_claim(cohort, gaps),
        information_claim(cohort, information),
    ]
    is_testable = beats_chance(cohort, scores, quality["auc_low"])

    effects = []
    curves: list[pd.DataFrame] = []
    exclusions = []
    conditions = []
    for cut, cut_scores in scores.cuts.items():
        effects += _cut_effects(cohort, cut, cut_scores)
        curves += _cut_curves(cohort, cut, cut_scores.logits)
        exclusions += _cut_exclusions(cohort, cut, cut_scores.logits)
        if cut.name != KNOCKOUT:  # which the settings and the claims describe
            conditions.append(_cut_condition(cohort, cut, cut_scores.logits))
    curves += outcome_curves(cohort, outcomes)
    curves += stability_curves(cohort, scores)
    if information:
        curves += information.curves()
    if cohort.positions is not None:
        by_position = ByPosition(cohort, scores.knockout, int(quality["best_layer"]))
        curves += by_position.curves()
        quality |= by_position.headline()

    notes = list(cautions(cohort, measured.settings, probing))
    if scores.rebatched is not None:
        rates = 100 * flips(cohort.clean, scores.rebatched)
        curves.append(curve("flip_rate", "rebatched", cohort.layers, cohort.bootstrap.rate(rates)))
        effects.append(effect_rows(cohort, "rebatched", scores.rebatched))
        notes.append(_describe_rounding(cohort, np.nanmean(rates, axis=0)))

    def table(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return labelled(concatenate(frames), cohort.answers.model, cohort.answers.dataset)

    overview = described.overview.assign(**quality, keys=str(measured.settings.keys))
    answers = described.answers.merge(pd.DataFrame({"id": ids, "fold": scores.folds}), on="id", how="left")
    if not measured.refusals:  # an analysis has the same columns either way
        answers = answers.assign(**dict.fromkeys(_REFUSAL_MEASURES, np.nan))
        by_grade = [f"{name}_{grade}" for name in _REFUSAL_MEASURES for grade in ("correct", "incorrect")]
        overview = overview.assign(**dict.fromkeys(by_grade, np.nan))
    return replace(
        described,
        overview=overview,
        answers=answers,
        effects=table(effects),
        curves=table([*curves, *auc_curves]),
        claims=table(only_where_testable(claim, is_testable) for claim in claims),
        gaps=table([gaps]),
        conditions=table(conditions) if conditions else pd.DataFrame(),
        exclusions=concatenate([described.exclusions, table(exclusions)]),
        notes=concatenate([described.notes, table([pd.DataFrame({"note": notes})])]),
    )


def _cut_effects(cohort: Cohort, cut: Cut, scores: CutScores) -> list[pd.DataFrame]:
    """A row for each example and layer, under the cut and under each draw of its control."""
    displacement = scores.displacement
    removed = scores.attention_removed
    frames = [
        effect_rows(
            cohort,
            cut.name,
            scores.logits.cut,
            draw=np.nan,
            displacement=displacement.cut,
            attention_removed=removed.cut,
        )
    ]
    for draw, logits in enumerate(scores.logits.controls):
        columns = {"displacement": displacement.controls[draw], "attention_removed": removed.controls[draw]}
        frames.append(effect_rows(cohort, cut.control, logits, draw=float(draw), **columns))
    return frames


def _cut_curves(cohort: Cohort, cut: Cut, logits: Paired) -> Iterator[pd.DataFrame]:
    """ΔP by pathway and the flip rate, for a cut and for its control, and the difference between the two rates."""
    for series, after in ((cut.name, logits.cut), (cut.control, logits.controls[0])):
        # The knockout's control is split by its own flips: that is the picture which any disturbance draws.
        q_anchored = flips(cohort.clean, after) == 1 if cut.name == KNOCKOUT else cohort.q_anchored
        for pathway, members in by_pathway(q_anchored).items():
            estimate = cohort.bootstrap.mean(delta_p(cohort.clean, after), members)
            yield curve("delta_p", series, cohort.layers, estimate, pathway)

    excess = paired_excess(cohort.clean, logits)
    has_control = ~np.isnan(excess)
    flipped = {
        cut.name: flips(cohort.clean, logits.cut),
        cut.control: flips(cohort.clean, logits.controls).mean(axis=0),
    }
    for series, values in flipped.items():
        yield curve("flip_rate", series, cohort.layers, cohort.bootstrap.rate(100 * values, has_control))
    difference = "difference" if cut.name == KNOCKOUT else difference_name(cut.name)
    yield curve("flip_rate", difference, cohort.layers, cohort.bootstrap.mean(100 * excess))


def _cut_condition(cohort: Cohort, cut: Cut, logits: Paired) -> pd.DataFrame:
    """The row that records a further cut, with a sentence for the summary."""
    has_control = ~np.isnan(paired_excess(cohort.clean, logits)[:, 0])
    finding = "too few answers have this span and a control for a flip rate"
    if has_control.sum() >= MIN_GROUP:
        rate = 100 * flips(cohort.clean, logits.cut)[has_control].mean()
        control_rate = 100 * flips(cohort.clean, logits.controls)[:, has_control].mean()
        finding = (
            f"over the layers, cutting {span_words(str(cut.keys))} ({cut.mode}) flips {rate:.1f}% of the verdicts on "
            f"{has_control.sum()} answers, and its random control {control_rate:.1f}%"
        )
    arguments = json.dumps({"keys": str(cut.keys), "mode": cut.mode, "draws": cut.draws})
    row = {"experiment": cut.name, "arguments": arguments, "source_hash": None, "finding": finding}
    return pd.DataFrame([row]).astype({"source_hash": "string", "finding": "string"})


def _cut_exclusions(cohort: Cohort, cut: Cut, logits: Paired) -> list[pd.DataFrame]:
    """Count the analysed answers that lack the cut's span, and those that have the span but no control."""
    lacking = filter(None, (missing_span(answer, cut.keys) for answer in cohort.answers))
    n_uncontrolled = int((np.isnan(logits.controls[0, :, 0]) & ~np.isnan(logits.cut[:, 0])).sum())
    scope = CONTROL_SCOPE if cut.name == KNOCKOUT else cut.control
    return [exclusion_rows(cut.name, lacking), exclusion_rows(scope, {missing_reason(cut.keys): n_uncontrolled})]


def _describe_rounding(cohort: Cohort, flip_rates: Float[ndarray, " layer"]) -> str:
    return (
        f"In this precision, rounding in other batches alone flips {flip_rates.mean():.1f}% of verdicts, and at most "
        f"{flip_rates.max():.1f}% (layer {cohort.layers[flip_rates.argmax()]}). The knockout flips "
        f"{100 * cohort.q_anchored.mean():.1f}%."
    )


def outcome_curves(cohort: Cohort, outcomes: Mapping[str, ndarray]) -> Iterator[pd.DataFrame]:
    """Each outcome's mean by pathway, beside its control.

    A verdict near the boundary flips under any shift. So the control deals the knockout's shifts out to the answers at
    random, and weighs each answer by its chance of being Q-Anchored then.
    """
    stream = random_stream(cohort.seed, "shifts")
    shifts = cohort.knocked_out - cohort.clean
    chance = np.zeros_like(shifts)
    for _ in range(_PERMUTATIONS):
        chance += flips(cohort.clean, cohort.clean + stream.permutation(shifts)) / _PERMUTATIONS

    for measure, outcome in outcomes.items():
        values = outcome.reshape(len(outcome), -1)
        average = cohort.bootstrap.rate if measure in ("accuracy", "idk_rate") else cohort.bootstrap.mean
        for (pathway, members), weights in zip(
            by_pathway(cohort.q_anchored).items(), (chance, 1 - chance), strict=True
        ):
            real = average(values, members)
            permuted = _weighted_mean(values, weights)
            for series, estimate in (("knockout", real), ("permuted", permuted)):
                if measure == "log_popularity":
                    yield curve("popularity", series, cohort.layers, _geometric(estimate), pathway)
                else:
                    yield curve(measure, series, cohort.layers, estimate, pathway)


def stability_curves(cohort: Cohort, scores: Scores) -> Iterator[pd.DataFrame]:
    """How well the split agrees with itself under another probe, and with the layer before."""
    names = [*(f"C × {factor:g}" for factor in OTHER_STRENGTHS), "other folds"][-len(scores.other_splits) :]
    for name, other in zip(names, scores.other_splits, strict=True):
        yield curve("stability", name, cohort.layers, cohort.bootstrap.kappa(cohort.q_anchored, other))
    later = np.flatnonzero(np.diff(cohort.layers) == 1) + 1
    if len(later):
        agreement = cohort.bootstrap.kappa(cohort.q_anchored[:, later], cohort.q_anchored[:, later - 1])
        yield curve("stability", "previous layer", [cohort.layers[index] for index in later], agreement)


def _weighted_mean(values: Float[ndarray, "row #layer"], weights: Float[ndarray, "row layer"]) -> Estimate:
    weights = np.where(np.isnan(values), 0, weights)
    n = np.round(weights.sum(axis=0)).astype(int)
    mean = (np.nan_to_num(values) * weights).sum(axis=0) / np.where(n >= MIN_GROUP, weights.sum(axis=0), np.nan)
    return Estimate(mean, np.full_like(mean, np.nan), np.full_like(mean, np.nan), n)


def _geometric(logs: Estimate) -> Estimate:
    return replace(logs, value=10**logs.value, low=10**logs.low, high=10**logs.high)


def cautions(cohort: Cohort, settings: MeasureSettings, probing: ProbeSettings) -> Iterator[str]:
    total = len(cohort.answers)
    at = span(settings.at).last()
    unseen = sum(at.positions(a)[0] < (a.spans["exact_answer"] or a.spans["answer"])[0] for a in cohort.answers)
    if unseen:
        yield f"At {settings.at}, the probe has not seen the exact answer in {unseen} of {total} examples."
    if settings.site in ("resid_pre", "q", "k", "v") and 0 in cohort.layers:
        yield f"{settings.site} of layer 0 comes before any attention, so all examples there are A-Anchored."
    rarer = int(min(cohort.correct.sum(), (~cohort.correct).sum()))
    if rarer < MIN_GROUP:
        yield f"The rarer grade has only {rarer} answers, so the probes are unreliable."
    later = cohort.q_anchored[:, len(cohort.layers) // 2 :].sum(axis=0)
    gaps = int((np.minimum(later, total - later) < MIN_GROUP).sum())
    if gaps:
        advice = "ask more questions" if probing.balance else f"try {argument('balance', True)}, or more questions"
        yield f"A pathway is too small to draw at {gaps} of the last {len(later)} layers; {advice}."
    if span(settings.keys).names() & {"context", "question", "prompt", "earlier_answer"} and not any(
        a.spans["random_0"] for a in cohort.answers
    ):
        yield f"All of {settings.keys} is cut, so the control puts as many unrelated tokens before it, and cuts those."
    restating = sum(answer.restates_subject for answer in cohort.answers)
    if restating:
        rows = "answers restate" if cohort.positions is None else "segments come after a restatement of"
        yield f"{restating} of {total} {rows} the subject, which carries it past the knockout."
    if np.isnan(cohort.log_popularity).all():
        yield "These questions have no popularity, so that figure has no line for them."
