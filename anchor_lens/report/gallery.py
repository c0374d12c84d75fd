"""The report's figures: each one's picture and files, and for curves the plots that take the picture's place."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from anchor_lens.figures.files import FURTHER_FILES, figure_names
from anchor_lens.figures.panels import points_of
from anchor_lens.report.plots import Plot, curve_plots, retention_plots
from anchor_lens.results.charts import OTHER_CAPTIONS, chart_of
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results

_MEDIA_TYPES = {".png": "image/png", ".pdf": "application/pdf", ".csv": "text/csv"}


@dataclass(frozen=True)
class Exhibit:
    """One figure as the page shows it. Its picture and files are embedded as `data:` addresses."""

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
        """All the texts that a reader meets in the figure, which the glossary searches for its terms."""
        words = [self.title, self.caption]
        words += [plot["label"] for plot in self.plots]
        for plot in self.plots:
            for panel in plot["panels"]:
                words += [line["label"] for line in panel["lines"]]
        return words


def exhibits(drawn: Mapping[str, bytes], results: Results, retention: Sequence[Retention]) -> Iterator[Exhibit]:
    """Yield each figure that has a plot or a picture. `drawn` has the contents of the figures' files, by name."""
    measures = set(results.curves.get("measure", ()))
    for name in figure_names(results):
        curves = results.curves.reindex(columns=["measure", "series"])
        chart = chart_of(name, results.charts, curves.loc[curves["measure"] == name, "series"])
        plots = []
        if name in measures:
            title = chart.label
            caption = chart.caption
            if chart.kind == "lines":
                plots = curve_plots(name, chart, points_of(results, name))
        else:
            title = name.capitalize().replace("_", " ")
            caption = OTHER_CAPTIONS.get(name, chart.caption)
            if name == "retention":
                plots = list(retention_plots(retention))

        picture = _data_address(f"{name}.png", drawn) if f"{name}.png" in drawn else None
        if not plots and not picture:
            continue
        files = {"PDF": f"{name}.pdf", "Table (CSV)": f"{name}.csv"}
        files |= {file: file for file in FURTHER_FILES.get(name, ())}
        downloads = [(label, file, _data_address(file, drawn)) for label, file in files.items() if file in drawn]
        yield Exhibit(name, title, caption, plots, picture, downloads)


def _data_address(name: str, drawn: Mapping[str, bytes]) -> str:
    media_type = _MEDIA_TYPES.get(Path(name).suffix, "text/plain")
    return f"data:{media_type};base64,{base64.b64encode(drawn[name]).decode()}"
