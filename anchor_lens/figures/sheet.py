"""The panels that a figure is drawn on, and the fitting of text to them. The axes are ours or the user's.

Matplotlib's constrained layout places the panels, but it neither wraps text nor makes a figure taller. So:

1. `Sheet` makes a grid of panels, or takes the user's axes.
2. The caller draws on the panels, and gives the sheet its titles, labels and legend keys.
3. `Sheet.fit` wraps the texts to their panels, adds the legends, lays the figure out and, if the figure is ours, gives
   it the height that it needs. Each of these changes the room for the others, so it does all of them three times.
4. `drawing` warns if something still does not fit.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import combinations
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import SubplotParams, SubplotSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.figures.fonts import GLYPH_WARNINGS, add_fallback_fonts, save_with_truetype, warn_of_missing
from anchor_lens.figures.panels import UserAxes, plain
from anchor_lens.figures.sizes import ABOVE_STRIP, PAGE_HEIGHT, STRIP, Shape, Size
from anchor_lens.figures.wrapping import text_width, wrap

_LAYOUT_WARNINGS = "constrained_layout not applied|Tight layout not applied"
_LEAST_PANEL_INCHES = 0.45
_LONGEST_KEY_INCHES = 3.8
_MOST_COLOURS_IN_A_KEY = 4
_FITTING_PASSES = 3


@dataclass(frozen=True)
class Key:
    """An entry of a legend. One that stands for lines of several colours shows them side by side."""

    label: str
    colours: Sequence[str]
    style: Mapping[str, Any]


@contextmanager
def drawing(name: str, count: int, axes: UserAxes, size: Size, shape: Shape) -> Iterator["Sheet"]:
    """Yield a sheet of `count` panels. On leaving, fit its text, and warn under the figure's `name` if that fails."""
    with matplotlib.rc_context(size.rc):
        sheet = Sheet(count, axes, size, shape)
        yield sheet
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f"{GLYPH_WARNINGS}|{_LAYOUT_WARNINGS}")
            fault = sheet.fit()
    if fault:
        warnings.warn(f"The figure {name} {fault}", AnchorLensWarning, stacklevel=4)


