"""Two pathway analyses side by side, on the questions that they share."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy import ndarray

from anchor_lens.core.analysis import refitted_on
from anchor_lens.core.cohort import curve, exclusion_rows
from anchor_lens.core.result import PathwayResult
from anchor_lens.errors import AnchorLensError
from anchor_lens.results.charts import Chart, Series, chart_rows
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for
from anchor_lens.rules import differing
from anchor_lens.stats.bootstrap import MIN_GROUP, Bootstrap, Estimate, auc_estimate, estimate

_CHARTS = {
    "compared_flip_rate": ("Verdicts flipped (%)", "How often the knockout flips each analysis's probe", 0.0),
    "compared_auc": ("Held-out AUC", "How well each analysis's probe tells its right answers from its wrong ones", 0.0),
    "compared_split": ("Agreement of the splits (Cohen's κ)", "How far the same questions are Q-Anchored in both", 0.0),
}


def compare(first: PathwayResult, second: PathwayResult, *, names: Sequence[str] | None = None) -> Results:
    """Compare two pathway analyses question by question: two models, checkpoints, prompts or probes.

    Questions are matched by their text and context, and only those analysed in both count. Layers are matched by
    depth, as a share of each model's layers: each layer of the result with fewer meets the nearest of the other.
    Where one side has further questions, both sides' probes are fitted again on the shared ones, from the activations
    that they kept. Without those there are no AUCs, and a note says why.

    Args:
        first: What `pathways` or `run.pathways()` returned.
        second: Another such result.
        names: What to call the two; by default their models' names, if those differ.

    Returns:
        The paired difference in accuracy, in the summary, and three figures by depth with 95% intervals:
        `compared_flip_rate`, `compared_auc` and `compared_split`. A difference is the second less the first.
        A note names each setting and each rule in which the two differ.
    """
    both = (first, second)
    if not all(isinstance(result, PathwayResult) for result in both):
        raise AnchorLensError("compare takes two results of pathways(); a run gives one with run.pathways().")
    models = [result.examples.model.rstrip("/").rsplit("/", 1)[-1] for result in both]
    names = list(names or (models if models[0] != models[1] else ["first", "second"]))
    if len(set(names)) != 2 or len(names) != 2:
        raise AnchorLensError(f"compare needs two different names, not {names}.")
    keyed = [_rows_by_question(result) for result in both]
    shared = [key for key in keyed[0] if key in keyed[1]]
    if len(shared) < MIN_GROUP:
        raise AnchorLensError(f"The two analyses share {len(shared)} questions, but a comparison needs {MIN_GROUP}.")
    left_out = {f"analysed in {name} alone": len(own) - len(shared) for name, own in zip(names, keyed, strict=True)}
    notes = []
    other_methods = differing(first._methods(), second._methods())
    if other_methods:
        notes.append(f"{names[1]} differs from {names[0]} in its {other_methods}.")
    are_aucs_comparable = True
    if any(left_out.values()):
        # A probe that was fitted on more questions is better for that reason alone.
        try:
            first, second = (
                _on_questions(result, [own[key] for key in shared]) for result, own in zip(both, keyed, strict=True)
            )
            both = (first, second)
            keyed = [_rows_by_question(result) for result in both]
            notes.append(f"Both sides' probes were fitted again, on the {len(shared)} questions that they share.")
        except AnchorLensError as error:
            are_aucs_comparable = False
            notes.append(
                "There are no AUCs, and the flip rates are those of probes that were fitted on different questions: "
                f"one side could not be fitted again on the shared ones. {error}"
            )
    rows = [[own[key] for key in shared] for own in keyed]
    depths = [(np.array(r.layers) + 1) / (r.probes._n_layers or max(r.layers) + 1) for r in both]
    depth = min(depths, key=len)
    columns = [np.abs(depth[:, None] - own).argmin(axis=1) for own in depths]
    resamples = Bootstrap(first._cohort.groups[rows[0]], first.settings.seed)
    layers = np.array(first.layers)[columns[0]]

    def paired(arrays: Sequence[ndarray]) -> list[ndarray]:
        return [array[np.ix_(*own)] for array, *own in zip(arrays, rows, columns, strict=True)]

    correct = [result.correct[own] for result, own in zip(both, rows, strict=True)]
    split = paired([r.q_anchored for r in both])
    random = paired([_random_flips(r) for r in both])
    folds = [result.probes._folds[shared_rows] for result, shared_rows in zip(both, rows, strict=True)]
    aucs = [
        resamples.resampled_auc(*side) for side in zip(paired([r.clean for r in both]), correct, folds, strict=True)
    ]
    controlled = ~np.isnan(random[0] + random[1])
    size = np.full(len(depth), len(shared))
    flip_rates = [resamples.rate(100 * flipped, controlled) for flipped in (*split, *random)]
    flip_difference = resamples.mean(100.0 * split[1] - 100.0 * split[0], controlled)
    lines: dict[str, list[Estimate]] = {
        "compared_flip_rate": [*flip_rates[:2], flip_difference, *flip_rates[2:]],
        "compared_auc": [*map(auc_estimate, aucs, correct), estimate(aucs[1] - aucs[0], size)],
    }
    if not are_aucs_comparable:
        del lines["compared_auc"]
    series = {
        "first": Series(names[0]),
        "second": Series(names[1]),
        "difference": Series(f"{names[1]} less {names[0]}, paired", "dotted"),
        "first_random": Series(f"Control: random cut, {names[0]}", "dashed", True, "first"),
        "second_random": Series(f"Control: random cut, {names[1]}", "dashed", True, "second"),
        "agreement": Series(),
    }
    points = [(m, name, line) for m, own in lines.items() for name, line in zip(series, own, strict=False)]
    points.append(("compared_split", "agreement", resamples.kappa(*split)))
    where = {"depth": depth, "second_layer": np.array(second.layers)[columns[1]]}

    accuracy = resamples.mean(100 * np.column_stack([*correct, correct[1] * 1.0 - correct[0]]))
    interval = "" if np.isnan(accuracy.low[2]) else f" [{accuracy.low[2]:+.1f}, {accuracy.high[2]:+.1f}]"
    finding = (
        f"on {len(shared)} shared questions {names[0]} has {accuracy.value[0]:.1f}% right and {names[1]} "
        f"{accuracy.value[1]:.1f}%, a paired difference of {accuracy.value[2]:+.1f}{interval}"
    )
    unknown = [name for name, result in zip(names, both, strict=True) if result.probes._n_layers is None]
    notes += [f"The depth of {name} was not stored, so its last probed layer counts as 1." for name in unknown]
    charts = {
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
    tables = {
        "curves": concatenate(curve(m, name, layers.tolist(), line).assign(**where) for m, name, line in points),
        "conditions": pd.DataFrame(
            [{"experiment": "compare", "arguments": json.dumps({"names": names}), "finding": finding}]
        ),
        "charts": chart_rows(charts),
        "exclusions": concatenate(
            [
                exclusion_rows("the comparison", left_out),
                exclusion_rows(
                    "its flip rates", {"no random control in one of the two": int((~controlled[:, 0]).sum())}
                ),
            ]
        ),
        "notes": pd.DataFrame({"note": notes}),
    }
    return results_for(" against ".join(names), " and ".join(dict.fromkeys(r.examples.dataset for r in both)), tables)


def _on_questions(result: PathwayResult, rows: Sequence[int]) -> PathwayResult:
    return refitted_on(result, [result.examples[row].id for row in rows])


def _rows_by_question(result: PathwayResult) -> dict[tuple[str, str | None, int], int]:
    """A question that was asked twice is matched with its own second asking."""
    rows = {}
    seen = Counter[tuple[str, str | None]]()
    for row, answer in enumerate(result.examples):
        seen[key := (answer.question.text.strip(), answer.question.context)] += 1
        rows[*key, seen[key]] = row
    return rows


def _random_flips(result: PathwayResult) -> ndarray:
    cuts = result.effects[result.effects["condition"] == "random"]
    shares = cuts.groupby(["id", "layer"])["flipped"].mean().unstack()
    return shares.reindex([answer.id for answer in result.examples], columns=result.layers).to_numpy(float)
