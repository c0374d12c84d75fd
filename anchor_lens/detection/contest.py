"""The comparison of detectors, from answers to tables and a detector to keep, and its transfer between datasets."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anchor_lens.core.description import describe_answers
from anchor_lens.core.experiment import check_subject
from anchor_lens.core.layer_probes import surface_features
from anchor_lens.core.measuring import Measuring
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.scheduling import measure_answers
from anchor_lens.core.shards import Measured, require_enough, usable
from anchor_lens.core.steps import transfers
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers, as_answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.methods import Methods
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.detection import rivals
from anchor_lens.detection.combined import evidence_of, token_baselines
from anchor_lens.detection.detector import Detector
from anchor_lens.detection.held_out import score_split, tabulate, train_on_all
from anchor_lens.detection.origin import Origin, prompt_of
from anchor_lens.detection.reweighting import MAX_EPOCHS, reweight, starting_points
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.hooks.sites import Layers, layers_of
from anchor_lens.model.generation import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.model.workers import Workers
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.progress import track
from anchor_lens.results.frames import labelled, write_tables
from anchor_lens.results.saving import ToSave
from anchor_lens.results.settings import DetectionSettings, MeasureSettings
from anchor_lens.results.tables import Results, combine, noted, tables_of
from anchor_lens.rules import RULES
from anchor_lens.stats.bootstrap import Bootstrap
from anchor_lens.thresholds import MIN_GROUP


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DetectionResult(Results):
    """The tables that compare detectors of wrong answers, with ours ready for use. Printing it gives the findings."""

    detectors: Mapping[str, Detector]
    """By dataset, the combined detector fitted on all its answers."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `detection_scores`, which has each example's held-out scores."""
        return self.detection_scores.copy()

    def _renamed(self, names: Mapping[str, str]) -> "DetectionResult":
        detectors = {names[dataset]: each._as_fitted_on(names[dataset]) for dataset, each in self.detectors.items()}
        return replace(super()._renamed(names), detectors=detectors)

    def _to_save(self) -> ToSave:
        detectors = [detector._to_save() for detector in self.detectors.values()]
        return ToSave(tables_of(self), detectors=detectors, yields_its_answers=True)

    def _write(self, folder: Path) -> None:
        """A stage holds one dataset, and so at most one detector."""
        tables: Results = self
        for detector in self.detectors.values():
            try:
                detector._write(folder)
            except UndefinedError as error:
                note = noted([f"There is no detector to keep. {error}"], detector.model, detector.dataset)
                tables = combine([self, note])
        write_tables(tables_of(tables), folder)


