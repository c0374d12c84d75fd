"""Accuracy and the I-don't-know rate for groups of questions: a panel for each dataset and each way to group them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import EngFormatter, NullFormatter

from anchor_lens.display import printable
from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.panels import COLOURS, NEUTRAL, Source, UserAxes, add_gridlines, plain, table_of
from anchor_lens.figures.sheet import Key, Sheet, drawing
from anchor_lens.figures.sizes import Shape, Width, size_of
from anchor_lens.figures.wrapping import text_height, wrap
from anchor_lens.results.refusals import EVERY_QUESTION, PROMPT_GROUPS
from anchor_lens.results.wording import dataset_titles, model_titles
from anchor_lens.thresholds import MIN_GROUP

_MEASURES = {"idk_rate": "I-don't-know rate", "accuracy": "Accuracy"}
_PERCENT = (-3, 103)
_MOST_GROUPS = 20
_LONGEST_NAME = 40
_TITLES = {"form": "By question word", PROMPT_GROUPS: "By refusal prompt", EVERY_QUESTION: "All questions"}


def refusals(
    source: Source, *, by: str | Sequence[str] | None = None, axes: UserAxes = None, width: Width = None
) -> Figure:
    """Draw accuracy and the I-don't-know rate for each group of questions, with 95% intervals.

    Args:
        source: A result of `al.analyses.refusals` or `pathways`, or a loaded run, or a list of them.
        by: Which panels to draw, such as `popularity`, `relation`, `form` or `refusal_prompt`; by default all.
        axes: Your own matplotlib axes, one for each panel.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figure is sized for a screen. Your own `axes` keep their size, and take only the paper's type and lines.

    Returns:
        A figure with a panel for each dataset and grouping. A title counts any groups left out.
    """
    table = table_of(source, "refusals", ["by", "group", "measure"])
    table = table[table["measure"].isin(_MEASURES)]
    # The first answer does not depend on the refusal prompt, so its accuracy would show only noise there.
    table = table[(table["by"] != PROMPT_GROUPS) | (table["measure"] == "idk_rate")]
    panels = _panels(table, [by] if isinstance(by, str) else by)
    size = size_of(width)
    looks = _Looks(list(table["model"].unique()), size.weight)

    font = FontProperties(size=size.rc["font.size"])
    label_inches = 0.9 if size.for_paper else 1.3
    labels = {
        group: wrap(_shortened(group), label_inches, font)
        for rows in panels
        if not _is_binned(rows)
        for group in _shown_groups(rows)
    }
    row_height = max((text_height(label, font) for label in labels.values()), default=0.0)
    least_height = 1.1 * row_height * max(len(_shown_groups(rows)) for rows in panels)
    with drawing("refusals", len(panels), axes, size, Shape(narrowest=2.2, lowest=least_height)) as sheet:
        for ax, rows in zip(sheet.axes, panels, strict=True):
            if _is_binned(rows):
                _draw_bins(sheet, ax, rows, looks)
            else:
                _draw_categories(sheet, ax, rows, looks, labels)
            sheet.title(ax, _title(rows, dataset_titles(table["dataset"].unique())))
        sheet.keys = looks.keys(pd.concat(panels))
    return sheet.figure


def _panels(table: pd.DataFrame, wanted: Sequence[str] | None) -> list[pd.DataFrame]:
    known = list(table["by"].unique())
    if wanted is None:
        with_values = table.dropna(subset="value")["by"].unique()
        wanted = [name for name in with_values if name != EVERY_QUESTION] or [EVERY_QUESTION]
    if not wanted or set(wanted) - set(known):
        raise AnchorLensError(f"These refusals are grouped by {', '.join(known)}; choose among those.")
    panels = []
    for _, of_dataset in table.groupby("dataset", sort=False):
        panels += [of_dataset[of_dataset["by"] == name] for name in wanted]
    return [rows for rows in panels if len(rows)]


def _is_binned(rows: pd.DataFrame) -> bool:
    return "median" in rows and bool(rows["median"].notna().any())


def _shown_groups(rows: pd.DataFrame) -> list[str]:
    """Return the largest groups that have a rate, the most often refused first. Prompts stay in their own order."""
    drawable = rows.dropna(subset=["value", "median"] if _is_binned(rows) else "value")
    largest = drawable.groupby("group", sort=False)["n"].max().nlargest(_MOST_GROUPS).index
    drawable = drawable[drawable["group"].isin(largest)]
    if rows["by"].iloc[0] == PROMPT_GROUPS:
        return list(drawable["group"].unique())
    refused = drawable["value"].where(drawable["measure"] == "idk_rate").groupby(drawable["group"], sort=False).mean()
    return list(refused.sort_values(ascending=False, kind="stable").index)


def _shortened(group: str) -> str:
    name = printable(" ".join(group.split()))
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _title(rows: pd.DataFrame, datasets: dict[str, str]) -> str:
    name = rows["by"].iloc[0]
    title = f"{_TITLES.get(name, f'By {name}')}, {datasets[rows['dataset'].iloc[0]]}"
    n_hidden = rows["group"].nunique() - len(_shown_groups(rows))
    if n_hidden == 0:
        return title
    if _is_binned(rows):
        return f"{title}\nnot shown: questions without a {name}"
    reason = "smaller" if len(_shown_groups(rows)) == _MOST_GROUPS else f"with under {MIN_GROUP} questions"
    return f"{title}\nnot shown: {n_hidden} {reason}"


class _Looks:
    """The marker tells the measure. The colour does too, unless there are several models to tell apart."""

    def __init__(self, models: list[str], weight: float) -> None:
        self.models = models
        self._weight = weight

    def colour(self, model: str, measure: str) -> str:
        if len(self.models) > 1:
            return COLOURS[self.models.index(model) % len(COLOURS)]
        return COLOURS[1] if measure == "idk_rate" else COLOURS[0]

    def style(self, measure: str) -> dict[str, Any]:
        style = {"marker": "o", "markersize": 5 * self._weight, "linewidth": 1.5 * self._weight}
        if measure == "accuracy":
            style |= {"marker": "s", "markerfacecolor": "white", "linestyle": "--", "markeredgewidth": self._weight}
        return style

    def keys(self, drawn: pd.DataFrame) -> list[Key]:
        names = model_titles(self.models)
        measures = [measure for measure in _MEASURES if drawn["value"][drawn["measure"] == measure].notna().any()]
        if len(self.models) == 1:
            (model,) = self.models
            return [
                Key(f"{_MEASURES[measure]}, {names[model]}", [self.colour(model, measure)], self.style(measure))
                for measure in measures
            ]
        of_measures = [Key(_MEASURES[measure], [NEUTRAL], self.style(measure)) for measure in measures]
        return of_measures + [Key(names[model], [self.colour(model, "")], {"linewidth": 3}) for model in self.models]


def _draw_bins(sheet: Sheet, ax: Axes, rows: pd.DataFrame, looks: _Looks) -> None:
    """Draw each measure as a line over the bins' medians."""
    binned = rows.dropna(subset="median")
    for (model, measure), line in binned.groupby(["model", "measure"], sort=False):
        colour = looks.colour(str(model), str(measure))
        ax.plot(line["median"], line["value"], color=colour, **looks.style(str(measure)))
        ax.fill_between(line["median"], line["low"], line["high"], color=colour, alpha=0.15, linewidth=0)
    if 0 < 20 * binned["median"].min() < binned["median"].max():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_ylim(*_PERCENT)
    add_gridlines(ax)
    name = str(rows["by"].iloc[0])
    sheet.label(ax, f"{name[:1].upper()}{name[1:]} (each bin's median)", "Share of questions (%)")


