"""Detection as a run's experiments: the comparison of the cheap detectors, one more for each costly rival,
and the detector of wrong parts.

A rival stands alone so that it is stored when it finishes, and so that adding another does not repeat it.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from anchor_lens.core.experiment import check_subject
from anchor_lens.core.result import PathwayResult
from anchor_lens.detection.contest import (
    FROM_SAMPLES,
    DetectionResult,
    compare_detectors,
    contest,
    measure_for_detection,
    transfer,
)
from anchor_lens.detection.detector import Detector
from anchor_lens.detection.token_contest import token_detection
from anchor_lens.model.lens import Lens
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.detector_copies import DESCRIPTION
from anchor_lens.results.settings import DetectionSettings, MeasureSettings
from anchor_lens.results.tables import Results, read_results, tables_of
from anchor_lens.results.tasks import ExperimentTask

_CHECKS_OF = {"reweighting": ("alpha_q", "alpha_a")}


def _cheap_detectors(lens: Lens, result: PathwayResult) -> DetectionResult:
    check_subject("detection", lens, result)
    settings, probes = result._for_measuring_again()
    measured = measure_for_detection(lens, result.examples, settings)
    return contest(lens, measured, probes, DetectionSettings())


def _costly_rivals(methods: Sequence[str], lens: Lens, result: PathwayResult) -> Results:
    """Only the rows that these methods add. They are paired with the plain probe of the first split."""
    check_subject("detection", lens, result)
    settings, probes = result._for_measuring_again()
    measured = measure_for_detection(lens, result.examples, settings)
    tables = compare_detectors(lens, measured, probes, DetectionSettings(methods, splits=1))
    by_method = {name: getattr(tables, name) for name in ("detection", "detection_scores", "detection_coverage")}
    checks = [check for method in methods for check in _CHECKS_OF.get(method, ())]
    return Results(
        **{name: table[table["method"].isin(methods)] for name, table in by_method.items() if len(table)},
        detection_checks=tables.detection_checks[tables.detection_checks["check"].isin(checks)],
        notes=tables.notes[[note.startswith(tuple(methods)) for note in tables.notes.get("note", ())]],
    )


def _read(stage: Path) -> DetectionResult:
    detectors = [Detector.load(stage)] if (stage / DESCRIPTION).exists() else []
    tables = tables_of(read_results(stage))
    return DetectionResult(**tables, detectors={detector.dataset: detector for detector in detectors})


def _check(measure: MeasureSettings, probes: ProbeSettings) -> None:
    probes.check_for_detection(measure.at, measure.keys)


DETECTION = ExperimentTask("detection", _cheap_detectors, check=_check, transfer=transfer, read=_read)


def _token_detection(lens: Lens, result: PathwayResult) -> Results:
    _, probes = result._for_measuring_again()
    return token_detection(lens, result, folds=probes.folds, probe_c=probes.probe_c, seed=result.settings.seed)


TOKEN_DETECTION = ExperimentTask("token_detection", _token_detection)


def with_rivals(costly: Sequence[str]) -> list[ExperimentTask]:
    """The experiments that measure these costly detectors. The two that share their samples come together."""
    groups = dict.fromkeys(FROM_SAMPLES if method in FROM_SAMPLES else (method,) for method in costly)
    rivals = [
        ExperimentTask(" and ".join(methods), partial(_costly_rivals, methods), extends=DETECTION.name)
        for methods in groups
    ]
    return [DETECTION, *rivals]
