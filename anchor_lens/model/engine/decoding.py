"""Generation, as a series of steps.

1. The prompts for whose keys and values there is room become the active rows. Any others wait.
2. One run of the engine chooses the next token of every active row, and is yielded as a `Step`.
3. Whoever reads the steps calls `stop` for each row that is finished. Nothing here knows of end tokens or limits.
4. The other rows go on. When none is left, the waiting prompts start.

No hook is attached and no lock is held between two steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from anchor_lens.data.spans import Example
from anchor_lens.model.engine.bounded import BoundedEngine
from anchor_lens.model.engine.requests import Draw, Reading, Request


@dataclass(eq=False)
class Row:
    """A prompt whose reply is being generated."""

    index: int
    """The prompt's place among those that were given."""
    so_far: Example
    """The prompt, with the reply's tokens so far."""
    draws: Iterator[Draw] | None
    n_generated: int = 0

    def length(self) -> int:
        return len(self.so_far.ids)

    def next_request(self) -> Request:
        last = [self.length() - 1]
        draw = next(self.draws) if self.draws else None
        return Request(self.so_far, read_at=last, predict_at=last, reply=self, draw=draw)

    def append(self, token: int) -> None:
        self.so_far = replace(self.so_far, ids=(*self.so_far.ids, token))
        self.n_generated += 1


@dataclass(frozen=True)
class Step:
    """One more token for each unfinished row."""

    rows: list[int]
    """The rows, by the places of their prompts."""
    tokens: list[int]
    logprobs: list[float]
    logits: list[float]
    activations: list[dict[str, Tensor]]
    """For each row, by site, what was read at the token before the one that is chosen here."""
    stopped: set[int] = field(default_factory=set)

    def stop(self, row: int) -> None:
        """Give this row no further tokens."""
        self.stopped.add(row)


def decode(
    prompts: Sequence[Example],
    draws: Sequence[Iterator[Draw]] | None,
    engine: BoundedEngine,
    run: Callable[[Sequence[Row]], list[Reading]],
) -> Iterator[Step]:
    """Yield steps until every row has been stopped. `run` computes the next request of each of some rows."""
    waiting = [Row(index, prompt, draws[index] if draws else None) for index, prompt in enumerate(prompts)]
    while waiting:
        active = engine.start_turn(waiting, Row.length)
        waiting = waiting[len(active) :]
        while active:
            readings = run(active)
            step = Step(
                rows=[row.index for row in active],
                tokens=[int(reading.tokens) for reading in readings],
                logprobs=[float(reading.logprobs) for reading in readings],
                logits=[float(reading.logits) for reading in readings],
                activations=[reading.activations for reading in readings],
            )
            yield step
            for row, token in zip(active, step.tokens, strict=True):
                row.append(token)
            active = [row for row in active if row.index not in step.stopped]
            # Once the rows outgrow the cache, some must wait, or all would be computed anew at each step. Those that
            # stay get room to double in length.
            if len(active) > 1 and sum(map(Row.length, active)) > engine.room:
                staying = engine.start_turn(active, lambda row: 2 * row.length())
                waiting = active[len(staying) :] + waiting
                active = staying
