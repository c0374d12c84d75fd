"""A run's stages: the results of the steps in `core/steps.py`, as they are kept in the run's folder.

One model on one dataset is a cell. A cell's shards go to work/. Each later result is a stage in results/, in a folder
that is named after a digest of the stage's inputs:

1. The analysis depends on the questions, the grader and the probes.
2. An experiment depends on the analysis, and on its own code and arguments.
3. A transfer depends on that experiment's stages in all of the model's cells.

So a stage is skipped if its folder is there and whole, and no stage overwrites another. After each stage, the manifest
is pointed at the stages that belong to the present settings. The tables are built from those.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anchor_lens.core.analysis import analyse
from anchor_lens.core.cohort import exclusion_rows
from anchor_lens.core.description import describe_answers
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.shards import Measured
from anchor_lens.core.storage import write_pathways
from anchor_lens.data.questions import Questions
from anchor_lens.data.spans import spans_to_json
from anchor_lens.errors import AnchorLensError, UndefinedError, argument
from anchor_lens.fingerprints import content_hash, may_change_unseen
from anchor_lens.results.manifest import PATHWAYS, QUESTION_IDS, QUESTIONS, Cell, ExperimentRecord, Manifest, slug
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import combine, noted, results_for
from anchor_lens.results.tasks import ExperimentTask
from anchor_lens.runs.job import Job, stored_name
from anchor_lens.runs.shard_cache import ShardCache
from anchor_lens.runs.stored_analysis import question_ids, read_pathways
from anchor_lens.runs.work import read_shards
from anchor_lens.written import damage, is_done, is_published, publishing, unpublish


class Stages:
    """The stages of one folder, under one job's settings."""

    def __init__(self, job: Job, folder: Path, manifest: Manifest) -> None:
        self.job = job
        self.folder = folder
        self.manifest = manifest
        self.shards = ShardCache(job.recipe, folder, manifest)
        self._stages_before = {cell.folder: dict(cell.stages) for cell in manifest.cells}
        self._analysis_key = content_hash(job.analysis_record())
        if may_change_unseen(job.probes.probe):
            self._analysis_key = uuid.uuid4().hex  # which no stored stage has
        # A grader can be slow, so these are kept for each cell.
        self._graded: dict[str, Measured] = {}
        self._pathways_keys: dict[str, str] = {}
        self._analysed: set[Path] = set()

    def finished_cells(self, model: str | None = None) -> list[Cell]:
        return [cell for cell in self.manifest.cells if cell.sample and model in (None, cell.model)]

    def settings_of(self, cell: Cell) -> MeasureSettings:
        n_layers = self.manifest.models[cell.model].n_layers or 0
        return self.job.recipe.for_depth(n_layers).measure

    def refuse_to_lose_results(self) -> None:
        """Before anything is written, make sure that the tables can be built again with all that they have now."""
        models = [stored_name(source, self.manifest.models) for source in self.job.models]
        datasets = [questions.name for questions in self.job.datasets]
        asked_stages = {name for task in self.job.experiments for name in (task.name, _transfer_of(task.name))}
        for cell in self.finished_cells():
            made_again = {QUESTIONS, PATHWAYS}
            if cell.model in models and cell.dataset in datasets:
                made_again |= asked_stages
            else:
                self._refuse_to_lose_analysis(cell)
            for name, folder in cell.stages.items():
                stage = cell.stage(self.folder, folder)
                if name not in made_again and is_published(stage) and damage(stage):
                    raise AnchorLensError(
                        f"The result of {name} for {cell} is damaged; ask for it again, or delete {stage} to leave it "
                        "out."
                    )

    def _refuse_to_lose_analysis(self, cell: Cell) -> None:
        """This job will not measure the cell, so the cell needs its analysis, or else its shards."""
        remedy = f"add that model and dataset to the command, or choose a new {argument('out')}"
        if damage(self._questions_stage(cell)):
            raise AnchorLensError(f"The stored results of {cell} are damaged or missing; {remedy}.")
        has_analysis = not self._must_grade_again() and not damage(self.pathways_stage(cell))
        if not has_analysis and not self.shards.are_usable(cell):
            raise AnchorLensError(
                f"The activations of {cell} are gone or outdated, so its results cannot be made again or follow "
                f"another grader or probe; {remedy}."
            )

    # The questions

    def keep_questions(self, cell: Cell, questions: Questions, n_shards: int) -> None:
        """Record that the cell's shards now hold these questions."""
        dataset = self.manifest.datasets[cell.dataset]
        cell.shards = n_shards
        cell.sample = dataset.fingerprint
        self._graded.pop(cell.folder, None)
        self._pathways_keys.pop(cell.folder, None)
        dropped = results_for(cell.model, cell.dataset, {"exclusions": exclusion_rows("the dataset", dataset.dropped)})
        notes = noted([*self.manifest.models[cell.model].notes, *dataset.notes], cell.model, cell.dataset)
        with publishing(self._questions_stage(cell)) as draft:
            combine([dropped, notes])._write(draft)
            (draft / QUESTION_IDS).write_text(json.dumps([question.id for question in questions]))

    def _questions_stage(self, cell: Cell) -> Path:
        return cell.stage(self.folder, f"questions-{content_hash(cell.sample)[:8]}")

    # 1. The analysis

    def pathways_stage(self, cell: Cell) -> Path:
        if cell.folder not in self._pathways_keys:
            inputs: list[object] = [cell.sample, self._analysis_key]
            if self._must_grade_again():
                inputs += [(answer.grade, spans_to_json(answer.spans)) for answer in self._measured(cell).given]
            self._pathways_keys[cell.folder] = content_hash(inputs)[:8]
        return cell.stage(self.folder, f"pathways-{self._pathways_keys[cell.folder]}")

    def _must_grade_again(self) -> bool:
        """A grader or an extractor that may change unseen is run each time, and is known by what it gave."""
        choices = (self.job.grader, self.job.recipe.question_extractor, self.job.recipe.answer_extractor)
        return not all(choice.is_reusable for choice in choices)

    def _analyse(self, cell: Cell) -> None:
        """Grade and probe. Where no probe can be fitted, the answers, the refusals and the reason are still kept."""
        stage = self.pathways_stage(cell)
        if stage not in self._analysed and not is_done(stage):
            measured = self._measured(cell)
            with publishing(stage) as draft:
                if self.job.recipe.has_probes:
                    self._write_analysis(cell, measured, draft)
                else:
                    describe_answers(measured.given, measured.refusals)._write(draft)
        self._analysed.add(stage)

    def _write_analysis(self, cell: Cell, measured: Measured, folder: Path) -> None:
        try:
            write_pathways(analyse(measured, self.job.probes, self.manifest.models[cell.model].n_layers), folder)
        except UndefinedError as error:
            described = describe_answers(measured.given, measured.refusals, measured.answers)
            replace(described, overview=described.overview.assign(failure=str(error)))._write(folder)

    def _measured(self, cell: Cell) -> Measured:
        """The cell's answers under the job's grader. The activations stay on disk."""
        if cell.folder not in self._graded:
            grader = self.job.grader.load()
            shards = read_shards(self.folder, cell, self.manifest)
            self._graded[cell.folder] = Measured(
                [replace(shard, answers=shard.answers.regrade(grader)) for shard in shards],
                tuple(self.manifest.models[cell.model].layers),
                self.settings_of(cell),
                ids=question_ids(self._questions_stage(cell)),
            )
        return self._graded[cell.folder]

    def analysis(self, cell: Cell) -> PathwayResult:
        return read_pathways(self.folder, cell, self.manifest, self.job.probes)

    # 2. The experiments

    def task_stage(self, cell: Cell, task: ExperimentTask) -> Path:
        return self._experiment_stage(cell, task.name, task.code, _arguments_key(task))

    def _experiment_stage(self, cell: Cell, name: str, code: str | None, arguments_key: str) -> Path:
        key = content_hash(self.pathways_stage(cell).name, name, code, arguments_key)
        return cell.stage(self.folder, f"{slug(name.partition('(')[0])}-{key[:8]}")

    def take_in(self, cell: Cell, task: ExperimentTask, order: Sequence[str]) -> None:
        """Let a finished experiment count. Workers finish in any order, but the tables follow `order`."""
        experiments = cell.experiments | {task.name: _arguments_key(task)}
        cell.experiments = {name: experiments[name] for name in order if name in experiments}
        self.manifest.experiments[task.name] = ExperimentRecord(
            code=task.code, has_transfer=bool(task.transfer), extends=task.extends
        )
        self.point_manifest()
        replaced = self._stages_before.get(cell.folder, {}).get(task.name)
        if replaced and not task.is_reusable:  # no later call could ask for that stage
            unpublish(cell.stage(self.folder, replaced))

    # 3. The transfer

    def transfer_stage(self, cell: Cell, name: str) -> Path:
        cells = self.finished_cells(cell.model)
        sources = [(other.dataset, other.stages[name]) for other in cells if name in other.stages]
        return cell.stage(self.folder, f"transfer-{content_hash(sources)[:8]}")

    # What the folder shows

    def point_manifest(self) -> None:
        """Analyse every cell with the job's grader and probes, and name the stages that now make up the tables."""
        for cell in self.finished_cells():
            self._analyse(cell)
        for cell in self.finished_cells():
            cell.stages = {QUESTIONS: self._questions_stage(cell).name, PATHWAYS: self.pathways_stage(cell).name}
            cell.left_out = []
            for name, arguments_key in cell.experiments.items():
                record = self.manifest.experiments[name]
                if record.extends is None or record.extends in cell.stages:
                    _show(cell, name, self._experiment_stage(cell, name, record.code, arguments_key))
                else:
                    cell.left_out.append(name)
        for name, record in self.manifest.experiments.items():
            if record.has_transfer:
                self._point_at_transfers(name)
        self.manifest.analysis = self.job.analysis_record()
        self.manifest.save(self.folder)

    def _point_at_transfers(self, name: str) -> None:
        for model in self.manifest.models:
            cells = [cell for cell in self.finished_cells(model) if name in cell.stages]
            if len(cells) > 1:
                for cell in cells:
                    _show(cell, _transfer_of(name), self.transfer_stage(cell, name))


def _show(cell: Cell, name: str, stage: Path) -> None:
    if is_published(stage):
        cell.stages[name] = stage.name
    else:
        cell.left_out.append(name)


def _transfer_of(name: str) -> str:
    return f"The transfer of {name}"


def _arguments_key(task: ExperimentTask) -> str:
    return content_hash(dict(task.arguments))
