"""Text that is broken into lines by its measured width, and loses no letter."""

import textwrap
import warnings
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from anchor_lens.figures.fonts import GLYPH_WARNINGS, add_fallback_fonts


def text_width(text: str, font: FontProperties) -> float:
    """Return the width of a text's longest line, in inches."""
    # The font becomes a key of the cache, so it must be a copy that nobody changes.
    return max(_line_width(line.rstrip(), font.copy()) for line in text.split("\n"))


def text_height(text: str, font: FontProperties) -> float:
    """Return a text's height in inches, with the space between its lines."""
    return (text.count("\n") + 1) * 1.25 * font.get_size_in_points() / 72


def wrap(text: str, inches: float, font: FontProperties) -> str:
    """Break a text into lines that are no wider than `inches`.

    `textwrap` counts letters, so this allows fewer and fewer letters a line until the measured width fits.
    """
    paragraphs = text.split("\n")
    wrapped = text
    letters = max(map(len, paragraphs))
    while letters > 1 and text_width(wrapped, font) > inches:
        # The estimate is a fifth too high on purpose: the loop can only go down from it.
        estimate = int(1.2 * letters * inches / text_width(wrapped, font)) + 1
        letters = min(letters - 1, estimate)
        wrapped = "\n".join(textwrap.fill(paragraph, letters) for paragraph in paragraphs)
    return wrapped


@lru_cache(4096)
def _line_width(line: str, font: FontProperties) -> float:
    text = Text(text=line, fontproperties=font)
    add_fallback_fonts(text)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", GLYPH_WARNINGS)
        points, _, _ = text_to_path.get_text_width_height_descent(line, text.get_fontproperties(), ismath=False)
    return float(points) / 72
