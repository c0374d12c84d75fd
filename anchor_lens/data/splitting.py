"""Where the sentences or the list items of a reply lie, as ranges of characters.

Sentences are found by sentencex, a line at a time. Items are found in four steps:

1. Where there are bullets or numbers, each marks one item, and the text before the first is an introduction.
2. Otherwise each line is an item, if there are several lines and none is itself a list.
3. Otherwise the items lie between semicolons or commas, and the last two may have "and" between them.
4. Each item is trimmed to its name, without emphasis or a remark after it.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import sentencex

from anchor_lens.data.extraction import CharRange
from anchor_lens.data.grading.items import item_key
from anchor_lens.data.questions import Question

ITEMS = "items"
SENTENCES = "sentences"

CUT_OFF = "a last segment that the token limit cut off"
_REPEATED = "an item that the reply has already given"
_ECHO = "an item that only repeats the question's subject"
_PROSE = "text beside the list"


class Piece(NamedTuple):
    start: int
    end: int
    left_out: str | None = None
    """Why this piece gives no segment."""


# Sentences

_LINE = re.compile(r"[^\r\n]+")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
# sentencex ends a sentence after a list's number, and after a title if the name is also a common word: "Dr. Who".
_NUMBER_ALONE = re.compile(r"[\W_]*(?:\d{1,3}|[a-z])[.)][\W_]*")
_ENDS_WITH_TITLE = re.compile(r"\b(?:Dr|Mr|Mrs|Ms|Prof|St|Ste|Sta|Mt|Ft)\.$")
_ENDS_SENTENCE = re.compile(r"""[.!?。！？]["'”’)*_]*$""")


def split_sentences(text: str, is_cut_off: bool) -> list[Piece]:
    pieces = [Piece(*sentence) for line in _LINE.finditer(text) for sentence in _sentences_in(text, line.span())]
    if is_cut_off and pieces and not _is_whole_sentence(text[pieces[-1].start :]):
        pieces[-1] = pieces[-1]._replace(left_out=CUT_OFF)
    return pieces


def _is_whole_sentence(text: str) -> bool:
    return bool(_ENDS_SENTENCE.search(text)) and not _leads_into_next(text)


def _leads_into_next(text: str) -> bool:
    return bool(_NUMBER_ALONE.fullmatch(text) or _ENDS_WITH_TITLE.search(text))


def _sentences_in(text: str, line: CharRange) -> list[CharRange]:
    line_start, line_end = line
    sentences: list[CharRange] = []
    joins_previous = False
    for boundary in sentencex.get_sentence_boundaries("en", text[line_start:line_end]):
        start, end = _stripped(text, line_start + boundary["start_index"], line_start + boundary["end_index"])
        if start == end:
            continue
        if sentences and (joins_previous or not _LETTER_OR_DIGIT.search(text, start, end)):
            sentences[-1] = (sentences[-1][0], end)
        else:
            sentences.append((start, end))
        joins_previous = _leads_into_next(text[start:end])
    return [sentence for sentence in sentences if _LETTER_OR_DIGIT.search(text, *sentence)]


def _stripped(text: str, start: int, end: int, marks: str | None = None) -> CharRange:
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip(marks))
    return start, start + len(piece.strip(marks))


# Items

_BULLET = re.compile(r"(?m)^[ \t]*(?:[-*+•–]|\**\(?\d{1,3}[.)]\**)(?:[ \t]+|$)")
_INLINE_NUMBER = re.compile(r"(?<!\S)\(?(\d{1,3})[.)](?:\s+|$)")
# A comma before one of these lies within a name: "Washington, D.C.", "King, Jr.".
_AFTER_COMMA_IN_NAME = r"\s*(?:D\.? ?C\b|(?:Jr|Sr|Inc|Ltd)\b)"
_WHOLE = re.compile(
    rf"\([^()]{{0,200}}\)|\[[^\[\]]{{0,200}}\]|\"[^\"]{{0,200}}\"|“[^“”]{{0,200}}”|\d,\d{{3}}\b|,(?={_AFTER_COMMA_IN_NAME})"
    r"|(?i:Antigua and Barbuda|Bosnia and Herzegovina|Jammu and Kashmir|Kitts and Nevis|Newfoundland and Labrador"
    r"|Pierre and Miquelon|Serbia and Montenegro|Tom[eé] and Pr[ií]ncipe|Trinidad and Tobago|Turks and Caicos"
    r"|Vincent and the Grenadines|Wallis and Futuna)"
)
_US_STATES = (
    "A[KLRZ]|C[AOT]|DE|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]"
)
_STATE_CODE = re.compile(rf"(?<=[a-z]),(?= (?:{_US_STATES})\b)")
_INTRODUCTION = re.compile(r".*(?::|\b(?:are|is|includes?|including|such as|namely)\b)\s+")
_OPENING_AND = re.compile(r"\s*(?:and|or|&)\s+")
_AND = re.compile(r"\s+and\s+")
_REMARK = re.compile(r":\s|:\*|\s[-–—]\s|\s\(")
_AROUND_NAME = ' \t\r\n*_`"“”,;:!'
_ENDS_WITH_ABBREVIATION = re.compile(r"(?:\b(?:[A-Za-z]\.){2,}|\b(?:Jr|Sr|Inc|Ltd)\.)$")
_AND_SO_ON = {"etc", "and so on", "so on", "others", "many others", "more", "many more", "among others"}
_MASK = "x"


