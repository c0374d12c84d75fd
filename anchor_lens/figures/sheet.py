"""The panels that a figure is drawn on, ours or the user's, and the fitting of its text once all is drawn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text

from anchor_lens.figures.crowding import extent, thin_ticks
from anchor_lens.figures.fonts import add_fallback_fonts, save_with_truetype
from anchor_lens.figures.legends import Key, legend_below, set_entries
from anchor_lens.figures.panels import plain
from anchor_lens.figures.sizes import Size
from anchor_lens.figures.wrapping import wrap

_MOST_PASSES = 5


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
        if artist.get_rotation() == 90:
            return max(float(ax.bbox.height / self.figure.dpi) + 0.25, 0.8)
        if artist is ax.title and artist.get_horizontalalignment() == "right":
            return self._reach([ax]) - 0.05
        # Text is a little wider at a low resolution.
        return max(0.96 * self.panel_width(ax) + 0.06, 0.6)

    def _reach(self, row: Sequence[Axes]) -> float:
        """The inches from the leftmost label of these panels to the last one's right edge."""
        left = min((ax.yaxis.get_tightbbox(self._renderer()) or ax.bbox).x0 for ax in row)
        return float(row[-1].bbox.x1 - max(0, min(left, row[-1].bbox.x0))) / self.figure.dpi

    def _add_below(self, row: Sequence[Axes], keys: Sequence[Key]) -> object:
        """A legend that belongs to the last of these panels, below all their text."""
        ax, reach = row[-1], self._reach(row)
        if earlier := ax.get_legend():
            earlier.remove()
        drop = (ax.bbox.y0 - min(extent(own, self._renderer()).y0 for own in row)) / self.figure.dpi
        entries = set_entries(keys, reach, save_height=True)
        self._legends.append(legend_below(ax, entries, drop, reach))
        return entries.lines, round(drop, 1)

    def _add_inside(self, ax: Axes, keys: Sequence[Key]) -> None:
        entries = set_entries(keys, self.panel_width(ax))
        backed = {} if self.on_own_screen else {"frameon": True, "edgecolor": "none"}
        self._legends.append(entries.draw(ax.legend, ncols=1, handlelength=2, **backed))

    def _renderer(self) -> RendererAgg:
        return _measuring_renderer(float(self.figure.dpi))


def set_paper_type(ax: Axes, size: Size) -> None:
    """Set on the axes themselves, since rcParams do not reach those that the user made."""
    ax.tick_params(which="both", labelsize=size.small_type, pad=2, width=0.6)
    ax.tick_params(length=2.5)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(size.small_type)
        axis.get_offset_text().set_fontsize(size.small_type)


@cache
def _measuring_renderer(dpi: float) -> RendererAgg:
    return RendererAgg(1, 1, dpi)  # type: ignore[no-untyped-call]
