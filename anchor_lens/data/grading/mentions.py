"""Where a reply says a gold answer in full without merely echoing the question."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from anchor_lens.data.extraction.words import (
    ARTICLES,
    FUNCTION_WORDS,
    NAME_PARTICLES,
    NATIONALITIES,
    TITLES,
    word_set,
)
from anchor_lens.data.grading.denials import is_contradicted, is_denied
from anchor_lens.data.grading.terms import (
    COMMON_HEADS,
    KINDS,
    NEGATIONS,
    QUALIFIERS,
    REPLIES,
    SAME_COUNTRY,
    SIGNS,
    Term,
    Terms,
    content,
    keys,
    terms,
)

_JUDGEMENTS = {"correct": True, "incorrect": False, "untrue": False}
_AFTER_REPLY = FUNCTION_WORDS | NEGATIONS | {"only"}
_ABSENCES = NEGATIONS - {"unlike"} | word_set("no non without none nothing wont couldnt hasnt havent")
_OPPOSITES = (("ad", "bc"), ("am", "pm"), ("pm", "am"))


def without_article(row: Terms) -> Terms:
    return row[1:] if len(row) > 1 and row[0].word in ARTICLES and row[1].joined and row[1].word not in SIGNS else row


def polarity(said: Terms) -> bool | None:
    """True for a reply of "yes" or "true", False for "no", "false" or "not true", None for neither or both."""
    for meanings in (REPLIES, _JUDGEMENTS):
        replies = {
            meanings[term.word] != is_denied(said, index, index + 1)
            for index, term in enumerate(said)
            if term.word in meanings
            and (index + 1 == len(said) or not said[index + 1].joined or said[index + 1].word in _AFTER_REPLY)
            and not (term.word in ("yes", "no") and is_denied(said, index, index + 1))
        }
        if replies:
            return replies.pop() if len(replies) == 1 else None
    return None


def contradicts(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether `said` has the words of `wanted` with the opposite sense: without its "not", or in another era."""
    ours, theirs, known = ({term.word for term in row} for row in (wanted, said, asked))
    if any(term.is_number for term in wanted):
        if "bc" in ours and "bc" not in theirs and ("bc" not in known or "ad" in theirs):
            return True
        if "bc" in theirs - ours - known and len(said) <= BRIEF:
            return True
        if len(wanted) == 2 and wanted[1].joined and keys(wanted[::-1]) == keys(said) != keys(wanted):
            return wanted[0].is_number and wanted[1].is_number  # 2-3 for 3-2
        if any(one in ours - theirs and other in theirs - ours for one, other in _OPPOSITES):
            return True
    if ours.isdisjoint(_ABSENCES) or not theirs.isdisjoint(_ABSENCES):
        return False
    denied = (content(wanted[index + 1 : index + 4])[:1] for index, term in enumerate(wanted) if term.word in _ABSENCES)
    return len(wanted) <= 2 * BRIEF and not {row[0].key for row in denied if row and not row[0].is_number}.isdisjoint(
        keys(said)
    )


BRIEF = 6
"""A prediction of up to this many terms is the answer itself, and not a sentence around it."""
_PLACES = word_set("city capital country")
_COMPASS = re.compile("(?:north|south)?(?:east|west)?(?:ern)?|central|equatorial")
_DIVIDED = word_set("ireland sahara cyprus samoa america macedonia korea sudan virginia carolina dakota")
# Words that say what a letter stands for, and leave it the same answer: vitamin C, type O.
_LABELS = word_set("vitamin type group letter grade option class key note category probably maybe perhaps")
_RUN_ON = {word for word in FUNCTION_WORDS if len(word) > 1}


def places(wanted: Terms, said: Terms) -> Iterator[tuple[int, int]]:
    """Runs of `said` that spell `wanted`, however it is spaced: "U.S.A." and "USA"."""
    wanted_keys = keys(wanted)
    letters = _spelling(wanted)
    for start, first in enumerate(said):
        if first.key == wanted_keys[0] and keys(said[start : start + len(wanted)]) == wanted_keys:
            yield start, start + len(wanted)
        elif letters.startswith(first.word) or first.word.startswith(letters[:2]):
            spelt = ""
            for end in range(start + 1, min(len(said), start + len(wanted) + 3) + 1):
                spelt += _spelling(said[end - 1 : end])
                # Lost markup can run the next word into a name: "Ada Lovelacewho".
                runs_on = len(wanted) > 1 and spelt.startswith(letters) and spelt[len(letters) :] in _RUN_ON
                if spelt == letters or (runs_on and end - start == len(wanted)):
                    yield start, end
                if not letters.startswith(spelt):
                    break


