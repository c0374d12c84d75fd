"""The tables that describe a set of answers. They hold even when no probe can be fitted."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchor_lens.core.cohort import correctness, exclusion_rows
from anchor_lens.core.shards import Measured
from anchor_lens.data.answers import Answer, Answers, distinct_methods
from anchor_lens.data.grading import UNGRADABLE, Grade
from anchor_lens.data.options import LETTERS
from anchor_lens.results.frames import labelled
from anchor_lens.results.tables import Results, noted
from anchor_lens.rules import differing


def describe_answers(measured: Measured) -> Results:
    answers = measured.given
    kept = measured.answers
    correct = int(correctness(answers).sum())
    with_key = [answer for answer in answers if _has_key(answer)]
    graded = sum(answer.grade not in UNGRADABLE for answer in with_key)
    overview = {
        "answered": graded,
        "correct": correct,
        "accuracy": 100 * correct / graded if graded else np.nan,
        "analysed": len(kept),
    }
    if graded < len(with_key):
        overview["ungradable"] = len(with_key) - graded
    for grade in (Grade.CORRECT, Grade.INCORRECT):
        is_analysed = [answer.id not in kept.excluded for answer in answers if answer.grade is grade]
        overview[f"span_coverage_{grade}"] = 100 * sum(is_analysed) / len(is_analysed) if is_analysed else np.nan
    frame = answers.to_frame()
    frame["excluded"] = pd.Series([kept.excluded.get(answer.id) for answer in answers], dtype="string")
    labelled_elsewhere = sum(answer.question.correct is not None for answer in answers)
    if labelled_elsewhere:
        overview["labelled_elsewhere"] = labelled_elsewhere
    overview |= _by_position(frame)
    return Results(
        notes=noted([*answers.notes, *_cautions(answers)], answers.model, answers.dataset).notes,
        overview=labelled(pd.DataFrame([overview]), answers.model, answers.dataset),
        answers=frame,
        exclusions=labelled(exclusion_rows("the analysis", kept.excluded.values()), answers.model, answers.dataset),
    )


def _by_position(answers: pd.DataFrame) -> dict[str, int | float]:
    """For each letter: how often it is the right option, the accuracy when it is, and how often it is chosen."""
    columns: dict[str, int | float] = {}
    for letter in LETTERS[: max(map(len, answers.get("choices", ())), default=0)]:
        grades = answers.loc[answers["gold_letter"] == letter, "grade"]
        right = grades[~grades.isin(UNGRADABLE)] == Grade.CORRECT.value
        columns[f"answered_{letter}"] = len(right)
        columns[f"accuracy_{letter}"] = 100 * right.mean()
        columns[f"chosen_{letter}"] = int((answers["chosen_letter"] == letter).sum())
    return columns


def _cautions(answers: Answers) -> Iterator[str]:
    questions = [answer.question for answer in answers]
    counts = {
        f"answers came with the questions, and may be from another model or prompt. If so, the probes show how "
        f"{answers.model} reads them, not how it wrote them.": sum(q.prediction is not None for q in questions),
        "replies were cut off after giving their answer, and are graded by their finished part.": sum(
            answer.cut_off and answer.grade is not Grade.TRUNCATED for answer in answers
        ),
        "replies are right as a whole, but labelled wrong by their exact answer, which is what the probes read.": sum(
            (a.reply_grade, a.grade) == (Grade.CORRECT, Grade.INCORRECT) for a in answers
        ),
        "replies are wrong as a whole, but labelled right by their exact answer, which is what the probes read.": sum(
            (a.reply_grade, a.grade) == (Grade.INCORRECT, Grade.CORRECT) for a in answers
        ),
        "questions have a passage that the prompt you named does not show; the default prompt does.": sum(
            1 for a in answers if a.question.context and not a.question.closed_book and not a.spans.get("context")
        ),
    }
    yield from (f"{count} of {len(answers)} {what}" for what, count in counts.items() if count)
    described = [methods.described() for methods in distinct_methods(answers)]
    for parts in dict.fromkeys(differing(described[0], other) for other in described[1:]):
        if parts:
            yield f"These answers were not all made the same way: one part differs in its {parts}."


def _has_key(answer: Answer) -> bool:
    """Whether there is anything to grade the answer by."""
    has_key = bool(answer.question.gold) or answer.question.correct is not None
    return has_key or answer.grade in (Grade.CORRECT, Grade.INCORRECT)
