"""A figure of our own: a grid of panels at a given width, as tall as its text needs."""

import warnings
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from anchor_lens.figures.crowding import is_cramped
from anchor_lens.figures.fonts import GLYPH_WARNINGS, add_fallback_fonts, warn_of_missing
from anchor_lens.figures.legends import set_entries
from anchor_lens.figures.panels import plain
from anchor_lens.figures.sheet import Sheet
from anchor_lens.figures.sizes import PAGE_HEIGHT, Shape, Size
from anchor_lens.figures.wrapping import text_height, wrap


class OwnSheet(Sheet):
    def __init__(self, count: int, size: Size, shape: Shape) -> None:
        self._rows, self._shape = size.arrangement(count, shape), shape
        rows, columns = len(self._rows), len(self._rows[0])
        self._axes_height = size.axes_height(rows, columns, shape)
        inches = size.width(columns, shape), shape.screen_height * rows + 0.9
        figure = _NotebookFigure(inches, size.dpi if size.for_paper else None, layout="constrained")
        # These margins serve only to estimate the room for text before the first layout.
        figure.subplotpars.update(left=0.06, right=1, bottom=0.05, top=1, wspace=0.1, hspace=0.1)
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
            if self.size.for_paper:
                sizes.append(self._add_below([ax], keys))
            else:
                self._add_inside(ax, keys)
        if self.keys:
            entries = set_entries(self.keys, self.figure.get_figwidth() - 0.1, self.size.for_paper)
            self._legends.append(entries.draw(self.figure.legend, loc="outside lower center"))
            self._legend_lines = entries.lines
        return sizes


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
