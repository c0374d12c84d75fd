"""Reads one cell as text, a number, a verdict, a list of answers or a passage."""

import ast
import datetime
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# NumPy prints a list without commas: ['a' 'b'].
_NUMPY_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})\s*)+\]")
# The start of ["a"], [1, "a"], {'a': 1}, ('a', 'b') or array(['a']), but not of a text such as "[sic] ...".
_OPENS_LIST_OR_RECORD = re.compile(
    rf"""(?:array\(\[|\[[\[{{\s]*+(?:[-\d.]++,\s*+)*+|\{{\s*+)['"“‘]|\(\s*+(?:{_QUOTED}),"""
)
_LIST_OF_NUMBERS = re.compile(r"\[[-\d.,\s]*\]")
_CSV_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
# Where TriviaQA and SQuAD keep the answers inside an answer record, the canonical one first.
_ANSWER_KEYS = ("value", "text", "answer", "aliases", "spans")
_PASSAGE_KEYS = ("contexts", "passage_text")
_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "none", "null", "-"}
# For each decimal mark, the pattern of a number in which the other mark sets off thousands.
_WITH_DECIMAL_MARK = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}


VERDICTS = dict.fromkeys(("1", "true", "yes", "y", "correct", "right"), True)
VERDICTS |= dict.fromkeys(("0", "false", "no", "n", "incorrect", "wrong"), False)


class JsonInteger(str):
    """A whole number in a JSON file, kept as it was written."""


class CellError(Exception):
    """Says what is wrong with a cell. The code that catches it adds the row and the column to the message."""


def plain(value: object) -> object:
    """Turn NumPy's types into Python's, and NaN and pandas's missing values into None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_nan = isinstance(value, float) and math.isnan(value)
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value


def as_text(value: object) -> str | None:
    """Return the cell as stripped text, or None if it is empty. "None" and "NA" are text like any other."""
    match plain(value):
        case None:
            return None
        case str(text):
            if re.search("[\0\ud800-\udfff]", text):
                raise CellError("holds a null or half a character, so the text is damaged")
            return str(text.strip()) or None
        case float(number) if number.is_integer():
            return str(int(number))  # pandas turns whole numbers into floats when a column has a gap
        case datetime.datetime() as moment if moment.time() == datetime.time():
            return moment.date().isoformat()
        case int() | float() | Decimal() | datetime.date() | datetime.time() as scalar:
            return str(scalar)
        case other:
            raise CellError(f"holds a {type(other).__name__} where text is needed")


def as_question(value: object) -> str | None:
    """Return the cell as text, without the extra CSV quoting that TriviaQA's questions were published with."""
    text = as_text(value)
    if text and '""' in text and _CSV_QUOTED.fullmatch(text):
        return text[1:-1].replace('""', '"').strip()
    return text


def as_texts(value: object) -> list[str]:
    """Return the distinct texts in a single value, a list or an answer record, even one that is written as text."""
    return list(dict.fromkeys(_flatten(unpack(value))))


def as_verdict(value: object) -> bool | None:
    word = keyword(as_text(value))
    if word and word not in VERDICTS:
        raise CellError(f"holds {word[:60]!r} where a verdict is needed, such as 1 or 0, or true or false")
    return VERDICTS.get(word)


def keyword(value: object) -> str:
    """Return a cell in one spelling, such as "true" for "TRUE." and "1" for 1.0, or "" for a blank or "N/A"."""
    value = plain(value)
    text = "" if value is None else unicodedata.normalize("NFKC", str(value))
    text = text.strip().casefold().removesuffix(".")
    if text in _NO_NUMBER:
        return ""
    return re.sub(r"^([01])(?:[.,]0+)?(?:e[-+]?0+)?$", r"\1", text)


