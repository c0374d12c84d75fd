"""The pieces of a sentence that could be its answer, each with a score."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from rapidfuzz.distance import OSA

from anchor_lens.data.extraction.chunks import Chunk, Kind, Passage
from anchor_lens.data.extraction.vocabulary import ARTICLES, NATIONALITIES, STOP_WORDS, word_set
from anchor_lens.data.extraction.words import CharRange, Word, cover, fold, stem

# The first pattern that a question matches says how well each kind of chunk would answer it.
_ASKS_FOR: list[tuple[str, dict[Kind, float]]] = [
    (r"^\W*when\b|\b(?:what|which) (?:year|date|decade)", {"date": 5, "number": 3}),
    (r"\bhow (?:many|much|old|long|far|tall|high|big)\b", {"number": 5, "date": 1}),
    (r"\b(?:what|which) (?:number|age|percent|season|episode)", {"number": 4, "quote": 3, "name": 1}),
    (r"^\W*(?:who|whose|where)\b", {"name": 3, "quote": 2, "date": -1, "number": -1}),
    ("", {"name": 1.5, "quote": 2, "date": -0.5}),
]
_INTRODUCERS = word_set("is was are were be called named by")
_LONGEST_QUOTE = 10


def candidates(question: str, answer: Passage) -> dict[CharRange, float]:
    """A chunk scores for being new, of the kind asked for, early, and placed as answers are."""
    known = _known(question)
    kind_scores = next(scores for pattern, scores in _ASKS_FOR if re.search(pattern, fold(question)))
    sentences = list(accumulate(answer.opens_sentence))
    scores: dict[CharRange, float] = {}
    earlier = 0
    for chunk in sorted(_chunks(answer, known), key=lambda chunk: chunk.first):
        run = answer.words_of(chunk)
        new = _novelty(run, known)
        score = kind_scores.get(chunk.kind, 0) + _placement(answer, chunk) + _form(answer, chunk)
        score += 4 * new if new else -6
        scores[cover(run)] = score - 0.25 * earlier - 0.5 * (sentences[chunk.first] > 1)
        earlier += new > 0
    return scores


def _known(question: str) -> set[str]:
    """The question's words, less the names on either side of an "or": those are its possible answers."""
    asked = Passage(question)
    forks = [index for index, word in enumerate(asked.words) if word.key == "or"]
    options = [c for c in asked.chunks if c.last + 1 in forks or c.first - 1 in forks]
    offered = {stem(word) for chunk in options for word in asked.words_of(chunk)}
    return {stem(word) for word in asked.words} - offered


def _novelty(run: list[Word], known: set[str]) -> float:
    """The share of content words that the question lacks. A corrected spelling is not new."""
    stems = [stem(word) for word in [word for word in run if word.key not in STOP_WORDS] or run]
    is_old = [
        any(OSA.distance(ours, theirs) <= (len(ours) > 5 and ours.isalpha()) for theirs in known) for ours in stems
    ]
    return 1 - sum(is_old) / len(stems)


def _chunks(answer: Passage, known: set[str]) -> Iterator[Chunk]:
    """Quotations whole, and phrases without the question's words at their ends."""
    quotes = [quote for quote in answer.quotes() if quote.last - quote.first < _LONGEST_QUOTE]
    yield from quotes
    for chunk in answer.chunks:
        if not any(quote.first <= chunk.first <= quote.last for quote in quotes):
            new = [i for i in range(chunk.first, chunk.last + 1) if stem(answer.words[i]) not in known]
            yield replace(chunk, first=new[0], last=new[-1]) if new and chunk.kind == "phrase" else chunk


def _placement(answer: Passage, chunk: Chunk) -> float:
    """Answers open the text or follow "is", "called" or "known as". Asides stand in brackets."""
    before = [word.key for word in answer.words[max(chunk.first - 3, 0) : chunk.first]]
    before = [key for key in before if key not in ARTICLES]
    if "(" in answer.gaps[chunk.first]:
        return -1.0
    if not before or before[-2:] in (["known", "as"], ["to", "as"]):
        return 1.0
    return 0.5 if before[-1] in _INTRODUCERS else 0.0


def _form(answer: Passage, chunk: Chunk) -> float:
    """Answers close a clause or are full names. Verbs, and names that describe the next word, are not."""
    head, after = answer.words[chunk.last].key, answer.words[chunk.last + 1 : chunk.last + 2]
    following = after[0].key if after and not answer.gaps[chunk.last + 1].strip() else None
    score = 0.25 if following is None else 0.0
    if chunk.kind == "phrase" and head.endswith(("ed", "ly")):
        score -= 1.5
    if chunk.kind == "name" and chunk.last > chunk.first:
        score += 0.5
    if chunk.kind == "name" and following == "'s":
        score -= 3
    elif chunk.kind == "name" and following and following not in STOP_WORDS:
        score -= head in NATIONALITIES or not following.endswith(("ed", "s"))
    return score
