"""What a source's columns mean: which one fills each field of a question."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product, takewhile
from statistics import median
from typing import Any

from anchor_lens.data.options import LETTERS
from anchor_lens.data.readers.cells import VERDICTS, CellError, as_passage, keyword, plain, unpack
from anchor_lens.data.readers.gold import worked_result
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.errors import AnchorLensError, argument

# For each field, groups of column names from the surest to the least sure. The first group present is used.
KNOWN_NAMES = {
    "question": ["question", "question_text questions", "query prompt input problem q", "instruction"],
    "gold": [
        "gold gold_answer gold_answers golden_answer golden_answers correct_answer correct_answers "
        "possible_answers accepted_answers ground_truth ground_truths expected_answer reference_answer right_answer",
        "answer answers answer.value answer_text",
        "final_answer final_decision",
        "reference references target targets label output obj a",
        "answer_key correct_option correct_choice answer_idx answer_index",
        "completion best_answer",
        "response",
        "solution",
    ],
    "id": ["id", "_id", "question_id", "qid", "uid"],
    "subject": ["subject subj", "metadata.subj", "s_wiki_title"],
    "relation": ["relation prop property", "metadata.prop"],
    "popularity": ["popularity", "s_pop", "pop", "metadata.s_pop"],
    "context": ["context contexts passage passages story"],
    "system": ["system system_prompt system_message"],
    "prediction": ["prediction", "model_answer generated_answer predicted_answer"],
    "exact_question": ["exact_question"],
    "exact_answer": ["exact_answer"],
    "choices": ["choices choices.text", "options answer_choices"],
    "correct": ["correct is_correct correctness automatic_correctness"],
}
# These take the place of `gold` where it holds the right option's number, and say where the count starts.
NUMBERED_GOLD = {"gold_index": "index", "gold_number": "number"}
FIELDS = (*KNOWN_NAMES, *NUMBERED_GOLD)
# Columns that show a header to be one, although they fill no field as they stand.
_LAYOUT_NAMES = {
    "question": "messages conversations question.stem doc",
    "gold": "messages conversations reward_model reward_model.ground_truth answer.mention mc1_targets",
}
# Beside a verdict, these hold the answer that it judges.
_REPLY_NAMES = "response completion generation reply model_output model_response output"
# A column with such a word in its name is a passage if it holds prose.
_PASSAGE_WORDS = re.compile(
    r"context|passage|story|stories|paragraph|article|document|narrative|scenario|situation|background|premise|abstract"
    r"|knowledge|evidence|^(?:body|text|input|support|facts?|ctxs|docs|reading|excerpt|sourcetext|referencetext)$"
)
# Prose under these names is about the answer, and would give it away.
_COMMENTARY_WORDS = re.compile(
    r"answer|explan|solution|rational|reason|thought|cot$|steps|work|hint|lecture|note|comment|descri|source|prompt"
    r"|response|reply|completion|generation|output|prediction|feedback|critique|question|instruction|summary"
)
_FEWEST_WORDS_OF_PROSE = 3
_FEWEST_WORDS_OF_A_PASSAGE = 20
_MOST_WORDS_OF_AN_ANSWER = 5
_ROWS_JUDGED = 200
_OPTION_PREFIXES = ("", "option", "choice", "answer", "op")
ALIAS_NAMES = "aliases answer.aliases"
# LLM Foundry keeps each question in a ready-made prompt, under "context".
FRAMED_QUESTION = re.compile(r"(?:Question|Q): (.*)\n(?:Answer|A):\s*", re.DOTALL)

# For each field that the source has, its columns. Only `gold`, `choices` and `context` can have several.
Columns = Mapping[str, Sequence[str]]


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What stays of a column's name when case, spaces and punctuation differ."""
    return re.sub(r"(?<=.)[\W_]+|^\W+", "", name.strip().casefold()) or name


def wants_gold(chosen: Mapping[str, str]) -> bool:
    return chosen.get("gold") != ""


