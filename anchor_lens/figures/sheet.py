"""The panels that a figure is drawn on, ours or the user's, and the fitting of its text once all is drawn."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import GridSpec, SubplotParams
from matplotlib.layout_engine import PlaceHolderLayoutEngine, TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.text import Text

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.figures.crowding import extent, is_cramped, spills, thin_ticks
from anchor_lens.figures.fonts import GLYPH_WARNINGS, add_fallback_fonts, save_with_truetype, warn_of_missing
from anchor_lens.figures.legends import Key, legend_below, set_entries
from anchor_lens.figures.panels import UserAxes, plain
from anchor_lens.figures.sizes import PAGE_HEIGHT, Shape, Size
from anchor_lens.figures.wrapping import text_height, wrap

_MOST_PASSES = 5
_LAYOUT_WARNINGS = "constrained_layout not applied|Tight layout not applied"
_SPACING_LEFT: WeakKeyDictionary[Figure, dict[str, float]] = WeakKeyDictionary()
"""How we last spaced a user's figure, to tell that from spacing of their own."""


@contextmanager
def drawing(name: str, count: int, axes: UserAxes, size: Size, shape: Shape) -> Iterator["Sheet"]:
    """`count` panels to draw on. Their text is fitted on leaving, with a warning where it cannot be."""
    with matplotlib.rc_context(size.rc):
        sheet = _OwnSheet(count, size, shape) if axes is None else _UserSheet(count, size, axes)
        yield sheet
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f"{GLYPH_WARNINGS}|{_LAYOUT_WARNINGS}")
            fault = sheet.fit()
    if fault:
        warnings.warn(f"The figure {name} {fault}", AnchorLensWarning, stacklevel=4)


class Sheet(ABC):
    """Titles, labels and keys are given as plain text, and are wrapped when the panels' sizes are known."""

    def __init__(self, figure: Figure, axes: list[Axes], size: Size) -> None:
        self.figure, self.axes, self.size = figure, axes, size
        self.keys: list[Key] = []
        """Those of the whole figure."""
        self.panel_keys: dict[Axes, list[Key]] = {}
        """Those of one panel."""
        self.named_axes: set[Axis] = set()
        """Axes whose ticks name things, so that none may be left out."""
        self._texts: dict[Text, tuple[Axes, str]] = {}
        self._legends: list[Legend] = []
        save_with_truetype(figure)
        for ax in axes if size.for_paper else ():
            set_paper_type(ax, size)

    @property
    def on_own_screen(self) -> bool:
        """Whether the figure is ours and of the screen's size, where panels have room for legends inside."""
        return False

    def panel_width(self, ax: Axes) -> float:
        """In inches. It is an estimate until the text is fitted."""
        return float(ax.bbox.width / self.figure.dpi)

    def write(self, ax: Axes, artist: Text, text: str) -> None:
        """Set a text that must be no longer than the side of `ax` along which it runs."""
        artist.set_text(plain(text))
        self._texts[artist] = ax, text

    def title(self, ax: Axes, text: str, **style: Any) -> None:
        self.write(ax, ax.set_title("", **style), text)

    def label(self, ax: Axes, x: str | None = None, y: str | None = None) -> None:
        for axis, text in ((ax.xaxis, x), (ax.yaxis, y)):
            if text is not None:
                self.write(ax, axis.label, text)

    def label_all(self, x: str, y: str) -> None:
        """For panels that show the same measure."""
        for ax in self.axes:
            self.label(ax, x, y)

    @abstractmethod
    def fit(self) -> str | None:
        """Returns what could not be made to fit, as the end of a sentence."""

    @abstractmethod
    def _arrange(self) -> bool:
        """Place the panels around their text. Returns whether that must be done again."""

    @abstractmethod
    def _add_legends(self) -> list[object]:
        """Returns what decides their size."""

    def _settle(self, lettering: list[object]) -> None:
        """Wrapping changes the margins, and they the room for text, so the two take turns until nothing moves."""
        for _ in range(_MOST_PASSES):
            moved, earlier = self._arrange(), lettering
            scales = [axis for ax in self.axes for axis in (ax.xaxis, ax.yaxis) if axis not in self.named_axes]
            thinned = [thin_ticks(axis, self._renderer()) for axis in scales]
            lettering = self._letter()
            if not moved and not any(thinned) and lettering == earlier:
                return
        self._arrange()

    def _letter(self) -> list[object]:
        """Wrap the texts and set the legends for the panels as they now are. Returns what decides their size."""
        while self._legends:
            self._legends.pop().remove()
        for artist, (ax, text) in self._texts.items():
            artist.set_text(plain(wrap(text, self._room(ax, artist), artist.get_fontproperties())))
        for ax in self.axes:
            add_fallback_fonts(ax)
        return [*(artist.get_text().count("\n") for artist in self._texts), *self._add_legends()]

    def _room(self, ax: Axes, artist: Text) -> float:
        width, height = ax.bbox.size / self.figure.dpi
        if artist.get_rotation() == 90:
            return max(float(height) + 0.25, 0.8)
        if artist is ax.title and artist.get_horizontalalignment() == "right":
            return self._reach([ax]) - 0.05
        return max(float(width), 0.6)

    def _reach(self, row: Sequence[Axes]) -> float:
        """The inches from the leftmost label of these panels to the last one's right edge."""
        left = min((ax.yaxis.get_tightbbox(self._renderer()) or ax.bbox).x0 for ax in row)
        return float(row[-1].bbox.x1 - max(0, min(left, row[-1].bbox.x0))) / self.figure.dpi

    def _add_below(self, row: Sequence[Axes], keys: Sequence[Key]) -> object:
        """A legend that belongs to the last of these panels, below all their text."""
        ax, reach = row[-1], self._reach(row)
        drop = (ax.bbox.y0 - min(extent(own, self._renderer()).y0 for own in row)) / self.figure.dpi
        entries = set_entries(keys, reach, save_height=True)
        self._legends.append(legend_below(ax, entries, drop, reach))
        return entries.lines, round(drop, 1)

    def _add_inside(self, ax: Axes, keys: Sequence[Key]) -> None:
        entries = set_entries(keys, self.panel_width(ax))
        self._legends.append(entries.draw(ax.legend, ncols=1, handlelength=2))

    def _renderer(self) -> RendererAgg:
        return _measuring_renderer(self.figure.dpi)


