"""From a source's rows to its questions, with a count of the rows that are left out."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from anchor_lens.data.options import LETTERS
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers.cells import (
    CellError,
    JsonInteger,
    as_number,
    as_passage,
    as_question,
    as_text,
    as_texts,
    as_verdict,
    decimal_mark,
    plain,
)
from anchor_lens.data.readers.choices import Keyed, Options, as_options, gold_texts, options_of
from anchor_lens.data.readers.columns import FRAMED_QUESTION, Columns, choose_columns, look_up, name_key, wants_gold
from anchor_lens.data.readers.layouts import unfold
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.data.replies import answer_in, mentions_reasoning
from anchor_lens.errors import AnchorLensError

# What TriviaQA's test split has in place of each answer.
WITHHELD_ANSWER = "<unk>"
# GSM8K ends a worked solution with its answer.
_FINAL_ANSWER = re.compile(r"(?:^|\s)#### ?([^\n#]+)\Z")

Converter = Callable[[object], object]
Fields = dict[str, Any]


class QuestionFields(dict[str, object]):
    """The cells of a row that was a `Question` already, so that nothing about them has to be inferred."""


def assemble(rows: Sequence[Row], chosen: Mapping[str, str], origin: str) -> Questions:
    """The rows as questions, with a count of those that are left out."""
    if not rows:
        raise AnchorLensError(f"{origin} has no rows.")
    dropped, is_own = Counter[str](), all(isinstance(row.cells, QuestionFields) for row in rows)
    rows, implied, notes = unfold(rows, chosen, dropped)
    if is_own and any("correct" in row.cells for row in rows) and wants_gold(chosen):
        implied["correct"] = "correct"
    columns, more = choose_columns(rows, {**implied, **chosen}, origin)
    converters = _converters(rows, columns)
    records = [_fields(row, columns, converters) for row in rows]
    notes += more + _name_gold_options(rows, records, columns, "text" if is_own else _gold_kind(rows, columns, chosen))
    if not is_own:
        notes += _mark_blank_predictions(records) + ([] if "subject" in chosen else _topics_as_relations(records))
    distinct: dict[object, Question] = {}
    for fields in records:
        if reason := _objection(fields, wants_gold(chosen)):
            dropped[reason] += 1
            continue
        question = Question(fields.pop("question"), **fields)
        # Rows to score must line up with their scores, so there another id makes another row.
        id_ = None if wants_gold(chosen) else question.id
        content = tuple({**vars(question), "id": id_, "gold": frozenset(question.gold)}.values())
        if distinct.setdefault(content, question) is not question:
            dropped["duplicate"] += 1
    if not distinct and dropped["an empty option"]:
        raise AnchorLensError(f"{origin} has no usable questions: from {rows[0].where} on, they have an empty option.")
    if not distinct:
        missing = "gold answers" if dropped["no gold answer"] else "questions"
        raise AnchorLensError(f"{origin} has no {missing}: from {rows[0].where} on, they are empty or withheld.")
    questions, renamed = _with_unique_ids(list(distinct.values()))
    return Questions(tuple(questions), dropped=dict(dropped), notes=(*notes, *_observations(questions, renamed)))


def _objection(fields: Fields, needs_gold: bool) -> str | None:
    if not fields.get("question"):
        return "no question"
    if "" in fields.get("choices", ()):
        return "an empty option"
    return "no gold answer" if needs_gold and not fields["gold"] and "correct" not in fields else None


def _converters(rows: Sequence[Row], columns: Columns) -> dict[str, Converter]:
    """How to read each field that is not plain text."""
    rated = columns.get("popularity", ())
    mark = decimal_mark(cell for column in rated for row in rows for cell in look_up(row.cells, column))
    converters: dict[str, Converter] = {
        "question": _question_text,
        "gold": _gold_answers,
        "popularity": partial(as_number, mark=mark),
        "context": as_passage,
        "exact_question": as_texts,
        "choices": as_options,
        "correct": as_verdict,
    }
    if any(name_key(column) == name_key("s_wiki_title") for column in columns.get("subject", ())):
        converters["subject"] = _subject_of_title
    return converters


def _question_text(value: object) -> str | None:
    text = as_question(value)
    framed = FRAMED_QUESTION.fullmatch(text or "")
    return as_question(framed[1]) if framed else text


def _subject_of_title(value: object) -> str | None:
    """Mercury, from Wikipedia's "Mercury (planet)"."""
    return re.sub(r" \([^()]*\)$", "", as_text(value) or "") or None


