"""One run's measurements of one metric, step by step, and their making from saved checkpoints."""

import os
import warnings
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from anchor_lens.data.grading import Grader
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import DTYPES, dtype_name, load_bridge, resolve_dtype
from anchor_lens.model.memory import release_memory
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.progress import track
from anchor_lens.results.retention import Retention, check_metric, one_run
from anchor_lens.results.settings import AUTO, GivenRefusal
from anchor_lens.retention.checkpoints import Name, find_checkpoints, unnumbered
from anchor_lens.retention.history import History, SeenCheckpoint
from anchor_lens.retention.knowledge import KnowledgeSeries, measure_knowledge
from anchor_lens.retention.logs.trainer_folder import run_name
from anchor_lens.retention.ratios import check_reference, choose_reference, ratio_row
from anchor_lens.retention.replay import ReplaySeries, measure_replay
from anchor_lens.retention.study import SAMPLES, Snapshot, Study, make_study
from anchor_lens.written import is_done


class Tracker:
    """Collects one metric over the steps of one training. The first step that is added is the reference."""

    def __init__(self, metric: str, study: Study) -> None:
        if check_metric(metric) == "groups":
            raise AnchorLensError("groups comes from a trainer's rollouts, not from a model; read its logs.")
        if metric != "knowledge" and study.probing != ProbeSettings():
            warnings.warn(f"The probe's kind and balance have no effect on {metric}.", AnchorLensWarning, stacklevel=3)
        self.metric = metric
        self.study = study
        self._series = KnowledgeSeries(study) if metric == "knowledge" else ReplaySeries()
        self._steps_by_weights: defaultdict[str | None, list[int]] = defaultdict(list)
        self._gaps: list[int] = []
        self.dtype: str | None = None
        """The precision that the reference was measured in."""
        self.notes = study.notes()

    @property
    def is_empty(self) -> bool:
        return not self._steps_by_weights

    def measure(self, lens: Lens, step: int) -> Snapshot:
        if self.metric == "knowledge":
            rows = measure_knowledge(lens, self.study, is_reference=self.is_empty)
        else:
            rows = measure_replay(lens, self.study, step)
        return Snapshot(rows, lens.runner.weights_digest(), dtype_name(lens.dtype), list(lens.check().notes))

    def add(self, step: int, snapshot: Snapshot) -> None:
        self.dtype = self.dtype or snapshot.dtype
        self._series.add(step, snapshot.rows)
        self._steps_by_weights[snapshot.weights].append(step)
        self.notes += snapshot.notes

    def add_gap(self, step: int, reason: str) -> None:
        self._gaps.append(step)
        self.notes.append(f"Step {step} is a gap: {reason}")

    def result(self, run: str) -> Retention:
        steps, examples, notes = self._series.tables()
        if self._gaps:
            steps = pd.concat([steps, pd.DataFrame([ratio_row(step, 0, 0) for step in self._gaps])])
        for weights, same in self._steps_by_weights.items():
            if len(same) > 1 and weights is None:
                notes.append("The weights are offloaded, so the checkpoints were not compared with each other.")
            elif len(same) > 1:
                notes.append(f"Steps {' and '.join(map(str, sorted(same)))} have identical weights.")
        # The probes are fitted to the stored rows, so they belong in the result's settings but in no step's key.
        probes = {k: v for k, v in self.study.probing.record().items() if k in ("probe", "balance")}
        return one_run(self.metric, run, steps, notes + self.notes, self.study.record(self.metric) | probes, examples)


