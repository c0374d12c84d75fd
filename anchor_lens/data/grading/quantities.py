"""Dates and amounts, which are compared by value."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from anchor_lens.data.extraction.vocabulary import MONTHS
from anchor_lens.data.grading.claims import is_denied
from anchor_lens.data.grading.mentions import BRIEF, stands_alone
from anchor_lens.data.grading.terms import Term, Terms, content, keys
from anchor_lens.data.grading.word_lists import APPROXIMATIONS

_DATE = re.compile("dmy?|md?y?|y")


class Date(NamedTuple):
    year: str | None
    month: str | None
    day: str | None


def dates(row: Terms) -> Iterator[Date]:
    """Each date that is not denied, with its day before or after its month. A year alone is a date."""
    kept = [index for index, term in enumerate(row) if term.word not in ("of", "the")]
    shape = "".join(_role(row[index]) for index in kept)
    for match in _DATE.finditer(shape):
        inside = kept[match.start() : match.end()]
        if not is_denied(row, inside[0], inside[-1] + 1):
            parts = {role: row[index].word for role, index in zip(match[0], inside, strict=True)}
            yield Date(parts.get("y"), parts.get("m"), parts.get("d"))


def _role(term: Term) -> str:
    if term.word in MONTHS:
        return "m"
    if term.word.isdecimal() and len(term.word) <= 2 and 1 <= int(term.word) <= 31:
        return "d"
    return "y" if term.word.isdecimal() and len(term.word) == 4 else "-"


def as_date(wanted: Terms) -> Date | None:
    """The date, if `wanted` is one with a month and little else."""
    found = list(dates(wanted))
    if len(found) != 1 or not found[0].month:
        return None
    parts = sum(part is not None for part in found[0])
    return found[0] if parts > 1 and len(content(wanted)) <= parts + 1 else None


def gives_date(wanted: Date, said: Terms, asked: Terms) -> bool:
    """Whether a date agrees with `wanted` as far as it goes. A year alone will not do if the day is asked."""
    asked_words = {term.word for term in asked}
    given = [date for date in dates(said) if date.month or date.year not in asked_words]
    for date in given:
        shared = [ours == theirs for ours, theirs in zip(wanted, date, strict=True) if ours and theirs]
        if not shared or not all(shared):
            continue
        if len(shared) > 1 or (date.year and wanted.year and "year" in asked_words):
            return True
        if date.year and wanted.year and len(given) == 1 and asked_words.isdisjoint(("date", "day", "month")):
            return True
    return False


def gives_amount(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether `wanted` is a number with a unit, and `said` has that number with no other unit."""
    core = [term for term in content(wanted) if term.word not in APPROXIMATIONS]
    if not core or not core[0].is_number or len(core) > 3 or any(term.is_number for term in core[1:]):
        return False
    unit = core[1:]
    if unit and core[0].text.lower() in ("first", "second", "third", "one"):
        return False  # More often an adjective than an amount.
    if any(term.is_capitalised and len(term.text) > 2 for term in unit) or "bc" in keys(unit):
        return False  # "12 Angry Men" is no amount.
    for index, term in enumerate(said):
        if term.word == core[0].word and term.key not in keys(asked):
            after = content(tuple(term for term in said[index + 1 : index + 2] if term.joined))
            if after and unit:
                fits = any(_same_unit(after[0].key, part.key) for part in unit) or after[0].key in keys(asked)
            else:
                is_last = index + 1 == len(said) or said[index + 1].sentence > term.sentence
                fits = len(said) <= BRIEF or len(term.word) > 1 or is_last
            if fits and stands_alone(said, index, index + 1, asked):
                return True
    return False


def _same_unit(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return short == long or (len(short) <= 3 and long.startswith(short))
