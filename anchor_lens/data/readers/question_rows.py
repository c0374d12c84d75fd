"""Turns a source's rows into questions, and counts the rows that are left out.

`assemble` works in five steps:

1. Unfold any known layout, and choose the column for each field.
2. Read each row's cells into a record: a dict from fields to values.
3. Mend what only the whole set can show, such as whether a gold "2" is an index, or the right option is always A.
4. Make a `Question` of each record, leaving out those that are unusable or duplicates.
5. Make the ids unique, and note anything odd about the questions.

The functions of step 3 change the records in place, and return notes for the user.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

from anchor_lens.data.extraction import find_subject
from anchor_lens.data.options import LETTERS, spelled_out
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
    ChoiceRow,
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
from anchor_lens.data.readers.marked_spans import as_wrong_spans
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.errors import AnchorLensError, argument

# With this many questions of two options each, chance puts every right option in one place only once in 500 times.
_FEWEST_TO_SHUFFLE = 10
_LONGEST_GROUP_NAME = 200
_UNLABELLED = "blank wrong spans, where [] would mean checked and right"
# The columns that mark a dataset as MMLU, ScienceQA or AGIEval, all of which count their options from 0.
_COUNTED_FROM_ZERO = (("choices", "answer", "subject"), ("choices", "answer", "lecture"), ("query", "choices", "gold"))

QUESTION_FIELDS = tuple(vars(Question("")))

Converter = Callable[[object], object]
Fields = dict[str, Any]


class QuestionFields(dict[str, object]):
    """The cells of a row that was a `Question` already, so that nothing about them has to be inferred."""


def assemble(rows: Sequence[Row], chosen: Mapping[str, str], origin: str, seed: int = 0) -> Questions:
    """Make questions from rows. `chosen` has the columns that the user named, and `seed` orders shuffled options."""
    if not rows:
        raise AnchorLensError(f"{origin} has no rows.")
    dropped = Counter[str]()
    were_questions = all(isinstance(row.cells, QuestionFields) for row in rows)

    # 1. Choose the columns.
    rows, implied, layouts, notes = unfold(rows, chosen, dropped)
    read_by_layout = [name for layout in layouts for name in layout.reads]
    if were_questions:
        read_by_layout += QUESTION_FIELDS
        if wants_gold(chosen) and any("correct" in row.cells for row in rows):
            implied["correct"] = "correct"
        if any(row.cells.get("context") for row in rows):
            implied["context"] = "context"
    if any(field in chosen for field in NUMBERED_GOLD):
        implied.pop("gold", None)
    columns, column_notes = choose_columns(rows, {**implied, **chosen}, origin, read_by_layout)
    notes += column_notes

    # 2. Read the cells.
    converters = _converters(rows, columns)
    records = [_read_record(row, columns, converters) for row in rows]

    # 3. Mend the records.
    if were_questions:
        notes += _name_gold_options(rows, records, columns, "text", counts_from_zero=True)
        for row, fields in zip(rows, records, strict=True):
            fields |= {name: row.cells[name] for name in ("instruction", "closed_book") if name in row.cells}
    else:
        if "choices" not in chosen:
            notes += _lift_options(records)
        reading = _preferred_gold_reading(rows, columns, chosen)
        notes += _name_gold_options(rows, records, columns, reading, _counts_from_zero(rows[0], columns, chosen))
        notes += _mark_blank_predictions(records)
        notes += _shuffle_fixed_options(records, seed, any(layout.lists_gold_first for layout in layouts))
        notes += _place_system_messages(records)
        if "subject" not in chosen:
            notes += _topics_as_relations(records)

    # 4. Make the questions.
    by_row = _distinct_questions(records, wants_gold(chosen), dropped)
    questions = list(by_row.values())
    if not questions and dropped["an empty option"]:
        raise AnchorLensError(f"{origin} has no usable questions: from {rows[0].where} on, they have an empty option.")
    if not questions:
        missing = "gold answers" if dropped["no gold answer"] else "questions"
        raise AnchorLensError(f"{origin} has no {missing}: from {rows[0].where} on, they are empty or withheld.")

    # 5. Make the ids unique, and note what is odd.
    questions, renamed_count = _with_unique_ids(questions)
    notes += _notes_on_oddities(questions, renamed_count)
    columns_by_name = _short_columns({question.id: rows[row] for row, question in zip(by_row, questions, strict=True)})
    return Questions(tuple(questions), dropped=dict(dropped), notes=tuple(notes), _columns=columns_by_name)


def _short_columns(row_of_id: Mapping[str, Row]) -> dict[str, dict[str, object]]:
    """Return the columns that hold only numbers, truth values or short texts, each as a mapping from id to cell."""
    columns: defaultdict[str, dict[str, object]] = defaultdict(dict)
    others = set()
    for question_id, row in row_of_id.items():
        for name, cell in row.cells.items():
            if isinstance(cell, list | tuple | dict) or (isinstance(cell, str) and len(cell) > _LONGEST_GROUP_NAME):
                others.add(name)
            elif name not in others:
                columns[name][question_id] = cell
    return {str(name).strip(): cells for name, cells in columns.items() if name not in others}


def _converters(rows: Sequence[Row], columns: Columns) -> dict[str, Converter]:
    """Return the function that reads a cell, for each field that is not plain text."""
    popularity_columns = columns.get("popularity", ())
    mark = decimal_mark(cell for column in popularity_columns for row in rows for cell in look_up(row.cells, column))
    converters: dict[str, Converter] = {
        "question": _question_text,
        "popularity": partial(as_number, mark=mark),
        "exact_question": as_texts,
        "choices": as_options,
        "correct": as_verdict,
        "context_answer": _one_text,
    }
    if any(name_key(column) == name_key("s_wiki_title") for column in columns.get("subject", ())):
        converters["subject"] = _subject_of_title
    return converters


def _question_text(value: object) -> str | None:
    """Return the question in a cell, without any "Question: ... Answer:" frame."""
    text = as_question(value)
    framed = FRAMED_QUESTION.fullmatch(text or "")
    return as_question(framed[1]) if framed else text


def _one_text(value: object) -> str | None:
    """Return the text in a cell, which may hold it as a list of one, as columns of answers often do."""
    texts = as_texts(value)
    if len(texts) > 1:
        advice = argument("columns", {"context_answer": ""})
        raise CellError(f"holds {len(texts)} texts where one is needed; keep one, or ignore the column with {advice}")
    return texts[0] if texts else None


def _subject_of_title(value: object) -> str | None:
    """Return the subject of a Wikipedia title: "Mercury" for "Mercury (planet)"."""
    return re.sub(r" \([^()]*\)$", "", as_text(value) or "") or None


def _read_record(row: Row, columns: Columns, converters: Mapping[str, Converter]) -> Fields:
    """Return a row's value for each field. A field whose cell is empty is left out, but `gold` is always there."""
    fields: Fields = {"gold": []}
    for field, names in columns.items():
        if field == "gold":
            answers = [answer for name in names for answer in _read_gold(row, name, columns)]
            fields[field] = list(dict.fromkeys(answers))
        elif field == "context":
            passages = list(filter(None, (_read_cell(row, name, as_passage) for name in names)))
            if passages:
                fields[field] = "\n".join(dict.fromkeys(passages))
        elif field == "wrong_spans":
            prediction = next(iter(look_up(row.cells, columns["prediction"][0])), None)
            ranges = _read_cell(row, names[0], partial(as_wrong_spans, prediction=prediction))
            if ranges is not None:
                fields[field] = ranges
        elif len(names) > 1:  # of the other fields, only the options can have several columns
            fields[field] = _read_option_columns(row, names)
        else:
            value = _read_cell(row, names[0], converters.get(field, as_text))
            if value is not None:
                fields[field] = value
    return fields


