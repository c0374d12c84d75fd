"""Rows of JSON: one object a line, a list of objects, or such a list inside a wrapper."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from anchor_lens.data.readers.columns import names_field
from anchor_lens.data.readers.limits import check_row_count, too_deep
from anchor_lens.data.readers.memory import rows_of_columns
from anchor_lens.data.readers.rows import Row, Table
from anchor_lens.errors import AnchorLensError

_NOT_SPACE = re.compile(r"\S")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


def read_json(text: str, chosen: Mapping[str, str], origin: str) -> Table:
    check_row_count(_most_items(text), origin)
    documents = list(_documents(text, origin))
    if len(documents) == 1 and (records := _records_inside(documents[0][1], chosen, origin)) is not None:
        located = [(f"record {number} of {origin}", record) for number, record in enumerate(records, 1)]
    else:
        located = [(f"line {line} of {origin}", document) for line, document in documents]
    for where, record in located:
        if not isinstance(record, dict):
            raise AnchorLensError(f'At {where}, an object such as {{"question": ..., "answer": ...}} is needed.')
    return Table([Row(where, record) for where, record in located])


def _most_items(text: str) -> int:
    """The most values side by side in the outer three levels, where every layout has its rows. Nothing is parsed."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    signs = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_STRUCTURE), np.uint8)
    signs = signs[~np.logical_xor.accumulate(signs == ord('"'))]  # what is outside strings
    opens, commas = signs == ord("["), signs == ord(",")
    depth = np.cumsum(opens.astype(np.int8) - (signs == ord("]")), dtype=np.int8)
    starts = [np.flatnonzero(np.append(opens[(opens | commas) & (depth == level)], True)) for level in (1, 2)]
    return int(max(len(starts[0]) - 1, *(np.diff(own).max(initial=0) for own in starts)))


def _documents(text: str, origin: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its first line, so JSON and JSONL need not be told apart."""
    # Numbers stay as they are written: 3.10 is not 3.1.
    decoder = json.JSONDecoder(parse_int=str, parse_float=Decimal, object_pairs_hook=_object, strict=False)
    line, start, end = 1, 0, 0
    while following := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, following.start())
        start = following.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            opened = f" in the value that opens at line {line}" if error.lineno != line else ""
            raise AnchorLensError(
                f"At line {error.lineno} of {origin}, the JSON is not valid{opened}: "
                f"{error.msg.removesuffix(' at')} at column {error.colno}."
            ) from None
        except KeyError as repeated:
            raise AnchorLensError(
                f"In the JSON that opens at line {line} of {origin}, an object has two values for {repeated}."
            ) from None
        except ArithmeticError:
            raise AnchorLensError(f"The JSON that opens at line {line} of {origin} has too large a number.") from None
        except RecursionError:
            raise too_deep(f"line {line} of {origin}") from None
        yield line, document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] != value:
                raise KeyError(key)
    return record


def _records_inside(document: object, chosen: Mapping[str, str], origin: str) -> list[Any] | None:
    """The rows of a file that is one value, or None if that value is itself the only row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    lists = [key for key, value in document.items() if isinstance(value, list) and value]
    lists = [key for key in lists if isinstance(document[key][0], dict)]
    if names_field(document.keys() - lists, "question", chosen):
        return _pandas_or_hub_columns(document, origin)
    lists = [key for key in lists if names_field(document[key][0], "question", chosen)] or lists
    if len(lists) > 1:
        raise AnchorLensError(f"{origin} holds several lists of rows ({', '.join(lists)}); save one by itself.")
    if lists:
        return list(document[lists[0]])
    if all(isinstance(value, dict) and names_field(value, "question", chosen) for value in document.values()):
        return [{"uid": key, **record} for key, record in document.items()]
    return None


def _pandas_or_hub_columns(document: dict[str, Any], origin: str) -> list[Any] | None:
    """Rows saved column by column, as `DataFrame.to_json` and `Dataset.to_dict` do."""
    columns = list(document.values())
    if all(isinstance(column, list) for column in columns):
        return rows_of_columns(document, origin)
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[index] for name, column in document.items()} for index in columns[0]]
    return None
