"""`Answers`: one model's answers to a set of questions, and how they are split, regraded, saved and loaded."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import overload

import pandas as pd

from anchor_lens.data.answer import Answer, Segment, chosen_letter, gold_letter, highlights, marked_html, question_start
from anchor_lens.data.answer_files import read_rows, write_rows
from anchor_lens.data.batch_grading import with_batch_verdicts
from anchor_lens.data.grading import UNFINISHED, Grader
from anchor_lens.data.methods import Methods
from anchor_lens.data.segments import Splitter, split_answers
from anchor_lens.data.splitting import SENTENCES
from anchor_lens.data.verdicts import graded, grader_for, resolve_grader, with_grader_recorded
from anchor_lens.display import ROWS_SHOWN, html_table, html_text
from anchor_lens.errors import AnchorLensError
from anchor_lens.rules import RULES_OF_RELEASE, differing
from anchor_lens.store import read_versioned
from anchor_lens.written import damage, recover, replacing

FORMAT_VERSION = 2
SEGMENT_COLUMNS = ("reply_id", "position", "start", "end")
_DESCRIPTION = "answers.json"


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
        counts = Counter(answer.grade for answer in self)
        grades = "".join(f", {count} {grade}" for grade, count in counts.items())
        noun = "segments" if self.rows and isinstance(self.rows[0], Segment) else "answers"
        return f"<{len(self)} {noun} by {self.model} on {self.dataset}{grades}, {len(self.excluded)} left out>"

    def _repr_html_(self) -> str:
        rows = []
        for answer in self.rows[:ROWS_SHOWN]:
            transcript = marked_html(answer, answer.tokens, answer.text, question_start(answer))
            gold = html_text(" | ".join(answer.question.gold[:3]))
            rows.append([transcript, gold, answer.grade.value])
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
            for name, positions in spans.items():
                if not positions:
                    return f"no {name}: {positions.reason}"
            return None

        return self.without(first_missing)

    def segments(self, by: Splitter = SENTENCES, *, grader: Grader | str | None = None) -> "Answers":
        """Split long replies into parts, and grade each. Every analysis takes these rows as it takes whole answers.

        A segment is wrong if it overlaps one of its question's `wrong_spans`, and right if those miss it. Without them
        the grader decides. By default an item is right if it is one of the gold answers. A sentence that names no gold
        answer may still be true, so the built-in graders leave it `ungraded`.

        Args:
            by: `sentences`, `items`, or a function from an `Answer` to (start, end) ranges of its `text`.
            grader: As for `regrade`; by default `lexical`. Your own is also called where there is no gold answer.

        Returns:
            A `Segment` for each part. In `excluded` are repeated items, items that only repeat the question's subject,
            a last part that the token limit cut off, the last part of a stopped reply, and replies without any part.

        Example:
            items = lens.answer(al.load_questions("geography-lists", limit=100), prompt="list").segments("items")
        """
        judge = grader_for([answer.question for answer in self], grader)
        rows, excluded = split_answers(self.rows, by, judge)
        return replace(self, rows=rows, excluded={**self.excluded, **excluded})

    def regrade(self, grader: Grader | str) -> "Answers":
        """Grade the same answers again, without the model. One that is `truncated` or `stopped` stays so.

        A question's own `correct` and `wrong_spans` stand, whatever the grader.

        Args:
            grader: `lexical`, `exact`, `substring`, a function of the answer, the gold answers and the question, or
                what `al.batch_grader` made.

        Returns:
            The answers with their new grades.
        """
        judge = resolve_grader(grader)

        def regraded(answer: Answer) -> Answer:
            if answer.grade in UNFINISHED:
                return with_grader_recorded(answer, judge)
            return graded(answer, judge)

        return replace(self, rows=tuple(with_batch_verdicts(map(regraded, self), judge)))

    @property
    def methods(self) -> dict[str, object]:
        """How these answers were made: their `prompt`, extractors and `grader`, and the version of each rule.

        It has only what all the answers share, and what their files record.
        """
        descriptions = [methods.described() for methods in distinct_methods(self)]
        if not descriptions:
            return {}
        first, *others = descriptions
        return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}

    def to_frame(self) -> pd.DataFrame:
        """Returns a table with a row for each answer, which gives the reason for any missing exact span."""
        # A gold list can be long, so the segments of a reply share theirs.
        golds = {id(answer.question.gold): answer.question.gold for answer in self}
        gold_lists = {key: list(gold) for key, gold in golds.items()}
        columns: dict[str, Callable[[Answer], object]] = {
            "model": lambda _: self.model,
            "dataset": lambda _: self.dataset,
            "id": lambda answer: answer.id,
            "question": lambda answer: answer.question.text,
            "gold": lambda answer: gold_lists[id(answer.question.gold)],
            "subject": lambda answer: answer.question.subject,
            "relation": lambda answer: answer.question.relation,
            "popularity": lambda answer: answer.question.popularity,
            "text": lambda answer: answer.text,
            "grade": lambda answer: answer.grade.value,
            "restates_subject": lambda answer: answer.restates_subject,
            "exact_question_missing": lambda answer: answer.spans["exact_question"].reason,
            "exact_answer_missing": lambda answer: answer.spans["exact_answer"].reason,
            "transcript": lambda answer: "".join(answer.tokens),
            "highlights": lambda answer: highlights(answer, answer.tokens),
        }
        if any(isinstance(answer, Segment) for answer in self):
            for name in SEGMENT_COLUMNS:
                columns[name] = partial(_field_of_segment, name)
        if any(answer.question.context_answer for answer in self):
            columns["context_answer"] = lambda answer: answer.question.context_answer
        if any(answer.question.writer for answer in self):
            columns["writer"] = lambda answer: answer.question.writer
        if any(answer.question.choices for answer in self):
            columns["choices"] = lambda answer: list(answer.question.choices)
            columns["gold_letter"] = lambda answer: gold_letter(answer.question)
            columns["chosen_letter"] = lambda answer: chosen_letter(answer.text, answer.question)
        if any(answer.graded_text or answer.cut_off for answer in self):
            columns["cut_off"] = lambda answer: answer.cut_off
        if any(answer.graded_text for answer in self):
            columns["graded_text"] = lambda answer: answer.graded_text
            columns["reply_grade"] = lambda answer: answer.reply_grade.value if answer.reply_grade else None
        frame = pd.DataFrame({name: [cell_of(answer) for answer in self] for name, cell_of in columns.items()})
        return frame.astype({"popularity": float})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Store the answers with their token ids and spans, so that they need not be generated again.

        Args:
            folder: A new folder, or one that holds saved answers, which are replaced.
        """
        with replacing(Path(folder), _DESCRIPTION, "saved answers") as draft:
            about = {
                "format_version": FORMAT_VERSION,
                "model": self.model,
                "dataset": self.dataset,
                "notes": self.notes,
            }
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
        damaged_file = damage(folder)
        if damaged_file:
            raise AnchorLensError(f"{folder / damaged_file} is damaged or was edited.")
        answers = read_answers(folder, about["model"], about["dataset"], Methods.under(RULES_OF_RELEASE["0.2.0"]))
        return replace(answers, notes=tuple(about.get("notes", ())))


