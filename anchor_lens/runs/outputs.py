"""What is built from a run's stages for people to use: its tables, detectors, figures and report."""

from pathlib import Path

from anchor_lens.figures.files import redraw
from anchor_lens.report.page import write_page
from anchor_lens.results.detector_copies import copy_detectors
from anchor_lens.results.manifest import FIGURES_FOLDER, Manifest
from anchor_lens.runs.calls import repetition
from anchor_lens.runs.folder import write_run_tables


def write_outputs(folder: Path, manifest: Manifest) -> None:
    results = write_run_tables(folder, manifest)
    copy_detectors(folder, manifest)
    figures = redraw(results, folder / FIGURES_FOLDER)
    name = folder.resolve().name
    repetitions = {name: repetition(manifest, name)}
    write_page(folder, figures, results, manifests={name: manifest.model_dump()}, repetitions=repetitions)
