"""The steps of a study, which `al.analyses.pathways` and a run both go through.

For each dataset:

1. Measure the shards.
2. Analyse them: fit the probes, and test the claims.
3. Run each experiment and hook on that analysis.

Then, for all the datasets together:

4. Transfer. An experiment that fits something, as detection does, tries each dataset's fit on the other datasets.

The steps keep nothing. They ask a `Record` what is still to do, and give it what they compute. The record of `pathways`
is in memory and starts empty. A run's record is its folder, and so a run resumes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from anchor_lens.core.measuring import Measuring, Rows
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.scheduling import measure_shards
from anchor_lens.core.shards import Shard
from anchor_lens.errors import UndefinedError
from anchor_lens.model.lens import Lens
from anchor_lens.model.workers import Task, Workers
from anchor_lens.results.tables import Results, noted
from anchor_lens.results.tasks import ExperimentTask

Key = TypeVar("Key")


class Record(ABC):
    """One model's work on one dataset."""

    label: str
    """What the progress bar calls the measuring."""

    @abstractmethod
    def measuring(self) -> Measuring: ...

    @abstractmethod
    def unmeasured_shards(self) -> Mapping[Any, Rows]: ...

    @abstractmethod
    def keep_shard(self, key: Any, shard: Shard) -> None: ...

    @abstractmethod
    def analyse(self) -> None:
        """Make and keep the analysis, now that every shard is there."""

    @abstractmethod
    def analysis(self) -> PathwayResult: ...

    @abstractmethod
    def unfinished(self, tasks: Sequence[ExperimentTask]) -> list[ExperimentTask]:
        """Those of the experiments that have to be run on this dataset."""

    @abstractmethod
    def keep_results(self, task: ExperimentTask, results: Results) -> None: ...

    def experimenting(self) -> AbstractContextManager[None]:
        """The context of the experiments, in which a record can react to one that fails."""
        return nullcontext()


class RecordAmongOthers(Record):
    """A record in a study of several datasets, between which an experiment can transfer."""

    @abstractmethod
    def has_results(self, task: ExperimentTask) -> bool: ...

    @abstractmethod
    def results(self, task: ExperimentTask) -> Results: ...

    @abstractmethod
    def has_transfer(self, task: ExperimentTask) -> bool: ...

    @abstractmethod
    def keep_transfer(self, task: ExperimentTask, results: Results) -> None: ...


def carry_out(
    workers: Workers,
    records: Iterable[Record],
    tasks: Sequence[ExperimentTask],
    all_finished: Callable[[], Sequence[RecordAmongOthers]] = list,
) -> None:
    """Take one model's records through the steps. `all_finished` lists them with those of earlier calls."""
    for record in records:
        measure_shards(workers, record.measuring(), record.unmeasured_shards(), record.keep_shard, record.label)
        record.analyse()
        _run_experiments(workers, record, tasks)

    finished = all_finished()
    for record in finished:  # an earlier call's dataset follows an experiment whose code has changed
        _run_experiments(workers, record, tasks)
    for task in tasks:
        _transfer_between(workers, [record for record in finished if record.has_results(task)], task)


def _run_experiments(workers: Workers, record: Record, tasks: Sequence[ExperimentTask]) -> None:
    unfinished = {task.name: task for task in record.unfinished(tasks)}
    if not unfinished:
        return
    analysis = record.analysis()
    with record.experimenting():
        for name, results in workers.map(run_experiment, {name: (analysis, task) for name, task in unfinished.items()}):
            record.keep_results(unfinished[name], results)


def run_experiment(lens: Lens, analysis: PathwayResult, task: ExperimentTask) -> Results:
    """An experiment that is undefined on these answers gives a note that says so, and the study goes on."""
    try:
        return task.work(lens, analysis, **task.arguments)
    except UndefinedError as error:
        return noted([f"There is no {task.name}. {error}"], analysis.examples.model, analysis.examples.dataset)


def _transfer_between(workers: Workers, records: Sequence[RecordAmongOthers], task: ExperimentTask) -> None:
    if task.transfer is None or len(records) < 2:
        return
    wanted = [index for index, record in enumerate(records) if not record.has_transfer(task)]
    if wanted:
        fitted = {index: (record.analysis(), record.results(task)) for index, record in enumerate(records)}
        for index, results in transfers(workers, task.transfer, fitted, wanted):
            records[index].keep_transfer(task, results)


def transfers(
    workers: Workers, transfer: Task, fitted: Mapping[Key, tuple[Any, Results]], wanted: Iterable[Key]
) -> Iterator[tuple[Key, Results]]:
    """Try what was fitted on all the other datasets on each `wanted` one.

    `fitted` has each dataset's rows, in the form that `transfer` takes them, and the results of fitting on those rows.
    """
    arguments = {
        tested: (*fitted[tested], [pair for other, pair in fitted.items() if other != tested]) for tested in wanted
    }
    return workers.map(transfer, arguments)
