"""What a source's columns mean: which one fills each field of a question, and which rows are left out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.readers.cells import (
    CellError,
    as_number,
    as_passage,
    as_question,
    as_text,
    as_texts,
    decimal_mark,
    unpack,
)
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.errors import AnchorLensError

# For each field, groups of column names from the surest to the least sure. The first group present is used.
KNOWN_NAMES = {
    "question": ["question", "question_text questions", "query prompt input problem q"],
    "gold": [
        "gold gold_answer gold_answers golden_answer golden_answers correct_answer correct_answers "
        "possible_answers accepted_answers ground_truth ground_truths expected_answer reference_answer",
        "answer answers answer.value answer_text",
        "reference references target targets label output obj a",
    ],
    "id": ["id", "_id", "question_id", "qid", "uid"],
    "subject": ["subject subj", "metadata.subj", "s_wiki_title"],
    "relation": ["relation prop property", "metadata.prop"],
    "popularity": ["popularity", "s_pop", "pop", "metadata.s_pop"],
    "context": ["context", "passage"],
    "prediction": ["prediction", "model_answer generated_answer predicted_answer"],
    "exact_question": ["exact_question"],
    "exact_answer": ["exact_answer"],
}
ALIAS_NAMES = "aliases answer.aliases"
# LLM Foundry keeps each question in a ready-made prompt, under "context".
FRAMED_QUESTION = re.compile(r"(?:Question|Q): (.*)\n(?:Answer|A):\s*", re.DOTALL)
# What TriviaQA's test split has in place of each answer.
WITHHELD_ANSWER = "<unk>"

# For each field that the source has, its columns. Only `gold` can have several.
Layout = Mapping[str, Sequence[str]]
Converter = Callable[[object], object]


def assemble(rows: Sequence[Row], chosen: Mapping[str, str], origin: str) -> Questions:
    """The rows as questions, with a count of those that are left out."""
    if not rows:
        raise AnchorLensError(f"{origin} has no rows.")
    layout, notes = choose_layout(rows, chosen, origin)
    converters = _converters(rows, layout)
    dropped = Counter[str]()
    distinct: dict[object, Question] = {}
    for row in rows:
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
        raise AnchorLensError(f"{origin} has no {missing}: from {rows[0].where} on, they are empty or withheld.")
    questions, renamed = _with_unique_ids(list(distinct.values()))
    return Questions(tuple(questions), dropped=dict(dropped), notes=(*notes, *_observations(questions, renamed)))


def _converters(rows: Sequence[Row], layout: Layout) -> dict[str, Converter]:
    """How to read each field that is not plain text."""
    columns = layout.get("popularity", ())
    mark = decimal_mark(cell for column in columns for row in rows for cell in look_up(row.cells, column))
    converters: dict[str, Converter] = {
        "question": _question_text,
        "gold": as_texts,
        "popularity": partial(as_number, mark=mark),
        "context": as_passage,
        "exact_question": as_texts,
    }
    if any(name_key(column) == name_key("s_wiki_title") for column in layout.get("subject", ())):
        converters["subject"] = _subject_of_title
    return converters


def _question_text(value: object) -> str | None:
    text = as_question(value)
    framed = FRAMED_QUESTION.fullmatch(text or "")
    return as_question(framed[1]) if framed else text


def _subject_of_title(value: object) -> str | None:
    """Mercury, from Wikipedia's "Mercury (planet)"."""
    return re.sub(r" \([^()]*\)$", "", as_text(value) or "") or None


def _question(row: Row, layout: Layout, converters: Mapping[str, Converter]) -> Question:
    fields: dict[str, Any] = {}
    gold: list[str] = []
    for field, columns in layout.items():
        for column in columns:
            value = _read(row, column, converters.get(field, as_text))
            if field == "gold":
                gold += [answer for answer in value if answer != WITHHELD_ANSWER]
            elif value is not None:
                fields[field] = value
    return Question(text=fields.pop("question", ""), gold=tuple(dict.fromkeys(gold)), **fields)


def _read(row: Row, column: str, convert: Converter) -> Any:
    try:
        first, *others = map(convert, look_up(row.cells, column) or [None])
        if any(other != first for other in others):
            raise CellError("is there more than once, with different values")
    except CellError as problem:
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


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What stays of a column's name when case, spaces and punctuation differ."""
    return re.sub(r"(?<=.)[\W_]+|^\W+", "", name.strip().casefold()) or name


def wants_gold(chosen: Mapping[str, str]) -> bool:
    return chosen.get("gold") != ""


