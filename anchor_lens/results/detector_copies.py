"""A folder's `detectors/`, which holds a copy of each detector under a name that stays the same."""

import shutil
from pathlib import Path

from anchor_lens.results.manifest import Manifest
from anchor_lens.written import published_names, publishing, unpublish

DETECTORS_FOLDER = "detectors"
DESCRIPTION = "detector.json"
ARRAYS = "detector.safetensors"


def copy_detectors(folder: Path, manifest: Manifest) -> None:
    """Copy the detector of each stage that the tables are built from. Any other detector stays only in its stage."""
    models = {}
    stages = {}
    for cell in manifest.cells:
        for name in cell.stages.values():
            if DESCRIPTION in published_names(cell.stage(folder, name)):
                stages[cell.folder] = cell.stage(folder, name)
                record = manifest.models.get(cell.model)
                models[cell.folder] = (record and record.folder) or cell.model
    for name in manifest.detectors.keys() - models.keys():
        unpublish(folder / DETECTORS_FOLDER / name)
    manifest.detectors = models
    manifest.save(folder)
    for name, stage in stages.items():
        with publishing(folder / DETECTORS_FOLDER / name) as draft:
            for file in (DESCRIPTION, ARRAYS):
                shutil.copyfile(stage / file, draft / file)
