"""Carrying out a job: each model's cells go through the steps of `core/steps.py`, with the folder as their record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from anchor_lens.core.measuring import Measuring, Rows
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.shards import Shard
from anchor_lens.core.steps import RecordAmongOthers, carry_out
from anchor_lens.data.language import language_notes
from anchor_lens.data.questions import Question, Questions, questions_hash
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.model.workers import LoadingWorkers
from anchor_lens.results.manifest import Cell, DatasetRecord, Manifest, slug
from anchor_lens.results.tables import Results
from anchor_lens.results.tasks import ExperimentTask
from anchor_lens.runs.job import Job, stored_name
from anchor_lens.runs.model_checks import check_tokens, describe_model
from anchor_lens.runs.outputs import write_outputs
from anchor_lens.runs.stages import Stages
from anchor_lens.runs.stored_analysis import has_probes
from anchor_lens.written import is_done, publishing


def run_job(
    job: Job, folder: Path, manifest: Manifest, start_workers: Callable[[ModelSource, Loading], LoadingWorkers]
) -> None:
    stages = Stages(job, folder, manifest)
    stages.refuse_to_lose_results()
    for source in job.models:
        with closing(start_workers(source, job.loading)) as workers:
            model = _register_model(stages, workers, source)
            # A cell is begun only at its turn, so an interrupted run lists no cell that it never reached.
            records = (_begin_cell(stages, workers, model, questions) for questions in job.datasets)
            carry_out(workers, records, job.experiments, partial(_finished_records, stages, model))
    write_outputs(folder, manifest)


def _register_model(stages: Stages, workers: LoadingWorkers, source: ModelSource) -> str:
    """Check a new model and record it. Returns what the run calls the model."""
    models = stages.manifest.models
    name = stored_name(source, models)
    if name not in models:
        models[name] = workers.call(describe_model, stages.job.recipe, source.fingerprint())
    models[name].folder = None if source.commit else source.place
    # Every worker, and every later command, keeps to the precision that the model was begun in.
    workers.loading = replace(stages.job.loading, dtype=models[name].dtype)
    return name


def _begin_cell(stages: Stages, workers: LoadingWorkers, model: str, questions: Questions) -> "CellRecord":
    manifest = stages.manifest
    cell = manifest.cell(model, questions.name)
    if cell is None or cell.sample != questions_hash(questions):
        workers.call(check_tokens, stages.job.recipe, questions)
    if cell is None:
        cell = Cell.of(model, questions.name)
        manifest.cells.append(cell)
    manifest.datasets[questions.name] = _dataset_record(questions, manifest.datasets.get(questions.name))
    manifest.save(stages.folder)
    return CellRecord(stages, cell, questions)


def _dataset_record(questions: Questions, earlier: DatasetRecord | None) -> DatasetRecord:
    pilots = list(earlier.pilots) if earlier else []
    if earlier and earlier.questions != len(questions):
        pilots.append(earlier.questions)
    return DatasetRecord(
        fingerprint=questions_hash(questions),
        questions=len(questions),
        dropped=dict(questions.dropped),
        notes=[*questions.notes, *language_notes(questions)],
        pilots=pilots,
    )


def _finished_records(stages: Stages, model: str) -> list["CellRecord"]:
    return [CellRecord(stages, cell, None) for cell in stages.finished_cells(model)]


class CellRecord(RecordAmongOthers):
    def __init__(self, stages: Stages, cell: Cell, questions: Questions | None) -> None:
        """`questions` is None for a cell that is already measured and analysed."""
        self.label = f"{slug(cell.model)} on {slug(cell.dataset)}"
        self._stages = stages
        self._cell = cell
        self._questions = questions
        self._order = [*cell.experiments, *(task.name for task in stages.job.experiments)]
        self._plan: dict[Path, list[Question]] = {}
        if questions is not None:
            self._plan = stages.shards.plan(cell, questions, stages.manifest.datasets[cell.dataset].pilots)

    def measuring(self) -> Measuring:
        # The job's grader is applied to the stored shards later, so that another grader needs no model.
        return self._stages.job.recipe.measuring(self._stages.settings_of(self._cell))

    def unmeasured_shards(self) -> Mapping[Path, Rows]:
        return self._stages.shards.unmeasured(self._cell, self._plan)

    def keep_shard(self, key: Path, shard: Shard) -> None:
        self._stages.shards.keep(key, shard)

    def analyse(self) -> None:
        assert self._questions is not None
        self._stages.keep_questions(self._cell, self._questions, len(self._plan))
        self._record_call()
        self._stages.point_manifest()

    def _record_call(self) -> None:
        """A call that is repeated stands once, in its latest place."""
        job = self._stages.job
        manifest = self._stages.manifest
        call = job.call | {"models": [stored_name(source, manifest.models) for source in job.models]}
        manifest.calls = [*(earlier for earlier in manifest.calls if earlier != call), call]

    def analysis(self) -> PathwayResult:
        return self._stages.analysis(self._cell)

    def unfinished(self, tasks: Sequence[ExperimentTask]) -> list[ExperimentTask]:
        """A task whose stage is already there is taken into the tables on the way."""
        if self._questions is None:  # such a cell gets no new experiment, but those that it has follow their code
            tasks = [task for task in tasks if task.name in self._cell.left_out]
        if not tasks or not has_probes(self._stages.pathways_stage(self._cell)):
            return []
        unfinished = []
        for task in tasks:
            if is_done(self._stages.task_stage(self._cell, task)):
                self._stages.take_in(self._cell, task, self._order)
            else:
                unfinished.append(task)
        return unfinished

    def keep_results(self, task: ExperimentTask, results: Results) -> None:
        with publishing(self._stages.task_stage(self._cell, task)) as draft:
            results._write(draft)
        self._stages.take_in(self._cell, task, self._order)

    @contextmanager
    def experimenting(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # a broken hook must not hide the results that are already there
            write_outputs(self._stages.folder, self._stages.manifest)
            raise

    def has_results(self, task: ExperimentTask) -> bool:
        return task.name in self._cell.stages

    def results(self, task: ExperimentTask) -> Results:
        return task.read(self._cell.stage(self._stages.folder, self._cell.stages[task.name]))

    def has_transfer(self, task: ExperimentTask) -> bool:
        return is_done(self._stages.transfer_stage(self._cell, task.name))

    def keep_transfer(self, task: ExperimentTask, results: Results) -> None:
        with publishing(self._stages.transfer_stage(self._cell, task.name)) as draft:
            results._write(draft)
        self._stages.point_manifest()
