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


def points_of(source: Source, measure: str) -> pd.DataFrame:
    """The rows of `curves` that the figure of this name draws."""
    curves = concatenate(part.curves for part in ([source] if isinstance(source, Results) else source))
    if curves.empty or measure not in set(curves["measure"]):
        raise AnchorLensError(f"These results hold no {measure} curves; run the experiment that measures them.")
    points = curves[curves["measure"] == measure]
    points = points.drop(columns=[c for c in _FURTHER_AXES if c in points and points[c].isna().all()])
    identity = [c for c in ("model", "dataset", "series", "pathway", "layer", *_FURTHER_AXES) if c in points]
    if points.duplicated(identity).any():
        raise AnchorLensError("Two results have the same model and dataset names, so their lines would mix.")
    return points


def panels(
    points: pd.DataFrame, by_dataset: bool, axes: UserAxes, stretch: float = 1.0
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each model, or for each model and dataset, with its points."""
    names = short_names(list(points["model"].unique()))
    keys = ["dataset", "model"] if by_dataset else ["model"]
    groups = [group for _, group in points.groupby(keys, sort=False)]
    if axes is None:
        columns = min(len(groups), int((_MAX_COLUMNS if len(groups) != 4 else 2) / stretch) or 1)
        rows = math.ceil(len(groups) / columns)
        size = (max(_MIN_WIDTH, _PANEL_INCHES[0] * stretch * columns), _PANEL_INCHES[1] * rows + 0.9)
        figure: Figure = _NotebookFigure(figsize=size, layout="constrained")
        chosen: list[Axes] = []
        for index in range(len(groups)):
            chosen.append(figure.add_subplot(rows, columns, index + 1, sharey=chosen[0] if chosen else None))
    else:
        chosen = [axes] if isinstance(axes, Axes) else list(np.ravel(np.asarray(axes, dtype=object)))
        if len(chosen) != len(groups):
            raise AnchorLensError(f"This figure has {len(groups)} panels, but {len(chosen)} axes were given.")
        root = chosen[0].get_figure(root=True)
        assert root is not None
        figure = root
    for ax, group in zip(chosen, groups, strict=True):
        title = names[group["model"].iloc[0]] + (f" on {group['dataset'].iloc[0]}" if by_dataset else "")
        if any(column in group for column in _FURTHER_AXES):
            title += f"\nread by the probe at layer {group['layer'].iloc[0]}"
        ax.set_title(plain(title))
    return figure, list(zip(chosen, groups, strict=True))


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
