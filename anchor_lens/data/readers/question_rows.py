"""From a source's rows to its questions, with a count of the rows that are left out."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from anchor_lens.data.extraction import find_subject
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
from anchor_lens.data.readers.choices import (
    Keyed,
    Options,
    as_options,
    gold_texts,
    options_in_question,
    options_of,
    shuffled,
)
from anchor_lens.data.readers.columns import (
    FRAMED_QUESTION,
    NUMBERED_GOLD,
    Columns,
    choose_columns,
    look_up,
    name_key,
    wants_gold,
)
from anchor_lens.data.readers.gold import gold_answers
from anchor_lens.data.readers.layouts import unfold
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.errors import AnchorLensError

# Of so many questions, even with two options each, chance would put every right one in one place once in 500 times.
_FEWEST_TO_SHUFFLE = 10
# The further columns of layouts that count their options from 0: MMLU's, ScienceQA's and AGIEval's.
_COUNTED_FROM_ZERO = (("choices", "answer", "subject"), ("choices", "answer", "lecture"), ("query", "choices", "gold"))

QUESTION_FIELDS = tuple(vars(Question("")))

Converter = Callable[[object], object]
Fields = dict[str, Any]


class QuestionFields(dict[str, object]):
    """The cells of a row that was a `Question` already, so that nothing about them has to be inferred."""


def assemble(rows: Sequence[Row], chosen: Mapping[str, str], origin: str, seed: int = 0) -> Questions:
    """The rows as questions, with a count of those that are left out."""
    if not rows:
        raise AnchorLensError(f"{origin} has no rows.")
    dropped = Counter[str]()
    is_own = all(isinstance(row.cells, QuestionFields) for row in rows)
    rows, implied, layouts, notes = unfold(rows, chosen, dropped)
    if is_own and any("correct" in row.cells for row in rows) and wants_gold(chosen):
        implied["correct"] = "correct"
    if is_own and any(row.cells.get("context") for row in rows):
        implied["context"] = "context"
    read_by_layout = [*(name for layout in layouts for name in layout.reads), *(QUESTION_FIELDS if is_own else ())]
    if any(field in chosen for field in NUMBERED_GOLD):
        implied.pop("gold", None)
    columns, more = choose_columns(rows, {**implied, **chosen}, origin, read_by_layout)
    converters = _converters(rows, columns)
    records = [_fields(row, columns, converters) for row in rows]
    notes += more
    if is_own:
        notes += _name_gold_options(rows, records, columns, "text", counts_from_zero=True)
        for row, fields in zip(rows, records, strict=True):
            fields |= {name: row.cells[name] for name in ("instruction", "closed_book") if name in row.cells}
    else:
        notes += [] if "choices" in chosen else _lift_options(records)
        kind = _gold_kind(rows, columns, chosen)
        notes += _name_gold_options(rows, records, columns, kind, _counts_from_zero(rows[0], columns, chosen))
        notes += _mark_blank_predictions(records)
        notes += _shuffle_fixed_options(records, seed, any(layout.lists_gold_first for layout in layouts))
        notes += _place_system_messages(records)
        notes += [] if "subject" in chosen else _topics_as_relations(records)
    distinct: dict[object, Question] = {}
    for fields in records:
        reason = _objection(fields, wants_gold(chosen))
        if reason:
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
        "popularity": partial(as_number, mark=mark),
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


def _fields(row: Row, columns: Columns, converters: Mapping[str, Converter]) -> Fields:
    fields: Fields = {"gold": []}
    for field, names in columns.items():
        if field == "gold":
            fields[field] = list(dict.fromkeys(text for name in names for text in _read_gold(row, name, columns)))
        elif field == "context":
            passages = dict.fromkeys(filter(None, (_read(row, name, as_passage) for name in names)))
            fields |= {field: "\n".join(passages)} if passages else {}
        elif len(names) > 1:
            fields[field] = _option_columns(row, names)
        elif (value := _read(row, names[0], converters.get(field, as_text))) is not None:
            fields[field] = value
    return fields


def _read_gold(row: Row, column: str, columns: Columns) -> list[str]:
    """An option's text, a conversation's reply or a `Question`'s answer is one answer, whatever marks it has."""
    is_whole = "choices" in columns or column == "completion" or isinstance(row.cells, QuestionFields)
    is_plural = name_key(column).endswith("s")
    return list(_read(row, column, partial(gold_answers, may_be_list=not is_whole, is_plural=is_plural)))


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
    numbered = chosen.keys() & NUMBERED_GOLD
    if numbered:
        return NUMBERED_GOLD[min(numbered)]
    if "choices" not in columns or "gold" not in columns:
        return None
    if "gold" in chosen or columns["gold"][0].endswith(")"):  # a layout's own column holds texts where it can
        return "text"
    gold, options = (look_up(rows[0].cells, columns[field][0]) for field in ("gold", "choices"))
    if any(isinstance(cell, Real | JsonInteger) for cell in gold):
        listed = [item for cell in map(plain, options) if isinstance(cell, list | tuple) for item in cell]
        return "index" if listed and not any(isinstance(item, Real | JsonInteger) for item in listed) else None
    return None