def names_field(names: Iterable[str], field: str, chosen: Mapping[str, str]) -> bool:
    """Whether any of a would-be header's names is a column for the field. A verdict counts for the gold answer."""
    own = (field, *NUMBERED_GOLD, "correct") if field == "gold" else (field,)
    known = [name for key in own if chosen.get(key) for name in (chosen[key], chosen[key].split(".")[0])]
    known += [name for key in own if key not in chosen for name in " ".join(KNOWN_NAMES.get(key, ())).split()]
    known += [] if field in chosen else _LAYOUT_NAMES[field].split()
    return not set(map(name_key, known)).isdisjoint(map(name_key, names))


def look_up(cells: Mapping[Any, Any], column: str) -> list[object]:
    """Every cell under the name: none, one, or several if the row spells the name in several ways."""
    key = name_key(column)
    found = [value for name, value in cells.items() if name_key(str(name)) == key]
    if found:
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


def choose_columns(
    rows: Sequence[Row], chosen: Mapping[str, str], origin: str, read_by_layout: Iterable[str] = ()
) -> tuple[Columns, list[str]]:
    """The user's columns, and known names for the other fields, with notes. An empty name turns a field off."""
    available = _Available(rows, origin)
    columns = dict[str, list[str]]()
    notes = []
    for field, name in chosen.items():
        names = name.split(",") if field in ("choices", "context") and not available.has(name) else [name]
        columns["gold" if field in NUMBERED_GOLD else field] = available.take(list(filter(None, map(str.strip, names))))
    for field in [field for field in KNOWN_NAMES if field not in (*columns, "gold", "correct", "context")]:
        found = next(filter(None, map(available.among, KNOWN_NAMES[field])), [])
        columns[field] = _at_most_one(found, field, origin)
    if "choices" not in chosen and not columns["choices"]:
        columns["choices"] = available.take(_option_columns(available))
    if wants_gold(chosen):
        notes += _settle_verdicts(available, columns, chosen)
    if "gold" not in columns:
        columns["gold"], said = _gold_columns(available, bool(columns["choices"] or not columns["prediction"]))
        notes += said

    if "context" not in chosen:
        columns["context"], said = _passage_columns(available, available.unused(columns, read_by_layout))
        notes += said
    if not columns["question"] and columns["context"] and _holds_prompts(rows, columns["context"][0]):
        columns["question"] = columns["context"]
        columns["context"] = []
    is_gradable = columns["gold"] or columns.get("correct") or not wants_gold(chosen)
    for field, what, is_there in (
        ("question", "questions", columns["question"]),
        ("gold", "gold answers", is_gradable),
    ):
        if not is_there:
            raise AnchorLensError(
                f"{origin} has no column of {what} (from {rows[0].where.removesuffix(f' of {origin}')} on "
                f"it has {available}); if they go by another name, give it with {_naming(field, 'NAME')}."
            )
    numbered = chosen.keys() & NUMBERED_GOLD
    if numbered and ("gold" in chosen or len(numbered) > 1 or not columns["choices"]):
        raise AnchorLensError(f"{min(numbered)} takes the place of gold, for questions that have choices.")
    unused = available.unused(columns, read_by_layout)
    if wants_gold(chosen):
        notes += _likely_replies_or_verdicts(available, columns, chosen)
        notes += [f"Columns that are not used: {', '.join(name[:40] for name in unused[:30])}."] if unused else []
    elif not columns["prediction"] and "prediction" not in chosen:
        notes += _ignored_answers(available)
    return {field: found for field, found in columns.items() if found}, notes


def _naming(field: str, column: str) -> str:
    return argument("columns", {field: column})


