"""Turns a table's source into rows of named cells. Question files and training logs are both read here.

Objects in memory are rows already, and `object_rows` only lists them. For a file, `file_rows` works in three steps:

1. Choose a parser by the file's format. Parquet and JSON name their own cells, so their rows need no further step.
2. Split the table into lines of cells: a workbook by choosing its sheet, and a text by choosing its separator.
3. Find the header among the first lines, and put its names on the cells of each line below it.

`table_file.py` opens, unpacks and bounds the file's bytes, and `row_limit.py` refuses a source with too many rows.
"""

import csv
import datetime
import json
import re
import sys
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from anchor_lens.data.readers import row_limit
from anchor_lens.data.readers.cells import JsonInteger, as_text
from anchor_lens.data.readers.table_file import (
    JSON_SUFFIXES,
    MAX_LINE_CHARACTERS,
    CutShort,
    TableFile,
    TextFile,
    half_written,
    open_unpacked,
    without_gz,
)
from anchor_lens.errors import AnchorLensError, argument

HEADER_SEARCH_LINES = 50

_SEPARATORS = "\t,;|"
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # Excel's first line, such as sep=;
_OPENS_JSON = re.compile(r'[\s\ufeff]*(\{\s*"|\[\s*[{\]])')
# An indented document has a line break after its first brace, and so does not match.
_OPENS_JSON_LINES = re.compile(r'[\s\ufeff]*\{[ \t]*["}]')
_NOT_SPACE = re.compile(r"\S")

# The columns' names, and the index of the first line of data.
Header = tuple[list[str], int]


class Row(NamedTuple):
    where: str
    """The row's place as a message names it, such as "line 3 of quiz.csv"."""
    cells: Any
    """A mapping from names to cells, or a list of cells until the header is known."""
    unended: bool = False
    """Whether it is a last line with no line end, which its writer may not have finished."""
    separator: str = ""


class _SeparatorFit(NamedTuple):
    """How well a separator splits a text's first lines. The greater of two fits is the better."""

    has_usable_header: bool
    has_even_rows: bool
    """Whether there are several columns, and every line below the header has as many cells as the header."""
    width: int