def names_field(names: Iterable[str], field: str, chosen: Mapping[str, str]) -> bool:
    """Whether any of a would-be header's names is a column for the field."""
    known = [chosen[field], chosen[field].split(".")[0]] if field in chosen else " ".join(KNOWN_NAMES[field]).split()
    return not set(map(name_key, known)).isdisjoint(map(name_key, names))


def look_up(cells: Mapping[Any, Any], column: str) -> list[object]:
    """Every cell under the name: none, one, or several if the row spells the name in several ways."""
    key = name_key(column)
    if found := [value for name, value in cells.items() if name_key(str(name)) == key]:
        return found
    outer, dot, inner = column.partition(".")
    records = map(_record, look_up(cells, outer)) if dot else ()
    return [value for record in records for value in look_up(record, inner)]


def _record(value: object) -> Mapping[Any, Any]:
    try:
        value = unpack(value)
    except CellError:
        return {}
    return value if isinstance(value, Mapping) else {}


def choose_layout(rows: Sequence[Row], chosen: Mapping[str, str], origin: str) -> tuple[Layout, list[str]]:
    """The user's columns, and known names for the other fields, with notes. An empty name turns a field off."""
    available = _Columns(rows, chosen)
    for column in filter(None, chosen.values()):
        if not available.has(column):
            raise AnchorLensError(f"{origin} has no column {column!r}; its columns are {available}.")
    columns = {field: [column] if column else [] for field, column in chosen.items()}
    notes: list[str] = []
    for field in KNOWN_NAMES:
        if field == "gold" and field not in chosen:
            columns[field], notes = _gold_columns(available, origin)
        elif field not in chosen:
            found = next(filter(None, map(available.among, KNOWN_NAMES[field])), [])
            columns[field] = _at_most_one(found, field, origin)

    if not columns["question"] and columns["context"] and _holds_prompts(rows, columns["context"][0]):
        columns["question"], columns["context"] = columns["context"], []
    for field, what in (("question", "questions"), ("gold", "gold answers")):
        if not columns[field] and (field != "gold" or wants_gold(chosen)):
            raise AnchorLensError(
                f"{origin} has no column of {what} (from {rows[0].where.removesuffix(f' of {origin}')} on "
                f"it has {available}); if they go by another name, give it with --column {field}=NAME."
            )
    return {field: found for field, found in columns.items() if found}, notes


class _Columns:
    """The columns that a source has."""

    def __init__(self, rows: Sequence[Row], chosen: Mapping[str, str]) -> None:
        self.rows = rows
        self.spelling = {name_key(str(name)): str(name).strip() for row in rows for name in row.cells}
        self.taken = set(map(name_key, chosen.values()))

    def __str__(self) -> str:
        return ", ".join(name[:40] for name in list(self.spelling.values())[:30]) or "none"

    def has(self, column: str) -> bool:
        if name_key(column) in self.spelling:
            return True
        has_outer = name_key(column.split(".")[0]) in self.spelling
        return has_outer and any(look_up(row.cells, column) for row in self.rows)

    def among(self, group: str) -> list[str]:
        """The group's columns that the user has not given another use, as the source spells them."""
        # An answer record is read whole, so "answer.value" counts only as the name of a flattened column.
        return [
            self.spelling.get(name_key(name), name)
            for name in group.split()
            if name_key(name) not in self.taken
            and (name_key(name) in self.spelling or (name.startswith("metadata.") and self.has(name)))
        ]


def _gold_columns(available: _Columns, origin: str) -> tuple[list[str], list[str]]:
    """Answers and their aliases are joined. Beside a column called gold, "answer" may be a model's."""
    explicit, plain, vague = map(available.among, KNOWN_NAMES["gold"])
    found = (explicit or plain or _at_most_one(vague, "gold", origin)) + available.among(ALIAS_NAMES)
    passed_over = f", not from {', '.join(plain)}" if explicit and plain else ""
    is_obvious = len(found) == len(explicit + plain) == 1
    return found, [] if is_obvious else [f"The gold answers are from {', '.join(found)}{passed_over}."]


def _at_most_one(found: list[str], field: str, origin: str) -> list[str]:
    if len(found) > 1:
        raise AnchorLensError(
            f"In {origin}, any of the columns {', '.join(found)} could be the {field}; "
            f"choose with --column {field}=NAME."
        )
    return found


def _holds_prompts(rows: Sequence[Row], column: str) -> bool:
    return all(FRAMED_QUESTION.fullmatch(str(cell)) for row in rows for cell in look_up(row.cells, column))