def _passage_columns(available: "_Available", unused: Sequence[str]) -> tuple[list[str], list[str]]:
    """Every column that holds a passage, in the source's order, and a note unless that is obvious."""
    sure = set(map(name_key, KNOWN_NAMES["context"][0].split()))
    passages = [
        name
        for name in unused
        if name_key(name) in sure
        or (
            _PASSAGE_WORDS.search(name_key(name))
            and not _COMMENTARY_WORDS.search(name_key(name).removeprefix("source"))
            and not name_key(name).endswith(("title", "titles", "name", "id", "ids", "url"))
            and available.typical_words(name) >= _FEWEST_WORDS_OF_PROSE
        )
    ]
    for name in () if passages else unused:
        if not _COMMENTARY_WORDS.search(name_key(name)) and available.typical_words(name) >= _FEWEST_WORDS_OF_A_PASSAGE:
            raise AnchorLensError(
                f"In {available.origin}, the column {name} reads like a passage that the questions may need; "
                f"give {_naming('context', name)} to show it to the model, or {_naming('context', '')} to leave it out."
            )
    is_obvious = len(passages) < 2 and all(name_key(name) in sure for name in passages)
    return passages, [] if is_obvious else [f"The passages are from {', '.join(passages)}."]


def _ignored_answers(available: "_Available") -> list[str]:
    return [
        f"The column {name} is ignored, and the model's own replies are scored; "
        f"to score that column's, give {_naming('prediction', name)}."
        for name in available.among(f"answer answers answer_text {_REPLY_NAMES}")[:1]
    ]


def _likely_replies_or_verdicts(available: "_Available", columns: Columns, chosen: Mapping[str, str]) -> list[str]:
    """Notes on columns that look like predictions or verdicts, but not surely enough to be read as such."""
    field = "correct" if columns["prediction"] else "prediction"
    if field in chosen or columns.get(field):
        return []
    names = [name for key, name in available.spelling.items() if re.search("correct$|verdict|judge?ment", key)]
    names = [name for name in names if available.holds_verdicts(name)]
    names = names if field == "correct" else available.among(_REPLY_NAMES)
    unused = [name for name in names if name not in columns["gold"] and name_key(name) not in available.taken]
    return [f"The column {name} is not used; to use it, give {_naming(field, name)}." for name in unused[:1]]


class _Available:
    """The columns that a source has, and which of them have a use already."""

    def __init__(self, rows: Sequence[Row], origin: str) -> None:
        self.rows = rows
        self.origin = origin
        self.spelling = {name_key(str(name)): str(name).strip() for row in rows for name in row.cells}
        self.taken: set[str] = set()

    def __str__(self) -> str:
        own = [name for name in self.spelling.values() if not _is_from_layout(name)]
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

    def unused(self, columns: Columns, read_by_layout: Iterable[str]) -> list[str]:
        """The source's own columns that hold something and fill no field."""
        used = [name for names in columns.values() for name in names] + list(read_by_layout)
        keys = {name_key(part) for name in used for part in (name, name.split(".")[0])}
        spare = (name for key, name in self.spelling.items() if key not in keys and not _is_from_layout(name))
        return [name for name in spare if name and not name.startswith("Unnamed: ") and not self.is_blank(name)]

    def is_blank(self, column: str) -> bool:
        cells = (plain(cell) for row in self.rows for cell in look_up(row.cells, column))
        return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)

    def texts(self, column: str) -> list[str]:
        """The first rows' cells as passages, or nothing if the column holds other things than text."""
        cells = (cell for row in self.rows[:_ROWS_JUDGED] for cell in look_up(row.cells, column))
        try:
            return list(filter(None, map(as_passage, cells)))
        except CellError:
            return []

    def typical_words(self, column: str) -> float:
        """A list that a cell spells out, such as a subject's aliases, is no prose."""
        lengths = [len(text.split()) for text in self.texts(column) if not text.startswith(("[", "{"))]
        return float(median(lengths)) if lengths else 0.0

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


def _is_from_layout(name: str) -> bool:
    return " (" in name and name.partition(" (")[0] in FIELDS


