"""`Results.save`: results that were computed in Python, as a folder that opens like a run's.

Each kind of result says what it has to store, as a `ToSave`, so nothing here knows of probes or detectors. Then:

1. The new stages are written beside those of any earlier save.
2. The manifest is switched to them. A save that is cut short before this leaves the earlier save whole.
3. What is derived from the stages is brought up to date, and the earlier save's stages are removed.
"""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.results.detector_copies import copy_detectors
from anchor_lens.results.frames import TABLES_FOLDER, Frames, joined, write_tables
from anchor_lens.results.manifest import (
    FIGURES_FOLDER,
    MARKERS,
    PATHWAYS,
    QUESTION_IDS,
    QUESTIONS,
    REPORT,
    Cell,
    Manifest,
    holds_run,
    read_manifest,
)
from anchor_lens.rules import RULES, Rules, as_methods, differing
from anchor_lens.store import locked
from anchor_lens.written import SharedFolder, publishing, unpublish

Write = Callable[[Path], None]
"""Writes some files into a folder."""

_FOLDER_NAMES = {PATHWAYS: "pathways", QUESTIONS: "questions"}


@dataclass(frozen=True)
class AnalysisToSave:
    model: str
    dataset: str
    rules: Rules
    recorded: Mapping[str, Any]
    """The manifest's `settings` and `analysis`."""
    write: Write
    shards: Callable[[], tuple[Sequence[str], Sequence[Write]]]
    """Gives the ids of the rows in their order, and a writer for each shard. It raises if the shards are gone."""


@dataclass(frozen=True)
class DetectorToSave:
    model: str
    dataset: str
    write: Write
    stage: str = "detector"


@dataclass(frozen=True)
class ToSave:
    """What one result has to store."""

    tables: Frames
    analyses: Sequence[AnalysisToSave] = ()
    detectors: Sequence[DetectorToSave] = ()
    run_manifest: Mapping[str, Any] | None = None
    """The manifest of the folder that the result was loaded from, if it was."""
    yields_its_answers: bool = False
    """Whether its `overview`, `answers` and `replies` give way to another result's, which says more of them."""


def save_results(parts: Sequence[ToSave], folder: Path, with_activations: bool) -> None:
    _earlier_save(folder)  # a folder that is refused is not even locked
    analyses = [analysis for part in parts for analysis in part.analyses]
    if len({(analysis.model, analysis.dataset) for analysis in analyses}) < len(analyses):
        raise AnchorLensError("Two analyses have the same model and dataset names; save each to a folder of its own.")
    detectors = [detector for part in parts for detector in part.detectors]
    if len({(detector.model, detector.dataset, detector.stage) for detector in detectors}) < len(detectors):
        raise AnchorLensError(
            "Two detectors have the same model and dataset names; give each result its own, by `named`."
        )
    manifest = _new_manifest(parts, analyses)
    tables = _tables(parts)
    if parts[0].run_manifest:
        _refuse_repeats(tables)

    with locked(folder, *MARKERS):
        earlier = _earlier_save(folder)
        if earlier is None:
            manifest.save(folder)  # so that a save that is cut short can be repeated
        else:
            manifest.saves = earlier.saves
            manifest.detectors = earlier.detectors
        manifest.saves += 1

        for analysis in analyses:
            cell = _cell(manifest, analysis.model, analysis.dataset)
            with publishing(_new_stage(folder, manifest, cell, PATHWAYS)) as draft:
                analysis.write(draft)
            if with_activations:
                _write_activations(analysis, folder, manifest, cell)
        for detector in detectors:
            cell = _cell(manifest, detector.model, detector.dataset)
            with publishing(_new_stage(folder, manifest, cell, detector.stage)) as draft:
                detector.write(draft)
        with publishing(manifest.saved_tables(folder)) as draft:
            write_tables(tables, draft)

        manifest.save(folder)

        with publishing(folder / TABLES_FOLDER) as draft:
            write_tables(tables, draft)
        copy_detectors(folder, manifest)
        _remove_outdated_report(folder)
        if earlier is not None:
            _remove_stages(folder, earlier)


