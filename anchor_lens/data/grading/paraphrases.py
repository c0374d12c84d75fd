"""Accept other ways of giving a gold answer, where a reply does not say it in full.

The grader tries four rules, in this order. In each, `gold` is one wording of a gold answer.

1. `gives_date`: the same date in another order, or a part of it. No other rule is tried on a gold date.
2. `gives_amount`: the same number, with its unit shortened or left out.
3. `gives_name`: another form of the name, such as a surname, initials or a nickname.
4. `gives_description`: enough of the gold answer's words, in any order and inflection.
"""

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

# Matched against one tag for each term: d day, m month, y year.
_DATE = re.compile("dmy?|md?y?|y")


class Date(NamedTuple):
    year: str | None
    month: str | None
    day: str | None


def as_date(gold: Terms) -> Date | None:
    """Return the date that `gold` is, if it has a month, a day or a year, and at most one other content word."""
    gold_dates = list(dates(gold))
    if len(gold_dates) != 1 or not gold_dates[0].month:
        return None
    date = gold_dates[0]
    part_count = sum(part is not None for part in date)
    return date if part_count > 1 and len(content(gold)) <= part_count + 1 else None


def dates(row: Terms) -> Iterator[Date]:
    """Yield each date that is not denied, with its day before or after its month. A year alone is a date."""
    indices = [index for index, term in enumerate(row) if term.word not in ("of", "the")]
    tags = "".join(_date_tag(row[index]) for index in indices)
    for match in _DATE.finditer(tags):
        date_indices = indices[match.start() : match.end()]
        if not is_denied(row, date_indices[0], date_indices[-1] + 1):
            parts = {tag: row[index].word for tag, index in zip(match[0], date_indices, strict=True)}
            yield Date(parts.get("y"), parts.get("m"), parts.get("d"))


def _date_tag(term: Term) -> str:
    if term.word in MONTHS:
        return "m"
    if term.word.isdecimal() and len(term.word) <= 2 and 1 <= int(term.word) <= 31:
        return "d"
    return "y" if term.word.isdecimal() and len(term.word) == 4 else "-"


def gives_date(gold: Date, reply: Terms, question: Terms) -> bool:
    """Whether a date in `reply` agrees with `gold` in every part that both have.

    A year alone is enough if the question asks for the year, or if it asks for no day or month and the reply has no
    other date.
    """
    question_words = {term.word for term in question}
    reply_dates = [date for date in dates(reply) if date.month or date.year not in question_words]
    asks_for_more_than_year = not question_words.isdisjoint(("date", "day", "month"))
    year_is_enough = "year" in question_words or (len(reply_dates) == 1 and not asks_for_more_than_year)
    for date in reply_dates:
        agreements = [gold_part == part for gold_part, part in zip(gold, date, strict=True) if gold_part and part]
        if not agreements or not all(agreements):
            continue
        if len(agreements) > 1 or (date.year and gold.year and year_is_enough):
            return True
    return False


def gives_amount(gold: Terms, reply: Terms, question: Terms) -> bool:
    """Whether `gold` is a number with at most a short unit, and `reply` has that number with no other unit."""
    amount = [term for term in content(gold) if term.word not in APPROXIMATIONS]
    if not amount:
        return False
    number, *unit = amount
    if not number.is_number or len(unit) > 2 or any(term.is_number for term in unit):
        return False
    if unit and number.text.lower() in ("first", "second", "third", "one"):
        return False  # More often an adjective than an amount.
    if any(term.is_capitalised and len(term.text) > 2 for term in unit) or "bc" in keys(unit):
        return False  # "12 Angry Men" is no amount.

    question_keys = set(keys(question))
    for index, term in enumerate(reply):
        if term.word != number.word or term.key in question_keys:
            continue
        following = reply[index + 1] if index + 1 < len(reply) else None
        if unit and following and following.joined and following.is_content:
            fits = any(_same_unit(following.key, part.key) for part in unit) or following.key in question_keys
        else:
            # A single digit in the middle of a long reply may be there by chance.
            ends_sentence = following is None or following.sentence > term.sentence
            fits = len(reply) <= BRIEF or len(term.word) > 1 or ends_sentence
        if fits and stands_alone(reply, index, index + 1, question_keys):
            return True
    return False


