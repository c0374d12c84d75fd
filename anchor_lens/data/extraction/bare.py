"""Tell an answer that stands alone from one with a sentence around it."""

from anchor_lens.data.extraction.chunks import Passage
from anchor_lens.data.extraction.vocabulary import (
    AUXILIARIES,
    FUNCTION_WORDS,
    NAME_PARTICLES,
    STOP_WORDS,
    word_set,
)
from anchor_lens.data.extraction.words import CharRange, Word, cover, stem, words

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
