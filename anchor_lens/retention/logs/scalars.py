"""A trainer's other logged numbers, to plot beside retention."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import concatenate
from anchor_lens.retention.logs.evaluation import History
from anchor_lens.retention.logs.record import Record, column_key
from anchor_lens.retention.logs.rollouts import TrlTally, named_steps
from anchor_lens.retention.logs.tidying import run_key


def read_scalars(
    rows: Iterable[Record], names: Sequence[str], origin: str, history: History | None, notes: list[str]
) -> pd.DataFrame:
    """A row per run, scalar and step, with the mean of its `n` values. One that is not finite is a gap."""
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
        advice = f"the nearest are {', '.join(near)}" if near else "name the file that has it with --scalar-log"
        raise AnchorLensError(f"{origin} logs no scalar {name!r}; {advice}.")
    if lost := {(run, step) for run, tally in completions.items() for step in tally.evaluated()}:
        notes.append(f"The scalars have a gap at {named_steps({s for _, s in lost})}, whose rows are an evaluation's.")
    found = [
        (*place, name, total / n if n and place not in lost else math.nan, n)
        for name, own in values.items()
        for place, (total, n) in sorted(own.items())
    ]
    return pd.DataFrame(found, columns=["run", "step", "scalar", "value", "n"])


def with_scalars(result: Retention, scalars: pd.DataFrame, notes: list[str]) -> Retention:
    """Give each run its own scalars: by name, where either side has several runs."""
    runs, theirs = list(result.settings), list(scalars["run"].unique())
    if len(runs) == len(theirs) == 1:
        owners = {theirs[0]: runs[0]}
    else:
        by_key = {run_key(run.partition(": ")[2]): run for run in runs if ": " in run} | {run_key(r): r for r in runs}
        owners = {own: by_key[run_key(own)] for own in theirs if run_key(own) in by_key}
    if others := ", ".join(own or "no run" for own in theirs if own not in owners):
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
