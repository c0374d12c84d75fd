"""Graders that are given whole answers, several at a time, and need no gold answer.

Such a grader works in two steps, since the rest of the package grades one answer at a time:

1. `graded` in verdicts.py settles what needs no judge: a label that came with the question, an empty reply, a refusal,
   and a reply that was cut off too early. It leaves every other answer `ungraded`.
2. `with_batch_verdicts` gives those others to the user's function.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd

from anchor_lens import progress
from anchor_lens.data.answer import Answer
from anchor_lens.data.grading import Grade, Grader, grade, is_refusal
from anchor_lens.display import name_of
from anchor_lens.errors import AnchorLensError

AnyAnswer = TypeVar("AnyAnswer", bound=Answer)


def batch_grader(function: Callable[[list[Answer]], Any], *, batch_size: int = 32) -> Grader:
    """Make a grader from a function that judges several whole answers at once, such as an entailment model.

    It needs no gold answers. Empty replies and refusals never reach the function. Nor does what its question labels
    already, by `wrong_spans` or, for a whole answer, by `correct`. A reply that the token limit cut off after it had
    answered comes whole, with `cut_off` set.

    Args:
        function: From a list of `Answer`s or `Segment`s to a verdict for each: True, False, a `Grade`, or None if it
            cannot tell. An answer's words are its `text`, and its passage is `question.context`.
        batch_size: How many answers the function is given at most in one call.

    Returns:
        A grader, to pass as `grader` to `lens.answer`, `answers.segments`, `answers.regrade` or `al.run`.

    Example:
        @al.batch_grader
        def is_quoted(answers):
            return [answer.text in answer.question.context for answer in answers]

        sentences = answers.segments("sentences", grader=is_quoted)
    """
    if not callable(function):
        raise AnchorLensError(f"batch_grader takes a function of a list of answers, not a {type(function).__name__}.")
    if batch_size < 1:
        raise AnchorLensError(f"A batch must hold at least 1 answer, not {batch_size}.")

    @functools.wraps(function, updated=())
    def judge(answers: list[Answer]) -> Any:
        return function(answers)

    judge.__name__ = name_of(function)
    vars(judge)["_batch_size"] = batch_size
    grader: Callable[..., Any] = judge
    return grader


def is_batch_grader(grader: object) -> bool:
    return hasattr(grader, "_batch_size")


def before_judging(text: str, gold: Sequence[str], question: str) -> Grade:
    """The grader of step 1. A gold answer may read like a refusal, as "Unknown" does, and is then left to the judge."""
    return Grade.ABSTAINED if is_refusal(text) and grade(text, gold, question) is Grade.ABSTAINED else Grade.UNGRADED


def with_batch_verdicts(answers: Iterable[AnyAnswer], grader: Any) -> list[AnyAnswer]:
    """Do step 2. Under any other kind of grader the answers have their grades already, and stay as they are."""
    judged = list(answers)
    if not is_batch_grader(grader):
        return judged
    waiting = [row for row, answer in enumerate(judged) if answer.grade is Grade.UNGRADED]
    with progress.share(0.0), progress.bar("Judging", len(waiting)):
        for start in range(0, len(waiting), grader._batch_size):
            rows = waiting[start : start + grader._batch_size]
            with progress.share(len(rows) / len(waiting)):
                verdicts = _verdicts(grader, [judged[row] for row in rows])
            for row, verdict in zip(rows, verdicts, strict=True):
                judged[row] = replace(judged[row], grade=_as_grade(verdict, judged[row], grader))
    return judged


def _verdicts(grader: Any, batch: Sequence[Answer]) -> list[object]:
    returned = grader(list(batch))
    if hasattr(returned, "tolist"):  # an array, a tensor or a column
        returned = returned.tolist()
    if isinstance(returned, str | Mapping) or not isinstance(returned, Iterable):
        raise AnchorLensError(f"{name_of(grader)} returned a {type(returned).__name__}, but must return a list.")
    verdicts = list(returned)
    if len(verdicts) != len(batch):
        raise AnchorLensError(f"{name_of(grader)} returned {len(verdicts)} verdicts for {len(batch)} answers.")
    return verdicts


def _as_grade(verdict: object, answer: Answer, grader: Any) -> Grade:
    if verdict is None or verdict is pd.NA:
        return Grade.UNGRADED
    if isinstance(verdict, str) and verdict in set(Grade):
        return Grade(verdict)
    if verdict in (True, False):
        return Grade.CORRECT if verdict else Grade.INCORRECT
    raise AnchorLensError(
        f"{name_of(grader)} returned {verdict!r} for {answer.label}, but a verdict is True, False, a Grade or None. "
        "Compare a score with a threshold."
    )
