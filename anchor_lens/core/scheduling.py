"""The one scheduler of measurements.

1. Shards are grouped into batches, each as large as the device has room for.
2. The workers measure the batches.
3. Each batch's result is split into its shards again, and these are handed to the caller, who stores or uses them.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from anchor_lens import progress
from anchor_lens.core.arrays import Spill, whole
from anchor_lens.core.measuring import Measuring, Rows, measure, probed_layers
from anchor_lens.core.shards import Measured, Shard
from anchor_lens.data.answers import Answers
from anchor_lens.data.questions import Question
from anchor_lens.model.lens import Lens
from anchor_lens.model.sharding import shard_questions, shard_rows
from anchor_lens.model.workers import Workers

Key = TypeVar("Key", bound=Hashable)

MOST_BYTES_IN_MEMORY = 500_000_000


def measure_shards(
    workers: Workers, measuring: Measuring, shards: Mapping[Key, Rows], keep: Callable[[Key, Shard], object], label: str
) -> None:
    """Measure each shard, and call `keep` with its key and its result as soon as its batch is done."""
    if not shards:
        return
    keys = list(shards)
    # With smaller batches than the device allows if a worker would otherwise be idle.
    batch_size = min(workers.call(_shards_at_once), math.ceil(len(keys) / workers.count))
    batches = [tuple(keys[start : start + batch_size]) for start in range(0, len(keys), batch_size)]
    finished = workers.map(_measure_batch, {batch: (measuring, [shards[key] for key in batch]) for batch in batches})
    n_rows = sum(map(len, shards.values()))
    with progress.bar(label, n_rows):
        for expected in batches:
            with progress.share(sum(len(shards[key]) for key in expected) / n_rows):
                batch, measured = next(finished)  # Ray may finish another batch first
            for key, shard in zip(batch, measured, strict=True):
                keep(key, shard)


def _shards_at_once(lens: Lens) -> int:
    return lens.runner.shards_at_once()


def _measure_batch(lens: Lens, measuring: Measuring, shards: Sequence[Rows]) -> list[Shard]:
    if len(shards) == 1:
        return [measure(lens, measuring, shards[0])]
    measured = measure(lens, measuring, _joined(shards))
    return [measured.part(ids_of(rows)) for rows in shards]


def _joined(shards: Sequence[Rows]) -> Rows:
    answer_sets = [rows for rows in shards if isinstance(rows, Answers)]
    if answer_sets:  # only the first shard of a set of answers says what the set left out
        return replace(answer_sets[0], rows=tuple(answer for answers in answer_sets for answer in answers))
    return [question for rows in shards for question in rows if isinstance(question, Question)]


def ids_of(rows: Rows) -> list[str]:
    """The ids of some rows, followed by those that a set of answers has left out."""
    left_out = rows.excluded if isinstance(rows, Answers) else {}
    return [*(row.id for row in rows), *left_out]


def shards_of(lens: Lens, measuring: Measuring, rows: Rows) -> dict[int, Rows]:
    """Split rows into numbered shards."""
    if not isinstance(rows, Answers):
        assert measuring.asking is not None
        return dict(enumerate(shard_questions(rows, measuring.asking.encoder_for(lens.tokenizer).prompt)))
    shards: dict[int, Rows] = {}
    for number, indices in enumerate(shard_rows(rows)):
        excluded = rows.excluded if number == 0 else {}
        shards[number] = replace(rows, rows=tuple(rows[index] for index in indices), excluded=excluded)
    return shards


def measure_each(lens: Lens, measuring: Measuring, rows: Rows, use: Callable[[Shard], object], label: str) -> None:
    """Measure rows in this process, and give each shard to `use` in order. Nothing is kept."""
    measure_shards(Workers(lens), measuring, shards_of(lens, measuring, rows), lambda _, shard: use(shard), label)


class KeptShards:
    """The shards of one set of answers, outside a run. They go to a temporary folder if all would be too large."""

    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._shards: list[Shard] = []
        self._spill: Spill | None = None

    def keep(self, shard: Shard) -> None:
        n_bytes = sum(whole(array).nbytes for array in shard.arrays.values())
        if n_bytes / len(shard.answers) * len(self._answers) > MOST_BYTES_IN_MEMORY:
            self._spill = self._spill or Spill()
            shard = replace(shard, arrays=self._spill.moved_to_disk(shard.arrays))
        self._shards.append(shard)

    def measured(self, lens: Lens, measuring: Measuring) -> Measured:
        settings = measuring.settings
        return Measured(self._shards, probed_layers(lens, settings), settings, ids=ids_of(self._answers))


def measure_answers(lens: Lens, measuring: Measuring, answers: Answers) -> Measured:
    kept = KeptShards(answers)
    measure_each(lens, measuring, answers, kept.keep, "Knocking out")
    return kept.measured(lens, measuring)
