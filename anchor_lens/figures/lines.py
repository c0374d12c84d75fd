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
from anchor_lens.results.charts import DASHES, Chart, Series
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED

_PATHWAY_DASHES = {Q_ANCHORED: "solid", A_ANCHORED: "dashed"}


def draw_lines(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    panels = titled_panels(points, chart.by_dataset, chart.probe_role * (chart.x != "layer"))
    looks = _Looks(chart, points, size.weight)
    with drawing(measure, len(panels), axes, size, Shape(share_y=True)) as sheet:
        for ax, (title, own) in zip(sheet.axes, panels, strict=True):
            for (dataset, series, pathway), line in own.groupby(["dataset", "series", "pathway"], sort=False):
                style = looks.style(str(series), str(pathway)) | {"color": looks.colour(dataset, str(series))}
                _draw_line(ax, line.sort_values(chart.x), chart.x, style, band=not looks.series(str(series)).control)
            sheet.title(ax, title)
            _finish(chart, sheet, ax, own)
        sheet.label_all(chart.x_label, chart.label)
        sheet.keys = looks.keys()
    return sheet.figure


class _Looks:
    """The colour and style of each line of a figure, and the keys that explain them."""

    def __init__(self, chart: Chart, points: pd.DataFrame, weight: float) -> None:
        self._chart = chart
        self._points = points
        self._weight = weight
        self._custom = [name for name in points["series"].unique() if name not in chart.series]
        self._datasets = list(points["dataset"].unique())

    def series(self, name: str) -> Series:
        return self._chart.series.get(name, Series(name))

    def colour(self, dataset: object, series: str) -> str:
        if self._chart.by_dataset:
            number = [*self._chart.series, *self._custom].index(self.series(series).colour_of or series)
        else:
            number = self._datasets.index(dataset)
        return COLOURS[number % len(COLOURS)]

    def style(self, series: str | None, pathway: str) -> dict[str, Any]:
        """A key that stands for no one series passes None."""
        known = Series() if series is None else self.series(series)
        style = {
            "linestyle": DASHES[_PATHWAY_DASHES.get(pathway, known.dashes)],
            "linewidth": (0.9 if known.control else 1.7) * self._weight,
            "alpha": 0.6 if known.control and not self._chart.by_dataset else 1.0,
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
        lines = self._points.groupby(["dataset", "series", "pathway"], sort=False)["value"].count().reset_index()
        drawn = lines[lines["value"] > 0]

        def key(label: str, column: str, name: str, style: dict[str, Any], among: pd.DataFrame = drawn) -> list[Key]:
            own = among[among[column] == name]
            colours = [self.colour(*line) for line in zip(own["dataset"], own["series"], strict=True)]
            return [Key(label, colours, style)] if label and colours else []

        keys = []
        for name in () if self._chart.by_dataset else self._datasets:
            keys += key(name, "dataset", name, self.style(None, EVERYONE))
        for name in _PATHWAY_DASHES:
            style = self.style(None, name)
            keys += key(name, "pathway", name, style) or key(f"{name} (no values)", "pathway", name, style, lines)
        for name in (*self._chart.series, *self._custom):
            keys += key(self.series(name).label, "series", name, self.style(name, EVERYONE))
        return keys


def _finish(chart: Chart, sheet: Sheet, ax: Axes, points: pd.DataFrame) -> None:
    if chart.x.endswith("layer"):
        ax.set_xlim(points[chart.x].min() - 0.5, points[chart.x].max() + 0.5)
        ax.xaxis.set_major_locator(
            MaxNLocator(10 if sheet.on_own_screen else "auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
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
        ax.set_yscale("log")
        low, high = ax.get_ylim()
        decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]) if high < 3 * low else decades)
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
        ax.yaxis.set_minor_formatter(NullFormatter())


def isolated(values: Float[np.ndarray, " point"]) -> Bool[np.ndarray, " point"]:
    """The points between two gaps, which would be invisible as a line."""
    known = np.pad(~np.isnan(values), 1)
    return np.asarray(known[1:-1] & ~known[:-2] & ~known[2:])


def _draw_line(ax: Axes, line: pd.DataFrame, x: str, style: dict[str, Any], band: bool) -> None:
    layers = line[x].to_numpy()
    values = line["value"].to_numpy()
    ax.plot(layers, values, **style)
    alone = isolated(values)
    colour = style["color"]
    hollow = style["linestyle"] != "-"
    if alone.any():
        face = "white" if hollow else colour
        size = 3 * style["linewidth"] ** 2
        ax.scatter(layers[alone], values[alone], size, facecolor=face, edgecolor=colour, alpha=style["alpha"], zorder=3)
    if band:
        ax.fill_between(layers, line["low"], line["high"], color=colour, alpha=0.15, linewidth=0)
        ax.vlines(layers[alone], line["low"][alone], line["high"][alone], color=colour, alpha=0.25, linewidth=3)
