"""Where each text of a figure really lands, found by drawing it, and independently of the code that fits it."""

from itertools import combinations
from unittest.mock import patch

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D


def drawn_texts(figure):
    """Each text that is drawn, with its outline in pixels."""
    canvas, texts, draw = FigureCanvasAgg(figure), {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts[text] = _outline(text, renderer)
        draw(text, renderer)

    with patch.object(Text, "draw", record):
        canvas.draw()
    return texts


def _outline(text, renderer):
    box, angle = text.get_window_extent(renderer), text.get_rotation()
    centre = box.get_points().mean(axis=0)
    text.set_rotation(0)
    size = np.array(text.get_window_extent(renderer).size) - 1
    text.set_rotation(angle)
    return Path.unit_rectangle().transformed(
        Affine2D().translate(-0.5, -0.5).scale(*size).rotate_deg(angle).translate(*centre)
    )


def faults(figure, smallest=7):
    """Texts that are too small, cut off, on each other, or on a panel that is not their own."""
    texts = drawn_texts(figure)
    boxes = {text: outline.get_extents() for text, outline in texts.items()}
    found = [f"small: {text.get_text()}" for text in texts if text.get_fontsize() < smallest]
    inside = {text for ax in figure.axes for text in ax.texts}
    for text, box in boxes.items():
        if not (figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)):
            found.append(f"cut off: {text.get_text()}")
        if text not in inside and any(box.overlaps(ax.bbox.padded(-1)) for ax in figure.axes):
            found.append(f"on a panel: {text.get_text()}")
    for first, second in combinations(texts, 2):
        if boxes[first].overlaps(boxes[second]) and texts[first].intersects_path(texts[second]):
            found.append(f"overlap: {first.get_text()} and {second.get_text()}")
    return found
