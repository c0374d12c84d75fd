"""The exact answer: the key phrase of a reply, found by a rule that needs no model."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

from rapidfuzz.distance import OSA

from anchor_lens.data.extraction.final_answer import final_amount, final_part
from anchor_lens.data.extraction.words import (
    ARTICLES,
    AUXILIARIES,
    FUNCTION_WORDS,
    NAME_PARTICLES,
    NATIONALITIES,
    STOP_WORDS,
    CharRange,
    Chunk,
    Kind,
    Passage,
    Word,
    cover,
    fold,
    stem,
    word_set,
    words,
)

_HEDGES = word_set("probably maybe perhaps")
_VERBS = AUXILIARIES | word_set(
    "think believe guess sure know means won wrote sang led took got became began built drew ran"
)


def bare_answer(question: str, answer: Passage) -> CharRange | None:
    """The range of a bare answer, such as "Paris." or the "Yes" of "Yes, it is.", or None for a sentence."""
    found = answer.words
    if found[0].key in ("yes", "no") and found[1:] and found[1].text.islower() and found[1].key in STOP_WORDS:
        return cover(found[:1])
    asked, opening = words(question), _opening(answer)
    if len(opening) < len(found) and _is_preamble(answer, opening):
        return None
    if len(opening) > 1 and (_has_label(asked, answer, opening) or _is_sentence(asked, opening)):
        return None
    return cover(opening)


def _opening(answer: Passage) -> list[Word]:
    """The first sentence. A few capitalised words on one line are not split: "Mamma Mia! Again"."""
    found = answer.words
    is_one_line = "\n" not in answer.text[found[0].start : found[-1].end]
    if len(found) <= 4 and is_one_line and not any(word.text.islower() for word in found):
        return found
    return found[: next((i for i in range(1, len(found)) if answer.opens_sentence[i]), len(found))]


def _is_preamble(answer: Passage, opening: list[Word]) -> bool:
    """A "Sure!", the "1." of a list, or the end of the question."""
    closing = answer.gaps[len(opening)]
    is_numbering = [word.key for word in opening] == ["1"] and "\n" not in closing
    return is_numbering or "?" in closing or all(word.key in STOP_WORDS for word in opening)


def _has_label(asked: list[Word], answer: Passage, opening: list[Word]) -> bool:
    """Tells "Capital of France: Paris" from "Mission: Impossible"."""
    colon = next((index for index in range(1, len(opening)) if ":" in answer.gaps[index]), 0)
    labels = {stem(word) for word in asked if word.text.islower() and word.key not in STOP_WORDS}
    return any(stem(word) in labels or word.key == "answer" for word in opening[:colon])


def _is_sentence(asked: list[Word], opening: list[Word]) -> bool:
    lower = [word for word in opening if word.text.islower() and word.key != "'s"]
    if opening[0].key in _HEDGES or any(word.key in _VERBS | _HEDGES for word in lower):
        return True
    if opening[0].key in ("it", "that", "he", "she") and opening[1].key == "'s":
        return len(opening) <= 4 or len(lower) > 1  # Longer and capitalised, it is a title.
    # Any other verb shows as an inner word that has a verb's ending or comes from the question.
    known = {stem(word) for word in asked}
    inner = [word for word in lower if word.key not in STOP_WORDS and word not in (opening[0], opening[-1])]
    if any(word.key.endswith("ed") or stem(word) in known for word in inner):
        return len(opening) > 3 or opening[0].text[0].isupper()
    is_title = all(word.key in FUNCTION_WORDS | NAME_PARTICLES for word in lower)
    return len(opening) > (12 if is_title else 6)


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
    quoted = {index for quote in quotes for index in range(quote.first, quote.last + 1)}
    yield from quotes
    for chunk in answer.chunks:
        if chunk.first not in quoted:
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


def key_phrase(question: str, answer: str) -> CharRange | None:
    """The part of `answer` that finally answers `question`: a result, a bare answer whole, or a sentence's key entity.

    None only if `answer` has no word at all.
    """
    return final_span(question, answer, _best_candidate)


def _best_candidate(question: str, answer: Passage) -> CharRange:
    scores = candidates(question, answer)
    return max(scores, key=scores.__getitem__, default=cover(answer.words))


def final_span(question: str, answer: str, choose: Callable[[str, Passage], CharRange]) -> CharRange | None:
    """The exact answer within the reply's final part. `choose` is asked only where that part is a sentence."""
    (start, end), _ = final_part(question, answer)
    if not (passage := Passage(answer[start:end])).words:
        start, passage = 0, Passage(answer)
    if not passage.words:
        return None
    bare, result = bare_answer(question, passage), final_amount(question, answer)
    if result:
        # A bare "21 days" keeps its unit.
        rest = answer[result.end : start + bare[1]] if bare and start + bare[0] <= result.start + 1 else "="
        if result.value is None or not rest or not re.fullmatch(r"[\w °'’.,:/–-]+", rest) or "because" in rest:
            return result.start, result.end
    left, right = with_signs(passage.text, bare or choose(question, passage))
    return start + left, start + right


def with_signs(text: str, span: CharRange) -> CharRange:
    """`span` with the signs that belong to its words: "-40", "$5", "50%", "C++", "Mercury (planet)"."""
    start, end = span
    if text[start].isdigit() and (sign := re.search(r"(?<!\w)[-−$£€¥]{1,2}\Z", text[max(start - 3, 0) : start])):
        start -= len(sign[0])
    if sign := re.match(r"%|°|[+#]+(?!\w)", text[end:]):
        end += sign.end()
    if text[end : end + 1] == ")" and text.count("(", start, end) > text.count(")", start, end):
        end += 1
    return start, end
