"""Loads questions from a built-in set, the hub, a folder, a file or objects in memory.

`load_questions` works in four steps:

1. Tell what kind of source it is, and read its rows. `load_split` reads the hub and folders, `QuestionReader` files.
2. Check each row's size, and put class names in place of their numbers.
3. Turn the rows into questions, with `assemble`, and gather the notes and the counts of rows that were left out.
4. Keep the most popular questions, and draw the sample.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from anchor_lens.data.questions import Questions
from anchor_lens.data.readers.columns import FIELDS
from anchor_lens.data.readers.hub_datasets import BENCHMARKS, load_split
from anchor_lens.data.readers.question_reader import QuestionReader
from anchor_lens.data.readers.question_rows import assemble
from anchor_lens.data.readers.table_file import JSON_SUFFIXES, without_gz
from anchor_lens.data.readers.table_reader import Row
from anchor_lens.errors import AnchorLensError

BUILT_IN = {
    "geography": Path(__file__).parents[1] / "builtin" / "geography.jsonl",
    "geography-lists": Path(__file__).parents[1] / "builtin" / "geography-lists.jsonl.gz",
    "geography-passages": Path(__file__).parents[1] / "builtin" / "geography-passages.jsonl.gz",
}
_RAGTRUTH_REPLIES = "response.jsonl"
_RAGTRUTH_SOURCES = "source_info.jsonl"
HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}")
# A path that ends in one of these is meant as a file, whether or not it can be read.
FILE_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".gz"}
FILE_SUFFIXES |= {".zip", ".pkl", ".pickle", ".arrow"}
MAX_ROW_CHARACTERS = 10_000_000
MAX_NESTING = 50


def load_questions(
    source: object,
    *,
    limit: int | None = None,
    seed: int = 0,
    most_popular: float | None = None,
    columns: Mapping[str, str] | None = None,
    split: str | None = None,
    revision: str | None = None,
    config: str | None = None,
    name: str | None = None,
    encoding: str | None = None,
) -> Questions:
    """Read a set of questions with their gold answers, which are the answers that count as right.

    Text is kept as written, but for its ends, the doubled CSV quotes that TriviaQA was published with, and a `Question:
    … Answer:` frame. Of a worked solution, the gold answer is what follows a last `####` or stands in a last
    `\\boxed{}`. Bars separate several gold answers, unless the cell is a formula. Answers such as `None`, `NA` and
    `007` stay text. Nothing in a file is evaluated or unpickled.

    A row is left out if it equals an earlier one in all but its id, has no question, has neither a gold answer
    (TriviaQA's `<unk>` is none) nor a verdict, has a blank option, repeats the header, or repeats a sample of
    lm-evaluation-harness under another filter. Rows that share a question but differ in answers, subject or popularity
    are kept. An id that is in use gets `#2`, `#3` and so on.

    A story or passage in a column of its own becomes the `context`, and so do system messages that differ from row to
    row. One that the rows share becomes the `instruction`. The four named benchmarks are `closed_book`.

    A column of gold options that holds numbers counts from 0 if it has a 0, and from 1 if it reaches the number of
    options. Where both fit, it counts from 0 in a known layout such as MMLU's, and is otherwise refused: the field
    `gold_index` then counts from 0, and `gold_number` from 1. Numbers that are also options' texts are indices if only
    the options are stored as text, and are otherwise refused too. Options are shuffled if the right one is always in
    the same place.

    A blank verdict is graded against the gold answer. A blank prediction is `empty` if it has a verdict, and is
    otherwise generated; a note counts both. A `label` of 0 and 1 that could be the gold or the verdict is refused, as
    are verdicts beside an `answer` but no prediction, with the option that settles it.

    Long replies whose wrong parts are marked need no gold answer. They are read from a column `wrong_spans`, and from
    the files of RAGTruth, Mu-SHROOM, LettuceDetect and hallucination_probes. A blank cell there is unlabelled, and `[]`
    is checked and right.

    Args:
        source: `geography`, `geography-lists`, `geography-passages`, `popqa`, `triviaqa`, `hotpotqa`, `nq`, a Hugging
            Face hub id, the path of a file or folder, a `datasets.Dataset`, a DataFrame, or an iterable of dicts or
            `Question`s.
        limit: Keep a random sample of this many questions. By default all are kept.
        seed: Decides which questions are in that sample, and the order of options that are shuffled.
        most_popular: Before sampling, keep this share (above 0, up to 1) with the best-known subjects.
        columns: The source's column for a field, such as `{"gold": "labels.text"}`. "" turns a field off,
            and `{"gold": ""}` reads questions that have no answers, for a detector or a batch grader.
        split: A hub dataset's split, or a workbook's sheet.
        revision: A hub dataset's branch, tag or commit.
        config: A hub dataset's configuration.
        name: What results call the set; by default its short name or the file's name without its ending.
        encoding: The encoding of text files that are not in UTF-8, such as `cp1252` or `utf-16`.

    Returns:
        The questions, in the source's order. Their `dropped` counts the rows that were left out, by reason,
        and their `notes` say what else to know, such as the columns that were not used.

    Raises:
        AnchorLensError: If the source cannot be read, is ambiguous, or has neither gold answers nor verdicts.

    Example:
        >>> questions = load_questions("geography", limit=200)
    """
    reader = QuestionReader("the data", encoding, chosen=columns or {})
    unknown = [key for key in reader.chosen if key not in FIELDS]
    if unknown:
        raise AnchorLensError(f"There is no field {unknown[0]!r}; the fields are {', '.join(FIELDS)}.")
    is_benchmark = isinstance(source, str) and source.lower() in BENCHMARKS

    # 1. Read the rows.
    if not isinstance(source, str | os.PathLike):
        _refuse_options("data in memory", split=split, revision=revision, config=config)
        default_name = "questions"
        rows = reader.memory_rows(source)
    elif isinstance(source, str) and (is_benchmark or is_hub_id(source)):
        reader.origin = source
        default_name = source.partition("/")[2] or source.lower()
        rows = reader.memory_rows(load_split(source, split, revision, config, None))
    else:
        path = _path_of(source)
        ragtruth = _ragtruth_folder(path)
        if ragtruth:
            _refuse_options(str(source), split=split, revision=revision, config=config)
            default_name = ragtruth.resolve().name
            rows = _ragtruth_rows(reader, ragtruth)
        elif path.is_dir():
            _refuse_options(f"the folder {path}", revision=revision)
            reader.origin = str(path)
            default_name = path.resolve().name
            rows = reader.memory_rows(load_split(str(path.resolve()), split, None, config, encoding))
        else:
            _refuse_options(str(source), revision=revision, config=config)
            reader.origin = path.name
            default_name = without_gz(path).stem
            if path in BUILT_IN.values():  # the user's encoding is for the user's files
                reader.encoding = None
            rows = reader.file_rows(path, split)

    # 2. Check the rows.
    checked_rows = [reader.with_class_names(_within_limits(row)) for row in rows]

    # 3. Make the questions.
    questions = assemble(checked_rows, reader.chosen, reader.origin, seed)
    if is_benchmark:  # the published figures are without passages
        closed_book = tuple(replace(question, closed_book=bool(question.context)) for question in questions)
        questions = replace(questions, rows=closed_book)
    if isinstance(source, Questions):
        default_name = source.name
        reader.notes = list(source.notes)
        reader.dropped = Counter(source.dropped)
        questions = replace(questions, _columns=source._columns)
    reader.dropped.update(questions.dropped)
    notes = tuple(dict.fromkeys([*reader.notes, *questions.notes]))
    questions = replace(questions, name=name or default_name, dropped=dict(reader.dropped), notes=notes)

    # 4. Filter and sample.
    if most_popular is not None:
        questions = questions.most_popular(most_popular)
    return questions if limit is None else questions.sample(limit, seed)


def is_hub_id(source: str) -> bool:
    """Whether a source has the form owner/name, and is neither a file's name nor a path into a local folder."""
    path = Path(source)
    return bool(HUB_ID.fullmatch(source)) and path.suffix.lower() not in FILE_SUFFIXES and not path.parent.is_dir()


def _path_of(source: str | os.PathLike[str]) -> Path:
    """Return the path of a built-in set, or of a file or folder that exists. Raise for anything else."""
    if isinstance(source, str) and source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]
    if isinstance(source, str) and "://" in source:
        raise AnchorLensError(f"{source} is a URL; pass a hub id such as owner/name, or a downloaded file.")
    try:
        path = Path(source).expanduser()
        exists = source != "" and path.exists()
    except (OSError, RuntimeError):
        raise AnchorLensError(f"{str(source)[:200]!r} is not a path that can be opened.") from None
    if exists:
        return path
    if isinstance(source, str) and re.fullmatch(r"[\w -]*", source):
        raise AnchorLensError(
            f"{source!r} is not a file, a hub id such as owner/name, or one of {', '.join([*BUILT_IN, *BENCHMARKS])}."
        )
    raise AnchorLensError(f"There is no file {source}.")


