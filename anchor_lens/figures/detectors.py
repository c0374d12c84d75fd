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
    table_of,
)
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Width, size_of
from anchor_lens.figures.wrapping import text_height, text_width, wrap
from anchor_lens.results.charts import DASHES
from anchor_lens.results.wording import dataset_titles, model_titles

_COLOUR_OF_KIND = {
    "ours": COLOURS[1],
    "published": COLOURS[0],
    "ablation": COLOURS[5],
    "baseline": NEUTRAL,
    "control": "#999999",
}
_COVERAGE_DASHES = {
    "combined": "solid",
    "probe": "solid",
    "mixture": "dashed",
    "min_probability": "dash-dotted",
    "shuffled": "dotted",
}
"""The detectors that get a line in the panel of accuracy by coverage, with their dashes."""

_TOKEN_METHODS = {
    "detector": "Our detector",
    "token_probe": "Token probe",
    "lookback": "Lookback ratio",
    "overlap": "Overlap",
    "passage_gain": "Passage's gain",
    "probability": "Token probability",
    "surface": "Position, length",
    "writer": "Writer",
    "shuffled": "Shuffled labels",
}

# The two arrangements of a model and dataset's four panels, as `Shape.block` takes them.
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
    names = model_titles(table["model"].unique())
    titles = dataset_titles(table["dataset"].unique())

    size = size_of(width)
    in_a_row = size.inches is None or size.inches >= _LEAST_ROW_INCHES
    most_detectors = max(len(detectors) for _, detectors in cells)
    least_height = (most_detectors + 0.2) * text_height("", FontProperties(size=size.small_type))
    shape = Shape(stretch=0.75, screen_height=3.1, lowest=least_height, block=_IN_A_ROW if in_a_row else _IN_A_COLUMN)

    with drawing("detection", 4 * len(cells), axes, size, shape) as sheet:
        diamond = {"marker": "D", "markerfacecolor": "none", "markersize": 4 * size.weight, "linestyle": ""}
        sheet.keys = _keys_of_kinds(table)
        if table["auc_within_relation"].notna().any():
            sheet.keys.append(Key("AUC within relation", [NEUTRAL], diamond))
        coverage_keys: list[Key] = []
        for number, ((model, dataset), detectors) in enumerate(cells):
            overall, gain, calibration, coverage = sheet.axes[4 * number : 4 * number + 4]
            _draw_rows(sheet, detectors, overall, gain, calibration, name_twice=not in_a_row and axes is None)
            if sheet.is_our_screen_figure:
                sheet.title(overall, f"{names[str(model)]}\non {titles[str(dataset)]}", fontsize=9)
            else:
                # The panel is narrow, so its title also takes the room above the detectors' names.
                sheet.title(overall, f"{names[str(model)]} on {titles[str(dataset)]}", x=1, horizontalalignment="right")
            if not curves.empty:
                cell_curves = curves[(curves["model"] == model) & (curves["dataset"] == dataset)]
                coverage_keys = _draw_coverage(sheet, coverage, cell_curves, detectors)
        sheet.keys += coverage_keys
    return sheet.figure


def token_detection(source: Source, *, axes: UserAxes = None, width: Width = None) -> Figure:
    """Draw the comparison of detectors of wrong parts.

    Args:
        source: What `al.analyses.token_detection` returned, or a run with that experiment, or a list of those.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with each method's AUC, in a panel for tokens, for segments and for whole answers.
    """
    table = table_of(source, "token_detection", ["level", "method"])
    panels = list(table.groupby(["model", "dataset", "level"], sort=False))
    names = model_titles(table["model"].unique())
    titles = dataset_titles(table["dataset"].unique())
    size = size_of(width)
    row_height = 1.3 * text_height("", FontProperties(size=size.small_type))
    shape = Shape(narrowest=2.2, lowest=table["method"].nunique() * row_height)

    with drawing("token_detection", len(panels), axes, size, shape) as sheet:
        diamond = {"marker": "D", "markerfacecolor": "none", "markersize": 4 * size.weight, "linestyle": ""}
        sheet.keys = _keys_of_kinds(table)
        if "auc_within_writer" in table:
            sheet.keys.append(Key("Within a writer", [NEUTRAL], diamond))
        for ax, ((model, dataset, level), methods) in zip(sheet.axes, panels, strict=True):
            places = -np.arange(len(methods))
            colours = methods["kind"].map(_COLOUR_OF_KIND).tolist()
            _draw_dots(ax, methods, "auc", colours, size.weight, level=0.5)
            if "auc_within_writer" in methods:
                _draw_diamonds(ax, methods["auc_within_writer"], colours, size.weight)
            ax.set_ylim(places[-1] - 0.6, 0.6)
            ax.set_xlim(min(0.45, table["auc_low"].min() - 0.02), 1.0)
            # Panels side by side share the methods' names, unless a run lacks some method.
            place = ax.get_subplotspec() if axes is None else None
            shows_names = place is None or place.is_first_col() or len(table) < len(panels) * table["method"].nunique()
            labels = [_TOKEN_METHODS[name] for name in methods["method"]]
            ax.set_yticks(places, labels if shows_names else [], fontsize=size.small_type)
            add_gridlines(ax)
            sheet.title(ax, f"{str(level).capitalize()} of {titles[str(dataset)]}\nread by {names[str(model)]}")
            sheet.label(ax, "Held-out AUC")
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
    panels = list(table.groupby(["model", "method"], sort=False))
    names = model_titles(table["model"].unique())
    titles = dataset_titles(table["dataset"].unique())
    size = size_of(width)

    datasets = list(table["dataset"].unique())
    font = FontProperties(size=size.rc["font.size"])
    label_inches = 1.2 if size.for_paper else 1.6
    # Long names would not fit below the columns, which then take their rows' numbers.
    is_numbered = max(text_width(titles[name], font) for name in datasets) > 0.7 * label_inches
    column_style: dict[str, Any] = {}
    if is_numbered:
        column_labels = {name: f"({number})" for number, name in enumerate(datasets, 1)}
        row_labels = {name: wrap(f"{titles[name]} {column_labels[name]}", label_inches, font) for name in datasets}
    else:
        column_labels = titles
        row_labels = column_labels
        column_style = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}

    labels_width = max(text_width(label, font) for label in row_labels.values())
    narrowest = labels_width + 0.4 + len(datasets) * 1.25 * text_width("0.00", font)
    row_height = 0.06 + max(text_height(label, font) for label in row_labels.values())
    shape = Shape(stretch=max(1.1, narrowest / 3.5), narrowest=narrowest, lowest=len(datasets) * row_height)

    with drawing("transfer", len(panels), axes, size, shape) as sheet:
        for ax, ((model, method), aucs) in zip(sheet.axes, panels, strict=True):
            order = aucs["dataset"].unique()
            matrix = aucs.pivot(index="trained_on", columns="dataset", values="auc").reindex(index=order, columns=order)
            ax.imshow(matrix, cmap="Blues", vmin=0.5, vmax=1, aspect="auto")
            for (row, column), value in np.ndenumerate(matrix.to_numpy()):
                text = "–" if np.isnan(value) else f"{value:.2f}"
                colour = "white" if value > 0.8 else "black"
                ax.text(column, row, text, ha="center", va="center", color=colour)
            ax.set_xticks(range(len(order)), [plain(column_labels[name]) for name in order], **column_style)
            ax.set_yticks(range(len(order)), [plain(row_labels[name]) for name in order])
            sheet.label(ax, "Tested on", "Trained on")
            sheet.title(ax, f"{names[str(model)]}\nAUC of {method}")
    return sheet.figure


