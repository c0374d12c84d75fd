"""Named tables as a folder of Parquet files. An empty table has no file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.store import damage, recover

TABLES_FOLDER = "tables"


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    for name, table in tables.items():
        if not table.empty:
            table.to_parquet(folder / f"{name}.parquet", index=False)


def read_tables(names: Iterable[str], folder: Path) -> dict[str, pd.DataFrame]:
    paths = {name: folder / f"{name}.parquet" for name in names}
    return {name: pd.read_parquet(path) for name, path in paths.items() if path.exists()}


def require_tables(folder: Path) -> None:
    recover(folder)
    if not folder.is_dir():
        raise AnchorLensError(f"The run in {folder.parent} has no results yet; repeat its command to finish it.")
    if broken := damage(folder):
        raise AnchorLensError(f"{folder / broken} is damaged; repeat the run's command to write it again.")
