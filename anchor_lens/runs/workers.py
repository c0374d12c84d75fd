"""Where tasks run. This worker is the calling process; `cluster.py` has the others."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import release_memory
from anchor_lens.model.source import Loading, ModelSource

Task = Callable[..., Any]
"""A function whose first argument is a `Lens`."""


@runtime_checkable
class Workers(Protocol):
    """Runs tasks on one model, which loads when the first task needs it."""

    def map(self, task: Task, arguments: Mapping[Any, tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        """Each key of `arguments` with its task's result, in any order."""

    def close(self) -> None:
        """Free the model."""


class LocalWorker:
    def __init__(self, source: ModelSource, loading: Loading) -> None:
        self._source, self._loading = source, loading
        self._lens: Lens | None = None

    def call(self, task: Task, key: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        if self._lens is None:
            self._lens = Lens.load(self._source.name, revision=self._source.commit, **vars(self._loading))
        return key, task(self._lens, *arguments)

    def map(self, task: Task, arguments: Mapping[Any, tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        return (self.call(task, key, own) for key, own in arguments.items())

    def close(self) -> None:
        if self._lens is not None:
            self._lens = None
            release_memory()
