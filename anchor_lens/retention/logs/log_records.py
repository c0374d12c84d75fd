"""From a log's rows to records, whose cells can be read as text, numbers, counts or flags.

1. `LogReader` reads the rows of a table, of JSON, of a trainer's state or of verl's console output.
2. Each row becomes a `Record` with normalised column names. A row of a Weights & Biases export gives one for each run.
3. `tidy` drops the records that are not data, such as padding and totals, and gives each run one spelling.
4. A tally reads the cells that it needs. Where a cell such as "1,234" is ambiguous, `Evidence` reads the log a second
   time, to see how the other rows write their numbers.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from numbers import Real
from pathlib import Path
from typing import Any

from anchor_lens.data.readers.cells import CellError, as_number, mark_shown, plain
from anchor_lens.data.readers.table_file import CutShort, half_written
from anchor_lens.data.readers.table_reader import (
    Header,
    Row,
    TableReader,
    distinct,
    filled,
)
from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.trainer_folder import step_in

_SYNONYMS = {"global_step": "step", "training_step": "step", "question_id": "id"}
_FLAGS = {"true": True, "yes": True, "correct": True, "false": False, "no": False, "incorrect": False}
_BLANKS = ("", "nan", "na", "n/a", "null", "none")
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE][-+]?\d\d?)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
"""A number such as 1,234 or 1.234, whose mark may set off either thousands or decimals."""
RUN_COLUMNS = ("run", "run_name", "model")
_TEXT_COLUMNS = {*RUN_COLUMNS, "id", "uid", "input", "output", "gts", "prompt", "completion"}
_COUNT_COLUMNS = {"step", "kept", "candidates", "no_lesson", "other_lesson", "leaked"}
_NO_DECIMALS = "whole"
"""Stands among a column's decimal marks for a count that is written without any."""
_SUMMARY_LABEL = re.compile(
    r"(grand |sub-? ?|overall )?(totals?|sum|average|avg|mean|median|overall|all)( \(.*\))?[ :.]*", re.IGNORECASE
)
# verl prints lines like `step:1 - actor/entropy:0.5`, perhaps after a coloured prefix.
_CONSOLE_SEPARATOR = " - "
_CONSOLE_LINE = re.compile(r"\bstep:\d+ - .*")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# A chart exported from Weights & Biases has columns like `RUN - train/reward`.
_CHART_KEY = re.compile(r"\w+/\S+|.+__MIN", re.IGNORECASE)
_STEP_COLUMNS = ("train/global_step", "training/global_step", "trainer/global_step", "step", "_step")
"""The columns that may hold the step, from the most trusted to the least."""
MAX_COLUMNS = 10_000
_LARGEST_COUNT = 10**15
WANDB_STEP_NOTE = (
    "The export has only Weights & Biases' own Step, which counts logging calls and need not be the trainer's step. "
    "Export with train/global_step as the x axis."
)
_MEANS_NOTE = "Some values differ from their __MIN twins, so they are means over several runs or steps."


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    """Return a column's normalised name: "No lesson" gives "no_lesson", and "Global Step" gives "step"."""
    key = re.sub(r"[\s-]+", "_", str(name).strip().casefold())
    return _SYNONYMS.get(key, key)


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _BLANKS
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


class Evidence:
    """What a log's other rows show about a doubtful one. They are read, a second time, only when that is needed."""

    def __init__(self, read_records: Callable[[], Iterable["Record"]] = tuple) -> None:
        self._read_records = read_records

    @cached_property
    def steps(self) -> dict[str, set[str]]:
        """Each run's steps, as they are written."""
        steps = defaultdict(set)
        for record in self._read_records():
            if record.has("step"):
                steps[record.run].add(record.text("step"))
        return steps

    @cached_property
    def marks(self) -> dict[str, set[str]]:
        """The decimal marks that each column's cells show, and `_NO_DECIMALS` if it has a count without one."""
        marks = defaultdict(set)
        for record in self._read_records():
            for column, cell in record.cells.items():
                mark = _mark_of_cell(column, cell)
                if mark:
                    marks[column].add(mark)
        return marks

    def decimal_mark(self, column: str) -> str | None:
        """Return the column's decimal mark, or the whole log's if the column shows nothing. None if it is unclear."""
        marks = self.marks.get(column) or set().union(*self.marks.values())
        marks = marks - {_NO_DECIMALS}
        return min(marks) if len(marks) == 1 else None


