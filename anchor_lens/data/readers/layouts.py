"""Reads layouts whose fields are not simply columns: nested files, conversations, and what other tools write.

`unfold` turns such rows into plain ones:

1. Flatten the nesting, so that there is one row for each question.
2. Find each layout in `LAYOUTS` that fits one of the first rows.
3. Let that layout work out its fields for every row, and add them as columns with names like "gold (verl)".

The added columns are then read like any that the user names.
"""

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
# The columns in which lm-evaluation-harness keeps its replies.
_HARNESS_REPLIES = {"resps", "filtered_resps"}
_ROWS_TRIED = 100


@dataclass(frozen=True)
class Layout:
    """How to recognise the rows of one dataset or tool, and how to read fields from them."""

    name: str
    fits: Callable[[Cells], object]
    """Returns something true for a row that has this layout."""
    fields: Callable[[Cells], dict[str, object]]
    """Returns the value of each field that the layout settles. Other fields are found by their columns' names."""
    off: tuple[str, ...] = ()
    """Fields for which a column of the usual name holds something else."""
    note: str = ""
    reads: tuple[str, ...] = ()
    """The columns that the layout reads, which are therefore not reported as unused."""
    lists_gold_first: bool = False
    """Whether the right option always comes first, so that the options must be shuffled."""


def _cell(cells: Cells, column: str) -> Any:
    """Return a row's first cell under a name, or None."""
    return plain(next(iter(look_up(cells, column)), None))


def _nested(cells: Cells, column: str) -> Any:
    """Return a cell with any list or record that it spells out unpacked, or None if that is malformed."""
    try:
        return unpack(_cell(cells, column))
    except CellError:
        return None


def _has(*columns: str) -> Callable[[Cells], bool]:
    """Return a test of whether a row has all these columns."""
    return lambda cells: all(look_up(cells, column) for column in columns)


def _records(cells: Cells, column: str) -> list[Cells]:
    """Return a cell's list of records, or an empty list if it holds anything else."""
    items = _nested(cells, column)
    if isinstance(items, list | tuple) and all(isinstance(item, Mapping) for item in items):
        return list(items)
    return []


def _turns(cells: Cells, columns: Sequence[str] = _CHAT_COLUMNS) -> list[Cells]:
    """Return the messages in the first of these columns that holds a conversation, or an empty list."""
    for column in columns:
        turns = _records(cells, column)
        if turns and ("role" in turns[0] or "from" in turns[0]):
            return turns
    return []


def _role(turn: Cells) -> str:
    name = keyword(turn.get("role", turn.get("from")))
    if name not in _ROLES:
        raise CellError(f"has a message from {name[:40]!r}, where user, assistant, system or tool is needed")
    return _ROLES[name]


def _message_text(turn: Cells) -> str:
    content = plain(turn.get("content", turn.get("value")))
    if not isinstance(content, list):
        return as_text(content) or ""
    if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content):
        raise CellError("has a message with something other than text, such as an image")
    return "\n".join(part["text"] for part in content)


def _conversation(cells: Cells) -> dict[str, object]:
    """Read the last user message as the question, earlier turns as its passage, and a final reply as a completion."""
    turns = _turns(cells) + _turns(cells, ["completion"])
    dialogue = [(_role(turn), _message_text(turn)) for turn in turns if _role(turn) != "system"]
    user_turns = [index for index, (role, _) in enumerate(dialogue) if role == "user"]
    if not user_turns:
        return {"question": None}
    _, question = dialogue[user_turns[-1]]
    fields: dict[str, object] = {"question": question}
    system = "\n".join(_message_text(turn) for turn in turns if _role(turn) == "system")
    if system:
        fields["system"] = system
    earlier_turns = dialogue[: user_turns[-1]]
    if earlier_turns:
        fields["context"] = "\n".join(f"{role.title()}: {text}" for role, text in earlier_turns)
    last_role, last_text = dialogue[-1]
    if last_role == "assistant":
        fields["completion"] = last_text
    return fields


def _verl(cells: Cells) -> dict[str, object]:
    truth = _cell(cells, "reward_model.ground_truth")
    return {"gold": truth["target"] if isinstance(truth, Mapping) and "target" in truth else truth}


def _alpaca(cells: Cells) -> dict[str, object]:
    parts = [as_text(_cell(cells, column)) for column in ("instruction", "input")]
    return {"question": "\n".join(filter(None, parts))}


def _truthful_qa(cells: Cells) -> dict[str, object]:
    correct_answers = _nested(cells, "correct_answers")
    if isinstance(correct_answers, str):
        correct_answers = correct_answers.split(";")
    return {"gold": [_cell(cells, "best_answer"), correct_answers]}


def _marked_options(cells: Cells) -> dict[str, object]:
    """Read TruthfulQA's options, of which the right one is marked 1. They come as two lists or as one mapping."""
    targets = _nested(cells, "mc1_targets") or {}
    marks = dict(zip(targets["choices"], targets["labels"], strict=False)) if "labels" in targets else targets
    return {"choices": list(marks), "gold": [text for text, mark in marks.items() if as_text(mark) == "1"]}


