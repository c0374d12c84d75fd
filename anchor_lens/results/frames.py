"""Tables as plain data frames: joining and labelling them, and keeping them as a folder of Parquet files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from anchor_lens.errors import AnchorLensError
from anchor_lens.written import damage, is_published, published_names

Frames = Mapping[str, pd.DataFrame]
"""Tables by name."""

TABLES_FOLDER = "tables"


def concatenate(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if not frame.empty]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def joined(parts: Iterable[Frames]) -> dict[str, pd.DataFrame]:
    """Concatenate the tables that have the same name."""
    parts = list(parts)
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: concatenate(part[name] for part in parts if name in part) for name in names}


def labelled(frame: pd.DataFrame, model: str, dataset: str) -> pd.DataFrame:
    """Return the frame with the two columns that open every table."""
    return frame.assign(model=model, dataset=dataset)[["model", "dataset", *frame.columns]]


def write_tables(tables: Frames, folder: Path) -> None:
    for name, table in tables.items():
        if not table.empty:
            table.to_parquet(folder / f"{name}.parquet", index=False)


def read_tables(names: Iterable[str], folder: Path) -> dict[str, pd.DataFrame]:
    """Only the tables that we wrote are read. A user's file of such a name is none of our results."""
    written = published_names(folder)
    return {name: pd.read_parquet(folder / f"{name}.parquet") for name in names if f"{name}.parquet" in written}


def require_tables(folder: Path) -> None:
    if not is_published(folder):
        raise AnchorLensError(f"The run in {folder.parent} has no results yet; repeat its command to finish it.")
    broken = damage(folder)
    if broken:
        raise AnchorLensError(f"{folder / broken} is damaged; repeat the run's command to write it again.")