class Sheet:
    """A figure's panels. Titles, labels and keys are given as plain text, and wrapped once the sizes are known."""

    def __init__(self, count: int, axes: UserAxes, size: Size, shape: Shape) -> None:
        self.size = size
        self.keys: list[Key] = []
        """The keys of the whole figure's legend."""
        self.note = ""
        """What stands above those keys, such as why a line is missing."""
        self.panel_keys: dict[Axes, list[Key]] = {}
        """The keys of the legends that belong to single panels."""
        self._is_ours = axes is None
        self._rows = size.arrangement(count, shape)
        self._panel_height = size.axes_height(len(self._rows), len(self._rows[0]), shape)
        self._texts: dict[Text, tuple[Axes, str]] = {}
        self.axes = self._new_axes(shape) if axes is None else _users_axes(axes, count)
        figure = self.axes[0].get_figure(root=True)
        assert figure is not None
        self.figure = figure
        save_with_truetype(figure)
        self.strips: dict[Axes, Axes] = {}
        """The strip below each panel, if the shape asks for them."""
        for ax in self.axes if shape.has_strips else ():
            self.strips[ax] = _add_strip(ax, shares_y_with=self.strips.get(self.axes[0]) if self._is_ours else None)
        if size.for_paper:
            for ax in [*self.axes, *self.strips.values()]:
                set_paper_type(ax, size)

    def _new_axes(self, shape: Shape) -> list[Axes]:
        n_rows = len(self._rows)
        n_columns = len(self._rows[0])
        width = self.size.width(n_columns, shape)
        height = shape.screen_height * (1.3 if shape.has_strips else 1) * n_rows + 0.55
        figure = _NotebookFigure((width, height), self.size.dpi if self.size.for_paper else None, layout="constrained")
        # These margins serve only to estimate the room for text before the first layout.
        figure.subplotpars.update(left=0.06, right=1, bottom=0.05, top=1, wspace=0.1, hspace=0.1)
        grid = figure.add_gridspec(n_rows, n_columns)

        axes: list[Axes] = []
        for row_number, row in enumerate(self._rows):
            for panel in dict.fromkeys(row):
                # A panel spans as many columns as the row names it.
                first_column = row.index(panel)
                place = grid[row_number, first_column : first_column + row.count(panel)]
                ax = figure.add_subplot(place, sharey=axes[0] if axes and shape.share_y else None)
                # Otherwise the number of ticks would follow the font size that is set when the figure is saved.
                ax.tick_params(labelsize=matplotlib.rcParams["font.size"])
                axes.append(ax)
        return axes

    @property
    def is_our_screen_figure(self) -> bool:
        """Whether we made the figure, and sized it for a screen."""
        return self._is_ours and not self.size.for_paper

    def panel_width(self, ax: Axes) -> float:
        """Return a panel's width in inches. It is an estimate until the text is fitted."""
        return float(ax.bbox.width / self.figure.dpi)

    def write(self, ax: Axes, artist: Text, text: str) -> None:
        """Set a text that must be no longer than the side of `ax` along which it runs."""
        artist.set_text(plain(text))
        self._texts[artist] = ax, text

    def title(self, ax: Axes, text: str, **style: Any) -> None:
        self.write(ax, ax.set_title("", **style), text)

    def label(self, ax: Axes, x: str | None = None, y: str | None = None) -> None:
        for axis, text in ((self.strips.get(ax, ax).xaxis, x), (ax.yaxis, y)):
            if text is not None:
                self.write(ax, axis.label, text)

    def label_all(self, x: str, y: str, y_of_strips: str) -> None:
        """Label panels that all show the same measure.

        Each of a user's axes gets both labels. In our own grid only the first column gets `y`. For a paper, only the
        lowest panels get `x`, only the first column has numbers on its ticks, and several rows share one `y`.
        """
        n_columns = len(self._rows[0]) if self._is_ours else 1
        is_compact = self._is_ours and self.size.for_paper
        rows_share_label = is_compact and len(self._rows) > 1
        for number, ax in enumerate(self.axes):
            is_in_first_column = number % n_columns == 0
            is_lowest = number + n_columns >= len(self.axes)
            if is_lowest or not is_compact:
                self.label(ax, x=x)
            if is_in_first_column and not rows_share_label:
                self.label(ax, y=y)
            if is_in_first_column and ax in self.strips:
                self.strips[ax].set_ylabel(y_of_strips)
            for part in {ax, self.strips.get(ax, ax)} if self._is_ours else ():
                part.tick_params(labelleft=is_in_first_column or not is_compact)
        if rows_share_label:
            font = FontProperties()
            wrapped = wrap(y, len(self._rows) * self._panel_height, font)
            self.figure.supylabel(plain(wrapped), fontproperties=font)

    def fit(self) -> str | None:
        """Fit the texts and legends to the figure. Return what does not fit, as the end of a sentence, or None."""
        may_move_axes = self._is_ours or _may_move_axes(self.figure)
        least_height = self.figure.get_figheight()
        if self._is_ours:  # so tall that no panel collapses before its text is wrapped
            self.figure.set_figheight(len(self._rows) * (self._panel_height + 2) + 0.2 * len(self.keys))
        legends: list[Legend] = []
        # The first pass wraps to estimates. Wrapping changes the margins, which change the room for text.
        for _ in range(_FITTING_PASSES):
            for legend in legends:
                legend.remove()
            self._wrap_texts()
            legends = self._add_legends(may_move_axes)
            for artist in [*self.axes, *legends, *self.figure.texts]:
                add_fallback_fonts(artist)
            if may_move_axes:
                _lay_out(self.figure)
            if self._is_ours:
                self._fit_height(0.0 if self.size.for_paper else least_height)
        return self._fault(legends)

    def _wrap_texts(self) -> None:
        for artist, (ax, text) in self._texts.items():
            wrapped = wrap(text, self._room_for(artist, ax), artist.get_fontproperties())
            artist.set_text(plain(wrapped))

    def _room_for(self, artist: Text, ax: Axes) -> float:
        """Return how long a line of this text may be, in inches."""
        is_vertical = artist.get_rotation() == 90
        if is_vertical:
            height_is_planned = self._is_ours and self.size.for_paper
            height = self._panel_height if height_is_planned else self._whole_height(ax)
            return max(ABOVE_STRIP * height if ax in self.strips else height + 0.25, 0.8)
        if artist is ax.title and artist.get_horizontalalignment() == "right":
            # A title that is aligned to the right also runs above the labels of the vertical axis.
            labels_box = ax.yaxis.get_tightbbox() or ax.bbox
            pixels = float(ax.bbox.x1 - max(0, labels_box.x0))
            return pixels / self.figure.dpi - 0.05
        return max(0.96 * self.panel_width(ax), 0.6)

    def _whole_height(self, ax: Axes) -> float:
        """Return a panel's height in inches, with its strip."""
        pixels = ax.get_position(original=True).height * ax.figure.bbox.height if ax in self.strips else ax.bbox.height
        return float(pixels / self.figure.dpi)

    def _add_legends(self, may_move_axes: bool) -> list[Legend]:
        """Add the legends. The whole figure's keys go below it, or on a user's axes join the last panel's keys."""
        panel_keys = dict(self.panel_keys)
        legends = []
        notes = {}
        if (self.keys or self.note) and self._is_ours:
            arguments = _legend_arguments(self.keys, self.figure.get_figwidth() - 0.2, self.note)
            legends.append(self.figure.legend(**arguments, loc="outside lower center"))
        elif self.keys or self.note:
            last = self.axes[-1]
            panel_keys[last] = [*panel_keys.get(last, ()), *self.keys]
            notes[last] = self.note

        for ax, keys in panel_keys.items():
            arguments = _legend_arguments(keys, self.panel_width(ax), notes.get(ax, ""))
            if may_move_axes:
                # The legend goes below the axis's labels. Matplotlib takes that distance in font sizes.
                ax.get_tightbbox()  # which puts a strip in its place
                lowest = self.strips.get(ax, ax)
                labels_box = lowest.xaxis.get_tightbbox() or lowest.bbox
                points_below = (ax.bbox.y0 - labels_box.y0) * 72 / self.figure.dpi
                clearance = points_below / self.size.small_type + 0.3
                legend = ax.legend(**arguments, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=clearance)
            else:  # the user has left no room around the axes
                legend = ax.legend(**arguments | {"ncols": 1}, frameon=True, edgecolor="none")
            legends.append(legend)
        return legends

    def _fit_height(self, least: float) -> None:
        """Grow or shrink the figure so that its panels have the planned height, but not below `least` inches."""
        lacking = self._panel_height - min(map(self._whole_height, self.axes))
        self.figure.set_figheight(max(least, self.figure.get_figheight() + lacking * len(self._rows)))
        _lay_out(self.figure)

    def _fault(self, legends: Sequence[Legend]) -> str | None:
        width, height = self.figure.get_size_inches()
        is_crowded = any(map(_is_crowded, self.axes))
        if not self._is_ours:
            if self._runs_off_the_figure(legends) or is_crowded:
                return 'has too little room for its text on these axes. Make them larger, or use layout="constrained".'
        elif is_crowded:
            return f"has too little room for its labels at a width of {width:g} inches. Give it a greater `width`."
        elif self.size.for_paper and height > PAGE_HEIGHT:
            return (
                f"is {height:.1f} inches tall at a width of {width:g}, and a page holds about {PAGE_HEIGHT:.0f}. "
                "Draw fewer models, datasets or rows at a time, or give it a greater `width`."
            )
        return None

    def _runs_off_the_figure(self, legends: Sequence[Legend]) -> bool:
        boxes = [artist.get_tightbbox() for artist in [*self.axes, *legends]]
        corners = [corner for box in boxes if box for corner in box.get_points()]
        return not all(self.figure.bbox.padded(1).contains(*corner) for corner in corners)


