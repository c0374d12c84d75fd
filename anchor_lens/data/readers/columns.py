"""Decides which of a source's columns fills each field of a question.

`choose_columns` settles the fields in this order, since a column that an early step takes is closed to later ones:

1. Take the columns that the user named.
2. Find the simple fields by their known names, and options that have a column each.
3. Find a column of verdicts or of wrong spans, and the predictions that it judges.
4. Find the gold answers.
5. Find passages among the columns that are left.
6. Refuse a source that lacks questions, or anything to grade them by.
7. Write notes on the columns that are not used.

Where a wrong guess would silently change the results, the source is refused with the option that settles it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from statistics import median
from typing import Any

from anchor_lens.data.options import LETTERS
from anchor_lens.data.readers.cells import VERDICTS, CellError, as_passage, keyword, plain, unpack
from anchor_lens.data.readers.gold import worked_result
from anchor_lens.data.readers.table_reader import Row, filled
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
    "context_answer": ["context_answer passage_answer"],
    "system": ["system system_prompt system_message"],
    "prediction": ["prediction", "model_answer generated_answer predicted_answer"],
    "exact_question": ["exact_question"],
    "exact_answer": ["exact_answer"],
    "choices": ["choices choices.text", "options answer_choices"],
    "correct": ["correct is_correct correctness automatic_correctness"],
    "wrong_spans": ["wrong_spans"],
    "writer": ["writer"],
}
# These take the place of `gold` where it holds the right option's number, and say where the count starts.
NUMBERED_GOLD = {"gold_index": "index", "gold_number": "number"}
FIELDS = (*KNOWN_NAMES, *NUMBERED_GOLD)
# Columns that show a header to be one, although they fill no field as they stand.
_LAYOUT_NAMES = {
    "question": "messages conversations conversation question.stem doc model_input",
    "gold": "messages conversations conversation reward_model reward_model.ground_truth answer.mention mc1_targets "
    "hard_labels soft_labels",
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
# What may come before the label in the name of one option's column, as in "A", "option_a" or "choice1".
_OPTION_PREFIXES = ("", "option", "choice", "answer", "op")
ALIAS_NAMES = "aliases answer.aliases"
# LLM Foundry keeps each question in a ready-made prompt, under "context".
FRAMED_QUESTION = re.compile(r"(?:Question|Q): (.*)\n(?:Answer|A):\s*", re.DOTALL)

# For each field that the source has, its columns. Only `gold`, `choices` and `context` can have several.
Columns = Mapping[str, Sequence[str]]


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Return a column's name without case, spaces or punctuation, so that "Gold Answer" matches "gold_answer"."""
    return re.sub(r"(?<=.)[\W_]+|^\W+", "", name.strip().casefold()) or name


def wants_gold(chosen: Mapping[str, str]) -> bool:
    """Whether gold answers are needed. The user turns them off to read questions that are only to be scored."""
    return chosen.get("gold") != ""


def names_field(names: Iterable[str], field: str, chosen: Mapping[str, str]) -> bool:
    """Whether any of a would-be header's names is a column for the field. A verdict counts for the gold answer."""
    fields = (field, *NUMBERED_GOLD, "correct", "wrong_spans") if field == "gold" else (field,)
    accepted = []
    for candidate in fields:
        if candidate not in chosen:
            accepted += " ".join(KNOWN_NAMES.get(candidate, ())).split()
        elif chosen[candidate]:
            column = chosen[candidate]
            accepted += [column, _outer_name(column)]
    if field not in chosen:
        accepted += _LAYOUT_NAMES[field].split()
    return not set(map(name_key, accepted)).isdisjoint(map(name_key, names))


def marks_spans(names: Iterable[str], chosen: Mapping[str, str]) -> bool:
    """Whether a header has a column that may hold ranges of characters."""
    accepted = [chosen.get("wrong_spans") or "wrong_spans", "labels", "hard_labels", "soft_labels", "spans"]
    return not set(map(name_key, accepted)).isdisjoint(map(name_key, names))


def _outer_name(column: str) -> str:
    """Return "answer" for "answer.value". A name without a dot is returned whole."""
    return column.partition(".")[0]


