"""Every figure that some results allow, as PNG, PDF and the table behind it."""

from pathlib import Path

import matplotlib
import pandas as pd

from anchor_lens import figures
from anchor_lens.figures.panels import points_of
from anchor_lens.figures.style import RC
from anchor_lens.results.tables import Results

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def save_figures(results: Results, folder: Path) -> None:
    """Replace our own files in `folder`, removing any that these results outdate. Other files stay."""
    drawn = set(results.curves.get("measure", ()))
    for measure in figures.__all__:
        png, pdf, csv = (folder / f"{measure}.{suffix}" for suffix in ("png", "pdf", "csv"))
        for outdated in (png, pdf, csv):
            outdated.unlink(missing_ok=True)
        if measure not in drawn:
            continue
        folder.mkdir(parents=True, exist_ok=True)
        figure = getattr(figures, measure)(results)
        with matplotlib.rc_context(RC):
            figure.savefig(png, dpi=200)
            figure.set_layout_engine("none")  # laying it out again would double the time
            figure.savefig(pdf, metadata={"CreationDate": None})
        write_csv(points_of(results, measure), csv)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""
    safe = table.map(lambda cell: f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell)
    safe.to_csv(path, index=False, float_format="%.6g")
