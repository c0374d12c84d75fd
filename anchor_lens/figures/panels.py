"""What all figures share: colours and type, a grid of panels, and one legend below."""

import math
import warnings
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.fonts import GLYPH_WARNINGS, add_fallback_fonts, warn_of_missing
from anchor_lens.results.tables import Results, concatenate

# Okabe and Ito's palette, which stays distinct under the common colour deficiencies.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
NEUTRAL = "#333333"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")

RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 2.8,
    # Journals reject the default Type 3 fonts.
    "pdf.fonttype": 42,
}


def add_gridlines(ax: Axes) -> None:
    """Styled here, since `RC` does not reach axes that the user made."""
    ax.grid(axis="y", color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)


def plain(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")


def short_names(models: list[str]) -> dict[str, str]:
    """Each model's name without its owner or folder, unless two would then look alike."""
    short = [model.rstrip("/").rsplit("/", 1)[-1] for model in models]
    return dict(zip(models, short if len(set(short)) == len(models) else models, strict=True))


Source = Results | Iterable[Results]
"""A result or a loaded run, or several to draw together."""
UserAxes = Axes | Sequence[Axes] | np.ndarray | None

_PANEL_INCHES = (3.5, 2.7)
_MIN_WIDTH = 5.2
_MAX_COLUMNS = 3
_USUAL_COLUMNS = ("model", "dataset", "measure", "value", "low", "high", "n")


class _NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose list of open figures would only grow."""

    _missing_letters: set[str] | None = None

    def draw(self, renderer: Any) -> None:
        if self._missing_letters is None:
            self._missing_letters = add_fallback_fonts(self)
            warn_of_missing(self._missing_letters)
        if not self._missing_letters:
            return super().draw(renderer)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", GLYPH_WARNINGS)  # there is one for each letter
            return super().draw(renderer)

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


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
    parts = list(source) if isinstance(source, Iterable) else [source]
    if strangers := [type(part).__name__ for part in parts if not isinstance(part, kinds)]:
        raise AnchorLensError(f"A figure is drawn from the results of analyses or runs, not from a {strangers[0]}.")
    return parts


def _unmixed(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    if table.duplicated(["model", "dataset", *keys]).any():
        raise AnchorLensError("Two results have the same model and dataset names, so their lines would mix.")
    return table


def panels(
    points: pd.DataFrame, by_dataset: bool, axes: UserAxes, probe_role: str, **shape: Any
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each model, or for each model and dataset, with its points."""
    names = short_names(list(points["model"].unique()))
    keys = ["dataset", "model"] if by_dataset else ["model"]
    groups = [group for _, group in points.groupby(keys, sort=False)]
    figure, chosen = grid(len(groups), axes, **shape)
    for ax, group in zip(chosen, groups, strict=True):
        title = names[group["model"].iloc[0]] + (f" on {group['dataset'].iloc[0]}" if by_dataset else "")
        if probe_role:
            title += f"\n{probe_role} the probe at layer {group['layer'].iloc[0]}"
        ax.set_title(plain(title))
    return figure, list(zip(chosen, groups, strict=True))


def grid(
    count: int, axes: UserAxes, stretch: float = 1.0, share_y: bool = True, height: float = _PANEL_INCHES[1]
) -> tuple[Figure, list[Axes]]:
    """The caller's axes and their figure, or else a new figure with `count` panels."""
    if axes is not None:
        chosen = [axes] if isinstance(axes, Axes) else list(np.ravel(np.asarray(axes, dtype=object)))
        if len(chosen) != count:
            raise AnchorLensError(f"This figure has {count} panels, but {len(chosen)} axes were given.")
        root = chosen[0].get_figure(root=True)
        assert root is not None
        return root, chosen
    columns = min(count, int((_MAX_COLUMNS if count != 4 or stretch < 1 else 2) / stretch) or 1)
    rows = math.ceil(count / columns)
    size = (max(_MIN_WIDTH, _PANEL_INCHES[0] * stretch * columns), height * rows + 0.9)
    figure, chosen = _NotebookFigure(figsize=size, layout="constrained"), []
    for index in range(count):
        chosen.append(figure.add_subplot(rows, columns, index + 1, sharey=chosen[0] if chosen and share_y else None))
    return figure, chosen


def add_legend(figure: Figure, last: Axes, entries: Sequence[tuple[str, Artist]], own_figure: bool) -> None:
    labels, handles = [plain(label) for label, _ in entries], [handle for _, handle in entries]
    if not entries:
        return
    if not own_figure:
        last.legend(handles, labels)
        return
    entry_inches = 0.65 + 0.062 * max(len(line) for label in labels for line in label.splitlines())
    rows = math.ceil(len(labels) / max(1, int(figure.get_figwidth() / entry_inches)))
    figure.set_figheight(figure.get_figheight() + 0.17 * (rows - 2))
    figure.legend(handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
