"""The report's figures: each one's picture and files, and for curves the plots that take the picture's place."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from anchor_lens.figures.files import FURTHER_FILES, figure_names
from anchor_lens.figures.panels import points_of
from anchor_lens.report.plots import Plot, curve_plot, retention_plots
from anchor_lens.results.charts import OTHER_CAPTIONS, chart_of
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results

_MEDIA_TYPES = {".png": "image/png", ".pdf": "application/pdf", ".csv": "text/csv"}


@dataclass(frozen=True)
class Exhibit:
    name: str
    title: str
    caption: str
    plots: list[Plot]
    picture: str | None
    downloads: list[tuple[str, str, str]]
    """Each file's label, name and address."""

    @property
    def panels(self) -> int:
        return sum(len(plot["panels"]) for plot in self.plots)

    @property
    def words(self) -> list[str]:
        """All that a reader meets in it."""
        lines = (line for plot in self.plots for panel in plot["panels"] for line in panel["lines"])
        return [self.title, self.caption, *(plot["label"] for plot in self.plots), *(own["label"] for own in lines)]


def exhibits(drawn: Mapping[str, bytes], results: Results, retention: Sequence[Retention]) -> Iterator[Exhibit]:
    """`drawn` has the figures' files by name."""
    measures = set(results.curves.get("measure", ()))
    for name in figure_names(results):
        chart = chart_of(name, results.charts)
        picture = f"{name}.png"
        plots = []
        if name in measures and chart.kind == "lines":
            plots = [curve_plot(name, chart, points_of(results, name))]
        elif name == "retention" and name not in measures:
            plots = list(retention_plots(retention))
        files = {"PDF": f"{name}.pdf", "Table (CSV)": f"{name}.csv"} | {own: own for own in FURTHER_FILES.get(name, ())}
        if plots or picture in drawn:
            yield Exhibit(
                name,
                chart.label if name in measures else name.capitalize(),
                chart.caption if name in measures else OTHER_CAPTIONS.get(name, chart.caption),
                plots,
                _address(picture, drawn) if picture in drawn else None,
                [(label, file, _address(file, drawn)) for label, file in files.items() if file in drawn],
            )


def _address(name: str, drawn: Mapping[str, bytes]) -> str:
    return f"data:{_MEDIA_TYPES.get(Path(name).suffix, 'text/plain')};base64,{base64.b64encode(drawn[name]).decode()}"