def _read_gold(row: Row, column: str, columns: Columns) -> list[str]:
    """Return a row's gold answers in one column.

    An option's text, a conversation's reply or a `Question`'s answer is never split at bars or semicolons.
    """
    is_whole = "choices" in columns or column == "completion" or isinstance(row.cells, QuestionFields)
    is_plural = name_key(column).endswith("s")
    return list(_read_cell(row, column, partial(gold_answers, may_be_list=not is_whole, is_plural=is_plural)))


def _read_option_columns(row: Row, names: Sequence[str]) -> Options:
    """Read options that have a column each. Columns such as option1 and option2 label their options 1 and 2."""
    last_characters = [name.strip()[-1] for name in names]
    are_numbered = "".join(last_characters) in "0123456789"
    texts = [_read_cell(row, name, as_text) for name in names]
    if len(list(filter(None, texts))) == 1:
        # `options_of` would refuse the whole source. Empty options make only this row be left out.
        return Options(["", ""])
    return options_of(texts, last_characters if are_numbered else LETTERS)


def _read_cell(row: Row, column: str, convert: Converter) -> Any:
    """Convert a row's cell in one column. A fault is raised with the row and the column in its message."""
    try:
        first, *others = map(convert, look_up(row.cells, column) or [None])
        if any(other != first for other in others):
            raise CellError("is there more than once, with different values")
    except CellError as problem:
        raise AnchorLensError(f"At {row.where}, the column {column!r} {problem}.") from None
    return first


