"""The figure of any measure in `curves`, drawn as its chart describes: lines, a dot for each head, or a heat map."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator

from anchor_lens.display import printable
from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.lines import draw_lines
from anchor_lens.figures.panels import COLOURS, Source, UserAxes, parts_of, plain, points_of, titled_panels
from anchor_lens.figures.sheet import Key, Sheet, drawing, set_paper_type
from anchor_lens.figures.sizes import Shape, Size, Width, size_of
from anchor_lens.figures.wrapping import text_height, text_width, wrap
from anchor_lens.results.charts import BUILT_IN_CHARTS, Chart, Series, chart_of
from anchor_lens.results.frames import concatenate


def chart(source: Source, measure: str, *, controls: bool = True, axes: UserAxes = None, width: Width = None) -> Figure:
    """Draw any measure, also that of your own experiment, as the experiment described it.

    Args:
        source: A result or a loaded run, or a list of them to draw together.
        measure: Its name in the `curves` table. An experiment's measure has the name of its function.
        controls: Whether to draw the thin lines of the controls.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A matplotlib figure with a panel for each model, or for each model and dataset.
    """
    parts = parts_of(source)
    points = points_of(parts, measure)
    described = chart_of(measure, concatenate(part.charts for part in parts))
    missing = {described.x, *(("head", "patched_layer") if described.kind == "heads" else ())} - set(points)
    if missing:
        raise AnchorLensError(f"The chart of {measure} needs a column {missing.pop()!r}, which its curves lack.")
    if not controls:
        points = points[~points["series"].isin([name for name, own in described.series.items() if own.control])]
    draw = {"lines": draw_lines, "heads": _draw_heads, "heat": _draw_heat}[described.kind]
    return draw(measure, described, points, axes, size_of(width))


def figure_of(measure: str, caption: str | None = None, optional_controls: bool = True) -> Callable[..., Figure]:
    """`chart` for one measure, as a function with that measure's name."""

    def with_choice(source: Source, *, controls: bool = True, axes: UserAxes = None, width: Width = None) -> Figure:
        return chart(source, measure, controls=controls, axes=axes, width=width)

    def whole(source: Source, *, axes: UserAxes = None, width: Width = None) -> Figure:
        return chart(source, measure, axes=axes, width=width)

    draw: Callable[..., Figure] = with_choice if optional_controls else whole
    absent = ("measure:", *(() if optional_controls else ("controls:",)))
    usage = [line for line in (chart.__doc__ or "").splitlines()[1:] if not line.strip().startswith(absent)]
    draw.__doc__ = "\n".join([caption or BUILT_IN_CHARTS[measure].caption, *usage])
    draw.__name__ = draw.__qualname__ = measure
    draw.__module__ = __package__
    return draw


def _draw_heads(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    panels = titled_panels(points, True, chart.probe_role)
    names = list(points["series"].unique())
    series = {name: chart.series.get(name, Series(name)) for name in names}
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(names)}
    dot = {"linestyle": "", "markersize": 3.5 * size.weight, "markeredgewidth": 1.3 * size.weight}
    styles: dict[Any, dict[str, Any]] = {name: dot | {"marker": "ox"[own.control]} for name, own in series.items()}
    with drawing(measure, len(panels), axes, size, Shape(stretch=2.2, narrowest=3.3, share_y=True)) as sheet:
        for ax, (title, own) in zip(sheet.axes, panels, strict=True):
            layers = sorted(set(own["patched_layer"].astype(float)))
            n_heads = int(own["head"].max()) + 1
            own = own.assign(place=np.searchsorted(layers, own["patched_layer"]) * (n_heads + 2) + own["head"])
            for name, dots in own.groupby("series", sort=False):
                ax.vlines(dots["place"], dots["low"], dots["high"], color=colours[name], alpha=0.4)
                ax.plot(dots["place"], dots["value"], color=colours[name], **styles[name])
            ax.axhline(0, color="#999999", linewidth=0.7, zorder=1)
            sheet.title(ax, title)
            in_words = _tick_heads(sheet, ax, layers, n_heads)
            sheet.label(ax, chart.x_label if in_words else f"{chart.x_label}, by layer", chart.label)
        sheet.keys = [Key(own.label, [colours[name]], styles[name]) for name, own in series.items() if own.label]
    return sheet.figure


def _tick_heads(sheet: Sheet, ax: Axes, layers: list[float], n_heads: int) -> bool:
    """Number as many heads as fit, above their layer. Returns whether there was room for the word "Layer"."""
    starts = np.arange(len(layers)) * (n_heads + 2)
    font = ax.xaxis.get_minor_ticks(1)[0].label1.get_fontproperties()
    per_layer = 0.8 * sheet.panel_width(ax) / len(layers)
    in_words = text_width(f"Layer {layers[-1]:.0f} ", font) < per_layer
    step = max(n_heads // 7, math.ceil(0.16 * (n_heads + 2) / per_layer))
    heads = range(0, n_heads + 3 - step, step)[: n_heads * in_words]
    ticks = {start + head: str(head) for start in starts for head in heads if head < n_heads}
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize=7)
    every = 1 if in_words else math.ceil(1.4 * text_width(f"{layers[-1]:.0f}", font) / per_layer)
    names = [f"Layer {layer:.0f}" if in_words else f"{layer:.0f}" for layer in layers]
    ax.set_xticks((starts + (n_heads - 1) / 2 + 0.01)[::every], names[::every], minor=True)
    ax.tick_params(
        axis="x",
        which="minor",
        length=0 if in_words else 2.5,
        pad=(14 if sheet.size.for_paper else 19) if in_words else 2,
    )
    ax.xaxis.remove_overlapping_locs = False
    return in_words


def _draw_heat(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    points = points.assign(row=points["series"] + np.where(points["pathway"] == "all", "", ", " + points["pathway"]))
    panels = titled_panels(points, True, "")
    font = FontProperties(size=size.rc["font.size"])
    room = 1.1 if size.for_paper else 2.2
    names = {row: wrap(printable(row).replace("\n", "\\n"), room, font) for row in points["row"].unique()}
    rows = max(own["row"].nunique() for _, own in panels)
    lowest = rows * max(text_height(name, font) for name in names.values())
    shape = Shape(stretch=1.6, screen_height=max(2.1, 0.2 * rows), narrowest=3.3, lowest=lowest)
    reach = np.nan_to_num(points["value"].abs().max()) or 1.0
    colours = matplotlib.colormaps["RdBu"].with_extremes(bad="#BBBBBB")
    with drawing(measure, len(panels), axes, size, shape) as sheet:
        for ax, (title, own) in zip(sheet.axes, panels, strict=True):
            cells = own.pivot(index="row", columns=chart.x, values="value").reindex(own["row"].unique())
            image = ax.imshow(cells, colours, vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
            ax.set_yticks(range(len(cells)), [plain(names[row]) for row in cells.index])
            places = MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(0, cells.shape[1])
            ticks = [int(place) for place in places if 0 <= place < cells.shape[1]]
            ax.set_xticks(ticks, [f"{cells.columns[tick]:g}" for tick in ticks])
            sheet.title(ax, title)
            sheet.label(ax, chart.x_label)
            slim: dict[str, Any] = {"pad": 0.03, "aspect": max(20, 12 * lowest)} if size.for_paper else {}
            scale = ax.figure.colorbar(image, ax=ax, **slim).ax
            if size.for_paper:
                set_paper_type(scale, size)
            sheet.write(ax, scale.yaxis.label, chart.label)
    return sheet.figure
