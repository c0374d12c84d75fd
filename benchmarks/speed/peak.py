"""The time and the peak memory of a call."""

import threading
import time
from collections.abc import Callable

import psutil


def time_and_memory(call: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds that a call takes, and the most megabytes that it adds to the process."""
    process = psutil.Process()
    finished = threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    started = time.perf_counter()
    try:
        call()
    finally:
        finished.set()
    return time.perf_counter() - started, (max(sizes) - sizes[0]) / 1e6
