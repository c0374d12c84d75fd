"""`al.run`, which carries out a whole study in a folder, and `al.check`, which tries it first."""

import os
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from anchor_lens.data.answers import Answer
from anchor_lens.data.language import language_notes
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.options import DEFAULT_MODEL, declared, takes_every_option
from anchor_lens.results.settings import AUTO, RefusalChoice
from anchor_lens.runs.folder import Run, load_run
from anchor_lens.runs.job import stored_name
from anchor_lens.runs.manifest import MARKERS, holds_run, read_manifest
from anchor_lens.runs.request import Request
from anchor_lens.store import locked

if TYPE_CHECKING:
    from anchor_lens.analyses.pathways.shards import Shard
    from anchor_lens.model.lens import Lens

Name = str | os.PathLike[str]
_TRIAL_QUESTIONS = 24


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
        from anchor_lens.runs.stages import Stages
        from anchor_lens.runs.workers import Workers

        if ray is not None:
            from anchor_lens.runs.cluster import connected
        with nullcontext(Workers) if ray is None else connected(ray, gpus_per_worker) as start_workers:
            Stages(job, folder, manifest).run(start_workers)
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


def check(model: Name = DEFAULT_MODEL, data: Any = None, **options: Any) -> str:
    """Try a run on a few questions, to see whether it works and what it will cost. Nothing is written.

    Args:
        model: A hub name or a folder.
        data: One dataset, as `al.run` takes it.
        options: Any further arguments of `al.run`.

    Returns:
        A report to print: the model's self-check, one prompt with its spans, and the time, memory and disk needed.
    """
    job = _request([model], data, options).job()
    from anchor_lens.model.generation import shard_questions
    from anchor_lens.model.lens import Lens
    from anchor_lens.runs.workers import describe_model, measure_shard

    if len(job.datasets) > 1:
        raise AnchorLensError("check tries one dataset at a time.")
    (source,) = job.models
    (questions,) = job.datasets
    lens = Lens.load(source.name, revision=source.commit, **vars(job.loading))
    found = describe_model(lens, job.recipe, "")
    trial = shard_questions(questions.sample(_TRIAL_QUESTIONS), job.recipe.prompt)[0]
    started = time.perf_counter()
    usual = RefusalChoice("alternating", {}, ()) if job.recipe.measure.refusal_prompt == AUTO else None
    shard = measure_shard(lens, job.recipe.with_choice(usual), trial)
    seconds = time.perf_counter() - started
    scale = len(questions) / len(trial)
    if not shard.arrays:
        reasons = sorted({*shard.answers.excluded.values(), *(f"graded {answer.grade}" for answer in shard.answers)})
        raise AnchorLensError(f"None of {len(trial)} trial questions gave a usable answer ({'; '.join(reasons)}).")
    shard_size = max(map(len, shard_questions(questions, job.recipe.prompt, lens._together)))
    lines = [
        f"{source.name}: {lens.n_layers} layers, {lens.n_heads} query heads, {found.dtype} on {found.device}",
        f"Knockouts bite. The engine ({found.engine}) is within {found.engine_error:.0e} of a plain pass.",
        *(f"Note: {note}" for note in (*found.notes, *questions._all_notes(), *language_notes(questions))),
        *_example(lens, next((a for a in shard.answers if a.spans["exact_answer"]), shard.answers[0])),
        f"\nFor {len(questions)} questions from {questions.name}, judging by {len(trial)}:",
        f"  time    about {seconds * scale / 60:.1f} minutes in the model, or less: full shards run faster",
        f"  memory  about {_memory(lens, shard, shard_size / len(trial)) / 1e9:.1f} GB",
        f"  disk    about {_array_bytes(shard) * scale / 1e9:.2f} GB",
    ]
    return "\n".join(lines)


def _example(lens: "Lens", answer: Answer) -> Iterator[str]:
    basis = f"gold: {', '.join(answer.question.gold[:3])}" if answer.question.correct is None else "labelled elsewhere"
    yield f"\nOne prompt and its answer, graded {answer.grade} ({basis}):"
    yield from (f"  | {line}" for line in lens.tokenizer.decode(answer.ids).split("\n"))
    for name in ("subject", "property", "exact_question", "random_0", "exact_answer"):
        positions = answer.spans.get(name)
        if positions is not None:
            tokens = "".join(f"[{lens.tokenizer.decode([answer.ids[at]])}]" for at in positions)
            yield f"  {name:<15} {tokens or f'none: {positions.reason}'}"


def _array_bytes(shard: "Shard") -> int:
    return sum(np.asarray(array).nbytes for array in shard.arrays.values())


def _memory(lens: "Lens", shard: "Shard", growth: float) -> float:
    """What the process holds now, any weights on an accelerator, and a full shard's cache and activations."""
    config = lens.model.cfg
    per_token = 2 * lens.n_layers * (config.n_key_value_heads or lens.n_heads) * config.d_head * lens.dtype.itemsize
    # The refusal prompt's cache is alive beside the answers'.
    tokens = 2 * sum(
        len(answer.ids) - min(answer.spans["context"] + answer.spans["question"], default=0) for answer in shard.answers
    )
    accelerated = sum(p.nbytes for p in lens._adapter.network.parameters() if p.device.type not in ("cpu", "meta"))
    return float(
        psutil.Process().memory_info().rss + accelerated + growth * (tokens * per_token + 3 * _array_bytes(shard))
    )