def look_up(cells: Mapping[Any, Any], column: str) -> list[object]:
    """Return a row's cells under a name: none, one, or several if the row spells the name in several ways.

    A name with a dot, such as "answer.value", also reaches into a cell that holds a record.
    """
    key = name_key(column)
    matching = [value for name, value in cells.items() if name_key(str(name)) == key]
    if matching or "." not in column:
        return matching
    outer, _, inner = column.partition(".")
    records = map(_record, look_up(cells, outer))
    return [value for record in records for value in look_up(record, inner)]


def _record(value: object) -> Mapping[Any, Any]:
    """Return the record that a cell holds or spells out, or an empty record."""
    try:
        value = unpack(value)
    except CellError:
        return {}
    return value if isinstance(value, Mapping) else {}


def choose_columns(
    rows: Sequence[Row], chosen: Mapping[str, str], origin: str, read_by_layout: Iterable[str] = ()
) -> tuple[Columns, list[str]]:
    """Return the columns for each field that the source has, and notes on how they were chosen.

    Args:
        rows: The source's rows.
        chosen: The column that the user or a layout names for a field. An empty name turns the field off.
        origin: What messages call the source.
        read_by_layout: Columns that a layout has read, and which therefore do not count as unused.
    """
    available = _Available(rows, origin)
    columns = dict[str, list[str]]()
    notes = []

    # 1. The user's columns.
    for field, name in chosen.items():
        may_be_several = field in ("choices", "context") and not available.has(name)
        names = name.split(",") if may_be_several else [name]
        columns["gold" if field in NUMBERED_GOLD else field] = available.take(filled(names))

    # 2. The simple fields.
    for field, groups in KNOWN_NAMES.items():
        if field not in columns and field not in ("gold", "correct", "context"):
            columns[field] = _at_most_one(_first_filled(map(available.among, groups)), field, origin)
    if "choices" not in chosen and not columns["choices"]:
        columns["choices"] = available.take(_option_columns(available))

    # 3. Verdicts.
    if columns["wrong_spans"] and not columns["prediction"]:
        notes += _take_marked_replies(available, columns, chosen)
    if not columns["prediction"] and "writer" not in chosen:  # such a column is about the question
        columns["writer"] = []
    if wants_gold(chosen):
        notes += _settle_verdicts(available, columns, chosen)

    # 4. Gold answers.
    if "gold" not in columns:
        correct_may_be_gold = bool(columns["choices"]) or not columns["prediction"]
        columns["gold"], gold_notes = _gold_columns(available, correct_may_be_gold)
        notes += gold_notes

    # 5. Passages.
    if "context" not in chosen:
        columns["context"], passage_notes = _passage_columns(available, available.unused(columns, read_by_layout))
        notes += passage_notes
    if not columns["question"] and columns["context"] and _holds_prompts(rows, columns["context"][0]):
        columns["question"] = columns["context"]
        columns["context"] = []

    # 6. What is missing.
    _refuse_missing_columns(available, columns, chosen)

    # 7. What is not used.
    if wants_gold(chosen):
        notes += _likely_replies_or_verdicts(available, columns, chosen)
        unused = available.unused(columns, read_by_layout)
        if unused:
            note = f"Columns that are not used: {short_list(unused)}."
            if not columns["subject"] and "subject" not in chosen:
                note += f" If one says what each question is about, give {_column_argument('subject', 'NAME')}."
            notes.append(note)
    elif not columns["prediction"] and "prediction" not in chosen:
        notes += _ignored_answers(available)
    return {field: names for field, names in columns.items() if names}, notes


