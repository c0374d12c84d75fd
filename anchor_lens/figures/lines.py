"""Lines over layers, with their bands. A missing value is a gap in the line."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from anchor_lens.figures.looks import PATHWAY_DASHES, Look, Looks, marks_layers
from anchor_lens.figures.missing import empty_panel_message, missing_note
from anchor_lens.figures.panels import (
    LEVEL,
    MARKERS,
    NEUTRAL,
    UserAxes,
    add_gridlines,
    panel_columns,
    panels_of_lines,
)
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Size
from anchor_lens.results.charts import DASHES, Chart
from anchor_lens.results.tables import EVERYONE
from anchor_lens.results.wording import dataset_titles

_MOST_TICKED_LAYERS = 6


def draw_lines(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    """Draw a line for each dataset, series and pathway. Differences go on a strip below their panel."""
    looks = Looks(chart, points)
    panels = panels_of_lines(points, chart)
    drawn = points.dropna(subset="value")
    has_strips = any(looks.series(name).difference for name in drawn["series"].unique())

    with drawing(measure, len(panels), axes, size, Shape(share_y=True, has_strips=has_strips)) as sheet:
        for ax, (title, panel_points) in zip(sheet.axes, panels, strict=True):
            is_marked = marks_layers(chart, panel_points)
            for (dataset, name, pathway), line in panel_points.groupby(["dataset", "series", "pathway"], sort=False):
                look = looks.of(str(dataset), str(name), str(pathway))
                target = sheet.strips[ax] if has_strips and looks.series(str(name)).difference else ax
                style = _style(look, size.weight, is_marked, is_faint=look.is_thin and looks.colours_datasets)
                _draw_line(target, line.sort_values(chart.x), chart.x, style, band=not look.is_thin)
            sheet.title(ax, title)
            _set_up_axes(chart, sheet, ax, panel_points)
        for strip in sheet.strips.values():
            add_gridlines(strip)
            strip.axhline(0, color=LEVEL, linewidth=1.0, zorder=1)
            strip.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        sheet.label_all(chart.x_label, chart.label, "Difference")
        is_marked = all(marks_layers(chart, panel_points) for _, panel_points in panels)
        keys_of = _keys_by_part if looks.colours_datasets else _keys_by_line
        sheet.keys = keys_of(looks, drawn, size.weight, is_marked)
        sheet.note = missing_note(points, looks, panel_columns(chart.by_dataset))
    return sheet.figure


def _style(look: Look, weight: float, is_marked: bool, is_faint: bool = False) -> dict[str, Any]:
    """Return matplotlib's arguments for a line."""
    style = {
        "color": look.colour,
        "linestyle": DASHES[look.dashes],
        "linewidth": (0.9 if look.is_thin else 1.7) * weight,
        "alpha": 0.6 if is_faint else 1.0,
    }
    if look.marker is not None:
        style |= {
            "marker": MARKERS[look.marker % len(MARKERS)],
            "markersize": 3.5 * weight,
            "markeredgewidth": weight,
            "markerfacecolor": "white",
            "linewidth": (0.9 if look.is_thin else 1.1) * weight,
        }
    elif is_marked:
        style |= {"marker": ".", "markersize": (4 if look.is_thin else 7) * weight}
    return style


def _keys_by_line(looks: Looks, drawn: pd.DataFrame, weight: float, is_marked: bool) -> list[Key]:
    """With one dataset in a panel, each line gets a key that looks just like it. Findings come before controls."""
    keys: list[Key] = []
    for name in sorted(looks.series_names, key=lambda name: looks.series(name).control):
        pathways = drawn.loc[drawn["series"] == name, "pathway"].unique()
        by_pathway = {pathway: looks.of(looks.datasets[0], name, pathway) for pathway in pathways}
        if keys and any(look.marker is not None for look in by_pathway.values()):
            # The earlier keys show the pathways, and a hook's long name is given only once.
            style = _style(looks.of(looks.datasets[0], name, EVERYONE), weight, is_marked)
            keys.append(Key(looks.label(name, EVERYONE), [look.colour for look in by_pathway.values()], style))
            continue
        for pathway, look in by_pathway.items():
            keys.append(Key(looks.label(name, pathway), [look.colour], _style(look, weight, is_marked)))
    return [key for key in keys if key.label]


def _keys_by_part(looks: Looks, drawn: pd.DataFrame, weight: float, is_marked: bool) -> list[Key]:
    """With several datasets in a panel, there is a key for each colour, for each pathway and for each series."""
    titles = dataset_titles(looks.datasets)
    keys = []
    for dataset in drawn["dataset"].unique():
        colour = looks.of(dataset, looks.series_names[0], EVERYONE).colour
        keys.append(Key(titles[dataset], [colour], {"linewidth": 6 * weight}))
    for pathway, dashes in PATHWAY_DASHES.items():
        if (drawn["pathway"] == pathway).any():
            keys.append(Key(pathway, [NEUTRAL], _style(Look(NEUTRAL, dashes, is_thin=False), weight, is_marked)))
    for name in looks.series_names:
        look = looks.of(looks.datasets[0], name, EVERYONE)
        of_series = drawn[drawn["series"] == name]
        if look.is_thin:
            # A control has its dataset's colour, so each of its lines gets a key in those colours.
            for pathway in of_series["pathway"].unique():
                datasets = of_series.loc[of_series["pathway"] == pathway, "dataset"].unique()
                own_looks = [looks.of(dataset, name, pathway) for dataset in datasets]
                style = _style(own_looks[0], weight, is_marked=False, is_faint=True)
                keys.append(Key(looks.label(name, pathway), [each.colour for each in own_looks], style))
        elif len(of_series) and (look.marker is not None or (of_series["pathway"] == EVERYONE).any()):
            # The one series that is split and drawn plainly needs no key beyond those of the pathways.
            keys.append(Key(looks.label(name, EVERYONE), [NEUTRAL], _style(look, weight, is_marked)))
    return [key for key in keys if key.label]


def _set_up_axes(chart: Chart, sheet: Sheet, ax: Axes, points: pd.DataFrame) -> None:
    """Give a panel its limits, ticks and reference line. A panel without values says why it is empty."""
    if chart._has_whole_steps:
        ax.set_xlim(points[chart.x].min() - 0.5, points[chart.x].max() + 0.5)
        most_ticks: Any = 10 if sheet.is_our_screen_figure else "auto"
        ax.xaxis.set_major_locator(MaxNLocator(most_ticks, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        measured = np.unique(points[chart.x])
        is_evenly_spaced = len(set(np.diff(measured))) <= 1
        if len(measured) <= _MOST_TICKED_LAYERS and is_evenly_spaced:
            ax.set_xticks(measured)
    add_gridlines(ax)
    if chart.reference is not None:
        ax.axhline(chart.reference, color=LEVEL, linewidth=1.0, zorder=1)
    if chart.y_limits:
        ax.set_ylim(*chart.y_limits)
    say_if_empty(sheet, ax, points)
    if chart.log_scale and points["value"].notna().any():
        _use_log_scale(ax)


def say_if_empty(sheet: Sheet, ax: Axes, points: pd.DataFrame) -> None:
    message = empty_panel_message(points)
    if message:
        sheet.write(ax, ax.text(0.5, 0.5, "", transform=ax.transAxes, ha="center", color="#666666"), message)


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
