"""What every reader returns: a source's rows, before any column has a meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from anchor_lens.data.readers.limits import check_row


@dataclass(frozen=True)
class Row:
    where: str
    """The row's place as a message names it, such as "line 3 of quiz.csv"."""
    cells: Mapping[Any, Any]

    def __post_init__(self) -> None:
        check_row(self.cells, self.where)


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    dropped: Mapping[str, int] = field(default_factory=dict)