class _Available:
    """The columns that a source has, what they hold, and which of them a field has taken."""

    def __init__(self, rows: Sequence[Row], origin: str) -> None:
        self.rows = rows
        self.origin = origin
        self.spelling = {name_key(str(name)): str(name).strip() for row in rows for name in row.cells}
        """For each column's `name_key`, the name as the source spells it."""
        self.taken: set[str] = set()
        """The `name_key` of each column that `take` was given."""

    def __str__(self) -> str:
        source_names = [name for name in self.spelling.values() if not _is_from_layout(name)]
        return short_list(source_names) or "none"

    def has(self, column: str) -> bool:
        if name_key(column) in self.spelling:
            return True
        has_outer = name_key(_outer_name(column)) in self.spelling
        return has_outer and any(look_up(row.cells, column) for row in self.rows)

    def among(self, group: str) -> list[str]:
        """Return the columns that are here and not taken, of a group of names with spaces between them."""
        present = []
        for name in group.split():
            key = name_key(name)
            if key in self.taken:
                continue
            # Only metadata is searched inside. An answer record is read whole, so "answer.value" counts only as
            # the name of a flattened column.
            if key in self.spelling or (name.startswith("metadata.") and self.has(name)):
                present.append(self.spelling.get(key, name))
        return present

    def take(self, columns: list[str]) -> list[str]:
        """Mark the columns as taken, and return them. Raise if the source lacks one."""
        for column in columns:
            if not self.has(column):
                raise AnchorLensError(f"{self.origin} has no column {column!r}; its columns are {self}.")
        self.taken |= set(map(name_key, columns))
        return columns

    def unused(self, columns: Columns, read_by_layout: Iterable[str]) -> list[str]:
        """Return the source's columns that hold something and fill no field."""
        used = [name for names in columns.values() for name in names] + list(read_by_layout)
        used_keys = {name_key(part) for name in used for part in (name, _outer_name(name))}
        unused = []
        for key, name in self.spelling.items():
            is_nameless = not name or name.startswith("Unnamed: ")  # as pandas calls a saved index
            if key not in used_keys and not is_nameless and not _is_from_layout(name) and not self.is_blank(name):
                unused.append(name)
        return unused

    def is_blank(self, column: str) -> bool:
        cells = (plain(cell) for row in self.rows for cell in look_up(row.cells, column))
        return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)

    def texts(self, column: str) -> list[str]:
        """Return the first rows' cells as passages, or nothing if the column holds other things than text."""
        cells = (cell for row in self.rows[:_ROWS_JUDGED] for cell in look_up(row.cells, column))
        try:
            return list(filter(None, map(as_passage, cells)))
        except CellError:
            return []

    def median_word_count(self, column: str) -> float:
        """Return the median length of the column's prose. A spelled-out list, such as of aliases, is not prose."""
        lengths = [len(text.split()) for text in self.texts(column) if not text.startswith(("[", "{"))]
        return float(median(lengths)) if lengths else 0.0

    def keywords(self, column: str) -> list[str]:
        """Return the column's cells that are not blank, each in the spelling that `keyword` gives."""
        cells = (cell for row in self.rows for cell in look_up(row.cells, column))
        return list(filter(None, map(keyword, cells)))

    def holds_verdicts(self, column: str) -> bool:
        """Whether most of the column's cells are verdicts, such as 1, 0, true or no.

        A majority is enough, so that a stray cell is reported when the column is read. For the same reason -1 counts
        as a verdict here, though it is refused later: it may mean wrong or unlabelled.
        """
        # A reply counts by its opening: "No, it is not".
        openings = [re.split(r"[.,!] ", word, maxsplit=1)[0] for word in self.keywords(column)]
        verdict_count = sum(word in VERDICTS or word == "-1" for word in openings)
        return 2 * verdict_count > len(openings)

    def holds_only_verdicts(self, column: str) -> bool:
        """Whether the column says right or wrong, and does not name classes such as yes and no, or 0, 1 and 2."""
        words = set(self.keywords(column))
        has_yes_or_no = not words.isdisjoint(("yes", "no", "y", "n"))
        has_other_number = any(word.isdecimal() and word not in VERDICTS for word in words)
        return self.holds_verdicts(column) and not has_yes_or_no and not has_other_number


def _is_from_layout(name: str) -> bool:
    """Whether a layout added the column. Such a column has a name like "gold (verl)"."""
    return " (" in name and name.partition(" (")[0] in FIELDS