def _add_strip(ax: Axes, shares_y_with: Axes | None) -> Axes:
    """Give the lower part of a panel's place to a second pair of axes, so that a user gives only one for each."""
    ax.set_axes_locator(_UpperPart(ax))
    bounds = (0, 1 - 1 / ABOVE_STRIP, 1, STRIP / ABOVE_STRIP)
    strip = ax.inset_axes(bounds, sharex=ax, sharey=shares_y_with)
    strip.tick_params(labelsize=ax.yaxis.get_major_ticks(1)[0].label1.get_fontsize())
    ax.tick_params(labelbottom=False)
    return strip


@dataclass(frozen=True)
class _UpperPart:
    """Tells matplotlib to draw a panel in the upper part of the place that its layout gives it."""

    ax: Axes

    def __call__(self, _ax: object, _renderer: object) -> Bbox:
        whole = self.ax.get_position(original=True)
        return Bbox.from_extents(whole.x0, whole.y1 - ABOVE_STRIP * whole.height, whole.x1, whole.y1)

    def get_subplotspec(self) -> SubplotSpec | None:
        """`tight_layout` asks this in place of the panel."""
        return self.ax.get_subplotspec()


def set_paper_type(ax: Axes, size: Size) -> None:
    """Give axes a paper's font sizes and ticks. They are set directly, since rcParams do not reach a user's axes."""
    ax.tick_params(which="both", labelsize=size.small_type, pad=2, width=0.6)
    ax.tick_params(length=2.5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(size.small_type)
        axis.get_offset_text().set_fontsize(size.small_type)


def _users_axes(axes: UserAxes, count: int) -> list[Axes]:
    chosen = [axes] if isinstance(axes, Axes) else list(np.ravel(np.asarray(axes, dtype=object)))
    if len(chosen) != count:
        raise AnchorLensError(f"This figure has {count} panels, but {len(chosen)} axes were given.")
    return chosen


def _may_move_axes(figure: Figure) -> bool:
    """Return whether we may lay out a user's figure. We may not if the user has placed or spaced its axes."""
    if isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine | TightLayoutEngine):
        return True
    for ax in figure.axes:
        place = ax.get_subplotspec()
        if place is None:  # the axes are in no grid
            return False
        grid = place.get_topmost_subplotspec().get_gridspec()
        if hasattr(grid, "locally_modified_subplot_params") and grid.locally_modified_subplot_params():
            return False
    spacing = vars(figure.subplotpars)
    default_spacing = vars(SubplotParams())
    return spacing in (default_spacing, vars(figure).get("_our_spacing"))


