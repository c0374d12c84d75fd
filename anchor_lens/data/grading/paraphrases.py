"""Other ways of giving the same answer: forms of a name, equal dates and amounts, reworded phrases and lists."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import OSA

from anchor_lens.data.extraction.words import MONTHS, NAME_PARTICLES, NATIONALITIES, TITLES
from anchor_lens.data.grading.denials import is_denied
from anchor_lens.data.grading.mentions import BRIEF, stands_alone
from anchor_lens.data.grading.terms import (
    APPROXIMATIONS,
    COMMON_HEADS,
    GENERATIONS,
    KINDS,
    NEGATIONS,
    NICKNAMES,
    QUALIFIERS,
    SIGNS,
    Term,
    Terms,
    content,
    keys,
)

_OPTIONAL = TITLES | NAME_PARTICLES | GENERATIONS | {"doctor"}
_LONGEST_NAME = 30
_ASKS_FOR_NO_PERSON = ("where", "city", "capital", "country", "currency", "genre", "religion", "sport")


def is_name(row: Terms) -> bool:
    parts = [term for term in content(row) if term.word not in NAME_PARTICLES and not term.is_number]
    return bool(parts) and all(term.is_capitalised for term in parts)


def gives_name(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether some name in `said`, not just taken from the question, is a form of `wanted`."""
    if len(wanted) > _LONGEST_NAME:
        return False
    known = set(keys(asked))
    head = _head(wanted)
    for start, end in _names(said):
        given = said[start:end]
        if known.issuperset(keys(content(given))) or not stands_alone(said, start, end, known):
            continue
        if _same_name(wanted, given, known):
            return True
        is_placed = any(term.is_capitalised and term.sentence == given[0].sentence for term in said[end : end + 2])
        if head and keys(head) == keys(given) and not is_placed:  # but not "Paris, France" for "Paris, Texas"
            return True
    return False


def _head(wanted: Terms) -> Terms:
    """The name that the rest only places or credits: "Tucson, Arizona", "Emma by Jane Austen"."""
    cuts = [index for index, term in enumerate(wanted) if index and (not term.joined or term.text in ("by", "in"))]
    is_one_thing = len(cuts) == 1 and "and" not in keys(wanted) and not any(term.is_number for term in wanted)
    if is_one_thing and is_name(wanted) and not any(term.word in COMMON_HEADS for term in wanted[cuts[0] - 1 :]):
        return wanted[: cuts[0]]
    return ()


def _names(said: Terms) -> Iterator[tuple[int, int]]:
    """The longest runs of capitalised terms."""
    start = None
    for index, term in enumerate(said):
        inside = term.is_capitalised and (term.is_content or len(term.word) == 1)
        inside = inside or (start is not None and term.word in NAME_PARTICLES)
        if start is not None and not (inside and term.joined):
            yield start, index
            start = None
        if inside and start is None:
            start = index
    if start is not None:
        yield start, len(said)


def _same_name(wanted: Terms, given: Terms, known: set[str]) -> bool:
    if _marks(wanted) != _marks(given):
        return False
    for words in (GENERATIONS, KINDS | TITLES):
        ours, theirs = ({term.key for term in row if term.word in words} for row in (wanted, given))
        if ours and theirs and ours.isdisjoint(theirs):
            return False
    full = _core(wanted)
    short = _core(given)
    if not full or not short or all(term.word in COMMON_HEADS | NATIONALITIES for term in short):
        return False
    if keys(full) == keys(short):
        return True
    if any(term.word in COMMON_HEADS - {"park", "hall", "day"} for term in wanted) or "of" in keys(wanted):
        return False
    if len(full) == 1 or not is_name(wanted) or not all(term.joined for term in content(wanted)[1:]):
        return False
    if len(short) == 1:  # A surname will do, unless the question gave it away.
        is_surname = short[0].word == full[-1].word and len(full) <= 4 and short[0].key not in known
        is_surname = is_surname and known.isdisjoint(_ASKS_FOR_NO_PERSON)
        return is_surname and full[0].word not in NATIONALITIES and "and" not in keys(wanted)
    return _same_person(full, short)


def _marks(row: Terms) -> set[str]:
    """What two forms of a name must share."""
    return {term.word for term in row if term.is_number or term.word in QUALIFIERS}


def _core(row: Terms) -> Terms:
    """Without titles and kinds. A title that closes a name is a surname: Stephen King."""
    parts = [term for term in row if term.is_content or term.text in ("A", "I")]
    parts = [term for term in parts if term.word not in KINDS | GENERATIONS]
    if len(parts) > 2 and parts[-1].word == "city":
        parts.pop()
    return (*(term for term in parts[:-1] if term.word not in _OPTIONAL), *parts[-1:])


