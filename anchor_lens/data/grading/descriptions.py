"""Gold answers that can be said in other words or in another order: phrases and lists."""

import re

from anchor_lens.data.grading.mentions import BRIEF, stands_alone
from anchor_lens.data.grading.names import is_name
from anchor_lens.data.grading.terms import Term, Terms, content, keys
from anchor_lens.data.grading.word_lists import COMMON_HEADS, KINDS, NEGATIONS, QUALIFIERS

_ENDING = re.compile(r"(?<=....)(?:ation|ion|ing|ed|er|ly|al|ic|ure|ry|ism|ist|e|y)$")
_CREED = re.compile(r"(?<=....)(?:ism|ist|ity)$")


def gives_description(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether `said` has enough of the words that `wanted` adds to the question, with all its numbers.

    A name needs every word, a brief answer more than half, and a sentence half if that includes the last.
    """
    needed = [term for term in content(wanted) if not any(_alike(term, known) for known in asked)]
    if all(term.word in COMMON_HEADS or (len(term.word) < 3 and not term.is_number) for term in needed):
        return False
    is_partial = not all(any(_alike(term, heard) for heard in said) for term in content(wanted))
    if is_partial and len(said) <= BRIEF and any(_is_foreign(term, wanted + asked) for term in content(said)):
        return False  # Each word of a brief answer counts: "Mary of Teck" is not "Mary Washington".
    needed = [term for term in needed if term.is_capitalised or term.word not in KINDS]
    missing = [term for term in needed if not _is_heard(term, wanted, said, asked)]
    if not missing:
        return True
    if is_name(wanted) or any(term.is_number or term.word in QUALIFIERS | NEGATIONS for term in missing):
        return False
    if len(said) <= BRIEF and "and" in keys(wanted):
        return False  # Part of a list.
    share = 1 - len(missing) / len(needed)
    return share > 0.5 or (share == 0.5 and len(said) > BRIEF and needed[-1] not in missing)


def _is_foreign(heard: Term, expected: Terms) -> bool:
    return heard.is_capitalised and not any(_alike(term, heard) for term in expected)


def _is_heard(term: Term, wanted: Terms, said: Terms, asked: Terms) -> bool:
    return any(
        _alike(term, heard)
        and stands_alone(said, index, index + 1, asked + wanted)
        and not _is_swapped(wanted, wanted.index(term), said, index)
        for index, heard in enumerate(said)
    )


def _alike(term: Term, heard: Term) -> bool:
    if term.key == heard.key:
        return True
    if term.word[:4] != heard.word[:4]:
        return False
    if term.is_capitalised and heard.is_capitalised:  # Names keep their endings: Niger is not Nigeria.
        is_demonym = term.word.endswith("a") and heard.word == f"{term.word}n"
        return is_demonym or _CREED.sub("", term.word) == _CREED.sub("", heard.word)
    return not {term.key, _ENDING.sub("", term.key)}.isdisjoint((heard.key, _ENDING.sub("", heard.key)))


def _is_swapped(wanted: Terms, place: int, said: Terms, index: int) -> bool:
    """Whether another word stands where `wanted` has its own: "comedy film" for "horror film"."""
    for step in (-1, 1):
        ours, theirs = _neighbour(wanted, place, step), _neighbour(said, index, step)
        if theirs is None or any(_alike(term, theirs) for term in wanted):
            continue
        if step == 1 and theirs.is_capitalised and said[index].key != wanted[place].key:
            return True  # "Indian Ocean" for "India"
        if ours and (theirs.is_capitalised or len(said) <= BRIEF):
            return True
    return False


def _neighbour(row: Terms, index: int, step: int) -> Term | None:
    """The content word that touches `row[index]` on one side."""
    other = index + step
    touches = 0 <= other < len(row) and row[max(index, other)].joined
    return row[other] if touches and row[other].is_content else None
