"""From a pathway analysis that is stored as a stage, back to a live `PathwayResult`."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import safe_open

from anchor_lens.core.analysis import analyse
from anchor_lens.core.arrays import StoredArray
from anchor_lens.core.cohort import Cohort
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.shards import Measured
from anchor_lens.core.storage import PROBES_FILE, SETTINGS_FILE
from anchor_lens.data.grading import Grade
from anchor_lens.data.prompts import as_record
from anchor_lens.display import number_ranges
from anchor_lens.errors import AnchorLensError
from anchor_lens.fingerprints import content_hash
from anchor_lens.hooks.sites import Layers, layer_choice
from anchor_lens.model.signature import Signature
from anchor_lens.probes.by_layer import Probes
from anchor_lens.probes.crossfit import cross_fit
from anchor_lens.probes.probe import KINDS, UNSAID, Probe, ProbeSettings
from anchor_lens.results.frames import read_tables
from anchor_lens.results.manifest import PATHWAYS, QUESTION_IDS, QUESTIONS, WORK, Cell, Manifest
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import read_results, tables_of
from anchor_lens.runs.work import answers_in, read_shards
from anchor_lens.written import damage, published_names


def pathways_stage(folder: Path, cell: Cell, manifest: Manifest) -> Path:
    if manifest.is_earlier_format:
        return folder / WORK / cell.folder / f"analysis-{content_hash(manifest.analysis)[:8]}" / "pathways"
    return cell.stage(folder, cell.stages.get(PATHWAYS, "pathways"))


def has_probes(stage: Path) -> bool:
    return PROBES_FILE in published_names(stage) and not damage(stage)


def question_ids(stage: Path) -> list[str]:
    """The ids of a sample of questions, in the dataset's order. Its shards lie in the order in which it grew."""
    broken = damage(stage)
    if broken:
        raise AnchorLensError(f"{stage / broken} is damaged or missing; repeat the run's command to write it again.")
    return list(json.loads((stage / QUESTION_IDS).read_bytes()))


def read_pathways(folder: Path, cell: Cell, manifest: Manifest, probing: ProbeSettings | None = None) -> PathwayResult:
    """Open a cell's present analysis. A classifier that is not linear was not stored, and `probing` fits it again."""
    stage = pathways_stage(folder, cell, manifest)
    with safe_open(stage / PROBES_FILE, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in set(file.keys()) - {"features"}}
    about = _about(stage, cell, manifest)
    answers = answers_in(stage, cell, manifest)
    layers = tuple(arrays["layers"].tolist())
    settings = MeasureSettings.from_json(about["measure"])
    cohort = Cohort(answers, layers, arrays["clean"], arrays["knocked_out"], settings.seed)
    folds = arrays["folds"]
    features = None if "weights" in arrays else StoredArray(stage / PROBES_FILE, "features").__getitem__

    fitted = {}
    for index, layer in enumerate(layers):
        if features is None:
            terms = np.column_stack([arrays["weights"][:, index], arrays["intercepts"][:, index]])
            fitted[layer] = list(map(Probe, terms))
        elif probing:
            fit = cross_fit(features(index), cohort.correct[:, None], folds, probing)
            fitted[layer] = [of_fold[0] for of_fold in fit.probes]
            if not np.allclose(fit.logits(features(index))[:, 0], cohort.clean[:, index], atol=1e-3):
                raise AnchorLensError(f"Fitted again, {probing.name} gives other scores than before; give it a seed.")

    rows = {answer.id: row for row, answer in enumerate(answers)}
    kind = about["probes"].get("probe", UNSAID["probe"])
    if probing is None and kind in KINDS:
        probing = _changed_probes(about["probes"], {})
    signature = Signature.of_answers(answers, arrays["reference"], settings.site, settings.at, layers)
    return PathwayResult(
        **tables_of(read_results(stage)),
        probes=Probes(layers, kind.partition("@")[0], fitted, rows, folds, about["n_layers"], signature),
        settings=settings,
        _cohort=cohort,
        _later_layer=int(arrays["later_layer"][0]),
        _probe_record=about["probes"],
        _probing=probing,
        _rules=manifest.rules,
        _measured=partial(_stored_activations, folder, cell.model_copy(deep=True), manifest, settings, layers),
        _features=features,
    )