def _same_person(one: Terms, other: Terms) -> bool:
    """The same surname, and given names that agree as far as both go."""
    short, full = sorted((one, other), key=len)
    if short[-1].key != full[-1].key:
        return keys(short[:-1]) == keys(full[:-1]) and _misspelt(short[-1], full[-1])
    if _same_given(short[0], full[0]):
        return len(short) == 2 or _same_given(short[1], full[1])
    # Known by a middle name: James Paul McCartney.
    return len(short) == 2 and any(_same_given(short[0], middle) and len(middle.word) > 1 for middle in full[1:-1])


def _same_given(one: Term, other: Term) -> bool:
    short, full = sorted((one.word, other.word), key=len)
    if one.is_number or other.is_number or NATIONALITIES & {short, full}:
        return short == full
    is_clipped = full.startswith(short) and (len(short) == 1 or len(full) - len(short) > 1)
    return one.key == other.key or is_clipped or NICKNAMES.get(short) == full or _misspelt(one, other)


def _misspelt(one: Term, other: Term) -> bool:
    """One slip inside a long word. Only trusted where the rest of the name agrees."""
    if min(len(one.word), len(other.word)) < 7 or one.is_number or one.word[0] != other.word[0]:
        return False
    return OSA.distance(one.key, other.key) <= 1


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
            if fits and stands_alone(said, index, index + 1, set(keys(asked))):
                return True
    return False


def _same_unit(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return short == long or (len(short) <= 3 and long.startswith(short))


_ENDING = re.compile(r"(?<=....)(?:ation|ion|ing|ed|er|ly|al|ic|ure|ry|ism|ist|e|y)$")
_CREED = re.compile(r"(?<=....)(?:ism|ist|ity)$")


def gives_description(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether `said` has enough of the words that `wanted` adds to the question, with all its numbers.

    A name needs every word, a brief answer more than half, and a sentence half if that includes the last.
    """
    ours = _Index(wanted)
    theirs = _Index(said)
    known = _Index(asked)
    needed = [term for term in content(wanted) if term not in known]
    if all(term.word in COMMON_HEADS | SIGNS or (len(term.word) < 3 and not term.is_number) for term in needed):
        return False
    is_foreign = any(term.is_capitalised and term not in ours and term not in known for term in content(said))
    if is_foreign and len(said) <= BRIEF and not all(term in theirs for term in content(wanted)):
        return False  # Each word of a brief answer counts: "Mary of Teck" is not "Mary Washington".
    needed = [term for term in needed if term.is_capitalised or term.word not in KINDS]
    expected = set(keys(asked + wanted))
    place = {term: index for index, term in reversed(list(enumerate(wanted)))}
    missing = [
        term
        for term in needed
        if not any(
            stands_alone(said, index, index + 1, expected) and not _is_swapped(ours, place[term], said, index)
            for index in theirs.places(term)
        )
    ]
    if not missing:
        return True
    if is_name(wanted) or any(term.is_number or term.word in QUALIFIERS | NEGATIONS for term in missing):
        return False
    if len(said) <= BRIEF and "and" in keys(wanted):
        return False  # Part of a list.
    share = 1 - len(missing) / len(needed)
    return share > 0.5 or (share == 0.5 and len(said) > BRIEF and needed[-1] not in missing)


class _Index:
    """A row of terms in which those alike to a given one are found without reading them all."""

    def __init__(self, row: Terms) -> None:
        self.row = row
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for index, term in enumerate(row):
            for handle in {term.key, term.word[:4]}:
                self._places[handle].append(index)

    def places(self, term: Term) -> Iterator[int]:
        near = (index for handle in (term.key, term.word[:4]) for index in self._places.get(handle, ()))
        return (index for index in near if _alike(term, self.row[index]))

    def __contains__(self, term: Term) -> bool:
        return next(self.places(term), None) is not None


def _alike(term: Term, heard: Term) -> bool:
    if term.key == heard.key:
        return True
    if term.word[:4] != heard.word[:4]:
        return False
    if term.is_capitalised and heard.is_capitalised:  # Names keep their endings: Niger is not Nigeria.
        is_demonym = term.word.endswith("a") and heard.word == f"{term.word}n"
        return is_demonym or _CREED.sub("", term.word) == _CREED.sub("", heard.word)
    return not {term.key, _ENDING.sub("", term.key)}.isdisjoint((heard.key, _ENDING.sub("", heard.key)))


def _is_swapped(wanted: _Index, place: int, said: Terms, index: int) -> bool:
    """Whether another word stands where `wanted` has its own: "comedy film" for "horror film"."""
    for step in (-1, 1):
        ours = _neighbour(wanted.row, place, step)
        theirs = _neighbour(said, index, step)
        if theirs is None or theirs in wanted:
            continue
        if step == 1 and theirs.is_capitalised and said[index].key != wanted.row[place].key:
            return True  # "Indian Ocean" for "India"
        if ours and (theirs.is_capitalised or len(said) <= BRIEF):
            return True
    return False


def _neighbour(row: Terms, index: int, step: int) -> Term | None:
    """The content word that touches `row[index]` on one side."""
    other = index + step
    touches = 0 <= other < len(row) and row[max(index, other)].joined
    return row[other] if touches and row[other].is_content else None
