"""Rows of CSV and TSV. The separator comes from the content, since file names often mislead."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from anchor_lens.data.readers.grid import HEADER_SEARCH_LINES, Line, find_header, likeliest_header, read_grid
from anchor_lens.data.readers.limits import MAX_ROW_CHARACTERS, MAX_ROWS, check_row_count, too_long
from anchor_lens.data.readers.rows import Table
from anchor_lens.errors import AnchorLensError

SEPARATORS = "\t,;|"


class QuoteError(AnchorLensError):
    """A quote that does not follow CSV's rules."""


@contextmanager
def cells_up_to(characters: int) -> Iterator[None]:
    """The csv module's limit is global to the process, so it is put back."""
    previous = csv.field_size_limit(characters)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


@cells_up_to(MAX_ROW_CHARACTERS)
def read_delimited(text: str, chosen: Mapping[str, str], origin: str) -> Table:
    if declared := re.match(r'"?sep=(.)"?(?=\n)', text, re.IGNORECASE):  # Excel's hint
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = max(SEPARATORS, key=lambda separator: _fit(text, separator, chosen, origin))
    try:
        return read_grid(list(_lines(text, separator, origin)), chosen)
    except QuoteError:
        if separator != "\t":
            raise
    # Many programs write TSV with no quoting at all.
    table = read_grid(list(_lines(text, separator, origin, quoted=False)), chosen)
    return replace(table, notes=[*table.notes, f"{origin} does not follow CSV's quoting, so quotes are text."])


def _fit(text: str, separator: str, chosen: Mapping[str, str], origin: str) -> tuple[bool, bool, int]:
    """Whether the separator reveals a usable header, whether the rows then have its width, and that width."""
    lines = list(itertools.islice(_lines(text, separator, origin, strict=False), HEADER_SEARCH_LINES))
    if not lines:
        return False, False, 0
    usable = find_header(lines, chosen)
    header = usable or likeliest_header(lines, chosen)
    width = len(header.names)
    is_regular = width > 1 and all(len(line.cells) == width for line in lines[header.first_row :])
    return usable is not None, is_regular, width


def _lines(text: str, separator: str, origin: str, quoted: bool = True, strict: bool = True) -> Iterator[Line]:
    stream = io.StringIO(text)
    parse = partial(
        csv.reader,
        stream,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    if strict and text.count("\n") > MAX_ROWS:  # counting rows is far quicker than keeping them
        with suppress(csv.Error):  # reported below, with its line
            check_row_count(sum(map(any, parse())) - 1, origin)
        stream.seek(0)
    reader, where = parse(), f"line 1 of {origin}"
    try:
        for cells in reader:
            if (line := Line(where, cells)).filled:
                yield line
            where = f"line {reader.line_num + 1} of {origin}"
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(where) from None
        raise QuoteError(
            f'At {where}, a quoted cell is not closed where it should be; write a quote inside one as "".'
        ) from None
