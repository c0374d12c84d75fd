"""Fitting several layers' probes at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_info, threadpool_limits

Item = TypeVar("Item")
Fitted = TypeVar("Fitted")

_MOST_AT_ONCE = 4
"""Each fit holds a layer's activations in memory."""


def fit_each(fit: Callable[[Item], Fitted], items: Sequence[Item]) -> Iterator[Fitted]:
    """`map`, sharing out the threads that BLAS would use: a probe's small products cannot keep them busy."""
    threads = min((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
    workers = min(threads, _MOST_AT_ONCE)
    with threadpool_limits(threads // workers, "blas"), ThreadPoolExecutor(workers) as pool:
        yield from pool.map(fit, items)