def _mark_of_cell(column: str, cell: object) -> str | None:
    """Return the decimal mark that a cell shows, `_NO_DECIMALS` for a count without one, or else None."""
    if column in _COUNT_COLUMNS and isinstance(cell, int):
        return _NO_DECIMALS
    if column in _TEXT_COLUMNS or not isinstance(cell, str):
        return None
    text = cell.strip()
    if column in _COUNT_COLUMNS:
        # A count of 1,234 must mean thousands, but 1,000 could be 1 with three decimals.
        has_thousands = _AMBIGUOUS_NUMBER.fullmatch(text) and not text.endswith("000")
        if text.isdecimal() or has_thousands:
            return _NO_DECIMALS
    return mark_shown(text)


class Record:
    """One row of a log. Its methods read a cell as a given type, or raise an error that names the row."""

    evidence = Evidence()
    """Empty, until the function that reads the log sets it."""
    counts_logging_calls = False
    """Whether its `step` is Weights & Biases' own counter, and no training step."""
    step_of_file: int | None = None

    def __init__(self, row: Row, cells: Iterable[tuple[Any, Any]]) -> None:
        self.where = row.where
        self.unended = row.unended
        self.separator = row.separator
        self.cells: dict[str, Any] = {}
        cells_of_synonyms: dict[str, Any] = {}
        for name, cell in cells:
            key = column_key(name)
            is_synonym = key in ("step", "id") and str(name).strip().casefold() != key
            if is_synonym:
                cells_of_synonyms.setdefault(key, cell)
            elif not self.has(key):
                self.cells[key] = cell
            elif not is_blank(cell) and str(cell) != str(self.cells[key]):
                # Two columns of one name disagree. This text is no number, so it is refused if a tally reads it.
                self.cells[key] = f"{self.cells[key]} and, in a second column, {cell}"
        self.cells = cells_of_synonyms | self.cells  # `step` wins over `global_step`, and `id` over `question_id`
        self.run = next((self.text(name) for name in RUN_COLUMNS if self.has(name)), "")

    def has(self, column: str) -> bool:
        """Return whether the row has this column, with a cell that is not blank."""
        return not is_blank(self.cells.get(column))

    def may_be_cut(self) -> bool:
        """Return whether the last cell would still be read if its end were missing.

        A count of 30 that is cut to 3 looks whole. A verdict of "true" that is cut to "tr" does not.
        """
        last_column = next(reversed(self.cells))
        return last_column in ("step", "id", "score", "run") or "candidates" in self.cells

    def text(self, column: str) -> str:
        """Return the cell as it is written, so that ids such as `007` and `NA` stay what they are."""
        cell = self.cells.get(column)
        is_missing = cell is None or cell != cell  # only NaN and its like differ from themselves
        text = "" if is_missing else str(cell).strip()
        if not text:
            raise self._error(column, "a value")
        # pandas turns a column of integers into floats if one of them is missing.
        return text.removesuffix(".0") if isinstance(cell, float) else text

    def number(self, column: str, whole: bool = False) -> float:
        """Return the cell as a finite number. `whole` says that it should be a count, which helps to read "1.234"."""
        cell = self.cells.get(column)
        if isinstance(cell, Real | Decimal) and math.isfinite(cell):
            return float(cell)
        if isinstance(cell, str):
            text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
            ambiguous = _AMBIGUOUS_NUMBER.fullmatch(text)
            if ambiguous:
                mark = ambiguous[1]
                replacement = "" if self._is_thousands(column, mark, whole) else "."
                return float(text.replace(mark, replacement))
            with suppress(CellError):
                value = float(text) if _PLAIN_NUMBER.fullmatch(text) else as_number(text, ",")
                if value is not None:
                    return value
        raise self._error(column, "a number")

    def reward(self, column: str) -> float:
        """Return the cell as `number` does, or NaN if the trainer wrote nothing, NaN or infinity there."""
        is_infinite = str(self.cells.get(column)).strip().casefold().lstrip("+-") in ("inf", "infinity")
        # In a last line without a line end, the number may just not have been written yet.
        if column in self.cells and not self.unended and (is_infinite or not self.has(column)):
            return math.nan
        return self.number(column)

    def _is_thousands(self, column: str, mark: str, whole: bool) -> bool:
        """Return whether the mark in a cell like 1,234 or 1.234 sets off thousands. Raise if nothing settles it."""
        text = self.text(column)
        # A count has no decimals. Only one that ends in 000 is in doubt, unless its column has counts without them.
        if whole and (not text.endswith("000") or _NO_DECIMALS in self.evidence.marks.get(column, ())):
            return True
        decimal_mark = self.evidence.decimal_mark(column)
        if decimal_mark:
            return mark != decimal_mark
        # Semicolons between cells go with decimal commas. Elsewhere a point is a decimal point.
        usual_decimal_mark = "," if self.separator == ";" else "."
        if not whole and mark == usual_decimal_mark:
            return False
        if whole and mark == "," and usual_decimal_mark == ".":
            return True

        as_thousands = text.replace(mark, "")
        # Neither spelling of the decimal is ambiguous: 1 for the count 1.000, and 1.2340 for 1,234.
        as_decimal = text[:-4] if whole else text.replace(",", ".") + "0"
        raise AnchorLensError(
            f"At {self.where}, {column} is {text!r}, which may be thousands or a decimal; "
            f"write it without a separator as {as_thousands}, or as {as_decimal}."
        )

    def count(self, column: str) -> int:
        """Return the cell as a whole number of 0 or more. True and False are refused."""
        if not isinstance(self.cells.get(column), bool):
            value = self.number(column, whole=True)
            if value >= _LARGEST_COUNT:
                raise self._error(column, "below 10^15")
            if value >= 0 and value % 1 == 0:
                return int(value)
        raise self._error(column, "a whole number of 0 or more")

    def flag(self, column: str) -> bool:
        """Return the cell as a truth value, from a word such as "yes" or from 1 or 0."""
        word = str(self.cells.get(column)).strip().casefold()
        if word in _FLAGS:
            return _FLAGS[word]
        if not re.fullmatch(r"[01]([.,]0+)?", word):
            raise self._error(column, "true, false, 1 or 0")
        return word[0] == "1"

    def _error(self, column: str, wanted: str) -> AnchorLensError:
        cell = self.cells.get(column)
        actual = "is empty" if cell in (None, "") else f"is {str(cell)[:60]!r}"
        return AnchorLensError(f"At {self.where}, {column} {actual}, but must be {wanted}.")