def measure(
    checkpoints: Lens | Name | Iterable[Name] | Mapping[int, Name],
    questions: Iterable[Question],
    metric: str,
    *,
    name: str | None = None,
    base: Name | None = None,
    revisions: Sequence[str] = (),
    reference: int | None = None,
    prompt: Prompt | str | None = None,
    grader: Grader | str | None = None,
    refusal_prompt: GivenRefusal = AUTO,
    layer: int | None = None,
    probe: Any = "logistic",
    balance: bool | None = None,
    samples: int = SAMPLES,
    temperature: float = 1.0,
    seed: int = 0,
    cache: Name | None = None,
    dtype: torch.dtype | str | None = None,
    device: torch.device | str | None = None,
    device_map: str | dict[str, str | int] | None = None,
    offload_folder: str | Path | None = None,
    trust_remote_code: bool = False,
) -> Retention:
    """Measure `knowledge` or `replay` at each checkpoint of one run.

    One model is in memory at a time. Every step is measured in the reference's dtype, and steps with identical
    weights are named. In verl's `global_step_N` the model is found under `actor/` or directly, in `lora_adapter`,
    `huggingface` or `model/huggingface`. A missing revision is a gap, and so is a checkpoint that has diverged, is
    half-saved, or has only FSDP or Megatron shards; the note then gives the command that merges them. Of two folders
    for one step, such as `global_step30` and `global_step30_hf`, the one that loads is measured, with a note.

    Args:
        checkpoints: A trainer's output folder, folders named by step, a mapping from steps to models, a hub
            model with `revisions`, or one model. LoRA adapters are merged into their base.
        questions: What to ask at each step, with gold answers.
        metric: `knowledge` or `replay`.
        name: What the run is called; by default after its folder.
        base: The model before training. It is step 0, and lends its tokenizer to checkpoints that have none.
        revisions: A hub model's branches or tags, each named after its step, such as `step512`.
        reference: The step that `knowledge` is measured against; by default the first.
        prompt: `few-shot`, `chat`, `thinking`, `context`, a template with {question}, or a `Prompt`. By default
            a question's passage is shown, as in `Lens.answer`.
        grader: `lexical`, `exact`, `substring` or a function. It also verifies `replay`'s samples and retries.
            By default it is `lexical`, for English questions only.
        refusal_prompt: For `knowledge`, asks each question again with leave to say "I don't know". None skips that.
        layer: Where `knowledge` probes and splits; by default the middle layer.
        probe: The kind of that probe, as in `al.analyses.pathways`.
        balance: Whether right and wrong answers count equally in its fit; by default as in `pathways`.
        samples: How many answers `replay` draws for each question.
        temperature: At which it draws them, and its retries.
        seed: Seeds the folds, the sampling and the intervals.
        cache: A folder that keeps each step, so that the same call resumes, and a step outlasts its checkpoint.
        dtype: `float32`, `bfloat16` or `float16`; by default float32 if it fits. All steps take the reference's.
        device: A torch device; by default a GPU if there is one.
        device_map: In place of `device`, how to split a large model over devices.
        offload_folder: Where weights that the device map sends to disk are kept.
        trust_remote_code: Whether to run code that comes with the model.

    Returns:
        Retention at each step, with its controls. A checkpoint that cannot be loaded is a named gap, and so is one
        of whose replies over a fifth cannot be graded.
    """
    study = make_study(questions, prompt, grader, refusal_prompt, layer, samples, temperature, seed, probe, balance)
    tracker = Tracker(metric, study)
    check_reference(metric, reference)
    if isinstance(checkpoints, Lens):
        tracker.add(0, tracker.measure(checkpoints, 0))
        return _finished(tracker, name or checkpoints.name)

    sources = checkpoints if isinstance(checkpoints, str | os.PathLike | Mapping) else list(checkpoints)
    by_step, notes = find_checkpoints(sources, revisions, base)
    tracker.notes += notes
    models = {step: entry for step, entry in by_step.items() if isinstance(entry, ModelSource)}
    kept = _KeptSteps(tracker, cache, models)
    deleted = kept.deleted_steps(by_step)
    if reference in by_step and reference not in models:
        raise AnchorLensError(f"The reference step cannot be measured: {by_step[reference or 0]}")
    first = choose_reference(sorted([*models, *deleted]), reference)
    # A reference that the user chose must be measured. By default it is the first step that can be.
    is_chosen = reference is not None or base is not None or first in deleted

    failures = []
    for step in track(sorted([*by_step, *deleted], key=lambda step: (step != first, step)), "Measuring", "checkpoints"):
        # All steps take the reference's precision, or a change in rounding would pass for forgetting.
        loading = Loading(resolve_dtype(tracker.dtype or dtype), device, device_map, offload_folder, trust_remote_code)
        entry = by_step.get(step)
        outcome = entry if isinstance(entry, str) else _snapshot(tracker, step, entry, loading, kept)
        if not isinstance(outcome, str):
            tracker.add(step, outcome)
            kept.record_as_measured(step)
        elif step == first and is_chosen:
            raise AnchorLensError(f"The reference step cannot be measured: {outcome}")
        elif tracker.is_empty and outcome in failures:  # the fault lies in the settings, and every step would share it
            raise AnchorLensError(outcome)
        else:
            tracker.add_gap(step, outcome)
            failures.append(outcome)
    if tracker.is_empty:
        raise AnchorLensError(f"No checkpoint can be measured: {failures[0]}")
    if not isinstance(sources, str | os.PathLike):
        return _finished(tracker, name or "run")
    for model in unnumbered(Path(sources).expanduser()):
        tracker.notes.append(f"The model in {model} has no step in its name, and is left out.")
    return _finished(tracker, name or run_name(Path(sources)))


