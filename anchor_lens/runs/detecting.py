"""A run's detection stage: each dataset's comparison and detector, and then the transfer between datasets."""

import shutil
from collections.abc import Callable
from typing import Any

from safetensors.numpy import load_file

from anchor_lens.analyses.detecting.detector import Detector
from anchor_lens.analyses.detecting.experiment import Provenance, detect
from anchor_lens.analyses.detecting.storage import DESCRIPTION, DETECTORS_FOLDER
from anchor_lens.analyses.detecting.transfer import transfer
from anchor_lens.errors import UndefinedError
from anchor_lens.fingerprints import content_hash
from anchor_lens.results.settings import DetectionSettings
from anchor_lens.results.tables import Results, noted
from anchor_lens.runs.layout import Layout
from anchor_lens.runs.manifest import Cell
from anchor_lens.runs.results import read_results, write_results
from anchor_lens.runs.workers import Workers
from anchor_lens.store import is_done, publishing, write_arrays

NAME = "detection"


def run_detection(layout: Layout, workers: Workers, cell: Cell) -> None:
    """The costly methods are kept one by one, and once asked for they stay in the table."""
    job, model = layout.job, layout.manifest.models[cell.model]
    wanted = DetectionSettings([*job.detection.costly, *cell.costly_detectors])
    cell.costly_detectors = list(wanted.costly)
    cell.experiments[NAME] = f"{NAME}-{content_hash(wanted.costly)[:8]}"
    layout.manifest.save(layout.folder)
    if is_done(target := layout.analysis(cell, cell.experiments[NAME])):
        return

    def on_model(method: str, task: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if not is_done(kept := layout.analysis(cell, method)):
            for _, arrays in workers.map(task, {method: arguments}):
                with publishing(kept) as draft:
                    write_arrays({str(n): array for n, array in enumerate(arrays)}, draft / "scores.safetensors")
        return tuple(array for _, array in sorted(load_file(kept / "scores.safetensors").items()))

    commit = None if model.revision.startswith("sha256:") else model.revision
    provenance = Provenance(job.recipe.prompt, job.recipe.extractors(), commit, model.dtype)
    try:
        results, detector = detect(layout.cases(cell), provenance, job.probes, wanted, on_model)
    except UndefinedError as error:
        results, detector = noted([f"There are no detectors. {error}"], cell.model, cell.dataset), None
    with publishing(target) as draft:
        write_results(results, draft)
        if detector:
            detector._write(draft)


def publish_detectors(layout: Layout) -> list[Results]:
    """Put the present detectors where `score` finds them, remove outdated ones, and test each on the others' data."""
    found = []
    for cell in layout.manifest.cells:
        stage = layout.analysis(cell, cell.experiments.get(NAME, NAME))
        shown = layout.folder / DETECTORS_FOLDER / cell.folder
        if is_done(stage) and (stage / DESCRIPTION).exists():
            found.append((cell, stage, detector := Detector.load(stage)))
            with publishing(shown) as draft:
                detector._write(draft)
        else:
            shutil.rmtree(shown, ignore_errors=True)

    columns = []
    for cell, stage, _ in found:
        others = [(other, detector) for other, _, detector in found if other.model == cell.model and other != cell]
        if not others:
            continue
        path = layout.analysis(cell, f"transfer-{content_hash([other.dataset for other, _ in others])[:8]}")
        if not is_done(path):
            sources = {other.dataset: (detector, layout.cases(other)) for other, detector in others}
            with publishing(path) as draft:
                write_results(transfer(layout.cases(cell), read_results(stage).detection, sources), draft)
        columns.append(read_results(path))
    return columns
