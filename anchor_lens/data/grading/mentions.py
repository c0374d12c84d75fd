"""Where a prediction says a gold answer in full, and means it."""

from collections.abc import Iterator

from anchor_lens.data.extraction.vocabulary import FUNCTION_WORDS, NATIONALITIES, word_set
from anchor_lens.data.grading.claims import is_denied
from anchor_lens.data.grading.terms import Terms, content, keys
from anchor_lens.data.grading.word_lists import COMMON_HEADS, QUALIFIERS

BRIEF = 6
"""A prediction of up to this many terms is the answer itself, and not a sentence around it."""
_PLACES = word_set("city capital country")
_RUN_ON = {word for word in FUNCTION_WORDS if len(word) > 1}


def places(wanted: Terms, said: Terms) -> Iterator[tuple[int, int]]:
    """Runs of `said` that spell `wanted`, however it is spaced: "U.S.A." and "USA"."""
    wanted_keys, letters = keys(wanted), _spelling(wanted)
    for start, first in enumerate(said):
        if first.key == wanted_keys[0] and keys(said[start : start + len(wanted)]) == wanted_keys:
            yield start, start + len(wanted)
        elif letters.startswith(first.word) or first.word.startswith(letters[:2]):
            for end in range(start + 1, min(len(said), start + len(wanted) + 3) + 1):
                spelt = _spelling(said[start:end])
                # Lost markup can run the next word into a name: "Ada Lovelacewho".
                runs_on = len(wanted) > 1 and spelt.startswith(letters) and spelt[len(letters) :] in _RUN_ON
                if spelt == letters or (runs_on and end - start == len(wanted)):
                    yield start, end


def _spelling(row: Terms) -> str:
    return "".join(f"{term.word} " if term.is_number else term.word for term in row)


def mentions(wanted: Terms, said: Terms, asked: Terms) -> list[tuple[int, int]]:
    """The places where `said` means `wanted`."""
    return [
        (start, end)
        for start, end in places(wanted, said)
        if stands_alone(said, start, end, asked) and not _is_accident(wanted, said, start, end)
    ]


def stands_alone(said: Terms, start: int, end: int, asked: Terms) -> bool:
    """Whether `said[start:end]` is neither denied nor a piece of another name."""
    known = set(keys(asked))
    return not (
        is_denied(said, start, end)
        or _changed_by_previous(said, start, end, known)
        or _changed_by_next(said, start, end, known)
    )


def _changed_by_previous(said: Terms, start: int, end: int, known: set[str]) -> bool:
    first, before = said[start], said[start - 1]
    if start == 0 or not first.joined or before.key in known:
        return False
    if first.is_number:
        return before.word == "minus"
    if before.word in QUALIFIERS:  # South Sudan
        return before.is_capitalised or len(said) <= BRIEF
    if end - start > 1 or len(said) > 3:
        return False
    if before.word in NATIONALITIES:  # American Samoa, but not an American actor
        return first.is_capitalised or first.word == "football"
    is_given_name = before.is_capitalised and before.word not in COMMON_HEADS | FUNCTION_WORDS
    return is_given_name and not known.isdisjoint(_PLACES)  # Michael Jordan is no country.


def _changed_by_next(said: Terms, start: int, end: int, known: set[str]) -> bool:
    if end == len(said) or not said[end].joined or said[end].key in known:
        return False
    last, after = said[end - 1], said[end]
    if after.word in ("plus", "sharp", "flat") and len(last.word) <= 2:
        return True
    if len(said) > BRIEF or last.is_number:
        return False
    if after.is_number:  # Rocky II, but not Wimbledon 1977
        return len(after.word) != 4
    is_name = after.is_capitalised and after.word not in COMMON_HEADS | FUNCTION_WORDS
    return end - start == 1 and (is_name or after.word == "city")  # Guinea-Bissau, Kansas City


def _is_accident(wanted: Terms, said: Terms, start: int, end: int) -> bool:
    """A one-word alias can turn up by chance: the code "IN" as a word, a letter as an initial."""
    if len(wanted) > 1 or wanted[0].is_number or len(said) == end - start:
        return False
    alias, term = wanted[0], said[start]
    if alias.word in COMMON_HEADS and alias.is_capitalised and len(said) <= BRIEF:
        return sum(other.is_capitalised for other in content(said)) > 1  # "the States", "State of Brazil"
    if alias.word not in FUNCTION_WORDS and (len(alias.word) > 2 or not alias.word.isascii()):
        return False
    if not term.is_capitalised or (alias.text.isupper() and not term.text.isupper()):
        return True
    goes_on = end < len(said) and said[end].joined
    return goes_on and (said[end].is_capitalised or (alias.word in FUNCTION_WORDS and not term.joined))
