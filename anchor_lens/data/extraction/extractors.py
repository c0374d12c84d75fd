"""Choose the source of each exact span: the question file, the dataset's subject, or an extractor.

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
"""A function from a question's text and its answer's text to the answer's key piece."""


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
        """Return the name of each role's extractor. A default extractor is called `rule`."""
        names = {}
        for role, extractor in vars(self).items():
            is_default = extractor is getattr(Extractors, role)
            names[role] = "rule" if is_default else name_of(extractor)
        return names


def locate_in_question(question: Question, extractors: Extractors) -> dict[str, tuple[list[CharRange], str]]:
    """Locate the subject, the property and the exact question in the question's stripped text.

    Each span's name maps to its ranges, and to the reason to report if there are no ranges.
    """
    text = question.text.strip()
    subject = find_subject(text, question.subject) if question.subject else None
    no_subject = "the subject is not in the question" if question.subject else "the question names no subject"
    relation_words = find_property(text, question.relation, subject) if question.relation else []

    if question.exact_question:
        exact_ranges = _ranges(text, question.exact_question)
        no_exact_ranges = "the given span is not in the question"
    elif question.subject:
        exact_ranges = [subject, *relation_words] if subject else []
        no_exact_ranges = no_subject
    else:
        exact_ranges = _ranges(text, extractors.question(text) or ())
        no_exact_ranges = "the extractor found nothing in the question"
    return {
        "subject": ([subject] if subject else [], no_subject),
        "property": (relation_words, "the relation's words are not in the question"),
        "exact_question": (exact_ranges, no_exact_ranges),
    }


def locate_in_answer(question: Question, text: str, extractors: Extractors) -> tuple[CharRange | None, str]:
    """Return the exact answer's range in the reply `text`, and the reason to report if the range is None."""
    if not text:
        return None, "the answer is empty"
    piece, reason = _answer_piece(question, text, extractors)
    if not piece:
        return None, reason
    ranges = _ranges(text, [piece])
    return (ranges[0] if ranges else None), reason


def _answer_piece(question: Question, text: str, extractors: Extractors) -> tuple[CharRange | str | None, str]:
    """Take the exact answer from the question file, else from the chosen option, else from the extractor."""
    if question.exact_answer and question.prediction is not None:
        return question.exact_answer, "the given span is not in the answer"
    if question.choices:
        chosen = chosen_option(text, question.choices)
        if chosen:
            _, span = chosen
            return span, "the answer chooses no option"
    return extractors.answer(question.text, text), "the extractor found nothing in the answer"


def subject_of(question: Question) -> str:
    """Return the question's subject, or else its longest keyword."""
    if question.subject:
        return question.subject
    return max((question.text[start:end] for start, end in question_keywords(question.text)), key=len, default="")


def restates_subject(question: Question, reply: str) -> bool:
    return bool(occurrences(reply, subject_of(question)))


def sentences_beside(question: Question, answer: str) -> tuple[CharRange | None, CharRange | None]:
    """Return two ranges of the question's stripped context: a sentence that holds `answer`, and a control sentence.

    Of several sentences that hold the answer, take the one that shares most words with the question. The control is the
    sentence without the answer that is nearest to it in length.
    """
    context = (question.context or "").strip()
    question_stems = {stem(word) for word in words(question.text)}
    with_answer = []
    without_answer = []
    for start, end in sentences(context):
        if occurrences(context[start:end], answer):
            with_answer.append((start, end))
        else:
            without_answer.append((start, end))
    if not with_answer:
        return None, None

    def shared_word_count(sentence: CharRange) -> int:
        start, end = sentence
        return len(
            question_stems & {stem(word) for word in words(context[start:end]) if word.key not in FUNCTION_WORDS}
        )

    def length(sentence: CharRange) -> int:
        start, end = sentence
        return end - start

    answer_sentence = max(with_answer, key=shared_word_count)
    control = min(without_answer, key=lambda sentence: abs(length(sentence) - length(answer_sentence)), default=None)
    return answer_sentence, control


def _ranges(text: str, pieces: Sequence[CharRange | str] | str) -> list[CharRange]:
    """Return the range of every piece in `text`. Return none if a piece is missing, since half a span would mislead."""
    if isinstance(pieces, str):
        pieces = [pieces]
    ranges = []
    for piece in pieces:
        span = find_subject(text, piece) if isinstance(piece, str) else piece
        if span is None:
            return []
        if not (isinstance(span, tuple | list) and len(span) == 2 and 0 <= span[0] < span[1] <= len(text)):
            raise AnchorLensError(f"The extractor returned {piece!r}, which is no range within {text!r}.")
        ranges.append((span[0], span[1]))
    return ranges
