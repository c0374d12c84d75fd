"""Where questions come from: a built-in set, the hub, a folder, a file or objects in memory."""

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
from anchor_lens.data.readers.columns import FIELDS, names_field, wants_gold
from anchor_lens.data.readers.decoding import ENCODING_REMEDY, codec
from anchor_lens.data.readers.layouts import holds_one_row
from anchor_lens.data.readers.question_rows import QuestionFields, assemble
from anchor_lens.data.readers.table_reader import (
    JSON_SUFFIXES,
    Header,
    Row,
    TableReader,
    filled,
    without_gz,
)
from anchor_lens.errors import AnchorLensError, argument

BUILT_IN = {"geography": Path(__file__).parents[1] / "builtin" / "geography.jsonl"}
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

    Args:
        source: `geography`, `popqa`, `triviaqa`, `hotpotqa`, `nq`, a Hugging Face hub id, the path of a file or
            folder, a `datasets.Dataset`, a DataFrame, or an iterable of dicts or `Question`s.
        limit: Keep a random sample of this many questions. By default all are kept.
        seed: Decides which questions are in that sample, and the order of options that are shuffled.
        most_popular: Before sampling, keep this share (above 0, up to 1) with the best-known subjects.
        columns: The source's column for a field, such as `{"gold": "labels.text"}`. "" turns a field off,
            and `{"gold": ""}` reads questions that have no answers, for a detector to score.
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
    if not isinstance(source, str | os.PathLike):
        _refuse_options("data in memory", split=split, revision=revision, config=config)
        default = "questions"
        rows = reader.memory_rows(source)
    elif isinstance(source, str) and (source.lower() in BENCHMARKS or is_hub_id(source)):
        reader.origin = source
        default = source.partition("/")[2] or source.lower()
        rows = reader.memory_rows(_dataset(source, split, revision, config, None))
    elif (path := _path_of(source)).is_dir():
        _refuse_options(f"the folder {path}", revision=revision)
        reader.origin = str(path)
        default = path.resolve().name
        rows = reader.memory_rows(_dataset(str(path.resolve()), split, None, config, encoding))
    else:
        _refuse_options(str(source), revision=revision, config=config)
        reader.origin = path.name
        default = without_gz(path).stem
        reader.encoding = None if path in BUILT_IN.values() else encoding
        rows = reader.file_rows(path, split)
    rows = (reader.with_class_names(_within_limits(row)) for row in rows)
    questions = assemble(list(rows), reader.chosen, reader.origin, seed)
    if isinstance(source, str) and source.lower() in BENCHMARKS:  # the published figures are without passages
        questions = replace(questions, rows=tuple(replace(q, closed_book=bool(q.context)) for q in questions))
    if isinstance(source, Questions):
        default = source.name
        reader.notes = list(source.notes)
        reader.dropped = Counter(source.dropped)
    reader.dropped.update(questions.dropped)
    notes = tuple(dict.fromkeys([*reader.notes, *questions.notes]))
    questions = Questions(questions.rows, name or default, dict(reader.dropped), notes)
    if most_popular is not None:
        questions = questions.most_popular(most_popular)
    return questions if limit is None else questions.sample(limit, seed)


def is_hub_id(source: str) -> bool:
    """Whether it is owner/name, and not a file's name or a path into a folder that is here."""
    path = Path(source)
    return bool(HUB_ID.fullmatch(source)) and path.suffix.lower() not in FILE_SUFFIXES and not path.parent.is_dir()


def _path_of(source: str | os.PathLike[str]) -> Path:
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