def _keys_of_kinds(table: pd.DataFrame) -> list[Key]:
    drawn = set(table.dropna(subset="auc")["kind"])
    dot = {"marker": "o", "linestyle": ""}
    return [Key(kind.capitalize(), [colour], dot) for kind, colour in _COLOUR_OF_KIND.items() if kind in drawn]


def _draw_rows(
    sheet: Sheet, detectors: pd.DataFrame, overall: Axes, gain: Axes, calibration: Axes, name_twice: bool
) -> None:
    """Draw the three panels that have a row for each detector: its AUC, its gain and its calibration error.

    The first panel names the detectors. With `name_twice` the calibration panel does too, for an arrangement in
    which it lies below the others.
    """
    places = -np.arange(len(detectors))
    colours = detectors["kind"].map(_COLOUR_OF_KIND).tolist()
    weight = sheet.size.weight
    _draw_dots(overall, detectors, "auc", colours, weight, level=0.5)
    _draw_diamonds(overall, detectors["auc_within_relation"], colours, weight)
    # The control is so far behind that it would squeeze the others together.
    _draw_dots(gain, detectors.mask(detectors["kind"] == "control"), "difference", colours, weight, level=0.0)
    calibration.barh(places, detectors["calibration_error"], 0.6, color=colours)

    methods = zip(detectors["method"], detectors["passes"], strict=True)
    row_labels = [plain(f"{method} ({passes})") for method, passes in methods]
    for ax, label in {overall: "AUC", gain: "AUC less the plain probe's", calibration: "Calibration error"}.items():
        shows_names = ax is overall or (ax is calibration and name_twice)
        ax.set_ylim(places[-1] - 0.6, 0.6)
        ax.set_yticks(places, row_labels if shows_names else [], fontsize=sheet.size.small_type)
        sheet.label(ax, label, "Detector (forward passes)" if shows_names else None)
        add_gridlines(ax)


def _draw_dots(ax: Axes, detectors: pd.DataFrame, column: str, colours: list[str], weight: float, level: float) -> None:
    """Draw each detector's value in `column` with its interval, and a reference line at `level`."""
    places = -np.arange(len(detectors))
    ax.hlines(places, detectors[f"{column}_low"], detectors[f"{column}_high"], colours, linewidth=1.2 * weight)
    ax.scatter(detectors[column], places, 16 * weight**2, colours, zorder=3)
    ax.axvline(level, color="#999999", linewidth=0.7, zorder=1)


def _draw_diamonds(ax: Axes, values: "pd.Series", colours: list[str], weight: float) -> None:
    places = -np.arange(len(values))
    ax.scatter(values, places, 16 * weight**2, "none", marker="D", edgecolors=colours, linewidths=0.7 * weight)


def _draw_coverage(sheet: Sheet, ax: Axes, curves: pd.DataFrame, detectors: pd.DataFrame) -> list[Key]:
    """Draw accuracy against the share of answers that a detector keeps, and return the legend's keys."""
    kinds = dict(zip(detectors["method"], detectors["kind"], strict=True))
    keys = []
    for method, dashes in _COVERAGE_DASHES.items():
        curve = curves[curves["method"] == method]
        colour = _COLOUR_OF_KIND[kinds[method]]
        ax.plot(curve["coverage"], curve["accuracy"], color=colour, linestyle=DASHES[dashes], label=method)
        keys.append(Key(method, [colour], {"linestyle": DASHES[dashes]}))
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    sheet.label(ax, "Share of answers kept", "Their accuracy")
    add_gridlines(ax)
    return keys
