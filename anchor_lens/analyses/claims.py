"""The three claims that layer curves alone cannot support, each tested at every layer."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort, flips
from anchor_lens.analyses.scoring import paired_excess
from anchor_lens.results.tables import EVERYONE
from anchor_lens.stats.bootstrap import MIN_GROUP
from anchor_lens.stats.significance import ALPHA, max_null_pvalues, sign_flip_pvalues


def tokens_claim(cohort: Cohort, cut: Float[ndarray, "cut row layer"]) -> pd.DataFrame:
    """The knockout flips more verdicts than a random one does, on the same questions."""
    excess = paired_excess(cohort.clean, cut)
    paired = ~np.isnan(excess[:, 0])
    if paired.sum() < MIN_GROUP:
        return _rows("tokens", cohort)
    rates = 100 * flips(cohort.clean, cut)[:, paired].mean(axis=1)
    pvalues = sign_flip_pvalues(excess[paired], cohort.groups[paired], cohort.seed)
    return _rows("tokens", cohort, rates[0], rates[1:].mean(axis=0), pvalues)


def truth_claim(
    cohort: Cohort, cut: Float[ndarray, "cut row layer"], shuffled_excess: Float[ndarray, "shuffle layer"]
) -> pd.DataFrame:
    """That excess is larger than probes fitted to shuffled labels reach at any layer."""
    excess = paired_excess(cohort.clean, cut)
    paired = ~np.isnan(excess[:, 0])
    if paired.sum() < MIN_GROUP:
        return _rows("truth", cohort)
    observed = excess[paired].mean(axis=0)
    pvalues = np.where(observed > 0, max_null_pvalues(observed, shuffled_excess), 1.0)
    return _rows("truth", cohort, 100 * observed, 100 * float(shuffled_excess.max()), pvalues)


def groups_claim(cohort: Cohort, gaps: pd.DataFrame) -> pd.DataFrame:
    """Some adjusted gap is not zero. Each layer reports its strongest, beside the same gap raw."""
    strongest = gaps.dropna(subset="p_value").sort_values("p_value", kind="stable").drop_duplicates("layer")
    raw = gaps.loc[gaps["among"] == EVERYONE, ["measure", "layer", "gap"]]
    found = strongest.merge(raw, on=["measure", "layer"], suffixes=("", "_raw"))
    found = found.set_index("layer").reindex(list(cohort.layers))
    return _rows("groups", cohort, *(found[name].to_numpy(dtype=float) for name in ("gap", "gap_raw", "p_value")))


def _rows(
    claim: str,
    cohort: Cohort,
    effect: ndarray | float = np.nan,
    control: ndarray | float = np.nan,
    p_value: ndarray | float = np.nan,
) -> pd.DataFrame:
    rows = pd.DataFrame(
        {"claim": claim, "layer": cohort.layers, "effect": effect, "control": control, "p_value": p_value}
    )
    return rows.assign(supported=rows["p_value"] < ALPHA)
