"""Read numbers, whether a column writes them as 1,234.5 or as 1.234,5."""

import math
import re
import unicodedata
from collections.abc import Iterable

from anchor_lens.data.readers.cells import CellError, as_text

_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "none", "null", "-"}
_WITH_DECIMAL_MARK = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}


def decimal_mark(column: Iterable[object]) -> str | None:
    """The column's decimal mark, or None if its cells do not settle it."""
    texts = [_digits(cell) for cell in column if isinstance(cell, str)]
    shown = set(filter(None, map(mark_shown, texts)))
    if len(shown) == 1:
        return shown.pop()
    # 1.520 beside 142 may well be a count. Among others like it, it is a decimal.
    return "." if not shown and all("." in text for text in texts if text) else None


def mark_shown(text: str) -> str | None:
    """The decimal mark, if the text is a number with only one of the two."""
    marks = _possible_marks(_digits(text))
    return marks[0] if len(marks) == 1 else None


def as_number(value: object, mark: str | None) -> float | None:
    text = as_text(value)
    if text is None or text.casefold() in _NO_NUMBER:
        return None
    digits = _digits(text)
    marks = _possible_marks(digits) if isinstance(value, str) else ["."]
    readings = {_reading(digits, candidate) for candidate in ([mark] if mark and mark in marks else marks)}
    if not readings or not all(map(math.isfinite, readings)):
        raise CellError(f"holds {text[:60]!r} where a number is needed")
    if len(readings) > 1:
        raise CellError(f"holds {text!r}, which may be thousands or a decimal; write thousands with no mark")
    return readings.pop()


def _digits(text: str) -> str:
    return re.sub(r"(?<=\d)[ '’](?=\d{3})", "", unicodedata.normalize("NFKC", text).strip())


def _possible_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(digits)]


def _reading(digits: str, mark: str) -> float:
    try:
        return float(digits.replace("," if mark == "." else ".", "").replace(mark, "."))
    except ValueError:
        return math.nan
