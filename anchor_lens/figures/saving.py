"""Every figure that some results allow, as PNG, PDF and the table behind it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from anchor_lens.errors import AnchorLensError
from anchor_lens.figures import experiments, pathways
from anchor_lens.figures.detectors import detection, transfer
from anchor_lens.figures.panels import points_of
from anchor_lens.figures.style import RC
from anchor_lens.figures.training import SMOOTHING, retention
from anchor_lens.results.detection import readable
from anchor_lens.results.exporting import to_latex, to_markdown, write_csv
from anchor_lens.results.retention import Retention
from anchor_lens.results.tables import Results, combine, concatenate

FIGURES_FOLDER = "figures"
CURVE_FIGURES: dict[str, Callable[[Results], Figure]] = {
    draw.__name__: draw for draw in (*pathways.FIGURES, *experiments.FIGURES)
}
"""Each is named after the `measure` that it draws from `curves`."""
NAMES = (*CURVE_FIGURES, "detection", "transfer", "retention")
_FURTHER_FILES = {
    "detection": ("detection.md", "detection.tex", "detection_coverage.csv", "detection_checks.csv"),
    "retention": ("retention_scalars.csv",),
}


def save(
    source: Results | Retention | Iterable[Results | Retention],
    folder: str | os.PathLike[str],
    *,
    only: Iterable[str] | None = None,
    smoothing: float = SMOOTHING,
) -> None:
    """Draw all the figures that `source` allows, or `only` those named, into a folder.

    Earlier files of those figures are replaced or, if `source` has nothing for them, removed. Other files stay.
    """
    folder, parts = Path(folder), [source] if isinstance(source, Results | Retention) else list(source)
    results = combine(part for part in parts if isinstance(part, Results))
    trainings = [part for part in parts if isinstance(part, Retention)]
    names = list(NAMES if only is None else only)
    if unknown := set(names) - set(NAMES):
        raise AnchorLensError(f"There is no figure {unknown.pop()!r}; choose from {', '.join(NAMES)}.")
    for name in names:
        for file in (f"{name}.png", f"{name}.pdf", f"{name}.csv", *_FURTHER_FILES.get(name, ())):
            (folder / file).unlink(missing_ok=True)
        if name in set(results.curves.get("measure", ())):
            _write(CURVE_FIGURES[name](results), points_of(results, name), folder / name)
        elif name == "detection" and not results.detection.empty:
            _write(detection(results), results.detection, folder / name)
            write_csv(results.detection_coverage, folder / "detection_coverage.csv")
            write_csv(results.detection_checks, folder / "detection_checks.csv")
            for suffix, render in (("md", to_markdown), ("tex", to_latex)):
                (folder / f"detection.{suffix}").write_text(render(readable(results.detection)), encoding="utf-8")
        elif name == "transfer" and not results.transfer.empty:
            _write(transfer(results), results.transfer, folder / name)
        elif name == "retention" and trainings:
            _write(retention(trainings, smoothing=smoothing), concatenate(t.steps for t in trainings), folder / name)
            if not (scalars := concatenate(training.scalars for training in trainings)).empty:
                write_csv(scalars, folder / "retention_scalars.csv")


def _write(figure: Figure, table: pd.DataFrame, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(RC):
        figure.savefig(stem.with_suffix(".png"), dpi=200)
        figure.set_layout_engine("none")  # laying it out again would double the time
        figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    write_csv(table, stem.with_suffix(".csv"))
