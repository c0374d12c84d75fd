"""An answer, and a set of them that remembers what it left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import overload

import pandas as pd

from anchor_lens.data.grades import Grade, Grader
from anchor_lens.data.grading import GRADERS
from anchor_lens.data.marking import highlights, marked_html
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.display import ROWS_SHOWN, html_table, html_text
from anchor_lens.errors import AnchorLensError


@dataclass(frozen=True)
class Answer(Example):
    """A graded answer. `ids` holds the prompt and the answer, without the token that ended it."""

    text: str
    grade: Grade
    logprobs: tuple[float, ...] = field(default=(), repr=False)
    """The log-probability of each token after the prompt."""
    logits: tuple[float, ...] = field(default=(), repr=False)
    """The logit of each token after the prompt."""
    tokens: tuple[str, ...] = field(default=(), repr=False)
    """The text of each id. A character that takes several ids goes with the first."""
    restates_subject: bool = False
    """Whether the subject recurs before the exact answer ends, and so gets past a knockout."""

    def _repr_html_(self) -> str:
        return f"<pre>{marked_html(self, self.tokens, self.text)}</pre><p>Graded {self.grade}.</p>"


def resolve_grader(grader: Grader | str) -> Grader:
    if not isinstance(grader, str):
        return grader
    if grader not in GRADERS:
        raise AnchorLensError(f"Unknown grader {grader!r}; choose from {', '.join(GRADERS)}.")
    return GRADERS[grader]


def apply_grader(grader: Grader, text: str, question: Question) -> Grade:
    """Call a built-in or a user's grader, and insist on a verdict that means something."""
    if not question.gold:
        raise AnchorLensError(f"Question {question.id!r} has no gold answer to grade against.")
    verdict: object = grader(text, question.gold, question.text)
    if isinstance(verdict, str) and verdict in set(Grade):
        return Grade(verdict)
    if verdict in (True, False):
        return Grade.CORRECT if verdict else Grade.INCORRECT
    raise AnchorLensError(
        f"The grader returned {verdict!r} for question {question.id!r}, but must return a Grade or a bool."
    )


@dataclass(frozen=True, repr=False)
class Answers(Sequence[Answer]):
    """One model's answers to one set of questions."""

    rows: tuple[Answer, ...]
    model: str = "model"
    dataset: str = "questions"
    excluded: Mapping[str, str] = field(default_factory=dict)
    """Why each question that is not here was left out, by its id."""

    @overload
    def __getitem__(self, index: int) -> Answer: ...
    @overload
    def __getitem__(self, index: slice) -> "Answers": ...
    def __getitem__(self, index: int | slice) -> "Answer | Answers":
        return replace(self, rows=self.rows[index]) if isinstance(index, slice) else self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        grades = "".join(f", {count} {grade}" for grade, count in Counter(a.grade for a in self).items())
        return f"<{len(self)} answers by {self.model} on {self.dataset}{grades}, {len(self.excluded)} left out>"

    def _repr_html_(self) -> str:
        rows = (
            [
                marked_html(a, a.tokens, a.text, min(a.spans["question"], default=0)),
                html_text(" | ".join(a.question.gold[:3])),
                a.grade.value,
            ]
            for a in self.rows[:ROWS_SHOWN]
        )
        return html_table(repr(self)[1:-1], ["Question and answer, with the exact spans", "Gold", "Grade"], rows)

    def without(self, objection: Callable[[Answer], str | None]) -> "Answers":
        """Leave out each answer for which `objection` gives a reason, and record that reason."""
        judged = [(answer, objection(answer)) for answer in self]
        return replace(
            self,
            rows=tuple(answer for answer, reason in judged if not reason),
            excluded={**self.excluded, **{answer.question.id: reason for answer, reason in judged if reason}},
        )

    def with_span(self, *names: str) -> "Answers":
        """The answers in which all these spans were found. The others are recorded in `excluded`."""

        def first_missing(answer: Answer) -> str | None:
            spans = {name: answer.named_span(name) for name in names}
            return next((f"no {name}: {at.reason}" for name, at in spans.items() if not at), None)

        return self.without(first_missing)

    def regrade(self, grader: Grader | str) -> "Answers":
        """The same answers under another grader. A truncated answer stays ungraded."""
        judge = resolve_grader(grader)
        regraded = (
            a if a.grade is Grade.TRUNCATED else replace(a, grade=apply_grader(judge, a.text, a.question)) for a in self
        )
        return replace(self, rows=tuple(regraded))

    def to_frame(self) -> pd.DataFrame:
        """A row per answer, with the reason for any missing exact span."""
        columns: dict[str, Callable[[Answer], object]] = {
            "model": lambda _: self.model,
            "dataset": lambda _: self.dataset,
            "id": lambda a: a.question.id,
            "question": lambda a: a.question.text,
            "gold": lambda a: list(a.question.gold),
            "subject": lambda a: a.question.subject,
            "relation": lambda a: a.question.relation,
            "popularity": lambda a: a.question.popularity,
            "text": lambda a: a.text,
            "grade": lambda a: a.grade.value,
            "restates_subject": lambda a: a.restates_subject,
            "exact_question_missing": lambda a: a.spans["exact_question"].reason,
            "exact_answer_missing": lambda a: a.spans["exact_answer"].reason,
            "transcript": lambda a: "".join(a.tokens),
            "highlights": lambda a: highlights(a, a.tokens),
        }
        frame = pd.DataFrame({name: [value(a) for a in self] for name, value in columns.items()})
        return frame.astype({"popularity": float})


def as_answers(answers: Iterable[Answer], model: str) -> Answers:
    return replace(answers, model=model) if isinstance(answers, Answers) else Answers(tuple(answers), model)