def _lift_options(records: Sequence[Fields]) -> list[str]:
    """Move options out of the question's text, where BIG-Bench Hard writes them, into `choices`."""
    lifted = 0
    for fields in records:
        if "choices" in fields and fields["choices"].texts:
            continue
        question_and_options = options_in_question(fields.get("question", ""), fields["gold"])
        if question_and_options:
            fields["question"], fields["choices"] = question_and_options
            lifted += 1
    return _count_notes({"Rows whose options were taken from the question's text": lifted}, len(records))


def _preferred_gold_reading(rows: Sequence[Row], columns: Columns, chosen: Mapping[str, str]) -> str | None:
    """Return how a gold answer names its option, if the user or the cells' types say: "text", "index" or "number"."""
    numbered = chosen.keys() & NUMBERED_GOLD
    if numbered:
        return NUMBERED_GOLD[min(numbered)]
    if "choices" not in columns or "gold" not in columns:
        return None
    # A column that a layout added, such as "gold (TruthfulQA)", holds texts where it can.
    if "gold" in chosen or columns["gold"][0].endswith(")"):
        return "text"
    # A gold answer that is stored as a number, beside options that are not, is an index.
    gold_cells = look_up(rows[0].cells, columns["gold"][0])
    if not any(map(_is_stored_as_number, gold_cells)):
        return None
    option_cells = map(plain, look_up(rows[0].cells, columns["choices"][0]))
    options = [option for cell in option_cells if isinstance(cell, list | tuple) for option in cell]
    return "index" if options and not any(map(_is_stored_as_number, options)) else None


def _is_stored_as_number(cell: object) -> bool:
    return isinstance(cell, Real | JsonInteger)


def _counts_from_zero(row: Row, columns: Columns, chosen: Mapping[str, str]) -> bool:
    """Whether the user, the gold column's name or a known dataset's columns say that options count from 0."""
    if "gold_index" in chosen or any(name_key(name).endswith(("idx", "index")) for name in columns.get("gold", ())):
        return True
    return any(all(look_up(row.cells, name) for name in layout) for layout in _COUNTED_FROM_ZERO)


def _name_gold_options(
    rows: Sequence[Row], records: Sequence[Fields], columns: Columns, reading: str | None, counts_from_zero: bool
) -> list[str]:
    """Replace gold letters or numbers with the options' texts. Every record's `choices` becomes a list of texts."""
    choice_rows = []
    choice_records = []
    for row, fields in zip(rows, records, strict=True):
        options = fields.get("choices", Options([]))
        fields["choices"] = options.texts
        if options.texts and "" not in options.texts:
            choice_rows.append(ChoiceRow(row.where, options, fields["gold"]))
            choice_records.append(fields)
            if "context_answer" in fields:  # now, since the options may be shuffled
                fields["context_answer"] = spelled_out(fields["context_answer"], options.texts)
    gold_column = ", ".join(columns.get("gold", ()))
    texts, notes = gold_texts(choice_rows, gold_column, reading, counts_from_zero)
    for fields, gold in zip(choice_records, texts, strict=True):
        fields["gold"] = gold
    return notes


def _mark_blank_predictions(records: Sequence[Fields]) -> list[str]:
    """Give an empty prediction to each row that has a verdict but no prediction.

    Otherwise the model would answer that row itself, and its answer would get a verdict that was meant for another.
    """
    blank = [fields for fields in records if "prediction" not in fields]
    judged = [fields for fields in blank if _is_judged(fields)]
    for fields in judged:
        fields["prediction"] = ""
    counts = {"Rows with a verdict but a blank prediction, which count as empty": len(judged)}
    if len(blank) < len(records):  # a source with no predictions at all needs no note
        counts["Rows with a blank prediction, which the model answers itself"] = len(blank) - len(judged)
    return _count_notes(counts, len(records))


def _is_judged(fields: Fields) -> bool:
    return "correct" in fields or "wrong_spans" in fields


def _shuffle_fixed_options(records: Sequence[Fields], seed: int, is_known_fixed: bool) -> list[str]:
    """Shuffle the options if the right one is always in one place, since a probe would learn its letter."""
    multiple_choice = [
        fields for fields in records if fields["choices"] and fields["gold"] and fields["gold"][0] in fields["choices"]
    ]
    places = {fields["choices"].index(fields["gold"][0]) for fields in multiple_choice}
    if len(places) != 1 or not (is_known_fixed or len(multiple_choice) >= _FEWEST_TO_SHUFFLE):
        return []
    always = f"The right option is always {LETTERS[places.pop()]}"
    if any("prediction" in fields for fields in multiple_choice):
        return [f"{always}. The supplied replies refer to that order, so it stays, and a probe can learn the letter."]
    for fields in multiple_choice:
        fields["choices"] = shuffled(fields.get("question", ""), fields["choices"], seed)
    return [f"{always} in the source, so the options are shuffled."]