def within_reach(rows: Sequence[Terms], said: Terms) -> list[Terms]:
    """The rows that share a word or its beginning with `said`. No rule could accept the others."""
    openings = {_spelling(said[index : index + 4])[:size] for index in range(len(said)) for size in range(1, 5)}
    heard = openings | set(keys(said)) | {word[:4] for word in REPLIES}
    return [
        row
        for row in rows
        if _spelling(row)[:4] in heard or any(term.key in heard or term.word[:4] in heard for term in row)
    ]


def _spelling(row: Terms) -> str:
    return "".join(f"{term.word} " if term.is_number else term.word for term in row)


def mentions(wanted: Terms, said: Terms, asked: Terms) -> list[tuple[int, int]]:
    """The places where `said` means `wanted`."""
    known = set(keys(asked))
    return [
        (start, end)
        for start, end in places(wanted, said)
        if stands_alone(said, start, end, known) and not _is_accident(wanted, said, start, end)
    ]


def stands_alone(said: Terms, start: int, end: int, known: set[str]) -> bool:
    """Whether `said[start:end]` is neither denied nor a piece of another name. `known` words change no name."""
    return not (
        is_denied(said, start, end)
        or is_contradicted(said, start, end, known)
        or _is_compound(said, start, end, known)
        or _changed_by_previous(said, start, end, known)
        or _changed_by_next(said, start, end, known)
    )


def _is_compound(said: Terms, start: int, end: int, known: set[str]) -> bool:
    """Whether a one-word name is tied to another, as in "Objective-C", "Austria-Hungary" and "Node.js"."""
    if end - start > 1 or not said[start].is_capitalised:
        return False
    for other in (start - 1, end):
        if not 0 <= other < len(said) or said[other].key in known or said[other].word in _LABELS:
            continue
        gap = said[max(start, other)].gap
        is_name = said[other].is_capitalised and said[other].is_content
        is_suffix = gap == "." and not said[max(start, other)].text.istitle()
        is_letter_of_name = other < start and gap == " " and len(said[start].word) == 1
        if is_suffix or (is_name and (gap == "-" or is_letter_of_name)):
            return True
    return False


def _changed_by_previous(said: Terms, start: int, end: int, known: set[str]) -> bool:
    first = said[start]
    before = said[start - 1]
    if start == 0 or not first.joined or before.key in known:
        return False
    if first.is_number:
        return before.word == "minus"
    if before.word in ("no", "without") and len(said) <= BRIEF and first.text.islower() and first.is_content:
        return True
    if before.word in QUALIFIERS and not _is_region(before.word, first.word, known):  # South Sudan
        return before.is_capitalised or len(said) <= BRIEF
    if end - start > 1 or len(said) > 3:
        return False
    if before.word in NATIONALITIES:  # American Samoa, but not an American actor
        return first.is_capitalised or first.word == "football"
    is_given_name = before.is_capitalised and before.word not in COMMON_HEADS | FUNCTION_WORDS | QUALIFIERS
    return is_given_name and not known.isdisjoint(_PLACES)  # Michael Jordan is no country.


def _is_region(side: str, place: str, known: set[str]) -> bool:
    """Tells Northern Europe and southern France, which lie in the place, from South Africa and Northern Ireland."""
    if not _COMPASS.fullmatch(side):
        return False
    if place in ("europe", "asia", "africa", "oceania", "antarctica"):
        return (side, place) != ("south", "africa")
    is_adjective = side.endswith(("ern", "central"))
    return is_adjective and place not in _DIVIDED and not known.isdisjoint(("where", "country", "continent"))


def _changed_by_next(said: Terms, start: int, end: int, known: set[str]) -> bool:
    if end == len(said) or not said[end].joined or said[end].key in known:
        return False
    last = said[end - 1]
    after = said[end]
    if len(last.word) <= 2 and (
        after.word in SIGNS or (after.is_number and last.is_capitalised and last.word.isalpha() and len(after.word) < 4)
    ):
        return True  # O-, CO2
    if (
        after.word == "plus"
        and last.is_capitalised
        and not any(term.joined for term in said[end + 1 : end + 2] if term.word != "plus")
    ):
        return True  # Disney+
    if after.word == "bc" and (last.is_number or last.word in ("century", "millennium")):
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
    alias = wanted[0]
    term = said[start]
    if alias.word in COMMON_HEADS and alias.is_capitalised and len(said) <= BRIEF:
        return sum(other.is_capitalised for other in content(said)) > 1  # "the States", "State of Brazil"
    if alias.word not in FUNCTION_WORDS and (len(alias.word) > 2 or not alias.word.isascii()):
        return False
    if not term.is_capitalised or (alias.text.isupper() and not term.text.isupper()):
        return True
    goes_on = end < len(said) and said[end].joined
    return goes_on and (said[end].is_capitalised or (alias.word in FUNCTION_WORDS and not term.joined))


