"""The `experiment` decorator, which built-in and users' experiments share, and the builder of their tables."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from anchor_lens.core.cohort import by_pathway, curve, effect_rows, exclusion_rows, pathway_gaps
from anchor_lens.core.random_control import TOO_FEW
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.tabulation import outcome_curves
from anchor_lens.data.answer import Answer
from anchor_lens.data.questions import UNSAMPLED
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import fingerprint, is_ours
from anchor_lens.hooks.hook import describe_value
from anchor_lens.model.lens import Lens
from anchor_lens.probes.folds import rows_to_choose_on
from anchor_lens.results.charts import OTHER_CAPTIONS, PATHWAY_CHARTS, Chart, chart_rows, check_measure
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import EVERYONE, Results, results_for

Experiment = Callable[..., Results]
_TAKEN = {*PATHWAY_CHARTS, *OTHER_CAPTIONS, "pathways", "all", "knockout", "random", "log_popularity"}


class Findings:
    """Builds an experiment's tables, for one that has controls or sweeps, or leaves some examples out.

    Every array or tensor that it takes has a row for each of `result.examples`, with NaN where there is no value.

    Args:
        result: The pathway analysis, or `result.at_layer()` for a sweep that one probe reads.
    """

    examples: list[Answer]
    """The examples that have not been left out."""
    arguments: dict[str, object]
    """What the tables record of the call, besides its own arguments: put here whatever the experiment chose itself."""
    finding: str | None
    """A sentence for the summary and the report, if the experiment has one."""

    def __init__(self, result: PathwayResult) -> None:
        self.examples = list(result.examples)
        self.arguments = {}
        self.finding = None
        self._result = result
        self._cohort = result._cohort
        self._left_out: list[tuple[str, int]] = []
        self._effects: list[pd.DataFrame] = []
        self._curves: list[pd.DataFrame] = []
        self._gaps: dict[str, ndarray] = {}
        self._charts: dict[str, Chart] = {}

    def keep(self, test: Callable[[Answer], object], reason: str) -> None:
        """Leave some of `examples` out, and count them in the summary.

        Args:
            test: A function that is true for those that stay.
            reason: What the summary says of the others.
        """
        kept = [example for example in self.examples if test(example)]
        self._left_out.append((reason, len(self.examples) - len(kept)))
        self.examples = kept

    def with_span(self, *names: str) -> None:
        """Keep the examples in which some spans were found.

        Args:
            names: Such as "exact_answer", or "random_0" for those that have a random control.
        """
        for name in names:
            reason = TOO_FEW if name == "random_0" else f"no {name}"
            self.keep(functools.partial(Answer.named_span, name=name), reason)

    def sample(self, limit: int | None) -> None:
        """Keep a seeded sample of `examples`, the same one in every experiment.

        Args:
            limit: How many at most, or None for all.
        """
        chosen = {example.id for example in self._sample_of(self.examples, limit)}
        self.keep(lambda example: example.id in chosen, UNSAMPLED)

    def set_aside(self, limit: int | None = None) -> list[Answer]:
        """Take a third of `examples` out, to choose layers or heads on. An effect on those would look too large.

        Args:
            limit: How many of them to return at most, or None for all.

        Returns:
            Examples that share no question, subject or passage with those that stay.
        """
        groups = self._cohort.groups[self._result.rows(self.examples)]
        aside = list(compress(self.examples, rows_to_choose_on(groups, self._result.settings.seed)))
        ids = {example.id for example in aside}
        self.keep(lambda example: example.id not in ids, "set aside to choose on")
        return self._sample_of(aside, limit)

    def _sample_of(self, examples: list[Answer], limit: int | None) -> list[Answer]:
        if limit is not None and limit < 1:
            raise AnchorLensError(f"The limit must be at least 1, not {limit}.")
        order = self._result.random("sweep").permutation(len(self._result.examples))
        rows = order[np.isin(order, self._result.rows(examples))][:limit].tolist()
        return [self._result.examples[row] for row in sorted(rows)]

    def add_measure(self, measure: str, values: Any, **columns: Any) -> None:
        """Add all that a plain experiment gets: rows, curves by pathway beside their control, and adjusted gaps.

        Args:
            measure: Its name. That of the experiment's function is drawn with the experiment's chart.
            values: Shaped [example] or [example, layer].
            columns: What the rows of `effects` shall hold, if not `values` in a column `value`.
        """
        values = self._by_layer(values)
        self.add_rows(measure, **columns or {"value": values})
        self.add_gap(measure, values)
        self._curves += outcome_curves(self._cohort, {measure: values})

    def add_rows(self, condition: str, logits: Any = None, **columns: Any) -> None:
        """Add to the table `effects` a row for each example and layer that has a value.

        Args:
            condition: What was done to the model, as the table shall call it.
            logits: The probes' log-odds under that condition. Without them, the first of `columns` says which
                examples were measured.
            columns: Further columns, each one number or shaped like `logits`.
        """
        further = {name: values if np.ndim(values) == 0 else self._by_layer(values) for name, values in columns.items()}
        if logits is None:
            logits = np.where(np.isnan(next(iter(further.values()), 0.0)), np.nan, self._cohort.clean)
        self._effects.append(effect_rows(self._cohort, condition, self._by_layer(logits), **further))

    def add_curve(
        self,
        measure: str,
        series: str,
        values: Any,
        *,
        split: bool = True,
        per: Any = None,
        percent: bool = False,
        **axes: Any,
    ) -> None:
        """Add a line of means over the examples, with 95% intervals. A point with under 20 examples is a gap.

        Args:
            measure: The figure that it belongs to. That named like the function has the experiment's chart.
            series: Which of that figure's lines it is.
            values: Shaped [example, layer], or [example, point] with `axes`.
            split: Whether to draw it for each pathway, or once for all examples.
            per: Draw the sum of `values` over the sum of these, in place of a mean.
            percent: Whether the values are rates from 0 to 100, so that a rate of 0 or 100 gets an interval too.
            axes: For a sweep, the coordinates of its points, such as `patched_layer=range(20)`.
        """
        cohort = self._cohort
        values = self._array(values) if axes else self._by_layer(values)
        if axes and (
            len(cohort.layers) > 1 or any(len(coordinates) != values.shape[1] for coordinates in axes.values())
        ):
            raise AnchorLensError("A sweep needs Findings(result.at_layer()), and a coordinate for each of its points.")
        layers = cohort.layers * values.shape[1] if axes else cohort.layers
        for pathway, members in (by_pathway(cohort.q_anchored) if split else {EVERYONE: np.True_}).items():
            among = np.broadcast_to(members, values.shape)
            if per is not None:
                estimate = cohort.bootstrap.ratio(np.where(among, values, np.nan), self._array(per))
            elif percent:
                estimate = cohort.bootstrap.rate(values, among)
            else:
                estimate = cohort.bootstrap.mean(values, among)
            self._curves.append(
                curve(measure, series, layers, estimate, pathway, **{k: list(v) for k, v in axes.items()})
            )

    def add_gap(self, measure: str, values: Any) -> None:
        """Test whether the pathways differ, also among answers that the clean probe judged alike.

        Args:
            measure: What the table `gaps` shall call the values. Its p-values allow for all of an experiment's gaps.
            values: Shaped [example] or [example, layer].
        """
        self._gaps[measure] = self._by_layer(values)

    def add_chart(self, measure: str, chart: Chart) -> None:
        """Describe a further figure, for curves whose measure is not named like the experiment's function.

        Args:
            measure: The name that those curves were added under.
            chart: How to draw them.
        """
        self._charts[measure] = chart

    def _array(self, values: Any) -> ndarray:
        """Return a user's values as an array [example, column], with NaN in place of an infinity."""
        count = len(self._result.examples)
        try:
            array = np.array(
                values.detach().cpu().double().numpy() if isinstance(values, torch.Tensor) else values, dtype=float
            )
        except (TypeError, ValueError, RuntimeError):
            raise AnchorLensError(f"An experiment gives numbers, which this {type(values).__name__} is not.") from None
        if array.ndim not in (1, 2) or len(array) != count:
            raise AnchorLensError(
                f"An experiment's values are shaped [example] or [example, layer], with a row for each of the {count} "
                f"in result.examples, not {list(array.shape)}."
            )
        return np.where(np.isinf(array), np.nan, array).reshape(count, -1)

    def _by_layer(self, values: Any) -> ndarray:
        """Return a user's values with a column for each probed layer, from one column or from one for every layer."""
        array = self._array(values)
        array = array if array.shape[1] == 1 else array[:, self._result.probes._columns(array.shape[1])]
        return np.broadcast_to(array, self._cohort.clean.shape)

    def _results(self, name: str, source_hash: str | None) -> Results:
        condition = {"experiment": [name], "arguments": json.dumps(self.arguments, default=describe_value)}
        texts = pd.DataFrame(condition | {"source_hash": source_hash, "finding": self.finding})
        tables = {
            "effects": concatenate(self._effects),
            "curves": concatenate(self._curves),
            "gaps": pathway_gaps(self._cohort, self._gaps, name),
            "conditions": texts.astype({"source_hash": "string", "finding": "string"}),
            "charts": chart_rows(self._charts),
            "exclusions": concatenate(exclusion_rows(name, {reason: count}) for reason, count in self._left_out),
        }
        return results_for(self._result.examples.model, self._result.examples.dataset, tables)


