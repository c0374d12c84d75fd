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

_BESIDE = {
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
            own = self.settings.get(str(run), {})
            asked = [f"Measured on {own['questions']} questions from {own['dataset']}"] if "dataset" in own else []
            lines = [*asked, *_findings(steps), *(f"Note: {note}" for note in notes)]
            blocks.append("\n  ".join([f"{run}: {self.metric} retention ({METRICS[self.metric]})", *lines]))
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
    def named(table: pd.DataFrame, **more: str) -> pd.DataFrame:
        return table.assign(run=run, **more)[["run", *table.columns, *more]]

    return Retention(
        metric=metric,
        steps=named(steps.sort_values("step", ignore_index=True), metric=metric),
        examples=pd.DataFrame() if examples is None else named(examples),
        notes=named(pd.DataFrame({"note": list(dict.fromkeys(notes))})),
        settings={run: json.loads(json.dumps(settings))},
    )


def combine_runs(parts: Iterable[Retention]) -> Retention:
    """Runs of one metric as one result."""
    parts = list(parts)
    if len({part.metric for part in parts}) != 1:
        raise AnchorLensError("One result holds runs of one metric; save each metric to a folder of its own.")
    names = [name for part in parts for name in part.settings]
    twice = next((name for name in names if names.count(name) > 1), None)
    if twice:
        raise AnchorLensError(f"Two runs are both called {twice!r}, so their lines would mix; name them.")
    tables = {name: concatenate(getattr(part, name) for part in parts) for name in TABLES}
    return Retention(metric=parts[0].metric, **tables, settings={k: v for p in parts for k, v in p.settings.items()})


def renamed(result: Retention, rename: Callable[[str], str]) -> Retention:
    tables = {
        name: table.assign(run=table["run"].map(rename)) for name in TABLES if len(table := getattr(result, name))
    }
    return replace(result, **tables, settings={rename(run): own for run, own in result.settings.items()})


def _findings(steps: pd.DataFrame) -> list[str]:
    known = steps.dropna(subset="value")
    lines = [f"{len(steps)} steps from {steps['step'].min()} to {steps['step'].max()}, {len(steps) - len(known)} gaps"]
    for row in known.iloc[[0, -1][: len(known)]].to_dict("records"):
        counts = "" if pd.isna(row.get("kept")) else f" ({row['kept']:.0f} of {row['candidates']:.0f})"
        lines.append(f"Step {row['step']}: {_estimate(row, 'value', 'low', 'high')}{counts}")
    for name, label in _BESIDE.items():
        if not known.empty and not pd.isna((last := known.iloc[-1].to_dict()).get(name)):
            lines.append(f"  {label}: {_estimate(last, name, f'{name}_low', f'{name}_high')}")
    return lines


def _estimate(row: Mapping[Any, Any], value: str, low: str, high: str) -> str:
    return f"{row[value]:.3g}" + ("" if pd.isna(row.get(low)) else f" [{row[low]:.2f}, {row[high]:.2f}]")
