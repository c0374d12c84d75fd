"""A source's multiple-choice options, and whether its gold answers name them by text, by label or by number."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from anchor_lens.data.options import LETTERS, MAX_CHOICES, by_label, by_number, by_text, without_letters
from anchor_lens.data.readers.cells import CellError, as_text, plain, unpack
from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.fingerprints import content_hash

_NO_CHOICES = argument("columns", {"choices": ""})
_OPTIONS_HEADING = re.compile(r"(?:\n\s*(?:options|choices|answer choices)\s*:?)?\s*\Z", re.IGNORECASE)
_OPTION_LINE = re.compile(r"\s*\(?([A-Z])[.):]\s*(\S.*)")
_REFERS_TO_OTHERS = re.compile(r"\b(?:all|none|any|both|neither) of (?:the above|these)\b", re.IGNORECASE)
_REFERS_TO_LETTERS = re.compile(r"\b[A-E]\)?,? (?:and|or|&) \(?[A-E]\b")


class Options(NamedTuple):
    """One row's options. An empty one is "", so that the others keep their places."""

    texts: list[str]
    labels: Sequence[str] = LETTERS


class Keyed(NamedTuple):
    where: str
    options: Options
    gold: list[str]


def as_options(cell: object) -> Options:
    """A list of texts or of labelled records, a record of both lists, a mapping from labels, or lines of text."""
    value: Any = plain(unpack(cell))
    texts: Sequence[object]
    labels: Sequence[object] = LETTERS
    match value:
        case None:
            texts = []
        case str():
            texts = value.strip().splitlines()
        case {"text": listed, **rest}:
            texts = _listed(listed)
            labels = _listed(rest.get("label")) or labels
        case Mapping() if all(re.fullmatch(r"\w\d?", str(label)) for label in value):
            texts = list(value.values())
            labels = list(value)
        case list() if value and all(isinstance(option, Mapping) and "text" in option for option in value):
            texts = [option["text"] for option in value]
            labels = [option.get("label", usual) for option, usual in zip(value, LETTERS, strict=False)]
        case _:
            texts = _listed(value) if isinstance(value, list | tuple) else [repr(value)]
    return options_of(texts, labels)


def options_of(cells: Sequence[object], labels: Sequence[object]) -> Options:
    texts = [as_text(cell) or "" for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) == 1 or len(texts) > MAX_CHOICES:
        raise CellError(
            f'must hold 2 to {MAX_CHOICES} options, as in ["Mars", "Venus"]; to ignore it, give {_NO_CHOICES}'
        )
    return Options(without_letters(texts), [as_text(label) or "" for label in labels])


def _listed(value: object) -> list[object]:
    value = plain(value)
    return list(value) if isinstance(value, list | tuple) else []


_READINGS: dict[str, Callable[[str, Options], int | None]] = {
    "label": lambda gold, options: by_label(gold, options.texts, options.labels),
    "text": lambda gold, options: by_text(gold, options.texts),
    "index": lambda gold, options: by_number(gold, options.texts),
    "number": lambda gold, options: by_number(gold, options.texts, first=1),
}


def gold_texts(
    rows: Sequence[Keyed], column: str, preferred: str | None, counts_from_zero: bool
) -> tuple[list[list[str]], list[str]]:
    """Each row's gold answers as its options' texts, and notes.

    The whole column decides how it is read, since a "2" may be an option's text as well as its place.
    `preferred` is the reading to take where several fit. `counts_from_zero` is whether the source is known to.
    """
    keys = [(row, gold) for row in rows for gold in row.gold]
    found = {name: [read(gold, row.options) for row, gold in keys] for name, read in _READINGS.items()}
    fitting = [name for name, indices in found.items() if None not in indices]
    used = preferred if preferred in fitting else min(found, key=lambda name: found[name].count(None))
    if not preferred and used == "text" and "index" in fitting and found["text"] != found["index"]:
        row, gold = next(key for key, a, b in zip(keys, found["text"], found["index"], strict=True) if a != b)
        raise AnchorLensError(
            f"At {row.where}, the {gold!r} in the column {column!r} could be an option's text or its index; "
            f"give {argument('columns', {'gold': column})} for the text, "
            f"or {argument('columns', {'gold_index': column})} for the index."
        )
    if keys and used == "index" and "number" in fitting and not counts_from_zero:
        raise AnchorLensError(
            f"The numbers in the column {column!r} fit the options whether those are counted from 0 or from 1; "
            f"give {argument('columns', {'gold_index': column})} for 0, "
            f"or {argument('columns', {'gold_number': column})} for 1."
        )
    texts = []
    for (row, gold), *tries in zip(keys, found[used], found["label"], found["text"], strict=True):
        index = next((index for index in tries if index is not None), None)
        if index is None:
            raise AnchorLensError(
                f"At {row.where}, the gold answer {gold[:60]!r} in the column {column!r} is none of the "
                f"{len(row.options.texts)} options; if these are not its options, give {_NO_CHOICES}."
            )
        texts.append(row.options.texts[index])
    notes = []
    if keys and (used == "number" or (used == "index" and "number" in fitting)):
        notes.append(f"The column {column} is read as counting the options from {int(used == 'number')}.")
    remaining = iter(texts)
    return [[next(remaining) for _ in row.gold] for row in rows], notes


def options_in_question(text: str, gold: Sequence[str]) -> tuple[str, Options] | None:
    """The question and its options, where its text ends with lettered lines and the gold answer is such a letter."""
    lines = text.split("\n")
    matches = list(takewhile(bool, map(_OPTION_LINE.fullmatch, reversed(lines[1:]))))[::-1]
    labels = "".join(match[1] for match in matches if match)
    texts = [match[2].strip() for match in matches if match]
    if len(texts) < 2 or not LETTERS.startswith(labels):
        return None
    if not gold or any(by_label(answer, texts) is None for answer in gold):
        return None
    return _OPTIONS_HEADING.sub("", "\n".join(lines[: -len(texts)]), count=1), Options(texts)


def shuffled(question: str, options: Sequence[str], seed: int) -> list[str]:
    """The options in an order that the seed and the question decide. "None of the above" keeps its place."""
    if any(map(_REFERS_TO_LETTERS.search, options)):
        return list(options)
    free = [option for option in options if not _REFERS_TO_OTHERS.search(option)]
    reordered = iter(sorted(free, key=lambda option: content_hash(seed, question, option)))
    return [option if _REFERS_TO_OTHERS.search(option) else next(reordered) for option in options]
