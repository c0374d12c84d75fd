"""Retention by training step, for one or more runs."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from textwrap import shorten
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
TRAINING_STEP = "training step"
LOGGING_CALL = "logging call"
"""In the column `step_unit`, which a table has only if some of its steps are Weights & Biases' own counter."""
_MOST_FORGOTTEN_SHOWN = 3

_SUMMARY_LABELS = {
    "no_lesson": "retry with no lesson",
    "other_lesson": "retry with another question's lesson",
    "n_leaked": "lessons that named the answer",
    "kept_unleaked": "ratio among the other lessons",
    "learned": "newly learned",
    "idk_rate": "I-don't-know rate (%)",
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
    """A row per run and step: `value` from 0 to 1, its counts, interval and controls. `idk_rate` is from 0 to 100."""
    examples: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For `knowledge`, each question with when it was forgotten and what the model says now. For a measured `replay`,
    each question's lesson and retries at each step."""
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
            lines += _forgotten_lines(self._forgotten(str(run)))
            lines += [f"Note: {note}" for note in notes]
            blocks.append("\n  ".join(lines))
        return printable("\n\n".join(blocks))

    def _forgotten(self, run: str) -> pd.DataFrame:
        """The rows of `examples` that were right at the reference and have stayed forgotten, the earliest first."""
        if "forgotten_at" not in self.examples:
            return pd.DataFrame()
        rows = self.examples[(self.examples["run"] == run) & self.examples["correct_at_reference"].eq(True)]
        return rows.dropna(subset="forgotten_at").sort_values("forgotten_at", kind="stable")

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
    repeated_name = next((name for name, count in Counter(names).items() if count > 1), None)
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


def in_logging_calls(table: pd.DataFrame, runs: Iterable[str]) -> pd.DataFrame:
    """Return a table of steps or scalars in which these runs' steps are marked as Weights & Biases' own counter."""
    is_counter = table["run"].isin(list(runs)) if len(table) else pd.Series()
    return table.assign(step_unit=is_counter.map({True: LOGGING_CALL})) if is_counter.any() else table


def step_units(table: pd.DataFrame) -> "pd.Series":
    """Return what each row's `step` counts."""
    return table.reindex(columns=["step_unit"])["step_unit"].astype(object).fillna(TRAINING_STEP)


def _findings(steps: pd.DataFrame) -> list[str]:
    """Return one run's summary lines: its range of steps, its first and last value, and the last step's controls."""
    unit = "step" if step_units(steps).iloc[0] == TRAINING_STEP else LOGGING_CALL
    with_value = steps.dropna(subset="value")
    # New facts have no retention, since none is right at the reference. What is learned of them is the finding.
    measured = steps.dropna(subset=[column for column in ("value", "learned") if column in steps], how="all")
    n_gaps = len(steps) - len(measured)
    lines = [f"{len(steps)} {unit}s from {steps['step'].min()} to {steps['step'].max()}, {n_gaps} gaps"]
    if measured.empty:
        return lines

    first_and_last = [0, -1][: len(with_value)]
    for row in with_value.iloc[first_and_last].to_dict("records"):
        counts = "" if pd.isna(row.get("kept")) else f" ({row['kept']:.0f} of {row['candidates']:.0f})"
        lines.append(f"{unit.capitalize()} {row['step']}: {_format_estimate(row, 'value', 'low', 'high')}{counts}")
    last_row = (measured if with_value.empty else with_value).iloc[-1].to_dict()
    if with_value.empty:
        lines.append(f"{unit.capitalize()} {last_row['step']}: no retention")
    for column, label in _SUMMARY_LABELS.items():
        if not pd.isna(last_row.get(column)):
            lines.append(f"  {label}: {_format_estimate(last_row, column, f'{column}_low', f'{column}_high')}")
    return lines


def _forgotten_lines(forgotten: pd.DataFrame) -> list[str]:
    if forgotten.empty:
        return []
    lines = [f"Forgotten: {len(forgotten)} of the reference's right answers, all in the table examples. The first:"]
    for row in forgotten.head(_MOST_FORGOTTEN_SHOWN).to_dict("records"):
        question = row["id"] if pd.isna(row.get("question")) else row["question"]
        line = f"  at step {row['forgotten_at']:.0f}, {shorten(question, 100, placeholder='…')}"
        for label, column in (("was", "text_at_reference"), ("now", "text_now")):
            if not pd.isna(row.get(column)):
                line += f' ({label} "{shorten(row[column], 60, placeholder="…")}")'
        lines.append(line)
    return lines


def _format_estimate(row: Mapping[Any, Any], value_column: str, low_column: str, high_column: str) -> str:
    """Return text such as "0.375 [0.14, 0.69]", or only the value if the row has no interval."""
    value = f"{row[value_column]:.3g}"
    if pd.isna(row.get(low_column)):
        return value
    decimals = 0 if value_column == "idk_rate" else 2
    return f"{value} [{row[low_column]:.{decimals}f}, {row[high_column]:.{decimals}f}]"
