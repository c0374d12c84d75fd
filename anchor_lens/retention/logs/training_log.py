"""A training log of any known kind as retention by step, with the trainer's other numbers beside it."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.readers.table_file import half_written
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.results.frames import concatenate
from anchor_lens.results.retention import Retention, check_metric, combine_runs, one_run
from anchor_lens.retention.logs.log_records import (
    LogReader,
    Record,
    column_key,
    file_records,
    memory_records,
    run_key,
    tidy,
)
from anchor_lens.retention.logs.rollouts import (
    ZERO_STD,
    History,
    Interleaved,
    TrlTally,
    VerlTally,
    ZeroStdTally,
    history_beside,
    named_steps,
)
from anchor_lens.retention.logs.tallies import CountTally, KnowledgeTally, LoggedTally, Tallied, Tally, logged_name
from anchor_lens.retention.logs.trainer_folder import (
    TRAINER_STATE,
    existing,
    log_files,
    run_name,
    scalar_files,
    step_in,
)
from anchor_lens.retention.ratios import check_reference, ratio_row

_NEEDS = {
    "replay": "holds no retries, so replay cannot be derived from it. Give records of step and kept, "
    "or a model to measure; a trainer's rollouts give the metric groups",
    "knowledge": "does not say which questions were right at each step. "
    "Give records of step, id and correct, or checkpoints to measure",
    "groups": "holds no rewards of rollouts. Give verl's rollout dumps, TRL's completion files, "
    f"or a {TRAINER_STATE} with {ZERO_STD}, which older versions of TRL do not log",
}


def read_log(
    source: str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any]],
    metric: str,
    *,
    name: str | None = None,
    reference: int | None = None,
    group_size: int | None = None,
    scalars: Sequence[str] | str = (),
    scalar_log: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
) -> Retention:
    """Read retention at each training step from what a trainer, or your own code, has logged. No model is needed.

    Records are CSV, JSONL, JSON or Parquet, plain or gzipped. All but `.json` documents are streamed. A half-written
    last line is skipped, and a last CSV line without a line end is used if it can be read; both get a note.

    - A `run`, `run_name` or `model` column makes several runs. Names that differ only in case or spaces are one run,
      and are refused if they share a step. `Total`, `Mean` and such rows are left out, unless that is a run with
      several steps.
    - A step or count such as `1,234`, `1.234` or `1 234` is 1234. A score written so is read as the column's other
      cells show, or the file's, or its separator: semicolons go with decimal commas. If nothing settles it, it is
      refused.
    - verl's rollouts are grouped by `uid`, or else by `input`, and one with several outputs has its last score. Padding
      rows are left out. verl dumps after group filtering, when that is on; `groups` is then 1 at every step, with a
      warning.
    - TRL's files hold a step's last batch, while its logged share is a mean since the last log, so they agree at
      `logging_steps=1`. With rewards scaled over the whole batch, only the files give `groups`.
    - When TRL evaluates, it overwrites that step's file. The share in `trainer_state.json` stands in, without an
      interval, if it is for that step alone and agrees with the other files; otherwise the step is a gap. Where there
      is no state, a file is a gap if it falls on the evaluation's schedule, repeats its prompts or has another group
      size, and a note names the steps that could not be checked.
    - A Weights & Biases export should have `train/global_step`. Its own `Step` counts logging calls, and is used with a
      note if there is nothing else.
    - A scalar is any number in `trainer_state.json`, an export, or verl's dumps, JSON lines or console output, as a
      mean where a step has several. Runs are matched to their scalars by name. A log that cannot give `groups` still
      gives them.

    Args:
        source: A log file, a trainer's output folder, a DataFrame or dicts. A `run` column makes several runs.
        metric: What to count. `replay` is the share of lessons that are kept, `knowledge` the share of once right
            answers that are still right, and `groups` the share of prompts whose rollouts get unequal rewards.
        name: What the run is called; by default after its file or folder.
        reference: The step that `knowledge` is measured against; by default the first.
        group_size: The number of rollouts for each prompt in TRL's files. By default it is inferred, which fails
            where equal prompts are next to each other.
        scalars: The names of other logged numbers to read as well, such as `loss`.
        scalar_log: The file that has those numbers, if they are not in `source`.
        encoding: The encoding of text files that are not in UTF-8, such as `cp1252` or `utf-16`.

    Returns:
        The retention. Its `steps` has a row for each run and step, its `scalars` the other numbers, and its
        `notes` what was left out or assumed. Each note is also given as a warning.

    Raises:
        AnchorLensError: If the log cannot be read, is ambiguous, or does not hold what the metric needs.

    Example:
        >>> result = read_log([{"step": 10, "kept": 3, "candidates": 8}], "replay")
    """
    check_metric(metric)
    check_reference(metric, reference)
    check_options(metric, group_size, scalars, scalar_log)
    notes: list[str] = []
    files: list[Path] = []
    if isinstance(source, str | os.PathLike):
        path = existing(source)
        files = log_files(path, metric)
        origin = str(path)
        default = run_name(path)
        rows = partial(file_records, files, encoding, notes)
    else:
        held = LogReader("The data").object_rows(source)
        origin = "The data"
        default = "run"
        rows = partial(memory_records, held, notes)
    make = partial(_tally_for, metric, group_size, history_beside(files[0]) if files else None)
    try:
        tallies = _tally(tidy(rows(), notes), partial(make, False), notes)
    except Interleaved:
        tallies = _tally(tidy(rows(), notes), partial(make, True), notes)
    if not tallies and not next(tidy(rows(), []), None):
        raise AnchorLensError(" ".join([f"{origin} has no rows.", *notes]))
    if not tallies and not (scalars and metric == "groups"):
        advice = f" {argument('scalars')} draws its other numbers." if metric == "groups" else ""
        raise AnchorLensError(f"{origin} {_NEEDS[metric]}.{advice}")
    if group_size and not any(isinstance(tally, TrlTally) for tally in tallies.values()):
        notes.append("The group size was not used: it applies only to TRL's completion files.")

    found = {run: tally.finish(reference) for run, tally in tallies.items()}
    if scalars:
        if scalar_log or files:
            logged = _file_scalars(existing(scalar_log or origin), scalars, encoding, notes)
        else:
            logged = read_scalars(tidy(rows(), notes), scalars, origin, None, notes)
        for run, own in logged.groupby("run", sort=False) if metric == "groups" else ():
            if not tallies or (run and not scalar_log and run_key(str(run)) not in map(run_key, tallies)):
                gaps = pd.DataFrame({"step": own["step"].unique(), "value": float("nan")})
                found[str(run)] = Tallied(gaps, [f"Only the scalars are shown, since this log {_NEEDS[metric]}."])
        if "" in found and len(found) > 1 and not scalar_log:
            logged["run"] = logged["run"].replace("", name or default)
    runs = []
    settings = {"source": Path(origin).name, "reference": reference}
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
        message = f"A scalar log was given, but no scalar to read from it; name one with {argument('scalars')}."
        warnings.warn(message, AnchorLensWarning, stacklevel=3)


def add_scalars(result: Retention, scalars: Sequence[str] | str, log: Path, encoding: str | None = None) -> Retention:
    notes: list[str] = []
    return with_scalars(result, _file_scalars(existing(log), scalars, encoding, notes), notes) if scalars else result


def _file_scalars(log: Path, scalars: Sequence[str] | str, encoding: str | None, notes: list[str]) -> pd.DataFrame:
    files = scalar_files(log)
    rows = tidy(file_records(files, encoding, notes), notes)
    history = history_beside(files[0]) if files else None
    return read_scalars(rows, scalars, str(log), history, notes)


def _tally(rows: Iterator[Record], make: Callable[[Record], Tally | None], notes: list[str]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = {}
    seen = set()
    for record in rows:
        seen.add(run := record.run)
        try:
            tally = tallies.get(run) or make(record)
            if tally:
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


def _with_empty_steps(steps: pd.DataFrame, files: Sequence[Path]) -> pd.DataFrame:
    """A step's file with no rows is a gap."""
    named = {step_in(file.name) for file in files} if len(files) > 1 else set()
    # Where rows and names count steps differently, the names say nothing about gaps.
    empty = named - set(steps["step"]) if named >= set(steps["step"]) else set()
    gaps = pd.DataFrame([ratio_row(step, 0, 0) for step in empty if step is not None])
    return pd.concat([steps, gaps], ignore_index=True) if empty else steps


