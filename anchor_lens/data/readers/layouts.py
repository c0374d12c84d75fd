"""Layouts whose fields are not simply columns: nested files, conversations, and what other tools write."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anchor_lens.data.options import LETTERS
from anchor_lens.data.readers.cells import CellError, as_text, as_texts, keyword, plain, unpack
from anchor_lens.data.readers.columns import look_up, names_field
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.data.replies import without_end
from anchor_lens.errors import AnchorLensError, argument

Cells = Mapping[Any, Any]
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "observation", "ipython"), "tool"),
}
_CHAT_COLUMNS = ("messages", "conversations", "conversation", "prompt", "input")
_REPLIES = {"resps", "filtered_resps"}
_ROWS_TRIED = 100


@dataclass(frozen=True)
class Layout:
    name: str
    fits: Callable[[Cells], object]
    fields: Callable[[Cells], dict[str, object]]
    """The value of each field that the layout settles. Other fields are found by their columns' names."""
    off: tuple[str, ...] = ()
    """Fields for which a column of the usual name holds something else."""
    note: str = ""
    reads: tuple[str, ...] = ()
    """The columns that it draws on, which are therefore not unused."""
    lists_gold_first: bool = False


def _cell(cells: Cells, column: str) -> Any:
    return plain(next(iter(look_up(cells, column)), None))


def _nested(cells: Cells, column: str) -> Any:
    """A list or record, also where a text cell spells one out."""
    try:
        return unpack(_cell(cells, column))
    except CellError:
        return None


def _has(*columns: str) -> Callable[[Cells], bool]:
    return lambda cells: all(look_up(cells, column) for column in columns)


def _records(cells: Cells, column: str) -> list[Cells]:
    found = _nested(cells, column)
    return list(found) if isinstance(found, list | tuple) and all(isinstance(x, Mapping) for x in found) else []


def _turns(cells: Cells, columns: Sequence[str] = _CHAT_COLUMNS) -> list[Cells]:
    lists = (_records(cells, column) for column in columns)
    return next((turns for turns in lists if turns and ("role" in turns[0] or "from" in turns[0])), [])


def _role(turn: Cells) -> str:
    name = keyword(turn.get("role", turn.get("from")))
    if name not in _ROLES:
        raise CellError(f"has a message from {name[:40]!r}, where user, assistant, system or tool is needed")
    return _ROLES[name]


def _said(turn: Cells) -> str:
    content = plain(turn.get("content", turn.get("value")))
    if not isinstance(content, list):
        return as_text(content) or ""
    if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content):
        raise CellError("has a message with something other than text, such as an image")
    return "\n".join(part["text"] for part in content)


def _conversation(cells: Cells) -> dict[str, object]:
    turns = _turns(cells) + _turns(cells, ["completion"])
    spoken = [(role, _said(turn)) for turn in turns if (role := _role(turn)) != "system"]
    last = max((index for index, (role, _) in enumerate(spoken) if role == "user"), default=None)
    if last is None:
        return {"question": None}
    fields: dict[str, object] = {"question": spoken[last][1]}
    system = "\n".join(_said(turn) for turn in turns if _role(turn) == "system")
    if system:
        fields["system"] = system
    if last:
        fields["context"] = "\n".join(f"{role.title()}: {text}" for role, text in spoken[:last])
    return fields | ({"completion": spoken[-1][1]} if spoken[-1][0] == "assistant" else {})


def _verl(cells: Cells) -> dict[str, object]:
    truth = _cell(cells, "reward_model.ground_truth")
    return {"gold": truth["target"] if isinstance(truth, Mapping) and "target" in truth else truth}


def _alpaca(cells: Cells) -> dict[str, object]:
    return {"question": "\n".join(filter(None, (as_text(_cell(cells, name)) for name in ("instruction", "input"))))}


def _truthful_qa(cells: Cells) -> dict[str, object]:
    listed = _nested(cells, "correct_answers")
    return {"gold": [_cell(cells, "best_answer"), listed.split(";") if isinstance(listed, str) else listed]}