def _same_unit(one: str, other: str) -> bool:
    """Whether two keys are equal, or one abbreviates the other: "min" and "minute"."""
    short, long = sorted((one, other), key=len)
    return short == long or (len(short) <= 3 and long.startswith(short))


_OPTIONAL_IN_NAMES = TITLES | NAME_PARTICLES | GENERATIONS | {"doctor"}
_LONGEST_NAME = 30
_ASKS_FOR_NO_PERSON = ("where", "city", "capital", "country", "currency", "genre", "religion", "sport")


def is_name(row: Terms) -> bool:
    """Whether every content word is capitalised, apart from numbers and particles such as "van"."""
    parts = [term for term in content(row) if term.word not in NAME_PARTICLES and not term.is_number]
    return bool(parts) and all(term.is_capitalised for term in parts)


def gives_name(gold: Terms, reply: Terms, question: Terms) -> bool:
    """Whether some name in `reply`, not just taken from the question, is a form of `gold`."""
    if len(gold) > _LONGEST_NAME:
        return False
    question_keys = set(keys(question))
    gold_head = _head(gold)
    for start, end in _name_runs(reply):
        name = reply[start:end]
        if question_keys.issuperset(keys(content(name))) or not stands_alone(reply, start, end, question_keys):
            continue
        if _same_name(gold, name, question_keys):
            return True
        # "Paris" gives "Paris, Texas", but "Paris, France" does not.
        is_placed = any(term.is_capitalised and term.sentence == name[0].sentence for term in reply[end : end + 2])
        if gold_head and keys(gold_head) == keys(name) and not is_placed:
            return True
    return False


def _head(gold: Terms) -> Terms:
    """Return the name before a place or an author: "Tucson" of "Tucson, Arizona", "Emma" of "Emma by Jane Austen".

    Return () for a gold answer of any other form.
    """
    cuts = [index for index, term in enumerate(gold) if index > 0 and (not term.joined or term.text in ("by", "in"))]
    is_one_thing = len(cuts) == 1 and "and" not in keys(gold) and not any(term.is_number for term in gold)
    if is_one_thing and is_name(gold) and not any(term.word in COMMON_HEADS for term in gold[cuts[0] - 1 :]):
        return gold[: cuts[0]]
    return ()


