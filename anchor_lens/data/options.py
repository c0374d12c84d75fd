"""The options of a multiple-choice question: their letters, and the ways in which a gold answer names one."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

LETTERS = ascii_uppercase
MAX_CHOICES = len(LETTERS)
# A label, and perhaps a text after it: "B", "(b)", "option 2" or "B. Mars".
_LABELLED = re.compile(r"(?:(?:option|choice)[ _]?)?[(\[]?([A-Z]|\d+)(?:[.):\]]+\s*(.*))?", re.DOTALL | re.IGNORECASE)
_LETTER_AND_TEXT = re.compile(r"\(?([A-Z])(?:\)|[.:] )\s*(.+)", re.DOTALL | re.IGNORECASE)


def letter(index: int) -> str:
    return LETTERS[index]


def lettered(choices: Sequence[str]) -> str:
    """Return the options as a prompt shows them, a line each: "A. Mars", "B. Venus"."""
    return "\n".join(f"{letter(index)}. {choice.strip()}" for index, choice in enumerate(choices))


def without_letters(choices: Sequence[str]) -> list[str]:
    """Turn "A) Mars", "B) Venus" into "Mars", "Venus", so that the prompt does not letter them twice.

    The options stay as they are unless every one has a letter, in order from A.
    """
    matches = list(filter(None, map(_LETTER_AND_TEXT.fullmatch, choices)))
    letters = "".join(match[1].upper() for match in matches)
    if len(matches) == len(choices) and LETTERS.startswith(letters):
        return [match[2] for match in matches]
    return list(choices)


def by_text(gold: str, choices: Sequence[str]) -> int | None:
    """Return the index of the option whose text is `gold`, or None.

    An exact match comes first. Failing that, case, spacing and a closing full stop are ignored.
    """
    if gold in choices:
        return choices.index(gold)
    return next((index for index, choice in enumerate(choices) if _normalised(choice) == _normalised(gold)), None)


def by_label(gold: str, choices: Sequence[str], labels: Sequence[str] = LETTERS) -> int | None:
    """Return the index of the option that "B", "(b)" or "B. Mars" names, or None.

    Any text after the label must be that option's text.
    """
    names = [label.upper() for label in labels[: len(choices)]]
    match = _LABELLED.fullmatch(gold.strip())
    if not match or match[1].upper() not in names:
        return None
    index = names.index(match[1].upper())
    text = match[2]
    if text and _normalised(text) != _normalised(choices[index]):
        return None
    return index


def by_number(gold: str, choices: Sequence[str], first: int = 0) -> int | None:
    """Return the index of the option that "2" or "2.0" names when the count starts at `first`, or None."""
    number = re.fullmatch(r"(\d{1,2})(?:\.0)?", gold)
    if not number:
        return None
    index = int(number[1]) - first
    return index if 0 <= index < len(choices) else None


def _normalised(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")


def spelled_out(answer: str, choices: Sequence[str]) -> str:
    """Return the text of the option that an answer names by its letter. Any other answer stays as it is."""
    index = by_label(answer, choices) if by_text(answer, choices) is None else None
    return answer if index is None else choices[index]
