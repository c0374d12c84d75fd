"""From a log of any known kind to retention by step."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from anchor_lens.data.readers.files import stem
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.results.retention import Retention, check_metric, combine_runs, one_run
from anchor_lens.results.tables import concatenate
from anchor_lens.retention.logs.finding import TRAINER_STATE, log_files, scalar_files
from anchor_lens.retention.logs.record import Record
from anchor_lens.retention.logs.rollouts import ZERO_STD, Interleaved, TrlTally, VerlTally, ZeroStdTally
from anchor_lens.retention.logs.scalars import read_scalars, with_scalars
from anchor_lens.retention.logs.stream import HalfWritten, half_written, records
from anchor_lens.retention.logs.tallies import CountTally, KnowledgeTally, LoggedTally, Tallied, logged_name
from anchor_lens.retention.naming import step_in
from anchor_lens.retention.ratios import check_reference, ratio_row

_RUN_COLUMNS = ("run", "run_name", "model")
_NEEDS = {
    "replay": "holds no retries, so replay cannot be derived from it. Give records of step and kept, "
    "or a model to measure; a trainer's rollouts give the metric groups",
    "knowledge": "does not say which questions were right at each step. "
    "Give records of step, id and correct, or checkpoints to measure",
    "groups": "holds no rewards of rollouts. Give verl's rollout dumps, TRL's completion files, "
    f"or a {TRAINER_STATE} with {ZERO_STD}",
}


@runtime_checkable
class Tally(Protocol):
    def add(self, record: Record) -> None:
        """Count one row, or raise and count none of it."""

    def finish(self, reference: int | None) -> Tallied: ...


def read_log(
    source: str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any]],
    metric: str,
    *,
    name: str | None = None,
    reference: int | None = None,
    group_size: int | None = None,
    scalars: Sequence[str] | str = (),
    scalar_log: str | os.PathLike[str] | None = None,
) -> Retention:
    """Read retention from a file, a trainer's folder, a DataFrame or dicts. A `run` column makes several runs.

    Args:
        metric: `replay`, `knowledge` or `groups`.
        name: What the run is called; by default after its file or folder.
        reference: The step that `knowledge` is measured against; by default the first.
        group_size: Rollouts per prompt in TRL's files, if equal prompts next to each other hide it.
        scalars: Logged numbers to read as well, such as `loss`.
        scalar_log: The file that has them, if it is not in `source`.
    """
    check_metric(metric)
    check_reference(metric, reference)
    if group_size is not None and group_size < 2:
        raise AnchorLensError(f"A group needs at least 2 rollouts, not {group_size}.")
    notes: list[str] = []
    files: list[Path] = []
    if isinstance(source, str | os.PathLike):
        files, origin, default = log_files(Path(source), metric), str(source), run_name(Path(source))
        rows, scalar_log = partial(_file_records, files, notes), scalar_log or source
    else:
        held = source.to_dict("records") if isinstance(source, pd.DataFrame) else list(source)
        origin, default, rows = "The data", "run", partial(_memory_records, held)
    try:
        tallies = _tally(rows(), partial(_tally_for, metric, group_size, False), notes)
    except Interleaved:
        tallies = _tally(rows(), partial(_tally_for, metric, group_size, True), notes)
    if not tallies:
        raise AnchorLensError(f"{origin} {_NEEDS[metric]}." if next(rows(), None) else f"{origin} has no rows.")

    runs = []
    for run, tally in tallies.items():
        found, settings = tally.finish(reference), {"source": Path(origin).name, "reference": reference}
        label = f"{name}: {run}" if name and run else name or run or default
        steps = _with_empty_steps(found.steps, files)
        runs.append(one_run(metric, label, steps, [*notes, *found.notes], settings, found.examples))
    result = combine_runs(runs)
    for note in dict.fromkeys(result.notes.get("note", ())):
        warnings.warn(f"{origin}: {note}", AnchorLensWarning, stacklevel=2)
    if scalars and scalar_log is None:
        return with_scalars(result, read_scalars(rows(), _names(scalars), origin))
    return add_scalars(result, scalars, Path(scalar_log or ""))


def add_scalars(result: Retention, scalars: Sequence[str] | str, log: Path) -> Retention:
    if not scalars:
        return result
    notes: list[str] = []
    found = read_scalars(_file_records(scalar_files(log), notes), _names(scalars), str(log))
    for note in notes:
        warnings.warn(f"{log}: {note}", AnchorLensWarning, stacklevel=3)
    skipped = pd.DataFrame({"run": next(iter(result.settings)), "note": notes})
    return with_scalars(replace(result, notes=concatenate([result.notes, skipped]).drop_duplicates()), found)


def run_name(path: Path) -> str:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow links, and lose the name that was given)
    if path.name in (TRAINER_STATE, "completions"):
        path = path.parent.parent if path.parent.name.startswith("checkpoint-") else path.parent
    return path.name if path.is_dir() else stem(path)


def _names(scalars: Sequence[str] | str) -> list[str]:
    return [scalars] if isinstance(scalars, str) else list(scalars)


def _tally(rows: Iterator[Record], make: Callable[[Record], Tally | None], notes: list[str]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = {}
    for record in rows:
        run = next((record.text(name) for name in _RUN_COLUMNS if record.has(name)), "")
        try:
            if tally := tallies.get(run) or make(record):
                tally.add(record)
                tallies[run] = tally
                if record.unended and record.may_be_cut():
                    notes.append(
                        f"The last line ({record.where}) has no line end. It was used, but may be half-written."
                    )
        except AnchorLensError:
            if not (record.unended and tallies):
                raise
            notes.append(half_written(record.where))
    return tallies


def _tally_for(metric: str, group_size: int | None, hold_all_steps: bool, record: Record) -> Tally | None:
    """The tally that the first telling row calls for."""
    columns = record.cells.keys()
    if logged_name(metric, "candidates") in columns:
        return LoggedTally(metric)
    if metric == "replay":
        return CountTally() if {"kept", "candidates"} & columns else None
    if metric == "knowledge":
        return KnowledgeTally() if {"id", "correct"} <= columns else None
    if "score" in columns and {"input", "uid"} & columns:
        return VerlTally(hold_all_steps)
    if {"prompt", "advantage"} <= columns:
        return TrlTally(group_size)
    return ZeroStdTally() if ZERO_STD in columns else None


def _file_records(files: Sequence[Path], notes: list[str]) -> Iterator[Record]:
    for file in files:
        step = step_in(file.name)
        try:
            for record in records(file, notes):
                if step is not None:
                    record.cells.setdefault("step", step)
                yield record
        except HalfWritten as error:
            if file != files[-1] or len(files) == 1:
                raise
            notes.append(f"{error} It is the last, and was skipped.")


def _memory_records(rows: Sequence[object]) -> Iterator[Record]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise AnchorLensError("A log is a path, a DataFrame or dicts; read several paths one by one.")
        yield Record(f"row {number}", {name: None if cell is pd.NA else cell for name, cell in row.items()})


def _with_empty_steps(steps: pd.DataFrame, files: Sequence[Path]) -> pd.DataFrame:
    """A step's file with no rows is a gap."""
    named = {step_in(file.name) for file in files} if len(files) > 1 else set()
    # Where rows and names count steps differently, the names say nothing about gaps.
    empty = named - set(steps["step"]) if named >= set(steps["step"]) else set()
    gaps = pd.DataFrame([ratio_row(step, 0, 0) for step in empty if step is not None])
    return pd.concat([steps, gaps], ignore_index=True) if empty else steps
