"""What a source's columns mean: which one fills each field of a question."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product, takewhile
from typing import Any

from anchor_lens.data.options import LETTERS
from anchor_lens.data.readers.cells import VERDICTS, CellError, keyword, unpack
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.errors import AnchorLensError

# For each field, groups of column names from the surest to the least sure. The first group present is used.
KNOWN_NAMES = {
    "question": ["question", "question_text questions", "query prompt input problem q", "instruction"],
    "gold": [
        "gold gold_answer gold_answers golden_answer golden_answers correct_answer correct_answers "
        "possible_answers accepted_answers ground_truth ground_truths expected_answer reference_answer",
        "answer answers answer.value answer_text",
        "reference references target targets label output obj a",
        "answer_key correct_option correct_choice answer_idx answer_index",
        "completion response best_answer",
    ],
    "id": ["id", "_id", "question_id", "qid", "uid"],
    "subject": ["subject subj", "metadata.subj", "s_wiki_title"],
    "relation": ["relation prop property", "metadata.prop"],
    "popularity": ["popularity", "s_pop", "pop", "metadata.s_pop"],
    "context": ["context", "passage"],
    "prediction": ["prediction", "model_answer generated_answer predicted_answer"],
    "exact_question": ["exact_question"],
    "exact_answer": ["exact_answer"],
    "choices": ["choices choices.text", "options answer_choices"],
    "correct": ["correct is_correct correctness automatic_correctness"],
}
FIELDS = (*KNOWN_NAMES, "gold_index")
# Columns that show a header to be one, although they fill no field as they stand.
_LAYOUT_NAMES = {
    "question": "messages conversations question.stem doc",
    "gold": "messages conversations reward_model reward_model.ground_truth answer.mention mc1_targets",
}
# Beside a verdict, these hold the answer that it judges.
_REPLY_NAMES = "response completion generation reply model_output model_response output"
_OPTION_PREFIXES = ("", "option", "choice", "answer", "op")
ALIAS_NAMES = "aliases answer.aliases"
# LLM Foundry keeps each question in a ready-made prompt, under "context".
FRAMED_QUESTION = re.compile(r"(?:Question|Q): (.*)\n(?:Answer|A):\s*", re.DOTALL)

# For each field that the source has, its columns. Only `gold` and `choices` can have several.
Columns = Mapping[str, Sequence[str]]


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What stays of a column's name when case, spaces and punctuation differ."""
    return re.sub(r"(?<=.)[\W_]+|^\W+", "", name.strip().casefold()) or name


def wants_gold(chosen: Mapping[str, str]) -> bool:
    return chosen.get("gold") != ""


def names_field(names: Iterable[str], field: str, chosen: Mapping[str, str]) -> bool:
    """Whether any of a would-be header's names is a column for the field. A verdict counts for the gold answer."""
    own = (field, "gold_index", "correct") if field == "gold" else (field,)
    known = [name for key in own if chosen.get(key) for name in (chosen[key], chosen[key].split(".")[0])]
    known += [name for key in own if key not in chosen for name in " ".join(KNOWN_NAMES.get(key, ())).split()]
    known += [] if field in chosen else _LAYOUT_NAMES[field].split()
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


