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
    names = list(dict.fromkeys(str(name) for row in rows for name in row.cells))
    listing = ", ".join(names[:30]) or "none"
    spelling = {name_key(name): name for name in names}
    taken = {name_key(column) for column in chosen.values()}

    def has(column: str) -> bool:
        if name_key(column) in spelling:
            return True
        return name_key(column.split(".")[0]) in spelling and any(look_up(row.cells, column) for row in rows)

    def present(group: str) -> list[str]:
        # An answer record is read whole, so "answer.value" counts only as the name of a flattened column.
        found = [name for name in group.split() if name_key(name) not in taken]
        found = [n for n in found if name_key(n) in spelling or (n.startswith("metadata.") and has(n))]
        return [spelling.get(name_key(name), name) for name in found]

    columns: dict[str, list[str]] = {}
    notes = []
    for field, groups in KNOWN_NAMES.items():
        if field in chosen:
            if chosen[field] and not has(chosen[field]):
                raise AnchorLensError(f"{origin} has no column {chosen[field]!r}; its columns are {listing}.")
            columns[field] = [chosen[field]] if chosen[field] else []
            continue
        found, *passed_over = [names for names in map(present, groups) if names] or [[]]
        can_merge = field == "gold" and found != present(groups[-1])
        if len(found) > 1 and not can_merge:
            raise AnchorLensError(
                f"In {origin}, any of the columns {', '.join(found)} could be the {field}; "
                f"choose with --column {field}=NAME."
            )
        if field == "gold":
            found = found + present(ALIAS_NAMES)
            if rivals := [name for name in present(groups[1]) if passed_over and name not in found]:
                notes.append(f"The gold answers are from {', '.join(found)}, not from {', '.join(rivals)}.")
            elif len(found) > 1:
                notes.append(f"The gold answers join the columns {', '.join(found)}.")
        columns[field] = found

    if not columns["question"] and columns["context"] and _holds_prompts(rows, columns["context"][0]):
        columns["question"], columns["context"] = columns["context"], []
    for field, what in (("question", "questions"), ("gold", "gold answers")):
        if not columns[field]:
            raise AnchorLensError(
                f"{origin} has no column of {what} ({rows[0].where} has {listing}); "
                f"if one of these holds them, name it with --column {field}=NAME."
            )
    return Layout({field: found for field, found in columns.items() if found}, notes)


def _holds_prompts(rows: Sequence[Row], column: str) -> bool:
    return all(FRAMED_QUESTION.fullmatch(str(cell)) for row in rows for cell in look_up(row.cells, column))
