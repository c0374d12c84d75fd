"""The comparison of detectors, and their transfer between datasets."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from anchor_lens.figures.panels import (
    COLOURS,
    NEUTRAL,
    Source,
    UserAxes,
    add_gridlines,
    parts_of,
    plain,
    short_names,
    table_of,
)
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Width, size_of
from anchor_lens.figures.wrapping import text_height, text_width, wrap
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
_IN_A_ROW = ((0, 1, 2, 3),)
_IN_A_COLUMN = ((0, 1), (2, 2), (3, 3))
_LEAST_ROW_INCHES = 5.4


def detection(source: Source, *, axes: UserAxes = None, width: Width = None) -> Figure:
    """Draw the comparison of detectors.

    Args:
        source: What `al.analyses.detection` returned, or a run with that experiment, or a list of those.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with four panels for each model and dataset: AUC, its gain, calibration, and accuracy by coverage.
    """
    source = parts_of(source)
    table = table_of(source, "detection", ["method"])
    curves = table_of(source, "detection_coverage", ["method", "coverage"], required=False)
    cells = list(table.groupby(["model", "dataset"], sort=False))
    names = short_names(list(table["model"].unique()))
    size = size_of(width)
    in_a_row = size.inches is None or size.inches >= _LEAST_ROW_INCHES
    lowest = max(len(own) + 0.2 for _, own in cells) * text_height("", FontProperties(size=size.small_type))
    shape = Shape(stretch=0.75, screen_height=3.1, lowest=lowest, block=_IN_A_ROW if in_a_row else _IN_A_COLUMN)
    with drawing("detection", 4 * len(cells), axes, size, shape) as sheet:
        sheet.keys = [Key(kind.capitalize(), [own], {"marker": "o", "linestyle": ""}) for kind, own in _KINDS.items()]
        hollow = {"marker": "D", "markerfacecolor": "none", "markersize": 4 * size.weight, "linestyle": ""}
        sheet.keys.append(Key("AUC within relation", [NEUTRAL], hollow))
        lines: list[Key] = []
        for number, ((model, dataset), own) in enumerate(cells):
            overall, gain, calibration, coverage = sheet.axes[4 * number : 4 * number + 4]
            _compare(sheet, own, overall, gain, calibration, name_twice=not in_a_row and axes is None)
            if sheet.on_own_screen:
                sheet.title(overall, f"{names[str(model)]}\non {dataset}", fontsize=9)
            else:
                # The panel is narrow, so its title also takes the room above the detectors' names.
                sheet.title(overall, f"{names[str(model)]} on {dataset}", x=1, horizontalalignment="right")
            if not curves.empty:
                kept = curves[(curves["model"] == model) & (curves["dataset"] == dataset)]
                lines = _coverage(sheet, coverage, kept, own)
                if sheet.on_own_screen:
                    sheet.panel_keys[coverage] = lines
        if not sheet.on_own_screen:
            sheet.keys += lines
    return sheet.figure


def transfer(source: Source, *, axes: UserAxes = None, width: Width = None) -> Figure:
    """Draw the AUC of detectors that are fitted on one dataset and tested on another.

    Args:
        source: What `al.analyses.detection` returned for several datasets, or such a run, or a list of those.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with a matrix for each model and detector.
    """
    table = table_of(source, "transfer", ["trained_on", "method"])
    cells = list(table.groupby(["model", "method"], sort=False))
    names = short_names(list(table["model"].unique()))
    size = size_of(width)
    datasets = list(table["dataset"].unique())
    font = FontProperties(size=size.rc["font.size"])
    room = 1.2 if size.for_paper else 1.6
    rows = columns = {name: name for name in datasets}
    # Long names would not fit below the columns, which then take their rows' numbers.
    numbered = max(text_width(name, font) for name in datasets) > 0.7 * room
    if numbered:
        columns = {name: f"({number})" for number, name in enumerate(datasets, 1)}
        rows = {name: wrap(f"{name} {columns[name]}", room, font) for name in datasets}
    names_width = max(text_width(row, font) for row in rows.values())
    narrowest = names_width + 0.4 + len(datasets) * 1.25 * text_width("0.00", font)
    lowest = len(datasets) * (0.06 + max(text_height(row, font) for row in rows.values()))
    shape = Shape(stretch=max(1.1, narrowest / 3.5), narrowest=narrowest, lowest=lowest)
    with drawing("transfer", len(cells), axes, size, shape) as sheet:
        for ax, ((model, method), own) in zip(sheet.axes, cells, strict=True):
            order = own["dataset"].unique()
            matrix = own.pivot(index="trained_on", columns="dataset", values="auc").reindex(index=order, columns=order)
            ax.imshow(matrix, cmap="Blues", vmin=0.5, vmax=1, aspect="auto")
            for (row, column), value in np.ndenumerate(matrix.to_numpy()):
                text = "–" if np.isnan(value) else f"{value:.2f}"
                colour = "white" if value > 0.8 else "black"
                ax.text(column, row, text, ha="center", va="center", color=colour)
            slant: dict[str, Any] = {} if numbered else {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
            ax.set_xticks(range(len(order)), [plain(columns[name]) for name in order], **slant)
            ax.set_yticks(range(len(order)), [plain(rows[name]) for name in order])
            sheet.label(ax, "Tested on", "Trained on")
            sheet.title(ax, f"{names[str(model)]}\nAUC of {method}")
    return sheet.figure


def _compare(sheet: Sheet, own: pd.DataFrame, overall: Axes, gain: Axes, calibration: Axes, name_twice: bool) -> None:
    """The three panels with a row for each detector. `name_twice` is for a calibration that lies below the others."""
    places = -np.arange(len(own))
    colours = own["kind"].map(_KINDS).tolist()
    weight = sheet.size.weight
    _dots(overall, own, "auc", colours, weight, level=0.5)
    within = own["auc_within_relation"]
    overall.scatter(within, places, 16 * weight**2, "none", marker="D", edgecolors=colours, linewidths=0.7 * weight)
    # The control is so far behind that it would squeeze the others together.
    _dots(gain, own.mask(own["kind"] == "control"), "difference", colours, weight, level=0.0)
    calibration.barh(places, own["calibration_error"], 0.6, color=colours)
    methods = [plain(f"{method} ({passes})") for method, passes in zip(own["method"], own["passes"], strict=True)]
    for ax, label in {overall: "AUC", gain: "AUC less the plain probe's", calibration: "Calibration error"}.items():
        named = ax is overall or (ax is calibration and name_twice)
        ax.set_ylim(places[-1] - 0.6, 0.6)
        ax.set_yticks(places, methods if named else [], fontsize=sheet.size.small_type)
        sheet.label(ax, label, "Detector (forward passes)" if named else None)
        add_gridlines(ax)


def _dots(ax: Axes, own: pd.DataFrame, name: str, colours: list[str], weight: float, level: float) -> None:
    places = -np.arange(len(own))
    ax.hlines(places, own[f"{name}_low"], own[f"{name}_high"], colours, linewidth=1.2 * weight)
    ax.scatter(own[name], places, 16 * weight**2, colours, zorder=3)
    ax.axvline(level, color="#999999", linewidth=0.7, zorder=1)


def _coverage(sheet: Sheet, ax: Axes, curves: pd.DataFrame, table: pd.DataFrame) -> list[Key]:
    kinds = dict(zip(table["method"], table["kind"], strict=True))
    keys = []
    for method, dashes in _CURVES.items():
        own = curves[curves["method"] == method]
        colour = _KINDS[kinds[method]]
        ax.plot(own["coverage"], own["accuracy"], color=colour, linestyle=DASHES[dashes], label=method)
        keys.append(Key(method, [colour], {"linestyle": DASHES[dashes]}))
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    sheet.label(ax, "Share of answers kept", "Their accuracy")
    add_gridlines(ax)
    return keys
