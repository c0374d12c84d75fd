"""Retention by training step, for one or more runs."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from anchor_lens.display import html_summary, printable
from anchor_lens.errors import AnchorLensError
from anchor_lens.results.frames import concatenate

METRICS = {
    "replay": "lessons kept ÷ candidate lessons",
    "knowledge": "still right ÷ right at the reference step",
    "groups": "prompts with unequal rewards ÷ prompts",
}
TABLES = ("steps", "examples", "scalars", "notes")

_SUMMARY_LABELS = {
    "no_lesson": "retry with no lesson",
    "other_lesson": "retry with another question's lesson",
    "n_leaked": "lessons that leak the answer",
    "learned": "newly learned",
    "idk_rate": "I-don't-know rate",
    "q_anchored": "Q-Anchored",
    "a_anchored": "A-Anchored",
    "adjusted_gap": "their gap, adjusted for confidence",
    "frozen_auc": "frozen probe's AUC",
    "refitted_auc": "refitted probe's AUC",
}
"""The further columns of `steps` that the summary gives for the last step, and what it calls them."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Retention:
    """How much one or more trainings kept at each step, by one metric. Printing it gives the findings in words.

    `al.retention` reads or measures one, `al.figures.retention` draws it, and docs/formats.md lists the columns.
    """

    metric: str
    steps: pd.DataFrame
    """A row per run and step: `value` from 0 to 1, its counts and interval, and its controls."""
    examples: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For `knowledge` a row per question, and for a measured `replay` a row per question and step."""
    scalars: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per run, step and logged scalar that was asked for."""
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
    """What was skipped or is in doubt, a sentence each."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """How each run was read or measured, by its name."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `steps`, which has a row for each run and step."""
        return self.steps.copy()

    def summary(self) -> str:
        """Returns each run's first and last value, with its controls and notes, in plain text."""
        blocks = []
        for run, steps in self.steps.groupby("run", sort=False):
            notes = [row["note"] for row in self.notes.to_dict("records") if row["run"] == run]
            settings = self.settings.get(str(run), {})
            lines = [f"{run}: {self.metric} retention ({METRICS[self.metric]})"]
            if "dataset" in settings:
                lines.append(f"Measured on {settings['questions']} questions from {settings['dataset']}")
            lines += _findings(steps)
            lines += [f"Note: {note}" for note in notes]
            blocks.append("\n  ".join(lines))
        return printable("\n\n".join(blocks))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return html_summary(self.summary(), {name: getattr(self, name) for name in TABLES})


def check_metric(metric: str) -> str:
    if metric not in METRICS:
        raise AnchorLensError(f"Unknown metric {metric!r}; choose from {', '.join(METRICS)}.")
    return metric


def one_run(
    metric: str,
    run: str,
    steps: pd.DataFrame,
    notes: Iterable[str],
    settings: Mapping[str, Any],
    examples: pd.DataFrame | None = None,
) -> Retention:
    """Build the result of a single run, with the run's name in the first column of each table."""

    def with_run_column(table: pd.DataFrame, **last_columns: str) -> pd.DataFrame:
        return table.assign(run=run, **last_columns)[["run", *table.columns, *last_columns]]

    distinct_notes = list(dict.fromkeys(notes))
    return Retention(
        metric=metric,
        steps=with_run_column(steps.sort_values("step", ignore_index=True), metric=metric),
        examples=pd.DataFrame() if examples is None else with_run_column(examples),
        notes=with_run_column(pd.DataFrame({"note": distinct_notes})),
        # Through JSON, so that the settings are the same before saving and after loading.
        settings={run: json.loads(json.dumps(settings))},
    )


def combine_runs(parts: Iterable[Retention]) -> Retention:
    """Join results of one metric into one result. Their runs must have different names."""
    parts = list(parts)
    if len({part.metric for part in parts}) != 1:
        raise AnchorLensError("One result holds runs of one metric; save each metric to a folder of its own.")
    names = [name for part in parts for name in part.settings]
    repeated_name = next((name for name in names if names.count(name) > 1), None)
    if repeated_name:
        raise AnchorLensError(f"Two runs are both called {repeated_name!r}, so their lines would mix; name them.")
    tables = {name: concatenate(getattr(part, name) for part in parts) for name in TABLES}
    settings = {run: run_settings for part in parts for run, run_settings in part.settings.items()}
    return Retention(metric=parts[0].metric, **tables, settings=settings)


def renamed(result: Retention, rename: Callable[[str], str]) -> Retention:
    """Return the result with `rename` applied to each run's name, in the tables and in the settings."""
    tables = {}
    for name in TABLES:
        table = getattr(result, name)
        if len(table):  # an empty table may have no run column
            tables[name] = table.assign(run=table["run"].map(rename))
    settings = {rename(run): run_settings for run, run_settings in result.settings.items()}
    return replace(result, **tables, settings=settings)


def _findings(steps: pd.DataFrame) -> list[str]:
    """Return one run's summary lines: its range of steps, its first and last value, and the last step's controls."""
    with_value = steps.dropna(subset="value")
    n_gaps = len(steps) - len(with_value)
    lines = [f"{len(steps)} steps from {steps['step'].min()} to {steps['step'].max()}, {n_gaps} gaps"]
    if with_value.empty:
        return lines

    first_and_last = [0, -1] if len(with_value) > 1 else [0]
    for row in with_value.iloc[first_and_last].to_dict("records"):
        counts = "" if pd.isna(row.get("kept")) else f" ({row['kept']:.0f} of {row['candidates']:.0f})"
        lines.append(f"Step {row['step']}: {_format_estimate(row, 'value', 'low', 'high')}{counts}")
    last_row = with_value.iloc[-1].to_dict()
    for column, label in _SUMMARY_LABELS.items():
        if not pd.isna(last_row.get(column)):
            lines.append(f"  {label}: {_format_estimate(last_row, column, f'{column}_low', f'{column}_high')}")
    return lines


def _format_estimate(row: Mapping[Any, Any], value_column: str, low_column: str, high_column: str) -> str:
    """Return text such as "0.375 [0.14, 0.69]", or only the value if the row has no interval."""
    value = f"{row[value_column]:.3g}"
    if pd.isna(row.get(low_column)):
        return value
    return f"{value} [{row[low_column]:.2f}, {row[high_column]:.2f}]"
