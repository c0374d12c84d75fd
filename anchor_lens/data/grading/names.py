"""Whether two ways of writing a name mean the same person or thing."""

from collections.abc import Iterator

from rapidfuzz.distance import OSA

from anchor_lens.data.extraction.vocabulary import NAME_PARTICLES, NATIONALITIES, TITLES
from anchor_lens.data.grading.mentions import stands_alone
from anchor_lens.data.grading.terms import Term, Terms, content, keys
from anchor_lens.data.grading.word_lists import (
    COMMON_HEADS,
    GENERATIONS,
    KINDS,
    NICKNAMES,
    QUALIFIERS,
)

_OPTIONAL = TITLES | NAME_PARTICLES | GENERATIONS | {"doctor"}
_ASKS_FOR_NO_PERSON = ("where", "city", "capital", "country", "currency", "genre", "religion", "sport")


def is_name(row: Terms) -> bool:
    parts = [term for term in content(row) if term.word not in NAME_PARTICLES and not term.is_number]
    return bool(parts) and all(term.is_capitalised for term in parts)


def gives_name(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether some name in `said`, not just taken from the question, is a form of `wanted`."""
    known = set(keys(asked))
    head = _head(wanted)
    for start, end in _names(said):
        given = said[start:end]
        if known.issuperset(keys(content(given))) or not stands_alone(said, start, end, asked):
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
    full, short = _core(wanted), _core(given)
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
