"""Retention against training steps: a line style per run, smoothed over its raw values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.lines import isolated
from anchor_lens.figures.panels import COLOURS, UserAxes, add_gridlines
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Width, size_of
from anchor_lens.results.charts import DASHES
from anchor_lens.results.retention import LOGGING_CALL, METRICS, TRAINING_STEP, Retention, combine_runs, step_units

SMOOTHING = 0.025
_MOST_MEANS = 2000
_DASHES: tuple[Any, ...] = (*DASHES.values(), (0, (8, 2)), (0, (4, 1.2, 1, 1.2, 1, 1.2)))
_X_LABELS = {TRAINING_STEP: "Training step", LOGGING_CALL: "Logging call (W&B's Step)"}
_GREYS = ("#555555", "#AAAAAA")
_ZERO_TO_ONE = (-0.02, 1.02)
_REPLAY_LINES = {"no_lesson": "Control: no lesson", "other_lesson": "Control: another's lesson"}


@dataclass(frozen=True)
class Panel:
    """The description of one panel. Both the figure and the report's plots are drawn from it."""

    name: str
    """What `panels=` calls it."""
    title: str
    y_label: str
    lines: Mapping[str, str]
    """The label of each column drawn."""
    limits: tuple[float, float] | None = _ZERO_TO_ONE
    level: float | None = None
    """The value at which a reference line is drawn."""
    banded: int = 1
    """How many of the first lines get their interval."""
    x_label: str = "Training step"
    remark: str = ""
    """Why a line is missing."""


_FURTHER_KNOWLEDGE_PANELS = (
    Panel(
        "pathways",
        "By pathway at the reference",
        "Knowledge retention",
        {"q_anchored": "Q-Anchored", "a_anchored": "A-Anchored"},
        banded=2,
    ),
    Panel(
        "gap",
        "Q-Anchored less A-Anchored",
        "Gap in knowledge retention",
        {"adjusted_gap": "Adjusted for confidence", "gap": "Raw"},
        limits=None,
        level=0.0,
    ),
    Panel(
        "probes",
        "Probes during training",
        "Held-out AUC",
        {"frozen_auc": "Frozen", "refitted_auc": "Refitted", "shuffled_auc": "Control: shuffled labels"},
        limits=None,
        level=0.5,
    ),
    Panel("refusals", "Refusals during training", "I-don't-know rate (%)", {"idk_rate": ""}, limits=(-2.0, 102.0)),
)


def retention(
    source: Retention | Iterable[Retention],
    *,
    panels: str | Sequence[str] | None = None,
    smoothing: float = SMOOTHING,
    controls: bool = True,
    axes: UserAxes = None,
    width: Width = None,
) -> Figure:
    """Draw retention against training steps.

    Args:
        source: What `al.retention` read, measured or loaded, or a list of those.
        panels: The panel to draw, or several in order; by default all. A metric's own panel has its name, such as
            `replay`. `knowledge` also has `pathways`, `gap`, `probes` and `refusals`, and each scalar has its own.
        smoothing: The width of a centred Gaussian, as a share of a run's steps. It narrows towards the ends and the
            reference step, which keep their raw values. 0 draws the raw values alone.
        controls: False leaves only the ratio itself and the scalars.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with a panel for each metric, and then for its further measures and logged scalars.
    """
    parts = [source] if isinstance(source, Retention) else list(source)
    if not parts or not all(isinstance(part, Retention) for part in parts):
        raise AnchorLensError("The figure retention draws what al.retention reads or measures.")
    if not 0 <= smoothing <= 1:
        raise AnchorLensError(f"Smoothing is a share of the steps, from 0 to 1, not {smoothing}.")
    planned, runs = plan_panels(parts, controls)
    if panels is not None:
        planned = _chosen(planned, [panels] if isinstance(panels, str) else panels)
    size = size_of(width)
    key_style = {"linewidth": 1.7 * size.weight}
    with drawing("retention", len(planned), axes, size, Shape(narrowest=1.6)) as sheet:
        colours_of_run: dict[str, list[str]] = {run: [] for run in runs}
        for ax, (panel, steps) in zip(sheet.axes, planned, strict=True):
            _draw_panel(sheet, ax, panel, steps, runs, smoothing)
            keys = {}
            for run, rows in steps.groupby("run", sort=False):
                colours = line_colours(panel, runs.index(str(run)))
                for (column, label), colour in zip(panel.lines.items(), colours, strict=True):
                    if rows[column].notna().any():
                        colours_of_run[str(run)].append(colour)
                        keys[column] = Key(label, [colour], key_style)
            if len(panel.lines) > 1 and keys:
                sheet.panel_keys[ax] = [keys[column] for column in panel.lines if column in keys]
        for run_number, run in enumerate(runs):
            if colours_of_run[run]:
                sheet.keys.append(Key(run, colours_of_run[run], key_style | {"linestyle": run_dashes(run_number)}))
        without_values = [run for run in runs if not colours_of_run[run]]
        if without_values and panels is None:
            sheet.note = f"No line for {' or '.join(without_values)}: no step had anything to count."
    return sheet.figure


