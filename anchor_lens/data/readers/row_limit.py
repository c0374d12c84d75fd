"""The limit on a source's rows. Each format's rows are counted before they are parsed, which is far quicker."""

import csv
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from anchor_lens.data.readers.table_file import TextFile
from anchor_lens.errors import AnchorLensError

MAX_ROWS = 5_000_000


def check_count(rows: int, origin: str) -> None:
    if rows > MAX_ROWS:
        raise AnchorLensError(f"{origin} is over the limit of {MAX_ROWS:,} rows; pass a part of it.")


def list_within_limit(records: Iterable[Any], origin: str) -> list[Any]:
    listed = list(islice(records, MAX_ROWS + 1))  # an iterable may have no end
    check_count(len(listed), origin)
    return listed


def check_workbook(archive: zipfile.ZipFile, origin: str) -> None:
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            rows_with_header = archive.read(name).count(b"</row>")
            check_count(rows_with_header - 1, origin)


def check_delimited(file: TextFile, separator: str) -> None:
    if file.text.count("\n") <= MAX_ROWS:
        return
    # There may still be few enough rows, since a line can be blank and a quoted cell can span several lines.
    file.stream.seek(0)
    with suppress(csv.Error):  # parsing reports this later, with its line
        lines = csv.reader(file.stream, delimiter=separator, skipinitialspace=True)
        rows_with_header = sum(any(cells) for cells in lines)
        check_count(rows_with_header - 1, file.origin)


def check_json(file: TextFile) -> None:
    check_count(_most_json_items(file.text), file.origin)


def _most_json_items(text: str) -> int:
    """Return the most JSON values that stand side by side in the outer three levels, where every layout has its rows.

    The text is not parsed. Only its brackets and commas are counted.
    """
    # Keep only quotes, brackets and commas, and turn braces into brackets.
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    other_bytes = bytes(set(range(256)) - set(b'"[]{},'))
    signs = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), other_bytes), np.uint8)
    is_in_string = np.logical_xor.accumulate(signs == ord('"'))
    signs = signs[~is_in_string]

    is_opening = signs == ord("[")
    is_closing = signs == ord("]")
    starts_item = is_opening | (signs == ord(","))
    depth = np.cumsum(is_opening.astype(np.int8) - is_closing, dtype=np.int8)

    counts = [np.count_nonzero(is_opening & (depth == 1))]  # the top-level values, which are the rows of JSONL
    for level in (1, 2):
        # An item starts at a bracket if it is the first in its list or object, and otherwise at a comma.
        # So the distance from one first item to the next is a length. The added True ends the last list.
        is_first_item = is_opening[starts_item & (depth == level)]
        first_items = np.flatnonzero(np.append(is_first_item, True))
        counts.append(np.diff(first_items).max(initial=0))
    return int(max(counts))
