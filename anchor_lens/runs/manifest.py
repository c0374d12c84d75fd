"""`run.json`: what a folder holds, and with which settings it was made."""

import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from anchor_lens.errors import AnchorLensWarning
from anchor_lens.store import not_ours, read_versioned, replace_file

FORMAT_VERSION = 1
MANIFEST = "run.json"
_LIBRARIES = ("anchor-lens", "torch", "transformers", "transformer-lens", "numpy", "scipy", "pandas")


class ModelRecord(BaseModel):
    revision: str
    """The hub commit, or a digest of a folder's files."""
    dtype: str
    device: str
    layers: list[int]
    """The layers probed."""
    engine: str
    engine_error: float
    notes: list[str]


class DatasetRecord(BaseModel):
    fingerprint: str
    questions: int
    dropped: dict[str, int]
    notes: list[str]


class Cell(BaseModel):
    """One model on one dataset."""

    model: str
    dataset: str
    folder: str
    shards: int
    experiments: dict[str, str] = {}
    """The folder name of each further experiment or hook that was asked for."""
    costly_detectors: list[str] = []


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    """What every shard was measured with. A command with other settings is refused."""
    analysis: dict[str, Any] = {}
    """What the tables were last computed with. Changing these regrades and refits."""
    libraries: list[dict[str, str]] = []
    """Each set of versions that has written to the folder, oldest first."""
    models: dict[str, ModelRecord] = {}
    datasets: dict[str, DatasetRecord] = {}
    cells: list[Cell] = []

    def save(self, folder: Path) -> None:
        present = {name: version(name) for name in _LIBRARIES}
        if present not in self.libraries:
            if self.libraries:
                message = f"{folder} was begun with other library versions, and what they computed is reused."
                warnings.warn(message, AnchorLensWarning, stacklevel=2)
            self.libraries.append(present)
        replace_file(folder / MANIFEST, self.model_dump_json(indent=2).encode())


def read_manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate(read_versioned(folder / MANIFEST, FORMAT_VERSION, "run"))
    except ValidationError:
        raise not_ours(folder / MANIFEST) from None
