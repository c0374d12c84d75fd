"""A log's rows, one at a time, from JSON lines, CSV, Parquet or verl's console output."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from anchor_lens.data.readers.delimited import SEPARATORS, cells_up_to
from anchor_lens.data.readers.encoding import detect
from anchor_lens.data.readers.files import GZIP, PARQUET, UNSUPPORTED, ZIP
from anchor_lens.data.readers.grid import HEADER_SEARCH_LINES
from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.exports import names_step, records_of
from anchor_lens.retention.logs.record import Record

_MAX_LINE = 1 << 26
_CONSOLE = re.compile(r"\bstep:\d+ - .*")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

Lines = Iterator[tuple[int, str]]


class HalfWritten(AnchorLensError):
    """A Parquet file that has no end yet."""


def records(path: Path, notes: list[str]) -> Iterator[Record]:
    """Each row of the file. What is skipped is added to `notes`."""
    try:
        with path.open("rb") as file:
            packed = file.read(2) == GZIP
        with gzip.open(path) if packed else path.open("rb") as file:
            opening = file.read(1 << 16)
            file.seek(0)
            if opening.startswith(PARQUET) or (path.suffix == ".parquet" and PARQUET.startswith(opening)):
                yield from _parquet(file, path.name, notes)
            elif opening.startswith((ZIP, *UNSUPPORTED)):
                raise AnchorLensError(f"{path.name} is not a log that can be read; save it as CSV, JSONL or Parquet.")
            else:
                # Only whole lines are judged, since the opening may end inside a character.
                encoding, _ = detect(opening[: opening.rfind(b"\n") + 1] or opening)
                yield from _text(io.TextIOWrapper(file, encoding, "backslashreplace"), path.name, notes)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AnchorLensError(f"{path.name} is a damaged or incomplete gzip file.") from None
    except OSError as error:
        raise AnchorLensError(f"{path} cannot be read: {error.strerror}.") from None


def half_written(where: str) -> str:
    return f"The last line ({where}) is half-written and was skipped, so its step may be incomplete."


def _parquet(file: object, origin: str, notes: list[str]) -> Iterator[Record]:
    try:
        table = pq.ParquetFile(file)
    except (pa.ArrowException, OSError):
        raise HalfWritten(f"{origin} is a damaged or half-written Parquet file.") from None
    rows = chain.from_iterable(batch.to_pylist() for batch in table.iter_batches(batch_size=256))
    try:
        for number, row in enumerate(rows, start=1):
            yield from records_of(f"row {number} of {origin}", row.items(), notes)
    except (pa.ArrowException, OSError):
        raise AnchorLensError(f"{origin} is a damaged Parquet file.") from None


def _text(file: io.TextIOBase, origin: str, notes: list[str]) -> Iterator[Record]:
    lines = _numbered(file, origin)
    opening = list(islice((entry for entry in lines if entry[1].strip()), HEADER_SEARCH_LINES))
    if not opening:
        return
    first, everything = opening[0][1].strip(), chain(opening, lines)
    if first == "{" or re.match(r"\[\s*(\{|$)", first):
        yield from _json_document("".join(line for _, line in everything), origin, notes)
    elif re.match(r'\{\s*("|\})', first):
        yield from _json_lines(everything, origin, notes)
    elif header := _find_header(opening):
        with cells_up_to(_MAX_LINE):
            yield from _delimited(chain(opening[header[0] :], lines), header[1], origin, notes)
    else:
        yield from _console(everything, origin, notes)


def _numbered(file: io.TextIOBase, origin: str) -> Lines:
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
        if len(line) == _MAX_LINE:
            raise AnchorLensError(f"Line {number} of {origin} is over {_MAX_LINE:,} characters long.")
        yield number, line.lstrip("\ufeff").rstrip("\x1a")


def _json_lines(lines: Lines, origin: str, notes: list[str]) -> Iterator[Record]:
    broken = None
    for number, line in lines:
        if not line.strip():
            continue
        if broken:
            raise AnchorLensError(f"At {broken}, the text is not a JSON object, and more lines follow it.")
        try:
            cells = json.loads(line)
        except (ValueError, RecursionError):
            broken = f"line {number} of {origin}"
            continue
        yield from _objects(cells, f"line {number} of {origin}", notes)
    if broken:
        notes.append(half_written(broken))


def _json_document(text: str, origin: str, notes: list[str]) -> Iterator[Record]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AnchorLensError(f"{origin} is not whole JSON at line {getattr(error, 'lineno', 1)}.") from None
    yield from _objects(content, origin, notes)


def _objects(content: object, where: str, notes: list[str]) -> Iterator[Record]:
    """One object, a list of them, or the entries of a trainer's state."""
    if isinstance(content, dict) and "log_history" not in content:
        nested = content.get("data")  # verl's file logger
        yield from records_of(where, (nested | content if isinstance(nested, dict) else content).items(), notes)
        return
    entries = content["log_history"] if isinstance(content, dict) else content
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise AnchorLensError(f"At {where}, a JSON object was expected.")
    for number, entry in enumerate(entries, start=1):
        yield from records_of(f"entry {number} of {where}", entry.items(), notes)


def _find_header(opening: list[tuple[int, str]]) -> tuple[int, str] | None:
    for index, (_, line) in enumerate(opening):
        for separator in SEPARATORS:
            names = [name.strip().strip('"') for name in line.split(separator)]
            if len(names) > 1 and any(map(names_step, names)):
                return index, separator
    return None


def _delimited(lines: Lines, separator: str, origin: str, notes: list[str]) -> Iterator[Record]:
    number, line = 0, ""

    def texts() -> Iterator[str]:
        nonlocal number, line
        for number, line in lines:  # noqa: B007 (the rows below report their line)
            yield line

    try:
        reader = csv.reader(texts(), delimiter=separator, skipinitialspace=True)
        names = next(reader)
        for cells in reader:
            where = f"line {number} of {origin}"
            if not "".join(cells).strip() or cells == names:  # a resumed logger writes its header again
                continue
            if "".join(cells[len(names) :]).strip():
                raise AnchorLensError(f"At {where}, there are more cells than the header has names.")
            named = zip(names, cells + [""] * len(names), strict=False)
            yield from records_of(where, named, notes, unended=not line.endswith("\n"), separator=separator)
    except csv.Error as error:
        raise AnchorLensError(f"At line {number} of {origin}, the CSV is broken: {error}.") from None


def _console(lines: Lines, origin: str, notes: list[str]) -> Iterator[Record]:
    found_any = False
    for number, line in lines:
        if found := _CONSOLE.search(_TERMINAL_CODES.sub("", line)):
            found_any, where = True, f"line {number} of {origin}"
            if not line.endswith("\n"):  # its last number may be cut short
                notes.append(half_written(where))
                continue
            pairs = (pair.rpartition(":") for pair in found[0].split(" - "))
            yield Record(where, [(key, re.sub(r"^np\.\w+\((.*)\)$", r"\1", value.strip())) for key, _, value in pairs])
    if not found_any:
        raise AnchorLensError(f"{origin} has no column called step, and no lines like 'step:1 - key:value'.")