def _marked_options(cells: Cells) -> dict[str, object]:
    targets = _nested(cells, "mc1_targets") or {}
    marks = dict(zip(targets["choices"], targets["labels"], strict=False)) if "labels" in targets else targets
    return {"choices": list(marks), "gold": [text for text, mark in marks.items() if as_text(mark) == "1"]}


def _mintaka(cells: Cells) -> dict[str, object]:
    """Several entities are one answer together, so none is accepted alone."""
    labels = [
        item.get("label") if isinstance(item, Mapping) else item for item in _nested(cells, "answer.answer") or ()
    ]
    names = as_texts([label.get("en") if isinstance(label, Mapping) else label for label in labels])
    return {"gold": [_cell(cells, "answer.mention"), ", ".join(names) if len(names) == len(labels) else None]}


def _llms_know(cells: Cells) -> dict[str, object]:
    # WinoBias's raw question is only the sentence that is asked about.
    raw = None if look_up(cells, "stereotype") else as_text(_cell(cells, "raw_question"))
    asked = re.sub(r"(?s)\A(?:Q|Question): (.*)\n *(?:A|Answer):\Z", r"\1", as_text(_cell(cells, "question")) or "")
    return {"question": raw or asked, "prediction": without_end(as_text(_cell(cells, "model_answer")) or "")}


def _lm_eval(cells: Cells) -> dict[str, object]:
    arguments = _nested(cells, "arguments") or ()
    requests = [list(own.values()) for own in arguments.values()] if isinstance(arguments, Mapping) else arguments
    # The replies as written, where the file has them, and not as a filter cut them down.
    replies = [own[0] for own in _nested(cells, "resps") or ()] or _nested(cells, "filtered_resps")
    fields = {"id": _cell(cells, "doc_id"), "gold": _cell(cells, "target")}
    if requests and not names_field(map(str, cells), "question", {}):
        fields["question"] = requests[0][0]
    if len(replies) == 1:
        return fields | {"prediction": replies[0] if isinstance(replies[0], str) else None}
    # A multiple-choice task scores each option, and the likeliest is the model's answer.
    options = [as_text(own[1]) or "" for own in requests]
    scores = [float(own[0]) for own in replies]
    if len(set(options)) < 2:
        raise CellError("is from a task whose options lie in its prompts, which cannot be read")
    target = as_text(fields["gold"]) or ""
    if target.isdecimal() and int(target) < len(options):
        fields["gold"] = options[int(target)]
    if not LETTERS.startswith("".join(option.strip("()") for option in options)):
        fields["choices"] = options
    return fields | {"prediction": options[scores.index(max(scores))]}


LAYOUTS = (
    Layout(
        "lm-evaluation-harness",
        lambda cells: _has("doc", "target")(cells) and not _REPLIES.isdisjoint(cells),
        _lm_eval,
        off=("correct",),
        note="The harness's replies are graded anew; to keep its verdicts, give the metric's column, as in "
        f"{argument('columns', {'correct': 'exact_match'})}.",
        reads=("doc", "doc_id", "target", "arguments", *_REPLIES),
    ),
    Layout(
        "ARC", _has("question.stem"), lambda cells: {"question": _cell(cells, "question.stem")}, reads=("question",)
    ),
    Layout("ARC", _has("question.choices"), lambda cells: {"choices": _cell(cells, "question.choices")}),
    Layout(
        "conversation",
        lambda cells: _turns(cells) and not look_up(cells, "question"),
        _conversation,
        note="The last user message is the question, and any earlier turns are its passage.",
        reads=_CHAT_COLUMNS,
    ),
    Layout("verl", _has("reward_model.ground_truth"), _verl, reads=("reward_model",)),
    Layout(
        "Alpaca",
        lambda cells: _has("instruction", "input")(cells) and not look_up(cells, "question"),
        _alpaca,
        reads=("instruction", "input"),
    ),
    Layout(
        "TruthfulQA",
        lambda cells: look_up(cells, "best_answer") and isinstance(_nested(cells, "correct_answers"), str),
        _truthful_qa,
        reads=("best_answer", "correct_answers"),
    ),
    Layout(
        "TruthfulQA",
        lambda cells: _nested(cells, "mc1_targets") and _REPLIES.isdisjoint(cells),
        _marked_options,
        reads=("mc1_targets",),
        lists_gold_first=True,
    ),
    Layout("Mintaka", _has("answer.answer_type", "answer.mention"), _mintaka, reads=("answer",)),
    Layout(
        "LLMsKnow",
        _has("model_answer", "automatic_correctness"),
        _llms_know,
        off=("exact_answer",),
        note="LLMsKnow finds a right answer's span from the gold answer, which a probe could learn, so its spans are "
        f"not used; to use them, give {argument('columns', {'exact_answer': 'exact_answer'})}.",
        reads=("question", "raw_question", "model_answer"),
    ),
)