def split_items(text: str, question: Question, is_cut_off: bool) -> list[Piece]:
    """Find a list's items. A name with a comma or "and" stays whole if it is a gold answer, or a well-known place."""
    masked = _with_names_masked(text, tuple(question.gold))
    pieces = []
    given = set()
    subject = item_key(question.subject or "")
    for entry in _marked_entries(masked) or _unmarked_entries(masked):
        start, end = _name_within(text, masked, entry.start, entry.end)
        key = item_key(text[start:end])
        if not key:
            continue
        reason = entry.left_out
        if is_cut_off and entry.end == len(text) and not text.endswith((",", ";")):
            reason = CUT_OFF
        elif key in _AND_SO_ON:
            reason = _PROSE
        elif key == subject:
            reason = _ECHO
        elif key in given:
            reason = _REPEATED
        given.add(key)
        pieces.append(Piece(start, end, reason))
    return pieces


def _with_names_masked(text: str, gold: tuple[str, ...]) -> str:
    """Return the text with letters in place of whatever must not be split. Every character keeps its place."""

    def mask(match: re.Match[str]) -> str:
        is_bracket = match[0][0] in "(["  # which stays, since it shows where a remark begins
        return match[0][0] + _MASK * (len(match[0]) - 1) if is_bracket else _MASK * len(match[0])

    masked = _WHOLE.sub(mask, text)
    for name in _names_with_separators(gold):
        masked = re.sub(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", mask, masked) if name in masked.lower() else masked
    # "Austin, TX" is one item, and "TX, CA" is two.
    return _STATE_CODE.sub(mask, masked)


@lru_cache(maxsize=8)
def _names_with_separators(gold: tuple[str, ...]) -> list[str]:
    names = {name.lower() for name in gold if re.search(r"[,;:]| and | - | is | are ", name)}
    # A gold answer that lists other gold answers is no name.
    keys = set(map(item_key, gold)) if names else set()
    whole = [name for name in names if not keys.issuperset(map(item_key, re.split(r"[,;]| and ", name)))]
    return sorted(whole, key=lambda name: (-len(name), name))


def _marked_entries(text: str) -> list[Piece]:
    """Return what follows each bullet or number, as far as the next one or the end of the line."""
    marks = list(_BULLET.finditer(text))
    numbers = list(_INLINE_NUMBER.finditer(text))
    counts_up = [int(number[1]) for number in numbers] == list(range(1, len(numbers) + 1))
    if counts_up and len(numbers) > max(1, len(marks)):
        marks = numbers
    entries = []
    for mark, following in pairwise([*marks, None]):
        assert mark is not None
        line = _LINE.match(text, mark.end(), following.start() if following else len(text))
        if line:
            closing_and = re.search(r"\sand\s*$", line[0])
            entries.append(Piece(line.start(), line.start() + closing_and.start() if closing_and else line.end()))
    return entries


def _unmarked_entries(text: str) -> list[Piece]:
    lines = [line.span() for line in _LINE.finditer(text) if line[0].strip() and not line[0].rstrip().endswith(":")]
    if len(lines) > 1 and all(len(re.findall("[,;]", text[start:end])) < 2 for start, end in lines):
        return [Piece(*line) for line in lines]
    by_sentence = [list(_between_commas(text, *sentence)) for line in lines for sentence in _sentences_in(text, line)]
    has_list = any(len(entries) > 1 for entries in by_sentence)
    return [
        Piece(*entry, _PROSE if has_list and len(entries) == 1 else None)
        for entries in by_sentence
        for entry in entries
    ]


def _between_commas(text: str, start: int, end: int) -> Iterator[CharRange]:
    colon = text.find(": ", start, end)
    if colon >= 0 and text.count(":", start, end) == 1:
        start = colon + 1
    separator = ";" if ";" in text[start:end] else "[,，、]"
    edges = [start - 1, *(start + match.start() for match in re.finditer(separator, text[start:end])), end]
    entries = [(before + 1, after) for before, after in pairwise(edges)]
    introduction = _INTRODUCTION.match(text, *entries[0])
    if introduction:
        entries[0] = (introduction.end(), entries[0][1])
    yield from _with_last_two_apart(text, entries)


def _with_last_two_apart(text: str, entries: Sequence[CharRange]) -> Iterator[CharRange]:
    for number, (start, end) in enumerate(entries, 1):
        opening_and = _OPENING_AND.match(text, start, end)
        inner_and = _AND.search(text, start, end) if number == len(entries) else None
        if opening_and:
            yield opening_and.end(), end
        elif inner_and:
            yield start, inner_and.start()
            yield inner_and.end(), end
        else:
            yield start, end


def _name_within(text: str, masked: str, start: int, end: int) -> CharRange:
    remark = _REMARK.search(masked, _stripped(text, start, end)[0], end)
    start, end = _stripped(text, start, remark.start() if remark else end, _AROUND_NAME)
    if not _ENDS_WITH_ABBREVIATION.search(text, start, end):
        end = start + len(text[start:end].rstrip(f"{_AROUND_NAME}.…。"))
    return start, end
