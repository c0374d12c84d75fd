"""Find the header in a grid of cells, from a delimited file or a sheet, and name the cells below it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anchor_lens.data.readers.columns import name_key, names_field, wants_gold
from anchor_lens.data.readers.rows import Row, Table
from anchor_lens.errors import AnchorLensError

# How far down a header may lie, under titles and comments.
HEADER_SEARCH_LINES = 50
_WHOLE_LIST = re.compile(r"""\[['"].*\]""", re.DOTALL)


@dataclass(frozen=True)
class Line:
    where: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class Header:
    names: list[str]
    first_row: int
    """The index of the first line of data."""


def find_header(lines: Sequence[Line], chosen: Mapping[str, str]) -> Header | None:
    """The header that names both questions and answers, or the one implied by a file that has none."""
    opening = lines[:HEADER_SEARCH_LINES]
    if chosen.get("question", "").isdecimal():  # columns chosen by position
        width = max((len(line.cells) for line in opening), default=0)
        return Header([str(number + 1) for number in range(width)], 0) if width > 1 else None
    for index, line in enumerate(opening):
        if names_field(line.filled, "question", chosen) and (
            names_field(line.filled, "gold", chosen) or not wants_gold(chosen)
        ):
            return Header(line.cells, index + 1)
    for index, line in enumerate(opening):
        if names := _implied_names(line):
            return Header(names, index)
        if len(line.filled) > 1 and not line.filled[0].startswith("#"):
            break
    return None


def _implied_names(line: Line) -> list[str] | None:
    """DPR's files have no header, only a question and a list of answers on each line."""
    names = [
        "answers" if _WHOLE_LIST.fullmatch(cell) else "question" if cell else "" for cell in map(str.strip, line.cells)
    ]
    return names if sorted(filter(None, names)) == ["answers", "question"] else None


def likeliest_header(lines: Sequence[Line], chosen: Mapping[str, str]) -> Header:
    """The first line to name a field, else the first of the widest, so that an error can list its columns."""
    opening = lines[:HEADER_SEARCH_LINES]
    for index, line in enumerate(opening):
        if names_field(line.filled, "question", chosen) or names_field(line.filled, "gold", chosen):
            return Header(line.cells, index + 1)
    index = max(range(len(opening)), key=lambda index: len(opening[index].filled))
    return Header(opening[index].cells, index + 1)


def read_grid(lines: Sequence[Line], chosen: Mapping[str, str]) -> Table:
    """Rows from lines, none of which is blank."""
    if not lines:
        return Table([])
    header = find_header(lines, chosen) or likeliest_header(lines, chosen)
    if not chosen and not any(names_field(header.names, field, chosen) for field in ("question", "gold")):
        raise AnchorLensError(
            f"No column of questions or answers is named at {lines[header.first_row - 1].where} "
            f"({', '.join(name[:40] for name in header.names[:30])}); name them with --column question=NAME "
            "--column gold=NAME, or by number from 1 if there is no header."
        )
    names = _distinct(header.names)
    rows, dropped = [], Counter[str]()
    for line in lines[header.first_row :]:
        if any(cell.strip() for cell in line.cells[len(names) :]):
            raise AnchorLensError(
                f"At {line.where} there are {len(line.cells)} cells for {len(names)} columns; "
                "put quotes around text that holds the separator."
            )
        if [cell.strip() for cell in line.cells] == [name.strip() for name in header.names]:
            dropped["repeated header"] += 1
        else:
            rows.append(Row(line.where, dict(zip(names, line.cells, strict=False))))
    has_header_line = header.first_row > 0 and lines[header.first_row - 1].cells == header.names
    skipped = header.first_row - has_header_line
    notes = [f"The table starts at {lines[skipped].where}; what is above it was skipped."] if skipped else []
    return Table(rows, notes, dropped)


def _distinct(names: Sequence[str]) -> list[str]:
    """Pad repeated names with spaces. They then keep their own cells but still count as one name."""
    seen: Counter[str] = Counter()
    padded = []
    for name in map(str.strip, names):
        padded.append(name + " " * seen[name_key(name)])
        seen[name_key(name)] += 1
    return padded
