"""Rows of an xlsx workbook."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from anchor_lens.data.readers.cells import as_text
from anchor_lens.data.readers.grid import Line, find_header, read_grid
from anchor_lens.data.readers.limits import check_file_size, check_row_count
from anchor_lens.data.readers.rows import Table
from anchor_lens.errors import AnchorLensError


def read_workbook(data: bytes, chosen: Mapping[str, str], origin: str, sheet: str | None) -> Table:
    """The named sheet, or else the only one that has questions and answers."""
    sheets, notes = _sheets(data, origin)
    if sheet is None:
        usable = [title for title, lines in sheets.items() if find_header(lines, chosen)]
        if len(usable) > 1:
            raise AnchorLensError(
                f"{origin} has questions on several sheets ({', '.join(usable)}); choose with --split SHEET."
            )
        sheet = usable[0] if usable else max(sheets, key=lambda title: len(sheets[title]))
    elif sheet not in sheets:
        raise AnchorLensError(f"{origin} has no sheet {sheet!r}; its sheets are {', '.join(sheets)}.")
    table = read_grid(sheets[sheet], chosen)
    return replace(table, notes=table.notes + notes[sheet][:1])


def _sheets(data: bytes, origin: str) -> tuple[dict[str, list[Line]], dict[str, list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_file_size(sum(part.file_size for part in archive.infolist()), len(data), origin)
            for part in archive.namelist():
                if part.startswith("xl/worksheets/"):
                    check_row_count(archive.read(part).count(b"</row>") - 1, origin)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            notes: dict[str, list[str]] = {sheet.title: [] for sheet in book.worksheets}
            sheets = {sheet.title: list(_lines(sheet, origin, notes[sheet.title])) for sheet in book.worksheets}
    except AnchorLensError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise AnchorLensError(f"{origin} is a zip archive but not a readable xlsx workbook.") from error
    return sheets, notes


def _lines(sheet: Any, origin: str, notes: list[str]) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
    rows = []
    for number, cells in enumerate(sheet.iter_rows(), 1):
        line = Line(f"row {number} of sheet {sheet.title!r} in {origin}", [_shown(cell) for cell in cells])
        if any(isinstance(cell.value, datetime.date) for cell in cells):
            notes.append(f"Date cells, first at {line.where}, were read as YYYY-MM-DD.")
        if line.filled:
            rows.append(line)
    # A cell beside the table is a remark, not a sign of a stray separator, so all rows get one width.
    width = max((len(line.cells) for line in rows), default=0)
    return (replace(line, cells=line.cells + [""] * (width - len(line.cells))) for line in rows)


def _shown(cell: Any) -> str:
    """The cell as the sheet shows it, where a format carries meaning: 007, 3.10, 50%."""
    if cell.data_type == "e":  # an error such as #N/A
        return ""
    if type(cell.value) in (int, float) and (form := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        whole, decimals, percent = form.groups("")
        number = cell.value * 100 if percent else cell.value
        return f"{number:0{len(whole) + len(decimals) + bool(decimals)}.{len(decimals)}f}{percent}"
    return cell.value if isinstance(cell.value, str) else as_text(cell.value) or ""