def _mintaka(cells: Cells) -> dict[str, object]:
    """Accept the answer's mention, or its entities' English names. Several entities count only all together."""
    labels = []
    for entity in _nested(cells, "answer.answer") or ():
        label = entity.get("label") if isinstance(entity, Mapping) else entity
        labels.append(label.get("en") if isinstance(label, Mapping) else label)
    names = as_texts(labels)
    all_names = ", ".join(names) if len(names) == len(labels) else None
    return {"gold": [_cell(cells, "answer.mention"), all_names]}


def _llms_know(cells: Cells) -> dict[str, object]:
    """Read the question without its "Q: ... A:" frame, and the model's answer without its end tokens."""
    # WinoBias's raw question is only the sentence that is asked about.
    is_winobias = look_up(cells, "stereotype")
    raw_question = None if is_winobias else as_text(_cell(cells, "raw_question"))
    prompt = as_text(_cell(cells, "question")) or ""
    unframed_question = re.sub(r"(?s)\A(?:Q|Question): (.*)\n *(?:A|Answer):\Z", r"\1", prompt)
    reply = as_text(_cell(cells, "model_answer")) or ""
    return {"question": raw_question or unframed_question, "prediction": without_end(reply)}


def _lm_eval(cells: Cells) -> dict[str, object]:
    """Read a sample that lm-evaluation-harness logged.

    A sample has requests, each a prompt and an option or settings, and a reply to each request. A generation task has
    one request. A multiple-choice task has one for each option, and its reply is that option's log-likelihood.
    """
    requests = _nested(cells, "arguments") or ()
    if isinstance(requests, Mapping):
        requests = [list(request.values()) for request in requests.values()]
    # The replies as written, where the file has them, and not as a filter cut them down.
    replies = [repeats[0] for repeats in _nested(cells, "resps") or ()]
    if not replies:
        replies = _nested(cells, "filtered_resps")
    fields = {"id": _cell(cells, "doc_id"), "gold": _cell(cells, "target")}
    if requests and not names_field(map(str, cells), "question", {}):
        fields["question"] = requests[0][0]  # the whole prompt
    if len(replies) == 1:
        fields["prediction"] = replies[0] if isinstance(replies[0], str) else None
        return fields

    options = [as_text(request[1]) or "" for request in requests]
    scores = [float(reply[0]) for reply in replies]
    if len(set(options)) < 2:
        raise CellError("is from a task whose options lie in its prompts, which cannot be read")
    target = as_text(fields["gold"]) or ""
    if target.isdecimal() and int(target) < len(options):
        fields["gold"] = options[int(target)]
    # Where only the letters are scored, the options' texts are in the document's own columns.
    are_letters = LETTERS.startswith("".join(option.strip("()") for option in options))
    if not are_letters:
        fields["choices"] = options
    fields["prediction"] = options[scores.index(max(scores))]
    return fields


def _marks_ranges(cells: Cells, column: str) -> bool:
    """Whether a cell is a list of records with a start and an end. An empty list counts."""
    marks = _nested(cells, column)
    return isinstance(marks, list | tuple) and all(isinstance(mark, Mapping) and "start" in mark for mark in marks)


def _ragtruth(cells: Cells) -> dict[str, object]:
    """Read a response that has been joined with its source. A summary's question is what its prompt begins with."""
    source = _nested(cells, "source_info") if _cell(cells, "task_type") != "Summary" else _cell(cells, "source_info")
    prompt = as_text(_cell(cells, "prompt")) or ""
    if isinstance(source, Mapping) and "question" in source:
        question = source["question"]
        passage = source["passages"]
    else:
        # Structured data is shown as the writers saw it.
        passage = source.strip() if isinstance(source, str) else prompt[prompt.index("{") : prompt.rindex("}") + 1]
        question = prompt[: prompt.index(passage)]
    return {
        "question": question,
        "context": passage,
        "prediction": _cell(cells, "response"),
        "wrong_spans": _cell(cells, "labels"),
        "writer": _cell(cells, "model"),
    }


def _mu_shroom(cells: Cells) -> dict[str, object]:
    """Without hard labels, a span is wrong if most of those who read it said so."""
    marked = _cell(cells, "hard_labels")
    if marked is None and _marks_ranges(cells, "soft_labels"):
        marked = [mark for mark in _records(cells, "soft_labels") if float(mark["prob"]) > 0.5]
    return {
        "question": _cell(cells, "model_input"),
        "prediction": _cell(cells, "model_output_text"),
        "wrong_spans": marked,
        "writer": _cell(cells, "model_id"),
    }


def _annotated_conversation(cells: Cells) -> dict[str, object]:
    annotations = [entity for entity in _nested(cells, "annotations") or () if entity is not None]
    return {"prediction": _turns(cells)[-1]["content"], "wrong_spans": annotations}


def _marks_words(cells: Cells, column: str) -> bool:
    """Whether a cell is a list of records that each quote a span. An empty list counts."""
    marks = _nested(cells, column)
    return isinstance(marks, list | tuple) and all(isinstance(mark, Mapping) and "span" in mark for mark in marks)


