"""Two pathway analyses side by side, on the questions that they share.

1. Match the questions by their text and context.
2. If either side has further questions, fit both sides' probes again on the shared ones.
3. Match the layers by depth.
4. Estimate the flip rates, AUCs, agreement and accuracy. Both sides use the same bootstrap resamples of the questions,
   so the intervals of their differences are paired.
"""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy import ndarray

from anchor_lens.analyses.paired_answers import QuestionKey, compare_answers, rows_by_question
from anchor_lens.core.analysis import refitted_on
from anchor_lens.core.cohort import curve, exclusion_rows
from anchor_lens.core.result import PathwayResult
from anchor_lens.data.answers import Answers
from anchor_lens.errors import AnchorLensError
from anchor_lens.results.charts import Chart, Series, chart_rows
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for
from anchor_lens.rules import differing
from anchor_lens.stats.bootstrap import Bootstrap, Estimate, auc_estimate, estimate
from anchor_lens.thresholds import MIN_GROUP

# Each measure's label, caption and reference line.
_CHARTS = {
    "compared_flip_rate": ("Verdicts flipped (%)", "How often the knockout flips each analysis's probe", 0.0),
    "compared_auc": ("Held-out AUC", "How well each analysis's probe tells its right answers from its wrong ones", 0.5),
    "compared_split": ("Agreement of the splits (Cohen's κ)", "How far the same questions are Q-Anchored in both", 0.0),
}


def compare(
    first: PathwayResult | Answers, second: PathwayResult | Answers, *, names: Sequence[str] | None = None
) -> Results:
    """Compare two pathway analyses, or two sets of answers, question by question.

    They may come from two models, checkpoints, prompts or probes, or from answering with a hook and without.

    Questions are matched by their text and context, and only those analysed in both count. Layers are matched by
    depth, as a share of each model's layers: each layer of the result with fewer meets the nearest of the other.
    Where one side has further questions, both sides' probes are fitted again on the shared ones, from the activations
    that they kept. Without those there are no AUCs, and a note says why. Segments are matched by their position too.

    Args:
        first: What `pathways` or `run.pathways()` returned, or what `lens.answer` did.
        second: Another of the same kind.
        names: What to call the two; by default their models' names, or else their datasets' or those from `named`.

    Returns:
        The paired difference in accuracy, in the summary, and three figures by depth with 95% intervals:
        `compared_flip_rate`, `compared_auc` and `compared_split`. A difference is the second less the first.
        A note names each setting and each rule in which the two differ.

        For answers, the table `comparison` has the paired differences in `accuracy`, `idk_rate` (answers graded
        `abstained`), `broken` (empty, or still going at the token limit) and `stopped`. Each is over the questions that
        count on both sides, so a stopped or a truncated answer is never taken for a wrong one.
    """
    if isinstance(first, Answers) and isinstance(second, Answers):
        return compare_answers(first, second, _names_of(first, second, names))
    if not isinstance(first, PathwayResult) or not isinstance(second, PathwayResult):
        raise AnchorLensError(
            "compare takes two results of pathways(), or two sets of answers; a run gives a result with run.pathways()."
        )
    names = _names_of(first.examples, second.examples, names)
    notes = []

    # 1. Match the questions.
    first_questions = rows_by_question(first.examples)
    second_questions = rows_by_question(second.examples)
    shared = [question for question in first_questions if question in second_questions]
    if len(shared) < MIN_GROUP:
        raise AnchorLensError(f"The two analyses share {len(shared)} questions, but a comparison needs {MIN_GROUP}.")
    left_out = {
        f"analysed in {names[0]} alone": len(first_questions) - len(shared),
        f"analysed in {names[1]} alone": len(second_questions) - len(shared),
    }
    other_methods = differing(first._methods(), second._methods())
    if other_methods:
        notes.append(f"{names[1]} differs from {names[0]} in its {other_methods}.")

    # 2. Fit again, since a probe that was fitted on more questions is better for that reason alone.
    are_aucs_comparable = True
    if any(left_out.values()):
        try:
            first_refitted = _on_questions(first, shared)
            second_refitted = _on_questions(second, shared)
        except AnchorLensError as error:
            are_aucs_comparable = False
            notes.append(
                "There are no AUCs, and the flip rates are those of probes that were fitted on different questions: "
                f"one side could not be fitted again on the shared ones. {error}"
            )
        else:
            first = first_refitted
            second = second_refitted
            notes.append(f"Both sides' probes were fitted again, on the {len(shared)} questions that they share.")

    # 3. Match the layers.
    depths = min(_depths(first), _depths(second), key=len)
    for name, result in zip(names, (first, second), strict=True):
        if result.probes._n_layers is None:
            notes.append(f"The depth of {name} was not stored, so its last probed layer counts as 1.")
    first_side = _Side(first, shared, depths)
    second_side = _Side(second, shared, depths)

    # 4. Estimate.
    resamples = Bootstrap(first._cohort.groups[first_side.rows], first.settings.seed)
    controlled = ~np.isnan(first_side.random_flips + second_side.random_flips)
    estimates = {"compared_flip_rate": _flip_rates(first_side, second_side, controlled, resamples)}
    if are_aucs_comparable:
        estimates["compared_auc"] = _aucs(first_side, second_side, resamples)
    estimates["compared_split"] = {"agreement": resamples.kappa(first_side.q_anchored, second_side.q_anchored)}
    finding = _accuracy_finding(first_side, second_side, names, resamples)

    curves = []
    for measure, by_series in estimates.items():
        for series, line in by_series.items():
            points = curve(measure, series, first_side.layers.tolist(), line)
            curves.append(points.assign(depth=depths, second_layer=second_side.layers))
    uncontrolled = int((~controlled[:, 0]).sum())
    exclusions = [
        exclusion_rows("the comparison", left_out),
        exclusion_rows("its flip rates", {"no random control in one of the two": uncontrolled}),
    ]
    condition = {"experiment": "compare", "arguments": json.dumps({"names": names}), "finding": finding}
    tables = {
        "curves": concatenate(curves),
        "conditions": pd.DataFrame([condition]),
        "charts": chart_rows(_charts(names)),
        "exclusions": concatenate(exclusions),
        "notes": pd.DataFrame({"note": notes}),
    }
    datasets = dict.fromkeys([first.examples.dataset, second.examples.dataset])
    return results_for(" against ".join(names), " and ".join(datasets), tables)


