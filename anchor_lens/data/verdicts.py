"""Gives an answer or a segment its grade: from a verdict that came with its question, or from a grader."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.batch_grading import AnyAnswer, before_judging, is_batch_grader, with_batch_verdicts
from anchor_lens.data.cut_off import finished_part
from anchor_lens.data.grading import GRADERS, Grade, Grader, chosen_option, is_refusal
from anchor_lens.data.grading.items import grade_item
from anchor_lens.data.language import refuse_other_languages
from anchor_lens.data.questions import Question
from anchor_lens.data.splitting import ITEMS, SENTENCES, split_items
from anchor_lens.data.wrong_spans import Ranges, moved_to
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import is_ours


def resolve_grader(grader: Grader | str) -> Grader:
    if not isinstance(grader, str):
        return grader
    if grader.startswith("judge"):
        model = grader.partition(":")[2] or "MODEL"
        raise AnchorLensError(f"{grader!r} is how a run names a judge; here, pass al.ModelJudge({model!r}).")
    if grader not in GRADERS:
        raise AnchorLensError(f"Unknown grader {grader!r}; choose from {', '.join(GRADERS)}.")
    return GRADERS[grader]


def grader_for(questions: Sequence[Question], grader: Grader | str | None) -> Grader:
    """Return the named grader, or the default. Raise if these questions cannot be graded with it."""
    refuse_verdicts_without_answers(questions)
    if grader is None:
        refuse_other_languages(questions)
    return resolve_grader("lexical" if grader is None else grader)


def refuse_verdicts_without_answers(questions: Sequence[Question]) -> None:
    """Raise if a question has a verdict in `correct` but no `prediction` for that verdict to apply to."""
    judged = [question for question in questions if question.correct is not None and question.prediction is None]
    if judged:
        raise AnchorLensError(
            f"{len(judged)} questions, such as {judged[0].text[:60]!r}, have a verdict in `correct` but not the "
            "`prediction` that was judged; give that too, or leave the verdict out."
        )


def apply_grader(grader: Grader, text: str, question: Question) -> Grade:
    """Grade a text with a built-in or a user's grader.

    The grader is not called for an empty text, nor for a question that brings a verdict or has no gold answer.
    """
    if is_batch_grader(grader):
        bare = Answer(question, (), {}, text, apply_grader(before_judging, text, question))
        return with_batch_verdicts([bare], grader)[0].grade
    if not text.strip():
        return Grade.EMPTY
    if question._verdict is not None and question.prediction is not None:
        return Grade.CORRECT if question._verdict else Grade.INCORRECT
    if not question.gold:
        return Grade.ABSTAINED if is_refusal(text) else Grade.UNGRADED
    if question.choices and is_ours(grader):
        if grader is GRADERS["lexical"]:
            return _grade_chosen_option(text, question)
        # The other built-in graders compare texts, so a letter alone would never match the gold answer.
        text = _spell_out_chosen_option(text, question.choices)
    return _call(grader, text, question)


def _call(grader: Grader, text: str, question: Question) -> Grade:
    verdict: object = grader(text, question.gold, question.text)
    if isinstance(verdict, str) and verdict in set(Grade):
        return Grade(verdict)
    if verdict in (True, False):
        return Grade.CORRECT if verdict else Grade.INCORRECT
    raise AnchorLensError(
        f"The grader returned {verdict!r} for question {question.id!r}, but must return a Grade or a bool."
    )


def _grade_chosen_option(text: str, question: Question) -> Grade:
    chosen = chosen_option(text, question.choices)
    if chosen is None:
        return Grade.ABSTAINED if is_refusal(text) else Grade.INCORRECT
    index, _ = chosen
    return Grade.CORRECT if question.choices[index] in question.gold else Grade.INCORRECT


def _spell_out_chosen_option(text: str, choices: Sequence[str]) -> str:
    """Put the chosen option's text in place of its letter, so that "It is B" becomes "It is Mars"."""
    chosen = chosen_option(text, choices)
    if chosen is None:
        return text
    index, (start, end) = chosen
    return text[:start] + choices[index] + text[end:]