def _field_of_segment(name: str, answer: Answer) -> object:
    return getattr(answer, name, None)


def distinct_methods(answers: Iterable[Answer]) -> list[Methods]:
    distinct: list[Methods] = []
    for answer in answers:
        if answer._methods and answer._methods not in distinct:
            distinct.append(answer._methods)
    return distinct


def refuse_mixed_rules(answers: Iterable[Answer]) -> None:
    """Raise if the answers were made under different versions of the rules.

    Two versions may give the same text different spans, and that difference could be mistaken for a finding.
    """
    versions = [Methods(methods.rules).described() for methods in distinct_methods(answers)]
    for other in versions[1:]:
        if differing(versions[0], other):
            raise AnchorLensError(
                f"These answers come from two versions of anchor-lens, one of which differs in its "
                f"{differing(versions[0], other)}; answer the older questions again, or analyse each part alone."
            )


def as_answers(answers: Iterable[Answer], model: str) -> Answers:
    """Return the answers as an `Answers` that carries this model's name."""
    if isinstance(answers, Answers):
        return replace(answers, model=model)
    rows = tuple(answers)
    if not all(isinstance(row, Answer) for row in rows):
        raise AnchorLensError("Expected answers, which `lens.answer(questions)` makes from questions.")
    return Answers(rows, model)


def write_answers(answers: Answers, folder: Path) -> None:
    write_rows(answers.rows, answers.excluded, folder)


def read_answers(folder: Path, model: str, dataset: str, earlier_methods: Methods) -> Answers:
    """Read what `write_answers` wrote. Answers in an old file, which records no methods, get `earlier_methods`."""
    rows, excluded = read_rows(folder, earlier_methods)
    return Answers(rows, model, dataset, excluded)
