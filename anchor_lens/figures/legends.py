"""Legends that fit a given width, and whose keys have the colours of their lines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.legend_handler import HandlerBase
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, ScaledTranslation

from anchor_lens.figures.fonts import add_fallback_fonts
from anchor_lens.figures.panels import plain
from anchor_lens.figures.wrapping import text_width, wrap

_LONGEST_LABEL = 3.8
_MOST_STACKED = 4


@dataclass(frozen=True, eq=False)
class Key:
    """An entry of a legend. One that stands for lines of several colours shows them one above the other."""

    label: str
    colours: Sequence[str]
    style: Mapping[str, Any]


@dataclass(frozen=True)
class Entries:
    """Keys with their labels as wrapped, in columns."""

    keys: tuple[Key, ...]
    labels: tuple[str, ...]
    columns: int
    inches: float

    @property
    def lines(self) -> int:
        """The height, in lines of text."""
        heights = np.array([label.count("\n") + 1 for label in self.labels])
        return max(int(column.sum()) for column in np.array_split(heights, self.columns))

    def draw(self, make: Callable[..., Legend], **place: Any) -> Legend:
        labels = list(map(plain, self.labels))
        # Without more space, the lines of a wrapped label would read as entries of their own.
        spacing = 0.75 if any("\n" in label for label in labels) else None
        options = {"ncols": self.columns, "labelspacing": spacing, "handler_map": {Key: _StackedLines()}}
        legend = make(self.keys, labels, **options | place)
        add_fallback_fonts(legend)
        return legend


def set_entries(keys: Sequence[Key], inches: float, save_height: bool = False) -> Entries:
    """The lowest legend of that width. `save_height` also wraps labels that would fit, if that saves two lines."""
    whole = _in_columns(keys, inches, 1)
    halved = _in_columns(keys, inches, 2) if save_height and inches > 2.4 else whole
    return halved if halved.lines < whole.lines - 1 else whole


def legend_below(ax: Axes, entries: Entries, drop: float, reach: float) -> Legend:
    """A legend `drop` inches below the axes. If wider than they are, it uses `reach` inches from their right edge."""
    inches = ax.figure.dpi_scale_trans
    x, shift = (0.5, 0.0) if entries.inches * ax.figure.dpi <= ax.bbox.width else (1.0, -reach / 2)
    anchor = ax.transAxes + ScaledTranslation(shift, -drop, inches)
    legend = entries.draw(ax.legend, loc="upper center", bbox_to_anchor=(x, 0), bbox_transform=anchor)
    vars(legend)["get_tightbbox"] = partial(_height_alone, legend, ax)
    return legend


def _height_alone(legend: Legend, ax: Axes, renderer: RendererBase | None = None) -> Bbox:
    """A layout engine would otherwise push aside the neighbours under which the legend runs."""
    box = legend.get_window_extent(renderer)
    return Bbox.from_extents(ax.bbox.x0, box.y0, ax.bbox.x1, box.y1)


def _in_columns(keys: Sequence[Key], inches: float, at_least: int) -> Entries:
    rc = matplotlib.rcParams
    font = FontProperties(size=rc["legend.fontsize"])
    em = font.get_size_in_points() / 72
    handle, gap = (rc["legend.handlelength"] + rc["legend.handletextpad"]) * em, rc["legend.columnspacing"] * em
    room = 0.97 * inches - 2 * rc["legend.borderpad"] * em
    longest = min((room + gap) / at_least - gap - handle, _LONGEST_LABEL)
    labels = tuple(wrap(key.label, max(longest, 6 * em), font) for key in keys)
    widths = np.array([handle + text_width(label, font) + gap for label in labels])
    options = [
        Entries(tuple(keys), labels, columns, sum(own.max() for own in np.array_split(widths, columns)) - gap)
        for columns in range(1, len(keys) + 1)
    ]
    return min((own for own in options if own.columns == 1 or own.inches <= room), key=lambda own: own.lines)


class _StackedLines(HandlerBase):
    def create_artists(
        self, legend: Legend, key: Any, left: float, below: float, width: float, height: float, size: float, trans: Any
    ) -> list[Artist]:
        colours = list(dict.fromkeys(key.colours))[:_MOST_STACKED]
        lines: list[Artist] = []
        for number, colour in enumerate(colours):
            y = (height - below) / 2 + 0.29 * size * ((len(colours) - 1) / 2 - number)
            line = Line2D(np.linspace(-left, width - left, 3), [y] * 3, **{**key.style, "color": colour})
            line.set(transform=trans, solid_capstyle="butt", markevery=[1] if number == len(colours) // 2 else [])
            if len(colours) > 1:
                line.set_linewidth(min(line.get_linewidth(), 0.16 * size))
            line.set_zorder(3 if line.get_markevery() else 2)
            lines.append(line)
        return sorted(lines, key=Artist.get_zorder)