def detection(
    lens: Lens,
    answers: Iterable[Answer] | Sequence[Answers] | PathwayResult,
    *,
    prompt: Prompt | str | None = None,
    extractors: Extractors | None = None,
    costly: Sequence[str] | str = (),
    splits: int = DetectionSettings.splits,
    site: str = MeasureSettings.site,
    at: str = "exact_answer",
    keys: str = "exact_question",
    mode: str = MeasureSettings.mode,
    layers: Layers | slice | str = None,
    probe: Any = ProbeSettings.probe,
    balance: bool | None = None,
    folds: int = ProbeSettings.folds,
    probe_c: float = ProbeSettings.probe_c,
    seed: int = MeasureSettings.seed,
) -> DetectionResult:
    """Compare detectors of wrong answers on held-out folds, and fit ours for use on new questions.

    Args:
        lens: The model.
        answers: One dataset's graded answers, or a list of several datasets', which adds the transfer between them.
            As every experiment does, it also takes the result of `pathways`, whose settings then hold.
        prompt: The prompt that they were given with. Only answers saved by version 0.2.0 do not know it.
        extractors: What found the spans of such answers, if not the rules.
        costly: Rivals that run the model again: `all`, or any of `reweighting`, `p_true`, `agreement`,
            `semantic_entropy` and `eigenscore`.
        splits: How many times the folds are drawn anew.
        site: Where in a layer the probes read.
        at: The span at whose last token they read.
        keys: The span to which attention is cut.
        mode: `zero` cuts after the softmax, and `mask` before it. `auto` chooses by the span, as in `pathways`.
        layers: The layers to probe; by default all.
        probe: The kind of every probe on activations, as in `pathways`. Only a linear one's detector can be saved.
        balance: Whether both classes count equally in those probes' fits; by default as in `pathways`. The
            detectors' probabilities are calibrated either way.
        folds: Into how many parts the answers are split, at least 4.
        probe_c: The inverse strength of the `logistic` probe's L2 penalty.
        seed: Seeds the folds, controls and intervals.

    Returns:
        The comparison's tables, and in `detectors` a detector for each dataset.
    """
    settings = MeasureSettings(
        site=site, at=at, keys=keys, mode=mode, layers=layers_of(layers, lens.n_layers), refusal_prompt=None, seed=seed
    )
    probes = ProbeSettings(probe=probe, balance=balance, folds=folds, probe_c=probe_c)
    wanted = DetectionSettings(costly, splits)
    if isinstance(answers, PathwayResult):
        if (settings, probes) != (MeasureSettings(refusal_prompt=None), ProbeSettings()):
            raise AnchorLensError("A pathway analysis brings its own settings; for others, pass its `examples`.")
        check_subject("detection", lens, answers)
        settings, probes = answers._for_measuring_again()
        sets = [answers.examples]
    else:
        sets = _datasets(answers, lens.name)
    probes = replace(probes, device=str(lens.device))
    probes.check_for_detection(settings.at, settings.keys)
    sets = [_with_methods(part, prompt, extractors) for part in sets]
    for part in sets:
        refuse_another_prompt(Encoder(lens.tokenizer, prompt_of(part)), part)
        kept = usable(part, settings)
        require_enough(kept)
        groups = related_groups([answer.question for answer in kept])
        assign_folds(groups, probes.folds, settings.seed)  # too many folds fail now

    parts = []
    fitted = {}
    for part in sets:
        measured = measure_for_detection(lens, part, settings)
        if not isinstance(answers, PathwayResult):  # which has described its answers itself
            parts.append(describe_answers(measured.given, None, measured.answers))
        fitted[part.dataset] = (measured, contest(lens, measured, probes, wanted))
        parts.append(fitted[part.dataset][1])
    if len(fitted) > 1:
        parts += [column for _, column in transfers(Workers(lens), transfer, fitted, wanted=fitted)]
    detectors = {name: contested.detectors[name] for name, (_, contested) in fitted.items()}
    result = DetectionResult(**tables_of(combine(parts)), detectors=detectors)
    given_before = {note for part in sets for note in part.notes}
    for note in result.notes.get("note", ()):
        if note not in given_before:
            warnings.warn(note, AnchorLensWarning, stacklevel=2)
    return result


def _datasets(answers: Iterable[Any], model: str) -> list[Answers]:
    given = answers if isinstance(answers, Answers) else list(answers)
    several = bool(given) and all(isinstance(item, Answers) for item in given)
    parts: Sequence[Any] = given if several else [given]
    sets = [as_answers(part, model) for part in parts]
    if len({part.dataset for part in sets}) < len(sets):
        raise AnchorLensError("Two sets of answers have the same dataset name; give load_questions a name for each.")
    return sets


def _with_methods(answers: Answers, prompt: Prompt | str | None, extractors: Extractors | None) -> Answers:
    """The answers, with what the caller says of their making in place of what they record."""
    said: dict[str, Any] = {}
    if prompt is not None:
        said["prompt"] = resolve_prompt(prompt)
    if extractors is not None:
        said["extractors"] = extractors._names()
    rows = (replace(answer, _methods=replace(answer._methods or Methods.under(RULES), **said)) for answer in answers)
    return replace(answers, rows=tuple(rows))


def measure_for_detection(lens: Lens, answers: Answers, settings: MeasureSettings) -> Measured:
    return measure_answers(lens, Measuring.with_knockout(settings), answers)


FROM_SAMPLES = ("semantic_entropy", "eigenscore")


def contest(lens: Lens, measured: Measured, probes: ProbeSettings, wanted: DetectionSettings) -> DetectionResult:
    """Compare the detectors on one dataset, and fit ours on all of it."""
    tables = compare_detectors(lens, measured, probes, wanted)
    return DetectionResult(
        **tables_of(tables), detectors={measured.answers.dataset: fit_detector(lens, measured, probes)}
    )


