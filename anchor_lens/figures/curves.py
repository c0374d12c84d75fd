"""The figure of any measure in `curves`, drawn as its chart describes: lines, a dot for each head, or a heat map."""

import math
from collections.abc import Callable
from dataclasses import replace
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
from anchor_lens.figures.lines import draw_lines, say_if_empty
from anchor_lens.figures.panels import COLOURS, GREY, Source, UserAxes, parts_of, plain, points_of, titled_panels
from anchor_lens.figures.sheet import Key, Sheet, drawing, set_paper_type
from anchor_lens.figures.sizes import Shape, Size, Width, size_of
from anchor_lens.figures.wrapping import text_height, text_width, wrap
from anchor_lens.results.charts import BUILT_IN_CHARTS, Chart, Series, chart_of
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results

_GAP_BETWEEN_LAYERS = 2
"""In a chart of heads, how many empty places separate one layer's heads from the next layer's."""


def chart(
    source: Source,
    measure: str,
    *,
    controls: bool = True,
    by_dataset: bool = False,
    axes: UserAxes = None,
    width: Width = None,
) -> Figure:
    """Draw any measure, also that of your own experiment, as the experiment described it.

    Args:
        source: A result or a loaded run, or a list of them to draw together.
        measure: Its name in the `curves` table. An experiment's measure has the name of its function.
        controls: Whether to draw the thin lines of the controls.
        by_dataset: Whether each dataset gets panels of its own. By default some figures, such as `delta_p`, draw all
            of a model's datasets in one panel.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A matplotlib figure with a panel for each model, or for each model and dataset.
    """
    parts = parts_of(source)
    points = points_of(parts, measure)
    description = chart_of(measure, concatenate(part.charts for part in parts), points["series"])
    if by_dataset:
        description = replace(description, by_dataset=True)

    if measure in ("patching_map", "patching_curves"):  # the only measures whose unit the caller chooses
        _refuse_mixed_metrics(parts, measure)

    needed_columns = {description.x}
    if description.kind == "heads":
        needed_columns |= {"head", "patched_layer"}
    missing = needed_columns - set(points)
    if missing:
        raise AnchorLensError(f"The chart of {measure} needs a column {missing.pop()!r}, which its curves lack.")

    if not controls:
        control_names = [name for name, series in description.series.items() if series._is_thin]
        points = points[~points["series"].isin(control_names)]
    draw = {"lines": draw_lines, "heads": _draw_heads, "heat": _draw_heat}[description.kind]
    return draw(measure, description, points, axes, size_of(width))


def _refuse_mixed_metrics(parts: list[Results], measure: str) -> None:
    described = [part.charts for part in parts if measure in set(part.charts.get("measure", ()))]
    labels = sorted({chart_of(measure, charts, ()).label for charts in described})
    if len(labels) > 1:
        raise AnchorLensError(f"These maps have different metrics ({'; '.join(labels)}), so draw each by itself.")


def figure_of(measure: str, caption: str | None = None, optional_controls: bool = True) -> Callable[..., Figure]:
    """Make a public function, such as `al.figures.delta_p`, that calls `chart` for one measure.

    The function takes the argument `controls` only if `optional_controls` is true.
    """

    def with_choice(
        source: Source, *, controls: bool = True, by_dataset: bool = False, axes: UserAxes = None, width: Width = None
    ) -> Figure:
        return chart(source, measure, controls=controls, by_dataset=by_dataset, axes=axes, width=width)

    def always_with_controls(
        source: Source, *, by_dataset: bool = False, axes: UserAxes = None, width: Width = None
    ) -> Figure:
        return chart(source, measure, by_dataset=by_dataset, axes=axes, width=width)

    draw: Callable[..., Figure] = with_choice if optional_controls else always_with_controls

    # The docstring is that of `chart`, with the caption as its first line and without the arguments that `draw` lacks.
    absent_arguments = ("measure:",) if optional_controls else ("measure:", "controls:")
    chart_usage = (chart.__doc__ or "").splitlines()[1:]
    usage = [line for line in chart_usage if not line.strip().startswith(absent_arguments)]
    draw.__doc__ = "\n".join([caption or BUILT_IN_CHARTS[measure].caption, *usage])
    draw.__name__ = measure
    draw.__qualname__ = measure
    draw.__module__ = __package__
    return draw


