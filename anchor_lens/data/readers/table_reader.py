"""The one reader of tables, for question files and training logs: from bytes or objects to rows of named cells."""

import csv
import datetime
import gzip
import io
import json
import re
import sys
import warnings
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from anchor_lens.data.readers.cells import JsonInteger, as_text
from anchor_lens.data.readers.decoding import CHUNK_BYTES, check_stream, codec, decode, decode_opening
from anchor_lens.errors import AnchorLensError, argument

MAX_ROWS = 5_000_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_EXPANSION = 200
HARMLESS_BYTES = 32 * 1024**2  # small files can compress extremely well
MAX_LINE_CHARACTERS = 1 << 26
HEADER_SEARCH_LINES = 50

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"BZh9|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or Zstandard",
    rb"version https://git-lfs": "a Git LFS pointer in place of the data",
}
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)  # Excel's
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


class CutShort(AnchorLensError):
    """A Parquet file that has no end, or none yet."""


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
        """The header among a table's first lines, if they have one that can be used."""

    @abstractmethod
    def json_rows(self, documents: Iterator[Row]) -> Iterator[Row]:
        """The rows inside a file's top-level JSON values."""

    def guess_header(self, opening: Sequence[Row]) -> Header | None:
        """What to take for the header when none is found, or None if the text is then no table."""
        return None

    def check_header(self, names: Sequence[str], where: str) -> None:  # noqa: B027 (optional)
        """Raise if a table with this header is of no use."""

    def take_schema(self, metadata: Mapping[bytes, bytes]) -> None:  # noqa: B027 (optional)
        """Learn what a Parquet file says about its columns, before its rows are read."""

    def free_text_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        """The rows of a text that is neither JSON nor a table."""
        return iter(())

    def object_rows(self, source: Any) -> list[Any]:
        """The records of a DataFrame, a Dataset, a mapping of columns or any other iterable."""
        if _is_a(source, "pandas", "DataFrame"):
            self._check_count(len(source))
            for name in source.columns[source.columns.duplicated()]:
                raise AnchorLensError(f"{self.origin} has more than one column named {name!r}.")
            named_index = [name for name in source.index.names if name and name not in source.columns]
            source = (source.reset_index(named_index) if named_index else source).to_dict("records")
        elif _is_a(source, "datasets", "DatasetDict") or _is_a(source, "datasets", "IterableDatasetDict"):
            raise AnchorLensError(f"{self.origin} holds the splits {', '.join(source)}; pass one of them.")
        elif _is_a(source, "datasets", "Dataset"):
            self._check_count(len(source))
            source = source.with_format(None)
        elif isinstance(source, Mapping) and all(isinstance(column, list | tuple) for column in source.values()):
            if len(set(map(len, source.values()))) > 1:
                lengths = ", ".join(f"{name} has {len(column)}" for name, column in source.items())
                raise AnchorLensError(f"The columns of {self.origin} differ in length: {lengths}.")
            names = list(source)
            source = (dict(zip(names, cells, strict=True)) for cells in zip(*source.values(), strict=True))
        elif isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
            kind = type(source).__name__
            raise AnchorLensError(f"Rows come from a path, a Dataset, a DataFrame or dicts, not from a single {kind}.")
        records = list(islice(source, None if self.streamed else MAX_ROWS + 1))  # an iterable may have no end
        self._check_count(len(records))
        return records

    def file_rows(self, path: Path, sheet: str | None = None) -> Iterator[Row]:
        """The rows of a file, plain or gzipped. Its content tells the format, since names often mislead."""
        usual_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
        try:
            with path.open("rb") as file, gzip.open(file) if file.peek()[:2] == b"\x1f\x8b" else file as stream:
                yield from self._stream_rows(stream, path, sheet)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise AnchorLensError(f"{self.origin} is a damaged or incomplete gzip file.") from error
        except OSError as error:
            raise AnchorLensError(f"{path} cannot be read: {error.strerror}.") from error
        finally:
            csv.field_size_limit(usual_limit)  # it is global to the process

    def _stream_rows(self, stream: Any, path: Path, sheet: str | None) -> Iterator[Row]:
        self._packed = path.stat().st_size
        room = self._check_size(self._packed)
        data = stream.read(CHUNK_BYTES if self.streamed else room + 1)
        self._check_size(len(data))
        stream = stream if self.streamed else io.BytesIO(data)
        stream.seek(0)
        for signature, kind in UNSUPPORTED.items():
            if re.match(signature, data):
                raise AnchorLensError(f"{self.origin} is {kind}; save it as CSV, JSONL or Parquet, plain or gzipped.")
        if data.startswith(b"PK\x03\x04"):
            if self.streamed:
                raise AnchorLensError(f"{self.origin} is a workbook or archive; save it as CSV, JSONL or Parquet.")
            return self._workbook_rows(stream, sheet)
        if sheet is not None:
            raise AnchorLensError(f"A split picks part of a hub dataset or a workbook, and {self.origin} is neither.")
        if data.startswith(b"PAR1") or (path.suffix == ".parquet" and b"PAR1".startswith(data)):
            return self._parquet_rows(stream)
        if self.streamed:
            text = decode_opening(data, self.origin, self.encoding)
            file = io.TextIOWrapper(stream, codec(self.encoding))
            if re.match(r'[\s\ufeff]*\{[ \t]*["}]', text):
                return self.json_rows(self._growing_json(self._lines(file)))
        else:
            text = decode(data, self.origin, self.encoding)
        is_named_json = not self.streamed and without_gz(path).suffix.lower() in JSON_SUFFIXES
        if is_named_json or re.match(r'[\s\ufeff]*(\{\s*"|\[\s*[{\]])', text):
            self._check_count(_most_items(text))
            return self.json_rows(self._json("".join(self._lines(file)) if self.streamed else text))
        return self._delimited_rows(file if self.streamed else io.StringIO(text), text)

    def _check_count(self, rows: int) -> None:
        if rows > MAX_ROWS and not self.streamed:
            raise AnchorLensError(f"{self.origin} is over the limit of {MAX_ROWS:,} rows; pass a part of it.")

    def _check_size(self, unpacked: int) -> int:
        """Returns the most bytes that the file may unpack to."""
        room = min(MAX_FILE_BYTES, max(HARMLESS_BYTES, MAX_EXPANSION * self._packed))
        if unpacked > room and not self.streamed:
            limit = f"{MAX_FILE_BYTES >> 30} GiB" if room == MAX_FILE_BYTES else f"{MAX_EXPANSION} times its size"
            raise AnchorLensError(f"{self.origin}, unpacked, is over the limit of {limit}; pass a part of it.")
        return room

    def _parquet_rows(self, stream: io.BufferedIOBase) -> Iterator[Row]:
        import pyarrow.parquet

        file = None
        number = 0
        unpacked = 0
        try:
            file = pyarrow.parquet.ParquetFile(stream)
            self._check_count(file.metadata.num_rows)
            self.take_schema(file.schema_arrow.metadata or {})
            self._check_size(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)))
            for batch in file.iter_batches(64):  # few, since repeated values show their size only once read
                self._check_size(unpacked := unpacked + batch.nbytes)
                for record in batch.to_pylist():
                    yield Row(f"row {(number := number + 1)} of {self.origin}", record)
        except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
            kind = CutShort if file is None else AnchorLensError
            raise kind(f"{self.origin} is not a readable Parquet file; it may be cut short.") from error

    def _workbook_rows(self, stream: io.BufferedIOBase, title: str | None) -> Iterator[Row]:
        """The named sheet, or else the only one that has a usable header."""
        import openpyxl

        try:
            with zipfile.ZipFile(stream) as archive, warnings.catch_warnings(action="ignore"):  # about styles
                self._check_size(sum(part.file_size for part in archive.infolist()))
                for part in filter(re.compile("xl/worksheets/").match, archive.namelist()):
                    self._check_count(archive.read(part).count(b"</row>") - 1)
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                dates = dict[str, str]()
                sheets = {sheet.title: self._sheet_lines(sheet, dates) for sheet in book.worksheets}
        except AnchorLensError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise AnchorLensError(f"{self.origin} is a zip archive but not a readable xlsx workbook.") from error
        usable = [name for name, lines in sheets.items() if self.find_header(lines[:HEADER_SEARCH_LINES])]
        if title is None and len(usable) > 1:
            names = ", ".join(usable)
            remedy = argument("split", usable[0])
            raise AnchorLensError(f"{self.origin} has tables on several sheets ({names}); choose one, as in {remedy}.")
        if title is None:
            title = max(usable or sheets, key=lambda name: len(sheets[name]))
        if title not in sheets:
            raise AnchorLensError(f"{self.origin} has no sheet {title!r}; its sheets are {', '.join(sheets)}.")
        yield from self._named_rows(iter(sheets[title]))
        if title in dates:
            self.notes.append(f"Date cells, first at {dates[title]}, were read as YYYY-MM-DD.")

    def _sheet_lines(self, sheet: Any, first_dates: dict[str, str]) -> list[Row]:
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
        lines = []
        for number, cells in enumerate(sheet.iter_rows(), 1):
            line = Row(f"row {number} of sheet {sheet.title!r} in {self.origin}", list(map(_shown, cells)))
            if any(isinstance(cell.value, datetime.date) for cell in cells):
                first_dates.setdefault(sheet.title, line.where)
            if filled(line.cells):
                lines.append(line)
        # A cell beside the table is a remark, not a sign of a stray separator, so all rows get one width.
        width = max((len(line.cells) for line in lines), default=0)
        return [Row(line.where, line.cells + [""] * (width - len(line.cells))) for line in lines]

    def _json(self, text: str, line: int = 1) -> Iterator[Row]:
        """Each top-level value, so that JSON and JSONL need not be told apart."""
        decoder = _PLAIN_JSON if self.streamed else _JSON_AS_WRITTEN
        start = 0
        end = 0
        while following := _NOT_SPACE.search(text, end):
            line += text.count("\n", start, following.start())
            start = following.start()
            where = f"line {line} of {self.origin}"
            try:
                document, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                fault = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
                raise AnchorLensError(f"From {where} on, the JSON is not valid: {fault}.") from None
            except KeyError as key:
                raise AnchorLensError(f"From {where} on, a JSON object has two values for {key}.") from None
            except (ArithmeticError, ValueError):
                raise AnchorLensError(f"From {where} on, the JSON has too large a number.") from None
            except RecursionError:
                raise AnchorLensError(f"From {where} on, the JSON is nested beyond the limit.") from None
            yield Row(where, document)

    def _growing_json(self, lines: Iterator[str]) -> Iterator[Row]:
        """A value on each line, of which the last may be half-written."""
        for number, line in enumerate(lines, 1):
            try:
                yield from list(self._json(line, number))
            except AnchorLensError:
                where = f"line {number} of {self.origin}"
                if any(map(str.strip, lines)):
                    raise AnchorLensError(f"At {where}, the text is not valid JSON, and more lines follow.") from None
                self.notes.append(half_written(where))

    def _lines(self, file: io.TextIOBase) -> Iterator[str]:
        file.seek(0)
        for number in count(1):
            try:
                line = file.readline(MAX_LINE_CHARACTERS)
            except UnicodeError:
                check_stream(cast(Any, file).buffer, self.origin, self.encoding)
                # The writer of a growing file has stopped inside a character.
                self._unended = True
                note = half_written(f"line {number} of {self.origin}")
                if note not in self.notes:
                    self.notes.append(note)
                return
            if not line:
                return
            if len(line) == MAX_LINE_CHARACTERS:
                raise AnchorLensError(f"Line {number} of {self.origin} is over {len(line):,} characters long.")
            line = line.lstrip("\ufeff").rstrip("\x1a")
            self._unended = not line.endswith("\n")
            yield "\n" if number == 1 and _SEPARATOR_HINT.match(line) else line

    def _delimited_rows(self, file: io.TextIOBase, text: str) -> Iterator[Row]:
        hint = _SEPARATOR_HINT.match(text)
        fits = {separator: self._fit(file, separator) for separator in (hint[1] if hint else "\t,;|")}
        separator = max(fits, key=fits.__getitem__)
        if not any(fits[separator]):
            yield from self.free_text_rows(self._lines(file))
            return
        if text.count("\n") > MAX_ROWS:  # counting rows is far quicker than keeping them
            file.seek(0)
            with suppress(csv.Error):  # reported below, with its line
                self._check_count(sum(map(any, csv.reader(file, delimiter=separator, skipinitialspace=True))) - 1)
        lines = self._split(self._lines(file), separator, strict=not self.streamed)
        try:
            lines = lines if self.streamed else iter(list(lines))
        except AnchorLensError:
            if separator != "\t":
                raise
            # Many programs write TSV with no quoting at all.
            yield from self._named_rows(self._split(self._lines(file), separator, quoting=csv.QUOTE_NONE))
            self.notes.append(f"{self.origin} does not follow CSV's quoting, so quotes are text.")
        else:
            yield from self._named_rows(lines)

    def _fit(self, file: io.TextIOBase, separator: str) -> tuple[bool, bool, int]:
        """Whether the separator reveals a usable header, whether the rows then have its width, and that width."""
        lines = islice(self._lines(file), 10_000)  # a stray quote would otherwise take in the whole file
        opening = list(islice(self._split(lines, separator), HEADER_SEARCH_LINES))
        usable = self.find_header(opening)
        names, start = usable or self.guess_header(opening) or ([], 0)
        return bool(usable), len(names) > 1 and all(len(row.cells) == len(names) for row in opening[start:]), len(names)

    def _split(self, lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[Row]:
        """The cells of each line that has any."""
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
        where = f"line 1 of {self.origin}"
        try:
            for cells in reader:
                if filled(cells):
                    yield Row(where, cells, self._unended, separator)
                where = f"line {reader.line_num + 1} of {self.origin}"
        except csv.Error:
            fault = 'a quoted cell is not closed where it should be; write a quote inside one as ""'
            raise AnchorLensError(f"At {where}, {fault}.") from None

    def _named_rows(self, lines: Iterator[Row]) -> Iterator[Row]:
        """The lines below the header, with its names on their cells."""
        opening = list(islice(lines, HEADER_SEARCH_LINES))
        header, start = self.find_header(opening) or self.guess_header(opening) or ([], 0)
        skipped = start - (start > 0 and opening[start - 1].cells == header)
        if skipped and not self.streamed:
            self.notes.append(f"The table starts at {opening[skipped].where}; what is above it was skipped.")
        header = [name.strip() for name in header]
        if start:
            self.check_header(header, opening[start - 1].where)
        names = distinct(header)
        padding = [""] * len(header) * self.streamed
        for where, cells, unended, separator in chain(opening[start:], lines):
            if filled(cells[len(names) :]):
                counts = f"{len(cells)} cells for {len(names)} columns"
                raise AnchorLensError(f"At {where} there are {counts}; put quotes around text with the separator.")
            if list(map(str.strip, cells)) == header:
                self.dropped["repeated header"] += 1
            else:
                yield Row(where, dict(zip(names, cells + padding, strict=False)), unended, separator)


def _most_items(text: str) -> int:
    """The most JSON values side by side in the outer three levels, where every layout has its rows, unparsed."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    others = bytes(set(range(256)) - set(b'"[]{},'))
    signs = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), others), np.uint8)
    signs = signs[~np.logical_xor.accumulate(signs == ord('"'))]  # what is outside strings
    opens = signs == ord("[")
    commas = signs == ord(",")
    depth = np.cumsum(opens.astype(np.int8) - (signs == ord("]")), dtype=np.int8)
    starts = [np.flatnonzero(np.append(opens[(opens | commas) & (depth == level)], True)) for level in (1, 2)]
    return int(max(len(starts[0]) - 1, *(np.diff(own).max(initial=0) for own in starts)))


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs) and (clashes := [key for key, value in pairs if record[key] != value]):
        raise KeyError(clashes[0])
    return record


_PLAIN_JSON = json.JSONDecoder()
# As an answer, 3.10 is not 3.1.
_JSON_AS_WRITTEN = json.JSONDecoder(
    parse_int=JsonInteger, parse_float=Decimal, object_pairs_hook=_unambiguous, strict=False
)


def _shown(cell: Any) -> str:
    """The cell as the sheet shows it, where a format carries meaning: 007, 3.10, 50%."""
    if cell.data_type == "e":  # an error such as #N/A
        return ""
    if type(cell.value) in (int, float) and (form := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        whole, decimals, percent = form.groups("")
        number = cell.value * 100 if percent else cell.value
        return f"{number:0{len(whole) + len(decimals) + bool(decimals)}.{len(decimals)}f}{percent}"
    return cell.value if isinstance(cell.value, str) else as_text(cell.value) or ""


def _is_a(source: object, library: str, kind: str) -> bool:
    """Whoever holds such an object has imported its library, so there is no need to import it here."""
    return library in sys.modules and isinstance(source, getattr(sys.modules[library], kind))


def filled(cells: Iterable[str]) -> list[str]:
    return list(filter(None, map(str.strip, cells)))


def distinct(names: Iterable[str]) -> list[str]:
    """Pad repeated names with spaces. They then keep their own cells but still count as one name."""
    padded: dict[str, None] = {}
    for name in names:
        while name in padded:
            name += " "
        padded[name] = None
    return list(padded)


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def half_written(where: str) -> str:
    return f"The last line ({where}) is half-written and was skipped, so its step may be incomplete."