class _KeptSteps:
    """The measurements in a cache folder, by the checkpoint and the settings that they came from."""

    def __init__(self, tracker: Tracker, cache: Name | None, models: Mapping[int, ModelSource]) -> None:
        self._tracker = tracker
        self._cache = None if cache is None else Path(cache).expanduser()
        self._seen = {step: SeenCheckpoint.of(model) for step, model in models.items() if self._cache}
        self._history = History(self._cache, self._seen) if self._cache else None

    def deleted_steps(self, present: Container[int]) -> list[int]:
        """The steps that were measured with these settings, and whose checkpoints are gone. Notes say which."""
        if self._history is None:
            return []
        deleted = {step: seen for step, seen in self._history.deleted.items() if step not in present}
        self._seen |= deleted
        measured = [step for step in sorted(deleted) if any(map(is_done, self._folders(step, None, (False, True))))]
        fates = {
            "so their earlier measurements are used": measured,
            "and were never measured with these settings": sorted(deleted.keys() - set(measured)),
        }
        for fate, steps in fates.items():
            if steps:
                self._tracker.notes.append(f"The checkpoints of steps {', '.join(map(str, steps))} are gone, {fate}.")
        return measured

    def stored(self, step: int, dtype: torch.dtype | None) -> Snapshot | None:
        """Return a step's stored measurements. A reference's would serve any step, but only they serve a reference."""
        roles = (True,) if self._knocks_out else (False, True)
        folder = next(filter(is_done, self._folders(step, dtype, roles)), None)
        return Snapshot.load(folder) if folder else None

    def store(self, step: int, snapshot: Snapshot) -> None:
        for folder in self._folders(step, resolve_dtype(snapshot.dtype), (self._knocks_out,)):
            snapshot.save(folder)

    def record_as_measured(self, step: int) -> None:
        if self._history:
            self._history.record(step)

    @property
    def _knocks_out(self) -> bool:
        return self._tracker.metric == "knowledge" and self._tracker.is_empty

    def _folders(self, step: int, dtype: torch.dtype | None, roles: Sequence[bool]) -> list[Path]:
        """The folders that could hold a step. A role of True is the reference, and a `dtype` of None is any."""
        if self._cache is None:
            return []
        study = self._tracker.study.record(self._tracker.metric) | {"dataset": None}  # its name changes no answer
        return [
            self._cache / f"{step}-{content_hash(self._seen[step].fingerprint, study, role)}-{precision}"
            for role in roles
            for precision in ([dtype_name(dtype)] if dtype else DTYPES)
        ]


def _snapshot(
    tracker: Tracker, step: int, model: ModelSource | None, loading: Loading, kept: _KeptSteps
) -> Snapshot | str:
    """The step's measurements, or why there are none. A `model` of None is a checkpoint that was deleted."""
    if model is None or tracker.study.has_reusable_grades:
        snapshot = kept.stored(step, loading.dtype)
        if snapshot:
            return snapshot
    if model is None:
        lack = "as the reference" if tracker.is_empty else "in this precision"
        return f"its checkpoint is gone, and was not measured {lack}."
    try:
        bridge, tokenizer = load_bridge(model, loading)
    except AnchorLensError as error:
        return str(error)
    try:
        if _has_diverged(bridge.original_model):
            return f"the weights of {model.name} are NaN or infinite, so its training has diverged."
        snapshot = tracker.measure(Lens(bridge, tokenizer=tokenizer, name=model.name), step)
    except AnchorLensError as error:
        return str(error)
    finally:
        del bridge
        release_memory()
    kept.store(step, snapshot)
    return snapshot


def _has_diverged(model: torch.nn.Module) -> bool:
    weights = (weight for weight in model.parameters() if weight.is_floating_point() and not weight.is_meta)
    return any(not weight.isfinite().all() for weight in weights)


def _finished(tracker: Tracker, run: str) -> Retention:
    result = tracker.result(run)
    for note in result.notes["note"]:
        warnings.warn(f"{run}: {note}", AnchorLensWarning, stacklevel=3)
    return result
