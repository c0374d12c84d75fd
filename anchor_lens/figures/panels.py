"""What all figures share: colours, plain labels, and the rows and title of each panel."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.results.frames import concatenate
from anchor_lens.results.sharing import shareable
from anchor_lens.results.tables import Results
from anchor_lens.rules import RULES, as_methods, differing

# Okabe and Ito's palette, which stays distinct under the common colour deficiencies.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
NEUTRAL = "#333333"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")


def add_gridlines(ax: Axes) -> None:
    """Styled here, since rcParams do not reach axes that the user made."""
    ax.grid(axis="y", color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)


def plain(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def short_names(models: list[str]) -> dict[str, str]:
    """Each model's name without its owner, unless two would then look alike."""
    short = [model.rstrip("/").rsplit("/", 1)[-1] for model in models]
    return dict(zip(models, short if len(set(short)) == len(models) else models, strict=True))


Source = Results | Iterable[Results]
"""A result or a loaded run, or several to draw together."""
UserAxes = Axes | Sequence[Axes] | np.ndarray | None

_USUAL_COLUMNS = ("model", "dataset", "measure", "value", "low", "high", "n")


def table_of(source: Source, name: str, keys: Sequence[str], required: bool = True) -> pd.DataFrame:
    """One table of all the results, in which `keys` tell a model and dataset's rows apart."""
    table = concatenate(getattr(part, name) for part in parts_of(source))
    if table.empty and required:
        raise AnchorLensError(f"These results hold no {name} table; run the experiment that makes it.")
    return table if table.empty else _unmixed(table, keys)


def points_of(source: Source, measure: str) -> pd.DataFrame:
    """The rows of `curves` that the figure of this name draws."""
    curves = concatenate(part.curves for part in parts_of(source))
    if curves.empty or measure not in set(curves["measure"]):
        raise AnchorLensError(f"These results hold no {measure} curves; run the experiment that measures them.")
    points = curves[curves["measure"] == measure]
    axes = [column for column in points.columns if column not in _USUAL_COLUMNS]
    points = points.drop(columns=[column for column in axes if points[column].isna().all()])
    return _unmixed(points, [column for column in axes if column in points])


def parts_of(source: object, kinds: tuple[type, ...] = (Results,)) -> list[Any]:
    """What is to be drawn, with short names in place of paths."""
    parts = list(source) if isinstance(source, Iterable) else [source]
    strangers = [type(part).__name__ for part in parts if not isinstance(part, kinds)]
    if strangers:
        raise AnchorLensError(f"A figure is drawn from the results of analyses or runs, not from a {strangers[0]}.")
    _warn_of_other_rules([part for part in parts if isinstance(part, Results)])
    return shareable(parts)


def _warn_of_other_rules(parts: Sequence[Results]) -> None:
    """Each result has its own lines, but a reader could take a change of rule for a difference between them."""
    versions = [{name: value for name, value in part._methods().items() if name in as_methods(RULES)} for part in parts]
    known = [version for version in versions if version]
    for rules in dict.fromkeys(differing(known[0], other) for other in known[1:]):
        if rules:
            message = f"These results come from two versions of anchor-lens, one of which differs in its {rules}."
            warnings.warn(message, AnchorLensWarning, stacklevel=4)


def _unmixed(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    if table.duplicated(["model", "dataset", *keys]).any():
        raise AnchorLensError("Two results have the same model and dataset names, so their lines would mix.")
    return table


def titled_panels(points: pd.DataFrame, by_dataset: bool, probe_role: str) -> list[tuple[str, pd.DataFrame]]:
    """The title and the points of a panel for each model, or for each model and dataset."""
    names = short_names(list(points["model"].unique()))
    titled = []
    for _, group in points.groupby(["dataset", "model"] if by_dataset else ["model"], sort=False):
        title = names[group["model"].iloc[0]] + (f" on {group['dataset'].iloc[0]}" if by_dataset else "")
        if probe_role:
            title += f"\n{probe_role} the probe at layer {group['layer'].iloc[0]}"
        titled.append((title, group))
    return titled