def _refuse_options(what: str, **options: str | None) -> None:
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
            self.class_names = {name: own["names"] for name, own in features.items() if "names" in own}

    def with_class_names(self, row: Row) -> Row:
        """A label of -1, which marks a withheld answer, becomes an empty cell."""
        named = {
            column: names[number] if 0 <= number < len(names) else None
            for column, names in self.class_names.items()
            if isinstance(number := row.cells.get(column), int)
        }
        return row._replace(cells={**row.cells, **named}) if named else row

    def find_header(self, opening: Sequence[Row]) -> Header | None:
        if self.chosen.get("question", "").isdecimal():  # columns chosen by position
            width = max((len(line.cells) for line in opening), default=0)
            return ([str(number + 1) for number in range(width)], 0) if width > 1 else None
        if opening and all(len(line.cells) == 6 and line.cells[5].strip() in tuple("ABCD") for line in opening):
            return ["question", *"ABCD", "answer"], 0  # MMLU's own files have no header
        for index, line in enumerate(opening):
            if self._names(line.cells, "question") and (self._names(line.cells, "gold") or not wants_gold(self.chosen)):
                return line.cells, index + 1
        for index, line in enumerate(opening):  # DPR's files have only a question and a list of answers on each line
            cells = [cell.strip() for cell in line.cells]
            names = [
                cell and ("answers" if re.fullmatch(r"""(?s)\[['"].*\]""", cell) else "question") for cell in cells
            ]
            if sorted(filled(names)) == ["answers", "question"]:
                return names, index
            if len(filled(cells)) > 1 and not filled(cells)[0].startswith("#"):
                break
        return None

    def guess_header(self, opening: Sequence[Row]) -> Header | None:
        """The first line to name a field, else the first of the widest, so that an error can list its columns."""
        for index, line in enumerate(opening):
            if self._names(line.cells, "question") or self._names(line.cells, "gold"):
                return line.cells, index + 1
        widths = [len(filled(line.cells)) for line in opening]
        return (opening[index := widths.index(max(widths))].cells, index + 1) if opening else None

    def check_header(self, names: Sequence[str], where: str) -> None:
        if not (self.chosen or self._names(names, "question") or self._names(names, "gold")):
            raise AnchorLensError(
                f"No column of questions or answers is named at {where} "
                f"({', '.join(name[:40] for name in names[:30])}); name them with "
                f"{argument('columns', {'question': 'NAME', 'gold': 'NAME'})}, "
                "or by number from 1 if there is no header."
            )

    def json_rows(self, documents: Iterator[Row]) -> Iterator[Row]:
        rows = list(documents)
        if len(rows) == 1 and (records := self._records_inside(rows[0].cells)) is not None:
            rows = [Row(f"record {number} of {self.origin}", record) for number, record in enumerate(records, 1)]
        for row in rows:
            if not isinstance(row.cells, dict):
                raise AnchorLensError(
                    f'At {row.where}, an object such as {{"question": ..., "answer": ...}} is needed.'
                )
            yield row

    def memory_rows(self, source: object) -> Iterator[Row]:
        features = getattr(source, "features", None)
        if isinstance(features, Mapping):
            self.class_names = {name: own.names for name, own in features.items() if hasattr(own, "int2str")}
        for index, record in enumerate(self.object_rows(source)):
            where = f"index {index} of {self.origin}"
            if isinstance(record, Question):
                record = QuestionFields(question_record(record), question=record.text)
                del record["text"]
            if not isinstance(record, Mapping):
                raise AnchorLensError(f"At {where}, a dict or a Question is needed, not {type(record).__name__}.")
            yield Row(where, record)

    def _records_inside(self, document: object) -> list[Any] | None:
        """The rows of a JSON file that is one value, or None if that value is itself the only row."""
        if not isinstance(document, dict):
            return document if isinstance(document, list) else None
        if holds_one_row(document):
            return None
        values = list(document.values())
        lists = [key for key, value in document.items() if isinstance(value, list) and value]
        lists = [key for key in lists if isinstance(document[key][0], dict)]
        beside = document.keys() - lists - ({"instruction", "doc"} if lists else set())  # a wrapper may have these
        if self._names(beside, "question"):  # column by column, as pandas and datasets save them
            if all(isinstance(column, dict) and column.keys() == values[0].keys() for column in values):
                return [{name: column[index] for name, column in document.items()} for index in values[0]]
            return self.object_rows(document) if all(isinstance(column, list) for column in values) else None
        lists = [key for key in lists if self._names(document[key][0], "question")] or lists
        if len(lists) > 1:
            raise AnchorLensError(
                f"{self.origin} holds several lists of rows ({', '.join(lists)}); save one by itself."
            )
        if not lists and all(isinstance(value, dict) and self._names(value, "question") for value in values):
            return [{"uid": key, **record} for key, record in document.items()]
        return document[lists[0]] if lists else None

    def _names(self, names: Iterable[str], wanted: str) -> bool:
        return names_field(filled(names), wanted, self.chosen)