def compare_detectors(lens: Lens, measured: Measured, probes: ProbeSettings, wanted: DetectionSettings) -> Results:
    """Every detector's held-out scores. Only the costly ones need the model, and they are scored on the first split."""
    answers = measured.answers
    evidence = evidence_of(measured)
    surface = surface_features(measured)
    baselines = token_baselines(answers)
    splits = [
        score_split(evidence, measured.correct, measured.groups, surface, baselines, probes, measured.seed, number)
        for number in track(range(wanted.splits), "Comparing detectors", "splits")
    ]
    first = splits[0]
    notes = []
    alphas = None
    spread: tuple[np.ndarray, ...] = ()
    for method in wanted.costly:
        if method == "reweighting" and any(models.probe.model.linear is None for models in first.models):
            notes.append(f"reweighting is left out: it needs a weight vector, but {probes.name} is not linear.")
        elif method == "reweighting":
            starts = starting_points(measured, first, probes)
            probabilities, alphas, settled = reweight(lens, answers, starts, measured.settings)
            first.add_probabilities(method, probabilities)
            unsettled = int((settled == 0).sum())
            if unsettled:
                notes.append(
                    f"reweighting had not converged after {MAX_EPOCHS} epochs in {unsettled} of {len(settled)} folds."
                )
        elif method in FROM_SAMPLES:
            spread = spread or rivals.spread(lens, answers, prompt_of(answers), measured.seed)
            first.add_scores(method, spread[FROM_SAMPLES.index(method)])
        else:
            (scores,) = getattr(rivals, method)(lens, answers, prompt_of(answers), measured.seed)
            first.add_scores(method, scores)
    return combine([tabulate(measured, splits, alphas), noted(notes, answers.model, answers.dataset)])


def fit_detector(lens: Lens, measured: Measured, probes: ProbeSettings) -> Detector:
    """The combined detector, fitted on all the answers."""
    origin = Origin.of(lens, measured.answers, measured.settings, measured.layers)
    fitted = train_on_all(evidence_of(measured), measured.correct, measured.groups, probes, measured.seed)
    return Detector(origin, *fitted)


_METHODS = ("probe", "combined")


def transfer(
    lens: Lens,
    tested: Measured | PathwayResult,
    contested: DetectionResult,
    others: Sequence[tuple[Measured | PathwayResult, DetectionResult]],
) -> Results:
    """Try the other datasets' detectors on one dataset, which gives that dataset's column of the transfer matrix.

    The diagonal entry is the cross-fitted one, from the dataset's own contest. A question is left out if it shares its
    text or its subject with one that the detector was fitted on.
    """
    sources = [(_answers_of(source), detector) for source, fitted in others for detector in fitted.detectors.values()]
    if not sources or not contested.detectors:  # a run cannot store a detector that is not linear
        return Results()
    if isinstance(tested, PathwayResult):
        tested = measure_for_detection(lens, tested.examples, tested._for_measuring_again()[0])
    answers = tested.answers
    columns = ["method", "auc", "auc_low", "auc_high", "n"]
    diagonal = contested.detection[contested.detection["method"].isin(_METHODS)]
    parts = [diagonal[columns].assign(trained_on=answers.dataset, shared=0)]
    for source, detector in sources:
        groups = related_groups([answer.question for answer in (*answers, *source)])
        is_unseen = ~np.isin(groups[: len(answers)], groups[len(answers) :])
        part = pd.DataFrame(
            {"method": _METHODS, "n": is_unseen.sum(), "trained_on": source.dataset, "shared": (~is_unseen).sum()}
        )
        if is_unseen.sum() >= MIN_GROUP:
            evidence = evidence_of(tested).among(is_unseen)
            scores = np.column_stack([detector._probe.logits(evidence), detector._combined.logits(evidence)])
            aucs = Bootstrap(tested.groups[is_unseen], tested.seed).auc(scores, tested.correct[is_unseen])
            part = part.assign(auc=aucs.value, auc_low=aucs.low, auc_high=aucs.high)
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)[["trained_on", *columns, "shared"]]
    return Results(transfer=labelled(table, answers.model, answers.dataset))


def _answers_of(source: Measured | PathwayResult) -> Answers:
    return source.examples if isinstance(source, PathwayResult) else source.answers
