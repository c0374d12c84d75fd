"""Progress bars. Work on a model is counted in questions, and the bar moves after each of the model's passes.

Questions go through the model together, so none is finished until nearly all are. The bar therefore counts parts of
questions:

1. `bar` opens a bar for a number of questions.
2. `share` gives the code inside it a fraction of the work around it. Shares nest: a batch is a share of the bar, and
   the knockout is a share of that batch.
3. `reach` says how much of the innermost share is done. The engine calls it, and knows nothing of the shares.

For example, halfway through a knockout that is a fifth of the first batch of 320 questions, that knockout has added 32
questions. Outside a bar, `share` and `reach` do nothing.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from threading import Timer
from typing import Any, TypeVar

from tqdm import TqdmWarning

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_UPDATES = 0.2
_SECONDS_BETWEEN_UPDATES_IN_A_LOG = 5.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total} {unit} [{elapsed} gone, {remaining} left]"


@dataclass
class _Share:
    """A stretch of a bar, in questions."""

    bar: Any
    start: float
    width: float

    def move_to(self, position: float) -> None:
        position = min(position, self.start + self.width, self.bar.total)
        if position > self.bar.n:
            self.bar.update(position - self.bar.n)


_innermost: ContextVar[_Share | None] = ContextVar("progress", default=None)


@contextmanager
def bar(description: str, n_questions: int) -> Iterator[None]:
    """Count the work inside as this many questions. Inside another bar, the work fills that bar's present share."""
    if _innermost.get() is not None:
        yield
        return
    with _shown_bar(description, n_questions, "questions") as shown, _entered(_Share(shown, 0.0, float(n_questions))):
        yield


@contextmanager
def share(fraction: float) -> Iterator[None]:
    """Count the work inside as this fraction of the enclosing share. With 0, the work moves no bar."""
    outer = _innermost.get()
    if outer is None:
        yield
        return
    inner = _Share(outer.bar, float(outer.bar.n), fraction * outer.width)
    with _entered(inner):
        yield
    outer.move_to(inner.start + inner.width)


def reach(fraction: float) -> None:
    """Say that this fraction of the innermost share is done. A bar never moves back."""
    innermost = _innermost.get()
    if innermost is not None:
        innermost.move_to(innermost.start + fraction * innermost.width)


def track(
    items: Iterable[Item],
    description: str,
    unit: str,
    total: int | None = None,
    size: Callable[[Item], int] | None = None,
) -> Iterator[Item]:
    """Yield the items under a bar that moves after each. An item counts as one `unit`, or as its `size`."""
    if total is None:
        assert isinstance(items, Sized)
        total = sum(map(size, items)) if size else len(items)
    with _shown_bar(description, total, unit) as shown:
        for item in items:
            yield item
            shown.update(size(item) if size else 1)


@contextmanager
def _entered(inner: _Share) -> Iterator[None]:
    token = _innermost.set(inner)
    try:
        yield
    finally:
        _innermost.reset(token)


@contextmanager
def _shown_bar(description: str, total: int, unit: str) -> Iterator[Any]:
    """A bar that stays hidden if the work ends within a second."""
    with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # a notebook without widgets gets plain bars
        from tqdm.auto import tqdm

    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    pause = _SECONDS_BETWEEN_UPDATES if is_watched else _SECONDS_BETWEEN_UPDATES_IN_A_LOG
    with tqdm(
        desc=description,
        total=total,
        unit=unit,
        bar_format=_FORMAT,
        delay=_QUIET_SECONDS,
        leave=False,
        mininterval=pause,
        miniters=0,
        smoothing=0,  # the estimate comes from the mean rate, since passes differ in speed
    ) as shown:
        # Left to itself, the bar would appear only at its first update, which can take minutes.
        reveal = Timer(max(_QUIET_SECONDS, pause) + 0.05, shown.update, [0])
        reveal.daemon = True
        reveal.start()
        try:
            yield shown
        finally:
            reveal.cancel()
