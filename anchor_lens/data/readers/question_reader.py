"""Finds the rows of questions in a table, in JSON or in objects in memory, by the names of their columns."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from anchor_lens.data.questions import Question, question_record
from anchor_lens.data.readers.columns import marks_spans, names_field, short_list, wants_gold
from anchor_lens.data.readers.layouts import holds_one_row
from anchor_lens.data.readers.question_rows import QuestionFields
from anchor_lens.data.readers.table_reader import Header, Row, TableReader, filled
from anchor_lens.errors import AnchorLensError, argument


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
