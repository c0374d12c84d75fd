"""Shares of counts, with Wilson's 95% interval."""

import math
from functools import lru_cache

from scipy.stats import binomtest


@lru_cache(maxsize=4096)
def wilson(hits: int, total: int) -> tuple[float, float]:
    """Return the lower and upper end of Wilson's 95% interval for `hits / total`."""
    interval = binomtest(hits, total).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def share(name: str, hits: int, total: int) -> dict[str, float]:
    """Return the table columns `name`, `name_low` and `name_high`. With a total of 0 they are NaN, never 0."""
    if not total:
        return dict.fromkeys((name, f"{name}_low", f"{name}_high"), math.nan)
    low, high = wilson(hits, total)
    return {name: hits / total, f"{name}_low": low, f"{name}_high": high}
