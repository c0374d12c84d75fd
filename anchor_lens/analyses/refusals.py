"""Accuracy and the I-don't-know rate, by any grouping of the questions. No probe is fitted."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from anchor_lens.core.description import describe_answers
from anchor_lens.core.refusal_rates import Refusals, form_of
from anchor_lens.core.refusals import refusals_of
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers, as_answers
from anchor_lens.data.grading import Grader
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers.cells import CellError, as_number, as_text, decimal_mark
from anchor_lens.data.readers.columns import name_key, short_list
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.model.lens import Lens
from anchor_lens.results.refusals import EVERY_QUESTION, PROMPT_GROUPS
from anchor_lens.results.settings import AUTO, GivenRefusal, MeasureSettings, refusal_pool, resolve_refusal
from anchor_lens.results.tables import Results, tables_of

_Grouping = Callable[[Answer], object]
"""Gives an answer's group, or None."""
By = (
    str
    | Callable[[Question], object]
    | Sequence[str | Callable[[Question], object]]
    | Mapping[str, Any]
    | pd.Series
    | None
)

_BUILT_IN: dict[str, _Grouping] = {
    "popularity": lambda answer: answer.question.popularity,
    "relation": lambda answer: answer.question.relation,
    "subject": lambda answer: answer.question.subject,
    "form": lambda answer: form_of(answer.question),
    "grade": lambda answer: answer.grade.value,
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class RefusalResult(Results):
    """Accuracy and refusals by group. `al.figures.refusals` draws them, and printing gives the findings in words."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `refusals`, which has a row for each group and measure."""
        return self.refusals.copy()


def refusals(
    lens: Lens,
    questions: Iterable[Question | str] | Iterable[Answer],
    *,
    by: By = None,
    prompt: Prompt | str | None = None,
    grader: Grader | str | None = None,
    refusal_prompt: GivenRefusal = AUTO,
    seed: int = 0,
) -> RefusalResult:
    """Measure how often a model is right, and how often it says "I don't know" when it has leave to.

    Each question is asked twice: plainly for the accuracy, and under a refusal prompt for the I-don't-know rate.

    Args:
        lens: The model.
        questions: What to ask, or answers from `lens.answer`, whose questions are then only asked again.
        by: What to group the questions by, or a list of such: `popularity`, `relation`, `subject`, `form` (the
            question word), `grade`, any column of the file that they were loaded from, or a function of a `Question`.
            A dict names such functions, or lists with a value for each question. Numbers are cut into up to five bins.
            By default it is those of `popularity`, `relation` and `form` that vary.
        prompt: How the questions are first asked, as in `lens.answer`.
        grader: How those answers are graded, as in `lens.answer`.
        refusal_prompt: `auto` pools eight prompts, in which each form of question is both answered and refused. Each
            question gets one of them, by its id. You can also give one prompt, or a list of your own to pool.
        seed: Seeds the intervals.

    Returns:
        The tables. `answers` has each question's `grade` and `idk_rate` (0 or 100), `refusals` each group's rates with
        their intervals, and `refusal_gaps` the gaps between right and wrong answers and by popularity.

    Example:
        found = al.analyses.refusals(lens, al.load_questions("geography", limit=400), by=["popularity", "relation"])
        al.figures.refusals(found)
    """
    settings = MeasureSettings(refusal_prompt=resolve_refusal(refusal_prompt), seed=seed)
    pool = refusal_pool(settings.refusal_prompt)
    if not pool:
        raise AnchorLensError("The I-don't-know rate needs a refusal prompt; lens.answer gives the grades alone.")
    if isinstance(questions, str | Question | pd.DataFrame | Mapping):
        raise AnchorLensError("A rate needs a list of questions; al.load_questions reads a file, a name or a table.")
    given: Any = questions if isinstance(questions, Questions | Answers) else list(questions)
    given = [Question(row) if isinstance(row, str) else row for row in given] if isinstance(given, list) else given
    if not all(isinstance(row, Question | Answer) for row in given) or not given:
        raise AnchorLensError("Expected some questions or answers; al.load_questions and lens.answer make them.")
    if len({row.id for row in given}) < len(given):
        raise AnchorLensError("Two questions share an id, so their rows could not be told apart.")
    groupings = _groupings(by, given)  # a misspelt name fails before the model runs

    if isinstance(given[0], Answer):
        if prompt is not None or grader is not None:
            raise AnchorLensError("A prompt and a grader apply to questions, but these are answers already.")
        answers = as_answers(given, lens.name)
    else:
        answers = lens.answer(given, prompt=prompt, grader=grader)
    if not answers:
        raise AnchorLensError(f"None of the questions can be put to {lens.name} with this prompt.")

    groups = {name: pd.Series(list(map(grouping, answers))).infer_objects() for name, grouping in groupings.items()}
    asked_again = Refusals(answers, refusals_of(lens, answers, pool), settings)
    results = describe_answers(answers, asked_again, by=None if by is None else groups)
    further_columns = {name: values for name, values in groups.items() if name not in results.answers}
    results = replace(results, answers=results.answers.assign(**further_columns))
    for note in asked_again.cautions():
        warnings.warn(note, AnchorLensWarning, stacklevel=2)
    return RefusalResult(**tables_of(results))


def _groupings(by: By, rows: Sequence[Question | Answer]) -> dict[str, _Grouping]:
    """Return each way to group the answers, under its name."""
    if by is None:
        return {}
    if isinstance(by, pd.Series):
        by = {str(by.name or "group"): by}
    if isinstance(by, Mapping):
        named = list(by.items())
    else:
        several = [by] if isinstance(by, str) or callable(by) else list(by)
        named = [(each if isinstance(each, str) else getattr(each, "__name__", "group"), each) for each in several]
    groupings = {}
    for name, given in named:
        name = "group" if name == "<lambda>" else str(name)
        if name in groupings or name == EVERY_QUESTION:
            raise AnchorLensError(f"The name {name!r} is taken; give each grouping its own, as by={{name: ...}}.")
        if name != PROMPT_GROUPS:  # which is always shown
            groupings[name] = _grouping(name, given, rows)
    return groupings


def _grouping(name: str, given: Any, rows: Sequence[Question | Answer]) -> _Grouping:
    if callable(given):
        return lambda answer: given(answer.question)
    if isinstance(given, str):
        return _by_column(given, rows)
    if isinstance(given, pd.Series) and not given.index.equals(pd.RangeIndex(len(given))):
        given = {str(label): value for label, value in given.items()}
        if not all(row.id in given for row in rows):
            raise AnchorLensError(
                f"The index of {name} is not the questions' ids; give a list to match it by position."
            )
    if isinstance(given, Mapping):
        given = {str(label): value for label, value in given.items()}
        return lambda answer: given.get(answer.question.id)
    if not isinstance(given, Iterable):
        raise AnchorLensError("Give a list of values under a name, as in by={'level': values}.")
    values = list(given)
    if len(values) != len(rows):
        raise AnchorLensError(f"{name} has {len(values)} values for {len(rows)} questions.")
    by_id = {row.id: value for row, value in zip(rows, values, strict=True)}
    return lambda answer: by_id[answer.id]


def _by_column(name: str, rows: Sequence[Question | Answer]) -> _Grouping:
    """Group by a field of the questions, or by a column of their source, which wins only over `form` and `grade`."""
    columns = rows._columns if isinstance(rows, Questions) else {}
    key = name_key(name)
    if key in ("popularity", "relation", "subject"):
        questions = [row.question if isinstance(row, Answer) else row for row in rows]
        if any(getattr(question, key) is not None for question in questions):
            return _BUILT_IN[key]
    matching = [cells for column, cells in columns.items() if name_key(column) == key]
    if matching:
        values = _cell_values(columns.get(name, matching[0]))
        return lambda answer: values.get(answer.question.id)
    if key in ("form", "grade"):
        return _BUILT_IN[key]
    if isinstance(rows[0], Answer):
        raise AnchorLensError(f"Answers have no {name}; for a column of their file, pass the questions in their place.")
    known = short_list(list(dict.fromkeys(["form", "grade", *columns])))
    raise AnchorLensError(
        f"These questions have no {name}. Choose from {known}, or give the values as by={{{name!r}: values}}."
    )


def _cell_values(cells: Mapping[str, object]) -> Mapping[str, object]:
    """Read a column as numbers if all its cells are, or else as texts, whose case and spacing make no difference."""
    texts = {question_id: as_text(cell) for question_id, cell in cells.items()}
    try:
        mark = decimal_mark(cells.values())
        return {question_id: as_number(cell, mark) for question_id, cell in cells.items()}
    except CellError:
        spellings: dict[str, str] = {}
        return {
            question_id: text and spellings.setdefault(" ".join(text.casefold().split()), text)
            for question_id, text in texts.items()
        }
