"""One row of a log, and its cells as the values that they must be."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any

from anchor_lens.errors import AnchorLensError

_SYNONYMS = {"global_step": "step", "training_step": "step", "question_id": "id"}
_FLAGS = {"true": True, "yes": True, "correct": True, "false": False, "no": False, "incorrect": False}
_BLANKS = ("", "nan", "na", "n/a", "null", "none")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    key = re.sub(r"[\s-]+", "_", str(name).strip().casefold())
    return _SYNONYMS.get(key, key)


class Record:
    def __init__(self, where: str, cells: Mapping[Any, Any] | Iterable[tuple[Any, Any]], unended: bool = False) -> None:
        """`unended` marks a last line with no line end, which its writer may not have finished."""
        self.where, self.unended = where, unended
        self.cells: dict[str, Any] = {}
        for name, cell in cells.items() if isinstance(cells, Mapping) else cells:
            key = column_key(name)
            if key in self.cells and key and str(name).strip().casefold() in _SYNONYMS:
                continue  # the plain name wins over its synonym
            self.cells[key] = cell

    def has(self, column: str) -> bool:
        cell = self.cells.get(column)
        if isinstance(cell, str):
            return cell.strip().casefold() not in _BLANKS
        return cell is not None and not (isinstance(cell, float) and math.isnan(cell))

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

    def number(self, column: str) -> float:
        cell = self.cells.get(column)
        if isinstance(cell, str) and _NUMBER.fullmatch(text := cell.strip().replace("−", "-")):
            return float(text.replace(",", "."))
        if isinstance(cell, Real | Decimal) and math.isfinite(cell):
            return float(cell)
        raise self._error(column, "a number")

    def count(self, column: str) -> int:
        cell = self.cells.get(column)
        if isinstance(cell, str) and _AMBIGUOUS.fullmatch(cell.strip()):
            raise self._error(column, "a whole number without a separator")
        if isinstance(cell, bool) or (value := self.number(column)) < 0 or not value.is_integer():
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
