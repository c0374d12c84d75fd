"""One row of a log, and its cells as the values that they must be."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

from anchor_lens.data.readers.cells import CellError
from anchor_lens.data.readers.numerals import as_number, mark_shown
from anchor_lens.errors import AnchorLensError

_SYNONYMS = {"global_step": "step", "training_step": "step", "question_id": "id"}
_FLAGS = {"true": True, "yes": True, "correct": True, "false": False, "no": False, "incorrect": False}
_BLANKS = ("", "nan", "na", "n/a", "null", "none")
_PLAIN = re.compile(r"-?\d{1,15}(\.\d+)?([eE][-+]?\d\d?)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
RUN_COLUMNS = ("run", "run_name", "model")
_WORDS = {*RUN_COLUMNS, "id", "uid", "input", "output", "gts", "prompt", "completion"}
_WHOLE = {"step", "kept", "candidates", "no_lesson", "other_lesson", "leaked"}


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    key = re.sub(r"[\s-]+", "_", str(name).strip().casefold())
    return _SYNONYMS.get(key, key)


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _BLANKS
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


class Evidence:
    """What a log's other rows show. They are read, a second time, only when some cell is in doubt."""

    def __init__(self, rows: Callable[[], Iterable["Record"]] = tuple) -> None:
        self._rows = rows

    @cached_property
    def steps(self) -> dict[str, set[str]]:
        """Each run's steps, as written."""
        steps = defaultdict(set)
        for record in self._rows():
            if record.has("step"):
                steps[record.run].add(record.text("step"))
        return steps

    @cached_property
    def marks(self) -> dict[str, set[str]]:
        """The decimal marks that each column shows, with "whole" for a count that has no decimals."""
        marks = defaultdict(set)
        for record in self._rows():
            for column, cell in record.cells.items():
                if column in _WHOLE and isinstance(cell, int):
                    marks[column].add("whole")
                if column in _WORDS or not isinstance(cell, str):
                    continue
                cell = cell.strip()
                if column in _WHOLE and (cell.isdecimal() or (_AMBIGUOUS.fullmatch(cell) and cell[-3:] != "000")):
                    marks[column].add("whole")
                elif mark := mark_shown(cell):
                    marks[column].add(mark)
        return marks

    def decimal_mark(self, column: str) -> str | None:
        """The only one in the column, or else in the log."""
        shown = self.marks.get(column) or set().union(*self.marks.values())
        return min(shown) if len(shown := shown - {"whole"}) == 1 else None


class Record:
    evidence = Evidence()

    def __init__(
        self, where: str, cells: Iterable[tuple[Any, Any]], unended: bool = False, separator: str = ""
    ) -> None:
        """`unended` marks a last line with no line end, which its writer may not have finished."""
        self.where, self.unended, self.separator = where, unended, separator
        self.cells: dict[str, Any] = {}
        synonyms: dict[str, Any] = {}
        for name, cell in cells:
            key = column_key(name)
            if key in ("step", "id") and str(name).strip().casefold() != key:
                synonyms[key] = synonyms.get(key, cell)
            elif not self.has(key):
                self.cells[key] = cell
            elif not is_blank(cell) and str(cell) != str(self.cells[key]):
                self.cells[key] = f"{self.cells[key]} and, in a second column, {cell}"  # refused only if it is used
        self.cells = synonyms | self.cells  # the plain name wins over its synonym
        self.run = next((self.text(name) for name in RUN_COLUMNS if self.has(name)), "")

    def has(self, column: str) -> bool:
        return not is_blank(self.cells.get(column))

    def may_be_cut(self) -> bool:
        """Whether the last cell would still be read if its end were missing, as a verdict would not."""
        last = next(reversed(self.cells))
        return last in ("step", "id", "score", "run") or "candidates" in self.cells

    def text(self, column: str) -> str:
        """As written, so that ids such as `007` and `NA` stay what they are."""
        cell = self.cells.get(column)
        if cell is None or cell != cell or not (text := str(cell).strip()):
            raise self._error(column, "a value")
        return text.removesuffix(".0") if isinstance(cell, float) else text

    def number(self, column: str, whole: bool = False) -> float:
        cell = self.cells.get(column)
        if isinstance(cell, Real | Decimal) and math.isfinite(cell):
            return float(cell)
        if isinstance(cell, str):
            text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
            if sign := _AMBIGUOUS.fullmatch(text):
                return float(text.replace(sign[1], "" if self._is_thousands(column, sign[1], whole) else "."))
            with suppress(CellError):
                if (value := float(text) if _PLAIN.fullmatch(text) else as_number(text, ",")) is not None:
                    return value
        raise self._error(column, "a number")

    def _is_thousands(self, column: str, sign: str, whole: bool) -> bool:
        """Whether the sign in a cell like 1,234 or 1.234 sets off thousands and not decimals."""
        text = self.text(column)
        if whole and (not text.endswith("000") or "whole" in self.evidence.marks.get(column, ())):
            return True
        if mark := self.evidence.decimal_mark(column):
            return mark != sign
        # Semicolons go with decimal commas. Elsewhere a point is a decimal point.
        if not whole and sign == ("," if self.separator == ";" else "."):
            return False
        if whole and sign == "," and self.separator != ";":
            return True
        decimal = text[:-4] if whole else text.replace(",", ".") + "0"
        raise AnchorLensError(
            f"At {self.where}, {column} is {text!r}, which may be thousands or a decimal; "
            f"write it without a separator as {text.replace(sign, '')}, or as {decimal}."
        )

    def count(self, column: str) -> int:
        if isinstance(self.cells.get(column), bool) or (value := self.number(column, True)) < 0 or value % 1:
            raise self._error(column, "a whole number of 0 or more")
        return int(value)

    def flag(self, column: str) -> bool:
        word = str(self.cells.get(column)).strip().casefold()
        if word in _FLAGS:
            return _FLAGS[word]
        if not re.fullmatch(r"[01]([.,]0+)?", word):
            raise self._error(column, "true, false, 1 or 0")
        return word[0] == "1"

    def _error(self, column: str, wanted: str) -> AnchorLensError:
        cell = self.cells.get(column)
        found = "is empty" if cell in (None, "") else f"is {str(cell)[:60]!r}"
        return AnchorLensError(f"At {self.where}, {column} {found}, but must be {wanted}.")
