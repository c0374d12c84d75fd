"""`al.run`, which carries out a whole study in a folder, and `al.check`, which tries it first."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.options import DEFAULT_MODEL, declared, takes_every_option
from anchor_lens.results.manifest import MARKERS, holds_run, read_manifest
from anchor_lens.runs.folder import Run, load_run
from anchor_lens.runs.job import stored_name
from anchor_lens.runs.request import Request
from anchor_lens.store import locked

Name = str | os.PathLike[str]


class NoProbe(UndefinedError):
    """The run is stored, but some model's answers allow no probe."""

    run: Run


@takes_every_option
def run(models: Any = None, data: Any = None, **options: Any) -> Run:
    """Answer questions, probe, knock out, test the claims, and write the tables, figures and report to a folder.

    This is what `anchor-lens run` calls. Repeat a call to resume it, to add a model, dataset or experiment, or to raise
    its limit: whatever is finished is not computed again. Where "FILE.py:name" is taken, so is the object itself.

    Args:
        {options}

    Returns:
        All that the folder now holds. If some answers allow no probe, the rest is stored and an error is raised.

    Example:
        run = al.run(models=["HuggingFaceTB/SmolLM2-135M-Instruct"], data=["geography"], limit=600, out="runs/geo")
        result = run.pathways()
    """
    request = _request(models, data, options)
    job = request.job()
    folder = job.default_folder() if request.get("out") is None else Path(request.get("out")).expanduser()
    ray = request.get("ray")
    gpus_per_worker = request.get("gpus_per_worker")
    if gpus_per_worker is not None and gpus_per_worker < 0:
        raise AnchorLensError(f"The GPUs per worker cannot be {gpus_per_worker}.")
    if gpus_per_worker is not None and ray is None:
        warnings.warn("The GPUs per worker have no effect without Ray.", AnchorLensWarning, stacklevel=2)
    if holds_run(folder) and read_manifest(folder).is_earlier_format:
        job.manifest_in(folder)  # refuses, before even the lock is written there
    with locked(folder, *MARKERS):
        manifest = job.manifest_in(folder)
        # TransformerLens takes seconds to import, which a refusal should not wait for.
        from anchor_lens.model.workers import LoadingWorkers
        from anchor_lens.runs.study import run_job

        if ray is None:
            run_job(job, folder, manifest, LoadingWorkers)
        else:
            from anchor_lens.runs.cluster import connected

            with connected(ray, gpus_per_worker) as start_workers:
                run_job(job, folder, manifest, start_workers)
        finished = load_run(folder)
    asked = {(stored_name(model, manifest.models), dataset.name) for model in job.models for dataset in job.datasets}
    for row in finished.overview.to_dict("records"):
        if (row["model"], row["dataset"]) in asked and isinstance(row.get("failure"), str):
            error = NoProbe(f"{row['model']} on {row['dataset']}: {row['failure']}")
            error.run = finished
            raise error
    return finished


def _request(models: Any, data: Any, options: Mapping[str, Any]) -> Request:
    unknown = options.keys() - declared().keys()
    if unknown:
        raise TypeError(f"run() got an unexpected keyword argument {unknown.pop()!r}")
    return Request({"models": models, "data": data, **options})


def check(model: Name = DEFAULT_MODEL, data: Any = None, *, weights: bool = True, **options: Any) -> str:
    """Try a run on a few questions, to see whether it works and what it will cost. Nothing is written.

    Args:
        model: A hub name or a folder.
        data: One dataset, as `al.run` takes it.
        weights: False sizes the job from the model's configuration alone, for a machine that you do not have yet.
            No weights are fetched, and nothing is tried.
        options: Any further arguments of `al.run`, such as `layers` and `experiments`.

    Returns:
        A report to print: the model's self-check, one prompt with its spans, and the time, memory and disk needed.
    """
    job = _request([model], data, options).job()
    if len(job.datasets) > 1:
        raise AnchorLensError("check tries one dataset at a time.")
    from anchor_lens.runs.trial import size_job, try_job

    return try_job(job) if weights else size_job(job)
