"""The `replay` metric, measured on a model: how often a lesson that it writes for itself leads to a right answer.

1. Sample several answers to each question, and grade them. A question with a right and a wrong sample is a candidate.
2. Show the model each candidate's first right and first wrong sample, and have it write a lesson.
3. Blank the answer out of the lesson (`blanking.py`). What is left is the hint.
4. Ask each candidate again with its hint. The lesson is kept if that retry is right. As controls, also ask with no
   lesson, and with the lesson of another question.

`measure_replay` does this for one checkpoint, and `ReplaySeries` turns the checkpoints' rows into tables.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grading import UNGRADABLE, Grade
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.verdicts import apply_grader
from anchor_lens.model.generation import replies
from anchor_lens.model.lens import Lens
from anchor_lens.results.frames import concatenate
from anchor_lens.retention.blanking import blanked
from anchor_lens.retention.ratios import REPLAY_CONTROLS, StepRow, replay_row, too_few_graded
from anchor_lens.retention.study import UNGRADABLE_REPLIES, Study, Tables

_LESSON_TEMPLATE = (
    "A question was answered twice, once wrongly and once rightly. Write a lesson of one sentence "
    "that would help someone to answer it next time. Do not give away the answer.\n\n"
    "Question: Which planet is closest to the Sun?\nWrong: Venus\nRight: Mercury\n"
    "Lesson: The hottest planet is not the nearest, so go by the order of the orbits.\n\n"
    "Question: Who wrote the novel Frankenstein?\nWrong: Bram Stoker\nRight: Mary Shelley\n"
    "Lesson: Do not confuse it with Dracula; its author was a young woman married to a poet.\n\n"
    "Question: {question}\n{context}\nLesson:"
)
_LESSON_TOKENS = 48
_COUNT_COLUMNS = ("samples", "right_samples", "cut_off")
_OUTCOME_COLUMNS = ("kept", *REPLAY_CONTROLS, "leaked")
_RETRY_COLUMNS = {"kept": "retry"} | {control: f"retry_{control}" for control in REPLAY_CONTROLS}
"""For the column with each retry's verdict, the column with its text."""
_TEXT_COLUMNS = ("right", "wrong", "lesson", "hint", *_RETRY_COLUMNS.values())
_RATE_COLUMNS = r"value|low|high|sample_accuracy|(no_lesson|other_lesson|kept_unleaked)(_low|_high)?"
"""Matches the columns of `steps` that are blanked when too few of a step's replies can be graded."""


def measure_replay(lens: Lens, study: Study, step: int) -> pd.DataFrame:
    """Return a row per question. A question with right and wrong samples gets a lesson and three retries."""
    questions = list(study.questions)
    samples = replies(
        lens.runner, study.prompt, questions, study.samples, study.temperature, (study.seed, step, "samples")
    )
    rows = [_sample_row(study, question, texts) for question, texts in zip(questions, samples, strict=True)]
    candidates = [question for question, row in zip(questions, rows, strict=True) if "right" in row]
    candidate_rows = [row for row in rows if "right" in row]  # the same dicts as in `rows`, filled in below

    lessons = _write_lessons(lens, study, candidates, candidate_rows)
    own_hints = _without_answers(lessons, candidates, candidate_rows)

    hints_by_column: dict[str, Sequence[str | None]] = {
        "kept": own_hints,
        "no_lesson": [""] * len(candidates),
        # Another question's lesson may name this one's answer by chance, which its own lesson never can.
        "other_lesson": _without_answers(_other_lessons(candidates, own_hints), candidates, candidate_rows),
    }
    for column, hints in hints_by_column.items():
        retries = _retry(lens, study, step, candidates, hints)
        for question, row, texts in zip(candidates, candidate_rows, retries, strict=True):
            if texts:
                row[column] = _is_right(study, question, texts[0])
                row[_RETRY_COLUMNS[column]] = texts[0] or ""

    for row, lesson, hint in zip(candidate_rows, lessons, own_hints, strict=True):
        row |= {"lesson": lesson, "hint": hint, "leaked": hint != lesson}

    table = pd.DataFrame(rows, columns=["id", "question", *_COUNT_COLUMNS, *_TEXT_COLUMNS, *_OUTCOME_COLUMNS])
    return table.astype(dict.fromkeys(_TEXT_COLUMNS, "string") | dict.fromkeys(_OUTCOME_COLUMNS, "boolean"))