class _OwnSheet(Sheet):
    """A new figure, which grows downwards to hold its text."""

    def __init__(self, count: int, size: Size, shape: Shape) -> None:
        self._rows, self._shape = size.arrangement(count, shape), shape
        rows, columns = len(self._rows), len(self._rows[0])
        self._axes_height = size.axes_height(rows, columns, shape)
        inches = size.width(columns, shape), shape.screen_height * rows + 0.9
        # These margins serve only to estimate the room for text before the first layout.
        margins = SubplotParams(left=0.06, right=1, bottom=0.05, top=1, wspace=0.1, hspace=0.1)
        figure = _NotebookFigure(
            inches, size.dpi if size.for_paper else None, layout="constrained", subplotpars=margins
        )
        grid, axes = figure.add_gridspec(rows, columns), list[Axes]()
        for number, row in enumerate(self._rows):
            for panel in dict.fromkeys(row):
                place = grid[number, row.index(panel) : row.index(panel) + row.count(panel)]
                axes.append(figure.add_subplot(place, sharey=axes[0] if axes and shape.share_y else None))
                # Otherwise the number of ticks would follow the type of whoever saves the figure.
                axes[-1].tick_params(labelsize=matplotlib.rcParams["font.size"])
        super().__init__(figure, axes, size)
        self._legend_lines = 2

    @property
    def on_own_screen(self) -> bool:
        return not self.size.for_paper

    def label_all(self, x: str, y: str) -> None:
        columns, paper = len(self._rows[0]), self.size.for_paper
        one_for_all = paper and len(self._rows) > 1
        for number, ax in enumerate(self.axes):
            is_first, is_lowest = number % columns == 0, number + columns >= len(self.axes)
            self.label(ax, x if is_lowest or not paper else None, y if is_first and not one_for_all else None)
            ax.tick_params(labelleft=is_first or not paper)
        if one_for_all:
            font = FontProperties()
            self.figure.supylabel(plain(wrap(y, len(self._rows) * self._axes_height, font)), fontproperties=font)

    def fit(self) -> str | None:
        shown_at = self.figure.dpi
        self.figure.set_dpi(self.size.dpi)  # text is measured at the resolution of its file
        add_fallback_fonts(self.figure)
        lettering = self._letter()
        self.figure.set_figheight(self._first_height())
        self._settle(lettering)
        cramped = any(is_cramped(ax, self._renderer()) for ax in self.axes)
        self.figure.set_dpi(shown_at)
        width, height = self.figure.get_size_inches()
        if cramped:
            return f"has too little room for its labels at a width of {width:g} inches. Give it a greater `width`."
        if self.size.for_paper and height > PAGE_HEIGHT:
            return (
                f"is {height:.1f} inches tall at a width of {width:g}, and a page holds about {PAGE_HEIGHT:.0f}. "
                "Draw fewer models, datasets or rows at a time, or give it a greater `width`."
            )
        return None

    def _first_height(self) -> float:
        """Enough that no panel collapses in the first layout."""
        texts = [(ax.title, ax.xaxis.label) for ax in self.axes]
        labels = max(sum(text_height(own.get_text(), own.get_fontproperties()) for own in pair) for pair in texts)
        keys = 0.15 * max(map(len, self.panel_keys.values()), default=0) * self.size.for_paper
        needed = len(self._rows) * (self._axes_height + labels + keys + 0.3) + 0.17 * self._legend_lines
        return (
            needed
            if self.size.for_paper
            else max(needed, self.figure.get_figheight() + 0.17 * (self._legend_lines - 2))
        )

    def _arrange(self) -> bool:
        engine = self.figure.get_layout_engine()
        assert engine is not None
        engine.execute(self.figure)
        lacking = self._axes_height - min(ax.bbox.height for ax in self.axes) / self.figure.dpi
        if lacking < 0.04 and (lacking > -0.04 or not self.size.for_paper):
            return False
        self.figure.set_figheight(self.figure.get_figheight() + lacking * len(self._rows))
        return True

    def _add_legends(self) -> list[object]:
        sizes: list[object] = []
        for ax, keys in self.panel_keys.items():
            sizes.append(self._add_below([ax], keys) if self.size.for_paper else self._add_inside(ax, keys))
        if self.keys:
            entries = set_entries(self.keys, self.figure.get_figwidth() - 0.1, self.size.for_paper)
            self._legends.append(entries.draw(self.figure.legend, loc="outside lower center"))
            self._legend_lines = entries.lines
        return sizes


