"""A trainer's other logged numbers, such as the loss, which are drawn beside retention."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

import pandas as pd

from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.results.frames import concatenate
from anchor_lens.results.retention import Retention, in_logging_calls
from anchor_lens.retention.logs.log_records import Record, column_key, file_records, run_key, tidy
from anchor_lens.retention.logs.step_order import read_latest
from anchor_lens.retention.logs.tallies import named_steps
from anchor_lens.retention.logs.trainer_folder import existing, scalar_files
from anchor_lens.retention.logs.trl import History, TrlTally, history_beside


def add_scalars(result: Retention, scalars: Sequence[str] | str, log: Path, encoding: str | None = None) -> Retention:
    """Return the result with the named scalars added, as read from a log file or a trainer's output folder."""
    if not scalars:
        return result
    notes: list[str] = []
    scalar_table = file_scalars(existing(log), scalars, encoding, notes)
    return with_scalars(result, scalar_table, notes)


def file_scalars(log: Path, scalars: Sequence[str] | str, encoding: str | None, notes: list[str]) -> pd.DataFrame:
    files = scalar_files(log)
    history = history_beside(files[0]) if files else None
    return read_scalars(lambda: tidy(file_records(files, encoding, notes), notes), scalars, str(log), history, notes)


@dataclass(slots=True)
class _Sum:
    """The sum and the number of one scalar's values at one step of one run."""

    total: float = 0.0
    count: int = 0


@dataclass
class _Logged:
    """What one reading of a log found."""

    sums_by_name: dict[str, dict[tuple[str, int], _Sum]]
    trl_tallies: defaultdict[str, TrlTally]
    """TRL's completion files are tallied only to learn which steps an evaluation overwrote."""
    columns: set[str] = field(default_factory=set)
    runs_in_logging_calls: set[str] = field(default_factory=set)


def _sum_scalars(names: Sequence[str], history: History | None, records: Iterator[Record]) -> _Logged:
    logged = _Logged({name: {} for name in names}, defaultdict(lambda: TrlTally(None, history)))
    for record in records:
        logged.columns.update(record.cells)
        if record.counts_logging_calls:
            logged.runs_in_logging_calls.add(record.run)
        if record.has("prompt") and record.has("advantage"):
            logged.trl_tallies[record.run].add(record)
        for name, sums in logged.sums_by_name.items():
            _add_scalar(sums, record, column_key(name))
    return logged


def read_scalars(
    read_records: Callable[[], Iterable[Record]],
    names: Sequence[str] | str,
    origin: str,
    history: History | None,
    notes: list[str],
) -> pd.DataFrame:
    """Return a row per run, scalar and step, with the mean of the `n` values that were logged there.

    NaN is left out of a mean. A step is a gap if it has only NaN, has an infinite value, or has an evaluation's rows.
    """
    names = [names] if isinstance(names, str) else names
    columns = {column_key(name) for name in names}
    logged, notes_by_run = read_latest(
        read_records, lambda record: not columns.isdisjoint(record.cells), partial(_sum_scalars, names, history)
    )
    for run, of_run in notes_by_run.items():
        notes += [f"In the scalars{f' of {run}' if run else ''}: {note}" for note in of_run]

    sums_by_name = logged.sums_by_name
    for name in names:
        if not sums_by_name[name]:
            raise _no_such_scalar(name, origin, logged.columns)
    overwritten = {(run, step) for run, tally in logged.trl_tallies.items() for step in tally.overwritten_steps()}
    if overwritten:
        gap_steps = {step for _, step in overwritten}
        notes.append(f"The scalars have a gap at {named_steps(gap_steps)}, whose rows are an evaluation's.")

    rows = []
    for name, sums in sums_by_name.items():
        for run, step in sorted(sums):
            step_sum = sums[run, step]
            is_gap = step_sum.count == 0 or (run, step) in overwritten
            mean = math.nan if is_gap else step_sum.total / step_sum.count
            rows.append((run, step, name, mean, step_sum.count))
    table = pd.DataFrame(rows, columns=["run", "step", "scalar", "value", "n"])
    return in_logging_calls(table, logged.runs_in_logging_calls)


def _add_scalar(sums: dict[tuple[str, int], _Sum], record: Record, column: str) -> None:
    """Add a record's value in `column`, if it has one, to the sum of its run and step."""
    word = str(record.cells.get(column)).strip().casefold().lstrip("+-")
    is_nan = word == "nan"
    # NaN counts as a blank cell, but it still gives its step a row, which may be a gap.
    if not record.has(column) and not (is_nan and record.has("step")):
        return
    step_sum = sums.setdefault((record.run, record.count("step")), _Sum())
    if is_nan:
        return
    is_infinite = word in ("inf", "infinity")
    step_sum.total += math.nan if is_infinite else record.number(column)
    step_sum.count += 1


def _no_such_scalar(name: str, origin: str, logged_columns: set[str]) -> AnchorLensError:
    nearest = get_close_matches(column_key(name), sorted(logged_columns - {"step"}), n=8, cutoff=0)
    advice = f"name the file that has it with {argument('scalar_log')}"
    if nearest:
        advice = f"the nearest are {', '.join(nearest)}"
    return AnchorLensError(f"{origin} logs no scalar {name!r}; {advice}.")


def with_scalars(result: Retention, scalars: pd.DataFrame, notes: list[str]) -> Retention:
    """Return the result with each run's scalars, and with `notes` added to every run."""
    runs = list(result.settings)
    scalar_runs = list(scalars["run"].unique())
    matched_runs = _match_runs(scalar_runs, runs)
    unmatched = ", ".join(run or "no run" for run in scalar_runs if run not in matched_runs)
    if unmatched:
        if not matched_runs:
            raise AnchorLensError(
                f"The scalars are logged for {unmatched}, so they cannot be matched to {', '.join(runs)}; "
                "name the runs alike in both."
            )
        notes = [*notes, f"The scalars logged for {unmatched} match no run, and were left out."]
    added_notes = pd.DataFrame([(run, note) for run in runs for note in notes], columns=["run", "note"])
    return replace(
        result,
        scalars=scalars.assign(run=scalars["run"].map(matched_runs)).dropna(subset="run", ignore_index=True),
        notes=concatenate([result.notes, added_notes]).drop_duplicates(ignore_index=True),
    )


def _match_runs(scalar_runs: list[str], runs: list[str]) -> dict[str, str]:
    """Map the runs in a table of scalars to a result's runs. If each side has only one, their names need not agree."""
    if len(runs) == 1 and len(scalar_runs) == 1:
        return {scalar_runs[0]: runs[0]}
    run_by_key = {}
    for run in runs:
        if ": " in run:  # the label "NAME: RUN" also matches the scalars of RUN
            _, _, name_in_log = run.partition(": ")
            run_by_key[run_key(name_in_log)] = run
    for run in runs:  # a whole name wins over a part of a label
        run_by_key[run_key(run)] = run
    return {run: run_by_key[run_key(run)] for run in scalar_runs if run_key(run) in run_by_key}
