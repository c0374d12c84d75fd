"""A log's rows as records: their cells, their runs, and the rows that are not data."""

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
from anchor_lens.data.readers.table_file import half_written
from anchor_lens.data.readers.table_reader import (
    CutShort,
    Header,
    Row,
    TableReader,
    distinct,
)
from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.trainer_folder import step_in

_SYNONYMS = {"global_step": "step", "training_step": "step", "question_id": "id"}
_FLAGS = {"true": True, "yes": True, "correct": True, "false": False, "no": False, "incorrect": False}
_BLANKS = ("", "nan", "na", "n/a", "null", "none")
_PLAIN = re.compile(r"-?\d{1,15}(\.\d+)?([eE][-+]?\d\d?)?")
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
RUN_COLUMNS = ("run", "run_name", "model")
_WORDS = {*RUN_COLUMNS, "id", "uid", "input", "output", "gts", "prompt", "completion"}
_WHOLE = {"step", "kept", "candidates", "no_lesson", "other_lesson", "leaked"}
_SUMMARY = re.compile(
    r"(grand |sub-? ?|overall )?(totals?|sum|average|avg|mean|median|overall|all)( \(.*\))?[ :.]*", re.IGNORECASE
)
_CONSOLE_SEPARATOR = " - "
_CONSOLE = re.compile(r"\bstep:\d+ - .*")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# A chart exported from Weights & Biases has columns like `RUN - train/reward`.
_CHART = re.compile(r".+ - (\w+/\S+|.+__MIN)", re.IGNORECASE)
_STEPS = ("train/global_step", "training/global_step", "trainer/global_step", "step", "_step")
_OWN_STEP = (
    "The export has only Weights & Biases' own Step, which counts logging calls and need not be the trainer's step. "
    "Export with train/global_step as the x axis."
)
_MEANS = "Some values differ from their __MIN twins, so they are means over several runs or steps."


@lru_cache(maxsize=4096)
def column_key(name: object) -> str:
    key = re.sub(r"[\s-]+", "_", str(name).strip().casefold())
    return _SYNONYMS.get(key, key)


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _BLANKS
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


class Evidence:
    """What a log's other rows show. They are read, a second time, only when some cell is in doubt."""

    def __init__(self, rows: Callable[[], Iterable["Record"]] = tuple) -> None:
        self._rows = rows

    @cached_property
    def steps(self) -> dict[str, set[str]]:
        """Each run's steps, as written."""
        steps = defaultdict(set)
        for record in self._rows():
            if record.has("step"):
                steps[record.run].add(record.text("step"))
        return steps

    @cached_property
    def marks(self) -> dict[str, set[str]]:
        """The decimal marks that each column shows, with "whole" for a count that has no decimals."""
        marks = defaultdict(set)
        for record in self._rows():
            for column, cell in record.cells.items():
                if column in _WHOLE and isinstance(cell, int):
                    marks[column].add("whole")
                if column in _WORDS or not isinstance(cell, str):
                    continue
                cell = cell.strip()
                if column in _WHOLE and (cell.isdecimal() or (_AMBIGUOUS.fullmatch(cell) and cell[-3:] != "000")):
                    marks[column].add("whole")
                elif mark := mark_shown(cell):
                    marks[column].add(mark)
        return marks

    def decimal_mark(self, column: str) -> str | None:
        """The only one in the column, or else in the log."""
        shown = self.marks.get(column) or set().union(*self.marks.values())
        shown = shown - {"whole"}
        return min(shown) if len(shown) == 1 else None


