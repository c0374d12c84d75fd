"""The ways of writing one gold answer."""

import re
from collections.abc import Sequence
from itertools import takewhile

from anchor_lens.data.extraction.vocabulary import (
    FUNCTION_WORDS,
    NAME_PARTICLES,
    NATIONALITIES,
    TITLES,
    word_set,
)
from anchor_lens.data.grading.claims import without_article
from anchor_lens.data.grading.mentions import BRIEF, places
from anchor_lens.data.grading.terms import Term, Terms, keys, terms
from anchor_lens.data.grading.word_lists import KINDS, QUALIFIERS, SAME_COUNTRY

_BRACKETS = re.compile(r"\(([^()]*)\)")
_DESCRIBED_NAME = re.compile(r"(?:\w+ ){0,2}([a-z]+) ([A-Z][a-z]+(?: [A-Z][a-z]+)+)")
# An answer, and then a note on it.
_ANNOTATED = (
    re.compile(r"(.{20,}[a-z]{3})\. [A-Z]"),  # a second sentence
    re.compile(r"((?:\S+ ){2,}\S+) by [A-Z]\S* [A-Z]"),  # a title's author
    re.compile(r"(?:In )?(\d{4}),? (?:in|at) [A-Z]"),  # a year's place
    re.compile(r"([A-Z]\w+(?: [A-Z]\w+)+),? [A-Z]\.[A-Z]\.?$"),  # "F.C.", "N.Y."
)
_NO_DESCRIPTION = FUNCTION_WORDS | NAME_PARTICLES | QUALIFIERS
_NO_CHOICE = re.compile(r" or (?:not|more|less|fewer|older|younger|over|under|so|later|earlier)\b", re.I)
_HARMLESS = TITLES | NATIONALITIES | KINDS | {"city"}
_LEADING = word_set("in on at by from to during around about")


def wordings(aliases: Sequence[str], said: Terms) -> list[Terms]:
    """The forms of the aliases to look for in `said`.

    A piece of the main answer is left out if a brief answer completes it otherwise: with the aliases
    "Joseph Haydn" and "Haydn", "Michael Haydn" is still wrong.
    """
    rows = [row for alias in aliases for row in _variants(alias)]
    if len(said) > BRIEF:
        return rows
    main = rows[0] if rows else ()

    def is_misleading(row: Terms) -> bool:
        beside: list[Term] = []
        for start, end in places(row, said) if len(row) < len(main) else ():
            if keys(main[-len(row) :]) == keys(row) and said[start].joined:
                beside.append(said[start - 1])
            if keys(main[: len(row)]) == keys(row):
                beside += takewhile(lambda term: term.joined, said[end : end + 2])
        return any(term.is_content and term.word not in _HARMLESS for term in beside)

    return [row for row in rows if not is_misleading(row)]


def _variants(alias: str) -> list[Terms]:
    """The alias without and with its brackets, each side of an "or", and the alias less any note on it."""
    bare = _BRACKETS.sub(" ", alias)
    forms = [bare, alias]
    if len(bare.split()) <= 6 and not _NO_CHOICE.search(bare):
        forms += re.split(r" or | / |(?<=[A-Za-z]{3})/(?=[A-Z])", bare)
    plain = bare.replace(".", "").removeprefix("the ").removeprefix("The ").strip()
    forms += [name for names in SAME_COUNTRY if plain in names for name in names]
    if (described := _DESCRIBED_NAME.fullmatch(bare)) and described[1] not in _NO_DESCRIPTION:
        forms.append(described[2])
    forms += [match[1] for pattern in _ANNOTATED if (match := pattern.match(bare.strip()))]
    rows = (_trimmed(terms(form)) for form in dict.fromkeys(forms))
    return [row for row in rows if row]


def _trimmed(row: Terms) -> Terms:
    """Without the "in the" of "in the bone marrow"."""
    return without_article(row[1:] if len(row) > 1 and row[0].text in _LEADING else row)
