"""`Answer` and `Answers`: how they are graded, shown, saved and loaded."""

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
    if not text.strip():
        return Grade.EMPTY
    if question.correct is not None and question.prediction is not None:
        return Grade.CORRECT if question.correct else Grade.INCORRECT
    if not question.gold:
        return Grade.ABSTAINED if is_refusal(text) else Grade.UNGRADED
    is_built_in = getattr(grader, "__module__", "").startswith("anchor_lens.")
    if question.choices and is_built_in:
        if grader is GRADERS["lexical"]:
            return _grade_chosen_option(text, question)
        # The other built-in graders compare texts, so a letter alone would never match the gold answer.
        text = _spell_out_chosen_option(text, question.choices)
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


def graded(answer: Answer, grader: Grader) -> Answer:
    """Return a copy of the answer with its grade. Of a reply that was cut off, only the finished part is graded.

    An answer that has a `graded_text` is graded by that text, unless the whole reply is neither correct nor incorrect.
    So a refusal stays a refusal, whatever names it mentions.
    """
    answer = _with_grader_recorded(answer, grader)
    text = finished_part(answer.question, answer.text) if answer.cut_off else answer.text
    if answer.cut_off and not text:
        return replace(answer, grade=Grade.TRUNCATED, reply_grade=None)
    reply_grade = apply_grader(grader, text, answer.question)
    if answer.graded_text is None or reply_grade not in (Grade.CORRECT, Grade.INCORRECT):
        return replace(answer, grade=reply_grade, reply_grade=None)
    span_grade = apply_grader(grader, answer.graded_text, answer.question)
    return replace(answer, grade=span_grade, reply_grade=reply_grade)


def _with_grader_recorded(answer: Answer, grader: Grader) -> Answer:
    methods = answer._methods.graded_by(grader) if answer._methods else None
    return replace(answer, _methods=methods)


def gold_letter(question: Question) -> str | None:
    """The letter of the right option, or of the first if several are right."""
    if not question.choices or not question.gold:
        return None
    return letter(question.choices.index(question.gold[0]))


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
        counts = Counter(answer.grade for answer in self)
        grades = "".join(f", {count} {grade}" for grade, count in counts.items())
        return f"<{len(self)} answers by {self.model} on {self.dataset}{grades}, {len(self.excluded)} left out>"

    def _repr_html_(self) -> str:
        rows = []
        for answer in self.rows[:ROWS_SHOWN]:
            transcript = marked_html(answer, answer.tokens, answer.text, _question_start(answer))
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
            if answer.grade is Grade.TRUNCATED:
                return _with_grader_recorded(answer, judge)
            return graded(answer, judge)

        return replace(self, rows=tuple(map(regraded, self)))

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
        columns: dict[str, Callable[[Answer], object]] = {
            "model": lambda _: self.model,
            "dataset": lambda _: self.dataset,
            "id": lambda answer: answer.id,
            "question": lambda answer: answer.question.text,
            "gold": lambda answer: list(answer.question.gold),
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
        if other != versions[0]:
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
    rows = []
    for answer in answers:
        row = dict(vars(answer))
        del row["_question_id"]
        methods = row.pop("_methods")
        row["methods"] = methods.to_json() if methods else None
        row["question"] = json.dumps(question_record(answer.question))
        row["spans"] = json.dumps(spans_to_json(answer.spans))
        rows.append(row)
    table = pa.Table.from_pylist(rows, metadata={"excluded": json.dumps(answers.excluded)})
    pq.write_table(table, folder / ANSWERS_FILE)


def read_answers(folder: Path, model: str, dataset: str, earlier_methods: Methods) -> Answers:
    """Read what `write_answers` wrote. Answers in an old file, which records no methods, get `earlier_methods`."""
    table = pq.read_table(folder / ANSWERS_FILE)
    excluded = json.loads(table.schema.metadata[b"excluded"])
    rows = tuple(_answer_from_row(row, earlier_methods) for row in table.to_pylist())
    return Answers(rows, model, dataset, excluded)


def _answer_from_row(row: dict[str, Any], earlier_methods: Methods) -> Answer:
    if "methods" in row:
        stored_methods = row.pop("methods")
        row["_methods"] = methods_from_json(stored_methods) if stored_methods else None
    else:
        row["_methods"] = earlier_methods
    for name in ("ids", "logprobs", "logits", "tokens"):
        row[name] = tuple(row[name])
    row["question"] = Question(**json.loads(row["question"]))
    row["spans"] = spans_from_json(json.loads(row["spans"]))
    for name in ("grade", "reply_grade"):
        if row.get(name):
            row[name] = Grade(row[name])
    return Answer(**row)


def _question_start(answer: Answer) -> int:
    """Return the position of the question's first token.

    No span holds position 0, so a question span that starts at 1 is taken to start at 0.
    """
    start = min(answer.spans["question"], default=0)
    return start if start > 1 else 0


def marked_html(example: Example, tokens: Sequence[str], reply: str, start: int = 0) -> str:
    """Return the tokens from `start` on as HTML, with the exact spans coloured.

    An edited answer has no token texts, so its question and reply are shown without colour.
    """
    colours = {position: colour for name, colour in _COLOURS.items() for position in example.spans[name]}
    marked = ""
    for colour, positions in groupby(range(start, len(tokens)), colours.get):
        marked += html_text("".join(tokens[position] for position in positions), colour)
    return marked or html_text(f"{example.question.text}\n{reply}")


def highlights(example: Example, tokens: Sequence[str]) -> str:
    """Return, as JSON, the ranges of characters that each highlighted span covers in the joined tokens."""
    if not tokens:
        return "{}"
    token_ends = list(accumulate(map(len, tokens)))

    def character_range(run: list[int]) -> list[int]:
        first = run[0]
        start = token_ends[first] - len(tokens[first].lstrip())  # a token's leading space is not highlighted
        return [start, token_ends[run[-1]]]

    ranges = {}
    for name in _HIGHLIGHTED:
        runs = consecutive(example.spans.get(name, ()))
        ranges[name] = [character_range(run) for run in runs]
    return json.dumps(ranges)