def _draw_categories(sheet: Sheet, ax: Axes, rows: pd.DataFrame, looks: _Looks, labels: dict[str, str]) -> None:
    """Draw a row of dots for each group. The dots of one row lie a little apart, so that no interval hides another."""
    groups = _shown_groups(rows)
    lines = rows[rows["group"].isin(groups)].groupby(["model", "measure"], sort=False)
    offsets = np.linspace(-0.4, 0.4, len(lines) + 2)[1:-1]
    for offset, ((model, measure), dots) in zip(offsets, lines, strict=True):
        colour = looks.colour(str(model), str(measure))
        places = dots["group"].map(groups.index) + offset
        ax.hlines(places, dots["low"], dots["high"], color=colour, alpha=0.45, linewidth=1.5 * sheet.size.weight)
        style: dict[str, Any] = looks.style(str(measure)) | {"linestyle": ""}
        ax.plot(dots["value"], places, color=colour, **style)
    for place in range(1, len(groups), 2):  # stripes keep a row's dots together
        ax.axhspan(place - 0.5, place + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    ax.set_yticks(range(len(groups)), [plain(labels[group]) for group in groups])
    ax.set_ylim(max(len(groups), 1) - 0.5, -0.5)
    ax.set_xlim(*_PERCENT)
    ax.grid(axis="x", color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    sheet.label(ax, "Share of questions (%)")