def _names_of(first: Answers, second: Answers, given: Sequence[str] | None) -> list[str]:
    if given:
        if len(set(given)) != 2 or len(given) != 2:
            raise AnchorLensError(f"compare needs two different names, not {list(given)}.")
        return list(given)
    models = [answers.model.rstrip("/").rsplit("/", 1)[-1] for answers in (first, second)]
    return next(
        names for names in (models, [first.dataset, second.dataset], ["first", "second"]) if names[0] != names[1]
    )


def _on_questions(result: PathwayResult, questions: Sequence[QuestionKey]) -> PathwayResult:
    """Return the analysis with its probes fitted again, on these questions alone."""
    rows = rows_by_question(result.examples)
    return refitted_on(result, [result.examples[rows[question]].id for question in questions])


def _depths(result: PathwayResult) -> ndarray:
    """Return each probed layer's depth, as a share of the model's layers."""
    n_layers = result.probes._n_layers or max(result.layers) + 1
    return np.array([(layer + 1) / n_layers for layer in result.layers])


class _Side:
    """One analysis's arrays, with a row for each shared question and a column for the layer nearest each depth."""

    def __init__(self, result: PathwayResult, shared: Sequence[QuestionKey], depths: ndarray) -> None:
        row_of = rows_by_question(result.examples)
        self.rows = [row_of[question] for question in shared]
        columns = np.abs(depths[:, None] - _depths(result)).argmin(axis=1)
        cells = np.ix_(self.rows, columns)

        self.layers: ndarray = np.array(result.layers)[columns]
        self.correct: ndarray = result.correct[self.rows]
        self.folds: ndarray = result.probes._folds[self.rows]
        self.clean: ndarray = result.clean[cells]
        self.q_anchored: ndarray = result.q_anchored[cells]
        self.random_flips: ndarray = _random_flips(result)[cells]


def _random_flips(result: PathwayResult) -> ndarray:
    """Return the share of random cuts that flip the verdict, as [example, layer]. It is NaN without such a cut."""
    cuts = result.effects[result.effects["condition"] == "random"]
    shares = cuts.groupby(["id", "layer"])["flipped"].mean().unstack()
    return shares.reindex([answer.id for answer in result.examples], columns=result.layers).to_numpy(float)


def _flip_rates(first: _Side, second: _Side, controlled: ndarray, resamples: Bootstrap) -> dict[str, Estimate]:
    """Return each series of flip rates, on the questions that have a random control on both sides."""
    # An example is Q-Anchored exactly if the knockout flips its verdict.
    return {
        "first": resamples.rate(100 * first.q_anchored, controlled),
        "second": resamples.rate(100 * second.q_anchored, controlled),
        "difference": resamples.paired_rates(100.0 * second.q_anchored - 100.0 * first.q_anchored, controlled),
        "first_random": resamples.rate(100 * first.random_flips, controlled),
        "second_random": resamples.rate(100 * second.random_flips, controlled),
    }


def _aucs(first: _Side, second: _Side, resamples: Bootstrap) -> dict[str, Estimate]:
    first_aucs = resamples.resampled_auc(first.clean, first.correct, first.folds)
    second_aucs = resamples.resampled_auc(second.clean, second.correct, second.folds)
    sizes = np.full(len(first.layers), len(first.rows))
    return {
        "first": auc_estimate(first_aucs, first.correct),
        "second": auc_estimate(second_aucs, second.correct),
        "difference": estimate(second_aucs - first_aucs, sizes),
    }


def _accuracy_finding(first: _Side, second: _Side, names: Sequence[str], resamples: Bootstrap) -> str:
    first_accuracy = 100 * first.correct.mean()
    second_accuracy = 100 * second.correct.mean()
    paired = resamples.paired_rates(100.0 * second.correct[:, None] - 100.0 * first.correct[:, None])
    difference = second_accuracy - first_accuracy
    (low,) = paired.low
    (high,) = paired.high
    interval = "" if np.isnan(low) else f" [{low:+.1f}, {high:+.1f}]"
    return (
        f"on {len(first.rows)} shared questions {names[0]} has {first_accuracy:.1f}% right and {names[1]} "
        f"{second_accuracy:.1f}%, a paired difference of {difference:+.1f} points{interval}"
    )


def _charts(names: Sequence[str]) -> dict[str, Chart]:
    series = {
        "first": Series(names[0]),
        "second": Series(names[1]),
        "difference": Series(f"{names[1]} less {names[0]}, paired", "dotted", difference=True),
        "first_random": Series(f"Control: random cut, {names[0]}", "dashed", control=True, colour_of="first"),
        "second_random": Series(f"Control: random cut, {names[1]}", "dashed", control=True, colour_of="second"),
        "agreement": Series(),
    }
    return {
        measure: Chart(
            label,
            f"{caption}, on the questions that they share.",
            series=series,
            x="depth",
            x_label="Depth (share of the layers)",
            reference=level,
            by_dataset=True,
            probe_role="",
        )
        for measure, (label, caption, level) in _CHARTS.items()
    }
