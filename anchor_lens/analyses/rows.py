"""Rows of the `curves`, `effects` and `exclusions` tables, which every experiment shares."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray
from scipy.special import expit

from anchor_lens.analyses.cohort import Cohort
from anchor_lens.results.tables import A_ANCHORED, EVERYONE, Q_ANCHORED
from anchor_lens.stats.bootstrap import Estimate


def curve(
    measure: str,
    series: str,
    layers: Sequence[int],
    estimate: Estimate,
    pathway: str = EVERYONE,
    **further: object,
) -> pd.DataFrame:
    """One line of a figure. An estimate with one column holds at every layer."""
    points = {name: np.broadcast_to(values, len(layers)) for name, values in vars(estimate).items()}
    return pd.DataFrame(
        {"measure": measure, "series": series, "pathway": pathway, "layer": list(layers), **points, **further}
    )


def effect_rows(
    cohort: Cohort, condition: str, after: Float[ndarray, "row layer"], **further: ndarray | float
) -> pd.DataFrame:
    """A row for each example and layer at which `after` was measured."""
    rows, columns = np.nonzero(~np.isnan(after))
    before, after = cohort.clean[rows, columns], after[rows, columns]
    return pd.DataFrame(
        {
            "id": np.array([answer.question.id for answer in cohort.answers], dtype=object)[rows],
            "layer": np.array(cohort.layers)[columns],
            "condition": condition,
            "p_clean": expit(before),
            "p": expit(after),
            "logit_clean": before,
            "logit_change": after - before,
            "flipped": (before > 0) != (after > 0),
            "pathway": np.where(cohort.q_anchored[rows, columns], Q_ANCHORED, A_ANCHORED),
            **{name: np.broadcast_to(values, cohort.clean.shape)[rows, columns] for name, values in further.items()},
        }
    )


def exclusion_rows(scope: str, reasons: Iterable[str] | Mapping[str, int]) -> pd.DataFrame:
    counts = [(scope, reason, count) for reason, count in Counter(reasons).most_common() if count]
    return pd.DataFrame(counts, columns=["scope", "reason", "count"])
