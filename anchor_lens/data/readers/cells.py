"""One cell as text, a number, a verdict, a list of answers or a passage."""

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
_NUMPY_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})\s*)+\]")
_OPENS_LIST_OR_RECORD = re.compile(
    rf"""(?:array\(\[|\[[\[{{\s]*+(?:[-\d.]++,\s*+)*+|\{{\s*+)['"“‘]|\(\s*+(?:{_QUOTED}),"""
)
_LIST_OF_NUMBERS = re.compile(r"\[[-\d.,\s]*\]")
_CSV_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
# Where TriviaQA and SQuAD keep the answers inside an answer record, the canonical one first.
_ANSWER_KEYS = ("value", "text", "answer", "aliases", "spans")
_PASSAGE_KEYS = ("contexts", "passage_text")
_NO_NUMBER = {"na", "n/a", "#n/a", "nan", "none", "null", "-"}
_WITH_DECIMAL_MARK = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}


VERDICTS = dict.fromkeys(("1", "true", "yes", "y", "correct", "right"), True)
VERDICTS |= dict.fromkeys(("0", "false", "no", "n", "incorrect", "wrong"), False)


class JsonInteger(str):
    """A whole number in a JSON file, kept as it was written."""


class CellError(Exception):
    """What is wrong with a cell. Whoever catches it knows the row and the column."""


def plain(value: object) -> object:
    """The value without NumPy's types, and None for NaN and pandas's missing values."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_nan = isinstance(value, float) and math.isnan(value)
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value


def as_text(value: object) -> str | None:
    """Text without surrounding space, or None for an empty cell. "None" and "NA" are text like any other."""
    match plain(value):
        case None:
            return None
        case str(text):
            if re.search("[\0\ud800-\udfff]", text):
                raise CellError("holds a null or half a character, so the text is damaged")
            return text.strip() or None
        case float(number) if number.is_integer():
            return str(int(number))  # pandas turns whole numbers into floats when a column has a gap
        case datetime.datetime() as moment if moment.time() == datetime.time():
            return moment.date().isoformat()
        case int() | float() | Decimal() | datetime.date() | datetime.time() as scalar:
            return str(scalar)
        case other:
            raise CellError(f"holds a {type(other).__name__} where text is needed")


def as_question(value: object) -> str | None:
    """Text, less the layer of CSV quoting that TriviaQA's questions were published with."""
    text = as_text(value)
    if text and '""' in text and _CSV_QUOTED.fullmatch(text):
        return text[1:-1].replace('""', '"').strip()
    return text


def as_texts(value: object) -> list[str]:
    """The texts in a list, an answer record, either one written out as text, or a single value."""
    return list(dict.fromkeys(_flatten(unpack(value))))


def as_verdict(value: object) -> bool | None:
    word = keyword(as_text(value))
    if word and word not in VERDICTS:
        raise CellError(f"holds {word[:60]!r} where a verdict is needed, such as 1 or 0, or true or false")
    return VERDICTS.get(word)


def keyword(value: object) -> str:
    """A cell in one spelling, such as "true" for "TRUE." and "1" for 1.0, or "" for one that says nothing."""
    value = plain(value)
    text = "" if value is None else unicodedata.normalize("NFKC", str(value))
    text = text.strip().casefold().removesuffix(".")
    return "" if text in _NO_NUMBER else re.sub(r"^([01])(?:[.,]0+)?(?:e[-+]?0+)?$", r"\1", text)


def unpack(value: object) -> object:
    """The list or record that a cell spells out in JSON's, Python's or NumPy's way; else the cell itself."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not (_OPENS_LIST_OR_RECORD.match(text) or _LIST_OF_NUMBERS.fullmatch(text)):
        return value
    if _NUMPY_LIST.fullmatch(text):  # Python would read ['a' 'b'] as ['ab']
        text = f"[{','.join(re.findall(_QUOTED, text))}]"
    try:
        try:
            return json.loads(text, parse_int=str, parse_float=str)
        except json.JSONDecodeError:
            with warnings.catch_warnings(action="ignore"):  # about unknown escapes, which stay as they are
                return _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        if _LIST_OF_NUMBERS.fullmatch(text):
            return value
        raise CellError(f"starts like a list but cannot be read as one: {text[:60]!r}") from None


def _literal(node: ast.expr | None) -> object:
    """The value of a parsed literal. Nothing is run."""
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
    """Text, or a list of paragraphs such as HotpotQA's, a line each."""
    paragraphs: Any = plain(value)
    if isinstance(paragraphs, Mapping) and {"title", "sentences"} <= paragraphs.keys():
        paragraphs = list(zip(paragraphs["title"], paragraphs["sentences"], strict=False))
    elif isinstance(paragraphs, Mapping):  # PubMedQA's and MS MARCO's hold a list beside its labels
        paragraphs = plain(next((paragraphs[key] for key in _PASSAGE_KEYS if key in paragraphs), paragraphs))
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
    """The column's decimal mark, or None if its cells do not settle it."""
    texts = [_digits(cell) for cell in column if isinstance(cell, str)]
    shown = set(filter(None, map(mark_shown, texts)))
    if len(shown) == 1:
        return shown.pop()
    # 1.520 beside 142 may well be a count. Among others like it, it is a decimal.
    return "." if not shown and all("." in text for text in texts if text) else None


def mark_shown(text: str) -> str | None:
    """The decimal mark, if the text is a number with only one of the two."""
    marks = _possible_marks(text)
    return marks[0] if len(marks) == 1 else None


def as_number(value: object, mark: str | None) -> float | None:
    text = as_text(value)
    if text is None or text.casefold() in _NO_NUMBER:
        return None
    digits = _digits(text)
    marks = _possible_marks(text) if isinstance(value, str) else ["."]
    readings = {_reading(digits, candidate) for candidate in ([mark] if mark and mark in marks else marks)}
    if not readings or not all(map(math.isfinite, readings)):
        raise CellError(f"holds {text[:60]!r} where a number is needed")
    if len(readings) > 1:
        raise CellError(f"holds {text!r}, which may be thousands or a decimal; write thousands with no mark")
    return readings.pop()


def _digits(text: str) -> str:
    return re.sub(r"(?<=\d)[ '’](?=\d{3})", "", unicodedata.normalize("NFKC", text).strip())


def _reading(digits: str, mark: str) -> float:
    try:
        return float(digits.replace("," if mark == "." else ".", "").replace(mark, "."))
    except ValueError:
        return math.nan


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, pattern in _WITH_DECIMAL_MARK.items() if pattern.fullmatch(_digits(text))]