def _chosen(planned: list[tuple[Panel, pd.DataFrame]], names: Sequence[str]) -> list[tuple[Panel, pd.DataFrame]]:
    known = list(dict.fromkeys(panel.name for panel, _ in planned))
    unknown = [name for name in names if name not in known]
    if unknown or not names:
        raise AnchorLensError(f"These results have values for the panels {', '.join(known)}; choose among those.")
    return [(panel, steps) for name in names for panel, steps in planned if panel.name == name]


def smoothed(
    values: Float[np.ndarray, " step"], smoothing: float, fixed: int | None = None
) -> Float[np.ndarray, " step"]:
    """Replace each value by a Gaussian mean of its neighbours. A missing value stays missing, and is in no mean.

    A mean takes neighbours only in pairs, one on either side, since a one-sided mean would lag behind any trend. So the
    first and the last value stay as they are. So does the one at the index `fixed`, which is an end for both sides.
    """
    deviation = smoothing * len(values)
    if deviation < 0.25:  # the neighbours would have next to no weight
        return values
    reach = int(3 * deviation) + 1
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / deviation) ** 2)
    has_value = ~np.isnan(values)
    filled = np.nan_to_num(values)
    means = values.copy()
    # The cost of a mean grows with the length too, so in a long training the points within a pixel share one.
    known = np.flatnonzero(has_value)
    computed = np.union1d(
        known[:: math.ceil(len(values) / _MOST_MEANS)], known[(known == fixed) | (known == known.max(initial=0))]
    )
    for index in computed:
        radius = min(reach, index, len(values) - 1 - index, reach if fixed is None else abs(index - fixed))
        window = slice(index - radius, index + radius + 1)
        weights = kernel[reach - radius : reach + radius + 1] * (has_value[window] & has_value[window][::-1])
        means[index] = filled[window] @ weights / weights.sum()
    if len(computed) < len(known):
        means[known] = np.interp(known, computed, means[computed])
    return means


def reference_index(rows: pd.DataFrame) -> int | None:
    """Return the place of the reference step among one run's rows, if any. There retention is 1 by definition."""
    places = np.flatnonzero(rows["step"].isin(rows.get("reference", ())))
    return int(places[0]) if len(places) else None


def plan_panels(parts: Sequence[Retention], controls: bool) -> tuple[list[tuple[Panel, pd.DataFrame]], list[str]]:
    """Return each panel with the rows that it draws, and the names of all runs. Runs of one metric share panels."""
    panels: list[tuple[Panel, pd.DataFrame]] = []
    runs: list[str] = []
    for metric in dict.fromkeys(part.metric for part in parts):
        result = combine_runs(part for part in parts if part.metric == metric)
        for panel, rows in _panels_of_metric(result, controls):
            # Logging calls and training steps never share an axis.
            for unit, of_unit in rows.groupby(step_units(rows), sort=False):
                panels.append((replace(panel, x_label=_X_LABELS[str(unit)]), of_unit))
        runs.extend(result.steps["run"])
    return panels, list(dict.fromkeys(runs))