def unpack(value: object) -> object:
    """Return the list or record that a cell spells out as JSON, Python or NumPy would, or else the cell itself."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not (_OPENS_LIST_OR_RECORD.match(text) or _LIST_OF_NUMBERS.fullmatch(text)):
        return value
    if _NUMPY_LIST.fullmatch(text):  # Python would read ['a' 'b'] as ['ab']
        text = f"[{','.join(re.findall(_QUOTED, text))}]"
    try:
        return parse_literal(text)
    except CellError:
        if _LIST_OF_NUMBERS.fullmatch(text):
            return value
        raise


def parse_literal(text: str) -> object:
    """Return the value that a text spells in JSON or Python. JSON's numbers stay as they were written."""
    try:
        return _parse_json_or_python(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise CellError(f"starts like a list but cannot be read as one: {text[:60]!r}") from None


def _parse_json_or_python(text: str) -> object:
    try:
        return json.loads(text, parse_int=JsonInteger, parse_float=str)
    except json.JSONDecodeError:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes, which stay as they are
            return _literal(ast.parse(text, mode="eval").body)


def _literal(node: ast.expr | None) -> object:
    """Return the value of a parsed Python literal. Nothing is run."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id="array"), args=[items]):  # how pandas writes a nested list
            return _literal(items)
    raise ValueError("not a literal")


def _flatten(value: object) -> list[str]:
    """Return every text in a value, however deeply its lists and answer records are nested."""
    value = plain(value)
    if isinstance(value, Mapping):
        record = {str(key).casefold(): item for key, item in value.items()}
        if record and record.keys().isdisjoint(_ANSWER_KEYS):
            raise CellError(f"holds a record ({', '.join(record)}); name its part, as in COLUMN.PART")
        value = [record.get(key) for key in _ANSWER_KEYS]
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [text for item in value for text in _flatten(item)]
    text = as_text(value)
    return [text] if text else []


def as_passage(value: object) -> str | None:
    """Return the cell as a passage. A list of paragraphs, such as HotpotQA's, gives a line for each."""
    paragraphs: Any = plain(value)
    if isinstance(paragraphs, Mapping) and {"title", "sentences"} <= paragraphs.keys():
        paragraphs = list(zip(paragraphs["title"], paragraphs["sentences"], strict=False))
    elif isinstance(paragraphs, Mapping):  # PubMedQA's and MS MARCO's hold a list beside its labels
        keys = [key for key in _PASSAGE_KEYS if key in paragraphs]
        if keys:
            paragraphs = plain(paragraphs[keys[0]])
    if isinstance(paragraphs, list | tuple):
        return "\n".join(filter(None, map(_paragraph, paragraphs))) or None
    return _paragraph(paragraphs)


def _paragraph(value: object) -> str | None:
    match plain(value):
        case [str(title), sentences]:
            return f"{title}: {' '.join(_flatten(sentences))}"
        case {"title": str(title), "text": str(text)} | {"title": str(title), "paragraph_text": str(text)}:
            return f"{title}: {text}"
        case {"text": text} | {"passage_text": text} | {"content": text} | {"page_content": text} | text:
            return as_text(text)


def decimal_mark(column: Iterable[object]) -> str | None:
    """Return the column's decimal mark, "." or ",", or None if its cells do not settle it."""
    texts = [_without_digit_spacing(cell) for cell in column if isinstance(cell, str)]
    marks = set(filter(None, map(mark_shown, texts)))
    if len(marks) == 1:
        return marks.pop()
    # 1.520 beside 142 may well be a count. Where every cell has a point, the point is a decimal mark.
    if not marks and all("." in text for text in texts if text):
        return "."
    return None


def mark_shown(text: str) -> str | None:
    """Return the decimal mark that a number must have: "," for "1,5", but None for "1,500", "15" or a word."""
    marks = _possible_marks(text)
    return marks[0] if len(marks) == 1 else None


def as_number(value: object, mark: str | None) -> float | None:
    """Return the cell as a number, or None for a blank or "N/A". `mark` settles a cell like "1,500"."""
    text = as_text(value)
    if text is None or text.casefold() in _NO_NUMBER:
        return None
    digits = _without_digit_spacing(text)
    marks = _possible_marks(text) if isinstance(value, str) else ["."]
    if mark and mark in marks:
        marks = [mark]
    readings = {_parse_number(digits, candidate) for candidate in marks}
    if not readings or not all(map(math.isfinite, readings)):
        raise CellError(f"holds {text[:60]!r} where a number is needed")
    if len(readings) > 1:
        raise CellError(f"holds {text!r}, which may be thousands or a decimal; write thousands with no mark")
    return readings.pop()


def _without_digit_spacing(text: str) -> str:
    """Remove spaces and apostrophes that set off thousands, as in "1 500" and "1'500"."""
    return re.sub(r"(?<=\d)[ '’](?=\d{3})", "", unicodedata.normalize("NFKC", text).strip())


def _parse_number(digits: str, mark: str) -> float:
    """Return the number that the digits spell under this decimal mark, or NaN if they spell none."""
    thousands_mark = "," if mark == "." else "."
    try:
        return float(digits.replace(thousands_mark, "").replace(mark, "."))
    except ValueError:
        return math.nan


def _possible_marks(text: str) -> list[str]:
    digits = _without_digit_spacing(text)
    return [mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(digits)]
