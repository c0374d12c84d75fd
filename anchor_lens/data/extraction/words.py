"""Words that remember where they stand, so that normalising them never shifts an offset."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from anchor_lens.data.extraction.vocabulary import ABBREVIATIONS, FUNCTION_WORDS

CharRange = tuple[int, int]
"""Half-open character offsets in the original string."""

# Unicode gives these letters no decomposition into a base letter and an accent.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i", "ħ": "h"}
    | dict.fromkeys("’‘`´ʼʻ", "'")
    | dict.fromkeys("‐‑–—−", "-")
)
_WORD_SHAPE = re.compile(r"\d+(?:[.,:]\d+)+[a-z]*|[a-z\d]+(?:'(?!s\b)[a-z]+)*|(?<=\S)'s\b|\x00[\x00x]*")


class Word(NamedTuple):
    """A word as written, the form in which it is compared, and its offsets."""

    text: str
    key: str
    start: int
    end: int


def fold(text: str) -> str:
    """`text` without case, accents or typographic variants. Its length may change."""
    if text.isascii():
        return text.lower().replace("`", "'")
    decomposed = unicodedata.normalize("NFKD", text.replace("´", "'")).casefold()
    return "".join(char for char in decomposed if not _is_accent(char)).translate(_PLAIN)


@cache
def _is_accent(char: str) -> bool:
    # Other combining marks, such as Japanese voicing and Indic vowels, tell words apart.
    return "\u0300" <= char <= "\u036f" or "\ufe00" <= char <= "\ufe0f"


def words(text: str) -> list[Word]:
    """Words and numbers. "3.14", "don't" and an emoji are one word each; a possessive "'s" is its own."""
    shape = "".join(map(_shape, text))
    pieces = ((text[match.start() : match.end()], match.span()) for match in _WORD_SHAPE.finditer(shape))
    return [Word(piece, key, *span) for piece, span in pieces if (key := fold(piece))]


@cache
def _shape(char: str) -> str:
    """One stand-in per character, since `re` does not count combining marks as part of a word."""
    if char in "'’ʼ´`":
        return "'"
    if char.isascii():
        return char.lower()
    category = unicodedata.category(char)
    if category[0] in "LMN":
        return "x"
    return "\0" if category == "So" and char not in "°®™©" else " "


def stem(word: Word) -> str:
    """Enough to see "played" in "plays"."""
    return re.sub(r"(?<=...)(?:ing|ed|es|e|s)$", "", word.key)


def cover(run: Sequence[Word]) -> CharRange:
    """The range from the first word to the last."""
    return run[0].start, run[-1].end


def gap_before(text: str, found: Sequence[Word], index: int) -> str:
    """What stands between a word and the one before it, less an initial's or abbreviation's full stop."""
    if index == 0:
        return text[: found[0].start]
    previous = found[index - 1]
    gap = text[previous.end : found[index].start]
    is_initial = len(previous.key) == 1 and previous.key.isalpha()
    if previous.key == "no" and found[index].key[0].isdigit():
        return gap.removeprefix(".")
    opens_sentence = found[index].text.istitle() and found[index].key in FUNCTION_WORDS - {"a", "i"}
    if (is_initial or previous.key in ABBREVIATIONS) and not opens_sentence:
        return gap.removeprefix(".")
    return gap


def ends_sentence(gap: str) -> bool:
    return re.search(r"[.!?]\S*\s|[\n。]", gap) is not None