def _option_columns(available: _Available) -> list[str]:
    """Return a run of columns that hold an option each, such as A to D, option_a to option_d or choice1 to choice4."""
    for prefix, labels in product(_OPTION_PREFIXES, (LETTERS, "0123456789", "123456789")):
        if labels != LETTERS and prefix not in ("option", "choice"):  # answer1 and answer2 may be aliases
            continue
        run = []
        for label in labels:
            names = available.among(prefix + label)
            if not names:
                break
            run += names
        if len(run) > 1:  # a lone column A holds answers
            return run
    return []


def _settle_verdicts(available: _Available, columns: dict[str, list[str]], chosen: Mapping[str, str]) -> list[str]:
    """Put the column of verdicts, and the column of predictions that it judges, into `columns`. Return notes.

    Both are taken before the gold answers are looked for, since names such as "label" and "output" serve for either.
    """
    reply_columns = [] if "prediction" in chosen else available.among(_REPLY_NAMES)
    if "correct" not in columns:
        columns["correct"] = _verdict_columns(available, has_replies=bool(columns["prediction"] or reply_columns))
    if not columns["correct"]:
        return []
    verdict_column = columns["correct"][0]

    gold_candidates = columns.get("gold")
    if not gold_candidates:
        known_gold = available.among(" ".join(KNOWN_NAMES["gold"]))
        gold_candidates = [name for name in known_gold if name != verdict_column]

    notes = []
    if not columns["prediction"] and reply_columns:
        columns["prediction"] = available.take(_at_most_one(reply_columns, "prediction", available.origin))
        notes.append(f"The predictions are from {reply_columns[0]}.")
    if not columns["prediction"]:
        return _drop_verdicts_without_predictions(available, columns, chosen, gold_candidates)

    # With no other gold answers, a label of 0 or 1 may be the right option, or the answer to a yes-or-no question.
    has_gold = any(name not in columns["prediction"] for name in gold_candidates)
    is_guessed_label = "correct" not in chosen and name_key(verdict_column) == "label"
    prediction_column = columns["prediction"][0]
    if is_guessed_label and not has_gold and (columns["choices"] or available.holds_verdicts(prediction_column)):
        raise AnchorLensError(
            f"In {available.origin}, the column {verdict_column} could be the gold answer or a verdict on "
            f"{prediction_column}; "
            f"give {_column_argument('gold', verdict_column)} or {_column_argument('correct', verdict_column)}."
        )
    available.take(columns["correct"])
    return [*notes, f"The verdicts are from {verdict_column}."]


def _take_marked_replies(available: _Available, columns: dict[str, list[str]], chosen: Mapping[str, str]) -> list[str]:
    """Put the column of replies that the wrong spans mark into `columns`, and return a note."""
    candidates = [] if "prediction" in chosen else _first_filled(map(available.among, (_REPLY_NAMES, "answer")))
    if not candidates:
        raise AnchorLensError(
            f"In {available.origin}, no column is known to hold the replies that {columns['wrong_spans'][0]} marks; "
            f"give {_column_argument('prediction', 'NAME')}, or {_column_argument('wrong_spans', '')} to ignore it."
        )
    columns["prediction"] = available.take(_at_most_one(candidates, "prediction", available.origin))
    return [f"The predictions are from {candidates[0]}."]


def _verdict_columns(available: _Available, has_replies: bool) -> list[str]:
    """Return the column of verdicts, if there is one. A column called "label" counts only beside a model's replies."""
    names = [name for name in available.among(KNOWN_NAMES["correct"][0]) if available.holds_verdicts(name)]
    if not names and has_replies:
        names = [name for name in available.among("label") if available.holds_only_verdicts(name)]
    return _at_most_one(names, "correct", available.origin)