def _place_system_messages(records: Sequence[Fields]) -> list[str]:
    """Make the system message the instruction if the rows share it, and otherwise put each before its row's passage.

    A shared message tells the model how to answer. Messages that differ hold what their questions are about.
    """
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


def _topics_as_relations(records: Sequence[Fields]) -> list[str]:
    """Read the subjects as relations if few of them occur in their questions.

    In MMLU and MATH the subject is a field of study, and not words of the question that could be cut.
    """
    with_subject = [fields for fields in records if "subject" in fields]
    # A question on geometry may happen to say "geometry".
    share_by_chance = 0.5 if any(fields["choices"] for fields in with_subject) else 0.1
    enough = math.ceil(share_by_chance * len(with_subject))
    mentions = (
        fields for fields in with_subject if find_subject(fields.get("question", ""), fields["subject"]) is not None
    )
    if len(list(islice(mentions, enough))) == enough:  # searching is slow, so it stops there
        return []
    for fields in with_subject:
        fields.setdefault("relation", fields.pop("subject"))
    return ["The subjects are topics rather than words of the questions, so they are read as relations."]


def _distinct_questions(records: Sequence[Fields], needs_gold: bool, dropped: Counter[str]) -> dict[int, Question]:
    """Return a question for each usable record that repeats no earlier one, by its row. `dropped` counts the others."""
    seen = set()
    by_row = {}
    has_wrong_spans = any("wrong_spans" in fields for fields in records)
    for row, fields in enumerate(records):
        reason = _why_unusable(fields, needs_gold, has_wrong_spans)
        if reason:
            dropped[reason] += 1
            continue
        question = Question(fields.pop("question"), **fields)
        compared = {**vars(question), "gold": frozenset(question.gold)}
        # Rows that are read only to be scored must line up with their scores, so for them a new id makes a new row.
        if needs_gold:
            del compared["id"]
        content = tuple(compared.values())
        if content in seen:
            dropped["duplicate"] += 1
        else:
            seen.add(content)
            by_row[row] = question
    return by_row


def _why_unusable(fields: Fields, needs_gold: bool, has_wrong_spans: bool) -> str | None:
    if not fields.get("question"):
        return "no question"
    if "" in fields.get("choices", ()):
        return "an empty option"
    if needs_gold and not fields["gold"] and not _is_judged(fields):
        return _UNLABELLED if has_wrong_spans else "no gold answer"
    return None


def _with_unique_ids(questions: Sequence[Question]) -> tuple[list[Question], int]:
    """Add `#2`, `#3` and so on to each repeated id. Return the questions, and how many were renamed."""
    original_ids = {question.id for question in questions}
    uses: Counter[str] = Counter()
    unique = []
    for question in questions:
        uses[question.id] += 1
        if uses[question.id] > 1:
            while f"{question.id}#{uses[question.id]}" in original_ids:
                uses[question.id] += 1
            question = replace(question, id=f"{question.id}#{uses[question.id]}")
        unique.append(question)
    return unique, len(questions) - len(original_ids)


def _notes_on_oddities(questions: Sequence[Question], renamed_count: int) -> list[str]:
    """Return notes that count the questions which were kept, but which the user may want to look at."""
    uses_of_text = Counter(question.text for question in questions if question.wrong_spans is None)
    shared_texts = sum(uses for uses in uses_of_text.values() if uses > 1)
    absent_subjects = sum(map(_lacks_its_subject, questions))
    invisible_characters = sum(map(_has_invisible_character, questions))
    possible_lists = sum(map(_gold_may_be_list, questions))
    counts = {
        "Rows that share their question text with a different row, all kept": shared_texts,
        "Rows whose id was already in use and now ends in #2, #3 and so on": renamed_count,
        "Rows whose subject is not in the question": absent_subjects,
        "Rows whose question has a no-break space or an invisible character, kept as it is": invisible_characters,
        'Rows whose one gold answer may be a list but is read whole (write a list as ["a", "b"])': possible_lists,
    }
    return _count_notes(counts, len(questions))


def _lacks_its_subject(question: Question) -> bool:
    return question.subject is not None and question.subject.casefold() not in question.text.casefold()


def _has_invisible_character(question: Question) -> bool:
    return not re.sub(r"[\n\t]", "", question.text).isprintable()


def _gold_may_be_list(question: Question) -> bool:
    if len(question.gold) != 1 or question.choices:
        return False
    return bool(re.search(r"[|;\n]|^\[.*\]$", question.gold[0]))


def _count_notes(counts: Mapping[str, int], total: int) -> list[str]:
    """Return a note of the form "Rows that ...: 3 of 1,000." for each count that is not zero."""
    return [f"{description}: {count:,} of {total:,}." for description, count in counts.items() if count]
