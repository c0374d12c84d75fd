"""`al.check`'s report: a job tried on a few questions, or sized from its model's configuration alone."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import mean

import numpy as np
import psutil

from anchor_lens.core.measuring import measure
from anchor_lens.core.shards import CLEAN, Shard
from anchor_lens.data.answer import Answer, reply_id_of
from anchor_lens.data.language import language_notes
from anchor_lens.data.questions import Questions
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.dimensions import read_dimensions
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import dtype_name, resolve_dtype
from anchor_lens.model.sharding import shard_questions
from anchor_lens.model.tokenizer_files import load_tokenizer
from anchor_lens.runs.job import Job
from anchor_lens.runs.model_checks import describe_model
from anchor_lens.runs.sizing import ANALYSIS, Size, lengths_of

_TRIAL_QUESTIONS = 24
_EXAMPLE_RATES = {"0.1": 1e11, "10": 1e13, "100": 1e14}
"""Speeds in TFLOP/s, for which the arithmetic is turned into time."""


def try_job(job: Job) -> str:
    """Return the report for a job of one model and one dataset, after a trial on a few of its questions."""
    (source,) = job.models
    (questions,) = job.datasets
    lens = Lens.load(source.name, revision=source.commit, **vars(job.loading))
    model = describe_model(lens, job.recipe, "")
    settings = job.recipe.for_depth(lens.n_layers).measure

    trial = shard_questions(questions.sample(_TRIAL_QUESTIONS), job.recipe.prompt)[0]
    started = time.perf_counter()
    shard = measure(lens, job.recipe.measuring(settings), trial)
    seconds = time.perf_counter() - started
    if not shard.answers or (job.recipe.has_probes and CLEAN not in shard.arrays):
        reasons = sorted({*shard.answers.excluded.values(), *(f"graded {answer.grade}" for answer in shard.answers)})
        raise AnchorLensError(f"None of {len(trial)} trial questions gave a usable answer ({'; '.join(reasons)}).")

    # The trial gives the machine's speed, and the counts of operations say how much longer the whole job takes.
    dimensions = read_dimensions(source, job.loading.trust_remote_code)
    # A reply's last segment has all its tokens.
    reply_lengths = {reply_id_of(answer): len(answer.ids) - len(answer.spans["prompt"]) for answer in shard.answers}
    reply = 1 + mean(reply_lengths.values())

    def size_of(asked: Questions) -> Size:
        return Size(job, asked, dimensions, lengths_of(job, asked, lens.tokenizer, reply), lens.dtype.itemsize)

    rate = (size_of(replace(questions, rows=tuple(trial))).operations()[ANALYSIS] or 0) / seconds
    operations = size_of(questions).operations()
    times = {name: None if count is None else _duration(count / rate) for name, count in operations.items()}

    times_the_trial = len(questions) / len(trial)
    largest_batch = max(map(len, lens.runner.question_batches(questions, job.recipe.prompt)))
    shown = next((answer for answer in shard.answers if answer.spans["exact_answer"]), shard.answers[0])
    engine = f"The engine ({model.engine}) is within {model.engine_error:.0e} of a plain pass."
    lines = [
        f"{source.name}: {lens.n_layers} layers, {lens.n_heads} query heads, {model.dtype} on {model.device}",
        f"A cut stops the question from reaching the answer. {engine}" if job.recipe.has_probes else engine,
        *(f"Note: {note}" for note in (*model.notes, *questions._all_notes(), *language_notes(questions))),
        *_example_lines(lens, shown),
        f"\nFor {len(questions)} questions from {questions.name}, judging by {len(trial)}:",
        f"  time    about {_duration(sum(filter(None, operations.values())) / rate)} in the model",
        *_by_experiment(times),
        f"  memory  about {_gigabytes(_memory(lens, shard, largest_batch / len(trial)))}",
        f"  disk    about {_gigabytes(_array_bytes(shard) * times_the_trial)}",
    ]
    return "\n".join(lines)


def size_job(job: Job) -> str:
    """Return the report for a job of one model and one dataset, without the model's weights."""
    (source,) = job.models
    (questions,) = job.datasets
    model = read_dimensions(source, job.loading.trust_remote_code)
    notes = [*questions._all_notes(), *language_notes(questions)]
    try:
        tokenizer = load_tokenizer(source.tokenizer or source, job.loading.trust_remote_code)
    except AnchorLensError:
        tokenizer = None
        notes.append("This model's tokenizer could not be loaded, so a token is taken to be four characters.")
    if model.is_quantised:
        notes.append("This model is quantised, so its weights take less memory than is shown.")
    lengths = lengths_of(job, questions, tokenizer)
    if model.context_length and lengths.whole_prompt + lengths.reply > model.context_length:
        notes.append(f"An average question is longer than the {model.context_length} tokens that the model states.")

    dtypes = [job.loading.dtype] if job.loading.dtype else ["float32", "bfloat16"]
    sizes = {
        dtype_name(dtype): Size(job, questions, model, lengths, dtype.itemsize)
        for dtype in filter(None, map(resolve_dtype, dtypes))
    }
    largest = max(sizes.values(), key=lambda size: size.disk_bytes)
    operations = largest.operations()
    total = sum(filter(None, operations.values()))
    times = ", ".join(f"{_duration(total / rate)} at {name} TFLOP/s" for name, rate in _EXAMPLE_RATES.items())
    probed = f"{len(largest.layers)} layers probed" if job.recipe.has_probes else "no probes"
    lines = [
        f"{source.name}: {model.n_layers} layers, {model.n_heads} query heads, {model.d_model} wide, "
        f"{_weights(model.n_weights)} weights",
        "No weights were loaded, so this does not show that knockouts work in this model.",
        *(f"Note: {note}" for note in notes),
        f"\nFor {len(questions)} questions from {questions.name}, with {probed}, prompts of "
        f"about {lengths.whole_prompt:.0f} tokens, and replies taken to have {lengths.reply:.0f}:",
        *(
            f"  memory  about {_gigabytes(size.weight_bytes + size.shard_bytes)} in {name}, "
            f"of which the weights take {_gigabytes(size.weight_bytes)}"
            for name, size in sizes.items()
        ),
        f"  disk    about {_gigabytes(largest.disk_bytes)} of activations, beside the model's own files",
        f"  work    about {_teraflop(total)} in the model",
        *_by_experiment({name: None if count is None else _teraflop(count) for name, count in operations.items()}),
        f"  time    {times}",
    ]
    if job.recipe.has_probes:
        lines.append("Loading the model and fitting the probes take further time, and the libraries further memory.")
    return "\n".join(lines)


def _by_experiment(costs: Mapping[str, str | None]) -> list[str]:
    if len(costs) == 1:
        return []
    return [f"            {name}: {cost or 'not known, and so not included'}" for name, cost in costs.items()]


def _duration(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:,.1f} hours"
    return f"{seconds / 60:.1f} minutes" if seconds >= 60 else f"{max(seconds, 2):.0f} seconds"


def _gigabytes(n_bytes: int | float) -> str:
    return f"{n_bytes / 1e9:,.{1 if n_bytes >= 1e9 else 2}f} GB"


def _teraflop(operations: float) -> str:
    return f"{operations / 1e12:,.0f} TFLOP" if operations >= 1e13 else f"{operations / 1e12:.2g} TFLOP"


def _weights(count: int) -> str:
    return f"{count / 1e9:.1f} billion" if count >= 1e9 else f"{count / 1e6:.3g} million"


def _example_lines(lens: Lens, answer: Answer) -> Iterator[str]:
    basis = f"gold: {', '.join(answer.question.gold[:3])}" if answer.question._verdict is None else "labelled elsewhere"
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