def _gold_answers(value: object) -> list[str]:
    """Of a worked solution or a reply that reasons first, only the answer."""
    texts = ((mentions_reasoning(text) and answer_in(text)) or text for text in as_texts(value))
    answers = (final[1].strip() if (final := _FINAL_ANSWER.search(text)) else text for text in texts)
    return [answer for answer in answers if answer != WITHHELD_ANSWER]


def _fields(row: Row, columns: Columns, converters: Mapping[str, Converter]) -> Fields:
    fields: Fields = {"gold": []}
    for field, names in columns.items():
        if field == "gold":
            fields[field] = list(dict.fromkeys(text for name in names for text in _read(row, name, converters[field])))
        elif len(names) > 1:
            fields[field] = _option_columns(row, names)
        elif (value := _read(row, names[0], converters.get(field, as_text))) is not None:
            fields[field] = value
    return fields


def _option_columns(row: Row, names: Sequence[str]) -> Options:
    """Columns such as option1 and option2 label their options 1 and 2."""
    labels = [name.strip()[-1] for name in names]
    texts = [_read(row, name, as_text) for name in names]
    if sum(map(bool, texts)) == 1:
        return Options(["", ""])
    return options_of(texts, labels if "".join(labels) in "0123456789" else LETTERS)


def _read(row: Row, column: str, convert: Converter) -> Any:
    try:
        first, *others = map(convert, look_up(row.cells, column) or [None])
        if any(other != first for other in others):
            raise CellError("is there more than once, with different values")
    except CellError as problem:
        raise AnchorLensError(f"At {row.where}, the column {column!r} {problem}.") from None
    return first


def _gold_kind(rows: Sequence[Row], columns: Columns, chosen: Mapping[str, str]) -> str | None:
    """What the user, or else the cells' types, say about a number that names an option."""
    if "gold_index" in chosen:
        return "index"
    if "choices" not in columns or "gold" not in columns:
        return None
    if "gold" in chosen or columns["gold"][0].endswith(")"):  # a layout's own column holds texts where it can
        return "text"
    gold, options = (look_up(rows[0].cells, columns[field][0]) for field in ("gold", "choices"))
    if any(isinstance(cell, Real | JsonInteger) for cell in gold):
        listed = [item for cell in map(plain, options) if isinstance(cell, list | tuple) for item in cell]
        return "index" if listed and not any(isinstance(item, Real | JsonInteger) for item in listed) else None
    return None


def _name_gold_options(rows: Sequence[Row], records: Sequence[Fields], columns: Columns, kind: str | None) -> list[str]:
    """Put the options' texts in place of the letters or numbers that name them. Returns notes."""
    options = [fields.pop("choices", Options([])) for fields in records]
    asked = [n for n, own in enumerate(options) if own.texts and "" not in own.texts]
    keyed = [Keyed(rows[n].where, options[n], records[n]["gold"]) for n in asked]
    golds, notes = gold_texts(keyed, ", ".join(columns.get("gold", ())), kind)
    for n, gold in zip(asked, golds, strict=True):
        records[n]["gold"] = gold
    for fields, own in zip(records, options, strict=True):
        fields["choices"] = own.texts
    return notes


def _mark_blank_predictions(records: Sequence[Fields]) -> list[str]:
    """A verdict on a blank prediction must not pass to an answer that is generated in its place. Returns notes."""
    blank = [fields for fields in records if "prediction" not in fields]
    judged = [fields for fields in blank if "correct" in fields]
    for fields in judged:
        fields["prediction"] = ""
    counts = {
        "Rows with a verdict but a blank prediction, which count as empty": len(judged),
        "Rows with a blank prediction, which the model answers itself": (len(blank) - len(judged))
        * (len(blank) < len(records)),
    }
    return [f"{what}: {count:,} of {len(records):,}." for what, count in counts.items() if count]


def _topics_as_relations(records: Sequence[Fields]) -> list[str]:
    """MMLU's subject is a field of study, and no part of the question that could be cut. Returns notes."""
    named = [fields for fields in records if fields["choices"] and "subject" in fields]
    if 2 * sum(fields["subject"].casefold() in fields.get("question", "").casefold() for fields in named) >= len(named):
        return []
    for fields in named:
        fields.setdefault("relation", fields.pop("subject"))
    return ["The subjects are topics rather than words of the questions, so they are read as relations."]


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
            len(q.gold) == 1 and not q.choices and bool(re.search(r"[|;\n]|^\[.*\]$", q.gold[0])) for q in questions
        ),
    }
    return [f"{what}: {count:,} of {len(questions):,}." for what, count in counts.items() if count]