class LogReader(TableReader):
    """Finds the table in a log by its column of steps. It also reads a trainer's state and verl's console output."""

    streamed = True

    def find_header(self, opening: Sequence[Row]) -> Header | None:
        for index, line in enumerate(opening):
            if len(line.cells) > 1 and any(map(_is_step_column, line.cells)):
                return line.cells, index + 1
        return None

    def check_header(self, names: Sequence[str], where: str) -> None:
        if len(filled(names)) > MAX_COLUMNS:
            raise AnchorLensError(f"The header at {where} is over the limit of {MAX_COLUMNS:,} columns.")

    def json_rows(self, documents: Iterator[Row]) -> Iterator[Row]:
        """Yield a row for each JSON object, for each entry of a list, or for each entry of a trainer's state."""
        for document in documents:
            content = document.cells
            if isinstance(content, dict) and "log_history" not in content:
                nested = content.get("data")  # verl's file logger puts everything but the step under this key
                yield Row(document.where, nested | content if isinstance(nested, dict) else content)
                continue
            entries = content["log_history"] if isinstance(content, dict) else content
            if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
                raise AnchorLensError(f"At {document.where}, a JSON object was expected.")
            where = document.where.removeprefix("line 1 of ")
            for number, entry in enumerate(entries, 1):
                yield Row(f"entry {number} of {where}", entry)

    def free_text_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        """Yield a row for each line of verl's console output that logs a step, and skip all other lines."""
        has_text = False
        has_step_line = False
        for number, line in enumerate(lines, 1):
            if line.strip():
                has_text = True
            match = _CONSOLE_LINE.search(_TERMINAL_CODES.sub("", line))
            if not match:
                continue
            has_step_line = True
            where = f"line {number} of {self.origin}"
            if line.endswith("\n"):
                yield Row(where, _console_cells(match[0]), separator=_CONSOLE_SEPARATOR)
            else:  # its last number may be cut short
                self.notes.append(half_written(where))
        if has_text and not has_step_line:
            raise AnchorLensError(
                f"{self.origin} does not start with JSON, and has no column called step "
                "and no lines like 'step:1 - key:value'."
            )


def _is_step_column(name: str) -> bool:
    """Return whether a column holds the step. In an exported chart, it may be named `RUN - train/global_step`."""
    _, _, name_without_run = name.rpartition(" - ")
    return column_key(name) in _STEP_COLUMNS or column_key(name_without_run) == "train/global_step"