def _lay_out(figure: Figure) -> None:
    engine = figure.get_layout_engine()
    if isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine):
        engine.execute(figure)
    else:
        # The engine is run but not attached, so that whatever the user adjusts later holds.
        TightLayoutEngine(pad=0.6).execute(figure)
        # By this record, a later drawing on the same figure tells our spacing from the user's.
        vars(figure)["_our_spacing"] = dict(vars(figure.subplotpars))


def _legend_arguments(keys: Sequence[Key], inches: float, note: str) -> dict[str, Any]:
    """Return matplotlib's arguments for a legend with as few rows as fit within a width of `inches`."""
    rc = matplotlib.rcParams
    font = FontProperties(size=rc["legend.fontsize"])
    note_font = FontProperties(size=rc["legend.fontsize"], style="italic")
    em = font.get_size_in_points() / 72  # matplotlib gives a legend's lengths in this unit

    keys = keys or [Key("", ["none"], {})]  # a note may stand alone, but matplotlib draws no legend without a key
    handles = [_handle_of(key) for key in keys]
    handle_length = rc["legend.handlelength"]
    if max(map(len, handles), default=0) > 2:  # each colour needs room to show its dashes
        handle_length *= 1.5
    handle_inches = (handle_length + rc["legend.handletextpad"]) * em

    label_inches = max(min(0.95 * inches - handle_inches, _LONGEST_KEY_INCHES), 6 * em)
    labels = [wrap(key.label, label_inches, font) for key in keys]

    gap = rc["legend.columnspacing"] * em
    key_widths = np.array([handle_inches + text_width(label, font) + gap for label in labels])
    column_counts_that_fit = []
    for count in range(1, len(keys) + 1):
        legend_width = sum(column.max() for column in np.array_split(key_widths, count)) - gap
        if legend_width <= 0.97 * inches:
            column_counts_that_fit.append(count)
    n_columns = min(column_counts_that_fit, key=lambda count: math.ceil(len(keys) / count), default=1)

    return {
        "handles": handles,
        "labels": list(map(plain, labels)),
        "title": plain(wrap(note, 0.95 * inches, note_font)) or None,
        "title_fontproperties": note_font,
        "ncols": n_columns,
        "handlelength": handle_length,
        "handler_map": {tuple: HandlerTuple(ndivide=None, pad=0)},
        # Without more space, the lines of a wrapped label would read as entries of their own.
        "labelspacing": 0.75 if any("\n" in label for label in labels) else None,
    }


def _handle_of(key: Key) -> tuple[Line2D, ...]:
    """Return the sample that stands beside a key's label: a piece of line in each of its colours."""
    colours = list(dict.fromkeys(key.colours))[:_MOST_COLOURS_IN_A_KEY]
    return tuple(Line2D([], [], **{**key.style, "color": colour, "solid_capstyle": "butt"}) for colour in colours)


def _is_crowded(ax: Axes) -> bool:
    """Return whether a panel is too small to read, or its ticks or the numbers in its cells run into each other."""
    text_groups = [list(ax.texts)]
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
        shown = [label for place, label in ticks if low <= place <= high and label.get_text()]
        # The boxes of slanted labels overlap where their letters do not.
        text_groups.append([label for label in shown if label.get_rotation() == 0])

    one_point = ax.figure.dpi / 72
    for texts in text_groups:
        boxes = [text.get_window_extent().padded(one_point, 0) for text in texts]
        if any(first.overlaps(second) for first, second in combinations(boxes, 2)):
            return True
    return bool(min(ax.bbox.size) < _LEAST_PANEL_INCHES * ax.figure.dpi)


class _NotebookFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, whose list of open figures would only grow.

    When it is first drawn, it warns once of all the letters that no installed font has.
    """

    _missing_letters: set[str] | None = None

    def draw(self, renderer: Any) -> None:
        if self._missing_letters is None:
            self._missing_letters = add_fallback_fonts(self)
            warn_of_missing(self._missing_letters)
        if not self._missing_letters:
            return super().draw(renderer)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", GLYPH_WARNINGS)  # matplotlib would warn again for each letter
            return super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()
