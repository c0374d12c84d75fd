"""Every figure that some results allow, as PNG, PDF and the table behind it."""

import os
import warnings
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.figures.curves import chart
from anchor_lens.figures.detectors import detection, transfer
from anchor_lens.figures.fonts import add_fallback_fonts, warn_of_missing
from anchor_lens.figures.panels import parts_of, points_of
from anchor_lens.figures.sizes import Width, size_of
from anchor_lens.figures.training import SMOOTHING, retention
from anchor_lens.results.charts import BUILT_IN_CHARTS, OTHER_CAPTIONS, check_measure
from anchor_lens.results.exports import readable, to_latex, to_markdown, write_csv
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results, combine, concatenate
from anchor_lens.store import replace_file

FIGURES_FOLDER = "figures"
_FURTHER_FILES = {
    "detection": ("detection.md", "detection.tex", "detection_coverage.csv", "detection_checks.csv"),
    "retention": ("retention_scalars.csv",),
}


def figure_names(results: Results) -> list[str]:
    """The built-in figures, and those of any other measure in these results."""
    own = map(check_measure, results.curves["measure"].unique() if len(results.curves) else ())
    return list(dict.fromkeys([*BUILT_IN_CHARTS, *own, *OTHER_CAPTIONS]))


def save(
    source: Results | Retention | Iterable[Results | Retention],
    folder: str | os.PathLike[str],
    *,
    only: Iterable[str] | None = None,
    smoothing: float = SMOOTHING,
    width: Width = None,
) -> None:
    """Draw every figure that some results allow, each as PNG and PDF, with its table as CSV.

    Earlier files of these figures are replaced. Those of built-in figures for which `source` has nothing are
    removed, so that the folder does not mix two analyses. Other files stay.

    Args:
        source: A result, a loaded run or a retention, or a list of them to draw together.
        folder: Where the files go.
        only: The names of the figures to draw; by default all.
        smoothing: For retention, the width of its smoothing as a share of the steps.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figures are sized for a screen.
    """
    folder, parts = Path(folder).expanduser(), parts_of(source, (Results, Retention))
    results = combine(part for part in parts if isinstance(part, Results))
    trainings, known = [part for part in parts if isinstance(part, Retention)], figure_names(results)
    names = known if only is None else [only] if isinstance(only, str) else list(only)
    if unknown := set(names) - set(known):
        raise AnchorLensError(f"There is no figure {unknown.pop()!r}; choose from {', '.join(known)}.")
    missing: set[str] = set()
    dpi = size_of(width).dpi
    for name in names:
        if name in set(results.curves.get("measure", ())):
            missing |= _write(chart(results, name, width=width), points_of(results, name), folder / name, dpi)
        elif name == "detection" and not results.detection.empty:
            missing |= _write(detection(results, width=width), results.detection, folder / name, dpi)
            write_csv(results.detection_coverage, folder / "detection_coverage.csv")
            write_csv(results.detection_checks, folder / "detection_checks.csv")
            for suffix, render in (("md", to_markdown), ("tex", to_latex)):
                replace_file(folder / f"detection.{suffix}", render(readable(results.detection)).encode())
        elif name == "transfer" and not results.transfer.empty:
            missing |= _write(transfer(results, width=width), results.transfer, folder / name, dpi)
        elif name == "retention" and trainings:
            steps = concatenate(training.steps for training in trainings)
            missing |= _write(retention(trainings, smoothing=smoothing, width=width), steps, folder / name, dpi)
            if (scalars := concatenate(training.scalars for training in trainings)).empty:
                (folder / "retention_scalars.csv").unlink(missing_ok=True)
            else:
                write_csv(scalars, folder / "retention_scalars.csv")
        else:
            remove_figure(name, folder)
            if only is not None:
                warnings.warn(f"These results hold nothing for the figure {name}.", AnchorLensWarning, stacklevel=2)
    warn_of_missing(missing)


def remove_figure(name: str, folder: Path) -> None:
    for file in (f"{name}.png", f"{name}.pdf", f"{name}.csv", *_FURTHER_FILES.get(name, ())):
        (folder / file).unlink(missing_ok=True)


def _write(figure: Figure, table: pd.DataFrame, stem: Path, dpi: int) -> set[str]:
    """Returns the letters that no font has, so that one warning can speak for all figures."""
    png, pdf, missing = BytesIO(), BytesIO(), add_fallback_fonts(figure)
    figure.set_layout_engine("none")  # it is laid out already
    # A user's setting of "tight" would change the width.
    uncropped = matplotlib.rc_context({"savefig.bbox": "standard"})
    with uncropped, warnings.catch_warnings(action="ignore", category=AnchorLensWarning):
        figure.savefig(png, format="png", dpi=dpi)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    replace_file(stem.with_suffix(".png"), png.getvalue())
    replace_file(stem.with_suffix(".pdf"), pdf.getvalue())
    write_csv(table, stem.with_suffix(".csv"))
    return missing
