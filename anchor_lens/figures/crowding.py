"""Finding text that overlaps or is cut off, and thinning the ticks that cause it."""

from collections.abc import Sequence
from itertools import combinations, pairwise

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, MaxNLocator
from matplotlib.transforms import Bbox

_LEAST_AXES_INCHES = 0.45
_SIDEWAYS_GAP_INCHES = 0.04


def thin_ticks(axis: Axis, renderer: RendererBase) -> bool:
    """Give a scale fewer ticks until their labels stand apart. Returns whether it had to."""
    thinned = False
    for bins in range(len(_tick_labels(axis)) - 2, 0, -1):
        if not _ticks_touch(axis, renderer):
            break
        thinned, locator = True, axis.get_major_locator()
        if isinstance(locator, MaxNLocator):
            locator.set_params(nbins=bins)
        else:
            axis.set_major_locator(FixedLocator(list(_tick_labels(axis))[::2]))
    return thinned


def is_cramped(ax: Axes, renderer: RendererBase) -> bool:
    """Whether a panel is too small to read, or for its own labels."""
    gap = ax.figure.dpi / 72
    boxes = [text.get_window_extent(renderer).padded(gap) for text in ax.texts]
    return bool(
        min(ax.bbox.size) < _LEAST_AXES_INCHES * ax.figure.dpi
        or any(_ticks_touch(axis, renderer) for axis in (ax.xaxis, ax.yaxis))
        or any(first.overlaps(second) for first, second in combinations(boxes, 2))
    )


def is_in_the_way(legend: Legend, renderer: RendererBase) -> bool:
    """Whether a legend inside its axes covers a line, or is larger than they are."""
    ax, box = legend.axes, legend.get_window_extent(renderer)
    assert isinstance(ax, Axes)
    paths = (line.get_transform().transform_path(line.get_path()) for line in ax.lines)
    return bool(box.width > ax.bbox.width or box.height > ax.bbox.height) or any(
        path.intersects_bbox(box, filled=False) for path in paths
    )


def spills(panels: Sequence[Axes], figure: Figure, renderer: RendererBase) -> bool:
    """Whether the text around these panels leaves the figure, or runs into other axes."""
    boxes = {ax: extent(ax, renderer) for ax in (*figure.axes, *panels) if ax.get_visible()}
    for ax in filter(boxes.__contains__, panels):
        # Twins and insets lie on each other by design.
        neighbours = {other: box for other, box in boxes.items() if not other.bbox.padded(-1).overlaps(ax.bbox)}
        if _leaves(boxes[ax], figure) or boxes[ax].padded(2).count_overlaps(list(neighbours.values())):
            return True
        if legend := ax.get_legend():
            box, strangers = legend.get_window_extent(renderer), neighbours.keys() - set(panels)
            if _leaves(box, figure) or box.count_overlaps([boxes[other] for other in strangers]):
                return True
    return False


def extent(ax: Axes, renderer: RendererBase) -> Bbox:
    """Of the axes with all their text."""
    return ax.get_tightbbox(renderer) or ax.bbox


def _leaves(box: Bbox, figure: Figure) -> bool:
    return not all(figure.bbox.padded(1).contains(*corner) for corner in box.get_points())


def _tick_labels(axis: Axis) -> dict[float, Text]:
    low, high = sorted(axis.get_view_interval())
    labelled = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    return {float(place): label for place, label in labelled if low <= place <= high and label.get_text()}


def _ticks_touch(axis: Axis, renderer: RendererBase) -> bool:
    # The boxes of slanted labels overlap where their letters do not.
    upright = [label for label in _tick_labels(axis).values() if label.get_rotation() % 90 == 0]
    gap = _SIDEWAYS_GAP_INCHES * axis.axes.figure.dpi if axis is axis.axes.xaxis else 0
    boxes = [label.get_window_extent(renderer).padded(gap / 2) for label in upright]
    return any(first.overlaps(second) for first, second in pairwise(boxes))