def _sample_row(study: Study, question: Question, texts: Sequence[str | None]) -> dict[str, Any]:
    """Grade a question's samples and count them. Only a candidate's row gets a `right` and a `wrong` sample."""
    verdicts = [_is_right(study, question, text) for text in texts]
    row: dict[str, Any] = {
        "id": question.id,
        "question": question.text,
        "samples": len(texts),
        "right_samples": verdicts.count(True),
        "cut_off": verdicts.count(None),
    }
    if True in verdicts and False in verdicts:
        wrong_texts = [text for text, verdict in zip(texts, verdicts, strict=True) if text and verdict is False]
        row["right"] = texts[verdicts.index(True)]
        row["wrong"] = wrong_texts[0] if wrong_texts else "(none)"  # every wrong sample may be empty
    return row


def _is_right(study: Study, question: Question, text: str | None) -> bool | None:
    """Return whether a reply is right, or None if it cannot be graded. An empty reply or a refusal is not right."""
    verdict = Grade.TRUNCATED if text is None else apply_grader(study.grader, text, question)
    return None if verdict in UNGRADABLE else verdict is Grade.CORRECT


def _write_lessons(
    lens: Lens, study: Study, candidates: Sequence[Question], candidate_rows: Sequence[dict[str, Any]]
) -> list[str]:
    """Return the model's lesson for each candidate. The lesson is empty if it wrote none or could not be asked."""
    requests = [
        replace(question, context=f"Wrong: {row['wrong']}\nRight: {row['right']}", instruction="")
        for question, row in zip(candidates, candidate_rows, strict=True)
    ]
    lessons = []
    for texts in replies(lens.runner, _lesson_prompt(study.prompt), requests, keep_unfinished=True):
        lesson = texts[0] if texts else None
        lessons.append(lesson or "")
    return lessons


def _without_answers(
    lessons: Sequence[str | None], candidates: Sequence[Question], candidate_rows: Sequence[dict[str, Any]]
) -> list[str | None]:
    return [
        lesson and blanked(lesson, question, row["right"])
        for lesson, question, row in zip(lessons, candidates, candidate_rows, strict=True)
    ]


def _lesson_prompt(question_prompt: Prompt) -> Prompt:
    # A model that thinks first needs its whole allowance of tokens to get as far as the lesson.
    max_new_tokens = question_prompt.max_new_tokens if question_prompt.thinking else _LESSON_TOKENS
    return replace(question_prompt, template=_LESSON_TEMPLATE, stop=("\n",), max_new_tokens=max_new_tokens)


def _other_lessons(questions: Sequence[Question], lessons: Sequence[str | None]) -> list[str | None]:
    """Return for each question the lesson of the next question that shares no gold answer with it, or None.

    After the last question, the search goes on with the first.
    """
    gold_sets = [set(map(_spaced_words, question.gold)) for question in questions]
    n_questions = len(questions)
    other_lessons = []
    for index, gold in enumerate(gold_sets):
        following = ((index + offset) % n_questions for offset in range(1, n_questions))
        other_lessons.append(next((lessons[other] for other in following if gold.isdisjoint(gold_sets[other])), None))
    return other_lessons


def _retry(
    lens: Lens, study: Study, step: int, questions: Sequence[Question], lessons: Sequence[str | None]
) -> list[list[str | None]]:
    """Ask each question once more, with its lesson as a hint, and return a list with its one reply.

    An empty lesson adds no hint. The list is empty if the lesson is None, or if the question cannot be asked. All the
    retries of a question share their random numbers, so that only the lessons set them apart.
    """

    def ask(asked: Sequence[Question]) -> Iterator[list[str | None]]:
        return iter(replies(lens.runner, study.prompt, asked, 1, study.temperature, (study.seed, step, "retries")))

    with_hint = []
    without_hint = []
    for question, lesson in zip(questions, lessons, strict=True):
        if lesson:
            # The hint leads the prompt. Beside the question it breaks the examples' pattern, and small models then
            # fail even when it states the answer.
            with_hint.append(replace(question, instruction=f"Hint: {lesson}\n\n{question.instruction}"))
        elif lesson == "":
            without_hint.append(question)
    replies_with_hint = ask(with_hint)
    replies_without_hint = ask(without_hint)

    retries: list[list[str | None]] = []
    for lesson in lessons:
        if lesson is None:
            retries.append([])
        else:
            retries.append(next(replies_with_hint if lesson else replies_without_hint))
    return retries


