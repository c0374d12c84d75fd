"""Reading and writing a run's tables."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.results.tables import TABLES, Results, tables_of
from anchor_lens.runs.manifest import read_manifest
from anchor_lens.runs.store import damage

TABLES_FOLDER = "tables"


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
    if not tables.is_dir():
        raise AnchorLensError(f"The run in {folder} has no results yet; repeat its command to finish it.")
    if broken := damage(tables):
        raise AnchorLensError(f"{tables / broken} is damaged; repeat the run's command to write it again.")
    run = Run(**tables_of(read_results(tables)), folder=folder, manifest=manifest.model_dump())
    finished = set(zip(run.overview["model"], run.overview["dataset"], strict=True))
    for cell in manifest.cells:
        if (cell.model, cell.dataset) not in finished:
            message = f"{cell.model} on {cell.dataset} is unfinished, and missing from these tables."
            warnings.warn(message, AnchorLensWarning, stacklevel=2)
    return run


def write_results(results: Results, folder: Path) -> None:
    for name, table in tables_of(results).items():
        if not table.empty:
            table.to_parquet(folder / f"{name}.parquet", index=False)


def read_results(folder: Path) -> Results:
    paths = {name: folder / f"{name}.parquet" for name in TABLES}
    return Results(**{name: pd.read_parquet(path) for name, path in paths.items() if path.exists()})