def experiment(*, label: str, caption: str = "", **style: Any) -> Callable[[Callable[..., Any]], Experiment]:
    """Turn `function(lens, result, ...)` into an experiment on the examples of a pathway analysis.

    The function returns a number for each of `result.examples`, shaped [example] or [example, layer], over all
    the model's layers or the probed ones. It gets curves by pathway with intervals and a control, adjusted gaps,
    a figure and a table under its own name, and a place in the summary and the report. For several lines it may
    return a dict of such values by name, and for anything richer an `al.analyses.Findings`.

    Args:
        label: What the values are, for the figure's vertical axis.
        caption: What the report says below the figure.
        style: Further arguments of `al.analyses.Chart`, such as `reference=0` or `series`.

    Returns:
        A decorator. The function that it makes returns `al.Results`. Call it, or give it to
        `al.run(experiments=[...])`, or name its file in `--experiments`. In a run, its argument `limit`, if it has
        one, gets the sweep limit.

    Example:
        @al.experiment(label="Length of the residual stream")
        def stream_length(lens, result):
            return lens.read(result.examples, "resid_post").norm(dim=-1)

        al.figures.save(stream_length(lens, result), "figures")
    """
    chart = Chart(label, caption, **style)

    def decorate(function: Callable[..., Any]) -> Experiment:
        name = _unclaimed(function.__name__)
        signature = inspect.signature(function)
        if len(signature.parameters) < 2:
            raise AnchorLensError(f"Experiment {name!r} must take a lens and the result of pathways().")

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Results:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            (_, lens), (_, result), *arguments = bound.arguments.items()
            check_subject(name, lens, result)
            source_hash = None if is_ours(function) else fingerprint(function)
            findings = _as_findings(name, function(*args, **kwargs), result)
            for curves in findings._curves:
                _unclaimed(curves["measure"].iloc[0])
            findings.arguments = dict(arguments) | findings.arguments
            findings._charts = {name: chart} | findings._charts
            return findings._results(name, source_hash)

        vars(run).update(_chart=chart, __signature__=signature.replace(return_annotation=Results))
        return run

    return decorate


