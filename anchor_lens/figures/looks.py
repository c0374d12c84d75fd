"""How each line of a chart looks. The figures and the report's plots are both drawn from this.

Colour shows the first of these that applies:

1. The dataset, where several have lines in one panel.
2. The pathway, where the lines are split by pathway and the chart is about one series.
3. The series.

Dashes show the pathway, or else the series. Controls are thin and, unless they must show what they belong to, grey. A
series that would still look like an earlier one gets a marker, and so does any that the chart does not describe.
"""

from dataclasses import dataclass, replace

import pandas as pd

from anchor_lens.figures.panels import COLOURS, GREY
from anchor_lens.results.charts import Chart, Series
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED

PATHWAY_DASHES = {Q_ANCHORED: "solid", A_ANCHORED: "dashed"}
_PATHWAY_COLOURS = {Q_ANCHORED: COLOURS[0], A_ANCHORED: COLOURS[1]}
_MOST_MARKED_LAYERS = 12


@dataclass(frozen=True)
class Look:
    colour: str
    dashes: str
    is_thin: bool
    marker: int | None = None


class Looks:
    """The looks and labels of the lines through one measure's points."""

    def __init__(self, chart: Chart, points: pd.DataFrame) -> None:
        self._chart = chart
        self.datasets = list(points["dataset"].unique())
        present = list(points["series"].unique())
        self._undescribed = [name for name in present if name not in chart.series]
        self.series_names = [name for name in chart.series if name in present] + self._undescribed

        datasets_drawn = points.dropna(subset="value").groupby("model")["dataset"].nunique()
        self.colours_datasets = not chart.by_dataset and bool((datasets_drawn > 1).any())
        n_findings = sum(name in present and not series.control for name, series in chart.series.items())
        is_split = (points["pathway"] != EVERYONE).any()
        self._colours_pathways = is_split and (n_findings <= 1 or not chart.by_dataset)

        self._markers: dict[str, int] = {}
        taken: set[Look] = set()
        for name in self.series_names:
            pathways = points.loc[points["series"] == name, "pathway"].unique()
            looks = {self.of(self.datasets[0], name, pathway) for pathway in pathways}
            if name in self._undescribed or looks & taken:
                self._markers[name] = len(self._markers)
            taken |= looks

    def series(self, name: str) -> Series:
        return self._chart.series.get(name, Series(name))

    def of(self, dataset: str, name: str, pathway: str) -> Look:
        series = self.series(name)
        look = Look(self._colour(dataset, name, pathway), PATHWAY_DASHES.get(pathway, series.dashes), series._is_thin)
        if name not in self._markers:
            return look
        # The control of a hook has the hook's marker.
        return replace(look, marker=self._markers.get(series.colour_of or name, self._markers[name]))

    def _colour(self, dataset: str, name: str, pathway: str) -> str:
        if self.colours_datasets:
            return COLOURS[self.datasets.index(dataset) % len(COLOURS)]
        series = self.series(name)
        if self._colours_pathways and pathway != EVERYONE:
            return GREY if series.control else _PATHWAY_COLOURS[pathway]
        # A series keeps its colour whichever of the others are drawn.
        coloured = [own for own, each in self._chart.series.items() if not each.control and not each.colour_of]
        coloured += self._undescribed
        owner = series.colour_of or name
        if owner not in coloured:
            return GREY
        n_taken = len(_PATHWAY_COLOURS) if self._colours_pathways else 0
        return COLOURS[(n_taken + coloured.index(owner)) % len(COLOURS)]

    def label(self, name: str, pathway: str) -> str:
        """Such as "Control: random tokens cut, Q-Anchored". The only series without a label goes by its pathways."""
        unlabelled = [each for each in self.series_names if not self.series(each).label]
        series_label = "" if unlabelled == [name] else self.series(name).label or name
        return ", ".join(filter(None, [series_label, "" if pathway == EVERYONE else pathway]))


def marks_layers(chart: Chart, points: pd.DataFrame) -> bool:
    """Whether a panel has so few layers that a bare line would suggest measurements between them."""
    is_over_layers = chart._has_whole_steps or chart.x == "depth"
    return is_over_layers and points[chart.x].nunique() <= _MOST_MARKED_LAYERS
