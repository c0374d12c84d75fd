"""Loads questions from a built-in set, the hub, a folder, a file or objects in memory.

`load_questions` works in four steps:

1. Tell what kind of source it is, and read its rows. `datasets` reads the hub and folders, and `QuestionReader` files.
2. Check each row's size, and put class names in place of their numbers.
3. Turn the rows into questions, with `assemble`, and gather the notes and the counts of rows that were left out.
4. Keep the most popular questions, and draw the sample.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from anchor_lens.data.questions import Question, Questions, question_record
from anchor_lens.data.readers.columns import FIELDS, marks_spans, names_field, short_list, wants_gold
from anchor_lens.data.readers.decoding import ENCODING_REMEDY, codec
from anchor_lens.data.readers.layouts import holds_one_row
from anchor_lens.data.readers.question_rows import QuestionFields, assemble
from anchor_lens.data.readers.table_file import JSON_SUFFIXES, without_gz
from anchor_lens.data.readers.table_reader import Header, Row, TableReader, filled
from anchor_lens.errors import AnchorLensError, argument

BUILT_IN = {
    "geography": Path(__file__).parents[1] / "builtin" / "geography.jsonl",
    "geography-lists": Path(__file__).parents[1] / "builtin" / "geography-lists.jsonl.gz",
    "geography-passages": Path(__file__).parents[1] / "builtin" / "geography-passages.jsonl.gz",
}
_RAGTRUTH_REPLIES = "response.jsonl"
_RAGTRUTH_SOURCES = "source_info.jsonl"
HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}")
# For each short name, the hub id, the configuration and the split that has gold answers.
BENCHMARKS = {
    "popqa": ("akariasai/PopQA", None, "test"),
    "triviaqa": ("mandarjoshi/trivia_qa", "rc.nocontext", "validation"),
    "hotpotqa": ("hotpotqa/hotpot_qa", "distractor", "validation"),
    "nq": ("google-research-datasets/nq_open", None, "validation"),
}
# A path that ends in one of these is meant as a file, whether or not it can be read.
FILE_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".gz"}
FILE_SUFFIXES |= {".zip", ".pkl", ".pickle", ".arrow"}
_CSV_FILES = ["README.md", "*.csv*", "*.tsv*"]
MAX_ROW_CHARACTERS = 10_000_000
MAX_NESTING = 50
MAX_CSV_COLUMNS = 1000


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
        rows = reader.memory_rows(_dataset(source, split, revision, config, None))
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
            rows = reader.memory_rows(_dataset(str(path.resolve()), split, None, config, encoding))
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


def _ragtruth_rows(reader: "QuestionReader", folder: Path) -> Iterator[Row]:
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


@dataclass
class QuestionReader(TableReader):
    """Finds the table in a file by the names that columns of questions and answers go by."""

    chosen: Mapping[str, str] = field(default_factory=dict)
    """The columns that the user has named."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each `ClassLabel` column of `datasets`, what its numbers stand for."""

    def take_schema(self, metadata: Mapping[bytes, bytes]) -> None:
        with suppress(KeyError, ValueError, TypeError, AttributeError):  # another program's metadata
            features = json.loads(metadata[b"huggingface"])["info"]["features"]
            self.class_names = {name: feature["names"] for name, feature in features.items() if "names" in feature}

    def with_class_names(self, row: Row) -> Row:
        """Put class names in place of their numbers. A label of -1 marks a withheld answer, and becomes None."""
        named_cells = {}
        for column, names in self.class_names.items():
            number = row.cells.get(column)
            if isinstance(number, int):
                named_cells[column] = names[number] if 0 <= number < len(names) else None
        return row._replace(cells={**row.cells, **named_cells}) if named_cells else row

    def find_header(self, opening: Sequence[Row]) -> Header | None:
        """Return the first line that names questions and gold answers, or names for a known kind of headerless file."""
        if self.chosen.get("question", "").isdecimal():  # the user chose columns by position
            width = max((len(line.cells) for line in opening), default=0)
            names = [str(number) for number in range(1, width + 1)]
            return (names, 0) if width > 1 else None
        if opening and all(_is_mmlu_line(line.cells) for line in opening):
            return ["question", "A", "B", "C", "D", "answer"], 0
        for index, line in enumerate(opening):
            if not self._has_column(line.cells, "question"):
                continue
            if self._has_column(line.cells, "gold") or not wants_gold(self.chosen):
                return line.cells, index + 1
        return _dpr_header(opening)

    def guess_header(self, opening: Sequence[Row]) -> Header | None:
        """Return the first line that names a field, or else the first of the widest lines.

        Such a header may be of no use, but an error can then list the columns that the file has.
        """
        for index, line in enumerate(opening):
            if self._has_column(line.cells, "question") or self._has_column(line.cells, "gold"):
                return line.cells, index + 1
        if not opening:
            return None
        widths = [len(filled(line.cells)) for line in opening]
        widest = widths.index(max(widths))
        return opening[widest].cells, widest + 1

    def keeps_leading_spaces(self, first_lines: Iterator[Row]) -> bool:
        """Ranges of characters count a reply's leading space, unless the header too has spaces after its separators."""
        for line in first_lines:
            if marks_spans(line.cells, self.chosen):
                return not any(name.startswith(" ") for name in line.cells)
        return False

    def check_header(self, names: Sequence[str], where: str) -> None:
        if not (self.chosen or self._has_column(names, "question") or self._has_column(names, "gold")):
            raise AnchorLensError(
                f"No column of questions or answers is named at {where} "
                f"({short_list(names)}); name them with "
                f"{argument('columns', {'question': 'NAME', 'gold': 'NAME'})}, "
                "or by number from 1 if there is no header."
            )

    def json_rows(self, documents: Iterator[Row]) -> Iterator[Row]:
        rows = list(documents)
        records = self._records_inside(rows[0].cells) if len(rows) == 1 else None
        if records is not None:
            rows = [Row(f"record {number} of {self.origin}", record) for number, record in enumerate(records, 1)]
        for row in rows:
            if not isinstance(row.cells, dict):
                raise AnchorLensError(
                    f'At {row.where}, an object such as {{"question": ..., "answer": ...}} is needed.'
                )
            yield row

    def memory_rows(self, source: object) -> Iterator[Row]:
        """Yield the rows of a Dataset, a DataFrame, or an iterable of dicts or `Question`s."""
        features = getattr(source, "features", None)
        if isinstance(features, Mapping):
            self.class_names = {
                name: feature.names for name, feature in features.items() if hasattr(feature, "int2str")
            }
        for index, record in enumerate(self.object_rows(source)):
            where = f"index {index} of {self.origin}"
            if isinstance(record, Question):
                record = QuestionFields(question_record(record), question=record.text)
                del record["text"]
            if not isinstance(record, Mapping):
                raise AnchorLensError(f"At {where}, a dict or a Question is needed, not {type(record).__name__}.")
            yield Row(where, record)

    def _records_inside(self, document: object) -> list[Any] | None:
        """Return the rows of a JSON file that is one value, or None if that value is itself the only row.

        The value may be a list of rows, an object of columns, a wrapper such as {"data": [...]}, or rows by their ids.
        """
        if isinstance(document, list):
            return document
        if not isinstance(document, dict) or holds_one_row(document):
            return None
        list_keys = [key for key, value in document.items() if _is_list_of_records(value)]
        other_keys = document.keys() - list_keys
        if list_keys:
            other_keys -= {"instruction", "doc"}  # in a wrapper, these describe the file and are no questions
        if self._has_column(other_keys, "question"):
            return self._records_from_columns(document)

        question_lists = [key for key in list_keys if self._has_column(document[key][0], "question")]
        candidates = question_lists or list_keys
        if len(candidates) > 1:
            raise AnchorLensError(
                f"{self.origin} holds several lists of rows ({', '.join(candidates)}); save one by itself."
            )
        if candidates:
            return list(document[candidates[0]])
        if all(isinstance(value, dict) and self._has_column(value, "question") for value in document.values()):
            return [{"uid": key, **record} for key, record in document.items()]
        return None

    def _records_from_columns(self, document: dict[str, Any]) -> list[Any] | None:
        """Return the rows of an object that holds a table column by column, or None if it is a single row."""
        columns = list(document.values())
        # pandas saves each column as an object from index to cell, and `datasets` as a list.
        if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
            return [{name: column[index] for name, column in document.items()} for index in columns[0]]
        if all(isinstance(column, list) for column in columns):
            return self.object_rows(document)
        return None

    def _has_column(self, names: Iterable[str], wanted_field: str) -> bool:
        return names_field(filled(names), wanted_field, self.chosen)


