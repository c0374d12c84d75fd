"""How a measure is drawn, as data. It is stored with the result, so drawing needs neither experiment nor model."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from importlib.resources import files
from typing import Any

import pandas as pd

from anchor_lens.errors import AnchorLensError

DASHES = {"solid": "-", "dashed": (0, (4, 2)), "dotted": (0, (1, 1.5)), "dash-dotted": (0, (5, 1.5, 1, 1.5))}


@dataclass(frozen=True)
class Series:
    """How one series of a chart is named and drawn.

    Args:
        label: Its entry in the legend. Without one it has none.
        dashes: `solid`, `dashed`, `dotted` or `dash-dotted`. A series that is split by pathway takes the pathways'.
        control: Whether it is a control, which is drawn thin, grey and without its interval.
        colour_of: Another series whose colour it shares, where colours tell the series apart.
        essential: Whether this control is half of the finding. It then has its interval, and is never left out.
        difference: Whether it is the difference between two other series, which gets an axis of its own.
    """

    label: str = ""
    dashes: str = "solid"
    control: bool = False
    colour_of: str | None = None
    essential: bool = False
    difference: bool = False

    @property
    def _is_thin(self) -> bool:
        return self.control and not self.essential


@dataclass(frozen=True)
class Chart:
    """The description of a figure. An experiment gives one, and `al.figures` draws it.

    Args:
        label: What the values are, for the vertical axis.
        caption: What the report says below the figure.
        series: The look of each series, by name. One that is not listed gets a marker, and its name as its label.
        kind: `lines`, `heads` for a dot per attention head, or `heat` for a map of layers by series.
        x: The column of `curves` on the horizontal axis.
        x_label: What that axis is called.
        y_limits: The lowest and highest value shown.
        reference: A value at which a level line is drawn.
        log_scale: Whether the vertical axis is logarithmic.
        by_dataset: Whether each dataset gets a panel, and each series a colour. Otherwise several datasets share a
            panel, and get the colours.
        probe_role: Where `x` is not the layer, how the title relates the chart to the one probe that it uses.
        remark: A few words below each panel's title, such as why a line is missing.
    """

    label: str
    caption: str = ""
    _: KW_ONLY
    series: Mapping[str, Series] = field(
        default_factory=lambda: {"knockout": Series(), "permuted": Series("Control: shifts permuted", control=True)}
    )
    kind: str = "lines"
    x: str = "layer"
    x_label: str = "Layer"
    y_limits: tuple[float, float] | None = None
    reference: float | None = None
    log_scale: bool = False
    by_dataset: bool = False
    probe_role: str = "read by"
    remark: str = ""

    @property
    def _has_whole_steps(self) -> bool:
        """Whether the horizontal axis has only whole numbers."""
        return self.x.endswith(("layer", "position"))

    def __post_init__(self) -> None:
        if self.kind not in ("lines", "heads", "heat"):
            raise AnchorLensError(f"Unknown kind of chart {self.kind!r}; choose from lines, heads, heat.")
        unknown = {series.dashes for series in self.series.values()} - DASHES.keys()
        if unknown:
            raise AnchorLensError(f"Unknown dashes {unknown.pop()!r}; choose from {', '.join(DASHES)}.")


def _read_chart(stored: dict[str, Any]) -> Chart:
    """Build a chart from its fields as JSON or TOML holds them."""
    if "series" in stored:
        stored["series"] = {name: Series(**fields) for name, fields in stored["series"].items()}
    y_limits = stored.get("y_limits")
    stored["y_limits"] = tuple(y_limits) if y_limits else None
    return Chart(**stored)


_CHARTS_TOML = tomllib.loads((files(__package__) / "charts.toml").read_text(encoding="utf-8"))
PATHWAY_CHARTS = {measure: _read_chart(fields) for measure, fields in _CHARTS_TOML["pathways"].items()}
# Runs of format 1 stored no charts with their experiments.
_FORMAT_1_CHARTS = {measure: _read_chart(fields) for measure, fields in _CHARTS_TOML["format_1"].items()}
BUILT_IN_CHARTS = PATHWAY_CHARTS | _FORMAT_1_CHARTS
OTHER_CAPTIONS: dict[str, str] = _CHARTS_TOML["captions"]
"""The captions of the figures that are not drawn from `curves`."""


def check_measure(name: str) -> str:
    if not re.fullmatch(r"\w{1,100}", name):
        raise AnchorLensError(f"{name!r} cannot name a measure and its files; use letters, digits and underscores.")
    return name


def chart_rows(charts: Mapping[str, Chart]) -> pd.DataFrame:
    """Return the rows of a result's table `charts`: each measure's name, and its chart as JSON."""
    return pd.DataFrame({"measure": list(charts), "chart": [json.dumps(asdict(chart)) for chart in charts.values()]})


def control_name(cut: str) -> str:
    """What the tables call the random control of a cut other than the knockout."""
    return f"random, as {cut}"


def difference_name(cut: str) -> str:
    return f"{cut} less its control"


def chart_of(measure: str, stored: pd.DataFrame, series_names: Iterable[str]) -> Chart:
    """Return the chart for a measure's series. A further cut's control looks like one, in the cut's colour."""
    chart = _described_chart(measure, stored)
    further = [name for name in dict.fromkeys(series_names) if name not in chart.series]
    series = dict(chart.series)
    if further and series.get("knockout") == Series():  # alone it needs no key, but among others it does
        series["knockout"] = Series("Knockout")
    for name in further:
        if control_name(name) in further:
            series[control_name(name)] = Series(
                f"Control: {control_name(name)}", "dashed", control=True, colour_of=name
            )
        if difference_name(name) in further:
            series[difference_name(name)] = Series(difference_name(name), "dotted", colour_of=name, difference=True)
    return replace(chart, series=series)


def _described_chart(measure: str, stored: pd.DataFrame) -> Chart:
    """Return a measure's last chart in the table `stored`, or else its built-in chart, or else plain lines."""
    descriptions = [row["chart"] for row in stored.to_dict("records") if row["measure"] == measure]
    if descriptions:
        return _read_chart(json.loads(descriptions[-1]))
    return BUILT_IN_CHARTS.get(measure, Chart(measure))