def _console_cells(text: str) -> dict[str, str]:
    """Split `step:1 - loss:np.float64(0.5)` into {"step": "1", "loss": "0.5"}."""
    keys = []
    values = []
    for pair in text.split(_CONSOLE_SEPARATOR):
        key, _, value = pair.rpartition(":")
        keys.append(key)
        values.append(re.sub(r"^np\.\w+\((.*)\)$", r"\1", value.strip()))
    return dict(zip(distinct(keys), values, strict=True))


def file_records(
    files: Sequence[Path], encoding: str | None, notes: list[str], unfinished_steps: set[int | None] | None = None
) -> Iterator[Record]:
    """Yield the records of each file in turn. A row without a step gets the step in its file's name, if any.

    A file that is only half written gets a note, and the step in its name, or None, is added to `unfinished_steps`.
    """
    for file in files:
        step = step_in(file.name)
        evidence = Evidence(partial(_records_in, file, encoding, [], []))  # the second reading's notes are dropped
        cuts: list[str] = []
        try:
            for record in _records_in(file, encoding, notes, cuts):
                record.evidence = evidence
                record.step_of_file = step
                if step is not None:
                    record.cells.setdefault("step", step)
                yield record
        except CutShort as error:
            if len(files) == 1:
                raise
            cuts.append(str(error))
        notes += cuts
        if cuts and unfinished_steps is not None:
            unfinished_steps.add(step)


def _records_in(file: Path, encoding: str | None, notes: list[str], cuts: list[str]) -> Iterator[Record]:
    """The reader's only notes on a log are on half-written lines, and these go to `cuts`."""
    for row in LogReader(file.name, encoding, cuts).file_rows(file):
        yield from _records_of_row(row, notes)


def memory_records(rows: Sequence[object], notes: list[str]) -> Iterator[Record]:
    """Yield the records of a log that was given as dicts."""
    evidence = Evidence(partial(memory_records, rows, []))
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise AnchorLensError("A log is a path, a DataFrame or dicts; read several paths one by one.")
        cells = {name: plain(cell) for name, cell in row.items()}
        for record in _records_of_row(Row(f"row {number}", cells), notes):
            record.evidence = evidence
            yield record


def _records_of_row(row: Row, notes: list[str]) -> Iterator[Record]:
    """Yield the row as one record, or as a record for each run if it comes from a Weights & Biases export."""
    is_console_line = row.separator == _CONSOLE_SEPARATOR
    export_columns = [] if is_console_line else _export_columns(tuple(map(str, row.cells)))
    if not export_columns:
        yield Record(row, row.cells.items())
        return

    cells_by_run: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for (run, key), cell in zip(export_columns, row.cells.values(), strict=True):
        cells_by_run[run].append((key, cell))
    shared_cells = cells_by_run.pop("", [])
    if not cells_by_run:  # the export of one run's history names no run
        yield _export_record(row, "", shared_cells, [], notes)
    for run, run_cells in cells_by_run.items():
        yield _export_record(row, run, shared_cells, run_cells, notes)


def _export_record(
    row: Row, run: str, shared_cells: list[tuple[str, Any]], run_cells: list[tuple[str, Any]], notes: list[str]
) -> Record:
    """Return one run's record from a row of a Weights & Biases export, under the keys that the trainer logged."""
    cells = Record(row, shared_cells).cells | Record(row, run_cells).cells
    step_column = next((key for key in _STEP_COLUMNS if key in cells), "step")
    if step_column == "_step" and WANDB_STEP_NOTE not in notes:
        notes.append(WANDB_STEP_NOTE)
    if _MEANS_NOTE not in notes and any(_differs_from_minimum(cells, key) for key, _ in run_cells):
        notes.append(_MEANS_NOTE)

    # In an export, a blank cell means that the key was not logged at this step, and "NaN" that NaN was.
    logged = {
        key: cell
        for key, cell in cells.items()
        if (cell == "NaN" or not is_blank(cell)) and not key.endswith(("__min", "__max"))
    }
    # Weights & Biases stores the trainer's `reward` as `train/reward`. The record answers to both names.
    without_prefix = {key.removeprefix("train/"): cell for key, cell in logged.items() if key not in _STEP_COLUMNS}
    record_cells = without_prefix | logged | {"step": cells.get(step_column)}
    if run:
        record_cells["run"] = run
    record = Record(row, record_cells.items())
    record.counts_logging_calls = step_column == "_step"
    return record


