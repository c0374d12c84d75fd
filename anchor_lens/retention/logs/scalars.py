"""A trainer's other logged numbers, to plot beside retention."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.results.retention import Retention
from anchor_lens.retention.logs.record import Record, column_key


def read_scalars(rows: Iterable[Record], names: Sequence[str], origin: str) -> pd.DataFrame:
    """A row per scalar and step. The last value logged at a step wins."""
    values: dict[str, dict[int, float]] = {name: {} for name in names}
    logged: set[str] = set()
    for record in rows:
        logged.update(record.cells)
        for name in names:
            if record.has(column_key(name)):
                values[name][record.count("step")] = record.number(column_key(name))
    for name in (name for name in names if not values[name]):
        near = get_close_matches(column_key(name), sorted(logged - {"step"}), n=8, cutoff=0)
        advice = f"the nearest are {', '.join(near)}" if near else "name the file that has it with --scalar-log"
        raise AnchorLensError(f"{origin} logs no scalar {name!r}; {advice}.")
    found = [(step, name, value) for name, own in values.items() for step, value in sorted(own.items())]
    return pd.DataFrame(found, columns=["step", "scalar", "value"])


def with_scalars(result: Retention, scalars: pd.DataFrame) -> Retention:
    if len(result.settings) > 1:
        raise AnchorLensError("This log holds several runs, so its scalars cannot be told apart.")
    return replace(result, scalars=scalars.assign(run=next(iter(result.settings)))[["run", *scalars.columns]])