@dataclass
class TableReader(ABC):
    """Reads the rows of one source. A subclass says how to recognise its header and its records."""

    origin: str
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    streamed: ClassVar[bool] = False
    """Whether a file may be of any size and still growing. If not, it is held to the limits and read whole."""

    @abstractmethod
    def find_header(self, opening: Sequence[Row]) -> Header | None:
        """Return the header among a table's first lines, or None if they have no usable header."""

    @abstractmethod
    def json_rows(self, documents: Iterator[Row]) -> Iterator[Row]:
        """Yield the rows inside a file's top-level JSON values."""

    def guess_header(self, opening: Sequence[Row]) -> Header | None:
        """Return a header to use when `find_header` finds none, or None if the text is then no table."""
        return None

    def check_header(self, names: Sequence[str], where: str) -> None:  # noqa: B027 (optional)
        """Raise if a table with this header is of no use."""

    def keeps_leading_spaces(self, first_lines: Iterator[Row]) -> bool:
        """Whether a space after a separator belongs to its cell. Usually it only follows the separator."""
        return False

    def take_schema(self, metadata: Mapping[bytes, bytes]) -> None:  # noqa: B027 (optional)
        """Learn what a Parquet file says about its columns, before its rows are read."""

    def free_text_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        """Yield the rows of a text that is neither JSON nor a table."""
        return iter(())

    def object_rows(self, source: Any) -> list[Any]:
        """Return the records of a DataFrame, a Dataset, a mapping of columns or any other iterable."""
        if _is_a(source, "pandas", "DataFrame"):
            source = self._frame_records(source)
        elif _is_a(source, "datasets", "DatasetDict") or _is_a(source, "datasets", "IterableDatasetDict"):
            raise AnchorLensError(f"{self.origin} holds the splits {', '.join(source)}; pass one of them.")
        elif _is_a(source, "datasets", "Dataset"):
            self._check_count(len(source))
            source = source.with_format(None)
        elif isinstance(source, Mapping) and all(isinstance(column, list | tuple) for column in source.values()):
            source = self._column_records(source)
        elif isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
            kind = type(source).__name__
            raise AnchorLensError(f"Rows come from a path, a Dataset, a DataFrame or dicts, not from a single {kind}.")
        if self.streamed:
            return list(source)
        return row_limit.list_within_limit(source, self.origin)

    def _frame_records(self, frame: Any) -> Any:
        """Return a DataFrame's rows as dicts. A named index counts as a column."""
        self._check_count(len(frame))
        repeated_names = list(frame.columns[frame.columns.duplicated()])
        if repeated_names:
            raise AnchorLensError(f"{self.origin} has more than one column named {repeated_names[0]!r}.")
        index_names = [name for name in frame.index.names if name and name not in frame.columns]
        if index_names:
            frame = frame.reset_index(index_names)
        return frame.to_dict("records")

    def _column_records(self, columns: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
        """Turn a mapping from names to columns into a dict for each row."""
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
            raise AnchorLensError(f"The columns of {self.origin} differ in length: {lengths}.")
        return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))

    def _check_count(self, rows: int) -> None:
        if not self.streamed:
            row_limit.check_count(rows, self.origin)

    def file_rows(self, path: Path, sheet: str | None = None) -> Iterator[Row]:
        """Yield the rows of a file, plain or gzipped. `sheet` chooses among a workbook's sheets."""
        usual_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
        try:
            with open_unpacked(path, self.origin) as stream:
                yield from self._rows_by_format(TableFile(stream, path, self.origin, self.streamed), sheet)
        finally:
            csv.field_size_limit(usual_limit)  # it is global to the process

    # 1. Choose a parser.

    def _rows_by_format(self, file: TableFile, sheet: str | None) -> Iterator[Row]:
        if file.is_workbook():
            return self._workbook_rows(file, sheet)
        if sheet is not None:
            raise AnchorLensError(f"A split picks part of a hub dataset or a workbook, and {self.origin} is neither.")
        if file.is_parquet():
            return self._parquet_rows(file)
        text_file = TextFile(file, self.encoding, self.notes)
        if self.streamed:
            if _OPENS_JSON_LINES.match(text_file.text):
                return self.json_rows(self._growing_json_documents(text_file.lines()))
            if _OPENS_JSON.match(text_file.text):
                return self.json_rows(self._json_documents(text_file.whole()))
        elif without_gz(file.path).suffix.lower() in JSON_SUFFIXES or _OPENS_JSON.match(text_file.text):
            row_limit.check_json(text_file)
            return self.json_rows(self._json_documents(text_file.text))
        return self._delimited_rows(text_file)

    def _parquet_rows(self, file: TableFile) -> Iterator[Row]:
        import pyarrow.parquet

        parquet = None
        row_number = 0
        unpacked_bytes = 0
        try:
            parquet = pyarrow.parquet.ParquetFile(file.stream)
            self._check_count(parquet.metadata.num_rows)
            self.take_schema(parquet.schema_arrow.metadata or {})
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            file.size_limit.check(sum(group.total_byte_size for group in groups))
            # The batches are small, since a value that is stored once and repeated shows its size only when read.
            for batch in parquet.iter_batches(64):
                unpacked_bytes += batch.nbytes
                file.size_limit.check(unpacked_bytes)
                for record in batch.to_pylist():
                    row_number += 1
                    yield Row(f"row {row_number} of {self.origin}", record)
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            # Opening reads the footer, which a writer adds last.
            error_type = CutShort if parquet is None else AnchorLensError
            raise error_type(f"{self.origin} is not a readable Parquet file; it may be cut short.") from error

    def _json_documents(self, text: str, line_number: int = 1) -> Iterator[Row]:
        """Yield each top-level JSON value, so that JSON and JSONL need not be told apart."""
        decoder = _PLAIN_JSON if self.streamed else _JSON_AS_WRITTEN
        start = 0
        end = 0
        while True:
            next_value = _NOT_SPACE.search(text, end)
            if not next_value:
                return
            line_number += text.count("\n", start, next_value.start())
            start = next_value.start()
            where = f"line {line_number} of {self.origin}"
            try:
                document, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
                is_at_the_end = error.msg.startswith("Unterminated") or error.pos >= len(text.rstrip())
                error_type = CutShort if is_at_the_end else AnchorLensError
                raise error_type(f"From {where} on, the JSON is not valid: {fault}.") from None
            except KeyError as key:  # from _object_without_clashes
                raise AnchorLensError(f"From {where} on, a JSON object has two values for {key}.") from None
            except (ArithmeticError, ValueError):
                raise AnchorLensError(f"From {where} on, the JSON has too large a number.") from None
            except RecursionError:
                raise AnchorLensError(f"From {where} on, the JSON is nested beyond the limit.") from None
            yield Row(where, document)

    def _growing_json_documents(self, lines: Iterator[str]) -> Iterator[Row]:
        """Yield the JSON value on each line. A last line that is not valid is taken as half-written, and skipped."""
        for number, line in enumerate(lines, 1):
            try:
                yield from list(self._json_documents(line, number))  # listed first, so a bad line gives no rows
            except AnchorLensError:
                where = f"line {number} of {self.origin}"
                if any(later_line.strip() for later_line in lines):
                    raise AnchorLensError(f"At {where}, the text is not valid JSON, and more lines follow.") from None
                self.notes.append(half_written(where))

    # 2. Split a workbook or a text into lines of cells.

    def _workbook_rows(self, file: TableFile, title: str | None) -> Iterator[Row]:
        """Yield the rows of the sheet with this title, or of the default sheet."""
        import openpyxl

        first_dates: dict[str, str] = {}
        try:
            # openpyxl warns about styles that it does not know.
            with zipfile.ZipFile(file.stream) as archive, warnings.catch_warnings(action="ignore"):
                file.size_limit.check(sum(part.file_size for part in archive.infolist()))
                row_limit.check_workbook(archive, self.origin)
                book = openpyxl.load_workbook(file.stream, read_only=True, data_only=True)
                sheets = {sheet.title: self._sheet_lines(sheet, first_dates) for sheet in book.worksheets}
        except AnchorLensError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise AnchorLensError(f"{self.origin} is a zip archive but not a readable xlsx workbook.") from error
        if title is None:
            title = self._default_sheet(sheets)
        if title not in sheets:
            raise AnchorLensError(f"{self.origin} has no sheet {title!r}; its sheets are {', '.join(sheets)}.")
        yield from self._named_rows(iter(sheets[title]))
        if title in first_dates:
            self.notes.append(f"Date cells, first at {first_dates[title]}, were read as YYYY-MM-DD.")

    def _default_sheet(self, sheets: Mapping[str, list[Row]]) -> str:
        """Return the title of the only sheet with a usable header, or of the longest sheet if none has one."""
        usable = [title for title, lines in sheets.items() if self.find_header(lines[:HEADER_SEARCH_LINES])]
        if len(usable) > 1:
            names = ", ".join(usable)
            remedy = argument("split", usable[0])
            raise AnchorLensError(f"{self.origin} has tables on several sheets ({names}); choose one, as in {remedy}.")
        if usable:
            return usable[0]
        return max(sheets, key=lambda title: len(sheets[title]))

    def _sheet_lines(self, sheet: Any, first_dates: dict[str, str]) -> list[Row]:
        """Return a sheet's lines that are not blank. The place of its first date goes into `first_dates`."""
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
        lines = []
        for number, cells in enumerate(sheet.iter_rows(), 1):
            line = Row(f"row {number} of sheet {sheet.title!r} in {self.origin}", list(map(_as_shown, cells)))
            if any(isinstance(cell.value, datetime.date) for cell in cells):
                first_dates.setdefault(sheet.title, line.where)
            if filled(line.cells):
                lines.append(line)
        # A cell beside the table is a remark, not a sign of a stray separator, so all rows get one width.
        width = max((len(line.cells) for line in lines), default=0)
        return [Row(line.where, line.cells + [""] * (width - len(line.cells))) for line in lines]

    def _delimited_rows(self, file: TextFile) -> Iterator[Row]:
        """Yield the rows of a text such as CSV or TSV, split at the separator that fits best."""
        hint = _SEPARATOR_HINT.match(file.text)
        candidates = hint[1] if hint else _SEPARATORS
        fits = {separator: self._separator_fit(file, separator) for separator in candidates}
        separator = max(fits, key=lambda candidate: fits[candidate])
        if fits[separator].width == 0 and not fits[separator].has_usable_header:
            yield from self.free_text_rows(_lines_without_hint(file))
            return
        if not self.streamed:
            row_limit.check_delimited(file, separator)
        first_lines = self._split_lines(file, separator, HEADER_SEARCH_LINES, skipinitialspace=False)
        skips_spaces = not self.keeps_leading_spaces(first_lines)
        lines = self._split_lines(file, separator, strict=not self.streamed, skipinitialspace=skips_spaces)
        try:
            if not self.streamed:
                lines = iter(list(lines))  # so that a fault in the quoting shows before any row is given
        except AnchorLensError:
            if separator != "\t":
                raise
            # Many programs write TSV with no quoting at all.
            yield from self._named_rows(
                self._split_lines(file, separator, quoting=csv.QUOTE_NONE, skipinitialspace=skips_spaces)
            )
            self.notes.append(f"{self.origin} does not follow CSV's quoting, so quotes are text.")
        else:
            yield from self._named_rows(lines)

    def _separator_fit(self, file: TextFile, separator: str) -> _SeparatorFit:
        # Without a bound on the lines, a stray quote would take in the whole file.
        lines = self._split_lines(file, separator, most_lines=10_000)
        opening = list(islice(lines, HEADER_SEARCH_LINES))
        usable_header = self.find_header(opening)
        names, data_start = usable_header or self.guess_header(opening) or ([], 0)
        has_even_rows = len(names) > 1 and all(len(line.cells) == len(names) for line in opening[data_start:])
        return _SeparatorFit(bool(usable_header), has_even_rows, len(names))

    def _split_lines(
        self, file: TextFile, separator: str, most_lines: int | None = None, **dialect: Any
    ) -> Iterator[Row]:
        """Yield the cells of each line that is not blank. `dialect` goes to `csv.reader`."""
        lines = islice(_lines_without_hint(file), most_lines)
        reader = csv.reader(lines, delimiter=separator, **{"skipinitialspace": True, **dialect})
        where = f"line 1 of {self.origin}"
        try:
            for cells in reader:
                if filled(cells):
                    yield Row(where, cells, file.unended, separator)
                where = f"line {reader.line_num + 1} of {self.origin}"
        except csv.Error:
            fault = 'a quoted cell is not closed where it should be; write a quote inside one as ""'
            raise AnchorLensError(f"At {where}, {fault}.") from None

    # 3. Name the cells.

    def _named_rows(self, lines: Iterator[Row]) -> Iterator[Row]:
        """Yield the lines below the header, with the header's names on their cells."""
        opening = list(islice(lines, HEADER_SEARCH_LINES))
        header, data_start = self.find_header(opening) or self.guess_header(opening) or ([], 0)
        # For a table with no header line, `find_header` makes up the names.
        has_header_line = data_start > 0 and opening[data_start - 1].cells == header
        table_start = data_start - 1 if has_header_line else data_start
        if table_start > 0 and not self.streamed:
            self.notes.append(f"The table starts at {opening[table_start].where}; what is above it was skipped.")
        header = [name.strip() for name in header]
        if data_start > 0:
            self.check_header(header, opening[data_start - 1].where)
        # A spreadsheet may end every line of a log in thousands of empty columns.
        n_named = max((place for place, name in enumerate(header, 1) if name), default=0)
        names = distinct(header[:n_named] if self.streamed else header)
        # A short line of a streamed file gets empty cells. A short line of any other file lacks those columns.
        padding = [""] * len(names) if self.streamed else []
        for where, cells, unended, separator in chain(opening[data_start:], lines):
            if filled(cells[len(header) :]):
                counts = f"{len(cells)} cells for {len(header)} columns"
                raise AnchorLensError(f"At {where} there are {counts}; put quotes around text with the separator.")
            if list(map(str.strip, cells)) == header:
                self.dropped["repeated header"] += 1
            else:
                yield Row(where, dict(zip(names, cells + padding, strict=False)), unended, separator)