def _ragtruth_folder(path: Path) -> Path | None:
    """Return the folder with RAGTruth's pair of files, if the path is that folder or one of the two."""
    folder = path.parent if path.name in (_RAGTRUTH_REPLIES, _RAGTRUTH_SOURCES) else path
    return folder if all((folder / name).is_file() for name in (_RAGTRUTH_REPLIES, _RAGTRUTH_SOURCES)) else None


def _ragtruth_rows(reader: QuestionReader, folder: Path) -> Iterator[Row]:
    """Yield each response with the cells of its source."""
    reader.origin = _RAGTRUTH_SOURCES
    sources = {str(row.cells.get("source_id")): row.cells for row in reader.file_rows(folder / reader.origin, None)}
    reader.origin = _RAGTRUTH_REPLIES
    for row in reader.file_rows(folder / reader.origin, None):
        source_id = str(row.cells.get("source_id"))
        if source_id not in sources:
            raise AnchorLensError(f"At {row.where}, the source_id {source_id!r} is not in {_RAGTRUTH_SOURCES}.")
        yield row._replace(cells={**sources[source_id], **row.cells})


def _refuse_options(what: str, **options: str | None) -> None:
    """Raise if any of these options is given, since none applies to the source that `what` describes."""
    for option, value in options.items():
        if value is not None:
            raise AnchorLensError(f"A {option} applies to a hub dataset, not to {what}.")


def _within_limits(row: Row) -> Row:
    """Return the row. Raise if it is too long or too deeply nested."""
    size = 0
    pending = [(row.cells, 1)]
    while pending:
        value, depth = pending.pop()
        size += 1  # so that a huge list of empty values is over the limit too
        if isinstance(value, str | bytes):
            size += len(value)
        if size > MAX_ROW_CHARACTERS:
            raise AnchorLensError(f"The row at {row.where} is over the limit of {MAX_ROW_CHARACTERS:,} characters.")
        # Most values are text, and ruling that out first is quicker than the test for a Mapping.
        if not isinstance(value, str) and isinstance(value, list | tuple | Mapping):
            if depth > MAX_NESTING:
                raise AnchorLensError(f"The data at {row.where} is nested beyond the limit of {MAX_NESTING} levels.")
            items = value.values() if isinstance(value, Mapping) else value
            pending += [(item, depth + 1) for item in items]
    return row
