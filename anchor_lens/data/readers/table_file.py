"""Opens a table's file, and gives its bytes or its lines within limits of size. Nothing here knows about rows.

1. `open_unpacked` opens the file, through gzip if it is packed.
2. `TableFile` reads the bytes within a `SizeLimit`, and tells the format from the first of them.
3. `TextFile` decodes a file that is text, and gives its lines.

A streamed file, such as a training log, may be of any size and still growing. It has no limit of size, and only its
opening is held in memory. Any other file is read whole.
"""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, cast

from anchor_lens.data.readers.decoding import CHUNK_BYTES, check_stream, codec, decode, decode_opening
from anchor_lens.errors import AnchorLensError

MAX_FILE_BYTES = 2 * 1024**3
MAX_EXPANSION = 200
HARMLESS_BYTES = 32 * 1024**2  # small files can compress extremely well
MAX_LINE_CHARACTERS = 1 << 26

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
# Patterns for the first bytes of formats that are refused, and what a message calls each.
UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb"BZh[1-9]1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or Zstandard",
    rb"version https://git-lfs": "a Git LFS pointer in place of the data",
}
_GZIP_SIGNATURE = b"\x1f\x8b"
_ZIP_SIGNATURE = b"PK\x03\x04"
_PARQUET_SIGNATURE = b"PAR1"


class CutShort(AnchorLensError):
    """Raised for a file that lacks the end which its format needs, perhaps because it is still being written."""


@contextmanager
def open_unpacked(path: Path, origin: str) -> Iterator[io.BufferedIOBase]:
    """Open a plain or gzipped file. A failure to read it, even inside the `with` block, becomes a user's error."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(_GZIP_SIGNATURE):
                with gzip.open(file) as unpacked:
                    yield unpacked
            else:
                yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CutShort(f"{origin} is a damaged or incomplete gzip file.") from error
    except OSError as error:
        raise AnchorLensError(f"{path} cannot be read: {error.strerror}.") from error


@dataclass(frozen=True)
class SizeLimit:
    """How far a file may unpack, so that a small archive cannot fill the memory."""

    origin: str
    bytes_on_disk: int
    streamed: bool

    @property
    def most_bytes(self) -> int:
        return min(MAX_FILE_BYTES, max(HARMLESS_BYTES, MAX_EXPANSION * self.bytes_on_disk))

    def check(self, unpacked_bytes: int) -> None:
        if self.streamed or unpacked_bytes <= self.most_bytes:
            return
        limit = (
            f"{MAX_FILE_BYTES >> 30} GiB" if self.most_bytes == MAX_FILE_BYTES else f"{MAX_EXPANSION} times its size"
        )
        raise AnchorLensError(f"{self.origin}, unpacked, is over the limit of {limit}; pass a part of it.")


class TableFile:
    """An open file's unpacked bytes, and their format. The content tells the format, since names often mislead."""

    def __init__(self, stream: io.BufferedIOBase, path: Path, origin: str, streamed: bool) -> None:
        self.path = path
        self.origin = origin
        self.streamed = streamed
        self.size_limit = SizeLimit(origin, path.stat().st_size, streamed)
        self.size_limit.check(self.size_limit.bytes_on_disk)
        # `data` is the whole unpacked file, or the opening of a streamed one. `stream` always gives the whole file.
        if streamed:
            self.data = stream.read(CHUNK_BYTES)
            self.stream = stream
            self.stream.seek(0)
        else:
            # One byte more than the limit shows that the file is over it, without unpacking the rest.
            self.data = stream.read(self.size_limit.most_bytes + 1)
            self.size_limit.check(len(self.data))
            self.stream = io.BytesIO(self.data)
        self._refuse_unsupported()

    def _refuse_unsupported(self) -> None:
        for signature, kind in UNSUPPORTED.items():
            if re.match(signature, self.data):
                raise AnchorLensError(f"{self.origin} is {kind}; save it as CSV, JSONL or Parquet, plain or gzipped.")
        if self.streamed and self.is_workbook():
            raise AnchorLensError(f"{self.origin} is a workbook or archive; save it as CSV, JSONL or Parquet.")

    def is_workbook(self) -> bool:
        """Whether the file is a zip archive, as every xlsx workbook is."""
        return self.data.startswith(_ZIP_SIGNATURE)

    def is_parquet(self) -> bool:
        # A Parquet file whose writer has only just begun is too short to hold the whole signature.
        is_just_begun = self.path.suffix == ".parquet" and _PARQUET_SIGNATURE.startswith(self.data)
        return self.data.startswith(_PARQUET_SIGNATURE) or is_just_begun


class TextFile:
    """A file's decoded text, whose lines can be read from the start any number of times."""

    def __init__(self, file: TableFile, encoding: str | None, notes: list[str]) -> None:
        self.origin = file.origin
        self.encoding = encoding
        self.notes = notes
        """The list to which a note on a half-written last line is added."""
        self.unended = False
        """Whether the line that was read last has no line end."""
        self.text: str
        """The whole text, or the opening of a streamed file."""
        self._limit_if_whole = replace(file.size_limit, streamed=False)
        self._streamed_bytes = file.stream if file.streamed else None
        if file.streamed:
            self.text = decode_opening(file.data, self.origin, encoding)
        else:
            self.text = decode(file.data, self.origin, encoding)

    @cached_property
    def stream(self) -> io.TextIOBase:
        """The text as a stream. It copies a text that is in memory, so it is made only when lines are needed."""
        if self._streamed_bytes is None:
            return io.StringIO(self.text)
        return io.TextIOWrapper(cast(Any, self._streamed_bytes), codec(self.encoding))

    def whole(self) -> str:
        """Return all of a streamed text, for a format that cannot be read line by line. It must be within the limit."""
        lines = []
        n_characters = 0
        for line in self.lines():
            n_characters += len(line)
            self._limit_if_whole.check(n_characters)
            lines.append(line)
        return "".join(lines)

    def lines(self) -> Iterator[str]:
        """Yield each line from the start, without byte-order marks or the end-of-file mark of DOS."""
        self.stream.seek(0)
        for number in count(1):
            try:
                line = self.stream.readline(MAX_LINE_CHARACTERS)
            except UnicodeError:
                check_stream(cast(Any, self.stream).buffer, self.origin, self.encoding)
                # The check passed, so the writer of a growing file has only stopped inside a character.
                self.unended = True
                note = half_written(f"line {number} of {self.origin}")
                if note not in self.notes:
                    self.notes.append(note)
                return
            if not line:
                return
            if len(line) == MAX_LINE_CHARACTERS:
                raise AnchorLensError(f"Line {number} of {self.origin} is over {len(line):,} characters long.")
            line = line.lstrip("\ufeff").rstrip("\x1a")
            self.unended = not line.endswith("\n")
            yield line


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def half_written(where: str) -> str:
    """Return the note for a last line that its writer has not finished."""
    return f"The last line ({where}) is half-written and was skipped, so its step may be incomplete."