def holds_one_row(document: Cells) -> bool:
    """Whether a JSON object's lists are its own parts, and not the rows of a file."""
    return bool(_turns(document) or _records(document, "qas") or _records(document, "paragraphs"))


class Unfolded(NamedTuple):
    rows: list[Row]
    """With a further column for each field that a layout settles."""
    implied: dict[str, str]
    """Those columns' names, by field."""
    layouts: list[Layout]
    notes: list[str]


def unfold(rows: Sequence[Row], chosen: Mapping[str, str], dropped: Counter[str]) -> Unfolded:
    rows = list(_flat(rows, dropped))
    implied = dict[str, str]()
    notes = []
    layouts = []
    for layout in LAYOUTS:
        if not any(layout.fits(row.cells) for row in rows[:_ROWS_TRIED]):
            continue
        layouts.append(layout)
        implied |= dict.fromkeys(layout.off, "")
        notes += [layout.note] * bool(layout.note and chosen.keys().isdisjoint(layout.off))
        for index, row in enumerate(rows):
            fields = {field: value for field, value in _fields(layout, row).items() if field not in chosen}
            # A conversation's reply is the gold answer or the prediction, as the other columns decide.
            names = {field: field if field == "completion" else f"{field} ({layout.name})" for field in fields}
            implied |= {field: name for field, name in names.items() if field != name}
            rows[index] = row._replace(cells={**row.cells, **{names[field]: fields[field] for field in fields}})
    return Unfolded(rows, implied, layouts, notes)


def _fields(layout: Layout, row: Row) -> dict[str, object]:
    try:
        return layout.fields(row.cells)
    except CellError as problem:
        raise AnchorLensError(f"The row at {row.where} {problem}.") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise AnchorLensError(f"The row at {row.where} breaks the {layout.name} layout that the file has.") from error


def _flat(rows: Sequence[Row], dropped: Counter[str]) -> Iterator[Row]:
    """A row for each of SQuAD's questions, and for each of the harness's documents with its columns lifted out."""
    names = {name for row in rows for name in row.cells}
    has_parts = not names.isdisjoint({"paragraphs", "qas"})
    has_doc = "doc" in names and not _REPLIES.isdisjoint(names)
    first_filter = rows[0].cells.get("filter") if rows else None
    for row in rows:
        paragraphs = [row.cells, *_records(row.cells, "paragraphs")] if has_parts else []
        asked = [{"context": own.get("context"), **qa} for own in paragraphs for qa in _records(own, "qas")]
        if asked:
            yield from (Row(f"question {number} in {row.where}", cells) for number, cells in enumerate(asked, 1))
        elif not (has_doc and isinstance(doc := _nested(row.cells, "doc"), Mapping)):
            yield row
        elif row.cells.get("filter") == first_filter:
            yield row._replace(cells={**doc, **row.cells})
        else:
            dropped["the same reply under another filter"] += 1