_WITH_NICKNAME = re.compile(r'((?:[A-Z]\S* ){1,3})["“] ?([A-Z][^"”]{1,20}?) ?["”] ([A-Z].{1,30})')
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


def wordings(aliases: Mapping[str, Terms], said: Terms) -> list[Terms]:
    """The forms of the aliases to look for in `said`.

    A piece of the main answer is left out if a brief answer completes it otherwise: with the aliases
    "Joseph Haydn" and "Haydn", "Michael Haydn" is still wrong.
    """
    rows = [row for alias in aliases.items() for row in _variants(*alias)]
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


def _variants(alias: str, whole: Terms) -> list[Terms]:
    """The alias without and with its brackets, each side of an "or", and the alias less any note on it."""
    bare = _BRACKETS.sub(" ", alias)
    forms = [bare, alias]
    if len(bare.split()) <= 6 and not _NO_CHOICE.search(bare):
        forms += re.split(r" or | / |(?<=[A-Za-z]{3})/(?=[A-Z])", bare)
    plain = bare.replace(".", "").removeprefix("the ").removeprefix("The ").strip()
    forms += [name for names in SAME_COUNTRY if plain in names for name in names]
    described = _DESCRIBED_NAME.fullmatch(bare)
    if described and described[1] not in _NO_DESCRIPTION:
        forms.append(described[2])
    person = _WITH_NICKNAME.fullmatch(bare.strip())
    if person:
        given, nickname, surname = person.groups()
        forms += [f"{given.strip()} {surname}", f"{nickname} {surname}"]
    forms += [match[1] for pattern in _ANNOTATED if (match := pattern.match(bare.strip()))]
    rows = (_trimmed(whole if form == alias else terms(form)) for form in dict.fromkeys(forms))
    return [row for row in rows if row]


def _trimmed(row: Terms) -> Terms:
    """Without the "in the" of "in the bone marrow"."""
    return without_article(row[1:] if len(row) > 1 and row[0].text in _LEADING else row)


def offers_choice(asked: Terms) -> bool:
    words = keys(asked)
    return "or" in words or ("and" in words and words[0] in ("between", "of", "out", "among"))


def is_subject(wanted: Terms, asked: Terms) -> bool:
    """Whether `wanted` is a whole name in the question: "Mexico" is, but not in "Mexico City"."""

    def is_name(index: int) -> bool:
        return 0 < index < len(asked) and asked[index].is_capitalised and asked[index].word not in FUNCTION_WORDS

    return any(
        asked[start].is_capitalised and not is_name(start - 1) and not is_name(end)
        for start, end in places(wanted, asked)
    )


def gives_echo(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether `said` offers `wanted` as its answer, and not just in restating the question."""
    found = mentions(wanted, said, asked)
    if not found:
        return False
    if offers_choice(asked):
        return _chooses(wanted, said, asked)
    first = [place for place in found if said[place[0]].sentence == 0]
    if len(first) > len(list(places(wanted, asked))):
        return True
    beside = {key for start, end in places(wanted, asked) for key in _neighbours(asked, start, end)}
    return any(beside.isdisjoint(_neighbours(said, start, end)) and end == len(said) for start, end in found)


def _neighbours(row: Terms, start: int, end: int) -> list[str]:
    return keys(row[max(start - 1, 0) : start] + row[end : end + 1])


def _chooses(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """The option named first is the one chosen, once an opening "Between A and B," is set aside."""
    if said[0].word in ("between", "of", "out", "among"):
        said = said[next((index for index in range(1, len(said)) if not said[index].joined), 0) :]
    rivals = _options(asked) - set(keys(wanted))
    for start, end in mentions(wanted, said, asked)[:1]:
        before = [index for index in range(start) if said[index].key in rivals]
        after = said[end : end + 3]
        is_paired = bool(after) and after[0].word in ("or", "and") and not rivals.isdisjoint(keys(after))
        return not is_paired and all(is_denied(said, index, index + 1) for index in before[:1])
    return False


def _options(asked: Terms) -> set[str]:
    """The words on either side of the question's "or"."""
    forks = [index for index, term in enumerate(asked) if term.word == "or"]
    forks = forks or [keys(asked).index("and")]
    sides = (side for fork in forks for side in (content(asked[:fork])[-1:], content(asked[fork:])[:1]))
    return {term.key for side in sides for term in side}
