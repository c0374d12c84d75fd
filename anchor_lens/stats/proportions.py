"""Shares of counts, with Wilson's 95% interval."""

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def share(name: str, hits: int, total: int) -> dict[str, float]:
    """`name`, `name_low` and `name_high`. A share of nothing is NaN, never 0."""
    if not total:
        return dict.fromkeys((name, f"{name}_low", f"{name}_high"), math.nan)
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    value = hits / total
    return {
        name: value,
        f"{name}_low": min(value, max(0.0, centre - margin)),
        f"{name}_high": max(value, min(1.0, centre + margin)),
    }
