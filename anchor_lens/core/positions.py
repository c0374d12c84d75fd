"""How accuracy and the knockout's effect change along a long reply.

The knockout may flip fewer of the later segments because those rest on the earlier ones. But it may also do so only
because they are more often wrong, or because the probe is surer of them. So:

1. Each rate is given by position beside its random control, for all segments and for the right and wrong ones apart.
2. The knockout's excess over its control is compared between first and later segments twice: raw, and among segments
   with the same grade, the same relation and a like score from the clean probe.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy import ndarray

from anchor_lens.core.cohort import Cohort, curve, flips
from anchor_lens.core.layer_probes import Paired
from anchor_lens.stats.bootstrap import Estimate
from anchor_lens.stats.significance import adjusted_gap, covariates, stratum_intercepts
from anchor_lens.thresholds import MIN_GROUP


class ByPosition:
    """The segments of a cohort, as one layer's probe judges them before and after the cuts."""

    def __init__(self, cohort: Cohort, logits: Paired, layer: int) -> None:
        assert cohort.positions is not None
        column = cohort.layers.index(layer)
        self._cohort = cohort
        self._layer = layer
        self._positions = cohort.positions
        self._clean = cohort.clean[:, column]
        self._control = 100 * flips(self._clean, logits.controls[..., column]).mean(axis=0)
        self._knockout = np.where(np.isnan(self._control), np.nan, 100 * flips(self._clean, logits.cut[:, column]))

    def curves(self) -> Iterator[pd.DataFrame]:
        bootstrap = self._cohort.bootstrap
        correct = self._cohort.correct[:, None]
        # Beyond the last position that has enough segments, the figure would be empty.
        last = np.flatnonzero(np.bincount(self._positions) >= MIN_GROUP).max(initial=1)
        shown = np.arange(1, last + 1)
        at_position = self._positions[:, None] == shown

        def line(measure: str, series: str, estimate: Estimate) -> pd.DataFrame:
            return curve(measure, series, [self._layer] * len(shown), estimate, position=shown)

        yield line("by_position", "accuracy", bootstrap.rate(100.0 * correct, at_position))
        for series, rates in (("knockout", self._knockout), ("random", self._control)):
            yield line("by_position", series, bootstrap.rate(rates[:, None], at_position))
            for grade, has_grade in (("right", correct), ("wrong", ~correct)):
                estimate = bootstrap.rate(rates[:, None], at_position & has_grade)
                yield line("by_position_and_grade", f"{series}_{grade}", estimate)

    def headline(self) -> dict[str, float]:
        """Return the columns that the table `overview` gains. Each gap is the first segments' less the later ones'."""
        rows = ~np.isnan(self._knockout)
        is_first = self._positions[rows] == 1
        if min(is_first.sum(), (~is_first).sum()) < MIN_GROUP:
            return {}
        columns = {}
        for name, members in (("first", is_first), ("later", ~is_first)):
            columns[f"flip_rate_{name}"] = float(self._knockout[rows][members].mean())
            columns[f"flip_rate_{name}_random"] = float(self._control[rows][members].mean())
        grade_and_verdict = 2 * self._cohort.correct + (self._clean > 0)
        alike = np.column_stack([grade_and_verdict, self._cohort.relations])
        columns |= self._gap("position_gap", rows, stratum_intercepts(np.zeros(rows.sum(), dtype=int)).toarray())
        columns |= self._gap("adjusted_position_gap", rows, covariates(self._clean[rows], alike[rows]))
        return columns

    def _gap(self, name: str, rows: Bool[ndarray, " row"], basis: Float[ndarray, "chosen term"]) -> dict[str, float]:
        excess = self._knockout - self._control
        gap = adjusted_gap(excess[rows], self._positions[rows] == 1, basis, self._cohort.groups[rows])
        values = (gap.value, gap.low, gap.high) if gap else (np.nan,) * 3
        return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
