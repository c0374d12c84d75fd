"""Retention over saved checkpoints, with one model in memory at a time."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import torch

from anchor_lens.data.grades import Grader
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import DTYPES, dtype_name, load_bridge, release_memory, resolve_dtype
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.results.retention import Retention
from anchor_lens.retention.checkpoints import Name, find_checkpoints, unnumbered
from anchor_lens.retention.logs.reading import run_name
from anchor_lens.retention.ratios import check_reference, choose_reference
from anchor_lens.retention.study import SAMPLES, Snapshot, make_study
from anchor_lens.retention.tracking import Tracker
from anchor_lens.store import is_done


def measure(
    checkpoints: Lens | Name | Iterable[Name] | Mapping[int, Name],
    questions: Iterable[Question],
    metric: str,
    *,
    name: str | None = None,
    base: Name | None = None,
    revisions: Sequence[str] = (),
    reference: int | None = None,
    prompt: Prompt | str = "few-shot",
    grader: Grader | str = "lexical",
    refusal_prompt: Prompt | str | None = "refusal",
    layer: int | None = None,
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

    Args:
        checkpoints: A trainer's output folder, folders named by step, a mapping from steps to models, a hub
            model with `revisions`, or one model. LoRA adapters are merged into their base.
        base: The model before training. It is step 0, and lends its tokenizer to checkpoints that have none.
        reference: The step that `knowledge` is measured against; by default the first.
        grader: Also the verifier of `replay`'s samples and retries.
        layer: Where `knowledge` probes and splits; by default the middle layer.
        samples: How many answers `replay` draws for each question, at `temperature`.
        cache: A folder that keeps each step, so that the same call resumes.
        dtype: This and the options after it are those of `Lens.load`.
    """
    study = make_study(questions, prompt, grader, refusal_prompt, layer, samples, temperature, seed)
    tracker = Tracker(metric, study)
    check_reference(metric, reference)
    if isinstance(checkpoints, Lens):
        tracker.add(0, tracker.measure(checkpoints, 0))
        return _finished(tracker, name or checkpoints.name)

    sources = checkpoints if isinstance(checkpoints, str | os.PathLike | Mapping) else list(checkpoints)
    found = find_checkpoints(sources, revisions, base)
    usable = {step: entry for step, entry in found.items() if isinstance(entry, ModelSource)}
    if reference in found and reference not in usable:
        raise AnchorLensError(f"The reference step cannot be measured: {found[reference or 0]}")
    first = choose_reference(list(usable), reference)

    for step in track(sorted(found, key=lambda step: step != first), "Measuring", "checkpoint"):
        # All steps take the reference's precision, or a change in rounding would pass for forgetting.
        loading = Loading(resolve_dtype(tracker.dtype or dtype), device, device_map, offload_folder, trust_remote_code)
        entry = found[step]
        outcome = entry if isinstance(entry, str) else _snapshot(tracker, step, entry, loading, cache)
        if not isinstance(outcome, str):
            tracker.add(step, outcome)
        elif step == first:
            raise AnchorLensError(outcome)
        else:
            tracker.add_gap(step, outcome)
    if not isinstance(sources, str | os.PathLike):
        return _finished(tracker, name or "run")
    for model in unnumbered(Path(sources).expanduser()):
        tracker.notes.append(f"The model in {model} has no step in its name, and is left out.")
    return _finished(tracker, name or run_name(Path(sources)))


def _snapshot(tracker: Tracker, step: int, model: ModelSource, loading: Loading, cache: Name | None) -> Snapshot | str:
    """The step's measurements, or why its checkpoint cannot be loaded."""
    kept: dict[str, Path] = {}
    if cache is not None:
        knocks_out = tracker.metric == "knowledge" and tracker.is_empty
        study = tracker.study.record(tracker.metric) | {"dataset": None}  # its name changes no answer
        key = content_hash(model.fingerprint(), study, knocks_out, version("anchor-lens"))
        dtypes = [dtype_name(loading.dtype)] if loading.dtype else DTYPES
        kept = {dtype: Path(cache).expanduser() / f"{step}-{key}-{dtype}" for dtype in dtypes}
    if folder := next(filter(is_done, kept.values()), None):
        return Snapshot.load(folder)
    try:
        bridge, tokenizer = load_bridge(model, loading)
    except AnchorLensError as error:
        return str(error)
    snapshot = tracker.measure(Lens(bridge, tokenizer=tokenizer, name=model.name), step)
    del bridge
    release_memory()
    if folder := kept.get(snapshot.dtype):
        snapshot.save(folder)
    return snapshot


def _finished(tracker: Tracker, run: str) -> Retention:
    result = tracker.result(run)
    for note in result.notes["note"]:
        warnings.warn(f"{run}: {note}", AnchorLensWarning, stacklevel=3)
    return result
