"""The options of a multiple-choice question: their letters, and the ways in which a gold answer names one."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

LETTERS = ascii_uppercase
MAX_CHOICES = len(LETTERS)
_LABELLED = re.compile(r"(?:(?:option|choice)[ _]?)?[(\[]?([A-Z]|\d+)(?:[.):\]]+\s*(.*))?", re.DOTALL | re.IGNORECASE)


def letter(index: int) -> str:
    return LETTERS[index]


def lettered(choices: Sequence[str]) -> str:
    """The options as a prompt shows them, a line each."""
    return "\n".join(f"{letter(index)}. {choice.strip()}" for index, choice in enumerate(choices))


def without_letters(choices: Sequence[str]) -> list[str]:
    """Options that come as "A) Mars", "B) Venus" would otherwise be lettered twice."""
    found = [re.fullmatch(r"\(?([A-Z])(?:\)|[.:] )\s*(.+)", choice, re.DOTALL | re.IGNORECASE) for choice in choices]
    if LETTERS.startswith("".join(match[1].upper() if match else "?" for match in found)):
        return [match[2] for match in found if match]
    return list(choices)


def by_text(gold: str, choices: Sequence[str]) -> int | None:
    """Case and a closing full stop count only where they tell two options apart."""
    if gold in choices:
        return choices.index(gold)
    return next((index for index, choice in enumerate(choices) if _loosely(choice) == _loosely(gold)), None)


def by_label(gold: str, choices: Sequence[str], labels: Sequence[str] = LETTERS) -> int | None:
    """The option that "B", "(b)" or "B. Mars" names. A text after the label must be that option's."""
    names = [label.upper() for label in labels[: len(choices)]]
    match = _LABELLED.fullmatch(gold.strip())
    if not match or match[1].upper() not in names:
        return None
    index = names.index(match[1].upper())
    return index if not match[2] or _loosely(match[2]) == _loosely(choices[index]) else None


def by_number(gold: str, choices: Sequence[str], first: int = 0) -> int | None:
    whole = re.fullmatch(r"(\d{1,2})(?:\.0)?", gold)
    return int(whole[1]) - first if whole and 0 <= int(whole[1]) - first < len(choices) else None


def _loosely(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")