def _draw_heads(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    """Draw a dot and an interval for each attention head. The heads lie side by side, layer after layer."""
    panels = titled_panels(points, by_dataset=True, probe_role=chart.probe_role, remark=chart.remark)
    colours: dict[Any, str] = {}
    styles: dict[Any, dict[str, Any]] = {}
    keys = []
    for number, name in enumerate(points["series"].unique()):
        series = chart.series.get(name, Series(name))
        colours[name] = GREY if series.control else COLOURS[number % len(COLOURS)]
        styles[name] = {
            "linestyle": "",
            "markersize": 3.5 * size.weight,
            "markeredgewidth": 1.3 * size.weight,
            "marker": "x" if series.control else "o",
        }
        if series.label and points.loc[points["series"] == name, "value"].notna().any():
            keys.append(Key(series.label, [colours[name]], styles[name]))

    with drawing(measure, len(panels), axes, size, Shape(stretch=2.2, narrowest=3.3, share_y=True)) as sheet:
        for ax, (title, panel_points) in zip(sheet.axes, panels, strict=True):
            layers = sorted(set(panel_points["patched_layer"].astype(float)))
            n_heads = int(panel_points["head"].max()) + 1
            layer_starts = np.searchsorted(layers, panel_points["patched_layer"]) * (n_heads + _GAP_BETWEEN_LAYERS)
            placed = panel_points.assign(place=layer_starts + panel_points["head"])
            for name, dots in placed.groupby("series", sort=False):
                ax.vlines(dots["place"], dots["low"], dots["high"], color=colours[name], alpha=0.4)
                ax.plot(dots["place"], dots["value"], color=colours[name], **styles[name])
            ax.axhline(0, color="#999999", linewidth=0.7, zorder=1)
            say_if_empty(sheet, ax, panel_points)
            sheet.title(ax, title)
            ticks_say_layer = _tick_heads(sheet, ax, layers, n_heads)
            sheet.label(ax, chart.x_label if ticks_say_layer else f"{chart.x_label}, by layer", chart.label)
        sheet.keys = keys
    return sheet.figure


def _tick_heads(sheet: Sheet, ax: Axes, layers: list[float], n_heads: int) -> bool:
    """Label the horizontal axis of a chart of heads, and return whether there was room for the word "Layer".

    Where there is room, major ticks number some of the heads, and minor ticks below them say "Layer 3". Otherwise
    there are only minor ticks, with the numbers of as many layers as fit.
    """
    places_per_layer = n_heads + _GAP_BETWEEN_LAYERS
    layer_starts = np.arange(len(layers)) * places_per_layer
    # The small shift keeps a layer's tick off the tick of its middle head.
    layer_centres = layer_starts + (n_heads - 1) / 2 + 0.01
    font = ax.xaxis.get_minor_ticks(1)[0].label1.get_fontproperties()
    inches_per_layer = 0.8 * sheet.panel_width(ax) / len(layers)
    has_room = text_width(f"Layer {layers[-1]:.0f} ", font) < inches_per_layer

    if has_room:
        # A head's number needs 0.16 inches. The last one stays a whole step away from the next layer's head 0.
        step = max(n_heads // 7, math.ceil(0.16 * places_per_layer / inches_per_layer))
        heads = [head for head in range(0, n_heads, step) if head + step <= places_per_layer]
        head_ticks = {start + head: str(head) for start in layer_starts for head in heads}
        ax.set_xticks(list(head_ticks), list(head_ticks.values()), fontsize=7)
        ax.set_xticks(layer_centres, [f"Layer {layer:.0f}" for layer in layers], minor=True)
        ax.tick_params(axis="x", which="minor", length=0, pad=14 if sheet.size.for_paper else 19)
    else:
        step = math.ceil(1.4 * text_width(f"{layers[-1]:.0f}", font) / inches_per_layer)
        ax.set_xticks([], [], fontsize=7)
        ax.set_xticks(layer_centres[::step], [f"{layer:.0f}" for layer in layers[::step]], minor=True)
        ax.tick_params(axis="x", which="minor", length=2.5, pad=2)
    ax.xaxis.remove_overlapping_locs = False
    return has_room


def _draw_heat(measure: str, chart: Chart, points: pd.DataFrame, axes: UserAxes, size: Size) -> Figure:
    """Draw a heat map with a row for each series and pathway. All panels share a colour scale, centred on 0."""
    pathway_suffixes = np.where(points["pathway"] == "all", "", ", " + points["pathway"])
    points = points.assign(row=points["series"] + pathway_suffixes)
    panels = titled_panels(points, by_dataset=True, probe_role="", remark=chart.remark)

    font = FontProperties(size=size.rc["font.size"])
    label_inches = 1.1 if size.for_paper else 2.2
    row_labels = {row: wrap(_row_label(row), label_inches, font) for row in points["row"].unique()}
    n_rows = max(panel_points["row"].nunique() for _, panel_points in panels)
    least_height = n_rows * max(text_height(label, font) for label in row_labels.values())
    shape = Shape(stretch=1.6, screen_height=max(2.1, 0.2 * n_rows), narrowest=3.3, lowest=least_height)

    largest = np.nan_to_num(points["value"].abs().max()) or 1.0
    colours = matplotlib.colormaps["RdBu"].with_extremes(bad="#BBBBBB")
    with drawing(measure, len(panels), axes, size, shape) as sheet:
        for ax, (title, panel_points) in zip(sheet.axes, panels, strict=True):
            cells = panel_points.pivot(index="row", columns=chart.x, values="value")
            cells = cells.reindex(panel_points["row"].unique())  # `pivot` sorts the rows
            image = ax.imshow(cells, colours, vmin=-largest, vmax=largest, aspect="auto", interpolation="nearest")

            ax.set_yticks(range(len(cells)), [plain(row_labels[row]) for row in cells.index])
            places = MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(0, cells.shape[1])
            ticks = [int(place) for place in places if 0 <= place < cells.shape[1]]
            ax.set_xticks(ticks, [f"{cells.columns[tick]:g}" for tick in ticks])
            sheet.title(ax, title)
            sheet.label(ax, chart.x_label)

            if size.for_paper:
                colour_bar = ax.figure.colorbar(image, ax=ax, pad=0.03, aspect=max(20, 12 * least_height))
                set_paper_type(colour_bar.ax, size)
            else:
                colour_bar = ax.figure.colorbar(image, ax=ax)
            sheet.write(ax, colour_bar.ax.yaxis.label, chart.label)
    return sheet.figure


def _row_label(row: str) -> str:
    """Earlier releases stored the replacement character for a token that is only part of a letter."""
    return printable(row).replace("\n", "\\n").replace("\ufffd", "(part of a letter)")
