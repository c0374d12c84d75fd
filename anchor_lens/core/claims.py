"""The four claims: each one's test against its control, and what the run could have found."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy import ndarray

from anchor_lens.core.cohort import (
    Cohort,
    flips,
)
from anchor_lens.core.information import Information
from anchor_lens.core.layer_probes import Paired, paired_excess
from anchor_lens.results.summary import WORTH
from anchor_lens.results.tables import EVERYONE
from anchor_lens.stats.bootstrap import MIN_GROUP
from anchor_lens.stats.significance import ALPHA, max_null_pvalues, reach, sign_flip_pvalues

_WIDTH = 3.92
"""Of a 95% interval, in standard errors."""
_ONE_SIDED = 1.645
"""How far a one-sided 95% bound lies from its estimate, in standard errors."""


def tokens_claim(cohort: Cohort, cut: Paired) -> pd.DataFrame:
    """The knockout flips more verdicts than a random one does, on the same questions."""
    excess = paired_excess(cohort.clean, cut)
    paired = ~np.isnan(excess[:, 0])
    if paired.sum() < MIN_GROUP:
        return _untestable("tokens", cohort, int(paired.sum()))
    rates = 100 * flips(cohort.clean, np.concatenate([cut.cut[None], cut.controls]))[:, paired].mean(axis=1)
    pvalues = sign_flip_pvalues(excess[paired], cohort.groups[paired], cohort.seed)
    random = rates[1:].mean(axis=0)
    return _rows("tokens", cohort, rates[0], random, pvalues, rates[0] - random, _error(cohort, excess))


def truth_claim(cohort: Cohort, cut: Paired, shuffled_excess: Float[ndarray, "shuffle layer"]) -> pd.DataFrame:
    """That excess is larger than probes fitted to shuffled labels reach at any layer."""
    excess = paired_excess(cohort.clean, cut)
    paired = ~np.isnan(excess[:, 0])
    if paired.sum() < MIN_GROUP:
        return _untestable("truth", cohort, int(paired.sum()))
    observed = 100 * excess[paired].mean(axis=0)
    shuffled = 100 * shuffled_excess
    pvalues = np.where(observed > 0, max_null_pvalues(observed, shuffled), 1.0)
    error = np.maximum(_error(cohort, excess), shuffled.std(axis=0))
    return _rows("truth", cohort, observed, float(shuffled.max()), pvalues, observed - shuffled.mean(axis=0), error)


def groups_claim(cohort: Cohort, gaps: pd.DataFrame) -> pd.DataFrame:
    """Some adjusted gap is not zero. Each layer reports its strongest, beside the same gap raw."""
    strongest = gaps.dropna(subset="p_value").sort_values("p_value", kind="stable").drop_duplicates("layer")
    if strongest.empty:
        sizes = gaps.loc[gaps["among"] != EVERYONE, ["n_q_anchored", "n_a_anchored"]]
        return _untestable("groups", cohort, int(sizes.min(axis=1).max()))
    raw = gaps.loc[gaps["among"] == EVERYONE, ["measure", "layer", "gap"]]
    found = strongest.merge(raw, on=["measure", "layer"], suffixes=("", "_raw"))
    found = found.set_index("layer").reindex(list(cohort.layers))
    # What could have been found is said of accuracy, on which every run can compare the groups.
    accuracy = gaps[(gaps["measure"] == "accuracy") & gaps["p_value"].notna()].dropna(subset="high")
    accuracy = accuracy.sort_values("p_value", kind="stable").drop_duplicates("layer")
    accuracy = accuracy.set_index("layer").reindex(list(cohort.layers))
    gap = accuracy["gap"].abs().to_numpy()
    error = (accuracy["high"] - accuracy["low"]).to_numpy() / _WIDTH
    tested = (found[name].to_numpy(dtype=float) for name in ("gap", "gap_raw", "p_value"))
    return _rows("groups", cohort, next(tested), next(tested), next(tested), gap, error)


def information_claim(cohort: Cohort, information: Information | None) -> pd.DataFrame:
    """One test for all layers together. If it passes, the layers named are those that lose more than the control."""
    if information is None:
        return _rows("information", cohort)
    (loss, control) = information.losses()
    (beyond, error, p_value) = information.evidence()
    rows = _rows("information", cohort, loss, control, p_value, np.array([beyond]), np.array([error]))
    return rows.assign(supported=rows["supported"] & ((loss > np.fmax(control, 0)) | (loss == loss.max())))


def only_where_testable(claim: pd.DataFrame, beats_chance: Bool[ndarray, " layer"]) -> pd.DataFrame:
    """A claim's rows, with no test and no bound at the layers whose probe does not beat chance."""
    claim = claim.assign(beats_chance=beats_chance, supported=claim["supported"] & beats_chance)
    claim.loc[~beats_chance, ["p_value", "at_most", "questions_needed"]] = np.nan
    return claim


def _error(cohort: Cohort, excess: Float[ndarray, "row layer"]) -> Float[ndarray, " layer"]:
    """In points. Rows without any flip still allow a rate of 3 in their number, so it is never less than that needs."""
    mean = cohort.bootstrap.mean(100 * excess)
    return np.asarray(np.fmax((mean.high - mean.low) / _WIDTH, 300 / mean.n / _ONE_SIDED))


def _asked(cohort: Cohort) -> int:
    return len(cohort.answers) + len(cohort.answers.excluded)


def _untestable(claim: str, cohort: Cohort, smaller_group: int) -> pd.DataFrame:
    """With enough questions for half as many again as the least that a group needs, if it has anyone."""
    needed = 1.5 * MIN_GROUP * _asked(cohort) / smaller_group if 0 < smaller_group < MIN_GROUP else np.nan
    return _rows(claim, cohort).assign(questions_needed=50 * np.ceil(needed / 50))


def _rows(
    claim: str,
    cohort: Cohort,
    effect: ndarray | float = np.nan,
    control: ndarray | float = np.nan,
    p_value: ndarray | float = np.nan,
    excess: ndarray | None = None,
    error: ndarray | None = None,
) -> pd.DataFrame:
    """`excess` is the effect beyond its control, and `error` its standard error."""
    rows = pd.DataFrame(
        {"claim": claim, "layer": cohort.layers, "effect": effect, "control": control, "p_value": p_value}
    )
    rows = rows.assign(supported=rows["p_value"] < ALPHA, at_most=np.nan, questions_needed=np.nan)
    if excess is not None and error is not None:
        high, needed = (np.broadcast_to(own, len(rows)) for own in reach(excess, error, WORTH[claim], _asked(cohort)))
        rows = rows.assign(at_most=high, questions_needed=np.nan if rows["supported"].any() else needed)
    return rows