def _is_list_of_records(value: object) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)


def _is_mmlu_line(cells: Sequence[str]) -> bool:
    """Whether a line is a question, four options and a letter, as in MMLU's own files, which have no header."""
    return len(cells) == 6 and cells[5].strip() in ("A", "B", "C", "D")


def _dpr_header(opening: Sequence[Row]) -> Header | None:
    """Return names for a file like DPR's, which has no header, and a question and a list of answers on each line."""
    for index, line in enumerate(opening):
        names = [_dpr_column_name(cell.strip()) for cell in line.cells]
        if sorted(filled(names)) == ["answers", "question"]:
            return names, index
        cells = filled(line.cells)
        is_title_or_comment = len(cells) <= 1 or cells[0].startswith("#")
        if not is_title_or_comment:
            break
    return None


def _dpr_column_name(cell: str) -> str:
    if not cell:
        return ""
    return "answers" if re.fullmatch(r"""(?s)\[['"].*\]""", cell) else "question"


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


def _dataset(source: str, split: str | None, revision: str | None, config: str | None, encoding: str | None) -> Any:
    """Load one split of a dataset on the hub, or of a folder that is laid out like one or was saved by `datasets`."""
    import datasets

    location, usual_config, usual_split = BENCHMARKS.get(source.lower(), (source, None, None))
    config = config or usual_config
    split = split or usual_split
    try:
        if any((Path(location) / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(location)
            if split:
                if not isinstance(dataset, dict) or split not in dataset:
                    raise ValueError(f"it has no split {split!r}")
                dataset = dataset[split]
        else:
            local_copy = None if Path(location).is_dir() else _local_csv_copy(location, config, revision)
            if local_copy:
                location = local_copy
                revision = None
            builder = datasets.load_dataset_builder(location, config, revision=revision)
            options = _builder_options(builder, encoding)
            dataset = datasets.load_dataset(location, config, split=split, revision=revision, **options)
    except Exception as error:  # datasets and its HTTP clients share no base class for their errors
        raise _loading_error(error, location, encoding) from error
    if not isinstance(dataset, dict):
        return dataset
    if len(dataset) > 1:
        raise AnchorLensError(f"{source} has the splits {', '.join(dataset)}; choose with {argument('split')}.")
    return next(iter(dataset.values()))


def _builder_options(builder: Any, encoding: str | None) -> dict[str, Any]:
    """Return the options that make `datasets` read text files as they are written."""
    options: dict[str, Any] = {}
    if builder.name == "csv":  # pandas would turn None into a gap, and 007 into 7 where no type is declared
        if builder.info.features:
            options["na_values"] = [""]
        else:
            options["converters"] = dict.fromkeys(range(MAX_CSV_COLUMNS), str)
        options["keep_default_na"] = False
    if encoding and builder.name in ("csv", "json"):
        options["encoding"] = codec(encoding)
    return options


def _loading_error(error: Exception, location: str, encoding: str | None) -> AnchorLensError:
    """Turn an error from `datasets` into a message of one line, with a remedy where one is known."""
    cause = error.__cause__ or error
    words = re.sub(r"\[Errno -?\d+\]", "", str(cause)).split()
    reason = " ".join(words)[:300].rstrip(".")
    is_folder = Path(location).is_dir()
    if is_folder and (isinstance(cause, UnicodeError) or "UTF-8" in reason):
        return AnchorLensError(f"A file in {location} is not in {encoding or 'UTF-8'}; {ENCODING_REMEDY}.")
    if is_folder or isinstance(error, ValueError):
        return AnchorLensError(f"{location} could not be loaded: {reason}.")
    return AnchorLensError(
        f"{location} could not be fetched from the Hugging Face hub ({reason}); "
        "check the name, or to work offline pass the path of a saved copy, such as questions.jsonl."
    )


def _local_csv_copy(repository: str, config: str | None, revision: str | None) -> str | None:
    """Return a folder in the hub's cache with this dataset's files, or None unless it is stored as CSV.

    `datasets` caches a dataset under the options that it was read with. Offline, it cannot find one that was read with
    our CSV options, so such a dataset is read from a copy of its files.
    """
    import datasets
    from huggingface_hub import snapshot_download

    fetch = partial(snapshot_download, repository, repo_type="dataset", revision=revision, allow_patterns=_CSV_FILES)
    try:
        builder = datasets.load_dataset_builder(repository, config, revision=revision)
        if type(builder).__name__ != "Cache":  # offline, `datasets` gives this builder, which hides the format
            return str(fetch()) if builder.name == "csv" else None
    except (OSError, ValueError):  # offline, or something that the caller's own attempt will report
        pass
    with suppress(OSError):
        folder = Path(fetch(local_files_only=True))
        return str(folder) if any(folder.rglob("*.[ct]sv*")) else None
    return None