def _panels_of_metric(result: Retention, controls: bool) -> Iterator[tuple[Panel, pd.DataFrame]]:
    """Yield the panel of the metric itself, those of its further measures, and one for each logged scalar."""
    steps = result.steps.rename(columns={"low": "value_low", "high": "value_high"})

    def measured(lines: Mapping[str, str]) -> dict[str, str]:
        """Return those of these optional lines that are wanted and have a value."""
        if not controls:
            return {}
        return {column: label for column, label in lines.items() if column in steps and steps[column].notna().any()}

    main_label = {"replay": "With its own lesson", "knowledge": "Still right"}.get(result.metric, "")
    lines = {"value": main_label} | measured({**_REPLAY_LINES, "learned": "Newly learned"})
    title = METRICS[result.metric].capitalize()
    yield Panel(result.metric, title, f"{result.metric.capitalize()} retention", lines), steps

    for panel in _FURTHER_KNOWLEDGE_PANELS:
        with_values = measured(panel.lines)
        if with_values:
            # A missing line keeps its colour, or its neighbour would be taken for it.
            rows = steps.assign(**{column: np.nan for column in panel.lines if column not in with_values})
            yield replace(panel, remark=_missing_lines(panel, rows)), rows

    if not result.scalars.empty:
        for name, values in result.scalars.groupby("scalar", sort=False):
            title = "From the trainer's log"
            if values["n"].max() > 1:
                title += ", each step's mean"
            yield Panel(str(name), title, str(name), {"value": ""}, limits=None), values


def _missing_lines(panel: Panel, steps: pd.DataFrame) -> str:
    """Name the lines that a panel lacks, with their runs if it draws several."""
    counts = steps.groupby("run", sort=False)[list(panel.lines)].count()
    of_no_run = [label for column, label in panel.lines.items() if not counts[column].any()]
    counts = counts.loc[:, counts.any()]
    names = list(of_no_run)
    for run, of_run in counts.iterrows():
        labels = [panel.lines[column] for column in counts.columns[of_run == 0]]
        if len(labels) == len(counts.columns):
            names.append(str(run))
        else:
            names += [f"{label} of {run}" for label in labels]
    reason = "too few examples" if names == of_no_run else "too few examples, or not measured"
    return f"No line for {', or for '.join(names)}: {reason}" if names else ""


def line_colours(panel: Panel, run_number: int) -> list[str]:
    """Return the colours of one run's lines. Colour tells the panel's measures apart, or the runs if it has one."""
    if len(panel.lines) == 1:
        return [COLOURS[run_number % len(COLOURS)]]
    # Several controls differ in their shade of grey, since dashes tell the runs apart.
    greys = iter(_GREYS)
    return [
        next(greys) if label.startswith("Control") else colour
        for label, colour in zip(panel.lines.values(), COLOURS, strict=False)
    ]


def run_dashes(run_number: int) -> Any:
    return _DASHES[run_number % len(_DASHES)]


def _draw_panel(sheet: Sheet, ax: Axes, panel: Panel, steps: pd.DataFrame, runs: list[str], smoothing: float) -> None:
    weight = sheet.size.weight
    for run, rows in steps.groupby("run", sort=False):
        run_number = runs.index(str(run))
        step_numbers = rows["step"].to_numpy()
        dashes = run_dashes(run_number)
        for index, column in enumerate(panel.lines):
            colour = line_colours(panel, run_number)[index]
            raw = rows[column].to_numpy(dtype=float)
            is_banded = index < panel.banded
            thickness = (1.7 if is_banded else 1.1) * weight
            alone = isolated(raw)
            ax.plot(step_numbers, raw, color=colour, alpha=0.25, linewidth=0.6)
            smooth = smoothed(raw, smoothing, reference_index(rows))
            ax.plot(step_numbers, smooth, color=colour, linestyle=dashes, linewidth=thickness)
            ax.scatter(step_numbers[alone], raw[alone], 9 * weight**2, colour, zorder=3)
            if is_banded and f"{column}_low" in rows:
                low = rows[f"{column}_low"].to_numpy(dtype=float)
                high = rows[f"{column}_high"].to_numpy(dtype=float)
                ax.fill_between(step_numbers, low, high, color=colour, alpha=0.1, linewidth=0)
                ax.vlines(step_numbers[alone], low[alone], high[alone], color=colour, alpha=0.25, linewidth=3)
    sheet.label(ax, panel.x_label, panel.y_label)
    sheet.title(ax, f"{panel.title}\n{panel.remark}".strip(), fontsize=sheet.size.small_type + 1)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    add_gridlines(ax)
    if panel.limits:
        ax.set_ylim(*panel.limits)
    if panel.level is not None:
        ax.axhline(panel.level, color="#999999", linewidth=0.7, zorder=1)