def _drop_verdicts_without_predictions(
    available: _Available, columns: dict[str, list[str]], chosen: Mapping[str, str], gold_candidates: Sequence[str]
) -> list[str]:
    """Leave out a column of verdicts that judges no known column, and return notes.

    Raise instead if the user asked for the verdicts, if they may judge the column "answer", or if the source has
    neither gold answers nor options.
    """
    verdict_column = columns["correct"][0]
    answer_columns = available.among("answer")
    may_judge_answer_column = any(name in gold_candidates for name in answer_columns)
    if "correct" in chosen or may_judge_answer_column or not (gold_candidates or columns["choices"]):
        judged_column = answer_columns[0] if answer_columns else "NAME"
        if gold_candidates:
            alternative = f"{_column_argument('correct', '')} to ignore it"
        else:
            alternative = f"{_column_argument('gold', verdict_column)} if it holds the gold answers"
        raise AnchorLensError(
            f"In {available.origin}, the column {verdict_column} holds verdicts, but no column is known to hold the "
            f"answers that it judges; give {_column_argument('prediction', judged_column)}, or {alternative}."
        )
    columns["correct"] = []
    if not gold_candidates:  # beside options, the column may give the right option's number
        return []
    return [
        f"The column {verdict_column} is not used; "
        f"name the answers that it judges with {_column_argument('prediction', 'NAME')}."
    ]


def _gold_columns(available: _Available, correct_may_be_gold: bool) -> tuple[list[str], list[str]]:
    """Return the columns of gold answers and of their aliases, and a note unless the choice is obvious.

    An explicit name such as "gold" wins over a usual one such as "answer", which beside it may hold a model's answers.
    All the columns of either group are joined. Of the vaguer names, only one column is taken.
    """
    name_groups = list(KNOWN_NAMES["gold"])
    if correct_may_be_gold:
        name_groups.append("correct")
    groups = []
    for name_group in name_groups:
        names = available.among(name_group)
        groups.append([name for name in names if name_key(name) != "solution" or _gives_answers(available, name)])
    # Blank columns count only if all are blank, so that the error can say that the gold answers are empty.
    filled_groups = [[name for name in group if not available.is_blank(name)] for group in groups]
    if any(filled_groups):
        groups = filled_groups

    explicit, usual, *vague_groups = groups
    gold = explicit or usual or _at_most_one(_first_filled(vague_groups), "gold", available.origin)
    # In instruction-tuning data the response is the right one. Elsewhere it may be a model's.
    if [name_key(name) for name in gold] == ["response"] and not available.has("instruction"):
        raise AnchorLensError(
            f"In {available.origin}, the column {gold[0]} could hold the right answers or a model's replies; "
            f"give {_column_argument('gold', gold[0])} if they are right, "
            "or add a column of gold answers or of verdicts."
        )
    gold = gold + available.among(ALIAS_NAMES)
    is_obvious = not gold or (len(gold) == 1 and len(explicit + usual) == 1)
    if is_obvious:
        return gold, []
    passed_over = f", not from {', '.join(usual)}" if explicit and usual else ""
    return gold, [f"The gold answers are from {', '.join(gold)}{passed_over}."]


def _gives_answers(available: _Available, column: str) -> bool:
    """Whether most of a column's worked solutions mark their result, or are short enough to be one."""
    texts = available.texts(column)
    usable = sum(worked_result(text) != text or len(text.split()) <= _MOST_WORDS_OF_AN_ANSWER for text in texts)
    return 2 * usable > len(texts)


