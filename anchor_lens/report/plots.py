"""Curves as the page's script draws them: the rows of a figure's CSV, with the colours and dashes of its PDF.

A plot is some panels that share a legend and a vertical scale. A line's `key` is the same in every panel.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from typing import Any

import pandas as pd

from anchor_lens.figures import training
from anchor_lens.figures.looks import Look, Looks, marks_layers
from anchor_lens.figures.missing import empty_panel_message, missing_note
from anchor_lens.figures.panels import COLOURS, GREY, panel_columns, panels_of_lines
from anchor_lens.results.cells import Cell
from anchor_lens.results.charts import DASHES, PATHWAY_CHARTS, Chart
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import EVERYONE, Q_ANCHORED
from anchor_lens.results.wording import dataset_titles

Plot = dict[str, Any]

_RETENTION_SIZES = {
    **dict.fromkeys(("value", "no_lesson", "other_lesson"), ("candidates", "n")),
    **dict.fromkeys(("frozen_auc", "refitted_auc", "shuffled_auc"), ("n_probed",)),
    "q_anchored": ("n_q_anchored",),
    "a_anchored": ("n_a_anchored",),
}
"""The columns that may hold each line's group size. The other lines have none stored."""


def curve_plots(measure: str, chart: Chart, points: pd.DataFrame) -> list[Plot]:
    """Return the plot of one measure in `curves`, as figures/lines.py draws it, and then one of any differences."""
    looks = Looks(chart, points)
    is_difference = points["series"].map(lambda name: looks.series(name).difference).astype(bool)
    plots = [_curve_plot(measure, chart, points[~is_difference], looks)]
    if points["value"][is_difference].notna().any():
        of_differences = {"label": "Difference", "limits": None, "log": False, "level": 0.0}
        plots.append(_curve_plot(measure, chart, points[is_difference], looks) | of_differences)
    return [plot for plot in plots if plot["panels"]]


def _curve_plot(measure: str, chart: Chart, points: pd.DataFrame, looks: Looks) -> Plot:
    datasets = dataset_titles(looks.datasets)

    def line_of(rows: pd.DataFrame) -> dict[str, Any]:
        dataset, name, pathway = rows.iloc[0][["dataset", "series", "pathway"]]
        group = datasets[dataset] if looks.colours_datasets else ""
        return {
            "key": f"{measure}/{group}/{name}/{pathway}",
            "group": group,
            "label": looks.label(name, pathway) or chart.label,
            "control": looks.series(name).control,
            **_line(chart, rows, looks.of(dataset, name, pathway)),
        }

    panels = []
    for title, panel_points in panels_of_lines(points, chart):
        lines = [line_of(rows) for _, rows in panel_points.groupby(["dataset", "series", "pathway"], sort=False)]
        lines.sort(key=lambda line: bool(line["control"]))  # findings come before their controls
        panels.append(
            {
                "title": title,
                "lines": lines,
                "empty": empty_panel_message(panel_points),
                "note": missing_note(panel_points, looks, panel_columns(chart.by_dataset)),
            }
        )
    return _plot(chart, panels)


def _plot(chart: Chart, panels: list[dict[str, Any]]) -> Plot:
    return {
        "label": chart.label,
        "xLabel": chart.x_label,
        "whole": chart._has_whole_steps,
        "log": chart.log_scale,
        "limits": chart.y_limits,
        "level": chart.reference,
        "panels": panels,
    }


def _line(chart: Chart, rows: pd.DataFrame, look: Look) -> dict[str, Any]:
    """Return a line's look and numbers. One over the probes' layers also says which examples it counts."""
    model, dataset, measure, series, pathway = rows.iloc[0][["model", "dataset", "measure", "series", "pathway"]]
    line: dict[str, Any] = {
        "colour": look.colour,
        "dash": _dash(DASHES[look.dashes]),
        "marker": look.marker,
        "thin": look.is_thin,
        "marked": marks_layers(chart, rows),
        **_values(rows.sort_values(chart.x), x=chart.x, value="value", low="low", high="high", n="n"),
    }
    if chart.x == "layer":
        line |= {"cell": {"model": model, "dataset": dataset}, "counts": _counted_by(measure, series, pathway)}
    return line


def _counted_by(measure: str, series: str, pathway: str) -> dict[str, Any] | None:
    """Return the table's filters that keep a line's examples, with the measurements that may narrow them further."""
    if series == "permuted":  # every example counts in both of its lines, with a weight
        return None
    filters = {"pathway": "" if pathway == EVERYONE else pathway}
    if (measure, series) == ("delta_p", "random"):  # it is split by its own flips
        filters = {"control": "flipped" if pathway == Q_ANCHORED else "held"}
    elif measure in ("flip_rate", "information"):
        filters["control"] = "any"
    own = "idk_rate" if measure == "idk_probability" else measure
    return {"filters": filters, "measurements": [f"{measure}: {series}", own, series, "knockout"]}


def opening_plot(cells: Sequence[Cell]) -> Plot | None:
    """Return the chart beside the table of verdicts, which has the first claim's evidence for every row in one panel.

    One row gets the flip rates of the knockout and of its control. Several get the difference between the two.
    """
    chart = PATHWAY_CHARTS["flip_rate"]
    rates = [(cell, cell.points("flip_rate")) for cell in cells]
    rates = [(cell, points) for cell, points in rates if len(points) and points["value"].notna().any()]
    if not rates:
        return None
    cut = " or ".join(dict.fromkeys(cell.cut_words for cell, _ in rates))
    if len(rates) == 1:
        title = "Verdicts flipped (%)"
        ((_, points),) = rates
        drawn = [
            (f"Cutting {cut}", points, "knockout", Look(COLOURS[0], "solid", is_thin=False)),
            ("Control: cutting as many other tokens", points, "random", Look(GREY, "dashed", is_thin=False)),
        ]
    else:
        title = f"Extra flips from cutting {cut}, over cutting other tokens (percentage points)"
        looks = (Look(colour, dashes, is_thin=False) for dashes in cycle(DASHES) for colour in COLOURS)
        drawn = [
            (f"{cell.model_title} on {cell.dataset_title}", points, "difference", look)
            for (cell, points), look in zip(rates, looks, strict=False)
        ]
    lines = []
    for label, points, series, look in drawn:
        rows = points[points["series"] == series]
        if len(rows):
            names = {"key": f"opening/{label}", "group": "", "label": label, "control": False}
            lines.append(names | _line(chart, rows, look))
    return _plot(chart, [{"title": title, "lines": lines}]) if lines else None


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
                        "control": line_label.startswith("Control"),
                        "thin": index >= panel.banded,
                        "fixed": training.reference_index(rows),
                        **values,
                    }
                )
        has_values = steps[list(panel.lines)].notna().any(axis=None)
        empty = "" if has_values else "No lines: no step had anything to count"
        yield {
            "label": panel.y_label,
            "xLabel": panel.x_label,
            "whole": True,
            "log": False,
            "limits": panel.limits,
            "level": panel.level,
            "smoothed": True,
            "panels": [{"title": panel.title, "lines": lines, "empty": empty, "note": panel.remark}],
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
