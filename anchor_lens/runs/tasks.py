"""The work that needs a model. A local run and a Ray worker call the same functions."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from anchor_lens import analyses
from anchor_lens.analyses.measuring import Shard, answer_and_measure, probed_layers
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.encoding import Encoder
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensWarning
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import dtype_name
from anchor_lens.results.tables import Results
from anchor_lens.runs.job import SAMPLED_EXPERIMENTS, Job, Recipe, slug
from anchor_lens.runs.manifest import ModelRecord
from anchor_lens.runs.usercode import UserCode


def describe_model(lens: Lens, recipe: Recipe, revision: str) -> ModelRecord:
    """Run every check that the loaded model allows, before anything is written."""
    Encoder(lens.tokenizer, recipe.prompt, recipe.extractors())
    with warnings.catch_warnings(action="ignore", category=AnchorLensWarning):  # the summary has the notes
        check = lens.check()
    return ModelRecord(
        revision=revision,
        dtype=dtype_name(lens.dtype),
        device=str(lens.device),
        layers=list(probed_layers(lens, recipe.measure)),
        engine=check.engine,
        engine_error=check.error,
        notes=list(check.notes),
    )


def measure_shard(lens: Lens, recipe: Recipe, questions: Sequence[Question]) -> Shard:
    encoder = Encoder(lens.tokenizer, recipe.prompt, recipe.extractors())
    return answer_and_measure(lens, encoder, questions, recipe.measure)


@dataclass(frozen=True)
class FurtherExperiment:
    """A built-in experiment, or the n-th hook of a user's file."""

    name: str
    limit: int | None = None
    code: UserCode | None = None
    index: int = 0

    @property
    def folder_name(self) -> str:
        identity = content_hash(self.name, self.limit, self.code and self.code.identity())
        return f"{slug(self.name.partition('(')[0])}-{identity[:8]}"


def further_experiments(job: Job) -> list[FurtherExperiment]:
    built_in = [
        FurtherExperiment(name, job.sweep_limit if name in SAMPLED_EXPERIMENTS else None)
        for name in job.experiments
        if name not in ("pathways", "detection")
    ]
    custom = [
        FurtherExperiment(repr(hook), code=code, index=index)
        for code in job.hook_files
        for index, hook in enumerate(code.hooks())
    ]
    return list(dict.fromkeys(built_in + custom))


def run_experiment(lens: Lens, result: PathwayResult, experiment: FurtherExperiment) -> Results:
    if experiment.code:
        return analyses.hook_effects(lens, result, experiment.code.hooks()[experiment.index])
    options = {} if experiment.limit is None else {"limit": experiment.limit}
    found: Results = getattr(analyses, experiment.name)(lens, result, **options)
    return found
