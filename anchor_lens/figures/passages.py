"""Whom answers followed when they had a passage, and the heads that copy from it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from anchor_lens.figures.panels import COLOURS, NEUTRAL, Source, UserAxes, plain, table_of, titled_panels
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Size, Width, size_of
from anchor_lens.figures.wrapping import text_height
from anchor_lens.results.passages import BOTH, EVERY_ANSWER, MEMORY, NEITHER, PASSAGE
from anchor_lens.thresholds import MIN_GROUP

_BARS = {
    PASSAGE: ("Followed the passage", COLOURS[1]),
    BOTH: ("Both", COLOURS[2]),
    MEMORY: ("Followed memory", COLOURS[0]),
    NEITHER: ("Neither", "#CCCCCC"),
}
_LABEL_OF_GROUPING = {"knew": "model {}", "popularity": "popularity {}"}


def conflict(source: Source, *, axes: UserAxes = None, width: Width = None) -> Figure:
    """Draw the shares of answers that followed the passage, memory, both or neither.

    Args:
        source: What `al.analyses.conflict` returned, or a run with that experiment, or a list of those.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with a panel for each model and dataset, and a bar for each group of at least 20 answers.
    """
    table = table_of(source, "conflict", ["passage", "by", "group", "follows"])
    panels = titled_panels(table, by_dataset=True, probe_role="")
    size = size_of(width)
    n_bars = max(len(shares) for _, shares in panels) // len(_BARS)
    with drawing("conflict", len(panels), axes, size, _shape_for(n_bars, size)) as sheet:
        for ax, (title, shares) in zip(sheet.axes, panels, strict=True):
            _draw_shares(sheet, ax, shares)
            sheet.title(ax, title)
        drawn = set(table.loc[table["value"] > 0, "follows"])
        thick = {"linewidth": 6 * size.weight}
        sheet.keys = [Key(label, [colour], thick) for name, (label, colour) in _BARS.items() if name in drawn]
    return sheet.figure


def _shape_for(n_rows: int, size: Size) -> Shape:
    height = 1.35 * n_rows * text_height("", FontProperties(size=size.small_type))
    return Shape(stretch=1.3, screen_height=max(2.1, height), narrowest=3.3, lowest=height)


def _draw_shares(sheet: Sheet, ax: Axes, shares: pd.DataFrame) -> None:
    labels = []
    is_heading = []
    for place, ((kind, by, group), bar) in enumerate(shares.groupby(["passage", "by", "group"], sort=False)):
        name = f"Passage {kind}" if by == EVERY_ANSWER else _LABEL_OF_GROUPING[str(by)].format(group)
        labels.append(plain(f"{name} ({bar['n'].iloc[0]})"))
        is_heading.append(by == EVERY_ANSWER)
        if bar["value"].isna().all():
            ax.text(1, place, f"under {MIN_GROUP} answers", va="center", color=NEUTRAL, fontsize=sheet.size.small_type)
            continue
        colours = [_BARS[name][1] for name in bar["follows"]]
        ax.barh(place, bar["value"], 0.75, bar["value"].cumsum() - bar["value"], color=colours, linewidth=0)
        first = bar[bar["value"] > 0].iloc[0]
        ax.hlines(place, first["low"], first["high"], "black", linewidth=0.9 * sheet.size.weight)
    ax.set_yticks(range(len(labels)), labels, fontsize=sheet.size.small_type)
    for label, is_bold in zip(ax.get_yticklabels(), is_heading, strict=True):
        label.set_fontweight("bold" if is_bold else "normal")
    ax.set(xlim=(0, 100), ylim=(len(labels) - 0.5, -0.5))
    sheet.label(ax, "Share of answers (%)")


def copying_heads(source: Source, *, axes: UserAxes = None, width: Width = None) -> Figure:
    """Draw what cutting each likely head off from the passage does, on answers that it was not chosen on.

    Args:
        source: What `al.analyses.conflict` returned, or a run with that experiment, or a list of those.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with a panel for each model and dataset, and a row for each head, beside its control.
    """
    panels = titled_panels(table_of(source, "copying_heads", ["layer", "head"]), by_dataset=True, probe_role="")
    size = size_of(width)
    dot: dict[str, Any] = {"linestyle": "", "markersize": 4.5 * size.weight, "markeredgewidth": 1.1 * size.weight}
    looks: dict[str, tuple[str, dict[str, Any]]] = {
        "Chosen as copying": (COLOURS[1], dot | {"marker": "o"}),
        "Not chosen": (COLOURS[0], dot | {"marker": "o", "markerfacecolor": "white"}),
        "Control: unrelated tokens cut": (NEUTRAL, dot | {"marker": "x"}),
        "Control: as many other heads cut": (NEUTRAL, dot | {"marker": "+", "markersize": 6 * size.weight}),
    }
    shown = set()
    with drawing("copying_heads", len(panels), axes, size, _shape_for(max(len(h) for _, h in panels), size)) as sheet:
        for ax, (title, heads) in zip(sheet.axes, panels, strict=True):
            places = np.arange(len(heads))
            is_single = heads["head"].notna()
            values = (
                heads["change"].where(heads["chosen"]),
                heads["change"].where(~heads["chosen"]),
                heads["control"].where(is_single),
                heads["control"].where(~is_single),
            )
            colours = np.where(heads["chosen"], COLOURS[1], COLOURS[0]).tolist()
            ax.hlines(places, heads["low"], heads["high"], colours, linewidth=1.2 * size.weight)
            for (label, (colour, style)), of_look in zip(looks.items(), values, strict=True):
                ax.plot(of_look, places, color=colour, **style)
                shown |= {label} if of_look.notna().any() else set()
            ax.axvline(0, color="#999999", linewidth=0.7, zorder=1)
            names = [
                "All chosen" if pd.isna(head) else f"Layer {layer}, head {head}"
                for layer, head in zip(heads["layer"], heads["head"], strict=True)
            ]
            ax.set_yticks(places, names, fontsize=size.small_type)
            ax.set_ylim(len(heads) - 0.5, -0.5)
            sheet.title(ax, title)
            sheet.label(ax, "Change in the passage's margin (nats)")
        sheet.keys = [Key(label, [colour], style) for label, (colour, style) in looks.items() if label in shown]
    return sheet.figure
