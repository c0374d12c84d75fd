"""An answer, and a set of them that remembers what it left out."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, overload

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from anchor_lens.data.cut_off import finished_part
from anchor_lens.data.grading import GRADERS, Grade, Grader, chosen_option, is_refusal
from anchor_lens.data.language import refuse_other_languages
from anchor_lens.data.methods import Methods, methods_from_json
from anchor_lens.data.options import letter
from anchor_lens.data.questions import Question, question_record
from anchor_lens.data.spans import Example, spans_from_json, spans_to_json
from anchor_lens.display import ROWS_SHOWN, consecutive, html_table, html_text
from anchor_lens.errors import AnchorLensError
from anchor_lens.rules import RULES_OF_RELEASE, differing
from anchor_lens.store import read_versioned
from anchor_lens.written import damage, recover, replacing

FORMAT_VERSION = 2
ANSWERS_FILE = "examples.parquet"
_DESCRIPTION = "answers.json"
_COLOURS = {"exact_question": "#cfe6f7", "exact_answer": "#ffe0b0"}
_HIGHLIGHTED = ("question", "exact_question", "random_0", "exact_answer")


@dataclass(frozen=True)
class Answer(Example):
    """One answer to a `question`: its `text`, its `grade`, and the tokens that the model saw and wrote.

    `ids` holds the prompt and the answer, without the token that ended it. `spans` gives the positions in `ids`
    of each named part, such as `exact_answer`. `Lens.answer` and `Lens.encode` make these.
    """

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
    graded_text: str | None = field(default=None, repr=False)
    """The exact answer's words, under a prompt that grades those alone."""
    reply_grade: Grade | None = field(default=None, repr=False)
    """Under such a prompt, the grade that the whole reply would get."""
    cut_off: bool = field(default=False, repr=False)
    """Whether the token limit ended the reply."""
    _methods: Methods | None = field(default=None, repr=False, compare=False)
    """None for a text from `Lens.encode`, whose spans are the user's."""

    def _repr_html_(self) -> str:
        return f"<pre>{marked_html(self, self.tokens, self.text)}</pre><p>Graded {self.grade}.</p>"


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
    """The grader that was named, or else the default, once it is clear that these questions can be graded so."""
    refuse_verdicts_without_answers(questions)
    if grader is None:
        refuse_other_languages(questions)
    return resolve_grader("lexical" if grader is None else grader)


def refuse_verdicts_without_answers(questions: Sequence[Question]) -> None:
    judged = [question for question in questions if question.correct is not None and question.prediction is None]
    if judged:
        raise AnchorLensError(
            f"{len(judged)} questions, such as {judged[0].text[:60]!r}, have a verdict in `correct` but not the "
            "`prediction` that was judged; give that too, or leave the verdict out."
        )


def apply_grader(grader: Grader, text: str, question: Question) -> Grade:
    """Call a built-in or a user's grader, and insist on a verdict that means something."""
    if not text.strip():
        return Grade.EMPTY
    if question.correct is not None and question.prediction is not None:
        return Grade.CORRECT if question.correct else Grade.INCORRECT
    if not question.gold:
        return Grade.ABSTAINED if is_refusal(text) else Grade.UNGRADED
    if question.choices and getattr(grader, "__module__", "").startswith("anchor_lens."):
        chosen = chosen_option(text, question.choices)
        if grader is GRADERS["lexical"]:
            if chosen is None:
                return Grade.ABSTAINED if is_refusal(text) else Grade.INCORRECT
            return Grade.CORRECT if question.choices[chosen[0]] in question.gold else Grade.INCORRECT
        if chosen:  # our other graders compare texts, so they are shown the option for its letter
            text = text[: chosen[1][0]] + question.choices[chosen[0]] + text[chosen[1][1] :]
    verdict: object = grader(text, question.gold, question.text)
    if isinstance(verdict, str) and verdict in set(Grade):
        return Grade(verdict)
    if verdict in (True, False):
        return Grade.CORRECT if verdict else Grade.INCORRECT
    raise AnchorLensError(
        f"The grader returned {verdict!r} for question {question.id!r}, but must return a Grade or a bool."
    )


def graded(answer: Answer, grader: Grader) -> Answer:
    """Of a reply that was cut off, the finished part is graded.

    A refusal is one whatever it mentions, so only a reply that answers is graded by its span.
    """
    answer = replace(answer, _methods=answer._methods and answer._methods.graded_by(grader))
    text = finished_part(answer.question, answer.text) if answer.cut_off else answer.text
    if answer.cut_off and not text:
        return replace(answer, grade=Grade.TRUNCATED, reply_grade=None)
    whole = apply_grader(grader, text, answer.question)
    if answer.graded_text is None or whole not in (Grade.CORRECT, Grade.INCORRECT):
        return replace(answer, grade=whole, reply_grade=None)
    return replace(answer, grade=apply_grader(grader, answer.graded_text, answer.question), reply_grade=whole)