def _about(stage: Path, cell: Cell, manifest: Manifest) -> dict[str, Any]:
    """Read a stage's settings. A stage that is missing, damaged or of format 1 takes those of its run."""
    if SETTINGS_FILE in published_names(stage) and not damage(stage):
        return dict(json.loads((stage / SETTINGS_FILE).read_bytes()))
    if manifest.saved:
        raise AnchorLensError(f"The saved analysis in {stage} is damaged, so only its tables open; save it again.")
    names = [field.name for field in fields(ProbeSettings)]
    probes = {name: value for name, value in manifest.analysis.items() if name in names}
    model = manifest.models[cell.model]
    has_all_layers = manifest.settings["layers"] is None
    stored = manifest.settings | {"layers": None if has_all_layers else model.layers}
    measure = replace(MeasureSettings.from_json(stored), refusal_choice=cell.refusal_choice)
    depth = model.n_layers or (len(model.layers) if has_all_layers else None)
    return {"measure": as_record(measure), "probes": probes, "n_layers": depth}


def reopen(
    folder: Path, cell: Cell, manifest: Manifest, answers: pd.DataFrame, changes: dict[str, Any], layers: Layers
) -> PathwayResult:
    """Return the stored analysis. With other probes or layers, analyse the stored shards, graded as in `answers`."""
    stage = pathways_stage(folder, cell, manifest)
    is_stored = layers is None and has_probes(stage)
    if is_stored and not changes:
        return read_pathways(folder, cell, manifest)
    about = _about(stage, cell, manifest)
    kind = about["probes"].get("probe", UNSAID["probe"])
    if "probe" not in changes and kind not in KINDS:
        raise AnchorLensError(f"This run's classifier, {kind.partition('@')[0]}, is not stored; give it as probe=...")
    probing = _changed_probes(about["probes"], changes)
    if is_stored and probing.record() == about["probes"]:
        return read_pathways(folder, cell, manifest, probing)

    settings = MeasureSettings.from_json(about["measure"])
    held = _stored_layers(stage, cell, manifest)
    measured = _stored_activations(folder, cell, manifest, settings, held, answers)
    wanted = layer_choice(layers)
    if wanted is not None:
        if set(wanted) - set(held):
            raise AnchorLensError(f"Choose among the layers that this run stored: {number_ranges(held)}.")
        shards = [shard.at_layers([held.index(layer) for layer in wanted]) for shard in measured.shards]
        measured = Measured(shards, wanted, replace(settings, layers=wanted), ids=measured.ids)
    return analyse(measured, probing, about["n_layers"], manifest.rules)


def _stored_layers(stage: Path, cell: Cell, manifest: Manifest) -> tuple[int, ...]:
    if cell.model in manifest.models:
        return tuple(manifest.models[cell.model].layers)
    with safe_open(stage / PROBES_FILE, "numpy") as file:
        return tuple(file.get_tensor("layers").tolist())


def _stored_activations(
    folder: Path,
    cell: Cell,
    manifest: Manifest,
    settings: MeasureSettings,
    layers: tuple[int, ...],
    answers: pd.DataFrame | None = None,
) -> Measured:
    """Open a cell's shards, with the grades in the table `answers`, which is by default that of the cell's analysis.

    The shards are not graded again, since the run's grader may be a user's function that is not at hand.
    """
    shards = read_shards(folder, cell, manifest)
    if answers is None:
        answers = read_tables(["answers"], pathways_stage(folder, cell, manifest))["answers"]
    of_cell = answers[(answers["model"] == cell.model) & (answers["dataset"] == cell.dataset)]
    grades = dict(zip(of_cell["id"], map(Grade, of_cell["grade"]), strict=True))
    grader = manifest.analysis.get("grader", "").partition("@")[0] or None
    for index, shard in enumerate(shards):
        rows = tuple(
            replace(
                answer,
                grade=grades.get(answer.id, answer.grade),
                _methods=answer._methods and replace(answer._methods, grader=grader),
            )
            for answer in shard.answers
        )
        shards[index] = replace(shard, answers=replace(shard.answers, rows=rows))
    ids = question_ids(cell.stage(folder, cell.stages[QUESTIONS])) if QUESTIONS in cell.stages else None
    return Measured(shards, layers, settings, ids=ids)


def _changed_probes(record: Mapping[str, Any], changes: Mapping[str, Any]) -> ProbeSettings:
    """Apply changes to a run's probe settings. Another kind of probe is balanced only if that is its default too."""
    stored = {**UNSAID, **record}
    by_default = ProbeSettings(**{**stored, "balance": None, **changes})
    is_same_kind = by_default.record().get("probe", UNSAID["probe"]) == stored["probe"]
    if "balance" in changes or (stored["balance"] and not is_same_kind):
        return by_default
    return replace(by_default, balance=stored["balance"])
