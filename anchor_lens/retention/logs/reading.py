"""From a log of any known kind to retention by step."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from anchor_lens.data.readers.cells import plain
from anchor_lens.data.readers.files import stem
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.results.retention import Retention, check_metric, combine_runs, one_run
from anchor_lens.retention.logs.evaluation import ZERO_STD, History, history_beside
from anchor_lens.retention.logs.exports import records_of
from anchor_lens.retention.logs.finding import TRAINER_STATE, existing, log_files, scalar_files
from anchor_lens.retention.logs.record import Evidence, Record
from anchor_lens.retention.logs.rollouts import Interleaved, TrlTally, VerlTally, ZeroStdTally
from anchor_lens.retention.logs.scalars import read_scalars, with_scalars
from anchor_lens.retention.logs.stream import HalfWritten, half_written, records
from anchor_lens.retention.logs.tallies import CountTally, KnowledgeTally, LoggedTally, Tallied, logged_name
from anchor_lens.retention.logs.tidying import run_key, tidy
from anchor_lens.retention.naming import step_in
from anchor_lens.retention.ratios import check_reference, ratio_row

_NEEDS = {
    "replay": "holds no retries, so replay cannot be derived from it. Give records of step and kept, "
    "or a model to measure; a trainer's rollouts give the metric groups",
    "knowledge": "does not say which questions were right at each step. "
    "Give records of step, id and correct, or checkpoints to measure",
    "groups": "holds no rewards of rollouts. Give verl's rollout dumps, TRL's completion files, "
    f"or a {TRAINER_STATE} with {ZERO_STD}, which older versions of TRL do not log",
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
    check_options(metric, group_size, scalars, scalar_log)
    notes: list[str] = []
    files: list[Path] = []
    if isinstance(source, str | os.PathLike):
        path = existing(source)
        files, origin, default = log_files(path, metric), str(path), run_name(path)
        rows = partial(_file_records, files, notes)
    else:
        held = list(source) if not isinstance(source, pd.DataFrame) else _frame_rows(source)
        origin, default, rows = "The data", "run", partial(_memory_records, held, notes)
    make = partial(_tally_for, metric, group_size, history_beside(files[0]) if files else None)
    try:
        tallies = _tally(tidy(rows(), notes), partial(make, False), notes)
    except Interleaved:
        tallies = _tally(tidy(rows(), notes), partial(make, True), notes)
    if not tallies and not next(tidy(rows(), []), None):
        raise AnchorLensError(" ".join([f"{origin} has no rows.", *notes]))
    if not tallies and not (scalars and metric == "groups"):
        advice = " --scalar draws its other numbers." * (metric == "groups")
        raise AnchorLensError(f"{origin} {_NEEDS[metric]}.{advice}")
    if group_size and not any(isinstance(tally, TrlTally) for tally in tallies.values()):
        notes.append("The group size was not used: it applies only to TRL's completion files.")

    found = {run: tally.finish(reference) for run, tally in tallies.items()}
    if scalars:
        if scalar_log or files:
            logged = _file_scalars(existing(scalar_log or origin), scalars, notes)
        else:
            logged = read_scalars(tidy(rows(), notes), _names(scalars), origin, None, notes)
        for run, own in logged.groupby("run", sort=False) if metric == "groups" else ():
            if not tallies or (run and not scalar_log and run_key(str(run)) not in map(run_key, tallies)):
                gaps = pd.DataFrame({"step": own["step"].unique(), "value": float("nan")})
                found[str(run)] = Tallied(gaps, [f"Only the scalars are shown, since this log {_NEEDS[metric]}."])
        if "" in found and len(found) > 1 and not scalar_log:
            logged["run"] = logged["run"].replace("", name or default)
    runs, settings = [], {"source": Path(origin).name, "reference": reference}
    for run, tallied in found.items():
        label = f"{name}: {run}" if name and run else name or run or default
        steps = _with_empty_steps(tallied.steps, files)
        runs.append(one_run(metric, label, steps, [*notes, *tallied.notes], settings, tallied.examples))
    result = with_scalars(combine_runs(runs), logged, []) if scalars else combine_runs(runs)
    for note in dict.fromkeys(result.notes.get("note", ())):
        warnings.warn(f"{origin}: {note}", AnchorLensWarning, stacklevel=2)
    return result


def check_options(metric: str, group_size: int | None, scalars: object, scalar_log: object) -> None:
    if group_size is not None and metric != "groups":
        warnings.warn(
            f"A group size applies to groups, and has no effect on {metric}.", AnchorLensWarning, stacklevel=3
        )
    if group_size is not None and group_size < 2:
        raise AnchorLensError(f"A group needs at least 2 rollouts, not {group_size}.")
    if scalar_log and not scalars:
        message = "A scalar log was given, but no scalar to read from it; name one with --scalar."
        warnings.warn(message, AnchorLensWarning, stacklevel=3)


def add_scalars(result: Retention, scalars: Sequence[str] | str, log: Path) -> Retention:
    notes: list[str] = []
    return with_scalars(result, _file_scalars(existing(log), scalars, notes), notes) if scalars else result


def _file_scalars(log: Path, scalars: Sequence[str] | str, notes: list[str]) -> pd.DataFrame:
    files = scalar_files(log)
    rows, history = tidy(_file_records(files, notes), notes), history_beside(files[0]) if files else None
    return read_scalars(rows, _names(scalars), str(log), history, notes)


def run_name(path: Path) -> str:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow links, and lose the name that was given)
    if path.name in (TRAINER_STATE, "completions"):
        path = path.parent.parent if path.parent.name.startswith("checkpoint-") else path.parent
    return path.name if path.is_dir() else stem(path)


def _names(scalars: Sequence[str] | str) -> list[str]:
    return [scalars] if isinstance(scalars, str) else list(scalars)


def _tally(rows: Iterator[Record], make: Callable[[Record], Tally | None], notes: list[str]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = {}
    seen = set()
    for record in rows:
        seen.add(run := record.run)
        try:
            if tally := tallies.get(run) or make(record):
                tally.add(record)
                tallies[run] = tally
                if record.unended and record.may_be_cut():
                    notes.append(
                        f"The last line ({record.where}) has no line end. It was used, but may be half-written."
                    )
        except AnchorLensError as error:
            if not (record.unended and tallies):
                raise
            notes.append(f"{half_written(record.where)} {error}")
            seen.discard(run)
    if tallies and (idle := sorted(seen - {"", *tallies})):
        notes.append(f"Nothing is logged of this metric for {', '.join(idle)}.")
    if "" in tallies and len(tallies) > 1:
        notes.append("The rows that name no run were taken as a run of their own.")
    return tallies


def _tally_for(
    metric: str, group_size: int | None, history: History | None, hold_all_steps: bool, record: Record
) -> Tally | None:
    """The tally that the first telling row calls for."""
    columns = record.cells.keys()
    if {logged_name(metric, "candidates"), logged_name(metric, "value")} & columns:
        return LoggedTally(metric)
    if metric == "replay":
        return CountTally() if {"kept", "candidates"} & columns else None
    if metric == "knowledge":
        return KnowledgeTally() if {"id", "correct"} <= columns else None
    if "score" in columns and {"input", "uid"} & columns:
        return VerlTally(hold_all_steps)
    if {"prompt", "advantage"} <= columns:
        return TrlTally(group_size, history)
    return ZeroStdTally() if ZERO_STD in columns else None


def _file_records(files: Sequence[Path], notes: list[str]) -> Iterator[Record]:
    for file in files:
        step, evidence = step_in(file.name), Evidence(partial(records, file, []))
        try:
            for record in records(file, notes):
                record.evidence = evidence
                if step is not None:
                    record.cells.setdefault("step", step)
                yield record
        except HalfWritten as error:
            if file != files[-1] or len(files) == 1:
                raise
            notes.append(f"{error} It is the last, and was skipped.")


def _frame_rows(frame: pd.DataFrame) -> list[Any]:
    named_index = [name for name in frame.index.names if name and name not in frame.columns]
    return (frame.reset_index(named_index) if named_index else frame).to_dict("records")


def _memory_records(rows: Sequence[object], notes: list[str]) -> Iterator[Record]:
    evidence = Evidence(partial(_memory_records, rows, []))
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping):
            raise AnchorLensError("A log is a path, a DataFrame or dicts; read several paths one by one.")
        for record in records_of(f"row {number}", ((name, plain(cell)) for name, cell in row.items()), notes):
            record.evidence = evidence
            yield record


def _with_empty_steps(steps: pd.DataFrame, files: Sequence[Path]) -> pd.DataFrame:
    """A step's file with no rows is a gap."""
    named = {step_in(file.name) for file in files} if len(files) > 1 else set()
    # Where rows and names count steps differently, the names say nothing about gaps.
    empty = named - set(steps["step"]) if named >= set(steps["step"]) else set()
    gaps = pd.DataFrame([ratio_row(step, 0, 0) for step in empty if step is not None])
    return pd.concat([steps, gaps], ignore_index=True) if empty else steps
