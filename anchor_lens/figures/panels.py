"""The frame of every figure: a grid of panels, and one legend below."""

import math
from collections.abc import Iterable, Sequence
from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.style import plain, short_names
from anchor_lens.results.tables import Results, concatenate

Source = Results | Iterable[Results]
"""A result or a loaded run, or several to draw together."""
UserAxes = Axes | Sequence[Axes] | np.ndarray | None

READ_BY = "read by"

_PANEL_INCHES = (3.5, 2.7)
_MIN_WIDTH = 5.2
_MAX_COLUMNS = 3
_FURTHER_AXES = ("patched_layer", "head", "log_saliency")


class _NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose list of open figures would only grow."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()


def table_of(source: Source, name: str, keys: Sequence[str], required: bool = True) -> pd.DataFrame:
    """One table of all the results, in which `keys` tell a model and dataset's rows apart."""
    table = concatenate(getattr(part, name) for part in _parts(source))
    if table.empty and required:
        raise AnchorLensError(f"These results hold no {name} table; run the experiment that makes it.")
    return table if table.empty else _unmixed(table, keys)


def points_of(source: Source, measure: str) -> pd.DataFrame:
    """The rows of `curves` that the figure of this name draws."""
    curves = concatenate(part.curves for part in _parts(source))
    if curves.empty or measure not in set(curves["measure"]):
        raise AnchorLensError(f"These results hold no {measure} curves; run the experiment that measures them.")
    points = curves[curves["measure"] == measure]
    points = points.drop(columns=[c for c in _FURTHER_AXES if c in points and points[c].isna().all()])
    return _unmixed(points, [c for c in ("series", "pathway", "layer", *_FURTHER_AXES) if c in points])


def _parts(source: Source) -> Iterable[Results]:
    return [source] if isinstance(source, Results) else source


def _unmixed(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    if table.duplicated(["model", "dataset", *keys]).any():
        raise AnchorLensError("Two results have the same model and dataset names, so their lines would mix.")
    return table


def panels(
    points: pd.DataFrame, by_dataset: bool, axes: UserAxes, stretch: float = 1.0, probe_role: str = READ_BY
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each model, or for each model and dataset, with its points."""
    names = short_names(list(points["model"].unique()))
    keys = ["dataset", "model"] if by_dataset else ["model"]
    groups = [group for _, group in points.groupby(keys, sort=False)]
    figure, chosen = grid(len(groups), axes, stretch)
    for ax, group in zip(chosen, groups, strict=True):
        title = names[group["model"].iloc[0]] + (f" on {group['dataset'].iloc[0]}" if by_dataset else "")
        if any(column in group for column in _FURTHER_AXES):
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
