"""What all figures share: colours, plain labels, and the rows and title of each panel."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.results.charts import Chart
from anchor_lens.results.frames import concatenate
from anchor_lens.results.sharing import shareable
from anchor_lens.results.tables import Results
from anchor_lens.results.wording import dataset_titles, model_titles
from anchor_lens.rules import RULES, as_methods, differing

# Okabe and Ito's palette, which stays distinct under the common colour deficiencies.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
NEUTRAL = "#333333"
GREY = "#808080"
"""The colour of controls."""
LEVEL = "#C8C8C8"
"""The colour of a level line, such as that of chance. It is too light to be taken for a control."""
MARKERS = ("o", "s", "^", "D", "v", "P", "X")


def add_gridlines(ax: Axes) -> None:
    """Add horizontal gridlines. They are styled here, since rcParams do not reach axes that the user made."""
    ax.grid(axis="y", color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)


def plain(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


Source = Results | Iterable[Results]
"""A result or a loaded run, or several to draw together."""
UserAxes = Axes | Sequence[Axes] | np.ndarray | None

_USUAL_COLUMNS = ("model", "dataset", "measure", "value", "low", "high", "n")
"""Every other column of `curves`, such as the series or the layer, tells one measure's points apart."""


def table_of(source: Source, name: str, keys: Sequence[str], required: bool = True) -> pd.DataFrame:
    """Join the tables called `name` of all the results. The model, the dataset and `keys` must identify each row."""
    table = concatenate(getattr(part, name) for part in parts_of(source))
    if not table.empty:
        _refuse_duplicates(table, keys)
    elif required:
        raise AnchorLensError(f"These results hold no {name} table; run the experiment that makes it.")
    return table


def points_of(source: Source, measure: str) -> pd.DataFrame:
    """Return one measure's rows of `curves`, without the columns that only other measures use."""
    curves = concatenate(part.curves for part in parts_of(source))
    if curves.empty or measure not in set(curves["measure"]):
        raise AnchorLensError(f"These results hold no {measure} curves; run the experiment that measures them.")
    points = curves[curves["measure"] == measure]
    coordinates = [column for column in points.columns if column not in _USUAL_COLUMNS]
    unused = [column for column in coordinates if points[column].isna().all()]
    points = points.drop(columns=unused)
    _refuse_duplicates(points, [column for column in coordinates if column not in unused])
    return points


def parts_of(source: object, kinds: tuple[type, ...] = (Results,)) -> list[Any]:
    """Check one result or several, and return them as a list, with short names in place of paths."""
    parts = list(source) if isinstance(source, Iterable) else [source]
    wrong_types = [type(part).__name__ for part in parts if not isinstance(part, kinds)]
    if wrong_types:
        raise AnchorLensError(f"A figure is drawn from the results of analyses or runs, not from a {wrong_types[0]}.")
    _warn_of_other_rules([part for part in parts if isinstance(part, Results)])
    return shareable(parts)


def _warn_of_other_rules(parts: Sequence[Results]) -> None:
    """Warn if the results were made under different versions of a rule.

    A reader could take the effect of the changed rule for a difference between the models or datasets.
    """
    rule_names = as_methods(RULES)
    recorded = []
    for part in parts:
        versions = {name: value for name, value in part._methods().items() if name in rule_names}
        if versions:
            recorded.append(versions)
    for rules in dict.fromkeys(differing(recorded[0], other) for other in recorded[1:]):
        if rules:
            message = f"These results come from two versions of anchor-lens, one of which differs in its {rules}."
            warnings.warn(message, AnchorLensWarning, stacklevel=4)


def _refuse_duplicates(table: pd.DataFrame, keys: Sequence[str]) -> None:
    if table.duplicated(["model", "dataset", *keys]).any():
        raise AnchorLensError("Two results have the same model and dataset names, so their lines would mix.")


def panel_columns(by_dataset: bool) -> list[str]:
    return ["dataset", "model"] if by_dataset else ["model"]


def titled_panels(
    points: pd.DataFrame, by_dataset: bool, probe_role: str, remark: str = ""
) -> list[tuple[str, pd.DataFrame]]:
    """Return the title and the points of each panel. There is one for each model, or for each model and dataset.

    The title names the dataset if only one has values in the panel. A `probe_role` such as "read by" adds a line to
    it: "read by the probe at layer 19".
    """
    models = model_titles(points["model"].unique())
    datasets = dataset_titles(points["dataset"].unique())
    panels = []
    for _, panel_points in points.groupby(panel_columns(by_dataset), sort=False):
        title = models[panel_points["model"].iloc[0]]
        drawn = panel_points if by_dataset else panel_points.dropna(subset="value")
        shown = (drawn if len(drawn) else panel_points)["dataset"].unique()
        if len(shown) == 1:
            title += f" on {datasets[shown[0]]}"
        if probe_role:
            title += f"\n{probe_role} the probe at layer {panel_points['layer'].iloc[0]}"
        if remark:
            title += f"\n{remark}"
        panels.append((title, panel_points))
    return panels


def panels_of_lines(points: pd.DataFrame, chart: Chart) -> list[tuple[str, pd.DataFrame]]:
    """Return the titled panels of a chart of lines, which are the same in its figure and in the report."""
    # A chart over layers uses every layer's probe, so its title names none.
    probe_role = "" if chart.x == "layer" else chart.probe_role
    return titled_panels(points, chart.by_dataset, probe_role, chart.remark)