def choose_columns(rows: Sequence[Row], chosen: Mapping[str, str], origin: str) -> tuple[Columns, list[str]]:
    """The user's columns, and known names for the other fields, with notes. An empty name turns a field off."""
    available, columns, notes = _Available(rows, origin), dict[str, list[str]](), []
    for field, name in chosen.items():
        names = name.split(",") if field == "choices" and not available.has(name) else [name]
        columns["gold" if field == "gold_index" else field] = available.take(list(filter(None, map(str.strip, names))))
    for field in [field for field in KNOWN_NAMES if field not in (*columns, "gold", "correct")]:
        found = next(filter(None, map(available.among, KNOWN_NAMES[field])), [])
        columns[field] = _at_most_one(found, field, origin)
    if "choices" not in chosen and not columns["choices"]:
        columns["choices"] = available.take(_option_columns(available))
    if wants_gold(chosen):
        notes += _settle_verdicts(available, columns, chosen)
    if "gold" not in columns:
        columns["gold"], said = _gold_columns(available, bool(columns["choices"] or not columns["prediction"]))
        notes += said

    if not columns["question"] and columns["context"] and _holds_prompts(rows, columns["context"][0]):
        columns["question"], columns["context"] = columns["context"], []
    is_gradable = columns["gold"] or columns.get("correct") or not wants_gold(chosen)
    for field, what, is_there in (
        ("question", "questions", columns["question"]),
        ("gold", "gold answers", is_gradable),
    ):
        if not is_there:
            raise AnchorLensError(
                f"{origin} has no column of {what} (from {rows[0].where.removesuffix(f' of {origin}')} on "
                f"it has {available}); if they go by another name, give it with --column {field}=NAME."
            )
    if "gold_index" in chosen and ("gold" in chosen or not columns["choices"]):
        raise AnchorLensError("gold_index takes the place of gold, for questions that have choices.")
    notes += _unused(available, columns, chosen) if wants_gold(chosen) else []
    return {field: found for field, found in columns.items() if found}, notes


def _unused(available: "_Available", columns: Columns, chosen: Mapping[str, str]) -> list[str]:
    """Notes on columns that look like predictions or verdicts, but not surely enough to be read as such."""
    field = "correct" if columns["prediction"] else "prediction"
    if field in chosen or columns.get(field):
        return []
    names = [name for key, name in available.spelling.items() if re.search("correct$|verdict|judge?ment", key)]
    names = [name for name in names if available.holds_verdicts(name)]
    names = names if field == "correct" else available.among(_REPLY_NAMES)
    unused = [name for name in names if name not in columns["gold"] and name_key(name) not in available.taken]
    return [f"The column {name} is not used; to use it, give --column {field}={name}." for name in unused[:1]]


class _Available:
    """The columns that a source has, and which of them have a use already."""

    def __init__(self, rows: Sequence[Row], origin: str) -> None:
        self.rows, self.origin = rows, origin
        self.spelling = {name_key(str(name)): str(name).strip() for row in rows for name in row.cells}
        self.taken: set[str] = set()

    def __str__(self) -> str:
        own = [name for name in self.spelling.values() if name.partition(" (")[0] not in FIELDS or " (" not in name]
        return ", ".join(name[:40] for name in own[:30]) or "none"

    def has(self, column: str) -> bool:
        if name_key(column) in self.spelling:
            return True
        has_outer = name_key(column.split(".")[0]) in self.spelling
        return has_outer and any(look_up(row.cells, column) for row in self.rows)

    def among(self, group: str) -> list[str]:
        """The group's columns that have no other use, as the source spells them."""
        # An answer record is read whole, so "answer.value" counts only as the name of a flattened column.
        return [
            self.spelling.get(name_key(name), name)
            for name in group.split()
            if name_key(name) not in self.taken
            and (name_key(name) in self.spelling or (name.startswith("metadata.") and self.has(name)))
        ]

    def take(self, columns: list[str]) -> list[str]:
        for column in columns:
            if not self.has(column):
                raise AnchorLensError(f"{self.origin} has no column {column!r}; its columns are {self}.")
        self.taken |= set(map(name_key, columns))
        return columns

    def words(self, column: str) -> list[str]:
        return [word for row in self.rows for cell in look_up(row.cells, column) if (word := keyword(cell))]

    def holds_verdicts(self, column: str) -> bool:
        """Most cells decide, so that a stray one is reported. So is -1, which may mean wrong or unlabelled."""
        # A reply counts by its opening: "No, it is not".
        openings = [re.split(r"[.,!] ", word, maxsplit=1)[0] for word in self.words(column)]
        return 2 * sum(word in VERDICTS or word == "-1" for word in openings) > len(openings)

    def holds_only_verdicts(self, column: str) -> bool:
        """Whether it says right or wrong, unlike the classes yes and no, or 0, 1 and 2."""
        is_class = (
            word in ("yes", "no", "y", "n") or (word.isdecimal() and word not in VERDICTS)
            for word in set(self.words(column))
        )
        return self.holds_verdicts(column) and not any(is_class)


