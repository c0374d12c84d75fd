"""`anchor-lens check`: does this model work here, and what will a run cost?"""

import time
from collections.abc import Iterator

import numpy as np
import psutil

from anchor_lens.analyses.measuring import Shard
from anchor_lens.data.answers import Answer
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.model.shards import shard_questions
from anchor_lens.runs import tasks
from anchor_lens.runs.job import Job

_TRIAL_QUESTIONS = 24


def check(job: Job) -> Iterator[str]:
    """The report's lines, each as soon as it is known."""
    (source,), (questions,) = job.models, job.datasets
    lens = Lens.load(source.name, revision=source.commit, **vars(job.loading))
    model = tasks.describe_model(lens, job.recipe, "")
    yield f"{source.name}: {lens.n_layers} layers, {lens.n_heads} query heads, {model.dtype} on {model.device}"
    yield f"Knockouts bite. The engine ({model.engine}) is within {model.engine_error:.0e} of a plain pass."
    yield from (f"Note: {note}" for note in model.notes)

    trial = shard_questions(questions.sample(_TRIAL_QUESTIONS), job.recipe.prompt)[0]
    started = time.perf_counter()
    shard = tasks.measure_shard(lens, job.recipe, trial)
    seconds = time.perf_counter() - started
    if not shard.arrays:
        reasons = {*shard.answers.excluded.values(), *(f"graded {answer.grade}" for answer in shard.answers)}
        raise AnchorLensError(
            f"None of {len(trial)} trial questions gave a usable answer ({'; '.join(sorted(reasons))})."
        )
    yield from _example(lens, next((a for a in shard.answers if a.spans["exact_answer"]), shard.answers[0]))

    scale = len(questions) / len(trial)
    shard_size = max(map(len, shard_questions(questions, job.recipe.prompt)))
    yield f"\nFor {len(questions)} questions from {questions.name}, judging by {len(trial)}:"
    yield f"  time    about {seconds * scale / 60:.1f} minutes in the model, or less: full shards run faster"
    yield f"  memory  about {_memory(lens, shard, shard_size / len(trial)) / 1e9:.1f} GB"
    yield f"  disk    about {_array_bytes(shard) * scale / 1e9:.2f} GB"


def _example(lens: Lens, answer: Answer) -> Iterator[str]:
    yield f"\nOne prompt and its answer, graded {answer.grade} (gold: {', '.join(answer.question.gold[:3])}):"
    yield from (f"  | {line}" for line in lens.tokenizer.decode(answer.ids).split("\n"))
    for name in ("subject", "property", "exact_question", "random_0", "exact_answer"):
        if (positions := answer.spans.get(name)) is not None:
            tokens = "".join(f"[{lens.tokenizer.decode([answer.ids[at]])}]" for at in positions)
            yield f"  {name:<15} {tokens or f'none: {positions.reason}'}"


def _array_bytes(shard: Shard) -> int:
    return sum(np.asarray(array).nbytes for array in shard.arrays.values())


def _memory(lens: Lens, shard: Shard, growth: float) -> float:
    """What the process holds now, any weights on an accelerator, and a full shard's cache and activations."""
    config = lens.model.cfg
    per_token = 2 * lens.n_layers * (config.n_key_value_heads or lens.n_heads) * config.d_head * lens.dtype.itemsize
    # The refusal prompt's cache is alive beside the answers'.
    tokens = 2 * sum(len(answer.ids) - answer.spans["question"][0] for answer in shard.answers)
    accelerated = sum(p.nbytes for p in lens._adapter.network.parameters() if p.device.type not in ("cpu", "meta"))
    return float(
        psutil.Process().memory_info().rss + accelerated + growth * (tokens * per_token + 3 * _array_bytes(shard))
    )