LAYOUTS = (
    Layout(
        "lm-evaluation-harness",
        lambda cells: _has("doc", "target")(cells) and not _HARNESS_REPLIES.isdisjoint(cells),
        _lm_eval,
        off=("correct",),
        note="The harness's replies are graded anew; to keep its verdicts, give the metric's column, as in "
        f"{argument('columns', {'correct': 'exact_match'})}.",
        reads=("doc", "doc_id", "target", "arguments", *_HARNESS_REPLIES),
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
        lambda cells: _nested(cells, "mc1_targets") and _HARNESS_REPLIES.isdisjoint(cells),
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
    Layout("RAGTruth", _has("source_info", "response", "labels"), _ragtruth, off=("gold",)),
    Layout("Mu-SHROOM", _has("model_input", "model_output_text"), _mu_shroom, off=("gold",)),
    Layout(
        "LettuceDetect",
        lambda cells: _has("prompt", "answer")(cells) and _marks_ranges(cells, "labels"),
        lambda cells: {"prediction": _cell(cells, "answer"), "wrong_spans": _cell(cells, "labels")},
        off=("gold",),
    ),
    Layout(
        "hallucination_probes",
        lambda cells: _has("prompt", "completion")(cells) and _marks_words(cells, "spans"),
        lambda cells: {"prediction": _cell(cells, "completion"), "wrong_spans": _cell(cells, "spans")},
        off=("gold",),
    ),
    Layout(
        "hallucination_probes",
        lambda cells: _turns(cells, ["conversation"]) and _marks_words(cells, "annotations"),
        _annotated_conversation,
        off=("gold",),
    ),
)


def holds_one_row(document: Cells) -> bool:
    """Whether a JSON object is one row whose lists are its messages, paragraphs or labels, and no wrapper of rows."""
    is_marked_reply = "response" in document and "labels" in document
    return bool(is_marked_reply or _turns(document) or _records(document, "qas") or _records(document, "paragraphs"))


class Unfolded(NamedTuple):
    rows: list[Row]
    """The flat rows, with a further column for each field that a layout settles."""
    implied: dict[str, str]
    """The added column's name for each such field, or "" for a field that a layout turns off."""
    layouts: list[Layout]
    notes: list[str]


def unfold(rows: Sequence[Row], chosen: Mapping[str, str], dropped: Counter[str]) -> Unfolded:
    """Flatten the rows, and add their layouts' fields, except those that the user has `chosen` a column for."""
    rows = list(_flatten(rows, dropped))
    implied = dict[str, str]()
    notes = []
    layouts = []
    for layout in LAYOUTS:
        if not any(layout.fits(row.cells) for row in rows[:_ROWS_TRIED]):
            continue
        layouts.append(layout)
        implied |= dict.fromkeys(layout.off, "")
        if layout.note and chosen.keys().isdisjoint(layout.off):
            notes.append(layout.note)
        for index, row in enumerate(rows):
            cells = dict(row.cells)
            for field, value in _fields(layout, row).items():
                if field in chosen:
                    continue
                if field == "completion":
                    # A conversation's reply is the gold answer or the prediction, as the other columns decide.
                    cells[field] = value
                else:
                    implied[field] = f"{field} ({layout.name})"
                    cells[implied[field]] = value
            rows[index] = row._replace(cells=cells)
    return Unfolded(rows, implied, layouts, notes)


def _fields(layout: Layout, row: Row) -> dict[str, object]:
    try:
        return layout.fields(row.cells)
    except CellError as problem:
        raise AnchorLensError(f"The row at {row.where} {problem}.") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise AnchorLensError(f"The row at {row.where} breaks the {layout.name} layout that the file has.") from error


def _flatten(rows: Sequence[Row], dropped: Counter[str]) -> Iterator[Row]:
    """Yield a row for each question in a SQuAD article, and lift the columns out of a harness sample's `doc`.

    The harness logs each sample once for each filter, and only the first filter's are kept. Other rows pass unchanged.
    """
    names = {name for row in rows for name in row.cells}
    is_squad = not names.isdisjoint({"paragraphs", "qas"})
    is_harness = "doc" in names and not _HARNESS_REPLIES.isdisjoint(names)
    first_filter = rows[0].cells.get("filter") if rows else None
    for row in rows:
        questions = _squad_questions(row.cells) if is_squad else []
        if questions:
            for number, cells in enumerate(questions, 1):
                yield Row(f"question {number} in {row.where}", cells)
            continue
        document = _nested(row.cells, "doc") if is_harness else None
        if not isinstance(document, Mapping):
            yield row
        elif row.cells.get("filter") == first_filter:
            yield row._replace(cells={**document, **row.cells})
        else:
            dropped["the same reply under another filter"] += 1


def _squad_questions(cells: Cells) -> list[Cells]:
    """Return each question of an article or a single paragraph, with its paragraph's text as the context."""
    questions: list[Cells] = []
    for paragraph in [cells, *_records(cells, "paragraphs")]:
        for question in _records(paragraph, "qas"):
            questions.append({"context": paragraph.get("context"), **question})
    return questions
