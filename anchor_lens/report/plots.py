"""Curves as the page's script draws them: the rows of a figure's CSV, with the colours and dashes of its PDF.

A plot is some panels that share a legend and a vertical scale. A line's `key` is the same in every panel.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from anchor_lens.figures import training
from anchor_lens.figures.panels import COLOURS, short_names
from anchor_lens.results.charts import DASHES, Chart, Series
from anchor_lens.results.retention import Retention, combine_runs
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED

Plot = dict[str, Any]

_PATHWAY_DASHES = {Q_ANCHORED: "solid", A_ANCHORED: "dashed"}
_RETENTION_SIZES = {
    **dict.fromkeys(("value", "no_lesson", "other_lesson"), ("candidates", "n")),
    **dict.fromkeys(("frozen_auc", "refitted_auc", "shuffled_auc"), ("n_probed",)),
    "q_anchored": ("n_q_anchored",),
    "a_anchored": ("n_a_anchored",),
}
"""The columns that may hold each line's group size. The other lines have none stored."""


def curve_plot(measure: str, chart: Chart, points: pd.DataFrame) -> Plot:
    names = short_names(list(points["model"].unique()))
    panels = []
    custom = [name for name in points["series"].unique() if name not in chart.series]
    coloured = [*chart.series, *custom] if chart.by_dataset else list(points["dataset"].unique())
    labels = _labels(chart, points)
    for _, own in points.groupby(["dataset", "model"] if chart.by_dataset else ["model"], sort=False):
        lines = []
        first = own.iloc[0]
        for _, rows in own.groupby(["dataset", "series", "pathway"], sort=False):
            dataset, name, pathway = rows.iloc[0][["dataset", "series", "pathway"]]
            series = chart.series.get(name, Series())
            group = "" if chart.by_dataset else dataset
            look = {
                "colour": _colour(coloured.index((series.colour_of or name) if chart.by_dataset else dataset)),
                "dash": _dash(DASHES[_PATHWAY_DASHES.get(pathway, series.dashes)]),
                "marker": custom.index(name) if name in custom else None,
                "thin": series.control,
            }
            # A control is split by its own flips, and the examples by the knockout's.
            opens = {"dataset": dataset, "pathway": "" if series.control or pathway == EVERYONE else pathway}
            about = {"key": f"{measure}/{group}/{name}/{pathway}", "group": group, "label": labels[name, pathway]}
            values = _values(rows.sort_values(chart.x), chart.x, "value", "low", "high", "n")
            lines.append({**about, **look, **values, "opens": opens})
        title = names[first["model"]] + (f" on {first['dataset']}" if chart.by_dataset else "")
        if chart.probe_role and chart.x != "layer":
            title += f", {chart.probe_role} the probe at layer {first['layer']}"
        lines.sort(key=lambda line: bool(line["thin"]))  # findings come before their controls
        panels.append({"title": title, "model": first["model"] if chart.x == "layer" else None, "lines": lines})
    axes = {"xLabel": chart.x_label, "whole": chart.x.endswith("layer"), "log": chart.log_scale}
    return {"label": chart.label, **axes, "limits": chart.y_limits, "level": chart.reference, "panels": panels}


def _labels(chart: Chart, points: pd.DataFrame) -> dict[tuple[str, str], str]:
    """A series without a label goes by its pathway alone, unless it could then be taken for another."""
    unlabelled = [name for name in points["series"].unique() if not chart.series.get(name, Series(name)).label]
    labels = {}
    for name, pathway in set(zip(points["series"], points["pathway"], strict=True)):
        label = chart.series.get(name, Series()).label or name
        with_pathway = pathway if unlabelled == [name] else f"{label}, {pathway}"
        labels[name, pathway] = label if pathway == EVERYONE else with_pathway
    return labels


def retention_plots(parts: Sequence[Retention]) -> Iterator[Plot]:
    """One for each panel of the retention figure."""
    metrics = dict.fromkeys(part.metric for part in parts)
    results = [combine_runs(part for part in parts if part.metric == metric) for metric in metrics]
    runs = list(dict.fromkeys(run for result in results for run in result.steps["run"]))
    planned = [entry for result in results for entry in training._panels(result, True)]
    for number, (panel, steps) in enumerate(planned):
        lines = []
        label = panel.y_label
        for run, rows in steps.groupby("run", sort=False):
            place = runs.index(str(run))
            for index, (name, own) in enumerate(panel.lines.items()):
                size = next((column for column in _RETENTION_SIZES.get(name, ()) if column in rows), "")
                look = {
                    "colour": _colour(place if len(panel.lines) == 1 else index),
                    "dash": _dash(training._DASHES[place % len(training._DASHES)]),
                    "marker": None,
                    "thin": index >= panel.banded,
                }
                group, own = (str(run), own or label) if len(panel.lines) > 1 else ("", str(run))
                about = {"key": f"retention/{number}/{run}/{name}", "group": group, "label": own}
                lines.append({**about, **look, **_values(rows, "step", name, f"{name}_low", f"{name}_high", size)})
        axes = {"xLabel": "Training step", "whole": True, "log": False, "limits": panel.limits, "level": panel.level}
        yield {"label": label, **axes, "smoothed": True, "panels": [{"title": panel.title, "lines": lines}]}


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _dash(style: Any) -> list[float]:
    """A matplotlib line style as a canvas takes it, in line widths."""
    return [] if isinstance(style, str) else [float(length) for length in style[1]]


def _values(rows: pd.DataFrame, *columns: str) -> dict[str, list[float | None]]:
    names = ("x", "value", "low", "high", "n")
    return {name: _numbers(rows.get(column, ())) for name, column in zip(names, columns, strict=True)}


def _numbers(values: Iterable[Any]) -> list[float | None]:
    """With the digits that the CSV has. JSON knows no NaN."""
    return [None if pd.isna(value) or math.isinf(value) else float(f"{value:.9g}") for value in values]