def _passage_columns(available: _Available, unused: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return every column that holds a passage, in the source's order, and a note unless the choice is obvious."""
    known_keys = set(map(name_key, KNOWN_NAMES["context"][0].split()))
    passages = [name for name in unused if name_key(name) in known_keys or _seems_a_passage(available, name)]
    if not passages:
        _refuse_unexplained_prose(available, unused)
    is_obvious = len(passages) < 2 and all(name_key(name) in known_keys for name in passages)
    return passages, [] if is_obvious else [f"The passages are from {', '.join(passages)}."]


def _seems_a_passage(available: _Available, column: str) -> bool:
    """Whether a column holds prose under a name such as "article" or "source_text", but not "article_title"."""
    key = name_key(column)
    if not _PASSAGE_WORDS.search(key) or _COMMENTARY_WORDS.search(key.removeprefix("source")):
        return False
    if key.endswith(("title", "titles", "name", "id", "ids", "url")):
        return False
    return available.median_word_count(column) >= _FEWEST_WORDS_OF_PROSE


def _refuse_unexplained_prose(available: _Available, unused: Sequence[str]) -> None:
    """Raise if an unused column holds long prose, and its name does not say that it comments on the answer."""
    for name in unused:
        is_commentary = _COMMENTARY_WORDS.search(name_key(name))
        if not is_commentary and available.median_word_count(name) >= _FEWEST_WORDS_OF_A_PASSAGE:
            raise AnchorLensError(
                f"In {available.origin}, the column {name} reads like a passage that the questions may need; "
                f"give {_column_argument('context', name)} to show it to the model, "
                f"or {_column_argument('context', '')} to leave it out."
            )


def _holds_prompts(rows: Sequence[Row], column: str) -> bool:
    """Whether every cell is a ready-made prompt of the form "Question: ... Answer:"."""
    return all(FRAMED_QUESTION.fullmatch(str(cell)) for row in rows for cell in look_up(row.cells, column))


def _refuse_missing_columns(available: _Available, columns: Columns, chosen: Mapping[str, str]) -> None:
    if not columns["question"]:
        raise _no_column(available, "question", "questions")
    if wants_gold(chosen) and not (columns["gold"] or columns.get("correct") or columns["wrong_spans"]):
        raise _no_column(available, "gold", "gold answers")
    numbered = chosen.keys() & NUMBERED_GOLD
    if numbered and ("gold" in chosen or len(numbered) > 1 or not columns["choices"]):
        raise AnchorLensError(f"{min(numbered)} takes the place of gold, for questions that have choices.")


def _no_column(available: _Available, field: str, contents: str) -> AnchorLensError:
    first_row = available.rows[0].where.removesuffix(f" of {available.origin}")
    if_not_needed = f" If your grader needs none, give {_column_argument(field, '')}." if field == "gold" else ""
    return AnchorLensError(
        f"{available.origin} has no column of {contents} (from {first_row} on it has {available}); "
        f"if they go by another name, give it with {_column_argument(field, 'NAME')}.{if_not_needed}"
    )


def _likely_replies_or_verdicts(available: _Available, columns: Columns, chosen: Mapping[str, str]) -> list[str]:
    """Return a note on a column that looks like predictions or verdicts, but not surely enough to be read as such."""
    field = "correct" if columns["prediction"] else "prediction"
    if field in chosen or columns.get(field):
        return []
    if field == "correct":
        names = [name for key, name in available.spelling.items() if re.search("correct$|verdict|judge?ment", key)]
        names = [name for name in names if available.holds_verdicts(name)]
    else:
        names = available.among(_REPLY_NAMES)
    unused = [name for name in names if name not in columns["gold"] and name_key(name) not in available.taken]
    if not unused:
        return []
    return [f"The column {unused[0]} is not used; to use it, give {_column_argument(field, unused[0])}."]


def _ignored_answers(available: _Available) -> list[str]:
    """Return a note if rows that are read only to be scored have a column of answers, which goes unused."""
    names = available.among(f"answer answers answer_text {_REPLY_NAMES}")
    if not names:
        return []
    return [
        f"The column {names[0]} is ignored, and the model's own replies are scored; "
        f"to score that column's, give {_column_argument('prediction', names[0])}."
    ]


def _first_filled(groups: Iterable[list[str]]) -> list[str]:
    """Return the first group of columns that is not empty, or an empty list."""
    return next(filter(None, groups), [])


def _at_most_one(names: list[str], field: str, origin: str) -> list[str]:
    """Return the candidates for a field. Raise if there are several."""
    if len(names) > 1:
        raise AnchorLensError(
            f"In {origin}, any of the columns {', '.join(names)} could be the {field}; "
            f"choose with {_column_argument(field, 'NAME')}."
        )
    return names


def _column_argument(field: str, column: str) -> str:
    """Return the argument that names a field's column, as a message shows it."""
    return argument("columns", {field: column})


def short_list(names: Sequence[str]) -> str:
    """Join columns' names for a message, within bounds, since a misread file may have very many or very long names."""
    return ", ".join(name[:40] for name in names[:30])