class Record:
    """One row of a log, and its cells as the values that they must be."""

    evidence = Evidence()

    def __init__(self, row: Row, cells: Iterable[tuple[Any, Any]]) -> None:
        self.where = row.where
        self.unended = row.unended
        self.separator = row.separator
        self.cells: dict[str, Any] = {}
        synonyms: dict[str, Any] = {}
        for name, cell in cells:
            key = column_key(name)
            if key in ("step", "id") and str(name).strip().casefold() != key:
                synonyms[key] = synonyms.get(key, cell)
            elif not self.has(key):
                self.cells[key] = cell
            elif not is_blank(cell) and str(cell) != str(self.cells[key]):
                self.cells[key] = f"{self.cells[key]} and, in a second column, {cell}"  # refused only if it is used
        self.cells = synonyms | self.cells  # the plain name wins over its synonym
        self.run = next((self.text(name) for name in RUN_COLUMNS if self.has(name)), "")

    def has(self, column: str) -> bool:
        return not is_blank(self.cells.get(column))

    def may_be_cut(self) -> bool:
        """Whether the last cell would still be read if its end were missing, as a verdict would not."""
        last = next(reversed(self.cells))
        return last in ("step", "id", "score", "run") or "candidates" in self.cells

    def text(self, column: str) -> str:
        """As written, so that ids such as `007` and `NA` stay what they are."""
        cell = self.cells.get(column)
        if cell is None or cell != cell or not (text := str(cell).strip()):
            raise self._error(column, "a value")
        return text.removesuffix(".0") if isinstance(cell, float) else text

    def number(self, column: str, whole: bool = False) -> float:
        cell = self.cells.get(column)
        if isinstance(cell, Real | Decimal) and math.isfinite(cell):
            return float(cell)
        if isinstance(cell, str):
            text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
            sign = _AMBIGUOUS.fullmatch(text)
            if sign:
                return float(text.replace(sign[1], "" if self._is_thousands(column, sign[1], whole) else "."))
            with suppress(CellError):
                value = float(text) if _PLAIN.fullmatch(text) else as_number(text, ",")
                if value is not None:
                    return value
        raise self._error(column, "a number")

    def _is_thousands(self, column: str, sign: str, whole: bool) -> bool:
        """Whether the sign in a cell like 1,234 or 1.234 sets off thousands and not decimals."""
        text = self.text(column)
        if whole and (not text.endswith("000") or "whole" in self.evidence.marks.get(column, ())):
            return True
        mark = self.evidence.decimal_mark(column)
        if mark:
            return mark != sign
        # Semicolons go with decimal commas. Elsewhere a point is a decimal point.
        if not whole and sign == ("," if self.separator == ";" else "."):
            return False
        if whole and sign == "," and self.separator != ";":
            return True
        decimal = text[:-4] if whole else text.replace(",", ".") + "0"
        raise AnchorLensError(
            f"At {self.where}, {column} is {text!r}, which may be thousands or a decimal; "
            f"write it without a separator as {text.replace(sign, '')}, or as {decimal}."
        )

    def count(self, column: str) -> int:
        if isinstance(self.cells.get(column), bool) or (value := self.number(column, True)) < 0 or value % 1:
            raise self._error(column, "a whole number of 0 or more")
        return int(value)

    def flag(self, column: str) -> bool:
        word = str(self.cells.get(column)).strip().casefold()
        if word in _FLAGS:
            return _FLAGS[word]
        if not re.fullmatch(r"[01]([.,]0+)?", word):
            raise self._error(column, "true, false, 1 or 0")
        return word[0] == "1"

    def _error(self, column: str, wanted: str) -> AnchorLensError:
        cell = self.cells.get(column)
        found = "is empty" if cell in (None, "") else f"is {str(cell)[:60]!r}"
        return AnchorLensError(f"At {self.where}, {column} {found}, but must be {wanted}.")


class LogReader(TableReader):
    """Finds the table in a log by its column of steps. It also reads a trainer's state and verl's console output."""

    streamed = True

    def find_header(self, opening: Sequence[Row]) -> Header | None:
        for index, line in enumerate(opening):
            keys = ((column_key(name), column_key(name.rpartition(" - ")[2])) for name in line.cells)
            if len(line.cells) > 1 and any(key in _STEPS or charted == _STEPS[0] for key, charted in keys):
                return line.cells, index + 1
        return None

    def json_rows(self, documents: Iterator[Row]) -> Iterator[Row]:
        for where, content, *_ in documents:
            if isinstance(content, dict) and "log_history" not in content:
                nested = content.get("data")  # verl's file logger
                yield Row(where, nested | content if isinstance(nested, dict) else content)
                continue
            entries = content["log_history"] if isinstance(content, dict) else content
            if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
                raise AnchorLensError(f"At {where}, a JSON object was expected.")
            where = where.removeprefix("line 1 of ")
            yield from (Row(f"entry {number} of {where}", entry) for number, entry in enumerate(entries, 1))

    def free_text_rows(self, lines: Iterator[str]) -> Iterator[Row]:
        where = ""
        is_empty = True
        for number, line in enumerate(lines, 1):
            is_empty &= not line.strip()
            found = _CONSOLE.search(_TERMINAL_CODES.sub("", line))
            if found:
                where = f"line {number} of {self.origin}"
                if not line.endswith("\n"):  # its last number may be cut short
                    self.notes.append(half_written(where))
                    continue
                keys, _, values = zip(
                    *(pair.rpartition(":") for pair in found[0].split(_CONSOLE_SEPARATOR)), strict=True
                )
                cells = (re.sub(r"^np\.\w+\((.*)\)$", r"\1", value.strip()) for value in values)
                yield Row(where, dict(zip(distinct(keys), cells, strict=True)), separator=_CONSOLE_SEPARATOR)
        if not (where or is_empty):
            raise AnchorLensError(
                f"{self.origin} does not start with JSON, and has no column called step "
                "and no lines like 'step:1 - key:value'."
            )


def file_records(files: Sequence[Path], encoding: str | None, notes: list[str]) -> Iterator[Record]:
    """The records of each file in turn. A file that is named by a step gives it to the rows that have none."""
    for file in files:
        step = step_in(file.name)
        evidence = Evidence(partial(_records_in, file, encoding, []))
        try:
            for record in _records_in(file, encoding, notes):
                record.evidence = evidence
                if step is not None:
                    record.cells.setdefault("step", step)
                yield record
        except CutShort:
            if file != files[-1] or len(files) == 1:
                raise
            notes.append(f"{file.name} is a damaged or half-written Parquet file. It is the last, and was skipped.")


