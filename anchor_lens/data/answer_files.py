"""Answers as one Parquet file.

A reply and its passage are stored once, however many segments it has. Its longest segment is stored whole. Each other
has that row's number in `shares_with` and its own length in `n_tokens`, and only the spans in which it differs.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.grading import Grade
from anchor_lens.data.methods import Methods, methods_from_json
from anchor_lens.data.questions import Question, question_record
from anchor_lens.data.spans import spans_from_json, spans_to_json

ANSWERS_FILE = "examples.parquet"
_BY_TOKEN = ("ids", "logprobs", "logits", "tokens")
_OF_THE_REPLY = ("question", "reply_text")
_OF_SEGMENTS = [field.name for field in fields(Segment)[len(fields(Answer)) :]]


def write_rows(answers: Sequence[Answer], excluded: Mapping[str, str], folder: Path) -> None:
    longest: dict[str, int] = {}
    for number, answer in enumerate(answers):
        if isinstance(answer, Segment):
            rival = answers[longest.setdefault(answer.reply_id, number)]
            if len(answer.ids) > len(rival.ids):
                longest[answer.reply_id] = number

    rows = []
    for number, answer in enumerate(answers):
        row = dict(vars(answer))
        del row["_question_id"]
        methods = row.pop("_methods")
        row["methods"] = methods.to_json() if methods else None
        whole_row = longest[answer.reply_id] if isinstance(answer, Segment) else number
        if whole_row != number and _begins(answer, answers[whole_row]):
            row |= dict.fromkeys((*_BY_TOKEN, *_OF_THE_REPLY))
            row |= {"shares_with": whole_row, "n_tokens": len(answer.ids)}
            shared = spans_to_json(answers[whole_row].spans)
            spans = spans_to_json(answer.spans)
            row["spans"] = json.dumps({name: None if at == shared.get(name) else at for name, at in spans.items()})
        else:
            row["question"] = json.dumps(question_record(answer.question))
            row["spans"] = json.dumps(spans_to_json(answer.spans))
        rows.append(row)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    pq.write_table(pa.Table.from_pydict(columns, metadata={"excluded": json.dumps(excluded)}), folder / ANSWERS_FILE)


def _begins(part: Answer, whole: Answer) -> bool:
    """Whether one segment is the beginning of another. An edited one need not be."""
    n_later = len(whole.ids) - len(part.ids)
    has_same_tokens = all(getattr(part, name) == _without_last(n_later, getattr(whole, name)) for name in _BY_TOKEN)
    return has_same_tokens and all(getattr(part, name) == getattr(whole, name) for name in _OF_THE_REPLY)


def _without_last(count: int, values: tuple[Any, ...]) -> tuple[Any, ...]:
    return values[: max(0, len(values) - count)]


def read_rows(folder: Path, earlier_methods: Methods) -> tuple[tuple[Answer, ...], dict[str, str]]:
    """Return what `write_rows` was given. Answers in an old file, which records no methods, get `earlier_methods`."""
    table = pq.read_table(folder / ANSWERS_FILE)
    rows = table.to_pylist()
    answers: dict[int, Answer] = {}
    for number, row in sorted(enumerate(rows), key=lambda pair: pair[1].get("shares_with") is not None):
        whole_row = row.pop("shares_with", None)
        answers[number] = _answer_from_row(row, answers.get(whole_row), earlier_methods)
    return tuple(answers[number] for number in range(len(rows))), json.loads(table.schema.metadata[b"excluded"])


def _answer_from_row(row: dict[str, Any], whole: Answer | None, earlier_methods: Methods) -> Answer:
    if "methods" in row:
        stored_methods = row.pop("methods")
        row["_methods"] = methods_from_json(stored_methods) if stored_methods else None
    else:
        row["_methods"] = earlier_methods
    for name in ("grade", "reply_grade"):
        if row.get(name):
            row[name] = Grade(row[name])

    n_tokens = row.pop("n_tokens", None)
    spans = json.loads(row["spans"])
    own_spans = spans_from_json({name: at for name, at in spans.items() if at is not None})
    if whole is None:
        row |= {name: tuple(row[name]) for name in _BY_TOKEN}
        row |= {"question": Question(**json.loads(row["question"])), "spans": own_spans}
    else:
        row |= {name: _without_last(len(whole.ids) - n_tokens, getattr(whole, name)) for name in _BY_TOKEN}
        row |= {name: getattr(whole, name) for name in _OF_THE_REPLY}
        row["spans"] = {name: own_spans[name] if name in own_spans else whole.spans[name] for name in spans}

    if row.get("reply_id") is not None:
        return Segment(**row)
    return Answer(**{name: value for name, value in row.items() if name not in _OF_SEGMENTS})
