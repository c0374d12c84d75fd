"""`replay` on a model: sample, pair, write the lesson, retry, verify."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from anchor_lens.data.answers import apply_grader
from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grading import UNGRADABLE, Grade, grade
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.model.generation import replies
from anchor_lens.model.lens import Lens
from anchor_lens.results.frames import concatenate
from anchor_lens.retention.ratios import REPLAY_CONTROLS, StepRow, replay_row, too_few_graded
from anchor_lens.retention.study import UNGRADABLE_REPLIES, Study, Tables

_TASK = (
    "A question was answered twice, once wrongly and once rightly. Write a lesson of one sentence "
    "that would help someone to answer it next time. Do not give away the answer.\n\n"
    "Question: Which planet is closest to the Sun?\nWrong: Venus\nRight: Mercury\n"
    "Lesson: The hottest planet is not the nearest, so go by the order of the orbits.\n\n"
    "Question: Who wrote the novel Frankenstein?\nWrong: Bram Stoker\nRight: Mary Shelley\n"
    "Lesson: Do not confuse it with Dracula; its author was a young woman married to a poet.\n\n"
    "Question: {question}\n{context}\nLesson:"
)
_LESSON_TOKENS = 48
_OUTCOMES = ("kept", *REPLAY_CONTROLS, "leaked")
_RETRIES = {"kept": "retry"} | {arm: f"retry_{arm}" for arm in REPLAY_CONTROLS}
_TEXTS = ("right", "wrong", "lesson", *_RETRIES.values())
_FROM_GRADES = r"value|low|high|sample_accuracy|(no_lesson|other_lesson|kept_unleaked)(_low|_high)?"
"""The columns of rates that rest on a step's grades."""


def measure_replay(lens: Lens, study: Study, step: int) -> pd.DataFrame:
    """A row per question. Those with right and wrong samples get a lesson and three retries."""
    questions = list(study.questions)
    sampled = replies(
        lens.runner, study.prompt, questions, study.samples, study.temperature, (study.seed, step, "samples")
    )
    rows = []
    candidates = []
    for question, texts in zip(questions, sampled, strict=True):
        verdicts = [_is_right(study, question, text) for text in texts]
        counts = {"samples": len(texts), "right_samples": verdicts.count(True), "cut_off": verdicts.count(None)}
        rows.append({"id": question.id, **counts})
        if True in verdicts and False in verdicts:
            wrong = next(
                (text for text, right in zip(texts, verdicts, strict=True) if text and right is False), "(none)"
            )
            rows[-1] |= {"right": texts[verdicts.index(True)], "wrong": wrong}
            candidates.append((question, rows[-1]))

    asked = [question for question, _ in candidates]
    pairs = [
        replace(q, context=f"Wrong: {row['wrong']}\nRight: {row['right']}", instruction="") for q, row in candidates
    ]
    lessons = [
        next(iter(texts), "") or ""
        for texts in replies(lens.runner, _lesson_prompt(study.prompt), pairs, keep_unfinished=True)
    ]
    arms: dict[str, Sequence[str | None]] = {
        "kept": lessons,
        "no_lesson": [""] * len(asked),
        "other_lesson": _borrowed(asked, lessons),
    }
    for arm, own in arms.items():
        for (question, row), texts in zip(candidates, _retry(lens, study, step, asked, own), strict=True):
            if texts:
                row |= {arm: _is_right(study, question, texts[0]), _RETRIES[arm]: texts[0] or ""}
    for (question, row), lesson in zip(candidates, lessons, strict=True):
        row |= {"lesson": lesson, "leaked": leaks(lesson, [*question.gold, str(row["right"])])}
    frame = pd.DataFrame(rows, columns=["id", "samples", "right_samples", "cut_off", *_TEXTS, *_OUTCOMES])
    return frame.astype(dict.fromkeys(_TEXTS, "string") | dict.fromkeys(_OUTCOMES, "boolean"))


def leaks(lesson: str, answers: Sequence[str]) -> bool:
    """Whether the lesson names an accepted answer: in whole words, even to deny it, or as the grader would accept."""
    said = _words(lesson)
    return any(_words(a).strip() and _words(a) in said for a in answers) or grade(lesson, answers) is Grade.CORRECT


