"""A folder's `detectors/`, which holds a copy of each detector under a name that stays the same."""

import json
import shutil
from pathlib import Path

from anchor_lens.results.manifest import Manifest
from anchor_lens.written import published_names, publishing, unpublish

DETECTORS_FOLDER = "detectors"
DESCRIPTION = "detector.json"
ARRAYS = "detector.safetensors"
TOKEN_CHOICES = "token_choices"
"""The key of a description that only a `TokenDetector` has."""


def scores_tokens(folder: Path) -> bool:
    """Whether a stored detector is a `TokenDetector`. A damaged description is reported when it is loaded."""
    return json.dumps(TOKEN_CHOICES).encode() + b":" in (folder / DESCRIPTION).read_bytes()


def copy_detectors(folder: Path, manifest: Manifest) -> None:
    """Copy the detector of each stage that the tables are built from. Any other detector stays only in its stage."""
    models = {}
    stages = {}
    for cell in manifest.cells:
        for name in cell.stages.values():
            stage = cell.stage(folder, name)
            if DESCRIPTION in published_names(stage):
                copy_name = f"{cell.folder}-tokens" if scores_tokens(stage) else cell.folder
                stages[copy_name] = stage
                record = manifest.models.get(cell.model)
                models[copy_name] = (record and record.folder) or cell.model
    for name in manifest.detectors.keys() - models.keys():
        unpublish(folder / DETECTORS_FOLDER / name)
    manifest.detectors = models
    manifest.save(folder)
    for name, stage in stages.items():
        with publishing(folder / DETECTORS_FOLDER / name) as draft:
            for file in (DESCRIPTION, ARRAYS):
                shutil.copyfile(stage / file, draft / file)
