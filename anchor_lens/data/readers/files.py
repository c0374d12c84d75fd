"""Open a file, unpack it, and tell its format from its content."""

import gzip
import io
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from anchor_lens.data.readers.delimited import read_delimited
from anchor_lens.data.readers.encoding import decode
from anchor_lens.data.readers.json_text import read_json
from anchor_lens.data.readers.limits import check_file_size
from anchor_lens.data.readers.parquet import read_parquet
from anchor_lens.data.readers.rows import Table
from anchor_lens.data.readers.workbook import read_workbook
from anchor_lens.errors import AnchorLensError

FORMATS = "JSONL, JSON, CSV, TSV, Parquet or xlsx"
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
# A path that ends in one of these is meant as a file, whether or not it can be read.
FILE_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".gz"}
FILE_SUFFIXES |= {".zip", ".pkl", ".pickle", ".arrow"}

GZIP, PARQUET, ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"
UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"\x80\x02": "a pickle, which could run code",
    b"\x80\x03": "a pickle, which could run code",
    b"\x80\x04": "a pickle, which could run code",
    b"\x80\x05": "a pickle, which could run code",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"version https://git-lfs": "a Git LFS pointer in place of the data",
}


def stem(path: Path) -> str:
    return _without_gz(path).stem


def _without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_file(path: Path, chosen: Mapping[str, str], sheet: str | None = None) -> Table:
    origin = path.name
    data = _contents(path)
    if data.startswith(ZIP):
        return read_workbook(data, chosen, origin, sheet)
    if sheet is not None:
        raise AnchorLensError(f"A split picks part of a hub dataset or a workbook, and {origin} is neither.")
    if data.startswith(PARQUET):
        return read_parquet(data, origin)
    for signature, kind in UNSUPPORTED.items():
        if data.startswith(signature):
            raise AnchorLensError(f"{origin} is {kind}; pass {FORMATS}, plain or gzipped.")
    text, notes = decode(data, origin)
    is_json = _without_gz(path).suffix.lower() in JSON_SUFFIXES or re.match(r'\s*(\{\s*"|\[\s*[{\]])', text)
    table = (read_json if is_json else read_delimited)(text, chosen, origin)
    return replace(table, notes=notes + table.notes)


def _contents(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        check_file_size(size, size, path.name)
        data = path.read_bytes()
    except OSError as error:
        raise AnchorLensError(f"{path} cannot be read: {error.strerror}.") from error
    return _gunzip(data, path.name) if data.startswith(GZIP) else data


def _gunzip(packed: bytes, origin: str) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(packed)) as stream:
            while chunk := stream.read(1 << 20):
                unpacked.write(chunk)
                check_file_size(unpacked.tell(), len(packed), origin)
    except (OSError, EOFError, zlib.error) as error:
        raise AnchorLensError(f"{origin} is a damaged or incomplete gzip file.") from error
    return unpacked.getvalue()