def _records_in(file: Path, encoding: str | None, notes: list[str]) -> Iterator[Record]:
    for row in LogReader(file.name, encoding, notes).file_rows(file):
        yield from _by_run(row, notes)


def memory_records(rows: Sequence[object], notes: list[str]) -> Iterator[Record]:
    evidence = Evidence(partial(memory_records, rows, []))
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise AnchorLensError("A log is a path, a DataFrame or dicts; read several paths one by one.")
        for record in _by_run(Row(f"row {number}", {name: plain(cell) for name, cell in row.items()}), notes):
            record.evidence = evidence
            yield record


def _by_run(source: Row, notes: list[str]) -> Iterator[Record]:
    """One record, or one for each run in a row of a Weights & Biases export, where a blank cell was not logged."""
    if source.separator == _CONSOLE_SEPARATOR or not (columns := _export_columns(tuple(map(str, source.cells)))):
        yield Record(source, source.cells.items())
        return
    runs: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for (run, key), cell in zip(columns, source.cells.values(), strict=True):
        runs[run].append((key, cell))
    shared = runs.pop("", [])
    for run, own in (runs or {"": []}).items():
        row = Record(source, shared).cells | Record(source, own).cells
        counter = next((key for key in _STEPS if key in row), "step")
        if counter == "_step" and _OWN_STEP not in notes:
            notes.append(_OWN_STEP)
        twins = ((row[key], row.get(f"{key}__min")) for key, _ in own if key not in _STEPS and not is_blank(row[key]))
        if _MEANS not in notes and any(least != cell for cell, least in twins if not is_blank(least)):
            notes.append(_MEANS)
        logged = {k: cell for k, cell in row.items() if not is_blank(cell) and not k.endswith(("__min", "__max"))}
        short = {key.removeprefix("train/"): cell for key, cell in logged.items() if key not in _STEPS}
        named = short | logged | {"step": row.get(counter)} | ({"run": run} if run else {})
        yield Record(source, named.items())


@lru_cache(maxsize=64)
def _export_columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """The run and the key of each column, or nothing if these are not an export's names."""
    names = tuple(map(str.strip, names))
    is_chart = any(map(_CHART.fullmatch, names))
    if not is_chart and not any(column_key(name).startswith(("train/", "_step")) for name in names):
        return []
    parts = (name.rpartition(" - ") if is_chart else ("", "", name) for name in names)
    return [(run, "_step" if not run and key == "Step" else column_key(key)) for run, _, key in parts]


def run_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def tidy(rows: Iterable[Record], notes: list[str]) -> Iterator[Record]:
    """Leave out the rows that are not data, and give each run one name."""
    left_out: Counter[str] = Counter()
    first: dict[str, str] = {}
    names: dict[str, str] = {}
    spellings: dict[tuple[str, str], str] = {}
    for record in rows:
        kind = "verl's padding rows" if _is_padding(record) else "Rows of totals or means" * _is_summary(record)
        if kind:
            left_out[kind] += 1
            first.setdefault(kind, record.where)
            continue
        spelling = record.run
        if spelling:
            record.run = names.setdefault(run_key(spelling), spelling)
            step = str(record.cells.get("step")).strip()
            other = spellings.setdefault((record.run, step), spelling)
            if other != spelling:
                raise AnchorLensError(
                    f"At {record.where}, the runs {other!r} and {spelling!r} differ only in letter case or spaces, "
                    f"and both have step {step}. Spell them alike if they are one run, or else rename one."
                )
        yield record
    notes += [f"{kind} were left out: {count}, the first at {first[kind]}." for kind, count in left_out.items()]
    merged = sorted({(spelling, run) for (run, _), spelling in spellings.items() if spelling != run})
    notes += [f"The run {spelling!r} was taken as {run!r}." for spelling, run in merged]


def _is_padding(record: Record) -> bool:
    """verl fills a batch with rows that have no text, and `pad` and 32 hexadecimal digits as their uid."""
    uid = str(record.cells.get("uid"))
    is_empty = "input" in record.cells and not record.has("input")
    return uid.startswith("pad") and (is_empty or bool(re.fullmatch(r"pad[\da-f]{32}(_.*)?", uid)))


def _is_summary(record: Record) -> bool:
    if not record.has("step"):  # the label may be in any column, as in a spreadsheet's "Small Total"
        labels = [run_key(cell) for cell in record.cells.values() if isinstance(cell, str)]
        return any(_SUMMARY.fullmatch(label) or label.endswith(" total") for label in labels)
    if _SUMMARY.fullmatch(run := run_key(record.run)):  # a run may well be called "mean", but then it has steps
        return "total" in run or len(record.evidence.steps[record.run]) == 1 < len(record.evidence.steps)
    step = record.cells["step"]
    return isinstance(step, str) and bool(_SUMMARY.fullmatch(run_key(step)))