def _within_limits(row: Row) -> Row:
    size = 0
    pending = [(row.cells, 1)]
    while pending:
        value, depth = pending.pop()
        size += len(value) + 1 if isinstance(value, str | bytes) else 1
        if size > MAX_ROW_CHARACTERS:
            raise AnchorLensError(f"The row at {row.where} is over the limit of {MAX_ROW_CHARACTERS:,} characters.")
        if not isinstance(value, str) and isinstance(value, list | tuple | Mapping):
            if depth > MAX_NESTING:
                raise AnchorLensError(f"The data at {row.where} is nested beyond the limit of {MAX_NESTING} levels.")
            pending += [(item, depth + 1) for item in (value.values() if isinstance(value, Mapping) else value)]
    return row


def _dataset(source: str, split: str | None, revision: str | None, config: str | None, encoding: str | None) -> Any:
    """One split of a dataset on the hub, or of a folder that is laid out like one or was saved by `datasets`."""
    import datasets

    place, usual_config, usual_split = BENCHMARKS.get(source.lower(), (source, None, None))
    config = config or usual_config
    split = split or usual_split
    try:
        if any((Path(place) / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(place)
            if split and not (isinstance(dataset, dict) and split in dataset):
                raise ValueError(f"it has no split {split!r}")
            dataset = dataset[split] if split else dataset
        else:
            if not Path(place).is_dir() and (copy := _copy_of_tables(place, config, revision)):
                place = copy
                revision = None
            builder = datasets.load_dataset_builder(place, config, revision=revision)
            options: dict[str, Any] = {}
            if builder.name == "csv":  # pandas would turn None into a gap, and 007 into 7 where no type is declared
                texts = dict.fromkeys(range(MAX_CSV_COLUMNS), str)
                options = {"na_values": [""]} if builder.info.features else {"converters": texts}
                options["keep_default_na"] = False
            if encoding and builder.name in ("csv", "json"):
                options["encoding"] = codec(encoding)
            dataset = datasets.load_dataset(place, config, split=split, revision=revision, **options)
    except Exception as error:  # datasets and its HTTP clients share no base class for their errors
        reason = " ".join(re.sub(r"\[Errno -?\d+\]", "", str(error.__cause__ or error)).split())[:300].rstrip(".")
        if Path(place).is_dir() and (isinstance(error.__cause__ or error, UnicodeError) or "UTF-8" in reason):
            fault = f"A file in {place} is not in {encoding or 'UTF-8'}"
            raise AnchorLensError(f"{fault}; {ENCODING_REMEDY}.") from error
        if Path(place).is_dir() or isinstance(error, ValueError):
            raise AnchorLensError(f"{place} could not be loaded: {reason}.") from error
        raise AnchorLensError(
            f"{place} could not be fetched from the Hugging Face hub ({reason}); "
            "check the name, or to work offline pass the path of a saved copy, such as questions.jsonl."
        ) from error
    if isinstance(dataset, dict) and len(dataset) > 1:
        raise AnchorLensError(f"{source} has the splits {', '.join(dataset)}; choose with {argument('split')}.")
    return next(iter(dataset.values())) if isinstance(dataset, dict) else dataset


def _copy_of_tables(repository: str, config: str | None, revision: str | None) -> str | None:
    """A folder in the hub's cache with this dataset's files, if it is stored as CSV.

    `datasets` files what it has read under the options that it was given, and offline cannot find it again by ours.
    """
    import datasets
    from huggingface_hub import snapshot_download

    fetch = partial(snapshot_download, repository, repo_type="dataset", revision=revision, allow_patterns=_CSV_FILES)
    try:
        builder = datasets.load_dataset_builder(repository, config, revision=revision)
        if type(builder).__name__ != "Cache":
            return str(fetch()) if builder.name == "csv" else None
    except (OSError, ValueError):  # offline, or something that the caller's own attempt will report
        pass
    with suppress(OSError):
        folder = Path(fetch(local_files_only=True))
        return str(folder) if any(folder.rglob("*.[ct]sv*")) else None
    return None
