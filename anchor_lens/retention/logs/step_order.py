"""The order of a log's steps, which shows where a training was resumed, and the limits on its runs and steps.

A resumed training goes back to its last checkpoint, and logs the steps after that a second time. So where a run's steps
go back once, to a step after its first, and then rise again, the later rows of a step replace the earlier ones. Steps
in any other order come from several workers or from sorting, and all their rows count.

1. The log is read once, on the assumption that no step goes back. For nearly all logs that is the only reading.
2. If one does, the whole log is surveyed, and then read again without the rows that were replaced.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.logs.log_records import Record
from anchor_lens.retention.logs.tallies import named_steps

Result = TypeVar("Result")

MAX_RUNS = 100
MAX_STEPS = 200_000
"""Of all the runs in one log together."""


class _WentBack(Exception):
    pass


@dataclass
class _Order:
    """What has been seen of one run's steps."""

    first_step: int = -1
    last_step: int = -1
    n_returns: int = 0
    returned_at_row: int = 0
    steps_before: set[int] = field(default_factory=set)
    steps_after: set[int] = field(default_factory=set)
    """The steps since the first time that they went back."""

    def add(self, row: int, step: int) -> None:
        if self.first_step < 0:
            self.first_step = step
        if step < self.last_step:
            self.n_returns += 1
            self.returned_at_row = row
        self.last_step = step
        (self.steps_after if self.n_returns else self.steps_before).add(step)

    def replaced_steps(self) -> set[int]:
        is_resumed = self.n_returns == 1 and len(self.steps_after) > 1 and min(self.steps_after) > self.first_step
        return self.steps_before & self.steps_after if is_resumed else set()


def read_latest(
    read_records: Callable[[], Iterable[Record]],
    is_relevant: Callable[[Record], bool],
    consume: Callable[[Iterator[Record]], Result],
) -> tuple[Result, dict[str, list[str]]]:
    """Give `consume` the records that no resumed training replaced. It may be called twice, and must start afresh.

    Only relevant records show the order, or are left out. Returns what `consume` did, and each run's notes.
    """

    def step_of(record: Record) -> int | None:
        try:
            return record.count("step") if is_relevant(record) else None
        except AnchorLensError:  # `consume` reports it
            return None

    orders: defaultdict[str, _Order] = defaultdict(_Order)

    def watched(may_go_back: bool) -> Iterator[Record]:
        orders.clear()
        seen = set()
        for row, record in enumerate(read_records()):
            step = step_of(record)
            order = orders[record.run]
            # In a last line that is still being written, 30 may have got only as far as 3.
            if step is not None and not (record.unended and step < order.last_step):
                order.add(row, step)
                seen.add((record.run, step))
            _check_limits(record, len(orders), len(seen))
            if order.n_returns and not may_go_back:
                raise _WentBack
            yield record

    try:
        return consume(watched(may_go_back=False)), {}
    except _WentBack:
        for _ in watched(may_go_back=True):
            pass

    replaced = {run: order.replaced_steps() for run, order in orders.items()}
    latest = (
        record
        for row, record in enumerate(read_records())
        if row >= orders[record.run].returned_at_row or step_of(record) not in replaced.get(record.run, ())
    )
    return consume(latest), {run: list(_notes(order)) for run, order in orders.items()}


def _check_limits(record: Record, n_runs: int, n_steps: int) -> None:
    if n_runs > MAX_RUNS:
        raise AnchorLensError(
            f"At {record.where}, the log is over the limit of {MAX_RUNS} runs. A column called run, run_name or model "
            "names the runs; rename it if it means something else, or pass a part of the log."
        )
    if n_steps > MAX_STEPS:
        raise AnchorLensError(
            f"At {record.where}, the log is over the limit of {MAX_STEPS:,} steps; pass a part of it."
        )


def _notes(order: _Order) -> Iterator[str]:
    resumed_at = min(order.steps_after, default=-1)
    if not order.replaced_steps():
        if resumed_at > order.first_step and order.steps_before & order.steps_after:
            yield (
                "The steps go back, but not just once and then upwards, so all the rows of a step are pooled. "
                "If training was resumed, remove the rows that it replaced."
            )
        return
    yield (
        f"The steps go back to {resumed_at} and rise again, so training was resumed there. "
        f"The later values of {named_steps(order.replaced_steps())} are used."
    )
    not_repeated = {step for step in order.steps_before - order.steps_after if step > resumed_at}
    if not_repeated:
        yield f"The values of {named_steps(not_repeated)} are from before it was resumed, and have no later ones."
