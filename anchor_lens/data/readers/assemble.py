"""Turn rows into questions, counting each row that is left out."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers import cells
from anchor_lens.data.readers.columns import FRAMED_QUESTION, Layout, choose_layout, look_up, name_key, wants_gold
from anchor_lens.data.readers.numerals import as_number, decimal_mark
from anchor_lens.data.readers.rows import Row, Table
from anchor_lens.errors import AnchorLensError

Converter = Callable[[object], object]

# What TriviaQA's test split has in place of each answer.
WITHHELD_ANSWER = "<unk>"


def assemble(table: Table, chosen: Mapping[str, str], origin: str, name: str) -> Questions:
    if not table.rows:
        raise AnchorLensError(f"{origin} has no rows.")
    layout = choose_layout(table.rows, chosen, origin)
    converters = _converters(table, layout)
    dropped = Counter(table.dropped)
    distinct: dict[object, Question] = {}
    for row in table.rows:
        question = _question(row, layout, converters)
        # Rows to score must line up with their scores, so there another id makes another row.
        id_ = None if wants_gold(chosen) else question.id
        content = tuple({**vars(question), "id": id_, "gold": frozenset(question.gold)}.values())
        if not question.text:
            dropped["no question"] += 1
        elif not question.gold and wants_gold(chosen):
            dropped["no gold answer"] += 1
        elif content in distinct:
            dropped["duplicate"] += 1
        else:
            distinct[content] = question
    if not distinct:
        missing = "gold answers" if dropped["no gold answer"] else "questions"
        raise AnchorLensError(f"{origin} has no {missing}: from {table.rows[0].where} on, they are empty or withheld.")
    questions, renamed = _with_unique_ids(list(distinct.values()))
    notes = (*table.notes, *layout.notes, *_observations(questions, renamed))
    return Questions(tuple(questions), name, dict(dropped), notes)


def _converters(table: Table, layout: Layout) -> dict[str, Converter]:
    """How to read each field that is not plain text."""
    columns = layout.columns.get("popularity", ())
    mark = decimal_mark(cell for column in columns for row in table.rows for cell in look_up(row.cells, column))
    converters: dict[str, Converter] = {
        "question": _question_text,
        "gold": cells.as_texts,
        "popularity": partial(as_number, mark=mark),
        "context": cells.as_passage,
        "exact_question": cells.as_texts,
    }
    if any(name_key(column) == name_key("s_wiki_title") for column in layout.columns.get("subject", ())):
        converters["subject"] = _subject_of_title
    return converters


def _question_text(value: object) -> str | None:
    text = cells.as_question(value)
    framed = FRAMED_QUESTION.fullmatch(text or "")
    return cells.as_question(framed[1]) if framed else text


def _subject_of_title(value: object) -> str | None:
    """Mercury, from Wikipedia's "Mercury (planet)"."""
    return re.sub(r" \([^()]*\)$", "", cells.as_text(value) or "") or None


def _question(row: Row, layout: Layout, converters: Mapping[str, Converter]) -> Question:
    fields: dict[str, Any] = {}
    gold: list[str] = []
    for field, columns in layout.columns.items():
        for column in columns:
            value = _read(row, column, converters.get(field, cells.as_text))
            if field == "gold":
                gold += [answer for answer in value if answer != WITHHELD_ANSWER]
            elif value is not None:
                fields[field] = value
    return Question(text=fields.pop("question", ""), gold=tuple(dict.fromkeys(gold)), **fields)


def _read(row: Row, column: str, convert: Converter) -> Any:
    try:
        first, *others = map(convert, look_up(row.cells, column) or [None])
        if any(other != first for other in others):
            raise cells.CellError("is there more than once, with different values")
    except cells.CellError as problem:
        raise AnchorLensError(f"At {row.where}, the column {column!r} {problem}.") from None
    return first


def _with_unique_ids(questions: Sequence[Question]) -> tuple[list[Question], int]:
    """The questions with `#2`, `#3` and so on after each repeated id, and how many those are."""
    original = {question.id for question in questions}
    uses: Counter[str] = Counter()
    unique = []
    for question in questions:
        uses[question.id] += 1
        if uses[question.id] > 1:
            while (numbered := f"{question.id}#{uses[question.id]}") in original:
                uses[question.id] += 1
            question = replace(question, id=numbered)
        unique.append(question)
    return unique, len(questions) - len(original)


def _observations(questions: Sequence[Question], renamed: int) -> list[str]:
    texts = Counter(question.text for question in questions)
    counts = {
        "Rows that share their question text with a different row, all kept": sum(
            count for count in texts.values() if count > 1
        ),
        "Rows whose id was already in use and now ends in #2, #3 and so on": renamed,
        "Rows whose subject is not in the question": sum(
            q.subject.casefold() not in q.text.casefold() for q in questions if q.subject
        ),
        "Rows whose question has a no-break space or an invisible character, kept as it is": sum(
            not re.sub(r"[\n\t]", "", q.text).isprintable() for q in questions
        ),
        'Rows whose one gold answer may be a list but is read whole (write a list as ["a", "b"])': sum(
            len(q.gold) == 1 and bool(re.search(r"[|;\n]|^\[.*\]$", q.gold[0])) for q in questions
        ),
    }
    return [f"{what}: {count:,} of {len(questions):,}." for what, count in counts.items() if count]
