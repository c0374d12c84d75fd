"""Find the exact question: the words of a question that name its subject and the property asked for.

Where a dataset gives the subject and the relation, `find_subject` and `find_property` locate them in the question.
Otherwise `question_keywords` works them out:

1. Rank what the question could be about: a title, quotations, names, then dates and numbers. Where no capitals mark
   a name, use the frames of `frames.py` or the question's phrases. The first in rank is the subject.
2. Take as the property the first content word after the question word that lies outside the subject.
3. Add the other candidates of step 1 while the chosen words stay within a share of the question's tokens.
"""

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
    """Return the range of `subject` in the question `text`, whatever its case, accents or Unicode form.

    Of several matches, prefer whole words, then a match written exactly as `subject` is, then the last, since templates
    put their own words first. A match that opens the question never counts as exact: its capital shows nothing.
    """
    subject = subject.strip()
    offsets_inside_words = {offset for word in words(text) for offset in range(word.start + 1, word.end)}

    def preference(span: CharRange) -> tuple[bool, bool, int]:
        start, end = span
        is_whole_words = offsets_inside_words.isdisjoint(span)
        is_exact = text[start:end] == subject and start > 0
        return is_whole_words, is_exact, start

    return max(_folded_matches(text, subject), key=preference, default=None)


def occurrences(text: str, phrase: str) -> list[CharRange]:
    """Return every range where `phrase` occurs as whole words, whatever its case or accents."""
    return [
        (start, end)
        for start, end in _folded_matches(text, phrase)
        if not text[start - 1 : start].isalnum() and not text[end : end + 1].isalnum()
    ]


def _folded_matches(text: str, phrase: str) -> Iterator[CharRange]:
    """Search the folded text for the folded phrase, and yield each match as a range of the original text."""
    pieces = fold(phrase).split()
    if not pieces:
        return
    folded_chars = [fold(char) for char in text]
    # One character may fold to several ("ß") or to none (a combining accent).
    original_offsets = [offset for offset, folded in enumerate(folded_chars) for _ in folded] + [len(text)]
    pattern = r"\s+".join(map(re.escape, pieces))
    # The lookahead lets matches overlap.
    for match in re.finditer(f"(?=({pattern}))", "".join(folded_chars)):
        start, end = match.span(1)
        # Ending where the next character starts keeps a trailing combining accent.
        yield original_offsets[start], max(original_offsets[end], original_offsets[end - 1] + 1)


def find_property(text: str, relation: str, subject: CharRange | None) -> list[CharRange]:
    """Return the ranges of the words in the question `text`, outside `subject`, that express `relation`."""
    relation_keys = {word.key for word in words(relation)} - FUNCTION_WORDS
    wanted_keys = set(relation_keys)
    for key in relation_keys:
        wanted_keys.add(f"{key}s")
        wanted_keys.update(_WORDINGS.get(key, ()))
    subject_start, subject_end = subject or (0, 0)
    outside_subject = [word for word in words(text) if word.end <= subject_start or word.start >= subject_end]
    return [(word.start, word.end) for word in outside_subject if word.key in wanted_keys]


_SHORT_QUESTION = 14
# The random control must cut as many other tokens, so further keywords may fill only this share of the question.
_KEYWORD_SHARE = 0.45
_VAGUE = word_set("tv show series first last following famous one going")


def question_keywords(text: str) -> list[CharRange]:
    """The question's subject and property, and further names while there is room. Sorted and disjoint."""
    question = Passage(text)
    if not question.words:
        return []
    subject, *other_candidates = _subject_candidates(question)
    keywords = [subject, *_property_candidates(question, subject)[:1]]

    taken_words = {word for chunk in keywords for word in question.words_of(chunk)}
    tokens_left = _KEYWORD_SHARE * _estimated_tokens(question.words) - _estimated_tokens(sorted(taken_words))
    for chunk in other_candidates:
        chunk_words = question.words_of(chunk)
        tokens = _estimated_tokens(chunk_words)
        if taken_words.isdisjoint(chunk_words) and tokens <= tokens_left:
            keywords.append(chunk)
            taken_words.update(chunk_words)
            tokens_left -= tokens
    return sorted(_with_closing_marks(question, chunk) for chunk in keywords)


def _estimated_tokens(run: Iterable[Word]) -> float:
    """Estimate how many tokens some words make: one each, more for a name, and one more for each digit."""
    count = 0.0
    for word in run:
        if word.key[0].isdigit():
            count += 1 + len(word.key)
        elif word.text[0].isupper() and word.key not in STOP_WORDS:
            count += 1 + len(word.key) * 0.15
        else:
            count += 1
    return count


