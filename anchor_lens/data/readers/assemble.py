"""Turn rows into questions, counting each row that is left out."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers import cells
from anchor_lens.data.readers.columns import FRAMED_QUESTION, Layout, choose_layout, look_up, name_key
from anchor_lens.data.readers.rows import Row, Table
from anchor_lens.errors import AnchorLensError

Value = TypeVar("Value")

# What TriviaQA's test split has in place of each answer.
WITHHELD_ANSWER = "<unk>"


def assemble(table: Table, chosen: Mapping[str, str], origin: str, name: str) -> Questions:
    if not table.rows:
        raise AnchorLensError(f"{origin} has no rows.")
    layout = choose_layout(table.rows, chosen, origin)
    dropped = Counter(table.dropped)
    distinct: dict[object, Question] = {}
    for row in table.rows:
        question = _question(row, layout)
        content = tuple({**vars(question), "id": None, "gold": frozenset(question.gold)}.values())
        if not question.text:
            dropped["no question"] += 1
        elif not question.gold:
            dropped["no gold answer"] += 1
        elif content in distinct:
            dropped["duplicate"] += 1
        else:
            distinct[content] = question
    if not distinct:
        missing = "gold answers" if dropped["no gold answer"] else "questions"
        raise AnchorLensError(
            f"{origin} has no {missing}: from {table.rows[0].where} on, they are empty or withheld."
        )
    questions, renamed = _with_unique_ids(list(distinct.values()))
    notes = (*table.notes, *layout.notes, *_observations(questions, renamed))
    return Questions(tuple(questions), name, dict(dropped), notes)


def _question(row: Row, layout: Layout) -> Question:
    def read(column: str, convert: Callable[[object], Value]) -> Value:
        first, *others = look_up(row.cells, column) or [None]
        try:
            value = convert(first)
            if any(convert(other) != value for other in others):
                raise cells.CellError("is there more than once, with different values")
        except cells.CellError as problem:
            raise AnchorLensError(f"At {row.where}, the column {column!r} {problem}.") from None
        return value

    def field(name: str, convert: Callable[[object], Value]) -> Value | None:
        return read(layout.columns[name][0], convert) if name in layout.columns else None

    text = field("question", cells.as_question) or ""
    if framed := FRAMED_QUESTION.fullmatch(text):
        text = cells.as_question(framed[1]) or ""
    subject = field("subject", cells.as_text)
    if subject and name_key(layout.columns["subject"][0]) == name_key("s_wiki_title"):
        subject = re.sub(r" \([^()]*\)$", "", subject)  # Wikipedia's "Mercury (planet)"
    gold = [answer for column in layout.columns["gold"] for answer in read(column, cells.as_texts)]
    return Question(
        text=text,
        gold=[answer for answer in dict.fromkeys(gold) if answer != WITHHELD_ANSWER],
        id=field("id", cells.as_text) or "",
        subject=subject,
        relation=field("relation", cells.as_text),
        popularity=field("popularity", cells.as_number),
        context=field("context", cells.as_passage),
        prediction=field("prediction", cells.as_text),
        exact_question=field("exact_question", cells.as_texts) or (),
        exact_answer=field("exact_answer", cells.as_text),
    )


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
        'Rows whose only gold answer holds | or ; and is read whole (write several as ["a", "b"])': sum(
            len(q.gold) == 1 and bool(re.search("[|;]", q.gold[0])) for q in questions
        ),
    }
    return [f"{what}: {count:,} of {len(questions):,}." for what, count in counts.items() if count]
