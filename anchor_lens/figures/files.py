"""Every figure that some results allow, as PNG, PDF and the table behind it."""

import os
import warnings
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.figures.curves import chart
from anchor_lens.figures.detectors import detection, token_detection, transfer
from anchor_lens.figures.fonts import add_fallback_fonts, warn_of_missing
from anchor_lens.figures.groups import refusals
from anchor_lens.figures.panels import parts_of, points_of
from anchor_lens.figures.passages import conflict, copying_heads
from anchor_lens.figures.sizes import Width, size_of
from anchor_lens.figures.training import SMOOTHING, retention
from anchor_lens.results.charts import BUILT_IN_CHARTS, OTHER_CAPTIONS, check_measure
from anchor_lens.results.exports import readable, to_csv, to_latex, to_markdown
from anchor_lens.results.frames import concatenate
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results, combine
from anchor_lens.written import SharedFolder

_OF_A_TABLE: dict[str, Callable[..., Figure]] = {
    "refusals": refusals,
    "detection": detection,
    "token_detection": token_detection,
    "conflict": conflict,
    "copying_heads": copying_heads,
    "transfer": transfer,
}
"""The figures that are each drawn from the table of their name."""
_SCALARS = "retention_scalars.csv"
FURTHER_FILES = {
    "detection": ("detection.md", "detection.tex", "detection_coverage.csv", "detection_checks.csv"),
    "refusals": ("refusal_gaps.csv",),
    "retention": (_SCALARS,),
}
"""The files that these figures come with, beside their PNG, PDF and CSV."""


def figure_names(results: Results) -> list[str]:
    """Return the names of all built-in figures, and of any other measure in these results."""
    measures = []
    if len(results.curves):
        measures = [check_measure(measure) for measure in results.curves["measure"].unique()]
    return list(dict.fromkeys([*BUILT_IN_CHARTS, *measures, *OTHER_CAPTIONS]))


def save(
    source: Results | Retention | Iterable[Results | Retention],
    folder: str | os.PathLike[str],
    *,
    only: Iterable[str] | None = None,
    smoothing: float = SMOOTHING,
    width: Width = None,
) -> None:
    """Draw every figure that some results allow, each as PNG and PDF, with its table as CSV.

    Files that an earlier call wrote for the same figures are replaced, and all others stay. Where a file of yours
    has a figure's name, or you have edited one of ours, the new one goes beside it as `NAME.anchor-lens.csv`.

    Args:
        source: A result, a loaded run or a retention, or a list of them to draw together.
        folder: Where the files go.
        only: The names of the figures to draw; by default all. Files of these names are replaced, whoever wrote them.
        smoothing: For retention, the width of its smoothing as a share of the steps.
        width: For a paper, `"single"` (3.3 inches), `"double"` (7 inches) or a number of inches. By default the
            figures are sized for a screen.
    """
    if isinstance(only, str):
        only = [only]
    names = None if only is None else list(only)
    files = _draw(source, names, smoothing, width)
    if not files and names is None:
        warnings.warn("These results have no figure; print them to see their tables.", AnchorLensWarning, stacklevel=2)
    shared = SharedFolder(Path(folder).expanduser(), "figures.save")
    shared.write(files, named_by_user=() if names is None else files.keys())
    if "retention.png" in files and _SCALARS not in files:
        # The scalars of an earlier call would be taken for a table of the new figure.
        shared.remove([_SCALARS])


def redraw(
    source: Results | Retention | Iterable[Results | Retention],
    folder: Path,
    smoothing: float = SMOOTHING,
    width: Width = None,
) -> dict[str, bytes]:
    """Write a report's figures, remove those that it no longer has, and return the files' contents by name."""
    files = _draw(source, None, smoothing, width)
    shared = SharedFolder(folder, "report")
    shared.write(files)
    shared.remove_all_but(files.keys())
    return files


def _draw(source: object, only: list[str] | None, smoothing: float, width: Width) -> dict[str, bytes]:
    """Return the contents of the figures' files, by file name. Nothing is written."""
    parts = parts_of(source, (Results, Retention))
    results = combine(part for part in parts if isinstance(part, Results))
    trainings = [part for part in parts if isinstance(part, Retention)]
    known = figure_names(results)
    unknown = set(only or ()) - set(known)
    if unknown:
        raise AnchorLensError(f"There is no figure {unknown.pop()!r}; choose from {', '.join(known)}.")
    dpi = size_of(width).dpi
    files: dict[str, bytes] = {}
    missing_letters: set[str] = set()
    wanted = known if only is None else only
    for name in wanted:
        if name in set(results.curves.get("measure", ())):
            figure = chart(results, name, width=width)
            table = points_of(results, name)
        elif name in _OF_A_TABLE and not getattr(results, name).empty:
            figure = _OF_A_TABLE[name](results, width=width)
            table = getattr(results, name)
            files |= _further_tables(name, results)
        elif name == "retention" and trainings:
            figure = retention(trainings, smoothing=smoothing, width=width)
            table = concatenate(training.steps for training in trainings)
            scalars = concatenate(training.scalars for training in trainings)
            if not scalars.empty:
                files[_SCALARS] = to_csv(scalars)
        else:
            if only is not None:
                warnings.warn(f"These results hold nothing for the figure {name}.", AnchorLensWarning, stacklevel=3)
            continue
        missing_letters |= add_fallback_fonts(figure)
        png, pdf = _png_and_pdf(figure, dpi)
        files[f"{name}.png"] = png
        files[f"{name}.pdf"] = pdf
        files[f"{name}.csv"] = to_csv(table)
    warn_of_missing(missing_letters)
    return files


def _further_tables(name: str, results: Results) -> dict[str, bytes]:
    if name == "refusals":
        return {"refusal_gaps.csv": to_csv(results.refusal_gaps)}
    if name != "detection":
        return {}
    texts = readable(results.detection)
    return {
        "detection.md": to_markdown(texts).encode(),
        "detection.tex": to_latex(texts).encode(),
        "detection_coverage.csv": to_csv(results.detection_coverage),
        "detection_checks.csv": to_csv(results.detection_checks),
    }


def _png_and_pdf(figure: Figure, dpi: int) -> tuple[bytes, bytes]:
    png = BytesIO()
    pdf = BytesIO()
    figure.set_layout_engine("none")  # it is laid out already
    # A user's setting of "tight" would change the width.
    uncropped = matplotlib.rc_context({"savefig.bbox": "standard"})
    # A figure warns of missing letters when it is saved, but `_draw` gives one warning for all the figures.
    with uncropped, warnings.catch_warnings(action="ignore", category=AnchorLensWarning):
        figure.savefig(png, format="png", dpi=dpi)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