def graded(answer: AnyAnswer, grader: Grader) -> AnyAnswer:
    """Return a copy of the answer with its grade. Of a reply that was cut off, only the finished part is graded.

    An answer that has a `graded_text` is graded by that text, unless the whole reply is neither correct nor incorrect.
    So a refusal stays a refusal, whatever names it mentions. Under a batch grader, `with_batch_verdicts` must follow.
    """
    answer = with_grader_recorded(answer, grader)
    if is_batch_grader(grader):
        grader = before_judging
    if isinstance(answer, Segment):
        return replace(answer, grade=_grade_segment(answer, grader))
    is_list = answer._methods and answer._methods.prompt and answer._methods.prompt.by_item
    if is_list and answer.text and answer.question._verdict is None:
        return replace(answer, grade=_grade_list(answer, grader))
    text = finished_part(answer.question, answer.text) if answer.cut_off else answer.text
    if answer.cut_off and not text:
        return replace(answer, grade=Grade.TRUNCATED, reply_grade=None)
    reply_grade = apply_grader(grader, text, answer.question)
    if answer.graded_text is None or reply_grade not in (Grade.CORRECT, Grade.INCORRECT):
        return replace(answer, grade=reply_grade, reply_grade=None)
    span_grade = apply_grader(grader, answer.graded_text, answer.question)
    return replace(answer, grade=span_grade, reply_grade=reply_grade)


def _grade_segment(segment: Segment, grader: Grader) -> Grade:
    """A verdict in `correct` is on the whole reply, so it plays no part."""
    question = segment.question
    if question.wrong_spans is not None:
        is_marked = any(start < segment.end and segment.start < end for start, end in marked_ranges(segment))
        return Grade.INCORRECT if is_marked else Grade.CORRECT
    if segment.kind == ITEMS:
        return _grade_item(segment.text, question, grader)
    verdict = _grade_part(segment.text, question, grader)
    # A sentence that does not name the gold answer may well be true.
    if segment.kind == SENTENCES and verdict is Grade.INCORRECT and grader in GRADERS.values():
        return Grade.UNGRADED
    return verdict


def marked_ranges(segment: Segment) -> Ranges:
    """Return the wrong spans of a segment's reply, as ranges of its `reply_text`."""
    return _moved_once(segment.reply_text, segment.question.prediction or "", segment.question.wrong_spans or ())


_moved_once = lru_cache(maxsize=1)(moved_to)  # the segments of one reply come in a row


def _grade_part(text: str, question: Question, grader: Grader) -> Grade:
    """A user's grader may need no gold answer for a segment, so it is called without one too."""
    if not question.gold and is_ours(grader):
        return Grade.ABSTAINED if is_refusal(text) else Grade.UNGRADED
    return _call(grader, text, question)


def _grade_item(text: str, question: Question, grader: Grader) -> Grade:
    if grader is GRADERS["lexical"] and question.gold:
        return grade_item(text, question.gold, question.text)
    return _grade_part(text, question, grader)


def _grade_list(answer: Answer, grader: Grader) -> Grade:
    """A list is wrong if any of its items is, and otherwise right if any could be checked."""
    pieces = split_items(answer.text, answer.question, answer.cut_off)
    items = [answer.text[piece.start : piece.end] for piece in pieces if not piece.left_out]
    if not items and answer.cut_off:
        return Grade.TRUNCATED
    grades = {_grade_item(item, answer.question, grader) for item in items}
    if grades == {Grade.ABSTAINED}:
        return Grade.ABSTAINED
    return next((grade for grade in (Grade.INCORRECT, Grade.CORRECT) if grade in grades), Grade.UNGRADED)


def with_grader_recorded(answer: AnyAnswer, grader: Grader) -> AnyAnswer:
    methods = answer._methods.graded_by(grader) if answer._methods else None
    return replace(answer, _methods=methods)
