"""Reading and writing a run's tables."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anchor_lens.errors import AnchorLensWarning
from anchor_lens.results.parquet import TABLES_FOLDER, read_tables, require_tables, write_tables
from anchor_lens.results.tables import TABLES, Results, tables_of
from anchor_lens.runs.manifest import read_manifest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Run(Results):
    """The tables of every model and dataset in a run's folder."""

    folder: Path
    manifest: dict[str, Any]
    """The contents of `run.json`: settings, model revisions and library versions."""


def load_run(folder: str | Path) -> Run:
    """Read a folder that `anchor-lens run` wrote. No model is needed."""
    folder = Path(folder)
    manifest, tables = read_manifest(folder), folder / TABLES_FOLDER
    require_tables(tables)
    run = Run(**tables_of(read_results(tables)), folder=folder, manifest=manifest.model_dump())
    finished = set(zip(run.overview["model"], run.overview["dataset"], strict=True))
    for cell in manifest.cells:
        if (cell.model, cell.dataset) not in finished:
            message = f"{cell.model} on {cell.dataset} is unfinished, and missing from these tables."
            warnings.warn(message, AnchorLensWarning, stacklevel=2)
    return run


def write_results(results: Results, folder: Path) -> None:
    write_tables(tables_of(results), folder)


def read_results(folder: Path) -> Results:
    return Results(**read_tables(TABLES, folder))