def _option_columns(available: _Available) -> list[str]:
    """Columns A to D and the like: option_a, choice1. A lone A is an answer, and answer1 may be an alias."""
    for prefix, labels in product(_OPTION_PREFIXES, (LETTERS, "0123456789", "123456789")):
        run = list(takewhile(bool, (available.among(prefix + label) for label in labels)))
        if len(run) > 1 and (labels == LETTERS or prefix in ("option", "choice")):
            return [name for (name,) in run]
    return []


def _settle_verdicts(available: _Available, columns: dict[str, list[str]], chosen: Mapping[str, str]) -> list[str]:
    """Find a column of verdicts and the predictions that it judges, since neither is a gold answer. Returns notes."""
    origin = available.origin
    notes = []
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
            other = f"{_naming('gold', verdicts)} if it holds the gold answers"
            other = f"{_naming('correct', '')} to ignore it" if answers else other
            raise AnchorLensError(
                f"In {origin}, the column {verdicts} holds verdicts, but no column is known to hold the answers that "
                f"it judges; give {_naming('prediction', [*available.among('answer'), 'NAME'][0])}, or {other}."
            )
        columns["correct"] = []
        note = (
            f"The column {verdicts} is not used; name the answers that it judges with {_naming('prediction', 'NAME')}."
        )
        return [note] * bool(answers)
    is_unsure = "correct" not in chosen and name_key(verdicts) == "label" and not answers
    if is_unsure and (columns["choices"] or available.holds_verdicts(columns["prediction"][0])):
        raise AnchorLensError(
            f"In {origin}, the column {verdicts} could be the gold answer or a verdict on "
            f"{columns['prediction'][0]}; give {_naming('gold', verdicts)} or {_naming('correct', verdicts)}."
        )
    available.take(columns["correct"])
    return [*notes, f"The verdicts are from {verdicts}."]


def _gold_columns(available: _Available, correct_may_be_gold: bool) -> tuple[list[str], list[str]]:
    """Answers and their aliases are joined. Beside a column called gold, "answer" may be a model's."""
    groups = [available.among(names) for names in [*KNOWN_NAMES["gold"], "correct" if correct_may_be_gold else ""]]
    groups = [
        [name for name in group if name_key(name) != "solution" or _gives_answers(available, name)] for group in groups
    ]
    filled = [[name for name in group if not available.is_blank(name)] for group in groups]
    explicit, usual, *vague = filled if any(filled) else groups
    found = explicit or usual or _at_most_one(next(filter(None, vague), []), "gold", available.origin)
    if [name_key(name) for name in found] == ["response"] and not available.has("instruction"):
        raise AnchorLensError(
            f"In {available.origin}, the column {found[0]} could hold the right answers or a model's replies; "
            f"give {_naming('gold', found[0])} if they are right, or add a column of gold answers or of verdicts."
        )
    found = found + available.among(ALIAS_NAMES)
    passed_over = f", not from {', '.join(usual)}" if explicit and usual else ""
    is_obvious = not found or len(found) == len(explicit + usual) == 1
    return found, [] if is_obvious else [f"The gold answers are from {', '.join(found)}{passed_over}."]


def _gives_answers(available: _Available, column: str) -> bool:
    """A worked solution serves as a gold answer only if it marks its result."""
    texts = available.texts(column)
    usable = sum(worked_result(text) != text or len(text.split()) <= _MOST_WORDS_OF_AN_ANSWER for text in texts)
    return 2 * usable > len(texts)


def _at_most_one(found: list[str], field: str, origin: str) -> list[str]:
    if len(found) > 1:
        raise AnchorLensError(
            f"In {origin}, any of the columns {', '.join(found)} could be the {field}; "
            f"choose with {_naming(field, 'NAME')}."
        )
    return found


def _holds_prompts(rows: Sequence[Row], column: str) -> bool:
    return all(FRAMED_QUESTION.fullmatch(str(cell)) for row in rows for cell in look_up(row.cells, column))
