"""Lines over layers, with their bands. A missing value is a gap in the line."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from anchor_lens.figures.panels import COLOURS, MARKERS, UserAxes, add_gridlines, titled_panels
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Size
from anchor_lens.results.charts import DASHES, Chart, Series, colour_number
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED

_PATHWAY_DASHES = {Q_ANCHORED: "solid", A_ANCHORED: "dashed"}


def draw_lines(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    """Draw a line for each dataset, series and pathway."""
    # A chart over layers uses every layer's probe, so its title names none.
    probe_role = "" if chart.x == "layer" else chart.probe_role
    panels = titled_panels(points, chart.by_dataset, probe_role, chart.remark)
    looks = _Looks(chart, points, size.weight)
    with drawing(measure, len(panels), axes, size, Shape(share_y=True)) as sheet:
        for ax, (title, panel_points) in zip(sheet.axes, panels, strict=True):
            for (dataset, series, pathway), line in panel_points.groupby(["dataset", "series", "pathway"], sort=False):
                style = looks.style(str(series), str(pathway))
                style["color"] = looks.colour(dataset, str(series))
                is_control = looks.series(str(series)).control
                _draw_line(ax, line.sort_values(chart.x), chart.x, style, band=not is_control)
            sheet.title(ax, title)
            _set_up_axes(chart, sheet, ax, panel_points)
        sheet.label_all(chart.x_label, chart.label)
        sheet.keys = looks.keys()
    return sheet.figure


class _Looks:
    """The colour and style of each line of a figure, and the keys that explain them."""

    def __init__(self, chart: Chart, points: pd.DataFrame, weight: float) -> None:
        self._chart = chart
        self._points = points
        self._weight = weight
        # These are series that the chart does not describe, such as a user's hooks. Each gets a marker.
        self._custom = [name for name in points["series"].unique() if name not in chart.series]
        self._datasets = list(points["dataset"].unique())

    def series(self, name: str) -> Series:
        return self._chart.series.get(name, Series(name))

    def colour(self, dataset: object, series: str) -> str:
        """Return a line's colour. It shows the dataset, or the series if each dataset has a panel to itself."""
        if self._chart.by_dataset:
            number = colour_number(self._chart, series, self._custom)
        else:
            number = self._datasets.index(dataset)
        return COLOURS[number % len(COLOURS)]

    def style(self, series: str | None, pathway: str) -> dict[str, Any]:
        """Return matplotlib's arguments for a line, except its colour.

        `series` is None for the key of a dataset or a pathway, which stands for the lines of all series.
        """
        description = Series() if series is None else self.series(series)
        style = {
            "linestyle": DASHES[_PATHWAY_DASHES.get(pathway, description.dashes)],
            "linewidth": (0.9 if description.control else 1.7) * self._weight,
            "alpha": 0.6 if description.control and not self._chart.by_dataset else 1.0,
        }
        if series in self._custom:
            style |= {
                "marker": MARKERS[self._custom.index(series) % len(MARKERS)],
                "markersize": 3.5 * self._weight,
                "markeredgewidth": self._weight,
                "markerfacecolor": "white",
                "linewidth": 1.1 * self._weight,
            }
        return style

    def keys(self) -> list[Key]:
        """Return the legend's keys: those of the datasets, then the pathways, then the series."""
        lines = self._points.groupby(["dataset", "series", "pathway"], sort=False)["value"].count().reset_index()
        visible = lines[lines["value"] > 0]

        keys = []
        if not self._chart.by_dataset:
            for dataset in self._datasets:
                colours = self._colours_of(visible[visible["dataset"] == dataset])
                keys.append(Key(dataset, colours, self.style(None, EVERYONE)))
        for pathway in _PATHWAY_DASHES:
            label = pathway
            colours = self._colours_of(visible[visible["pathway"] == pathway])
            if not colours:
                label = f"{pathway} (no values)"
                colours = self._colours_of(lines[lines["pathway"] == pathway])
            keys.append(Key(label, colours, self.style(None, pathway)))
        for name in (*self._chart.series, *self._custom):
            label = self.series(name).label
            colours = self._colours_of(visible[visible["series"] == name])
            keys.append(Key(label, colours, self.style(name, EVERYONE)))
        return [key for key in keys if key.label and key.colours]

    def _colours_of(self, lines: pd.DataFrame) -> list[str]:
        return [self.colour(dataset, series) for dataset, series in zip(lines["dataset"], lines["series"], strict=True)]


def _set_up_axes(chart: Chart, sheet: Sheet, ax: Axes, points: pd.DataFrame) -> None:
    """Give a panel its limits, ticks and reference line. A panel without values says why it is empty."""
    if chart._has_whole_steps:
        ax.set_xlim(points[chart.x].min() - 0.5, points[chart.x].max() + 0.5)
        ax.xaxis.set_major_locator(
            MaxNLocator(10 if sheet.is_our_screen_figure else "auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
    add_gridlines(ax)
    if chart.reference is not None:
        ax.axhline(chart.reference, color="#999999", linewidth=0.7, zorder=1)
    if chart.y_limits:
        ax.set_ylim(*chart.y_limits)
    if points["value"].isna().all():
        message = "Not measured" if points["n"].max() == 0 else "Every group has under 20 examples"
        sheet.write(ax, ax.text(0.5, 0.5, "", transform=ax.transAxes, ha="center", color="#666666"), message)
    elif chart.log_scale:
        _use_log_scale(ax)


def _use_log_scale(ax: Axes) -> None:
    """Make the vertical axis logarithmic. The less it spans, the finer are its ticks, so that it always has some."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high < 3 * low:
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    elif high < 300 * low:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        ax.yaxis.set_major_locator(LogLocator(subs=(1,)))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    ax.yaxis.set_minor_formatter(NullFormatter())


def isolated(values: Float[np.ndarray, " point"]) -> Bool[np.ndarray, " point"]:
    """Mark the points that have no neighbour with a value. A line would not show them, so they need a dot."""
    has_value = np.pad(~np.isnan(values), 1)
    return np.asarray(has_value[1:-1] & ~has_value[:-2] & ~has_value[2:])


def _draw_line(ax: Axes, line: pd.DataFrame, x_column: str, style: dict[str, Any], band: bool) -> None:
    places = line[x_column].to_numpy()
    values = line["value"].to_numpy()
    ax.plot(places, values, **style)
    alone = isolated(values)
    colour = style["color"]
    if alone.any():
        # A dot cannot be dashed, so a dashed line's dots are hollow.
        face = colour if style["linestyle"] == "-" else "white"
        size = 3 * style["linewidth"] ** 2
        ax.scatter(places[alone], values[alone], size, facecolor=face, edgecolor=colour, alpha=style["alpha"], zorder=3)
    if band:
        ax.fill_between(places, line["low"], line["high"], color=colour, alpha=0.15, linewidth=0)
        ax.vlines(places[alone], line["low"][alone], line["high"][alone], color=colour, alpha=0.25, linewidth=3)
