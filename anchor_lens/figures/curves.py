"""The figure of any measure in `curves`, drawn as its chart describes: lines, a dot for each head, or a heat map."""

from collections.abc import Callable

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from anchor_lens.display import printable
from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.lines import draw_lines
from anchor_lens.figures.panels import COLOURS, RC, Source, UserAxes, add_legend, panels, parts_of, plain, points_of
from anchor_lens.results.charts import BUILT_IN_CHARTS, Chart, Series, chart_of
from anchor_lens.results.tables import concatenate


def chart(source: Source, measure: str, *, controls: bool = True, axes: UserAxes = None) -> Figure:
    """Draw any measure, also that of your own experiment, as the experiment described it.

    Args:
        source: A result or a loaded run, or a list of them to draw together.
        measure: Its name in the `curves` table. An experiment's measure has the name of its function.
        controls: Whether to draw the thin lines of the controls.
        axes: Your own matplotlib axes, one for each panel.

    Returns:
        A matplotlib figure with a panel for each model, or for each model and dataset.
    """
    parts = parts_of(source)
    points, described = points_of(parts, measure), chart_of(measure, concatenate(part.charts for part in parts))
    if missing := {described.x, *(("head", "patched_layer") if described.kind == "heads" else ())} - set(points):
        raise AnchorLensError(f"The chart of {measure} needs a column {missing.pop()!r}, which its curves lack.")
    if not controls:
        points = points[~points["series"].isin([name for name, own in described.series.items() if own.control])]
    with matplotlib.rc_context(RC):
        return {"lines": draw_lines, "heads": _draw_heads, "heat": _draw_heat}[described.kind](described, points, axes)


def figure_of(measure: str, caption: str | None = None, optional_controls: bool = True) -> Callable[..., Figure]:
    """`chart` for one measure, as a function with that measure's name."""

    def with_choice(source: Source, *, controls: bool = True, axes: UserAxes = None) -> Figure:
        return chart(source, measure, controls=controls, axes=axes)

    def whole(source: Source, *, axes: UserAxes = None) -> Figure:
        return chart(source, measure, axes=axes)

    draw: Callable[..., Figure] = with_choice if optional_controls else whole
    absent = ("measure:", *(() if optional_controls else ("controls:",)))
    usage = [line for line in (chart.__doc__ or "").splitlines()[1:] if not line.strip().startswith(absent)]
    draw.__doc__ = "\n".join([caption or BUILT_IN_CHARTS[measure].caption, *usage])
    draw.__name__ = draw.__qualname__ = measure
    draw.__module__ = __package__
    return draw


def _draw_heads(chart: Chart, points: pd.DataFrame, axes: UserAxes) -> Figure:
    figure, filled = panels(points, True, axes, chart.probe_role, stretch=2.2)
    for ax, own in filled:
        layers, n_heads = sorted(set(own["patched_layer"])), int(own["head"].max()) + 1
        own = own.assign(place=np.searchsorted(layers, own["patched_layer"]) * (n_heads + 2) + own["head"])
        handles = []
        for number, (name, dots) in enumerate(own.groupby("series", sort=False)):
            series, colour = chart.series.get(str(name), Series(str(name))), COLOURS[number % len(COLOURS)]
            ax.vlines(dots["place"], dots["low"], dots["high"], color=colour, alpha=0.4)
            handles.append(
                (series.label, ax.scatter(dots["place"], dots["value"], 12, colour, marker="ox"[series.control]))
            )
        ticked = dots[dots["head"] % max(1, n_heads // 7) == 0]
        ax.set_xticks(ticked["place"], ticked["head"].astype(int).astype(str), fontsize=7)
        centres = np.arange(len(layers)) * (n_heads + 2) + (n_heads - 1) / 2 + 0.01
        ax.set_xticks(centres, [f"\nLayer {layer:.0f}" for layer in layers], minor=True)
        ax.tick_params(axis="x", which="minor", length=0, pad=8)
        ax.axhline(0, color="#999999", linewidth=0.7, zorder=1)
        ax.set(xlabel=plain(chart.x_label), ylabel=plain(chart.label))
    add_legend(figure, filled[-1][0], handles, own_figure=axes is None)
    return figure


def _draw_heat(chart: Chart, points: pd.DataFrame, axes: UserAxes) -> Figure:
    height = max(2.1, 0.2 * points["series"].nunique())
    figure, filled = panels(points, True, axes, "", stretch=1.6, share_y=False, height=height)
    reach = np.nan_to_num(points["value"].abs().max()) or 1.0
    colours = matplotlib.colormaps["RdBu"].with_extremes(bad="#BBBBBB")
    for ax, own in filled:
        rows = own["series"] + np.where(own["pathway"] == "all", "", ", " + own["pathway"])
        cells = own.assign(row=rows).pivot(index="row", columns=chart.x, values="value").reindex(rows.unique())
        image = ax.imshow(cells, colours, vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
        ax.set_yticks(range(len(cells)), [plain(printable(row).replace("\n", "\\n")) for row in cells.index])
        places = MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(0, cells.shape[1])
        ticks = [int(place) for place in places if 0 <= place < cells.shape[1]]
        ax.set_xticks(ticks, [f"{cells.columns[tick]:g}" for tick in ticks])
        ax.set_xlabel(plain(chart.x_label))
        figure.colorbar(image, ax=ax, label=plain(chart.label))
    return figure
