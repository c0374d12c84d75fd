"""The comparison of detectors, from answers to tables and a detector to keep."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from anchor_lens.analyses.baselines import surface_features
from anchor_lens.analyses.detecting import asking
from anchor_lens.analyses.detecting.cases import Cases, token_baselines
from anchor_lens.analyses.detecting.comparing import compare, train_on_all
from anchor_lens.analyses.detecting.detector import Detector
from anchor_lens.analyses.detecting.reweighting import reweight, starting_points
from anchor_lens.analyses.detecting.storage import Origin
from anchor_lens.analyses.detecting.tabulating import tabulate
from anchor_lens.analyses.detecting.transfer import transfer
from anchor_lens.analyses.measuring import measure_all, probed_layers
from anchor_lens.analyses.split import describe_answers, reference_activations, require_enough, usable
from anchor_lens.data.answers import Answer, Answers, as_answers
from anchor_lens.data.encoding import Encoder
from anchor_lens.data.locating import Extractors
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.sites import Layers, layer_choice
from anchor_lens.model.answering import refuse_another_prompt
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import dtype_name
from anchor_lens.results.settings import DetectionSettings, MeasureSettings, ProbeSettings
from anchor_lens.results.tables import Results, combine, tables_of

OnModel = Callable[[str, Callable[..., Any], tuple[Any, ...]], Any]
"""Runs a costly method, given its name, a function whose first argument is a `Lens`, and the other arguments.

The function returns a tuple of arrays, which a run can store.
"""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DetectionResult(Results):
    detectors: Mapping[str, Detector]
    """By dataset, the combined detector fitted on all its answers."""

    def to_frame(self) -> pd.DataFrame:
        """Each example's held-out scores."""
        return self.detection_scores.copy()


@dataclass(frozen=True)
class Provenance:
    """How the answers came about, which a detector must record."""

    prompt: Prompt
    extractors: Extractors
    revision: str | None
    dtype: str


def detection(
    lens: Lens,
    answers: Iterable[Answer] | Sequence[Answers],
    *,
    prompt: Prompt | str = "few-shot",
    extractors: Extractors | None = None,
    costly: Sequence[str] | str = (),
    splits: int = DetectionSettings.splits,
    site: str = MeasureSettings.site,
    at: str = "exact_answer",
    keys: str = "exact_question",
    mode: str = MeasureSettings.mode,
    layers: Layers = None,
    folds: int = ProbeSettings.folds,
    probe_c: float = ProbeSettings.probe_c,
    seed: int = MeasureSettings.seed,
) -> DetectionResult:
    """Compare detectors of wrong answers, and fit ours for use. The options not named here are those of `pathways`.

    Args:
        answers: One dataset's answers, or a list of several datasets', which adds the transfer matrix.
        prompt: The prompt that they were given with, and `extractors` what found their spans.
        costly: Any of `reweighting`, `p_true` and `agreement`, or `all`.
        splits: How many times the folds are drawn anew.
    """
    sets = _datasets(answers, lens.name)
    if not (isinstance(at, str) and isinstance(keys, str)):
        raise AnchorLensError("A detector records its spans by name, so `at` and `keys` must be names.")
    settings = MeasureSettings(
        site=site, at=at, keys=keys, mode=mode, layers=layer_choice(layers), refusal_prompt=None, seed=seed
    )
    probes, wanted = ProbeSettings(folds=folds, probe_c=probe_c), DetectionSettings(costly, splits)
    provenance = Provenance(resolve_prompt(prompt), extractors or Extractors(), None, dtype_name(lens.dtype))
    probes.check_for_detection()
    probed = probed_layers(lens, settings)
    for part in sets:
        refuse_another_prompt(Encoder(lens.tokenizer, provenance.prompt), part)
        require_enough(usable(part, settings))

    parts, fitted = [describe_answers(part, settings) for part in sets], {}
    for part in sets:
        cases = Cases(measure_all(lens, part, settings, controls=False), probed, settings)
        found, detector = detect(cases, provenance, probes, wanted, lambda _, task, arguments: task(lens, *arguments))
        parts.append(found)
        fitted[part.dataset] = detector, cases
    for (name, (_, cases)), found in zip(fitted.items(), parts[len(sets) :], strict=True):
        if others := {other: entry for other, entry in fitted.items() if other != name}:
            parts.append(transfer(cases, found.detection, others))
    result = DetectionResult(**tables_of(combine(parts)), detectors={name: own[0] for name, own in fitted.items()})
    for note in result.notes.get("note", ()):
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


def detect(
    cases: Cases, provenance: Provenance, probes: ProbeSettings, wanted: DetectionSettings, on_model: OnModel
) -> tuple[Results, Detector]:
    """Everything after the shards. Only the costly methods need the model."""
    answers, seed, alphas = cases.answers, cases.seed, None
    known = (cases.evidence, cases.correct, cases.groups, surface_features(cases), token_baselines(answers))
    splits = [compare(*known, probes, seed, n) for n in track(range(wanted.splits), "Comparing detectors", "split")]
    for method in wanted.costly:
        if method == "reweighting":
            starts = starting_points(cases, splits[0], probes.probe_c)
            probabilities, alphas = on_model(method, reweight, (answers, starts, cases.settings))
            splits[0].add_probabilities(method, probabilities)
        else:
            (scores,) = on_model(method, getattr(asking, method), (answers, provenance.prompt, seed))
            splits[0].add_scores(method, scores)

    reference = reference_activations(cases.shards, cases.settings, len(cases.layers))
    origin = Origin(
        model=answers.model,
        revision=provenance.revision,
        dtype=provenance.dtype,
        dataset=answers.dataset,
        prompt=provenance.prompt,
        extractors=provenance.extractors._names(),
        had_subjects=all(answer.question.subject for answer in answers),
        settings=replace(cases.settings, refusal_prompt=None),
        layers=cases.layers,
        examples=answers[: len(reference)],
        reference=reference,
    )
    return tabulate(cases, splits, alphas), Detector(origin, *train_on_all(*known[:3], probes, seed))