def _counts_from_zero(row: Row, columns: Columns, chosen: Mapping[str, str]) -> bool:
    if "gold_index" in chosen or any(name_key(name).endswith(("idx", "index")) for name in columns.get("gold", ())):
        return True
    return any(all(look_up(row.cells, name) for name in layout) for layout in _COUNTED_FROM_ZERO)


def _lift_options(records: Sequence[Fields]) -> list[str]:
    """BIG-Bench Hard writes the options into the question, and gives only a letter as the answer. Returns notes."""
    lifted = 0
    for fields in records:
        has_options = fields.get("choices", Options([])).texts
        if not has_options and (parts := options_in_question(fields.get("question", ""), fields["gold"])):
            fields["question"], fields["choices"] = parts
            lifted += 1
    return (
        [f"Rows whose options were taken from the question's text: {lifted:,} of {len(records):,}."] if lifted else []
    )


def _shuffle_fixed_options(records: Sequence[Fields], seed: int, is_known_fixed: bool) -> list[str]:
    """Where the right option is always in one place, a probe would learn the letter. Returns notes."""
    asked = [fields for fields in records if fields["choices"] and set(fields["gold"]) & set(fields["choices"])]
    places = {fields["choices"].index(fields["gold"][0]) for fields in asked}
    if len(places) != 1 or not (is_known_fixed or len(asked) >= _FEWEST_TO_SHUFFLE):
        return []
    always = f"The right option is always {LETTERS[places.pop()]}"
    if any("prediction" in fields for fields in asked):
        return [f"{always}. The supplied replies refer to that order, so it stays, and a probe can learn the letter."]
    for fields in asked:
        fields["choices"] = shuffled(fields.get("question", ""), fields["choices"], seed)
    return [f"{always} in the source, so the options are shuffled."]


def _place_system_messages(records: Sequence[Fields]) -> list[str]:
    """One message that the rows share tells the model how to answer. Messages that differ tell it what about."""
    messages = {fields["system"] for fields in records if "system" in fields}
    for fields in records:
        message = fields.pop("system", None)
        if message and len(messages) == 1:
            fields["instruction"] = message
        elif message:
            fields["context"] = "\n".join(filter(None, (message, fields.get("context"))))
    if len(messages) == 1:
        return ["The rows share their system message, so it is an instruction that opens each prompt."]
    return ["The system messages differ from row to row, so they are read as passages."] if messages else []


def _name_gold_options(
    rows: Sequence[Row], records: Sequence[Fields], columns: Columns, kind: str | None, counts_from_zero: bool
) -> list[str]:
    """Put the options' texts in place of the letters or numbers that name them. Returns notes."""
    options = [fields.pop("choices", Options([])) for fields in records]
    asked = [n for n, own in enumerate(options) if own.texts and "" not in own.texts]
    keyed = [Keyed(rows[n].where, options[n], records[n]["gold"]) for n in asked]
    golds, notes = gold_texts(keyed, ", ".join(columns.get("gold", ())), kind, counts_from_zero)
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
    """MMLU's and MATH's subject is a field of study, and no part of the question that could be cut. Returns notes."""
    named = [fields for fields in records if "subject" in fields]
    mentioned = sum(find_subject(fields.get("question", ""), fields["subject"]) is not None for fields in named)
    # A question on geometry may happen to say "geometry".
    by_chance = 0.5 if any(fields["choices"] for fields in named) else 0.1
    if mentioned >= by_chance * len(named):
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
