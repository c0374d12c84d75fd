"""Where tasks that need a model are run. The worker here is the calling process; `runs/cluster.py` has Ray's."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from anchor_lens.model.lens import Lens
from anchor_lens.model.memory import release_memory
from anchor_lens.model.source import Loading, ModelSource

Task = Callable[..., Any]
"""A function whose first argument is a `Lens`."""


class Workers:
    """Runs tasks on one model, one after another."""

    count = 1
    """How many tasks can run at the same time."""

    def __init__(self, lens: Lens | None) -> None:
        self._lens = lens

    def lens(self) -> Lens:
        assert self._lens is not None
        return self._lens

    def map(self, task: Task, arguments: Mapping[Any, tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        """Run the task once for each entry of `arguments`, and yield each key with its result, in any order."""
        for key, values in arguments.items():
            yield key, task(self.lens(), *values)

    def call(self, task: Task, *arguments: Any) -> Any:
        ((_, result),) = self.map(task, {None: arguments})
        return result


class LoadingWorkers(Workers):
    """Loads the model when the first task needs it, so that a run with nothing left to do loads none."""

    def __init__(self, source: ModelSource, loading: Loading) -> None:
        super().__init__(None)
        self.source = source
        self.loading = loading

    def lens(self) -> Lens:
        if self._lens is None:
            self._lens = Lens.load(self.source.location, revision=self.source.commit, **vars(self.loading))
        return self._lens

    def close(self) -> None:
        if self._lens is not None:
            self._lens = None
            release_memory()