class _UserSheet(Sheet):
    """The user's axes. Their figure keeps its size, and any spacing that they chose."""

    def __init__(self, count: int, size: Size, axes: UserAxes) -> None:
        chosen = [axes] if isinstance(axes, Axes) else list(np.ravel(np.asarray(axes, dtype=object)))
        if len(chosen) != count:
            raise AnchorLensError(f"This figure has {count} panels, but {len(chosen)} axes were given.")
        root = chosen[0].get_figure(root=True)
        assert root is not None
        super().__init__(root, chosen, size)
        self._legends_inside = self._respaced = False

    def fit(self) -> str | None:
        self._settle(self._letter())
        if self._spills():
            # There is no room below, and we may not make any.
            self._legends_inside = True
            self._settle(self._letter())
        covered = self._legends_inside and any(self._outgrows(legend) for legend in self._legends)
        if covered or self._spills() or any(is_cramped(ax, self._renderer()) for ax in self.axes):
            return (
                "has too little room for its text on these axes. Make them larger, give their figure "
                'layout="constrained", or choose smaller type with width="single".'
            )
        return None

    def _outgrows(self, legend: Legend) -> bool:
        assert legend.axes is not None
        return bool((legend.get_window_extent(self._renderer()).size > legend.axes.bbox.size).any())

    def _spills(self) -> bool:
        lettered = dict.fromkeys(artist.axes for artist in self._texts if isinstance(artist.axes, Axes))
        return spills([*self.axes, *lettered], self.figure, self._renderer())

    def _arrange(self) -> bool:
        engine = self.figure.get_layout_engine()
        if engine is not None and not isinstance(engine, PlaceHolderLayoutEngine):
            engine.execute(self.figure)
        elif self._respaced or (self._may_respace() and self._spills()):
            TightLayoutEngine(pad=0.6).execute(self.figure)
            self._respaced, _SPACING_LEFT[self.figure] = True, dict(vars(self.figure.subplotpars))
        return False

    def _may_respace(self) -> bool:
        """Whether all axes are on a grid that is still spaced as matplotlib, or we, left it."""
        for ax in self.figure.axes:
            if (place := ax.get_subplotspec()) is None or not ax.get_in_layout() or ax.figure is not self.figure:
                return False
            grid = place.get_topmost_subplotspec().get_gridspec()
            if isinstance(grid, GridSpec) and grid.locally_modified_subplot_params():
                return False
        return vars(self.figure.subplotpars) in (vars(SubplotParams()), _SPACING_LEFT.get(self.figure))

    def _add_legends(self) -> list[object]:
        last, sizes = self.axes[-1], list[object]()
        keys = self.panel_keys | {last: [*self.panel_keys.get(last, ()), *self.keys]}
        for ax, own in keys.items():
            if own and self._legends_inside:
                self._add_inside(ax, own)
            elif own:
                beside = [other for other in self.axes if abs(other.bbox.y0 - ax.bbox.y0) < 1 and other is not ax]
                sizes.append(self._add_below([*beside, ax] if ax is last else [ax], own))
        return sizes


def set_paper_type(ax: Axes, size: Size) -> None:
    """Set on the axes themselves, since rcParams do not reach those that the user made."""
    ax.tick_params(which="both", labelsize=size.small_type, pad=2, width=0.6)
    ax.tick_params(length=2.5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(size.small_type)
        axis.get_offset_text().set_fontsize(size.small_type)


@cache
def _measuring_renderer(dpi: float) -> RendererAgg:
    return RendererAgg(1, 1, dpi)


class _NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose list of open figures would only grow."""

    _missing_letters: set[str] | None = None

    def draw(self, renderer: Any) -> None:
        if self._missing_letters is None:
            self._missing_letters = add_fallback_fonts(self)
            warn_of_missing(self._missing_letters)
        if not self._missing_letters:
            return super().draw(renderer)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", GLYPH_WARNINGS)  # there is one for each letter
            return super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()
