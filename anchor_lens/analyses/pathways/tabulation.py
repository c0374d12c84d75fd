"""From the probes' verdicts to the tables of the pathway analysis: its curves, claims and cautions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.pathways.claims import (
    groups_claim,
    information_claim,
    only_where_testable,
    tokens_claim,
    truth_claim,
)
from anchor_lens.analyses.pathways.cohort import (
    Cohort,
    by_pathway,
    curve,
    delta_p,
    effect_rows,
    exclusion_rows,
    flips,
    pathway_gaps,
)
from anchor_lens.analyses.pathways.information import Information
from anchor_lens.analyses.pathways.layer_probes import (
    OTHER_STRENGTHS,
    Scores,
    beats_chance,
    paired_excess,
    probe_quality,
    surface_features,
)
from anchor_lens.analyses.pathways.random_control import missing_reason
from anchor_lens.analyses.pathways.refusals import describe_choice
from anchor_lens.analyses.pathways.shards import Measured, describe_answers
from anchor_lens.data.spans import span
from anchor_lens.errors import argument
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results, concatenate, labelled
from anchor_lens.stats.bootstrap import MIN_GROUP, Estimate, random_stream


def tabulate(
    measured: Measured,
    cohort: Cohort,
    scores: Scores,
    refusals: dict[str, ndarray],
    probing: ProbeSettings,
) -> Results:
    described = describe_answers(measured)
    settings = measured.settings

    def table(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return labelled(concatenate(frames), cohort.answers.model, cohort.answers.dataset)

    outcomes = {"accuracy": 100.0 * cohort.correct, **refusals, "log_popularity": cohort.log_popularity}
    headline: Mapping[str, Any]
    (aucs, headline) = probe_quality(cohort, scores)
    gaps = pathway_gaps(cohort, outcomes, "pathways")
    refusal_rates = {
        f"{name}_{grade}": pd.Series(values[rows]).mean()
        for name, values in refusals.items()
        for grade, rows in (("correct", cohort.correct), ("incorrect", ~cohort.correct))
    }
    per_example = pd.DataFrame({"id": [a.id for a in cohort.answers], "fold": scores.folds, **refusals})
    effects = (
        effect_rows(
            cohort,
            "random" if cut else "knockout",
            scores.cut[cut],
            draw=cut - 1.0 if cut else np.nan,
            displacement=scores.displacement[cut],
            attention_removed=scores.attention_removed[cut],
        )
        for cut in range(len(scores.cut))
    )
    choice = settings.refusal_choice
    aside = sum(answer.question.id in choice.set_aside for answer in cohort.answers) if choice else 0
    unasked = int(np.isnan(refusals["idk_rate"]).sum()) - aside if settings.refusal_prompt else 0
    uncontrolled = {missing_reason(settings.keys): int(np.isnan(scores.cut[1, :, 0]).sum())}
    exclusions = [
        exclusion_rows("the random control and its claims", uncontrolled),
        exclusion_rows(
            "the I-don't-know rate",
            {"no reply under the refusal prompt": unasked, "set aside to choose the prompt": aside},
        ),
    ]
    information = Information.of(cohort, scores.refitted, surface_features(cohort), scores.folds)
    testable = beats_chance(cohort, scores, headline["auc_low"])
    claims = [
        tokens_claim(cohort, scores.cut),
        truth_claim(cohort, scores.cut, scores.shuffled_excess),
        groups_claim(cohort, gaps),
        information_claim(cohort, information),
    ]
    curves = [
        *knockout_curves(cohort, scores.cut),
        *outcome_curves(cohort, outcomes),
        *stability_curves(cohort, scores),
        *(information.curves() if information else ()),
    ]
    notes = list(cautions(cohort, settings, probing, refusals["idk_rate"]))
    floor = []
    if choice:
        notes.append(describe_choice(choice))
        headline = {**headline, "refusal_prompt": choice.name}
    if scores.rebatched is not None:
        rates = 100 * flips(cohort.clean, scores.rebatched)
        curves.append(curve("flip_rate", "rebatched", cohort.layers, cohort.bootstrap.rate(rates)))
        floor = [effect_rows(cohort, "rebatched", scores.rebatched)]
        by_layer = np.nanmean(rates, axis=0)
        notes.append(
            f"In this precision, rounding in other batches alone flips {by_layer.mean():.1f}% of verdicts, and at most "
            f"{by_layer.max():.1f}% (layer {cohort.layers[by_layer.argmax()]}). The knockout flips "
            f"{100 * cohort.q_anchored.mean():.1f}%."
        )
    return Results(
        overview=described.overview.assign(**headline, **refusal_rates),
        answers=described.answers.merge(per_example, on="id", how="left"),
        effects=table([*effects, *floor]),
        curves=table([*curves, *aucs]),
        claims=table(only_where_testable(claim, testable) for claim in claims),
        gaps=table([gaps]),
        exclusions=concatenate([described.exclusions, table(exclusions)]),
        notes=concatenate([described.notes, table([pd.DataFrame({"note": notes})])]),
    )


PERMUTATIONS = 100


def knockout_curves(cohort: Cohort, cut: Float[ndarray, "cut row layer"]) -> Iterator[pd.DataFrame]:
    """ΔP by pathway and the flip rates, for the knockout and for the random control."""
    # The control is split by its own flips: that is the picture which any disturbance draws.
    for series, after in (("knockout", cut[0]), ("random", cut[1])):
        for pathway, members in by_pathway(flips(cohort.clean, after) == 1).items():
            estimate = cohort.bootstrap.mean(delta_p(cohort.clean, after), members)
            yield curve("delta_p", series, cohort.layers, estimate, pathway)

    flipped = flips(cohort.clean, cut)
    excess = paired_excess(cohort.clean, cut)
    for series, values in (("knockout", flipped[0]), ("random", flipped[1:].mean(axis=0))):
        yield curve("flip_rate", series, cohort.layers, cohort.bootstrap.rate(100 * values, ~np.isnan(excess)))
    yield curve("flip_rate", "difference", cohort.layers, cohort.bootstrap.mean(100 * excess))


def outcome_curves(cohort: Cohort, outcomes: Mapping[str, ndarray]) -> Iterator[pd.DataFrame]:
    """Each outcome by pathway, beside the split that the knockout's shifts give when dealt out at random."""
    stream = random_stream(cohort.seed, "shifts")
    shifts = cohort.knocked_out - cohort.clean
    chance = np.zeros_like(shifts)
    for _ in range(PERMUTATIONS):
        chance += flips(cohort.clean, cohort.clean + stream.permutation(shifts)) / PERMUTATIONS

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


_EXTREME_RATE = 5


def cautions(
    cohort: Cohort, settings: MeasureSettings, probing: ProbeSettings, idk_rate: Float[ndarray, " row"]
) -> Iterator[str]:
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
    if span(settings.keys).names() & {"context", "question", "prompt"} and not any(
        a.spans["random_0"] for a in cohort.answers
    ):
        yield f"All of {settings.keys} is cut, so the control puts as many unrelated tokens before it, and cuts those."
    restating = sum(answer.restates_subject for answer in cohort.answers)
    if restating:
        yield f"{restating} of {total} answers restate the subject, which carries it past the knockout."
    asked = idk_rate[~np.isnan(idk_rate)]
    if len(asked) and not _EXTREME_RATE < asked.mean() < 100 - _EXTREME_RATE:
        yield (
            f'The model says "I don\'t know" to {asked.mean():.0f}% of questions, which tells little; '
            "read idk_probability instead, or change the refusal prompt."
        )
    if np.isnan(cohort.log_popularity).all():
        yield "These questions have no popularity, so that figure has no line for them."
