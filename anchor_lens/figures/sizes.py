"""The sizes of a figure, for the screen or for a paper's columns, with the type and the grid of panels of each."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from anchor_lens.errors import AnchorLensError

Width = str | int | float | None
"""`single`, `double` or inches for a paper, and None for the screen."""

# These lengths are in inches.
PAGE_HEIGHT = 9.25
_NAMED_WIDTHS = {"single": 3.3, "double": 7.0}
_LEAST_WIDTH = 2.5
_GREATEST_WIDTH = 50
_SCREEN_PANEL = 3.5
_LEAST_SCREEN_WIDTH = 5.2
_ROOMY_PANEL = 2.2

# These are shares of a panel's height.
STRIP = 0.3
ABOVE_STRIP = 0.64

# Matplotlib's rcParams for the two kinds of figure.
_SCREEN: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 2.8,
}
_PAPER = _SCREEN | {
    **dict.fromkeys(("font.size", "axes.labelsize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.4,
    "legend.borderpad": 0.1,
    "legend.borderaxespad": 0.3,
}


@dataclass(frozen=True)
class Shape:
    """What a kind of figure asks of its panels. Lengths are in inches."""

    stretch: float = 1.0
    """A panel's width on the screen, as a multiple of the usual."""
    screen_height: float = 2.7
    """A panel's height on the screen, with its labels."""
    narrowest: float = 1.5
    """The least width of a panel in a paper, with its labels."""
    lowest: float = 0.0
    """The least height of a panel's axes, where they have rows to label."""
    share_y: bool = False
    has_strips: bool = False
    """Whether the lower part of each panel is a strip with a vertical axis of its own."""
    block: tuple[tuple[int, ...], ...] | None = None
    """A fixed arrangement of a few panels, repeated downwards. A panel that is named twice in a row spans both."""


@dataclass(frozen=True)
class Size:
    """A figure's size, and the fonts, line widths and grid of panels that suit it."""

    inches: float | None
    """The width in a paper, or None for the screen, where the width follows from the panels."""

    @property
    def for_paper(self) -> bool:
        return self.inches is not None

    @property
    def rc(self) -> dict[Any, Any]:
        return _PAPER if self.for_paper else _SCREEN

    @property
    def weight(self) -> float:
        """The factor for the widths of lines and markers."""
        return 0.7 if self.for_paper else 1.0

    @property
    def dpi(self) -> int:
        return 300 if self.for_paper else 200

    @property
    def small_type(self) -> float:
        """The font size of legends and of the names of rows, in points."""
        return float(self.rc["legend.fontsize"])

    def arrangement(self, count: int, shape: Shape) -> list[list[int]]:
        """Return the panels' numbers, row by row. Five panels in three columns give `[[0, 1, 2], [3, 4]]`."""
        rows = []
        if shape.block:
            panels_per_block = shape.block[-1][-1] + 1
            for start in range(0, count, panels_per_block):
                for block_row in shape.block:
                    rows.append([start + panel for panel in block_row])
        else:
            columns = min(count, self._columns(count, shape))
            for start in range(0, count, columns):
                rows.append(list(range(start, min(count, start + columns))))
        return rows

    def width(self, columns: int, shape: Shape) -> float:
        return self.inches or max(_LEAST_SCREEN_WIDTH, _SCREEN_PANEL * shape.stretch * columns)

    def axes_height(self, rows: int, columns: int, shape: Shape) -> float:
        """Return the height of a panel's axes in a paper, or their least height on the screen, in inches."""
        if self.inches:
            is_one_stack = columns == 1 and rows > 1
            aspect = 0.42 if is_one_stack else 0.58
            usual = min(max(aspect * self.inches / columns, 0.85), 2.1)
        else:
            usual = 0.55 * shape.screen_height
        return max(usual, shape.lowest) / (ABOVE_STRIP if shape.has_strips else 1)

    def _columns(self, count: int, shape: Shape) -> int:
        """Return the most panels that a row holds.

        In a paper the panels are roomy, unless narrow ones fill the grid better or roomy ones need over three rows.
        """
        if self.inches is None:
            usual = 2 if count == 4 else 3
            return max(int(usual / shape.stretch), 1)
        roomy_columns = max(int(self.inches / max(_ROOMY_PANEL, shape.narrowest)), 1)
        narrow_columns = max(int(self.inches / shape.narrowest), 1)
        # These are the empty places in the last row.
        roomy_gaps = -count % roomy_columns
        narrow_gaps = -count % narrow_columns
        roomy_rows = math.ceil(count / roomy_columns)
        if roomy_rows > 3 or (roomy_rows > 1 and narrow_gaps < roomy_gaps):
            return narrow_columns
        return roomy_columns


def size_of(width: object) -> Size:
    """Check a user's `width`, and return the size that it stands for."""
    if width is None:
        return Size(None)
    if isinstance(width, str) and width in _NAMED_WIDTHS:
        return Size(_NAMED_WIDTHS[width])
    if isinstance(width, Real) and _LEAST_WIDTH <= float(width) <= _GREATEST_WIDTH:
        return Size(float(width))
    named = ", ".join(f"{name!r} ({inches:g} inches)" for name, inches in _NAMED_WIDTHS.items())
    raise AnchorLensError(
        f"A figure's width is {named}, or from {_LEAST_WIDTH} to {_GREATEST_WIDTH} inches, not {width!r}."
    )
