"""An engine that keeps within the free memory.

1. Requests whose keys and values would not fit together take turns, and the cache is emptied between the turns.
2. If memory runs out all the same, the requests of a turn and the tokens of a pass are halved for another try.
3. A request that fails alone, in the smallest passes, raises `DoesNotFit`.

What is learnt in step 2 holds for one workspace. The next workspace starts at full size again.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from anchor_lens import progress
from anchor_lens.data.spans import Example
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.model.engine.checked_model import CheckedModel
from anchor_lens.model.engine.engines import Engine, SingleEngine, new_engine, under_budget
from anchor_lens.model.engine.requests import Plan, Reading, Request
from anchor_lens.model.memory import is_out_of_memory, release_memory

Item = TypeVar("Item")
_SMALLEST_PASS = 8


class DoesNotFit(AnchorLensError):
    """One text needs more memory than there is, even by itself."""

    example: Example


class BoundedEngine:
    def __init__(self, model: CheckedModel, keep_streams: bool) -> None:
        self._model = model
        self._keep_streams = keep_streams
        self._engine = new_engine(model, keep_streams)
        self.room = model.adapter.cache_room()
        """How many tokens the requests that run together may have."""
        self._takes_turns = False

    def start_turn(self, items: Sequence[Item], n_tokens: Callable[[Item], int]) -> list[Item]:
        """Return the first items, as many as there is room for and at least one, and make room for them."""
        turn = next(under_budget(items, n_tokens, self.room))
        if len(turn) < len(items):
            self._takes_turns = True
        if self._takes_turns:
            self._empty_cache(self._engine.pass_tokens)
        return turn

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        readings: list[Reading] = []
        # A step of generation builds on what the step before it left in the cache, so it starts no new turn.
        continues_turn = bool(requests) and requests[0].reply is not None and _total_tokens(requests) <= self.room
        has_failed = False
        while len(readings) < len(requests):
            waiting = requests[len(readings) :]
            if continues_turn and not has_failed:
                turn = list(waiting)
            else:
                turn = self.start_turn(waiting, lambda request: request.n_tokens)
            with progress.share(len(turn) / len(requests)):
                finished = _unless_out_of_memory(self._engine, turn, plan)
            if finished is not None:
                readings += finished
                continue
            if has_failed and len(turn) == 1 and self._engine.pass_tokens <= _SMALLEST_PASS:
                raise self._does_not_fit(turn[0])
            has_failed = True
            if len(turn) > 1:
                self.room = _total_tokens(turn) // 2
            self._empty_cache(max(1, self._engine.pass_tokens // 2))
            release_memory()
            warnings.warn("Out of memory; going on with smaller batches.", AnchorLensWarning, stacklevel=2)
        return readings

    def run_alone(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        """Run each request in a pass of its own, with no cache."""
        readings = []
        engine = SingleEngine(self._model)
        for request in requests:
            with progress.share(1 / len(requests)):
                finished = _unless_out_of_memory(engine, [request], plan)
                if finished is None:
                    self._empty_cache(self._engine.pass_tokens)
                    release_memory()
                    warnings.warn("Out of memory; going on with an empty cache.", AnchorLensWarning, stacklevel=2)
                    finished = _unless_out_of_memory(engine, [request], plan)
            if finished is None:
                raise self._does_not_fit(request)
            readings += finished
        return readings

    def _empty_cache(self, pass_tokens: int) -> None:
        self._engine = new_engine(self._model, self._keep_streams)
        self._engine.pass_tokens = pass_tokens

    def _does_not_fit(self, request: Request) -> DoesNotFit:
        advice = "shorter texts" if self._model.adapter.is_half_precision else "bfloat16"
        error = DoesNotFit(
            f"Out of memory even for {request.example.label} alone, with its {request.n_tokens} tokens; "
            f"try {advice} or a device map."
        )
        error.example = request.example
        return error


def _total_tokens(requests: Sequence[Request]) -> int:
    return sum(request.n_tokens for request in requests)


def _unless_out_of_memory(engine: Engine, requests: Sequence[Request], plan: Plan) -> list[Reading] | None:
    """This is a function of its own so that a failed pass's tensors are free by the time it returns."""
    try:
        return engine.run(requests, plan)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    return None
