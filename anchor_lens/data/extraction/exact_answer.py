"""Find the exact answer, the key phrase of a reply, by a rule that needs no model.

1. Narrow the reply to its final part: what follows its last "The answer is" or its last correction.
2. If the reply declares or works out a number or a formula, take that result.
3. Otherwise, if the final part opens with a bare answer such as "Paris.", take the bare answer whole.
4. Otherwise the part is a sentence. Take the chunk that scores best in `cues.py`.
5. Widen the range of step 3 or 4 to its signs, so that "40" in "-40°" becomes "-40°".
"""

import re
from collections.abc import Callable

from anchor_lens.data.extraction.amounts import Amount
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


def key_phrase(question: str, answer: str) -> CharRange | None:
    """The part of `answer` that finally answers `question`: a result, a bare answer whole, or a sentence's key entity.

    None only if `answer` has no word at all.
    """
    return final_span(question, answer, _best_candidate)


def final_span(question: str, answer: str, choose: Callable[[str, Passage], CharRange]) -> CharRange | None:
    """Return the exact answer's range. `choose` picks the range where the reply's final part is a sentence."""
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
        keeps_unit = bare and _is_number_with_unit(answer, (start + bare[0], start + bare[1]), result)
        if not keeps_unit:
            return result.start, result.end

    span = bare or choose(question, passage)
    span_start, span_end = with_signs(passage.text, span)
    return start + span_start, start + span_end


def _is_number_with_unit(answer: str, bare: CharRange, result: Amount) -> bool:
    """Whether a bare answer is the resulting number and then plain words, as in "21 days"."""
    bare_start, bare_end = bare
    # The result may start one character before the first word, at a sign.
    if result.value is None or bare_start > result.start + 1:
        return False
    unit = answer[result.end : bare_end]
    return bool(re.fullmatch(r"[\w °'’.,:/–-]+", unit)) and "because" not in unit


def bare_answer(question: str, answer: Passage) -> CharRange | None:
    """Return the range of a bare answer, such as "Paris." or the "Yes" of "Yes, it is.", or None for a sentence."""
    if answer.words[0].key in ("yes", "no") and len(answer.words) > 1:
        second_word = answer.words[1]
        if second_word.text.islower() and second_word.key in STOP_WORDS:
            return cover(answer.words[:1])
    question_words = words(question)
    opening = _opening(answer)
    if len(opening) < len(answer.words) and _is_preamble(answer, opening):
        return None
    if len(opening) > 1 and (_has_label(question_words, answer, opening) or _is_sentence(question_words, opening)):
        return None
    return cover(opening)


def _opening(answer: Passage) -> list[Word]:
    """Return the first sentence's words. A few capitalised words on one line are not split: "Mamma Mia! Again"."""
    start, end = cover(answer.words)
    is_one_line = "\n" not in answer.text[start:end]
    if len(answer.words) <= 4 and is_one_line and not any(word.text.islower() for word in answer.words):
        return answer.words
    for index in range(1, len(answer.words)):
        if answer.opens_sentence[index]:
            return answer.words[:index]
    return answer.words


def _is_preamble(answer: Passage, opening: list[Word]) -> bool:
    """Whether the first sentence only leads up to the answer: "Sure!", the "1." of a list, or a question."""
    gap_after = answer.gaps[len(opening)]
    is_numbering = [word.key for word in opening] == ["1"] and "\n" not in gap_after
    return is_numbering or "?" in gap_after or all(word.key in STOP_WORDS for word in opening)


def _has_label(question_words: list[Word], answer: Passage, opening: list[Word]) -> bool:
    """Whether the first sentence starts with a label: "Capital of France: Paris" does, "Mission: Impossible" not."""
    label_length = next((index for index in range(1, len(opening)) if ":" in answer.gaps[index]), 0)
    question_stems = {stem(word) for word in question_words}
    if label_length > 1 and {stem(word) for word in opening[:2]} <= question_stems:
        return True
    topic_stems = {stem(word) for word in question_words if word.text.islower() and word.key not in STOP_WORDS}
    return any(stem(word) in topic_stems or word.key == "answer" for word in opening[:label_length])


def _is_sentence(question_words: list[Word], opening: list[Word]) -> bool:
    """Whether the opening has a verb or a hedge, or is too long to be a bare answer."""
    lower_case = [word for word in opening if word.text.islower() and word.key != "'s"]
    if opening[0].key in _HEDGES or any(word.key in _VERBS | _HEDGES for word in lower_case):
        return True
    if opening[0].key in ("it", "that", "he", "she") and opening[1].key == "'s":
        # "It's Lima" is a sentence. "It's a Wonderful Life", longer and capitalised, is a title.
        return len(opening) <= 4 or len(lower_case) > 1
    # Any other verb shows as an inner word that has a verb's ending or comes from the question.
    question_stems = {stem(word) for word in question_words}
    inner = [word for word in lower_case if word.key not in STOP_WORDS and word not in (opening[0], opening[-1])]
    if any(word.key.endswith("ed") or stem(word) in question_stems for word in inner):
        return len(opening) > 3 or opening[0].text[0].isupper()
    is_title = all(word.key in FUNCTION_WORDS | NAME_PARTICLES for word in lower_case)
    longest_bare_answer = 12 if is_title else 6
    return len(opening) > longest_bare_answer


def _best_candidate(question: str, answer: Passage) -> CharRange:
    scores = candidates(question, answer)
    return max(scores, key=scores.__getitem__, default=cover(answer.words))


def with_signs(text: str, span: CharRange) -> CharRange:
    """Widen `span` to the signs that belong to its words: "-40", "$5", "50%", "C++", "Mercury (planet)"."""
    start, end = span
    if text[start].isdigit():
        prefix = re.search(r"(?<!\w)[-−$£€¥]{1,2}\Z", text[max(start - 3, 0) : start])
        if prefix:
            start -= len(prefix[0])
    suffix = re.match(r"%|°|[+#]+(?!\w)", text[end:])
    if suffix:
        end += suffix.end()
    if text[end : end + 1] == ")" and text.count("(", start, end) > text.count(")", start, end):
        end += 1
    return start, end
