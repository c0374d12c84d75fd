"""Reads the wrong parts of a reply out of a cell: ranges of characters, quoted words, or records of either."""

from collections.abc import Iterator, Mapping
from typing import Any

from anchor_lens.data.readers.cells import CellError, JsonInteger, as_text, keyword, parse_literal, plain
from anchor_lens.data.wrong_spans import BadSpan, Ranges, within, wrong_ranges

# hallucination_probes marks right spans too, and those that it could not judge.
_IS_WRONG = {
    **dict.fromkeys(("1", "not supported", "ns", "insufficient information"), True),
    **dict.fromkeys(("0", "supported", "s", "-100", ""), False),
}


def as_wrong_spans(cell: object, prediction: object) -> Ranges | None:
    """Return the ranges that a cell marks in a prediction's cell, or None if the first is blank.

    The ranges count characters of the prediction as it was saved. They are moved to suit it once it is stripped.
    """
    marked = _parsed(cell)
    if marked is None:
        return None
    written = plain(prediction)
    reply = written if isinstance(written, str) else as_text(written) or ""
    try:
        if not isinstance(marked, list) or (len(marked) == 2 and all(map(_is_number, marked))):
            marked = [marked]
        ranges = wrong_ranges(reply, [piece for item in marked for piece in _pieces(item, reply)])
    except BadSpan as problem:
        raise CellError(str(problem)) from None
    return within(ranges, len(reply) - len(reply.lstrip()), len(reply.rstrip()))


def _parsed(cell: object) -> Any:
    """Return the list that a cell holds or spells out, else its words between bars, or None for a blank."""
    value = plain(cell)
    if not isinstance(value, str):
        return list(value) if isinstance(value, tuple) else value
    text = value.strip()
    if text.startswith(("[", "(", "{")):
        return parse_literal(text)
    return [str(words) for words in text.split("|") if words.strip()] or None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | JsonInteger) and not isinstance(value, bool)


def _pieces(item: Any, reply: str) -> Iterator[str | tuple[int, int]]:
    """Yield the words or the range that one entry of the list marks, unless it is labelled as right."""
    item = plain(item)
    if isinstance(item, Mapping):
        yield from _piece_of_record({str(key).casefold(): value for key, value in item.items()}, reply)
    elif isinstance(item, list | tuple):
        if len(item) != 2:
            raise BadSpan(f"holds a list of {len(item)} values, where a range has a start and an end")
        yield _offset(item[0]), _offset(item[1])
    else:
        yield as_text(item) or ""


def _piece_of_record(record: Mapping[str, Any], reply: str) -> Iterator[str | tuple[int, int]]:
    words = record.get("text", record.get("span"))
    if "start" in record and "end" in record:
        start = _offset(record["start"])
        end = _offset(record["end"])
    elif not isinstance(words, str):
        raise BadSpan(f"holds a record ({', '.join(record)}) that has neither a start and an end, nor a text")
    elif not _is_marked_wrong(record):
        return
    elif plain(record.get("index")) is None:
        yield words
        return
    else:
        start = _offset(record["index"])
        end = start + len(words)
    if isinstance(words, str) and 0 <= start < end <= len(reply) and reply[start:end].strip() != words.strip():
        raise BadSpan(
            f"quotes {words[:60]!r} for the range [{start}, {end}], where the reply has {reply[start:end][:60]!r}; "
            "ranges count characters from 0, not bytes or tokens"
        )
    yield start, end


def _is_marked_wrong(record: Mapping[str, Any]) -> bool:
    label = keyword(record.get("label", 1)).removesuffix(".0")
    if label not in _IS_WRONG:
        raise BadSpan(f"has the label {label[:60]!r}, where 1 is needed for a wrong span and 0 for a right one")
    return _IS_WRONG[label]


def _offset(value: object) -> int:
    text = (as_text(value) or "").removesuffix(".0")  # pandas writes whole numbers so where a column has a gap
    if not text.removeprefix("-").isdecimal() or len(text) > 18:
        raise BadSpan(f"has {text[:60]!r} where the number of a character is needed")
    return int(text)
