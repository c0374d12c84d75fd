"""Reads a source's multiple-choice options, and finds the option that each gold answer names.

A gold answer of "2" may be an option's text, its label, its index from 0 or its number from 1. So `gold_texts` decides
for the whole column:

1. Read every gold answer in each of those four ways.
2. Take the preferred reading if it fits every answer, and otherwise the reading that fits the most.
3. Refuse the column if a second reading fits as well, gives other options, and nothing settles which is meant.
4. Replace each gold answer with its option's text. One that the reading misses is tried as a label, then as a text.
"""

import re
from collections.abc import Callable, Mapping, Sequence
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


class ChoiceRow(NamedTuple):
    """A multiple-choice row, with its gold answers as the source wrote them."""

    where: str
    options: Options
    gold: list[str]


def as_options(cell: object) -> Options:
    """Read a cell of options. It may have any of these forms, or spell one out as text:

    ["Mars", "Venus"], or the same with a line for each option
    {"text": ["Mars", "Venus"], "label": ["A", "B"]}
    {"A": "Mars", "B": "Venus"}
    [{"text": "Mars", "label": "A"}, {"text": "Venus", "label": "B"}]
    """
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
        case list() | tuple():
            texts = list(value)
        case _:
            texts = [repr(value)]  # a single option, which `options_of` refuses
    return options_of(texts, labels)


def options_of(cells: Sequence[object], labels: Sequence[object]) -> Options:
    """Make a row's options from a cell for each. Empty cells at the end are dropped."""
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
    rows: Sequence[ChoiceRow], column: str, preferred: str | None, counts_from_zero: bool
) -> tuple[list[list[str]], list[str]]:
    """Return each row's gold answers as the texts of its options, and notes.

    Args:
        rows: The rows that have options.
        column: What messages call the column of gold answers.
        preferred: The name of the reading to take where several fit.
        counts_from_zero: Whether the source is known to count its options from 0.
    """
    # 1. For each reading, the index of the option that each gold answer names, or None.
    answers = [(row, gold) for row in rows for gold in row.gold]
    indices = {name: [read(gold, row.options) for row, gold in answers] for name, read in _READINGS.items()}

    # 2. Choose a reading. Of those that tie, the first in _READINGS wins.
    misses = {name: indices[name].count(None) for name in _READINGS}
    fitting = [name for name in _READINGS if misses[name] == 0]
    reading = preferred if preferred in fitting else min(misses, key=lambda name: misses[name])

    # 3. Refuse what is ambiguous.
    if not preferred and reading == "text" and "index" in fitting:
        for (row, gold), text_index, plain_index in zip(answers, indices["text"], indices["index"], strict=True):
            if text_index != plain_index:
                raise AnchorLensError(
                    f"At {row.where}, the {gold!r} in the column {column!r} could be an option's text or its index; "
                    f"give {argument('columns', {'gold': column})} for the text, "
                    f"or {argument('columns', {'gold_index': column})} for the index."
                )
    fits_both_counts = bool(answers) and reading == "index" and "number" in fitting
    if fits_both_counts and not counts_from_zero:
        raise AnchorLensError(
            f"The numbers in the column {column!r} fit the options whether those are counted from 0 or from 1; "
            f"give {argument('columns', {'gold_index': column})} for 0, "
            f"or {argument('columns', {'gold_number': column})} for 1."
        )

    # 4. Replace the gold answers.
    texts = [[_option_text(row, gold, reading, column) for gold in row.gold] for row in rows]
    notes = []
    if fits_both_counts:
        notes.append(f"The column {column} is read as counting the options from 0.")
    elif answers and reading == "number":
        notes.append(f"The column {column} is read as counting the options from 1.")
    return texts, notes


def _option_text(row: ChoiceRow, gold: str, reading: str, column: str) -> str:
    for name in (reading, "label", "text"):
        index = _READINGS[name](gold, row.options)
        if index is not None:
            return row.options.texts[index]
    raise AnchorLensError(
        f"At {row.where}, the gold answer {gold[:60]!r} in the column {column!r} is none of the "
        f"{len(row.options.texts)} options; if these are not its options, give {_NO_CHOICES}."
    )


def options_in_question(text: str, gold: Sequence[str]) -> tuple[str, Options] | None:
    """Split a text that ends with lettered lines into the question and its options.

    Return None unless there are such lines, in order from A, and every gold answer is one of their letters.
    """
    lines = text.split("\n")
    matches: list[re.Match[str]] = []
    for line in reversed(lines[1:]):  # the first line is always the question's
        match = _OPTION_LINE.fullmatch(line)
        if not match:
            break
        matches.append(match)
    matches.reverse()
    labels = "".join(match[1] for match in matches)
    texts = [match[2].strip() for match in matches]
    if len(texts) < 2 or not LETTERS.startswith(labels):
        return None
    if not gold or any(by_label(answer, texts) is None for answer in gold):
        return None
    question = "\n".join(lines[: -len(texts)])
    return _OPTIONS_HEADING.sub("", question, count=1), Options(texts)


def shuffled(question: str, options: Sequence[str], seed: int) -> list[str]:
    """Return the options in an order that the seed and the question decide.

    "None of the above" keeps its place. If an option names others by letter, as "A and B" does, nothing moves.
    """
    if any(map(_REFERS_TO_LETTERS.search, options)):
        return list(options)
    movable = [option for option in options if not _REFERS_TO_OTHERS.search(option)]
    reordered = iter(sorted(movable, key=lambda option: content_hash(seed, question, option)))
    return [option if _REFERS_TO_OTHERS.search(option) else next(reordered) for option in options]