def read_scalars(
    rows: Iterable[Record], names: Sequence[str] | str, origin: str, history: History | None, notes: list[str]
) -> pd.DataFrame:
    """A row per run, scalar and step, with the mean of its `n` values. One that is not finite is a gap."""
    names = [names] if isinstance(names, str) else names
    values: dict[str, dict[tuple[str, int], tuple[float, int]]] = {name: {} for name in names}
    logged: set[str] = set()
    completions: defaultdict[str, TrlTally] = defaultdict(lambda: TrlTally(None, history))
    for record in rows:
        logged.update(record.cells)
        if record.has("prompt") and record.has("advantage"):
            completions[record.run].add(record)
        for name, own in values.items():
            word = str(record.cells.get(key := column_key(name))).strip().casefold().lstrip("+-")
            if record.has(key) or (word == "nan" and record.has("step")):
                total, count = own.setdefault(place := (record.run, record.count("step")), (0.0, 0))
                if word != "nan":
                    own[place] = total + (math.nan if word in ("inf", "infinity") else record.number(key)), count + 1
    for name in (name for name in names if not values[name]):
        near = get_close_matches(column_key(name), sorted(logged - {"step"}), n=8, cutoff=0)
        advice = f"name the file that has it with {argument('scalar_log')}"
        if near:
            advice = f"the nearest are {', '.join(near)}"
        raise AnchorLensError(f"{origin} logs no scalar {name!r}; {advice}.")
    lost = {(run, step) for run, tally in completions.items() for step in tally.evaluated()}
    if lost:
        notes.append(f"The scalars have a gap at {named_steps({s for _, s in lost})}, whose rows are an evaluation's.")
    found = [
        (*place, name, total / n if n and place not in lost else math.nan, n)
        for name, own in values.items()
        for place, (total, n) in sorted(own.items())
    ]
    return pd.DataFrame(found, columns=["run", "step", "scalar", "value", "n"])


def with_scalars(result: Retention, scalars: pd.DataFrame, notes: list[str]) -> Retention:
    """Give each run its own scalars: by name, where either side has several runs."""
    runs = list(result.settings)
    theirs = list(scalars["run"].unique())
    if len(runs) == len(theirs) == 1:
        owners = {theirs[0]: runs[0]}
    else:
        by_key = {run_key(run.partition(": ")[2]): run for run in runs if ": " in run} | {run_key(r): r for r in runs}
        owners = {own: by_key[run_key(own)] for own in theirs if run_key(own) in by_key}
    others = ", ".join(own or "no run" for own in theirs if own not in owners)
    if others:
        if not owners:
            raise AnchorLensError(
                f"The scalars are logged for {others}, so they cannot be matched to {', '.join(runs)}; "
                "name the runs alike in both."
            )
        notes = [*notes, f"The scalars logged for {others} match no run, and were left out."]
    added = pd.DataFrame([(run, note) for run in runs for note in notes], columns=["run", "note"])
    return replace(
        result,
        scalars=scalars.assign(run=scalars["run"].map(owners)).dropna(subset="run", ignore_index=True),
        notes=concatenate([result.notes, added]).drop_duplicates(ignore_index=True),
    )
