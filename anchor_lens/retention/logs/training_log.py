"""A training log of any known kind as retention by step, with the trainer's other numbers, its scalars, beside it.

1. Find the files to read, or take the rows that were given (`_open_log`).
2. Stream the records, without those that a resumed training replaced, and add each to its run's tally. A run's first
   usable record decides the kind of tally.
3. Finish each tally, which gives the run's steps and notes.
4. If scalars were asked for, read the log again for them (`scalars.py`).
5. Name the runs, join them into one result, match the scalars to them, and give each note as a warning.
"""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.data.readers.table_file import half_written
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.results.retention import LOGGING_CALL, Retention, check_metric, combine_runs, one_run
from anchor_lens.retention.logs.log_records import LogReader, Record, file_records, memory_records, run_key, tidy
from anchor_lens.retention.logs.scalars import file_scalars, read_scalars, with_scalars
from anchor_lens.retention.logs.step_order import read_latest
from anchor_lens.retention.logs.tallies import (
    STILL_WRITTEN,
    CountTally,
    KnowledgeTally,
    LoggedTally,
    Tallied,
    Tally,
    logged_name,
)
from anchor_lens.retention.logs.trainer_folder import TRAINER_STATE, existing, log_files, run_name, step_in
from anchor_lens.retention.logs.trl import ZERO_STD, History, TrlTally, ZeroStdTally, history_beside
from anchor_lens.retention.logs.verl import Interleaved, VerlTally
from anchor_lens.retention.ratios import check_reference

_WHAT_IS_MISSING = {
    "replay": "holds no retries, so replay cannot be derived from it. Give records of step and kept, "
    "or a model to measure; a trainer's rollouts give the metric groups",
    "knowledge": "does not say which questions were right at each step. "
    "Give records of step, id and correct, or checkpoints to measure",
    "groups": "holds no rewards of rollouts. Give verl's rollout dumps, TRL's completion files, "
    f"or a {TRAINER_STATE} with {ZERO_STD}, which older versions of TRL do not log",
}
"""For each metric, what a message says after the name of a log that cannot give it."""


@dataclass(frozen=True)
class _Log:
    origin: str
    """What messages call the log: its path, or "The data"."""
    default_name: str
    """The name of a run that neither the log nor the caller names."""
    files: list[Path]
    """Empty for a log in memory."""
    read_records: Callable[[], Iterator[Record]]
    """Each call starts again at the first row."""
    unfinished_steps: set[int | None] = field(default_factory=set)
    """The steps of the files that are half-written, with None for one that is not named by a step. Reading fills this
    in, and the next two fields too."""
    rows_of_steps: dict[str, Counter[int]] = field(default_factory=dict)
    """For each run, the number of rows at each step, in the order in which the steps begin."""
    runs_in_logging_calls: set[str] = field(default_factory=set)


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

    A log has at most 100 runs, 200,000 steps in all its runs together, 10,000 columns, and 67 million characters on a
    line. A `.json` document has at most 2 GiB. Within those limits, the time grows in proportion to the log's size.

    - Where a run's steps go back once, to a step after its first, and then rise again, training was resumed, and the
      later rows of a step are used. Rows in any other order all count.
    - Rewards that differ only by rounding in float32 are equal. A step is a named gap if a reward is NaN, if its file
      is still being written, or if its groups cannot be told apart, as when a prompt was drawn twice and has no id.
    - A `run`, `run_name` or `model` column makes several runs. Names that differ only in case or spaces are one run,
      and are refused if they share a step. `Total`, `Mean` and such rows are left out, unless that is a run with
      several steps.
    - A step or count such as `1,234`, `1.234` or `1 234` is 1234. A score written so is read as the column's other
      cells show, or the file's, or its separator: semicolons go with decimal commas. If nothing settles it, it is
      refused.
    - verl's rollouts are grouped by `uid`, or else by `input`, and one with several outputs has its last score. Your
      own ids, such as `quiz_0_1`, are not taken apart as verl's are. Padding rows are left out. verl dumps after group
      filtering, when that is on; `groups` is then 1 at every step, with a warning.
    - TRL's files hold a step's last batch, while its logged share is a mean since the last log, so they agree at
      `logging_steps=1`. With rewards scaled over the whole batch, only the files give `groups`.
    - When TRL evaluates, it overwrites that step's file. The share in `trainer_state.json` stands in, without an
      interval, if it is for that step alone and agrees with the other files; otherwise the step is a gap. Where there
      is no state, a file is a gap if it falls on the evaluation's schedule, repeats its prompts or has another group
      size, and a note names the steps that could not be checked.
    - A Weights & Biases export should have `train/global_step`. Its own `Step` counts logging calls. If there is
      nothing else, that is used, and the tables' `step_unit`, the summary and the figure say so.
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
    log = _open_log(source, metric, encoding, notes)

    tallies, notes_by_run = _tally_runs(log, metric, group_size, notes)
    if not tallies:
        _refuse_unless_scalars_remain(log, metric, scalars, notes)
    if group_size and not any(isinstance(tally, TrlTally) for tally in tallies.values()):
        notes.append("The group size was not used: it applies only to TRL's completion files.")
    tallied_by_run = {run: tally.finish(reference) for run, tally in tallies.items()}
    for run, tallied in tallied_by_run.items():
        if "step" not in tallied.steps and not tallied.gaps:
            of_run = f" for the run {run}" if run else ""
            raise AnchorLensError(f"{log.origin} has the columns of {metric}{of_run}, but no usable value in them.")

    scalar_table = None
    if scalars:
        if scalar_log or log.files:
            scalar_table = file_scalars(existing(scalar_log or log.origin), scalars, encoding, notes)
        else:
            scalar_table = read_scalars(lambda: tidy(log.read_records(), notes), scalars, log.origin, None, notes)
        if metric == "groups":
            tallied_by_run |= _runs_with_only_scalars(scalar_table, list(tallies), is_same_log=not scalar_log)
        # Several runs are matched to their scalars by name, so the scalars of the unnamed run need its name too.
        if "" in tallied_by_run and len(tallied_by_run) > 1 and not scalar_log:
            scalar_table["run"] = scalar_table["run"].replace("", name or log.default_name)

    runs = []
    settings = {"source": Path(log.origin).name, "reference": reference}
    for run, tallied in tallied_by_run.items():
        label = _run_label(name, run, log.default_name)
        tallied = tallied.with_gaps(_gaps_of_files(tallied, log) | _gap_at_the_end(log, run))
        steps = tallied.steps
        if run in log.runs_in_logging_calls:
            steps = steps.assign(step_unit=LOGGING_CALL)
        all_notes = [*notes, *notes_by_run.get(run, ()), *tallied.notes]
        runs.append(one_run(metric, label, steps, all_notes, settings, tallied.examples))
    result = combine_runs(runs)
    if scalar_table is not None:
        result = with_scalars(result, scalar_table, [])
    for note in dict.fromkeys(result.notes.get("note", ())):
        warnings.warn(f"{log.origin}: {note}", AnchorLensWarning, stacklevel=2)
    return result