def _option_columns(available: _Available) -> list[str]:
    """Columns A to D and the like: option_a, choice1. A lone A is an answer, and answer1 may be an alias."""
    for prefix, labels in product(_OPTION_PREFIXES, (LETTERS, "0123456789", "123456789")):
        run = list(takewhile(bool, (available.among(prefix + label) for label in labels)))
        if len(run) > 1 and (labels == LETTERS or prefix in ("option", "choice")):
            return [name for (name,) in run]
    return []


def _settle_verdicts(available: _Available, columns: dict[str, list[str]], chosen: Mapping[str, str]) -> list[str]:
    """Find a column of verdicts and the predictions that it judges, since neither is a gold answer. Returns notes."""
    origin, notes = available.origin, []
    replies = [] if "prediction" in chosen else available.among(_REPLY_NAMES)
    if "correct" not in columns:
        named = [name for name in available.among(KNOWN_NAMES["correct"][0]) if available.holds_verdicts(name)]
        labels = available.among("label") if columns["prediction"] or replies else []
        labels = [name for name in labels if available.holds_only_verdicts(name)]
        columns["correct"] = _at_most_one(named or labels, "correct", origin)
    if not columns["correct"]:
        return []
    verdicts = columns["correct"][0]
    answers = columns.get("gold") or [n for g in KNOWN_NAMES["gold"] for n in available.among(g) if n != verdicts]
    if not columns["prediction"] and replies:
        columns["prediction"] = available.take(_at_most_one(replies, "prediction", origin))
        notes.append(f"The predictions are from {replies[0]}.")
    answers = [name for name in answers if name not in columns["prediction"]]
    if not columns["prediction"]:
        if "correct" in chosen or set(answers) & set(available.among("answer")) or not (answers or columns["choices"]):
            other = "correct= to ignore it" if answers else f"gold={verdicts} if it holds the gold answers"
            raise AnchorLensError(
                f"In {origin}, the column {verdicts} holds verdicts, but no column is known to hold the answers that "
                f"it judges; give --column prediction={[*available.among('answer'), 'NAME'][0]}, or --column {other}."
            )
        columns["correct"] = []
        note = f"The column {verdicts} is not used; name the answers that it judges with --column prediction=NAME."
        return [note] * bool(answers)
    is_unsure = "correct" not in chosen and name_key(verdicts) == "label" and not answers
    if is_unsure and (columns["choices"] or available.holds_verdicts(columns["prediction"][0])):
        raise AnchorLensError(
            f"In {origin}, the column {verdicts} could be the gold answer or a verdict on "
            f"{columns['prediction'][0]}; give --column gold={verdicts} or --column correct={verdicts}."
        )
    available.take(columns["correct"])
    return [*notes, f"The verdicts are from {verdicts}."]


def _gold_columns(available: _Available, correct_may_be_gold: bool) -> tuple[list[str], list[str]]:
    """Answers and their aliases are joined. Beside a column called gold, "answer" may be a model's."""
    explicit, usual, *vague = map(available.among, [*KNOWN_NAMES["gold"], "correct" * correct_may_be_gold])
    found = explicit or usual or _at_most_one(next(filter(None, vague), []), "gold", available.origin)
    found = found + available.among(ALIAS_NAMES)
    passed_over = f", not from {', '.join(usual)}" if explicit and usual else ""
    is_obvious = not found or len(found) == len(explicit + usual) == 1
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
