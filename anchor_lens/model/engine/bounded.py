"""An engine that keeps within the free memory, by running fewer requests together and fewer tokens in a pass."""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from anchor_lens.data.spans import Example
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.model.adapters import Adapter
from anchor_lens.model.engine.engines import Engine, SingleEngine, under_budget
from anchor_lens.model.engine.forward import Plan, Reading
from anchor_lens.model.engine.layout import Request
from anchor_lens.model.memory import is_out_of_memory, release_memory

Item = TypeVar("Item")
_SMALLEST_PASS = 8


class DoesNotFit(AnchorLensError):
    """One text needs more memory than there is, even by itself."""

    example: Example


class BoundedEngine:
    """What it learns from running out of memory holds for one shard. The next starts at full size again."""

    def __init__(self, adapter: Adapter, engine_type: Callable[[Adapter], Engine]) -> None:
        self._adapter = adapter
        self._engine_type = engine_type
        self._engine = engine_type(adapter)
        self.room = adapter.cache_room()
        """How many tokens the requests that run together may have."""
        self._is_cramped = False
        """Whether requests have had to be split, so that earlier ones must make way for later ones."""

    def first_batch(self, items: Sequence[Item], tokens: Callable[[Item], int]) -> list[Item]:
        """As many of the items as the cache has room for, and at least one."""
        batch = next(under_budget(items, tokens, self.room))
        self._is_cramped = self._is_cramped or len(batch) < len(items)
        if self._is_cramped:
            self._empty_cache(self._engine.pass_tokens)
        return batch

    def run(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        readings: list[Reading] = []
        # A step of generation builds on what the step before it left in the cache.
        goes_on = bool(requests) and requests[0].branch is not None and sum(map(_tokens, requests)) <= self.room
        has_failed = False
        while waiting := requests[len(readings) :]:
            batch = list(waiting) if goes_on and not has_failed else self.first_batch(waiting, _tokens)
            done = _unless_out_of_memory(self._engine, batch, plan)
            if done is not None:
                readings += done
                continue
            if has_failed and len(batch) == 1 and self._engine.pass_tokens <= _SMALLEST_PASS:
                raise self._does_not_fit(batch[0])
            has_failed = True
            if len(batch) > 1:
                self.room = sum(map(_tokens, batch)) // 2
            self._empty_cache(max(1, self._engine.pass_tokens // 2))
            release_memory()
            warnings.warn("Out of memory; going on with smaller batches.", AnchorLensWarning, stacklevel=2)
        return readings

    def run_alone(self, requests: Sequence[Request], plan: Plan) -> list[Reading]:
        """Each request in a pass of its own, with no cache."""
        readings = []
        engine = SingleEngine(self._adapter)
        for request in requests:
            done = _unless_out_of_memory(engine, [request], plan)
            if done is None:
                self._empty_cache(self._engine.pass_tokens)
                release_memory()
                warnings.warn("Out of memory; going on with an empty cache.", AnchorLensWarning, stacklevel=2)
                done = _unless_out_of_memory(engine, [request], plan)
                if done is None:
                    raise self._does_not_fit(request)
            readings += done
        return readings

    def _empty_cache(self, pass_tokens: int) -> None:
        self._engine = self._engine_type(self._adapter)
        self._engine.pass_tokens = pass_tokens

    def _does_not_fit(self, request: Request) -> DoesNotFit:
        advice = "shorter texts" if self._adapter.is_half_precision else "bfloat16"
        error = DoesNotFit(
            f"Out of memory even for {request.example.label} alone, with its {_tokens(request)} tokens; "
            f"try {advice} or a device map."
        )
        error.example = request.example
        return error


def _tokens(request: Request) -> int:
    return len(request.example.ids)


def _unless_out_of_memory(engine: Engine, requests: Sequence[Request], plan: Plan) -> list[Reading] | None:
    """A function of its own, so that a failed pass's tensors are free by the time it returns."""
    try:
        return engine.run(requests, plan)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    return None