def is_experiment(thing: object) -> bool:
    return inspect.isfunction(thing) and isinstance(vars(thing).get("_chart"), Chart)


def check_subject(name: str, lens: Lens, result: object) -> None:
    """Raise unless the experiment called `name` was given a pathway analysis, and the model that was analysed."""
    if not isinstance(result, PathwayResult):
        advice = "; a run gives one with run.pathways()" if isinstance(result, Results) else ""
        raise AnchorLensError(f"{name} takes the result of pathways(), not a {type(result).__name__}{advice}.")
    result.probes._signature.check(lens)


def _unclaimed(name: str) -> str:
    """Return the name, unless a built-in analysis has it."""
    if check_measure(name).lower() in _TAKEN:
        raise AnchorLensError(
            f"The name {name!r} belongs to a built-in analysis, so their results would mix; rename it."
        )
    return name


def _as_findings(name: str, returned: Any, result: PathwayResult) -> Findings:
    """Make findings of whatever an experiment's function returned: findings, values, or values by series."""
    if isinstance(returned, Findings):
        return returned
    findings = Findings(result)
    several = (
        {str(key): values for key, values in returned.items()} if isinstance(returned, Mapping) else {name: returned}
    )
    for series, values in several.items():
        if isinstance(returned, Mapping):
            findings.add_rows(f"{name}: {series}", value=values)
            findings.add_curve(name, series, values)
            findings.add_gap(series, values)
        else:
            findings.add_measure(name, values)
        lacking = int(np.isnan(findings._by_layer(values)).any(axis=1).sum())
        findings._left_out.append((f"{series} is not a finite number, at one layer or more", lacking))
    return findings
