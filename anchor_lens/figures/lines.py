"""Lines over layers, with their bands. A missing value is a gap in the line."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from anchor_lens.figures.panels import COLOURS, MARKERS, NEUTRAL, UserAxes, add_gridlines, add_legend, panels, plain
from anchor_lens.results.charts import DASHES, Chart, Series
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED

_PATHWAY_DASHES = {Q_ANCHORED: "solid", A_ANCHORED: "dashed"}


def draw_lines(chart: Chart, points: pd.DataFrame, axes: UserAxes) -> Figure:
    figure, filled = panels(points, chart.by_dataset, axes, chart.probe_role * (chart.x != "layer"))
    for ax, own in filled:
        for _, line in own.groupby(["dataset", "series", "pathway"], sort=False):
            first = line.iloc[0]
            style = _style(chart, points, first["dataset"], first["series"], first["pathway"])
            _draw_line(ax, line.sort_values(chart.x), chart.x, style, band=not _known(chart, first["series"]).control)
        _finish(chart, ax, own, own_figure=axes is None)
    add_legend(figure, filled[-1][0], _legend(chart, points), own_figure=axes is None)
    return figure


def _known(chart: Chart, series: str) -> Series:
    return chart.series.get(series, Series(textwrap.fill(series, 60)))


def _style(chart: Chart, points: pd.DataFrame, dataset: str | None, series: str | None, pathway: str) -> dict[str, Any]:
    """A line's look. The legend passes None for what an entry does not stand for."""
    known = Series("") if series is None else _known(chart, series)
    custom = [name for name in points["series"].unique() if name not in chart.series]
    order = [*chart.series, *custom] if chart.by_dataset else list(points["dataset"].unique())
    coloured = (known.colour_of or series) if chart.by_dataset else dataset
    style = {
        "color": NEUTRAL if coloured is None else COLOURS[order.index(coloured) % len(COLOURS)],
        "linestyle": DASHES[_PATHWAY_DASHES.get(pathway, known.dashes)],
        "linewidth": 0.9 if known.control else 1.7,
        "alpha": 0.6 if known.control and not chart.by_dataset else 1.0,
    }
    if series in custom:
        marker = MARKERS[custom.index(series) % len(MARKERS)]
        style |= {"marker": marker, "markersize": 3.5, "markerfacecolor": "white", "linewidth": 1.1}
    return style


def _legend(chart: Chart, points: pd.DataFrame) -> list[tuple[str, Artist]]:
    def entry(label: str, dataset: str | None, series: str | None, pathway: str) -> tuple[str, Artist]:
        return label, Line2D([], [], **_style(chart, points, dataset, series, pathway))

    drawn = points.dropna(subset="value")
    names, pathways = set(drawn["series"]), set(points["pathway"])
    series = [name for name in dict.fromkeys([*chart.series, *points["series"]]) if name in names]
    return [
        *(entry(name, name, None, EVERYONE) for name in drawn["dataset"].unique() if not chart.by_dataset),
        *(entry(name, None, None, name) for name in _PATHWAY_DASHES if name in pathways),
        *(entry(_known(chart, name).label, None, name, EVERYONE) for name in series if _known(chart, name).label),
    ]


def _finish(chart: Chart, ax: Axes, points: pd.DataFrame, own_figure: bool) -> None:
    ax.set_xlabel(plain(chart.x_label))
    place = ax.get_subplotspec()
    # Only in our own figure is the panel to the left sure to show the same measure.
    if not own_figure or place is None or place.is_first_col():
        ax.set_ylabel(plain(chart.label))
    if chart.x.endswith("layer"):
        ax.set_xlim(points[chart.x].min() - 0.5, points[chart.x].max() + 0.5)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    add_gridlines(ax)
    if chart.reference is not None:
        ax.axhline(chart.reference, color="#999999", linewidth=0.7, zorder=1)
    if chart.y_limits:
        ax.set_ylim(*chart.y_limits)
    if points["value"].isna().all():
        message = "Not measured" if points["n"].max() == 0 else "Every group has under 20 examples"
        ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", color="#666666")
    elif chart.log_scale:
        ax.set_yscale("log")
        low, high = ax.get_ylim()
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        ax.yaxis.set_major_formatter(EngFormatter(sep=""))
        ax.yaxis.set_minor_formatter(EngFormatter(sep="") if high < 3 * low else NullFormatter())


def isolated(values: Float[np.ndarray, " point"]) -> Bool[np.ndarray, " point"]:
    """The points between two gaps, which would be invisible as a line."""
    known = np.pad(~np.isnan(values), 1)
    return np.asarray(known[1:-1] & ~known[:-2] & ~known[2:])


def _draw_line(ax: Axes, line: pd.DataFrame, x: str, style: dict[str, Any], band: bool) -> None:
    layers, values = line[x].to_numpy(), line["value"].to_numpy()
    ax.plot(layers, values, **style)
    alone = isolated(values)
    colour, hollow = style["color"], style["linestyle"] != "-"
    if alone.any():
        face = "white" if hollow else colour
        size = 3 * style["linewidth"] ** 2
        ax.scatter(layers[alone], values[alone], size, facecolor=face, edgecolor=colour, alpha=style["alpha"], zorder=3)
    if band:
        ax.fill_between(layers, line["low"], line["high"], color=colour, alpha=0.15, linewidth=0)
        ax.vlines(layers[alone], line["low"][alone], line["high"][alone], color=colour, alpha=0.25, linewidth=3)
