"""Where a dataset's subject and relation stand in its question."""

import re
from collections.abc import Iterator

from anchor_lens.data.extraction.vocabulary import FUNCTION_WORDS, word_set
from anchor_lens.data.extraction.words import CharRange, fold, words

# How questions word the relations that they do not name.
_WORDINGS = {
    "birth": word_set("born birthplace"),
    "death": word_set("die died"),
    "author": word_set("wrote written writer"),
    "screenwriter": word_set("wrote written screenplay"),
    "director": word_set("directed"),
    "producer": word_set("produced"),
    "composer": word_set("composed"),
    "founder": word_set("founded"),
    "spouse": word_set("married wife husband"),
    "color": word_set("colour"),
}


def find_subject(text: str, subject: str) -> CharRange | None:
    """Where `subject` stands in the question `text`, whatever its case, accents or Unicode form.

    Of several places the best is a whole word, then one written just as `subject` is (a capital that opens
    the question shows nothing), then the last, since templates put their own words first.
    """
    subject = subject.strip()
    inside_words = {offset for word in words(text) for offset in range(word.start + 1, word.end)}

    def merit(place: CharRange) -> tuple[bool, bool, int]:
        start, end = place
        whole = inside_words.isdisjoint(place)
        return whole, text[start:end] == subject and start > 0, start

    return max(_places(text, subject), key=merit, default=None)


def _places(text: str, subject: str) -> Iterator[CharRange]:
    """Every occurrence, searched in the folded text and mapped back to the original."""
    pieces = fold(subject).split()
    if not pieces:
        return
    folded = [fold(char) for char in text]
    origin = [offset for offset, piece in enumerate(folded) for _ in piece] + [len(text)]
    pattern = r"\s+".join(map(re.escape, pieces))
    for match in re.finditer(f"(?=({pattern}))", "".join(folded)):
        start, end = match.span(1)
        # Ending where the next character starts keeps a trailing combining accent.
        yield origin[start], max(origin[end], origin[end - 1] + 1)


def find_property(text: str, relation: str, subject: CharRange | None) -> list[CharRange]:
    """The words of the question `text`, outside `subject`, that express `relation`."""
    named = {word.key for word in words(relation)} - FUNCTION_WORDS
    wanted = named.union((f"{key}s" for key in named), *(_WORDINGS.get(key, ()) for key in named))
    start, end = subject or (0, 0)
    outside = (word for word in words(text) if word.end <= start or word.start >= end)
    return [(word.start, word.end) for word in outside if word.key in wanted]
