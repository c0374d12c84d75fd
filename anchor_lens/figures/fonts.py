"""Fonts that journals accept, and fonts for letters that matplotlib's own lacks, such as a name in Japanese."""

import unicodedata
import warnings
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.text import Text

from anchor_lens.errors import AnchorLensWarning

GLYPH_WARNINGS = r"Glyph \d+ .* missing from|Matplotlib currently does not support"
_TRUETYPE = 42  # matplotlib's "fonttype" for it
_EAST_ASIAN = ("CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH")


def save_with_truetype(figure: Figure) -> None:
    """Make this one figure's `savefig` embed TrueType. Matplotlib's default is Type 3, which conferences reject."""
    vars(figure)["savefig"] = partial(_savefig, figure)


def _savefig(figure: Figure, fname: Any, **options: Any) -> None:
    # PdfPages embeds its fonts when it is closed, by the rcParams of that moment. A page that differs is garbled.
    is_page = isinstance(fname, PdfPages)
    if is_page and matplotlib.rcParams["pdf.fonttype"] != _TRUETYPE:
        message = 'PdfPages will embed Type 3 fonts. For TrueType, first set matplotlib.rcParams["pdf.fonttype"] = 42.'
        warnings.warn(message, AnchorLensWarning, stacklevel=3)
    with matplotlib.rc_context({} if is_page else {"pdf.fonttype": _TRUETYPE, "ps.fonttype": _TRUETYPE}):
        type(figure).savefig(figure, fname, **options)


def add_fallback_fonts(figure: Artist) -> set[str]:
    """Give each text the installed fonts that its letters need, and return the letters that no font has."""
    missing = set()
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        covered = _letters_in(font_manager.findfont(text.get_fontproperties()))
        families = list(text.get_fontfamily())
        for letter in text.get_text():
            if ord(letter) in covered:
                continue
            family = _family_with(letter)
            if family:
                families.append(family)
            elif letter.isprintable():
                missing.add(letter)
        text.set_fontfamily(list(dict.fromkeys(families)))
    return missing


def warn_of_missing(letters: Collection[str]) -> None:
    if letters:
        fonts = " and ".join(sorted(set(map(_font_to_install, letters))))
        warnings.warn(
            f"No installed font has {''.join(sorted(letters)[:12])}, so figures show boxes in their place. "
            f"Install {fonts}, delete matplotlib's cached fontlist file, and draw them again.",
            AnchorLensWarning,
            stacklevel=3,
        )


@cache
def _letters_in(path: str) -> frozenset[int]:
    """Return the code points that a font file has."""
    with suppress(OSError, RuntimeError):  # a font that was removed, or that cannot be scaled
        return frozenset(font_manager.get_font(path).get_charmap())
    return frozenset()


def _family_with(letter: str) -> str | None:
    """Return the name of an installed regular font that has this letter. Sans-serif fonts are preferred."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name))
    for font in fonts:
        # The font Last Resort claims every character, and shows a box for each.
        is_placeholder = "lastresort" in font.name.lower().replace(" ", "")
        is_regular = font.style == "normal" and font.weight in (400, "normal")
        if is_regular and not is_placeholder and ord(letter) in _letters_in(font.fname):
            return font.name
    return None


def _font_to_install(letter: str) -> str:
    script = unicodedata.name(letter, "?").split()[0]  # "THAI CHARACTER KO KAI" gives "THAI"
    if script in _EAST_ASIAN:
        return "Noto Sans CJK"
    is_letter_or_mark = unicodedata.category(letter)[0] in "LM"
    return f"Noto Sans {script.title()}" if is_letter_or_mark else "Noto Sans Symbols"
