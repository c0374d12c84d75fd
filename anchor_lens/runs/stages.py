"""A run's stages in order. Each is skipped if its folder is already there and whole."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from anchor_lens.analyses.rows import exclusion_rows
from anchor_lens.analyses.split import analyse, describe_answers, merged_answers
from anchor_lens.data.questions import Questions, questions_hash
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensWarning, UndefinedError
from anchor_lens.figures.saving import FIGURES_FOLDER
from anchor_lens.figures.saving import save as save_figures
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.shards import shard_questions
from anchor_lens.model.source import Loading, ModelSource
from anchor_lens.report.page import write_report
from anchor_lens.results.parquet import TABLES_FOLDER
from anchor_lens.results.tables import Results, combine, labelled, noted
from anchor_lens.runs import detecting, files, tasks
from anchor_lens.runs.job import Job, slug
from anchor_lens.runs.layout import Layout
from anchor_lens.runs.manifest import Cell, DatasetRecord, Manifest
from anchor_lens.runs.results import read_results, write_results
from anchor_lens.runs.workers import LocalWorker, Workers
from anchor_lens.store import damage, is_done, publishing

StartWorkers = Callable[[ModelSource, Loading], Workers]


class Stages:
    def __init__(self, job: Job, folder: Path, manifest: Manifest, start_workers: StartWorkers = LocalWorker) -> None:
        self._job, self._folder, self._manifest, self._start_workers = job, folder, manifest, start_workers
        self._layout = Layout(job, folder, manifest)

    def run(self, revisions: dict[str, str]) -> None:
        job, manifest = self._job, self._manifest
        for source in job.models:
            # A model that was begun in one precision must go on in it, whatever the device would choose.
            known = manifest.models.get(source.name)
            loading = replace(job.loading, dtype=known.dtype) if known else job.loading
            with closing(self._start_workers(source, loading)) as workers:
                if not known:
                    manifest.models |= workers.map(
                        tasks.describe_model, {source.name: (job.recipe, revisions[source.name])}
                    )
                for questions in job.datasets:
                    cell = self._measure(workers, source.name, questions)
                    self._analyse(cell)
                    try:
                        self._experiment(workers, cell)
                    except Exception:  # a broken hook must not hide the results that are already there
                        self._report()
                        raise
        self._report()

    def _measure(self, workers: Workers, model: str, questions: Questions) -> Cell:
        shards = shard_questions(questions, self._job.recipe.prompt)
        cell = self._register(model, questions, len(shards))
        pending = {
            path: (self._job.recipe, shard)
            for path, shard in zip(self._layout.shards(cell), shards, strict=True)
            if not is_done(path)
        }
        done = workers.map(tasks.measure_shard, pending)
        for path, shard in track(done, f"{slug(model)} on {slug(questions.name)}", "shard", len(pending)):
            with publishing(path) as draft:
                files.write_shard(shard, draft)
        return cell

    def _register(self, model: str, questions: Questions, n_shards: int) -> Cell:
        manifest = self._manifest
        for cell in manifest.cells:
            if (cell.model, cell.dataset) == (model, questions.name):
                return cell
        manifest.datasets[questions.name] = DatasetRecord(
            fingerprint=questions_hash(questions),
            questions=len(questions),
            dropped=dict(questions.dropped),
            notes=list(questions.notes),
        )
        name = f"{slug(model)}-{slug(questions.name)}-{content_hash(model, questions.name)[:8]}"
        manifest.cells.append(Cell(model=model, dataset=questions.name, folder=name, shards=n_shards))
        manifest.save(self._folder)
        return manifest.cells[-1]

    def _analyse(self, cell: Cell) -> None:
        """Grade and probe. Where no probe can be fitted, the answers and the reason are still kept."""
        job, path = self._job, self._layout.analysis(cell, "pathways")
        if is_done(path):
            return
        cases = self._layout.cases(cell)
        with publishing(path) as draft:
            try:
                files.write_pathways(analyse(cases.shards, cases.layers, job.recipe.measure, job.probes), draft)
            except UndefinedError as error:
                described = describe_answers(merged_answers(cases.shards), job.recipe.measure)
                write_results(replace(described, overview=described.overview.assign(failure=str(error))), draft)

    def _experiment(self, workers: Workers, cell: Cell) -> None:
        if not files.has_probes(path := self._layout.analysis(cell, "pathways")):
            return
        wanted = {self._layout.analysis(cell, e.folder_name): e for e in tasks.further_experiments(self._job)}
        cell.experiments |= {experiment.name: experiment.folder_name for experiment in wanted.values()}
        self._manifest.save(self._folder)
        pending = [target for target in wanted if not is_done(target)]
        if pending:
            result = files.read_pathways(path, cell.model, cell.dataset, self._job.recipe.measure)
            for target, found in workers.map(tasks.run_experiment, {t: (result, wanted[t]) for t in pending}):
                with publishing(target) as draft:
                    write_results(found, draft)
        if detecting.NAME in self._job.experiments:
            detecting.run_detection(self._layout, workers, cell)

    def _report(self) -> None:
        """Tables and figures for all that the folder holds, also from earlier commands."""
        parts = [part for cell in self._manifest.cells for part in self._parts(cell)]
        results = combine([*parts, *detecting.publish_detectors(self._layout)])
        with publishing(self._folder / TABLES_FOLDER) as draft:
            write_results(results, draft)
        self._manifest.analysis = self._job.analysis_record()
        self._manifest.save(self._folder)
        save_figures(results, self._folder / FIGURES_FOLDER)
        write_report(self._folder, results, manifests={self._folder.name: self._manifest.model_dump()})

    def _parts(self, cell: Cell) -> Iterator[Results]:
        pathways = self._layout.analysis(cell, "pathways")
        if damage(pathways):
            if not all(map(is_done, self._layout.shards(cell))):
                message = f"{cell.model} on {cell.dataset} is unfinished, and is left out of the figures."
                warnings.warn(message, AnchorLensWarning, stacklevel=2)
                return
            self._analyse(cell)
        dataset = self._manifest.datasets[cell.dataset]
        notes = [*self._manifest.models[cell.model].notes, *dataset.notes]
        yield Results(exclusions=labelled(exclusion_rows("the dataset", dataset.dropped), cell.model, cell.dataset))
        yield read_results(pathways)
        for name, folder_name in cell.experiments.items():
            if is_done(path := self._layout.analysis(cell, folder_name)):
                yield read_results(path)
            else:
                notes.append(f"{name} is left out: it has not finished with the present grader and probes.")
        yield noted(notes, cell.model, cell.dataset)
