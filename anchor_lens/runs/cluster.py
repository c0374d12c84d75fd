"""Workers on a Ray cluster. Ray places them, restarts them and repeats their lost tasks."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from anchor_lens.errors import AnchorLensError, argument, first_cause
from anchor_lens.model.source import Loading, ModelSource, find_model
from anchor_lens.model.workers import LoadingWorkers, Task

try:
    import ray
    from ray.util import ActorPool
except ImportError:
    raise AnchorLensError(f"{argument('ray')} needs Ray; install anchor-lens with its `ray` extra.") from None

_RETRIES = 5
_STARTS = 4
# Ray's own waits of 30 to 60 seconds are too short where many jobs share a node or its file system.
_PATIENCE = {
    "RAY_raylet_start_wait_time_s": 300,
    "RAY_worker_register_timeout_seconds": 600,
    "RAY_agent_register_timeout_ms": 300_000,
}


class _Worker(LoadingWorkers):
    """A Ray actor that keeps its model loaded. Each task says how to load it, so a restarted actor loads it alike."""

    def __init__(self, source: ModelSource, revision: str, threads: int) -> None:
        super().__init__(source, Loading())
        self._revision: str | None = revision
        torch.set_num_threads(threads)

    def serve(self, loading: Loading, task: Task, key: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        # The same path can hold other weights on another node.
        if self._revision not in (None, self.source.commit):
            if find_model(self.source.name).fingerprint() != self._revision:
                raise AnchorLensError(f"{self.source.name} holds other weights on a worker's node.")
            self._revision = None
        self.loading = loading
        return key, task(self.lens(), *arguments)


class _RayWorkers(LoadingWorkers):
    def __init__(self, source: ModelSource, loading: Loading, gpus: float | None) -> None:
        super().__init__(source, loading)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        gpus = float(any(node.get("GPU") for node in nodes)) if gpus is None else gpus
        # With GPUs, as many workers as they allow. Without, one on each node, using its cores.
        counts = [int(min(node.get("GPU", 0) / gpus, node["CPU"])) if gpus else 1 for node in nodes]
        if not sum(counts):
            raise AnchorLensError(f"No node of the cluster has a core and the {gpus:g} GPUs that a worker needs.")
        threads = min(max(1, int(node["CPU"] // n)) for node, n in zip(nodes, counts, strict=True) if n)
        options = {
            "num_cpus": threads,
            "num_gpus": gpus,
            "max_restarts": _RETRIES,
            "max_task_retries": _RETRIES,
        }
        worker = ray.remote(_Worker).options(**options, scheduling_strategy="SPREAD")
        revision = source.fingerprint()
        self.count = sum(counts)
        from_anywhere = replace(source, name=source.location)
        self._actors = [worker.remote(from_anywhere, revision, threads) for _ in range(self.count)]

    def map(self, task: Task, arguments: Mapping[Any, tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        pool = ActorPool(self._actors)
        try:
            yield from pool.map_unordered(
                lambda actor, item: actor.serve.remote(self.loading, task, *item), list(arguments.items())
            )
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, AnchorLensError):
                raise error.cause from None
            raise
        except ray.exceptions.RayActorError as error:
            raise AnchorLensError("A Ray worker kept dying; repeat the command to go on from here.") from error

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)


@contextmanager
def connected(
    address: str, gpus_per_worker: float | None
) -> Iterator[Callable[[ModelSource, Loading], LoadingWorkers]]:
    """Start Ray on this machine (`local`) or join a cluster, and yield a way to start workers on it."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    for name, wait in _PATIENCE.items():
        os.environ.setdefault(name, str(wait))
    if address == "local":
        _start_here()
    else:
        try:
            ray.init(address, logging_level="warning")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise AnchorLensError(f"Ray could not be reached at {address!r}.") from error
    try:
        yield partial(_RayWorkers, gpus=gpus_per_worker)
    finally:
        ray.shutdown()


def _start_here() -> None:
    """One of Ray's waits is fixed at 30 seconds, which a busy machine can miss. A later try finds its files cached."""
    for tries_left in reversed(range(_STARTS)):
        try:
            ray.init("local", logging_level="warning", include_dashboard=False, _node_ip_address="127.0.0.1")
            return
        except Exception as error:  # that wait ends in a bare Exception
            ray.shutdown()
            if not tries_left:
                raise AnchorLensError(f"Ray did not start on this machine: {first_cause(error)}.") from error
