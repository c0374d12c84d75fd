"""Retention against training steps: a line style per run, smoothed over its raw values."""

from collections.abc import Iterable, Iterator, Mapping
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
from anchor_lens.results.retention import METRICS, Retention, combine_runs

SMOOTHING = 0.025
_DASHES: tuple[Any, ...] = (*DASHES.values(), (0, (8, 2)), (0, (4, 1.2, 1, 1.2, 1, 1.2)))
_UNIT = (-0.02, 1.02)
_REPLAY_LINES = {"no_lesson": "Control: no lesson", "other_lesson": "Control: another's lesson"}


@dataclass(frozen=True)
class _Panel:
    title: str
    y_label: str
    lines: Mapping[str, str]
    """The label of each column drawn."""
    limits: tuple[float, float] | None = _UNIT
    level: float | None = None
    banded: int = 1
    """How many of the first lines get their interval."""


_FURTHER_KNOWLEDGE = (
    _Panel(
        "By pathway at the reference",
        "Knowledge retention",
        {"q_anchored": "Q-Anchored", "a_anchored": "A-Anchored"},
        banded=2,
    ),
    _Panel(
        "Q-Anchored less A-Anchored",
        "Gap in knowledge retention",
        {"adjusted_gap": "Adjusted for confidence", "gap": "Raw"},
        limits=None,
        level=0.0,
    ),
    _Panel(
        "Probes during training",
        "Held-out AUC",
        {"frozen_auc": "Frozen", "refitted_auc": "Refitted", "shuffled_auc": "Control: shuffled labels"},
        limits=None,
        level=0.5,
    ),
    _Panel("Refusals during training", "I-don't-know rate", {"idk_rate": ""}),
)


def retention(
    source: Retention | Iterable[Retention],
    *,
    smoothing: float = SMOOTHING,
    controls: bool = True,
    axes: UserAxes = None,
    width: Width = None,
) -> Figure:
    """Draw retention against training steps.

    Args:
        source: What `al.retention` read, measured or loaded, or a list of those.
        smoothing: The width of a centred Gaussian, as a share of a run's steps. 0 draws the raw values alone.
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
    metrics = dict.fromkeys(part.metric for part in parts)
    results = [combine_runs(part for part in parts if part.metric == metric) for metric in metrics]
    planned = [entry for result in results for entry in _panels(result, controls)]
    runs = list(dict.fromkeys(run for result in results for run in result.steps["run"]))
    size = size_of(width)
    line = {"linewidth": 1.7 * size.weight}
    with drawing("retention", len(planned), axes, size, Shape(narrowest=1.6)) as sheet:
        colours: dict[str, list[str]] = {run: [] for run in runs}
        for ax, (panel, steps) in zip(sheet.axes, planned, strict=True):
            _draw(sheet, ax, panel, steps, runs, smoothing)
            for run in steps["run"].unique():
                colours[run] += _colours(panel, runs.index(run))
            if len(panel.lines) > 1:
                labels = zip(panel.lines.values(), COLOURS, strict=False)
                sheet.panel_keys[ax] = [Key(label, [colour], line) for label, colour in labels]
        sheet.keys = [Key(run, colours[run], line | {"linestyle": _dashes(n)}) for n, run in enumerate(runs)]
    return sheet.figure


def smoothed(values: Float[np.ndarray, " step"], smoothing: float) -> Float[np.ndarray, " step"]:
    """A Gaussian mean of the neighbouring values. A gap stays a gap, and pulls nothing towards 0."""
    width = smoothing * len(values)
    known = ~np.isnan(values)
    if width < 0.25:
        return values
    reach = int(3 * width) + 1
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    total, weight = (np.convolve(row, kernel)[reach:-reach] for row in (np.nan_to_num(values), known))
    return np.where(known, total / np.where(known, weight, 1), np.nan)


def _panels(result: Retention, controls: bool) -> Iterator[tuple[_Panel, pd.DataFrame]]:
    steps = result.steps.rename(columns={"low": "value_low", "high": "value_high"})

    def measured(lines: Mapping[str, str]) -> dict[str, str]:
        return {
            name: label for name, label in lines.items() if controls and name in steps and steps[name].notna().any()
        }

    own = {"replay": "With its own lesson", "knowledge": "Still right"}.get(result.metric, "")
    lines = {"value": own, **measured({**_REPLAY_LINES, "learned": "Newly learned"})}
    label = f"{result.metric.capitalize()} retention"
    yield _Panel(METRICS[result.metric].capitalize(), label, lines), steps
    for panel in _FURTHER_KNOWLEDGE:
        drawn = measured(panel.lines)
        if drawn:
            # A missing line keeps its colour and its place in the legend, or its neighbour would pass for it.
            lines = {name: drawn.get(name, f"{label} (no value)") for name, label in panel.lines.items()}
            yield replace(panel, lines=lines), steps.assign(**{name: np.nan for name in lines if name not in steps})
    for name, values in result.scalars.groupby("scalar", sort=False) if not result.scalars.empty else ():
        title = "From the trainer's log" + ", each step's mean" * bool(values["n"].max() > 1)
        yield _Panel(title, str(name), {"value": ""}, limits=None), values


def _colours(panel: _Panel, run: int) -> list[str]:
    """Of a run's lines. Colour tells the panel's measures apart, or the runs where it has only one."""
    return [COLOURS[run % len(COLOURS)]] if len(panel.lines) == 1 else list(COLOURS[: len(panel.lines)])


def _dashes(run: int) -> Any:
    return _DASHES[run % len(_DASHES)]


def _draw(sheet: Sheet, ax: Axes, panel: _Panel, steps: pd.DataFrame, runs: list[str], smoothing: float) -> None:
    weight = sheet.size.weight
    for run, own in steps.groupby("run", sort=False):
        number = runs.index(str(run))
        x = own["step"].to_numpy()
        for index, name in enumerate(panel.lines):
            colour = _colours(panel, number)[index]
            raw = own[name].to_numpy(dtype=float)
            banded = index < panel.banded
            alone = isolated(raw)
            ax.plot(x, raw, color=colour, alpha=0.25, linewidth=0.6)
            thickness = (1.7 if banded else 1.1) * weight
            ax.plot(x, smoothed(raw, smoothing), color=colour, linestyle=_dashes(number), linewidth=thickness)
            ax.scatter(x[alone], raw[alone], 9 * weight**2, colour, zorder=3)
            if banded and f"{name}_low" in own:
                low, high = (own[f"{name}_{side}"].to_numpy(dtype=float) for side in ("low", "high"))
                ax.fill_between(x, low, high, color=colour, alpha=0.1, linewidth=0)
                ax.vlines(x[alone], low[alone], high[alone], color=colour, alpha=0.25, linewidth=3)
    sheet.label(ax, "Training step", panel.y_label)
    sheet.title(ax, panel.title, fontsize=sheet.size.small_type + 1)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    add_gridlines(ax)
    if panel.limits:
        ax.set_ylim(*panel.limits)
    if panel.level is not None:
        ax.axhline(panel.level, color="#999999", linewidth=0.7, zorder=1)
