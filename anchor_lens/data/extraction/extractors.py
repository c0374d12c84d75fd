"""Which source gives each exact span: the file, the dataset's subject, or an extractor.

Nothing here reads a gold answer, so right and wrong answers get their spans in the same way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anchor_lens.data.extraction import (
    CharRange,
    find_property,
    find_subject,
    key_phrase,
    question_keywords,
)
from anchor_lens.data.extraction.exact_question import occurrences
from anchor_lens.data.extraction.words import FUNCTION_WORDS, sentences, stem, words
from anchor_lens.data.grading.choices import chosen_option
from anchor_lens.data.questions import Question
from anchor_lens.display import name_of
from anchor_lens.errors import AnchorLensError

QuestionExtractor = Callable[[str], Sequence[CharRange | str] | str | None]
"""A function from a question's text to its key pieces, as strings or as ranges of characters."""
AnswerExtractor = Callable[[str, str], CharRange | str | None]


@dataclass(frozen=True)
class Extractors:
    """The functions that find the key words of a question and of its answer. Both default to rules for English.

    The question's rule takes as the subject a quotation, else the longest name; in a short question, everything from
    the first name to the last. Where no capitals mark a name, it sets aside a common frame ("who wrote …") and takes
    what is left, or else the longest run of content words. The property is the first other content word after the
    question word. Further names and numbers are added while the total stays under about 45% of the tokens, because the
    random control must cut as many others.

    The answer's rule reads only the reply's final answer. It takes a calculation's result, or a bare answer whole. From
    a sentence it takes the name, date, number, quotation or phrase that scores best for being new, of the sort asked
    for, early, and introduced as answers are ("is", "called", "written by"). It gives None only if there is no word, so
    a reply that gives no answer still gets a span. Text without spaces counts as one word between punctuation marks.

    Args:
        question: From a question's text to its key pieces, as strings or as (start, end) ranges of characters.
            It is used where the dataset names no subject.
        answer: From the question's and the answer's text to the answer's key piece, or None if it has none.
    """

    question: QuestionExtractor = question_keywords
    answer: AnswerExtractor = key_phrase

    def _names(self) -> dict[str, str]:
        """What each is called, with `rule` for the default."""
        return {role: "rule" if own is getattr(Extractors, role) else name_of(own) for role, own in vars(self).items()}


def locate_in_question(question: Question, extractors: Extractors) -> dict[str, tuple[list[CharRange], str]]:
    """Each span's ranges in the stripped question, and the reason to give if there are none."""
    text = question.text.strip()
    subject = find_subject(text, question.subject) if question.subject else None
    no_subject = "the subject is not in the question" if question.subject else "the question names no subject"
    relation_words = find_property(text, question.relation, subject) if question.relation else []

    if question.exact_question:
        exact = _ranges(text, question.exact_question), "the given span is not in the question"
    elif question.subject:
        exact = [subject, *relation_words] if subject else [], no_subject
    else:
        exact = _ranges(text, extractors.question(text) or ()), "the extractor found nothing in the question"
    return {
        "subject": ([subject] if subject else [], no_subject),
        "property": (relation_words, "the relation's words are not in the question"),
        "exact_question": exact,
    }


def locate_in_answer(question: Question, text: str, extractors: Extractors) -> tuple[CharRange | None, str]:
    """The exact answer's range in `text`, and the reason to give if there is none."""
    if not text:
        return None, "the answer is empty"
    if question.exact_answer and question.prediction is not None:
        piece: CharRange | str | None = question.exact_answer
        reason = "the given span is not in the answer"
    elif chosen := question.choices and chosen_option(text, question.choices):
        piece = chosen[1]
        reason = "the answer chooses no option"
    else:
        piece = extractors.answer(question.text, text)
        reason = "the extractor found nothing in the answer"
    return next(iter(_ranges(text, [piece] if piece else [])), None), reason


def restates_subject(question: Question, reply: str) -> bool:
    """Whether `reply` repeats the subject, or the question's longest key phrase if it names none."""
    text = question.text
    subject = question.subject or max((text[start:end] for start, end in question_keywords(text)), key=len, default="")
    return bool(occurrences(reply, subject))


def sentences_beside(question: Question, answer: str) -> tuple[CharRange | None, CharRange | None]:
    """In the stripped context, the sentence that holds `answer`, and the one without it that is nearest in length.

    Of several that hold it, the one that shares most words with the question is taken.
    """
    context = (question.context or "").strip()
    asked = {stem(word) for word in words(question.text)}
    holds = {place: bool(occurrences(context[slice(*place)], answer)) for place in sentences(context)}

    def shared(place: CharRange) -> int:
        return len(asked & {stem(word) for word in words(context[slice(*place)]) if word.key not in FUNCTION_WORDS})

    own = max(filter(holds.get, holds), key=shared, default=None)
    if own is None:
        return None, None
    others = (place for place, found in holds.items() if not found)
    return own, min(others, key=lambda place: abs(place[1] - place[0] - own[1] + own[0]), default=None)


def _ranges(text: str, pieces: Sequence[CharRange | str] | str) -> list[CharRange]:
    """The range of every piece, or nothing if one is missing: half a span would mislead."""
    ranges = []
    for piece in [pieces] if isinstance(pieces, str) else pieces:
        found = find_subject(text, piece) if isinstance(piece, str) else piece
        if found is None:
            return []
        if not (isinstance(found, tuple | list) and len(found) == 2 and 0 <= found[0] < found[1] <= len(text)):
            raise AnchorLensError(f"The extractor returned {piece!r}, which is no range within {text!r}.")
        ranges.append((found[0], found[1]))
    return ranges
