"""A trainer's other logged numbers, to plot beside retention."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.results.retention import Retention
from anchor_lens.retention.logs.record import Record, column_key


def read_scalars(rows: Iterable[Record], names: Sequence[str], origin: str) -> pd.DataFrame:
    """A row per scalar and step, with the mean of its `n` values. One that is not finite is a gap."""
    values: dict[str, dict[int, tuple[float, int]]] = {name: {} for name in names}
    logged: set[str] = set()
    for record in rows:
        logged.update(record.cells)
        for name in (name for name in names if record.has(column_key(name))):
            step, key = record.count("step"), column_key(name)
            value = math.nan if "inf" in str(record.cells[key]).casefold() else record.number(key)
            total, count = values[name].get(step, (0.0, 0))
            values[name][step] = total + value, count + 1
    for name in (name for name in names if not values[name]):
        near = get_close_matches(column_key(name), sorted(logged - {"step"}), n=8, cutoff=0)
        advice = f"the nearest are {', '.join(near)}" if near else "name the file that has it with --scalar-log"
        raise AnchorLensError(f"{origin} logs no scalar {name!r}; {advice}.")
    found = [(step, name, total / n, n) for name, own in values.items() for step, (total, n) in sorted(own.items())]
    return pd.DataFrame(found, columns=["step", "scalar", "value", "n"])


def with_scalars(result: Retention, scalars: pd.DataFrame) -> Retention:
    if len(result.settings) > 1:
        raise AnchorLensError("This log holds several runs, so its scalars cannot be told apart.")
    return replace(result, scalars=scalars.assign(run=next(iter(result.settings)))[["run", *scalars.columns]])