def _subject_candidates(question: Passage) -> list[Chunk]:
    """Return the chunks that the question could be about, the likeliest first. There is always at least one."""
    names = [chunk for chunk in question.chunks if chunk.kind == "name"]
    if names:
        title = _title(question, names)
        if title:
            return [title]
    half_of_question = _estimated_tokens(question.words) / 2
    quotes = [quote for quote in question.quotes() if _estimated_tokens(question.words_of(quote)) < half_of_question]
    if not names and not quotes:
        framed = framed_subject(question.words)
        if framed and _may_be_name(question, framed):
            return [framed, *reversed(question.chunks)]
        names = _phrases_after_property(question)

    def rank(chunk: Chunk) -> tuple[bool, int, int]:
        content_word_count = sum(word.key not in _VAGUE | STOP_WORDS for word in question.words_of(chunk))
        return chunk.kind == "quote", content_word_count, chunk.first

    ranked = sorted([*quotes, *names], key=rank, reverse=True)
    ranked += [chunk for chunk in question.chunks if chunk.kind in ("date", "number")]
    last = len(question.words) - 1
    return ranked or [Chunk("phrase", last, last)]


def _title(question: Passage, names: list[Chunk]) -> Chunk | None:
    """Return a short question's one subject, from its first name to its last: "Gone with the Wind".

    Return None if the question is long, has no question word at its start, or has a clause between the names.
    """
    first = names[0].first
    last = names[-1].last
    opening = question.words[: min(first, 2)]
    if len(question.words) > _SHORT_QUESTION or QUESTION_WORDS.isdisjoint(word.key for word in opening):
        return None
    between = [word.key for word in question.words[first:last] if word.text.islower()]
    if not AUXILIARIES.isdisjoint(between) or sum(key not in STOP_WORDS for key in between) > 1:
        return None
    # A number next to the names belongs to the title: "2001 Nights".
    for chunk in question.chunks:
        if chunk.kind not in ("number", "date"):
            continue
        if chunk.last == first - 1:
            first = chunk.first
        if chunk.first == last + 1:
            last = chunk.last
    rest_of_question = Chunk("name", first, len(question.words) - 1)
    if first == last and _is_sentence_case(question.words, rest_of_question):
        return rest_of_question
    return Chunk("name", first, last)


def _is_sentence_case(question_words: list[Word], title: Chunk) -> bool:
    """Whether `title` is a title with only its first word capitalised.

    It is in "Who wrote God is dead?", but not in "Who was Napoleon's wife?" or "Who did Anne marry?".
    """
    if any(word.key in ("'s", "do", "does", "did") for word in question_words) or question_words[-1].key in STOP_WORDS:
        return False
    return title.last - title.first < 4 and framed_subject(question_words) == title


def _may_be_name(question: Passage, framed: Chunk) -> bool:
    """Whether a subject without capitals may still be a name.

    A question that uses capitals would give them to a name, except in short ones like "Who wrote the hobbit?".
    """
    return question.text.islower() or (len(question.words) <= 8 and question.words[framed.first].key == "the")


def _phrases_after_property(question: Passage) -> list[Chunk]:
    """Return the phrases that may be the subject of a question that has no names.

    A content word right after an opening question word is the property ("who wrote ..."), so it is left out.
    """
    phrases: list[Chunk] = []
    is_lower_case = question.text.islower()
    for chunk in question.chunks:
        if chunk.kind != "phrase":
            continue
        if phrases and is_lower_case:
            link = [word.key for word in question.words[phrases[-1].last + 1 : chunk.first]]
            if link in (["of"], ["'s"]):  # In lower case, "isle of man" is one name.
                phrases[-1] = replace(phrases[-1], last=chunk.last)
                continue
        phrases.append(chunk)

    opens_with_property = phrases and phrases[0].first == 1 and question.words[0].key in QUESTION_WORDS
    if not opens_with_property:
        return phrases
    if phrases[0].last > 1:
        return [replace(phrases[0], first=2), *phrases[1:]]
    return phrases[1:] or phrases


def _property_candidates(question: Passage, subject: Chunk) -> list[Chunk]:
    """Return the content words outside the subject, such as "capital" or "wrote", the likeliest property first."""
    question_word_index = next((index for index, word in enumerate(question.words) if word.key in QUESTION_WORDS), 0)
    indices = [
        index
        for chunk in question.chunks
        for index in range(chunk.first, chunk.last + 1)
        if chunk.kind == "phrase" and not subject.first <= index <= subject.last
    ]
    # Vague words go last, and words before the question word go after those that follow it.
    indices.sort(key=lambda index: (question.words[index].key in _VAGUE, index < question_word_index))
    return [Chunk("phrase", index, index) for index in indices]


def _with_closing_marks(question: Passage, chunk: Chunk) -> CharRange:
    """Return a chunk's range, with the marks that close a name ("F.C.", "Help!") unless they end the question."""
    start, end = cover(question.words_of(chunk))
    while chunk.kind == "name" and question.text[end : end + 1] in (".", "!", ")"):
        if end + 1 == len(question.text.rstrip()):
            break
        end += 1
    return start, end