def gold_letter(question: Question) -> str | None:
    """The letter of the right option, or of the first if several are right."""
    return letter(question.choices.index(question.gold[0])) if question.choices and question.gold else None


def chosen_letter(text: str, question: Question) -> str | None:
    chosen = chosen_option(text, question.choices) if question.choices else None
    return letter(chosen[0]) if chosen else None


@dataclass(frozen=True, repr=False)
class Answers(Sequence[Answer]):
    """One model's answers to one set of questions, as a sequence of `Answer`s.

    Args:
        rows: The answers.
        model: What results call the model.
        dataset: What results call the questions.
        excluded: For each question or answer that was left out, by its id, the reason.
        notes: What a reader of results should know about the questions and how they were asked, a sentence each.
    """

    rows: tuple[Answer, ...]
    model: str = "model"
    dataset: str = "questions"
    excluded: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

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
                marked_html(a, a.tokens, a.text, _question_start(a)),
                html_text(" | ".join(a.question.gold[:3])),
                a.grade.value,
            ]
            for a in self.rows[:ROWS_SHOWN]
        )
        return html_table(repr(self)[1:-1], ["Question and answer, with the exact spans", "Gold", "Grade"], rows)

    def without(self, objection: Callable[[Answer], str | None]) -> "Answers":
        """Leave some answers out, and record why in `excluded`.

        Args:
            objection: From an answer to the reason for leaving it out, or to None to keep it.

        Returns:
            The answers that are kept.
        """
        judged = [(answer, objection(answer)) for answer in self]
        return replace(
            self,
            rows=tuple(answer for answer, reason in judged if not reason),
            excluded={**self.excluded, **{answer.id: reason for answer, reason in judged if reason}},
        )

    def with_span(self, *names: str) -> "Answers":
        """Keep the answers in which some spans were found. The others are recorded in `excluded`.

        Args:
            names: The spans, such as "exact_question".

        Returns:
            The answers that have them all.
        """

        def first_missing(answer: Answer) -> str | None:
            spans = {name: answer.named_span(name) for name in names}
            return next((f"no {name}: {at.reason}" for name, at in spans.items() if not at), None)

        return self.without(first_missing)

    def regrade(self, grader: Grader | str) -> "Answers":
        """Grade the same answers again, without the model. One that is `truncated` stays so.

        A question's own `correct` stands, whatever the grader.

        Args:
            grader: `lexical`, `exact`, `substring`, or a function of the answer, the gold answers and the question.

        Returns:
            The answers with their new grades.
        """
        judge = resolve_grader(grader)

        def regraded(answer: Answer) -> Answer:
            if answer.grade is not Grade.TRUNCATED:
                return graded(answer, judge)
            return replace(answer, _methods=answer._methods and answer._methods.graded_by(judge))

        return replace(self, rows=tuple(map(regraded, self)))

    @property
    def methods(self) -> dict[str, object]:
        """How these answers were made: their `prompt`, extractors and `grader`, and the version of each rule.

        It has only what all the answers share, and what their files record.
        """
        first, *others = [methods.described() for methods in distinct_methods(self)] or [{}]
        return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}

    def to_frame(self) -> pd.DataFrame:
        """Returns a table with a row for each answer, which gives the reason for any missing exact span."""
        columns: dict[str, Callable[[Answer], object]] = {
            "model": lambda _: self.model,
            "dataset": lambda _: self.dataset,
            "id": lambda a: a.id,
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
        if any(a.question.choices for a in self):
            columns["choices"] = lambda a: list(a.question.choices)
            columns["gold_letter"] = lambda a: gold_letter(a.question)
            columns["chosen_letter"] = lambda a: chosen_letter(a.text, a.question)
        if any(a.graded_text or a.cut_off for a in self):
            columns["cut_off"] = lambda a: a.cut_off
        if any(a.graded_text for a in self):
            columns["graded_text"] = lambda a: a.graded_text
            columns["reply_grade"] = lambda a: a.reply_grade and a.reply_grade.value
        frame = pd.DataFrame({name: [value(a) for a in self] for name, value in columns.items()})
        return frame.astype({"popularity": float})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Store the answers with their token ids and spans, so that they need not be generated again.

        Args:
            folder: A new folder, or one that holds saved answers, which are replaced.
        """
        with replacing(Path(folder), _DESCRIPTION, "saved answers") as draft:
            about = {"format_version": FORMAT_VERSION, "model": self.model, "dataset": self.dataset}
            about["notes"] = self.notes
            (draft / _DESCRIPTION).write_text(json.dumps(about, indent=1))
            write_answers(self, draft)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Answers":
        """Open answers that `save` stored. No model is needed.

        Args:
            folder: The folder that was given to `save`.

        Returns:
            The answers as they were.
        """
        folder = Path(folder).expanduser()
        recover(folder)
        about = read_versioned(folder / _DESCRIPTION, FORMAT_VERSION, "saved answers'")
        broken = damage(folder)
        if broken:
            raise AnchorLensError(f"{folder / broken} is damaged or was edited.")
        answers = read_answers(folder, about["model"], about["dataset"], Methods.under(RULES_OF_RELEASE["0.2.0"]))
        return replace(answers, notes=tuple(about.get("notes", ())))


def distinct_methods(answers: Iterable[Answer]) -> list[Methods]:
    distinct: list[Methods] = []
    for answer in answers:
        if answer._methods and answer._methods not in distinct:
            distinct.append(answer._methods)
    return distinct


def refuse_mixed_rules(answers: Iterable[Answer]) -> None:
    """Answers from two releases may have other spans for the same text, which would pass for a finding."""
    versions = [Methods(methods.rules).described() for methods in distinct_methods(answers)]
    for other in versions[1:]:
        if other != versions[0]:
            raise AnchorLensError(
                f"These answers come from two versions of anchor-lens, one of which differs in its "
                f"{differing(versions[0], other)}; answer the older questions again, or analyse each part alone."
            )


def as_answers(answers: Iterable[Answer], model: str) -> Answers:
    if isinstance(answers, Answers):
        return replace(answers, model=model)
    rows = tuple(answers)
    if not all(isinstance(row, Answer) for row in rows):
        raise AnchorLensError("Expected answers, which `lens.answer(questions)` makes from questions.")
    return Answers(rows, model)


def write_answers(answers: Answers, folder: Path) -> None:
    rows = []
    for answer in answers:
        row = dict(vars(answer))
        del row["_question_id"]
        methods = row.pop("_methods")
        row["methods"] = methods and methods.to_json()
        row["question"] = json.dumps(question_record(answer.question))
        row["spans"] = json.dumps(spans_to_json(answer.spans))
        rows.append(row)
    table = pa.Table.from_pylist(rows, metadata={"excluded": json.dumps(answers.excluded)})
    pq.write_table(table, folder / ANSWERS_FILE)


def read_answers(folder: Path, model: str, dataset: str, earlier_methods: Methods) -> Answers:
    """`earlier_methods` is for a file from before answers recorded their own."""

    def answer(row: dict[str, Any]) -> Answer:
        if "methods" in row:
            stored = row.pop("methods")
            row["_methods"] = stored and methods_from_json(stored)
        else:
            row["_methods"] = earlier_methods
        row |= {name: tuple(row[name]) for name in ("ids", "logprobs", "logits", "tokens")}
        row |= {"question": Question(**json.loads(row["question"])), "spans": spans_from_json(json.loads(row["spans"]))}
        row |= {name: Grade(row[name]) for name in ("grade", "reply_grade") if row.get(name)}
        return Answer(**row)

    table = pq.read_table(folder / ANSWERS_FILE)
    excluded = json.loads(table.schema.metadata[b"excluded"])
    return Answers(tuple(map(answer, table.to_pylist())), model, dataset, excluded)


def _question_start(answer: Answer) -> int:
    """A question that opens its prompt has a first token that is in no span."""
    start = min(answer.spans["question"], default=0)
    return start if start > 1 else 0


def marked_html(example: Example, tokens: Sequence[str], reply: str, start: int = 0) -> str:
    """The tokens from a position on, with the exact spans coloured. An edited answer has none, and is shown plain."""
    colours = {at: colour for name, colour in _COLOURS.items() for at in example.spans[name]}
    runs = groupby(range(start, len(tokens)), colours.get)
    marked = "".join(html_text("".join(tokens[at] for at in run), colour) for colour, run in runs)
    return marked or html_text(f"{example.question.text}\n{reply}")


def highlights(example: Example, tokens: Sequence[str]) -> str:
    """As JSON, the ranges of characters that some spans cover in the joined tokens, less a leading space."""
    edges = [0, *accumulate(map(len, tokens))]

    def covered(run: list[int]) -> list[int]:
        return [edges[run[0] + 1] - len(tokens[run[0]].lstrip()), edges[run[-1] + 1]]

    return json.dumps({n: list(map(covered, consecutive(example.spans.get(n, ())))) for n in _HIGHLIGHTED if tokens})
