"""Trying a job on a few questions, to show one prompt with its spans and to estimate what the whole job needs."""

import time
from collections.abc import Iterator

import numpy as np
import psutil

from anchor_lens.core.measuring import Asking, Measuring, measure
from anchor_lens.core.shards import Shard
from anchor_lens.data.answers import Answer
from anchor_lens.data.language import language_notes
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.model.sharding import shard_questions
from anchor_lens.results.settings import AUTO, RefusalChoice
from anchor_lens.runs.job import Job
from anchor_lens.runs.model_checks import describe_model

_TRIAL_QUESTIONS = 24


def try_job(job: Job) -> str:
    """Return the report of `al.check`, for a job of one model and one dataset."""
    (source,) = job.models
    (questions,) = job.datasets
    lens = Lens.load(source.name, revision=source.commit, **vars(job.loading))
    model = describe_model(lens, job.recipe, "")
    settings = job.recipe.for_depth(lens.n_layers).measure
    if settings.refusal_prompt == AUTO:  # whichever prompt is chosen, it will cost about the same
        settings = settings._with_choice(RefusalChoice("alternating", {}, ()))

    trial = shard_questions(questions.sample(_TRIAL_QUESTIONS), job.recipe.prompt)[0]
    started = time.perf_counter()
    shard = measure(lens, Measuring.for_analysis(settings, Asking(job.recipe.encoder)), trial)
    seconds = time.perf_counter() - started
    if not shard.arrays:
        reasons = sorted({*shard.answers.excluded.values(), *(f"graded {answer.grade}" for answer in shard.answers)})
        raise AnchorLensError(f"None of {len(trial)} trial questions gave a usable answer ({'; '.join(reasons)}).")

    times_the_trial = len(questions) / len(trial)
    largest_batch = max(map(len, lens.runner.question_batches(questions, job.recipe.prompt)))
    shown = next((answer for answer in shard.answers if answer.spans["exact_answer"]), shard.answers[0])
    lines = [
        f"{source.name}: {lens.n_layers} layers, {lens.n_heads} query heads, {model.dtype} on {model.device}",
        f"Knockouts bite. The engine ({model.engine}) is within {model.engine_error:.0e} of a plain pass.",
        *(f"Note: {note}" for note in (*model.notes, *questions._all_notes(), *language_notes(questions))),
        *_example_lines(lens, shown),
        f"\nFor {len(questions)} questions from {questions.name}, judging by {len(trial)}:",
        f"  time    about {seconds * times_the_trial / 60:.1f} minutes in the model, or less: full shards run faster",
        f"  memory  about {_memory(lens, shard, largest_batch / len(trial)) / 1e9:.1f} GB",
        f"  disk    about {_array_bytes(shard) * times_the_trial / 1e9:.2f} GB",
    ]
    return "\n".join(lines)


def _example_lines(lens: Lens, answer: Answer) -> Iterator[str]:
    basis = f"gold: {', '.join(answer.question.gold[:3])}" if answer.question.correct is None else "labelled elsewhere"
    yield f"\nOne prompt and its answer, graded {answer.grade} ({basis}):"
    yield from (f"  | {line}" for line in lens.tokenizer.decode(answer.ids).split("\n"))
    for name in ("subject", "property", "exact_question", "random_0", "exact_answer"):
        positions = answer.spans.get(name)
        if positions is not None:
            tokens = "".join(f"[{lens.tokenizer.decode([answer.ids[position]])}]" for position in positions)
            yield f"  {name:<15} {tokens or f'none: {positions.reason}'}"


def _array_bytes(shard: Shard) -> int:
    return sum(np.asarray(array).nbytes for array in shard.arrays.values())


def _memory(lens: Lens, trial: Shard, trials_in_a_batch: float) -> float:
    """What the process holds now, any weights on an accelerator, and a full batch's cache and activations."""
    adapter = lens.runner.adapter
    n_unshared_tokens = sum(
        len(answer.ids) - min(answer.spans["context"] + answer.spans["question"], default=0) for answer in trial.answers
    )
    # Twice, since the refusal prompt's cache is alive beside that of the answers.
    cache = 2 * n_unshared_tokens * lens.n_layers * adapter.cache_bytes_per_layer
    activations = 3 * _array_bytes(trial)  # as they are read, as arrays, and split into shards
    weights = adapter.network.parameters()
    on_accelerators = sum(weight.nbytes for weight in weights if weight.device.type not in ("cpu", "meta"))
    return float(psutil.Process().memory_info().rss + on_accelerators + trials_in_a_batch * (cache + activations))
