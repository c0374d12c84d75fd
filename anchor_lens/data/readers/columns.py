"""Decide which of a source's columns fills each field of a question."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anchor_lens.data.readers.cells import CellError, unpack
from anchor_lens.data.readers.rows import Row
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


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Sequence[str]]
    """For each field that the source has, its columns. Only `gold` can have several."""
    notes: Sequence[str] = ()


@functools.lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What stays of a column's name when case, spaces and punctuation differ."""
    return re.sub(r"(?<=.)[\W_]+|^\W+", "", name.strip().casefold()) or name


def check_fields(columns: Mapping[str, str]) -> None:
    for field in columns:
        if field not in KNOWN_NAMES:
            raise AnchorLensError(f"There is no field {field!r}; the fields are {', '.join(KNOWN_NAMES)}.")


def wants_gold(chosen: Mapping[str, str]) -> bool:
    return chosen.get("gold") != ""


def names_field(names: Iterable[str], field: str, chosen: Mapping[str, str]) -> bool:
    """Whether any of a would-be header's names is a column for the field."""
    known = [chosen[field], chosen[field].split(".")[0]] if field in chosen else _known(field)
    return not set(map(name_key, known)).isdisjoint(map(name_key, names))


def _known(field: str) -> list[str]:
    return " ".join(KNOWN_NAMES[field]).split()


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


def choose_layout(rows: Sequence[Row], chosen: Mapping[str, str], origin: str) -> Layout:
    """The user's columns, and known names for the other fields. An empty name turns a field off."""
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
    return Layout({field: found for field, found in columns.items() if found}, notes)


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
