"""Taking the answer out of a lesson, so that a retry cannot copy it.

A model is told not to give the answer away, but small ones do so in most lessons. These are blanked:

1. Any accepted answer, as a run of whole words. Case, accents and punctuation make no difference.
2. Any telling word of an accepted answer, such as a surname, and any word that is derived from one, as "Peruvian",
   "Italian" and "French" are. A word is not telling if it is a function word or stands in the question.
3. Any word that the lexical grader would accept as the answer, such as "eight" for 8 or an option's letter.

A denial is blanked too, since "It is not Lima" names Lima. A synonym that no alias lists is missed.
"""

from collections.abc import Iterator, Sequence

from anchor_lens.data.extraction import CharRange, key_phrase
from anchor_lens.data.extraction.words import FUNCTION_WORDS, NATIONALITIES, Word, words
from anchor_lens.data.grading import Grade, grade
from anchor_lens.data.questions import Question
from anchor_lens.data.verdicts import apply_grader

BLANK = "___"
_SHORTEST_STEM = 4


def blanked(lesson: str, question: Question, right_reply: str) -> str:
    """Return the lesson with a blank wherever it names the answer. `right_reply` is a reply that was accepted.

    If the grader would still accept the lesson as an answer, as with a formula in other terms, all of it is blanked.
    """
    answers = list(question.gold)
    key = key_phrase(question.text, right_reply)
    if key:  # a user's grader may accept more than the gold answers
        answers.append(right_reply[slice(*key)])

    pieces: list[str] = []
    kept_from = 0
    for start, end in sorted(_giveaways(lesson, question, answers)):
        between = lesson[kept_from:start]
        if not pieces or between.strip(" -"):  # one blank for a whole name, so that its length is no hint
            pieces += [between, BLANK]
        kept_from = max(kept_from, end)
    hint = "".join(pieces) + lesson[kept_from:]
    return BLANK if _is_accepted(hint, question) else hint


def _giveaways(lesson: str, question: Question, answers: Sequence[str]) -> Iterator[CharRange]:
    lesson_words = words(lesson)
    in_question = {word.key for word in words(question.text)}
    telling = set()
    for answer in answers:
        keys = [word.key for word in words(answer)]
        yield from _runs_of(keys, lesson_words)
        telling |= {key for key in keys if len(key) > 1 and key != "'s"} - FUNCTION_WORDS - in_question
        if not answer.isascii() and answer.strip() in lesson:  # some scripts put no spaces between words
            yield from _occurrences(answer.strip(), lesson)
    for word in lesson_words:
        is_derived = word.key not in in_question and any(_is_derived(word, key) for key in telling)
        if word.key in telling or is_derived or _is_accepted(word.text, question):
            yield word.start, word.end


def _is_derived(word: Word, key: str) -> bool:
    if len(key) < _SHORTEST_STEM or not key.isalpha():
        return False
    if not word.text[0].isupper():
        return word.key.startswith(key)
    # A name loses its ending in an adjective. Of "Spain" and "France" no more than the first letter is sure to stay.
    stem = key[: max(_SHORTEST_STEM, len(key) - 2)]
    return word.key.startswith(stem) or (word.key in NATIONALITIES and word.key[0] == key[0])


def _runs_of(keys: Sequence[str], text_words: Sequence[Word]) -> Iterator[CharRange]:
    if not keys:
        return
    for first in range(len(text_words)):
        run = text_words[first : first + len(keys)]
        if [word.key for word in run] == keys:
            yield run[0].start, run[-1].end


def _occurrences(part: str, text: str) -> Iterator[CharRange]:
    return ((start, start + len(part)) for start in range(len(text)) if text.startswith(part, start))


def _is_accepted(text: str, question: Question) -> bool:
    return apply_grader(grade, text, question) is Grade.CORRECT