class ReplaySeries:
    def __init__(self) -> None:
        self._rows: dict[int, pd.DataFrame] = {}

    def add(self, step: int, rows: pd.DataFrame) -> None:
        self._rows[step] = rows

    def tables(self) -> Tables:
        steps = pd.DataFrame([_step_row(step, rows) for step, rows in self._rows.items()])
        examples = concatenate(rows.assign(step=step)[["step", *rows.columns]] for step, rows in self._rows.items())
        counts = {
            f"samples {UNGRADABLE_REPLIES}": examples["cut_off"].sum(),
            f"retries with a lesson {UNGRADABLE_REPLIES}": _ungradable_retries(examples),
            "tries of a question could not be put to the model, and are left out": (examples["samples"] == 0).sum(),
            "lessons made the retry too long or unaskable, and are left out": (
                examples["lesson"].notna() & examples["retry"].isna()
            ).sum(),
            "retries with a lesson are empty, and count as not right": (
                examples["kept"].notna() & (examples["retry"].fillna("") == "")
            ).sum(),
            "lessons are empty, and count as candidates all the same": (examples["lesson"] == "").sum(),
        }
        notes = [f"Over all steps, {count} {what}." for what, count in counts.items() if count]
        for step, rows in self._rows.items():
            reason = _why_a_gap(rows)
            if reason:
                steps.loc[steps["step"] == step, steps.columns.str.fullmatch(_FROM_GRADES)] = float("nan")
                notes.append(f"Step {step} is a gap: {reason} could not be graded.")
        return steps, examples, notes


def _ungradable_retries(rows: pd.DataFrame) -> int:
    return int((rows["retry"].notna() & rows["kept"].isna()).sum())


def _why_a_gap(rows: pd.DataFrame) -> str | None:
    counts = {
        "samples": (int(rows["cut_off"].sum()), int(rows["samples"].sum())),
        "retries": (_ungradable_retries(rows), int(rows["retry"].count())),
    }
    return next(
        (f"{some} of {every} {what}" for what, (some, every) in counts.items() if too_few_graded(some, every)), None
    )


def _step_row(step: int, rows: pd.DataFrame) -> StepRow:
    tried = rows[rows["kept"].notna()]
    outcomes = {name: tried[name] for name in _OUTCOMES} | {"kept_unleaked": tried["kept"][~tried["leaked"]]}
    row = replay_row(step, {name: (int(own.sum()), int(own.count())) for name, own in outcomes.items()})
    samples = int(rows["samples"].sum() - rows["cut_off"].sum())
    return row | {"sample_accuracy": rows["right_samples"].sum() / samples if samples else float("nan")}


def _is_right(study: Study, question: Question, text: str | None) -> bool | None:
    """None for a reply that cannot be graded. An empty one, or a refusal, is not right."""
    verdict = Grade.TRUNCATED if text is None else apply_grader(study.grader, text, question)
    return None if verdict in UNGRADABLE else verdict is Grade.CORRECT


def _lesson_prompt(asking: Prompt) -> Prompt:
    tokens = asking.max_new_tokens if asking.thinking else _LESSON_TOKENS
    return replace(asking, template=_TASK, stop=("\n",), max_new_tokens=tokens)


def _retry(
    lens: Lens, study: Study, step: int, questions: Sequence[Question], lessons: Sequence[str | None]
) -> list[list[str | None]]:
    """Each question's one reply after its lesson, or none where there is no try.

    A question's retries share their random numbers, so that the lessons alone set them apart.
    """

    def ask(asked: Sequence[Question]) -> Iterator[list[str | None]]:
        return iter(replies(lens.runner, study.prompt, asked, 1, study.temperature, (study.seed, step, "retries")))

    # The hint leads the prompt. Beside the question it breaks the examples' pattern, and small models then fail
    # even when it states the answer.
    pairs = list(zip(questions, lessons, strict=True))
    hinted = ask([replace(q, instruction=f"Hint: {lesson}\n\n{q.instruction}") for q, lesson in pairs if lesson])
    plain = ask([question for question, lesson in pairs if lesson == ""])
    return [[] if lesson is None else next(hinted if lesson else plain) for lesson in lessons]


def _borrowed(questions: Sequence[Question], lessons: Sequence[str]) -> list[str | None]:
    """For each question, the lesson of the next one that has another answer, if there is one."""
    golds = [set(map(_words, question.gold)) for question in questions]
    count = len(questions)
    return [
        next((lessons[n % count] for n in range(own + 1, own + count) if not golds[n % count] & golds[own]), None)
        for own in range(count)
    ]


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", fold(text))) + " "
