"""How every figure begins and ends: panels to draw on, and then the fitting of their text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib

from anchor_lens.errors import AnchorLensWarning
from anchor_lens.figures.fonts import GLYPH_WARNINGS
from anchor_lens.figures.own_sheet import OwnSheet
from anchor_lens.figures.panels import UserAxes
from anchor_lens.figures.sheet import Sheet
from anchor_lens.figures.sizes import Shape, Size
from anchor_lens.figures.user_sheet import UserSheet

_LAYOUT_WARNINGS = "constrained_layout not applied|Tight layout not applied"


@contextmanager
def drawing(name: str, count: int, axes: UserAxes, size: Size, shape: Shape) -> Iterator[Sheet]:
    """`count` panels to draw on. Their text is fitted on leaving, with a warning where it cannot be."""
    with matplotlib.rc_context(size.rc):
        sheet = OwnSheet(count, size, shape) if axes is None else UserSheet(count, size, axes)
        yield sheet
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f"{GLYPH_WARNINGS}|{_LAYOUT_WARNINGS}")
            fault = sheet.fit()
    if fault:
        warnings.warn(f"The figure {name} {fault}", AnchorLensWarning, stacklevel=4)
