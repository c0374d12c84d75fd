"""The comparison of detectors, and their transfer between datasets."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchor_lens.figures.panels import (
    COLOURS,
    NEUTRAL,
    RC,
    Source,
    UserAxes,
    add_gridlines,
    add_legend,
    grid,
    parts_of,
    plain,
    short_names,
    table_of,
)
from anchor_lens.results.charts import DASHES

_KINDS = {
    "ours": COLOURS[1],
    "published": COLOURS[0],
    "ablation": COLOURS[5],
    "baseline": NEUTRAL,
    "control": "#999999",
}
_CURVES = {
    "combined": "solid",
    "probe": "solid",
    "mixture": "dashed",
    "min_probability": "dash-dotted",
    "shuffled": "dotted",
}


def detection(source: Source, *, axes: UserAxes = None) -> Figure:
    """Draw the comparison of detectors.

    Args:
        source: What `al.analyses.detection` returned, or a run with that experiment, or a list of those.
        axes: Your own matplotlib axes, one for each panel.

    Returns:
        A figure with four panels for each model and dataset: AUC, its gain, calibration, and accuracy by coverage.
    """
    source = parts_of(source)
    table = table_of(source, "detection", ["method"])
    curves = table_of(source, "detection_coverage", ["method", "coverage"], required=False)
    cells, names = list(table.groupby(["model", "dataset"], sort=False)), short_names(list(table["model"].unique()))
    with matplotlib.rc_context(RC):
        figure, chosen = grid(4 * len(cells), axes, stretch=0.75, share_y=False, height=3.1)
        for number, ((model, dataset), own) in enumerate(cells):
            overall, gain, calibration, coverage = chosen[4 * number : 4 * number + 4]
            places, colours = -np.arange(len(own)), own["kind"].map(_KINDS).tolist()
            _dots(overall, own, "auc", places, colours, level=0.5)
            within = own["auc_within_relation"]
            overall.scatter(within, places, 16, "none", marker="D", edgecolors=colours, linewidths=0.7)
            # The control is so far behind that it would squeeze the others together.
            _dots(gain, own.mask(own["kind"] == "control"), "difference", places, colours, level=0.0)
            calibration.barh(places, own["calibration_error"], 0.6, color=colours)
            methods = [f"{method} ({passes})" for method, passes in zip(own["method"], own["passes"], strict=True)]
            labels = {overall: "AUC", gain: "AUC less the plain probe's", calibration: "Calibration error"}
            for ax, label in labels.items():
                ax.set(xlabel=label, ylim=(places[-1] - 0.6, 0.6))
                ax.set_yticks(places, methods if ax is overall else [], fontsize=8)
                add_gridlines(ax)
            overall.set_ylabel("Detector (forward passes)")
            overall.set_title(plain(f"{names[str(model)]}\non {dataset}"), fontsize=9)
            if not curves.empty:
                _coverage(coverage, curves[(curves["model"] == model) & (curves["dataset"] == dataset)], own)
        keys = [(kind.capitalize(), Line2D([], [], color=c, marker="o", linestyle="")) for kind, c in _KINDS.items()]
        hollow = Line2D([], [], color=NEUTRAL, marker="D", markerfacecolor="none", markersize=4, linestyle="")
        add_legend(figure, chosen[-2], [*keys, ("AUC within relation", hollow)], own_figure=axes is None)
    return figure


def transfer(source: Source, *, axes: UserAxes = None) -> Figure:
    """Draw the AUC of detectors that are fitted on one dataset and tested on another.

    Args:
        source: What `al.analyses.detection` returned for several datasets, or such a run, or a list of those.
        axes: Your own matplotlib axes, one for each panel.

    Returns:
        A figure with a matrix for each model and detector.
    """
    table = table_of(source, "transfer", ["trained_on", "method"])
    cells, names = list(table.groupby(["model", "method"], sort=False)), short_names(list(table["model"].unique()))
    with matplotlib.rc_context(RC):
        figure, chosen = grid(len(cells), axes, stretch=1.1, share_y=False)
        for ax, ((model, method), own) in zip(chosen, cells, strict=True):
            order = own["dataset"].unique()
            matrix = own.pivot(index="trained_on", columns="dataset", values="auc").reindex(index=order, columns=order)
            ax.imshow(matrix, cmap="Blues", vmin=0.5, vmax=1, aspect="auto")
            for (row, column), value in np.ndenumerate(matrix.to_numpy()):
                text, colour = "–" if np.isnan(value) else f"{value:.2f}", "white" if value > 0.8 else "black"
                ax.text(column, row, text, ha="center", va="center", color=colour)
            ax.set_xticks(range(len(order)), list(map(plain, order)), rotation=30, ha="right")
            ax.set_yticks(range(len(order)), list(map(plain, order)))
            ax.set(xlabel="Tested on", ylabel="Trained on", title=plain(f"{names[str(model)]}\nAUC of {method}"))
    return figure


def _dots(ax: Axes, own: pd.DataFrame, name: str, places: np.ndarray, colours: list[str], level: float) -> None:
    ax.hlines(places, own[f"{name}_low"], own[f"{name}_high"], colours, linewidth=1.2)
    ax.scatter(own[name], places, 16, colours, zorder=3)
    ax.axvline(level, color="#999999", linewidth=0.7, zorder=1)


def _coverage(ax: Axes, curves: pd.DataFrame, table: pd.DataFrame) -> None:
    kinds = dict(zip(table["method"], table["kind"], strict=True))
    for method, dashes in _CURVES.items():
        own = curves[curves["method"] == method]
        ax.plot(own["coverage"], own["accuracy"], color=_KINDS[kinds[method]], linestyle=DASHES[dashes], label=method)
    ax.set(xlabel="Share of answers kept", ylabel="Their accuracy", xlim=(0, 1), ylim=(0, 1.02))
    add_gridlines(ax)
    ax.legend(fontsize=7, handlelength=2)
