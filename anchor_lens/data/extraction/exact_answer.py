"""The exact answer: the key phrase of a reply, found by a rule that needs no model."""

import re
from collections.abc import Callable

from anchor_lens.data.extraction.cues import candidates
from anchor_lens.data.extraction.final_answer import final_amount, final_part
from anchor_lens.data.extraction.words import (
    AUXILIARIES,
    FUNCTION_WORDS,
    NAME_PARTICLES,
    STOP_WORDS,
    CharRange,
    Passage,
    Word,
    cover,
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
    asked = words(question)
    opening = _opening(answer)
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
    is_echo = colon > 1 and {stem(word) for word in opening[:2]} <= {stem(word) for word in asked}
    return is_echo or any(stem(word) in labels or word.key == "answer" for word in opening[:colon])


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
    passage = Passage(answer[start:end])
    if not passage.words:
        start = 0
        passage = Passage(answer)
    if not passage.words:
        return None
    bare = bare_answer(question, passage)
    result = final_amount(question, answer)
    # A reply that says what a thing "is called" is no calculation, however many numbers it repeats.
    if result and ("=" in answer or not re.search(r'\b(?:is|was) called (?:the )?["“]', passage.text)):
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
    sign = re.match(r"%|°|[+#]+(?!\w)", text[end:])
    if sign:
        end += sign.end()
    if text[end : end + 1] == ")" and text.count("(", start, end) > text.count(")", start, end):
        end += 1
    return start, end
