"""Rows exported from Weights & Biases: a run's history, or a chart with columns like `RUN - train/reward`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from anchor_lens.retention.logs.record import Record, column_key, is_blank

_CHART = re.compile(r".+ - (\w+/\S+|.+__MIN)", re.IGNORECASE)
_STEPS = ("train/global_step", "training/global_step", "trainer/global_step", "step", "_step")
_OWN_STEP = (
    "The export has only Weights & Biases' own Step, which counts logging calls and need not be the trainer's step. "
    "Export with train/global_step as the x axis."
)
_MEANS = "Some values differ from their __MIN twins, so they are means over several runs or steps."


def records_of(where: str, cells: Iterable[tuple[Any, Any]], notes: list[str], **form: Any) -> Iterator[Record]:
    """The row as one record, or as one for each run in it. In an export, a blank cell was not logged."""
    cells = list(cells)
    if not (columns := _columns(tuple(str(name).strip() for name, _ in cells))):
        yield Record(where, cells, **form)
        return
    runs: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for (run, key), (_, cell) in zip(columns, cells, strict=True):
        runs[run].append((key, cell))
    shared = runs.pop("", [])
    for run, own in (runs or {"": []}).items():
        row = Record(where, shared).cells | Record(where, own).cells
        counter = next((key for key in _STEPS if key in row), "step")
        if counter == "_step" and _OWN_STEP not in notes:
            notes.append(_OWN_STEP)
        twins = ((row[key], row.get(f"{key}__min")) for key, _ in own if key not in _STEPS and not is_blank(row[key]))
        if _MEANS not in notes and any(least != cell for cell, least in twins if not is_blank(least)):
            notes.append(_MEANS)
        logged = {k: cell for k, cell in row.items() if not is_blank(cell) and not k.endswith(("__min", "__max"))}
        short = {key.removeprefix("train/"): cell for key, cell in logged.items() if key not in _STEPS}
        named = short | logged | {"step": row.get(counter)} | ({"run": run} if run else {})
        yield Record(where, named.items(), **form)


@lru_cache(maxsize=64)
def _columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    """The run and the key of each column, or nothing if these are not an export's names."""
    is_chart = any(map(_CHART.fullmatch, names))
    if not is_chart and not any(column_key(name).startswith(("train/", "_step")) for name in names):
        return []
    parts = (name.rpartition(" - ") if is_chart else ("", "", name) for name in names)
    return [(run, "_step" if not run and key == "Step" else column_key(key)) for run, _, key in parts]


def names_step(name: str) -> bool:
    return column_key(name) in _STEPS or column_key(name.rpartition(" - ")[2]) == _STEPS[0]
