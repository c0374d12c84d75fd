"""Curves as the page's script draws them: the rows of a figure's CSV, with the colours and dashes of its PDF.

A plot is some panels that share a legend and a vertical scale. A line's `key` is the same in every panel.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from anchor_lens.figures import training
from anchor_lens.figures.panels import COLOURS, short_names
from anchor_lens.results.charts import DASHES, Chart, Series, colour_number
from anchor_lens.results.retention import Retention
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
    """Return the plot of one measure in `curves`, with the panels and lines that figures/lines.py draws."""
    model_names = short_names(list(points["model"].unique()))
    # These are series that the chart does not describe, such as a user's hooks. Each gets a marker.
    custom = [name for name in points["series"].unique() if name not in chart.series]
    datasets = list(points["dataset"].unique())
    labels = _labels(chart, points)

    def line_of(rows: pd.DataFrame) -> dict[str, Any]:
        dataset, name, pathway = rows.iloc[0][["dataset", "series", "pathway"]]
        series = chart.series.get(name, Series())
        if chart.by_dataset:
            group = ""
            number = colour_number(chart, name, custom)
        else:
            group = dataset
            number = datasets.index(dataset)
        # A click on the line opens its examples. A control is split by its own flips, but the examples by the
        # knockout's, so a control's line opens those of both pathways.
        opened_pathway = "" if series.control or pathway == EVERYONE else pathway
        return {
            "key": f"{measure}/{group}/{name}/{pathway}",
            "group": group,
            "label": labels[name, pathway],
            "colour": COLOURS[number % len(COLOURS)],
            "dash": _dash(DASHES[_PATHWAY_DASHES.get(pathway, series.dashes)]),
            "marker": custom.index(name) if name in custom else None,
            "thin": series.control,
            **_values(rows.sort_values(chart.x), x=chart.x, value="value", low="low", high="high", n="n"),
            "opens": {"dataset": dataset, "pathway": opened_pathway},
        }

    panels = []
    panel_columns = ["dataset", "model"] if chart.by_dataset else ["model"]
    for _, panel_points in points.groupby(panel_columns, sort=False):
        lines = [line_of(rows) for _, rows in panel_points.groupby(["dataset", "series", "pathway"], sort=False)]
        lines.sort(key=lambda line: bool(line["thin"]))  # findings come before their controls
        first = panel_points.iloc[0]
        title = model_names[first["model"]]
        if chart.by_dataset:
            title += f" on {first['dataset']}"
        if chart.probe_role and chart.x != "layer":
            title += f", {chart.probe_role} the probe at layer {first['layer']}"
        if chart.remark:
            title += f". {chart.remark}"
        panels.append({"title": title, "model": first["model"] if chart.x == "layer" else None, "lines": lines})
    return {
        "label": chart.label,
        "xLabel": chart.x_label,
        "whole": chart._has_whole_steps,
        "log": chart.log_scale,
        "limits": chart.y_limits,
        "level": chart.reference,
        "panels": panels,
    }


def _labels(chart: Chart, points: pd.DataFrame) -> dict[tuple[str, str], str]:
    """Return the label of each series and pathway, such as "Control: random tokens cut, Q-Anchored".

    If just one series has no label, its lines are labelled by their pathway alone.
    """
    unlabelled = [name for name in points["series"].unique() if not chart.series.get(name, Series(name)).label]
    labels = {}
    for name, pathway in set(zip(points["series"], points["pathway"], strict=True)):
        series_label = chart.series.get(name, Series()).label or name
        if pathway == EVERYONE:
            labels[name, pathway] = series_label
        elif unlabelled == [name]:
            labels[name, pathway] = pathway
        else:
            labels[name, pathway] = f"{series_label}, {pathway}"
    return labels


def retention_plots(parts: Sequence[Retention]) -> Iterator[Plot]:
    """Yield a plot for each panel of the retention figure."""
    panels, runs = training.plan_panels(parts, controls=True)
    for panel_number, (panel, steps) in enumerate(panels):
        lines = []
        for run, rows in steps.groupby("run", sort=False):
            run_number = runs.index(str(run))
            for index, (column, line_label) in enumerate(panel.lines.items()):
                if len(panel.lines) > 1:
                    group = str(run)
                    label = line_label or panel.y_label
                else:
                    group = ""
                    label = str(run)
                size_column = next((name for name in _RETENTION_SIZES.get(column, ()) if name in rows), "")
                values = _values(
                    rows, x="step", value=column, low=f"{column}_low", high=f"{column}_high", n=size_column
                )
                lines.append(
                    {
                        "key": f"retention/{panel_number}/{run}/{column}",
                        "group": group,
                        "label": label,
                        "colour": training.line_colours(panel, run_number)[index],
                        "dash": _dash(training.run_dashes(run_number)),
                        "marker": None,
                        "thin": index >= panel.banded,
                        "fixed": training.reference_index(rows),
                        **values,
                    }
                )
        yield {
            "label": panel.y_label,
            "xLabel": panel.x_label,
            "whole": True,
            "log": False,
            "limits": panel.limits,
            "level": panel.level,
            "smoothed": True,
            "panels": [{"title": panel.title, "lines": lines}],
        }


def _dash(style: Any) -> list[float]:
    """Convert a matplotlib line style to a canvas's lengths of dashes and gaps, in line widths."""
    if isinstance(style, str):  # a solid line
        return []
    _offset, lengths = style
    return [float(length) for length in lengths]


def _values(rows: pd.DataFrame, **columns: str) -> dict[str, list[float | None]]:
    """Return columns as lists, under the names that the page's script uses. A column that is absent is empty."""
    return {name: _numbers(rows.get(column, ())) for name, column in columns.items()}


def _numbers(values: Iterable[Any]) -> list[float | None]:
    """Round numbers to the digits that the CSV has. NaN and infinity, which JSON lacks, become None."""
    return [None if pd.isna(value) or math.isinf(value) else float(f"{value:.9g}") for value in values]
