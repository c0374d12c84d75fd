"""The exact question: where a dataset's subject and relation stand, or else the question's key words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from anchor_lens.data.extraction.frames import framed_subject
from anchor_lens.data.extraction.words import (
    AUXILIARIES,
    FUNCTION_WORDS,
    QUESTION_WORDS,
    STOP_WORDS,
    CharRange,
    Chunk,
    Passage,
    Word,
    cover,
    fold,
    word_set,
    words,
)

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


def occurrences(text: str, phrase: str) -> list[CharRange]:
    """Every place where `phrase` stands as whole words, whatever its case or accents."""
    return [(a, b) for a, b in _places(text, phrase) if not (text[a - 1 : a].isalnum() or text[b : b + 1].isalnum())]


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


_SHORT_QUESTION = 14
# The control cuts as many other tokens, so further keywords are added only up to this share of them.
_BUDGET = 0.45
_VAGUE = word_set("tv show series first last following famous one going")


def question_keywords(text: str) -> list[CharRange]:
    """The question's subject and property, and further names while there is room. Sorted and disjoint."""
    question = Passage(text)
    if not question.words:
        return []
    subject, *others = _subjects(question)
    chosen = [subject, *_properties(question, subject)[:1]]
    taken = {word for chunk in chosen for word in question.words_of(chunk)}
    room = _BUDGET * _tokens(question.words) - _tokens(sorted(taken))
    for chunk in others:
        run = question.words_of(chunk)
        if taken.isdisjoint(run) and _tokens(run) <= room:
            chosen.append(chunk)
            taken.update(run)
            room -= _tokens(run)
    return sorted(_range(question, chunk) for chunk in chosen)


def _tokens(run: Iterable[Word]) -> float:
    """About how many tokens these words make: one each, more for a name, and one for each digit."""
    count = 0.0
    for word in run:
        is_name = word.text[0].isupper() and word.key not in STOP_WORDS
        count += 1 + len(word.key) * (1 if word.key[0].isdigit() else 0.15 if is_name else 0)
    return count


def _subjects(question: Passage) -> list[Chunk]:
    """What the question could be about, the likeliest first. Never empty."""
    chunks = question.chunks
    names = [chunk for chunk in chunks if chunk.kind == "name"]
    if names and (title := _title(question, names)):
        return [title]
    half = _tokens(question.words) / 2
    quotes = [quote for quote in question.quotes() if _tokens(question.words_of(quote)) < half]
    if not names and not quotes:
        framed = framed_subject(question.words)
        if framed and _may_be_name(question, framed):
            return [framed, *reversed(chunks)]
        names = _after_property(question)

    def weight(chunk: Chunk) -> tuple[bool, int, int]:
        telling = sum(word.key not in _VAGUE | STOP_WORDS for word in question.words_of(chunk))
        return chunk.kind == "quote", telling, chunk.first

    last = len(question.words) - 1
    ranked = sorted([*quotes, *names], key=weight, reverse=True)
    ranked += [chunk for chunk in chunks if chunk.kind in ("date", "number")]
    return ranked or [Chunk("phrase", last, last)]


def _title(question: Passage, names: list[Chunk]) -> Chunk | None:
    """A short question has one subject, from its first name to its last: "Gone with the Wind"."""
    found = question.words
    first = names[0].first
    last = names[-1].last
    if len(found) > _SHORT_QUESTION or QUESTION_WORDS.isdisjoint(word.key for word in found[: min(first, 2)]):
        return None
    between = [word.key for word in found[first:last] if word.text.islower()]
    if not AUXILIARIES.isdisjoint(between) or sum(key not in STOP_WORDS for key in between) > 1:
        return None
    for number in (chunk for chunk in question.chunks if chunk.kind in ("number", "date")):
        first = number.first if number.last == first - 1 else first
        last = number.last if number.first == last + 1 else last
    to_end = Chunk("name", first, len(found) - 1)
    return to_end if first == last and _is_sentence_case(found, to_end) else Chunk("name", first, last)


def _is_sentence_case(found: list[Word], title: Chunk) -> bool:
    """Tells "Who wrote God is dead?" from "Who was Napoleon's wife?" and "Who did Anne marry?"."""
    is_plain = not any(word.key in ("'s", "do", "does", "did") for word in found) and found[-1].key not in STOP_WORDS
    return is_plain and title.last - title.first < 4 and framed_subject(found) == title


def _may_be_name(question: Passage, framed: Chunk) -> bool:
    """Whoever types capitals gives them to names, except in the likes of "Who wrote the hobbit?"."""
    return question.text.islower() or (len(question.words) <= 8 and question.words[framed.first].key == "the")


def _after_property(question: Passage) -> list[Chunk]:
    """With no capitals to go by, the subject is among the phrases after the first content word."""
    phrases: list[Chunk] = []
    is_lower = question.text.islower()
    for chunk in (chunk for chunk in question.chunks if chunk.kind == "phrase"):
        link = [word.key for word in question.words[phrases[-1].last + 1 : chunk.first]] if phrases else None
        # In lower case, "isle of man" is one name.
        is_linked = link in (["of"], ["'s"]) and is_lower
        phrases.append(replace(phrases.pop(), last=chunk.last) if is_linked else chunk)
    if phrases and phrases[0].first == 1 and question.words[0].key in QUESTION_WORDS:
        rest = [replace(phrases[0], first=2)] if phrases[0].last > 1 else []
        return rest + phrases[1:] or phrases
    return phrases


def _properties(question: Passage, subject: Chunk) -> list[Chunk]:
    """The content words outside the subject, starting from the question word: "capital", "wrote"."""
    found = question.words
    start = next((index for index, word in enumerate(found) if word.key in QUESTION_WORDS), 0)
    free = [
        index
        for chunk in question.chunks
        for index in range(chunk.first, chunk.last + 1)
        if chunk.kind == "phrase" and not subject.first <= index <= subject.last
    ]
    free.sort(key=lambda index: (found[index].key in _VAGUE, index < start))
    return [Chunk("phrase", index, index) for index in free]


def _range(question: Passage, chunk: Chunk) -> CharRange:
    """With the marks that close a name, as in "F.C.", "Help!" or "(film)", unless they end the question."""
    start, end = cover(question.words_of(chunk))
    while chunk.kind == "name" and question.text[end : end + 1] in (".", "!", ")"):
        if end + 1 == len(question.text.rstrip()):
            break
        end += 1
    return start, end