def _spaced_words(text: str) -> str:
    """Return the folded words with a space around each, so that `in` matches whole words: "Lima!" gives " lima "."""
    return " " + " ".join(re.findall(r"\w+", fold(text))) + " "


class ReplaySeries:
    """The rows that `measure_replay` gave at each step of one run."""

    def __init__(self) -> None:
        self._rows: dict[int, pd.DataFrame] = {}

    def add(self, step: int, rows: pd.DataFrame) -> None:
        self._rows[step] = rows

    def tables(self) -> Tables:
        steps = pd.DataFrame([_step_row(step, rows) for step, rows in self._rows.items()])
        examples = concatenate(rows.assign(step=step)[["step", *rows.columns]] for step, rows in self._rows.items())
        notes = _notes_on_replies(examples)
        for step, rows in self._rows.items():
            ungradable = _too_many_ungradable(rows)
            if ungradable:
                steps.loc[steps["step"] == step, steps.columns.str.fullmatch(_RATE_COLUMNS)] = float("nan")
                notes.append(f"Step {step} is a gap: {ungradable} could not be graded.")
        return steps, examples, notes


def _step_row(step: int, rows: pd.DataFrame) -> StepRow:
    """Count a step's outcomes, among the questions whose retry with their lesson could be graded."""
    graded = rows[rows["kept"].notna()]
    outcomes = {column: graded[column] for column in _OUTCOME_COLUMNS}
    outcomes["kept_unleaked"] = graded["kept"][~graded["leaked"]]
    counts = {name: (int(outcome.sum()), int(outcome.count())) for name, outcome in outcomes.items()}

    n_graded_samples = int(rows["samples"].sum() - rows["cut_off"].sum())
    sample_accuracy = rows["right_samples"].sum() / n_graded_samples if n_graded_samples else float("nan")
    return replay_row(step, counts) | {"sample_accuracy": sample_accuracy}


def _notes_on_replies(examples: pd.DataFrame) -> list[str]:
    """Return a note for each kind of sample, lesson or retry that was left out or empty."""
    not_asked = examples["samples"] == 0
    not_retried = examples["lesson"].notna() & examples["retry"].isna()
    empty_retry = examples["kept"].notna() & (examples["retry"].fillna("") == "")
    empty_lesson = examples["lesson"] == ""
    counts = {
        f"samples {UNGRADABLE_REPLIES}": examples["cut_off"].sum(),
        f"retries with a lesson {UNGRADABLE_REPLIES}": _n_ungradable_retries(examples),
        "tries of a question could not be put to the model, and are left out": not_asked.sum(),
        "lessons made the retry too long or unaskable, and are left out": not_retried.sum(),
        "retries with a lesson are empty, and count as not right": empty_retry.sum(),
        "lessons are empty, and count as candidates all the same": empty_lesson.sum(),
    }
    return [f"Over all steps, {count} {description}." for description, count in counts.items() if count]


def _n_ungradable_retries(rows: pd.DataFrame) -> int:
    return int((rows["retry"].notna() & rows["kept"].isna()).sum())


def _too_many_ungradable(rows: pd.DataFrame) -> str | None:
    """Return words such as "30 of 80 samples" if too many samples or retries cannot be graded, or else None."""
    counts = {
        "samples": (int(rows["cut_off"].sum()), int(rows["samples"].sum())),
        "retries": (_n_ungradable_retries(rows), int(rows["retry"].count())),
    }
    for kind, (n_ungradable, total) in counts.items():
        if too_few_graded(n_ungradable, total):
            return f"{n_ungradable} of {total} {kind}"
    return None