def _name_runs(reply: Terms) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each longest run of capitalised terms, with any particles after its first term."""
    start = None
    for index, term in enumerate(reply):
        is_name_word = term.is_capitalised and (term.is_content or len(term.word) == 1)
        belongs_to_name = is_name_word or (start is not None and term.word in NAME_PARTICLES)
        if start is not None and not (belongs_to_name and term.joined):
            yield start, index
            start = None
        if belongs_to_name and start is None:
            start = index
    if start is not None:
        yield start, len(reply)


def _same_name(gold: Terms, name: Terms, question_keys: set[str]) -> bool:
    """Whether `name` is a form of `gold`: with other titles or kinds, as a surname, or with other given names."""
    if _distinguishing_words(gold) != _distinguishing_words(name):
        return False
    # One side may leave out "Jr" or "Lake", but Lake Victoria is not Queen Victoria.
    for word_class in (GENERATIONS, KINDS | TITLES):
        in_gold = {term.key for term in gold if term.word in word_class}
        in_name = {term.key for term in name if term.word in word_class}
        if in_gold and in_name and in_gold.isdisjoint(in_name):
            return False

    gold_core = _core(gold)
    name_core = _core(name)
    if not gold_core or not name_core or all(term.word in COMMON_HEADS | NATIONALITIES for term in name_core):
        return False
    if keys(gold_core) == keys(name_core):
        return True

    # Only the name of a person can be shortened further. Park, Hall and Day are surnames too.
    if any(term.word in COMMON_HEADS - {"park", "hall", "day"} for term in gold) or "of" in keys(gold):
        return False
    if len(gold_core) == 1 or not is_name(gold) or not all(term.joined for term in content(gold)[1:]):
        return False
    if len(name_core) > 1:
        return _same_person(gold_core, name_core)
    # A surname will do, unless the question gave it away.
    is_surname = name_core[0].word == gold_core[-1].word and name_core[0].key not in question_keys
    gold_is_one_person = len(gold_core) <= 4 and gold_core[0].word not in NATIONALITIES and "and" not in keys(gold)
    return is_surname and gold_is_one_person and question_keys.isdisjoint(_ASKS_FOR_NO_PERSON)


def _distinguishing_words(name: Terms) -> set[str]:
    """Return the numbers and qualifiers of a name, which its other forms must share: "Henry VIII", "South Sudan"."""
    return {term.word for term in name if term.is_number or term.word in QUALIFIERS}


def _core(name: Terms) -> Terms:
    """Return a name without its titles and kinds. A title that closes a name is a surname, as in "Stephen King"."""
    parts = [term for term in name if term.is_content or term.text in ("A", "I")]
    parts = [term for term in parts if term.word not in KINDS | GENERATIONS]
    if len(parts) > 2 and parts[-1].word == "city":  # New York City is New York, but Kansas City is not Kansas.
        parts.pop()
    before_last = [term for term in parts[:-1] if term.word not in _OPTIONAL_IN_NAMES]
    return (*before_last, *parts[-1:])


def _same_person(one: Terms, other: Terms) -> bool:
    """Whether two names have the same surname, and given names that agree as far as both go."""
    short, full = sorted((one, other), key=len)
    if short[-1].key != full[-1].key:
        return keys(short[:-1]) == keys(full[:-1]) and _is_misspelling(short[-1], full[-1])
    if _same_given_name(short[0], full[0]):
        return len(short) == 2 or _same_given_name(short[1], full[1])
    # Known by a middle name: James Paul McCartney.
    middle_names = [term for term in full[1:-1] if len(term.word) > 1]
    return len(short) == 2 and any(_same_given_name(short[0], middle) for middle in middle_names)


def _same_given_name(one: Term, other: Term) -> bool:
    """Whether two given names are equal, or one is an initial, a short form or a misspelling of the other."""
    short, full = sorted((one.word, other.word), key=len)
    if one.is_number or other.is_number or NATIONALITIES & {short, full}:
        return short == full
    # One more letter makes another name: Paul, Paula.
    is_clipped = full.startswith(short) and (len(short) == 1 or len(full) - len(short) > 1)
    return one.key == other.key or is_clipped or NICKNAMES.get(short) == full or _is_misspelling(one, other)


def _is_misspelling(one: Term, other: Term) -> bool:
    """Whether two long words differ by one slip at most. Trust this only where the rest of the name agrees."""
    if min(len(one.word), len(other.word)) < 7 or one.is_number or one.word[0] != other.word[0]:
        return False
    return OSA.distance(one.key, other.key) <= 1


_ENDING = re.compile(r"(?<=....)(?:ation|ion|ing|ed|er|ly|al|ic|ure|ry|ism|ist|e|y)$")
_CREED = re.compile(r"(?<=....)(?:ism|ist|ity)$")


def gives_description(gold: Terms, reply: Terms, question: Terms) -> bool:
    """Whether `reply` has enough of the words that `gold` adds to the question, with all its numbers.

    A name needs every word. Anything else needs more than half, or in a long reply half if that includes the last word.
    """
    in_gold = _TermIndex(gold)
    in_reply = _TermIndex(reply)
    in_question = _TermIndex(question)
    is_brief = len(reply) <= BRIEF
    needed = [term for term in content(gold) if term not in in_question]
    if all(_says_too_little(term) for term in needed):
        return False
    has_other_name = any(
        term.is_capitalised and term not in in_gold and term not in in_question for term in content(reply)
    )
    if has_other_name and is_brief and not all(term in in_reply for term in content(gold)):
        return False  # Each word of a brief answer counts: "Mary of Teck" is not "Mary Washington".
    needed = [term for term in needed if term.is_capitalised or term.word not in KINDS]

    known_keys = set(keys(question + gold))
    first_index_in_gold: dict[Term, int] = {}
    for index, term in enumerate(gold):
        first_index_in_gold.setdefault(term, index)

    def is_given(term: Term) -> bool:
        return any(
            stands_alone(reply, index, index + 1, known_keys)
            and not _has_other_neighbour(in_gold, first_index_in_gold[term], reply, index)
            for index in in_reply.indices_like(term)
        )

    missing = [term for term in needed if not is_given(term)]
    if not missing:
        return True
    if is_name(gold) or any(term.is_number or term.word in QUALIFIERS | NEGATIONS for term in missing):
        return False
    if is_brief and "and" in keys(gold):
        return False  # The reply gives only part of a list.
    share_given = 1 - len(missing) / len(needed)
    return share_given > 0.5 or (share_given == 0.5 and not is_brief and needed[-1] not in missing)


def _says_too_little(term: Term) -> bool:
    """Whether a term is too common or too short to identify an answer: "river", "plus", "de"."""
    return term.word in COMMON_HEADS | SIGNS or (len(term.word) < 3 and not term.is_number)


class _TermIndex:
    """A row of terms, indexed by key and by first four letters, so that similar terms are found without a scan."""

    def __init__(self, row: Terms) -> None:
        self.row = row
        self._indices: defaultdict[str, list[int]] = defaultdict(list)
        for index, term in enumerate(row):
            for lookup_key in {term.key, term.word[:4]}:
                self._indices[lookup_key].append(index)

    def indices_like(self, term: Term) -> Iterator[int]:
        """Yield the index of each term in the row that is a form of `term`. An index may come twice."""
        for lookup_key in (term.key, term.word[:4]):
            for index in self._indices.get(lookup_key, ()):
                if _is_form_of(term, self.row[index]):
                    yield index

    def __contains__(self, term: Term) -> bool:
        return next(self.indices_like(term), None) is not None


def _is_form_of(term: Term, other: Term) -> bool:
    """Whether `other` is `term` with another ending at most: "painting" and "painter", "Russia" and "Russian"."""
    if term.key == other.key:
        return True
    if term.word[:4] != other.word[:4]:
        return False
    if term.is_capitalised and other.is_capitalised:  # Names keep their endings: Niger is not Nigeria.
        is_demonym = term.word.endswith("a") and other.word == f"{term.word}n"
        return is_demonym or _CREED.sub("", term.word) == _CREED.sub("", other.word)
    return not {term.key, _ENDING.sub("", term.key)}.isdisjoint((other.key, _ENDING.sub("", other.key)))


def _has_other_neighbour(gold: _TermIndex, gold_index: int, reply: Terms, reply_index: int) -> bool:
    """Whether a shared word has a neighbour in `reply` that changes its meaning: "comedy film" for "horror film"."""
    for step in (-1, 1):
        gold_neighbour = _neighbour(gold.row, gold_index, step)
        reply_neighbour = _neighbour(reply, reply_index, step)
        if reply_neighbour is None or reply_neighbour in gold:
            continue
        if step == 1 and reply_neighbour.is_capitalised and reply[reply_index].key != gold.row[gold_index].key:
            return True  # "Indian Ocean" for "India"
        if gold_neighbour and (reply_neighbour.is_capitalised or len(reply) <= BRIEF):
            return True
    return False


def _neighbour(row: Terms, index: int, step: int) -> Term | None:
    """Return the term just before (`step` -1) or after (1) `row[index]`, if it is a content word joined to that."""
    other = index + step
    touches = 0 <= other < len(row) and row[max(index, other)].joined
    return row[other] if touches and row[other].is_content else None
