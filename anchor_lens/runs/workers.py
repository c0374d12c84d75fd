"""The work that needs a model, and where it runs. This worker is the calling process; `cluster.py` has the others."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from anchor_lens.analyses import PathwayResult
from anchor_lens.analyses.pathways.measurements import answer_and_measure, probed_layers
from anchor_lens.analyses.pathways.shards import Shard
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensWarning, UndefinedError
from anchor_lens.model.engine.workspace import refuse_unknown_tokens
from anchor_lens.model.generation import encode_all
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import dtype_name
from anchor_lens.model.memory import release_memory
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.results.tables import Results, noted
from anchor_lens.results.tasks import ExperimentTask
from anchor_lens.runs.job import Recipe
from anchor_lens.runs.manifest import ModelRecord

Task = Callable[..., Any]
"""A function whose first argument is a `Lens`."""


class Workers:
    """Runs tasks on one model, which loads when the first task needs it."""

    def __init__(self, source: ModelSource, loading: Loading) -> None:
        self.source = source
        self.loading = loading
        self.count = 1
        self._lens: Lens | None = None

    def call(self, task: Task, arguments: tuple[Any, ...]) -> Any:
        if self._lens is None:
            self._lens = Lens.load(self.source.location, revision=self.source.commit, **vars(self.loading))
        return task(self._lens, *arguments)

    def map(self, task: Task, arguments: Mapping[Any, tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        """Each key of `arguments` with its task's result, in any order."""
        return ((key, self.call(task, own)) for key, own in arguments.items())

    def close(self) -> None:
        if self._lens is not None:
            self._lens = None
            release_memory()


def describe_model(lens: Lens, recipe: Recipe, revision: str) -> ModelRecord:
    """Run every check that the loaded model allows, before anything is written."""
    encoder = Encoder(lens.tokenizer, recipe.prompt, recipe.extractors())
    with warnings.catch_warnings(action="ignore", category=AnchorLensWarning):  # the summary has the notes
        check = lens.check()
    return ModelRecord(
        revision=revision,
        dtype=dtype_name(lens.dtype),
        device=str(lens.device),
        layers=list(probed_layers(lens, recipe.for_depth(lens.n_layers).measure)),
        n_layers=lens.n_layers,
        engine=check.engine,
        engine_error=check.error,
        notes=[*check.notes, *encoder.notes],
    )


def check_tokens(lens: Lens, recipe: Recipe, questions: Sequence[Question]) -> None:
    """Refuse now, and not in a late shard, a question with a token that the model has no row for."""
    if len(lens.tokenizer) > lens.model.cfg.d_vocab:
        examples, _ = encode_all(Encoder(lens.tokenizer, recipe.prompt), questions, lens.context_length)
        refuse_unknown_tokens(lens._adapter, lens.tokenizer, examples)


def shards_at_once(lens: Lens) -> int:
    return lens._together


def measure_shards(lens: Lens, recipe: Recipe, shards: Sequence[Sequence[Question]]) -> list[Shard]:
    """Several shards in the same passes."""
    whole = measure_shard(lens, recipe, [question for shard in shards for question in shard])
    return [whole.of(shard) for shard in shards]


def measure_shard(lens: Lens, recipe: Recipe, questions: Sequence[Question]) -> Shard:
    encoder = Encoder(lens.tokenizer, recipe.prompt, recipe.extractors())
    return answer_and_measure(lens, encoder, questions, recipe.for_depth(lens.n_layers).measure)


def run_experiment(lens: Lens, result: PathwayResult, task: ExperimentTask) -> Results:
    try:
        return task.work(lens, result, **task.arguments)
    except UndefinedError as error:
        return noted([f"There is no {task.name}. {error}"], result.examples.model, result.examples.dataset)