def _lines_without_hint(file: TextFile) -> Iterator[str]:
    """Yield the file's lines, with a blank one in place of Excel's separator hint, so that line numbers still hold."""
    for number, line in enumerate(file.lines(), 1):
        yield "\n" if number == 1 and _SEPARATOR_HINT.match(line) else line


def _object_without_clashes(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object's dict. Raise KeyError if a key has two different values."""
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] != value:
                raise KeyError(key)
    return record


_PLAIN_JSON = json.JSONDecoder()
# This keeps numbers as they were written, since the answer 3.10 is not the answer 3.1.
_JSON_AS_WRITTEN = json.JSONDecoder(
    parse_int=JsonInteger, parse_float=Decimal, object_pairs_hook=_object_without_clashes, strict=False
)


def _as_shown(cell: Any) -> str:
    """Return a workbook's cell as the sheet shows it, where the number format carries meaning: 007, 3.10, 50%."""
    if cell.data_type == "e":  # an error such as #N/A
        return ""
    if isinstance(cell.value, str):
        return cell.value
    is_number = type(cell.value) in (int, float)
    number_format = re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format) if is_number else None
    if not number_format:
        return as_text(cell.value) or ""
    whole_digits, decimals, percent = number_format.groups("")
    number = cell.value * 100 if percent else cell.value
    width = len(whole_digits)
    if decimals:
        width += len(".") + len(decimals)
    return f"{number:0{width}.{len(decimals)}f}{percent}"


def _is_a(source: object, library: str, class_name: str) -> bool:
    """Check an object's class without importing its library. Whoever holds such an object has imported it already."""
    return library in sys.modules and isinstance(source, getattr(sys.modules[library], class_name))


def filled(cells: Iterable[str]) -> list[str]:
    """Return the cells that are not blank, stripped."""
    return list(filter(None, map(str.strip, cells)))


def distinct(names: Iterable[str]) -> list[str]:
    """Pad repeated names with spaces. They then keep their own cells but still count as one name."""
    padded: dict[str, None] = {}
    latest: dict[str, str] = {}
    for name in names:
        candidate = latest.get(name, name)
        while candidate in padded:
            candidate += " "
        padded[candidate] = None
        latest[name] = candidate
    return list(padded)
