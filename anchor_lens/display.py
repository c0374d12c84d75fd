"""What reaches the user's screen: progress bars, and text made safe to print."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def number_ranges(numbers: Iterable[int]) -> str:
    """`0-2, 5` for 0, 1, 2 and 5."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def track(items: Iterable[Item], description: str, unit: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` under a bar. Work that ends within a second shows none."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    yield from tqdm(items, description, total, unit=unit, delay=1, leave=False, mininterval=0.2 if watched else 15)
