"""What a detector is given to score: texts, questions, answers, a table or a file."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.answers import Answers
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question, Questions, in_distinct_rounds
from anchor_lens.data.readers import load_questions
from anchor_lens.data.readers.decoding import decode
from anchor_lens.data.readers.question_sources import FILE_SUFFIXES
from anchor_lens.data.splitting import ITEMS, SENTENCES
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.model.lens import Lens

ToScore = str | Question | Answer | Path | Iterable[object]


def listed(source: Any, columns: Mapping[str, str] | None) -> list[str | Question | Answer]:
    if isinstance(source, str) and Path(source).suffix.lower() in FILE_SUFFIXES and " " not in Path(source).name:
        raise AnchorLensError(f"{source!r} would be asked as a question; to read a file, pass a Path.")
    if isinstance(source, str | Question | Answer):
        return [source]
    if not isinstance(source, Path | pd.DataFrame | Mapping):
        source = list(source)
        if not (source and isinstance(source[0], Mapping)):
            return list(source)
    questions = questions_to_score(source, columns)
    for note in questions._all_notes():
        warnings.warn(note, AnchorLensWarning, stacklevel=3)
    return list(questions)


def questions_to_score(
    source: object, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Questions:
    """Any table of questions, with or without gold answers, or a .txt file with one on each line."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".txt" and not columns:
        text = decode(Path(source).expanduser().read_bytes(), str(source), encoding)
        source = [{"id": number, "question": line} for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    return load_questions(source, columns={**(columns or {}), "gold": ""}, encoding=encoding)


def without_labels(question: Question) -> Question:
    return replace(question, gold=(), correct=None, wrong_spans=None)


def as_question(item: object) -> Question:
    if isinstance(item, Answer):
        return item.question
    question = Question(item) if isinstance(item, str) else item
    if not isinstance(question, Question) or not question.text.strip():
        raise AnchorLensError(f"Expected a question, but got {item!r}.")
    return question


def answered(
    lens: Lens, given: Sequence[str | Question | Answer], prompt: Prompt, extractors: Extractors | None = None
) -> Answers:
    """Answer the questions among the given rows, in their places. No label or gold answer is kept."""
    by_row = {row: item for row, item in enumerate(given) if isinstance(item, Answer)}
    by_row = {row: replace(answer, question=without_labels(answer.question)) for row, answer in by_row.items()}
    rows = [row for row in range(len(given)) if row not in by_row]
    questions = [without_labels(as_question(given[row])) for row in rows]
    excluded: dict[str, str] = {}
    for index_of in in_distinct_rounds(question.id for question in questions):
        answers = lens.answer([questions[index] for index in index_of.values()], prompt=prompt, extractors=extractors)
        by_row |= {rows[index_of[answer.id]]: answer for answer in answers}
        excluded |= answers.excluded
    return Answers(tuple(by_row[row] for row in sorted(by_row)), excluded=excluded)


def split_as_fitted(answer: Answer, kind: str) -> Answers:
    """Split a whole answer as a detector's training answers were. A segment stays as it is."""
    if isinstance(answer, Segment):
        return Answers((answer,))
    if kind not in (ITEMS, SENTENCES):
        raise AnchorLensError(
            f"This detector was fitted on segments by {kind}; pass `answers.segments(...)` by the same."
        )
    return Answers((answer,)).segments(kind)
