"""One spelling for each number: "twenty-first", "21st" and "XXI" all become "21"."""

import re
from collections.abc import Sequence
from decimal import Decimal

from anchor_lens.data.extraction.vocabulary import NUMBER_WORDS, SCALES

_VALUES = NUMBER_WORDS | SCALES
_IRREGULAR = {"first": 1, "second": 2, "third": 3, "fifth": 5, "eighth": 8, "ninth": 9, "twelfth": 12}
_ORDINALS = _IRREGULAR | {re.sub("y$", "ie", word) + "th": value for word, value in _VALUES.items()}
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
# Larger numerals are mostly something else: DC, MD, XL, Li.
ROMAN = {"x" * (value // 10) + _ROMAN_UNITS[value % 10]: str(value) for value in range(1, 40)}
_DIGITS = re.compile(r"(-?(?:[1-9]\d{0,2}(?:,\d{3})+|(?!00)\d+)(?:\.\d+)?)(?:st|nd|rd|th)?", re.ASCII)


def read_number(keys: Sequence[str]) -> tuple[str, int] | None:
    """The number that `keys` open with, in digits, and how many of them it takes."""
    if written := _DIGITS.fullmatch(keys[0]):
        value = Decimal(written[1].replace(",", ""))
        scale = SCALES.get(keys[1]) if len(keys) > 1 else None
        digits = f"{value * scale if scale else value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits, 2 if scale else 1
    return _read_words(keys)


def _read_words(keys: Sequence[str]) -> tuple[str, int] | None:
    total = group = taken = 0
    room = 100  # The next word must be worth less: "twenty one" is one number, "one two" is two.
    for index, key in enumerate(keys):
        if key == "and" and index == taken and taken and keys[index - 1] in SCALES:
            continue
        value = _VALUES.get(key, _ORDINALS.get(key))
        if value is None:
            break
        if value == 100:
            group, room = (group or 1) * 100, 100
        elif value > 100:
            total, group, room = total + (group or 1) * value, 0, 100
        elif value < room:
            group, room = group + value, 10 if value >= 20 else 0
        elif taken == 1 and 10 < group <= 20 and value >= 10:  # a year: "nineteen eighty-four"
            group, room = group * 100 + value, 10 if value >= 20 else 0
        else:
            break
        taken = index + 1
        if key in _ORDINALS:
            break
    return (str(total + group), taken) if taken else None
