"""Finding text that overlaps or is cut off, and thinning the ticks that cause it."""

from collections.abc import Sequence
from itertools import combinations, pairwise

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, MaxNLocator
from matplotlib.transforms import Bbox

_LEAST_AXES_INCHES = 0.45
_TICK_GAP_POINTS = {"x": 3.0, "y": 0.0}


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
    boxes = [text.get_window_extent(renderer) for text in ax.texts]
    return (
        min(ax.bbox.size) < _LEAST_AXES_INCHES * ax.figure.dpi
        or any(_ticks_touch(axis, renderer) for axis in (ax.xaxis, ax.yaxis))
        or any(first.overlaps(second) for first, second in combinations(boxes, 2))
    )


def spills(panels: Sequence[Axes], figure: Figure, renderer: RendererBase) -> bool:
    """Whether the text around these panels leaves the figure, or runs into other axes."""
    boxes = {ax: extent(ax, renderer) for ax in (*figure.axes, *panels) if ax.get_visible()}
    for ax in filter(boxes.__contains__, panels):
        box = boxes[ax].padded(-1)
        # Twins and insets lie on each other by design.
        neighbours = [own for other, own in boxes.items() if not other.bbox.padded(-1).overlaps(ax.bbox)]
        if box.count_overlaps(neighbours) or not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)):
            return True
    return False


def extent(ax: Axes, renderer: RendererBase) -> Bbox:
    """Of the axes with all their text."""
    return ax.get_tightbbox(renderer) or ax.bbox


def _tick_labels(axis: Axis) -> dict[float, Text]:
    low, high = sorted(axis.get_view_interval())
    labelled = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    return {place: label for place, label in labelled if low <= place <= high and label.get_text()}


def _ticks_touch(axis: Axis, renderer: RendererBase) -> bool:
    # The boxes of slanted labels overlap where their letters do not.
    upright = [label for label in _tick_labels(axis).values() if label.get_rotation() % 90 == 0]
    gap = renderer.points_to_pixels(_TICK_GAP_POINTS["x" if axis is axis.axes.xaxis else "y"])
    boxes = [label.get_window_extent(renderer).padded(float(gap) / 2) for label in upright]
    return any(first.overlaps(second) for first, second in pairwise(boxes))