def check_options(metric: str, group_size: int | None, scalars: object, scalar_log: object) -> None:
    """Refuse a group size below 2, and warn of an option that would have no effect."""
    if group_size is not None and metric != "groups":
        warnings.warn(
            f"A group size applies to groups, and has no effect on {metric}.", AnchorLensWarning, stacklevel=3
        )
    if group_size is not None and group_size < 2:
        raise AnchorLensError(f"A group needs at least 2 rollouts, not {group_size}.")
    if scalar_log and not scalars:
        message = f"A scalar log was given, but no scalar to read from it; name one with {argument('scalars')}."
        warnings.warn(message, AnchorLensWarning, stacklevel=3)


def _open_log(source: Any, metric: str, encoding: str | None, notes: list[str]) -> _Log:
    """Prepare to read a path, a DataFrame or dicts. Each reading adds its notes to `notes`."""
    if isinstance(source, str | os.PathLike):
        path = existing(source)
        files = log_files(path, metric)
        unfinished: set[int | None] = set()
        read_records = partial(file_records, files, encoding, notes, unfinished)
        return _Log(str(path), run_name(path), files, read_records, unfinished)
    rows = LogReader("The data").object_rows(source)
    return _Log("The data", "run", [], partial(memory_records, rows, notes))


def _tally_runs(
    log: _Log, metric: str, group_size: int | None, notes: list[str]
) -> tuple[dict[str, Tally], dict[str, list[str]]]:
    """Read the whole log. Return the tally of each run that logs the metric, and the notes of each resumed run.

    An unnamed run's key is empty.
    """
    history = history_beside(log.files[0]) if log.files else None

    def read(hold_all_steps: bool) -> tuple[dict[str, Tally], dict[str, list[str]]]:
        maker_for = partial(_tally_maker, metric, group_size, history, hold_all_steps)
        return read_latest(
            lambda: tidy(log.read_records(), notes),
            lambda record: maker_for(record) is not None,
            lambda records: _fill_tallies(log, records, maker_for, notes),
        )

    try:
        return read(hold_all_steps=False)
    except Interleaved:
        return read(hold_all_steps=True)


_TallyMaker = Callable[[], Tally] | None


