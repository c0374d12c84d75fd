"""Text that is broken into lines by its measured width, and loses no letter."""

import re
import warnings
from collections.abc import Iterator
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from anchor_lens.figures.fonts import GLYPH_WARNINGS, add_fallback_fonts

# From the best place for a break to the worst. "on" stays with the dataset that follows it.
_BREAKS = (r"(?<= )(?<! on )", r"(?<=[ (/])", r"(?<=[-_=,.:])", r"(?<=.)")


def text_width(text: str, font: FontProperties) -> float:
    """That of the longest line, in inches."""
    return max(_line_width(line.rstrip(), font.copy()) for line in text.split("\n"))


def text_height(text: str, font: FontProperties) -> float:
    """In inches, with the space between lines."""
    return (text.count("\n") + 1) * 1.25 * font.get_size_in_points() / 72


def wrap(text: str, inches: float, font: FontProperties) -> str:
    lines = []
    for paragraph in text.split("\n"):
        line = ""
        for piece in _pieces(paragraph, inches, font, _BREAKS):
            if line and text_width(line + piece, font) > inches:
                lines.append(line.rstrip())
                line = ""
            line += piece
        lines.append(line)
    return "\n".join(lines)


def _pieces(text: str, inches: float, font: FontProperties, breaks: tuple[str, ...]) -> Iterator[str]:
    if not breaks or text_width(text, font) <= inches:
        yield text
    else:
        for part in filter(None, re.split(breaks[0], text)):
            yield from _pieces(part, inches, font, breaks[1:])


@lru_cache(4096)
def _line_width(line: str, font: FontProperties) -> float:
    text = Text(text=line, fontproperties=font)
    add_fallback_fonts(text)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", GLYPH_WARNINGS)
        return float(text_to_path.get_text_width_height_descent(line, text.get_fontproperties(), False)[0]) / 72