def _write_activations(analysis: AnalysisToSave, folder: Path, manifest: Manifest, cell: Cell) -> None:
    try:
        ids, writers = analysis.shards()
    except AnchorLensError as error:
        warnings.warn(f"This result is saved without activations. {error}", AnchorLensWarning, stacklevel=4)
        return
    with publishing(_new_stage(folder, manifest, cell, QUESTIONS)) as draft:
        (draft / QUESTION_IDS).write_text(json.dumps(list(ids)))
    cell.shards = len(writers)
    for path, write in zip(cell.shard_folders(folder, cell.shards, manifest.saves), writers, strict=True):
        with publishing(path) as draft:
            write(draft)


def _remove_outdated_report(folder: Path) -> None:
    """The earlier save's report and figures would pass for this one's."""
    if not (folder / REPORT).exists():
        return
    for place in (folder, folder / FIGURES_FOLDER):
        SharedFolder(place, "report").remove_all_but(())
    message = f"The report and figures in {folder} showed the earlier results; draw them anew with al.write_report."
    warnings.warn(message, AnchorLensWarning, stacklevel=4)


def _remove_stages(folder: Path, earlier: Manifest) -> None:
    unpublish(earlier.saved_tables(folder))
    for cell in earlier.cells:
        for name in cell.stages.values():
            unpublish(cell.stage(folder, name))
        for shard in cell.shard_folders(folder, cell.shards, earlier.saves):
            unpublish(shard)


def _earlier_save(folder: Path) -> Manifest | None:
    if not holds_run(folder):
        return None
    manifest = read_manifest(folder)
    if not manifest.saved:
        raise AnchorLensError(f"{folder} holds a run, whose work would be lost; choose another folder.")
    if manifest.is_earlier_format:
        raise AnchorLensError(f"{folder} is from an earlier anchor-lens, and stays as it is; choose another folder.")
    return manifest


def _new_manifest(parts: Sequence[ToSave], analyses: Sequence[AnalysisToSave]) -> Manifest:
    versions: list[Rules] = [part.run_manifest["rules"] for part in parts if part.run_manifest]
    versions += [analysis.rules for analysis in analyses]
    for other in versions[1:]:
        if other != versions[0]:
            raise AnchorLensError(
                f"One of these results differs in its {differing(as_methods(versions[0]), as_methods(other))}; "
                "save each to a folder of its own, and combine them with al.write_report."
            )
    recorded = parts[0].run_manifest or (analyses[0].recorded if analyses else {})
    return Manifest(
        rules=dict(versions[0] if versions else RULES),
        saved=True,
        settings=recorded.get("settings", {}),
        analysis=recorded.get("analysis", {}),
    )


def _refuse_repeats(tables: Frames) -> None:
    """A script that adds to a saved result may well be run twice, and its rows would then count twice."""
    for name, column in (("conditions", "experiment"), ("detection", "method")):
        table = tables[name]
        repeated = table[table.duplicated(["model", "dataset", column])] if len(table) else table
        if len(repeated):
            row = repeated.iloc[0]
            raise AnchorLensError(
                f"These results already hold {row[column]} for {row['model']} on {row['dataset']}; "
                "to replace it, save the analysis anew with all that it should have."
            )


def _cell(manifest: Manifest, model: str, dataset: str) -> Cell:
    cell = manifest.cell(model, dataset)
    if cell is None:
        cell = Cell.of(model, dataset)
        manifest.cells.append(cell)
    return cell


def _new_stage(folder: Path, manifest: Manifest, cell: Cell, name: str) -> Path:
    cell.stages[name] = f"{_FOLDER_NAMES.get(name, name)}-{manifest.saves}"
    return cell.stage(folder, cell.stages[name])


def _tables(parts: Sequence[ToSave]) -> dict[str, pd.DataFrame]:
    described = {
        (row["model"], row["dataset"])
        for part in parts
        if not part.yields_its_answers
        for row in part.tables["overview"].to_dict("records")
    }
    kept = []
    for part in parts:
        tables = dict(part.tables)
        if part.yields_its_answers and len(tables["overview"]):
            for name in ("overview", "answers", "replies"):
                if tables[name].empty:
                    continue
                is_described = tables[name].set_index(["model", "dataset"]).index.isin(described)
                tables[name] = tables[name][~is_described]
        kept.append(tables)
    tables = joined(kept)
    return tables | {"exclusions": tables["exclusions"].drop_duplicates(ignore_index=True)}