def _differs_from_minimum(cells: Mapping[str, Any], key: str) -> bool:
    """Return whether an exported value differs from the one in its `__MIN` column, which shows that it is a mean."""
    if key in _STEP_COLUMNS or is_blank(cells[key]):
        return False
    minimum = cells.get(f"{key}__min")
    return not is_blank(minimum) and bool(minimum != cells[key])


@lru_cache(maxsize=64)
def _export_columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the run and the key of each column of a Weights & Biases export, or an empty list for any other table.

    The run is "" for a column that belongs to no single run.
    """
    names = tuple(map(str.strip, names))
    is_chart = any(" - " in name and _CHART_KEY.fullmatch(name.rpartition(" - ")[2]) for name in names)
    is_history = any(column_key(name).startswith(("train/", "_step")) or name.endswith("__MIN") for name in names)
    if not is_chart and not is_history:
        return []
    columns = []
    for name in names:
        run = ""
        key = name
        if is_chart:
            run, _, key = name.rpartition(" - ")
        if not run and key == "Step":  # Weights & Biases' own counter, which a history calls `_step`
            key = "_step"
        columns.append((run, column_key(key)))
    return columns


def run_key(name: str) -> str:
    """Return the form in which runs' names are compared: " Small  RUN" gives "small run"."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def tidy(rows: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    """Yield the records that are data, with each run under the first spelling of its name.

    Notes on what was left out or respelled are added after the last record.
    """
    n_left_out: Counter[str] = Counter()
    first_left_out: dict[str, str] = {}
    first_spellings: dict[str, str] = {}
    spelling_by_run_and_step: dict[tuple[str, str], str] = {}
    for record in rows:
        kind = _kind_to_leave_out(record)
        if kind:
            n_left_out[kind] += 1
            first_left_out.setdefault(kind, record.where)
            continue
        spelling = record.run
        if spelling:
            record.run = first_spellings.setdefault(run_key(spelling), spelling)
            step = str(record.cells.get("step")).strip()
            earlier_spelling = spelling_by_run_and_step.setdefault((record.run, step), spelling)
            if earlier_spelling != spelling:
                raise AnchorLensError(
                    f"At {record.where}, the runs {earlier_spelling!r} and {spelling!r} differ only in letter case or "
                    f"spaces, and both have step {step}. Spell them alike if they are one run, or else rename one."
                )
        yield record

    for kind, count in n_left_out.items():
        notes.append(f"{kind} were left out: {count}, the first at {first_left_out[kind]}.")
    respelled = {(spelling, run) for (run, _), spelling in spelling_by_run_and_step.items() if spelling != run}
    for spelling, run in sorted(respelled):
        notes.append(f"The run {spelling!r} was taken as {run!r}.")


def _kind_to_leave_out(record: Record) -> str | None:
    """Return what a note calls this kind of row, or None if the row is data."""
    if _is_padding(record):
        return "verl's padding rows"
    if _is_summary(record):
        return "Rows of totals or means"
    return None


def _is_padding(record: Record) -> bool:
    """Return whether verl added this row to fill a batch.

    Such a row's uid starts with `pad`. It either has no input, or its uid goes on with 32 hexadecimal digits.
    """
    uid = str(record.cells.get("uid"))
    has_empty_input = "input" in record.cells and not record.has("input")
    return uid.startswith("pad") and (has_empty_input or bool(re.fullmatch(r"pad[\da-f]{32}(_.*)?", uid)))


def _is_summary(record: Record) -> bool:
    """Return whether this is a spreadsheet's row of totals or means."""
    if not record.has("step"):  # the label may be in any column, as in a spreadsheet's "Small Total"
        labels = [run_key(cell) for cell in record.cells.values() if isinstance(cell, str)]
        return any(_SUMMARY_LABEL.fullmatch(label) or label.endswith(" total") for label in labels)
    run = run_key(record.run)
    if _SUMMARY_LABEL.fullmatch(run):
        if "total" in run:
            return True
        # A real run may be called "mean", but then it has several steps or is the only run.
        steps_by_run = record.evidence.steps
        return len(steps_by_run[record.run]) == 1 and len(steps_by_run) > 1
    step = record.cells["step"]
    return isinstance(step, str) and bool(_SUMMARY_LABEL.fullmatch(run_key(step)))