def _fill_tallies(
    log: _Log, records: Iterator[Record], maker_for: Callable[[Record], _TallyMaker], notes: list[str]
) -> dict[str, Tally]:
    tallies: dict[str, Tally] = {}
    runs_seen = set()
    log.rows_of_steps.clear()
    for record in records:
        runs_seen.add(record.run)
        if record.counts_logging_calls:
            log.runs_in_logging_calls.add(record.run)
        try:
            tally = tallies.get(record.run)
            if tally is None:
                make_tally = maker_for(record)
                if make_tally is None:
                    continue
                tally = make_tally()
            tally.add(record)
            tallies[record.run] = tally
            if maker_for(record):
                with suppress(AnchorLensError):  # a row that the tally passed over need not have a step
                    log.rows_of_steps.setdefault(record.run, Counter())[record.count("step")] += 1
            if record.unended and record.may_be_cut():
                notes.append(f"The last line ({record.where}) has no line end. It was used, but may be half-written.")
        except AnchorLensError as error:
            # The trainer may still be writing the last line. That line is skipped, if earlier lines could be read.
            if not (record.unended and tallies):
                raise
            notes.append(f"{half_written(record.where)} {error}")
            runs_seen.discard(record.run)  # the run's name may be cut short too
            log.unfinished_steps.add(record.step_of_file)

    runs_without_metric = sorted(runs_seen - {"", *tallies})
    if tallies and runs_without_metric:
        notes.append(f"Nothing is logged of this metric for {', '.join(runs_without_metric)}.")
    if "" in tallies and len(tallies) > 1:
        notes.append("The rows that name no run were taken as a run of their own.")
    return tallies


def _tally_maker(
    metric: str, group_size: int | None, history: History | None, hold_all_steps: bool, record: Record
) -> _TallyMaker:
    """Return what makes the tally that suits the record's columns, or None if they say nothing of the metric."""
    columns = record.cells.keys()
    if logged_name(metric, "candidates") in columns or logged_name(metric, "value") in columns:
        return partial(LoggedTally, metric)
    if metric == "replay":
        return CountTally if "kept" in columns or "candidates" in columns else None
    if metric == "knowledge":
        return KnowledgeTally if "id" in columns and "correct" in columns else None
    if "score" in columns and ("input" in columns or "uid" in columns):
        return partial(VerlTally, hold_all_steps)
    if "prompt" in columns and "advantage" in columns:
        return partial(TrlTally, group_size, history)
    return ZeroStdTally if ZERO_STD in columns else None


def _refuse_unless_scalars_remain(log: _Log, metric: str, scalars: Sequence[str] | str, notes: list[str]) -> None:
    """Raise for a log in which no run has the metric. Only for `groups` may such a log still give its scalars."""
    first_record = next(tidy(log.read_records(), []), None)
    if first_record is None:
        raise AnchorLensError(" ".join([f"{log.origin} has no rows.", *notes]))
    if metric == "groups" and scalars:
        return
    advice = f" {argument('scalars')} draws its other numbers." if metric == "groups" else ""
    raise AnchorLensError(f"{log.origin} {_WHAT_IS_MISSING[metric]}.{advice}")


def _runs_with_only_scalars(scalars: pd.DataFrame, tallied_runs: list[str], is_same_log: bool) -> dict[str, Tallied]:
    """Return steps that are all gaps for each run that has scalars but no `groups`, so that its scalars are drawn.

    If no run has `groups`, that is every run of the scalars. Otherwise only named runs count, and only if the scalars
    come from the same log.
    """
    tallied_keys = {run_key(run) for run in tallied_runs}
    runs = {}
    for run, run_scalars in scalars.groupby("run", sort=False):
        is_further_run = run and is_same_log and run_key(str(run)) not in tallied_keys
        if not tallied_runs or is_further_run:
            gaps = pd.DataFrame({"step": run_scalars["step"].unique(), "value": float("nan")})
            note = f"Only the scalars are shown, since this log {_WHAT_IS_MISSING['groups']}."
            runs[str(run)] = Tallied(gaps, [note])
    return runs


def _run_label(given_name: str | None, name_in_log: str, default_name: str) -> str:
    if given_name and name_in_log:
        return f"{given_name}: {name_in_log}"
    return given_name or name_in_log or default_name


def _gaps_of_files(tallied: Tallied, log: _Log) -> dict[int, str]:
    """Return the reason for each step whose own file is empty or half-written."""
    steps_of_rows = {*tallied.steps.get("step", ()), *tallied.gaps}
    steps_of_files = {step for step in (step_in(file.name) for file in log.files) if step is not None}
    # Where rows and names count steps differently, the names say nothing about gaps.
    if not steps_of_rows <= steps_of_files:
        return {}
    gaps = dict.fromkeys(steps_of_files - steps_of_rows, "its file has no rows of this run")
    return gaps | {step: STILL_WRITTEN for step in log.unfinished_steps if step is not None}


def _gap_at_the_end(log: _Log, run: str) -> dict[int, str]:
    """In one file of many steps that breaks off, the last step is a gap if it has fewer rows than the one before."""
    last_two = list(log.rows_of_steps.get(run, {}).items())[-2:]
    if None not in log.unfinished_steps or len(last_two) < 2:
        return {}
    (_, n_rows_before), (last_step, n_rows) = last_two
    return {last_step: STILL_WRITTEN} if n_rows < n_rows_before else {}
