"""Colours, line styles and labels shared by all figures."""

from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under the common colour deficiencies.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
NEUTRAL = "#333333"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHED, DOTTED, DASH_DOTTED = (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5))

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


@dataclass(frozen=True)
class Series:
    """How one series is named and drawn. A control is thin and has no band."""

    label: str
    dashes: Any = "-"
    control: bool = False
    colour_of: str | None = None
    """Another series whose colour this one shares."""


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
