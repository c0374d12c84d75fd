"""The tests of the pathway analysis's four claims, which docs/methods.md describes.

1. `tokens`: the knockout flips more of the probe's verdicts than a random knockout does.
2. `truth`: that excess of flips is larger than for probes fitted to shuffled labels.
3. `groups`: Q-Anchored and A-Anchored examples differ in more than the probe's verdict.
4. `information`: probes that are refitted after the knockout predict truth less well than after a random knockout.

Each test returns a row per layer, with the effect, its control and a p-value that allows for all layers. The row also
has an upper bound on the effect and the number of questions that would settle it. With those, the summary can tell an
absent effect from too few examples.
"""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy import ndarray

from anchor_lens.core.cohort import Cohort, flips
from anchor_lens.core.information import Information
from anchor_lens.core.layer_probes import Paired, paired_excess
from anchor_lens.data.answer import Segment, reply_id_in, reply_id_of
from anchor_lens.results.tables import EVERYONE
from anchor_lens.results.verdicts import WORTH
from anchor_lens.stats.significance import max_null_pvalues, reach, sign_flip_pvalues
from anchor_lens.thresholds import ALPHA, MIN_GROUP

_INTERVAL_WIDTH = 3.92
"""The width of a 95% interval, in standard errors."""
_ONE_SIDED = 1.645
"""How far a one-sided 95% bound lies from its estimate, in standard errors."""


def tokens_claim(cohort: Cohort, knockout: Paired) -> pd.DataFrame:
    """Test that the knockout flips more verdicts than a random knockout does, on the same questions."""
    excess = paired_excess(cohort.clean, knockout)
    has_control = ~np.isnan(excess[:, 0])
    if has_control.sum() < MIN_GROUP:
        return _untestable("tokens", cohort, int(has_control.sum()))
    knockout_rate = 100 * flips(cohort.clean, knockout.cut)[has_control].mean(axis=0)
    rates_by_draw = 100 * flips(cohort.clean, knockout.controls)[:, has_control].mean(axis=1)
    random_rate = rates_by_draw.mean(axis=0)
    return _claim_rows(
        "tokens",
        cohort,
        effect=knockout_rate,
        control=random_rate,
        p_value=sign_flip_pvalues(excess[has_control], cohort.groups[has_control], cohort.seed),
        excess=knockout_rate - random_rate,
        error=_standard_error(cohort, excess),
    )


def truth_claim(cohort: Cohort, knockout: Paired, shuffled_excess: Float[ndarray, "shuffle layer"]) -> pd.DataFrame:
    """Test that the knockout's excess of flips is larger than probes fitted to shuffled labels reach at any layer."""
    excess = paired_excess(cohort.clean, knockout)
    has_control = ~np.isnan(excess[:, 0])
    if has_control.sum() < MIN_GROUP:
        return _untestable("truth", cohort, int(has_control.sum()))
    observed = 100 * excess[has_control].mean(axis=0)
    shuffled = 100 * shuffled_excess
    return _claim_rows(
        "truth",
        cohort,
        effect=observed,
        control=float(shuffled.max()),
        # Without an excess there is nothing to claim, even if the shuffled probes' excess is lower still.
        p_value=np.where(observed > 0, max_null_pvalues(observed, shuffled), 1.0),
        excess=observed - shuffled.mean(axis=0),
        error=np.maximum(_standard_error(cohort, excess), shuffled.std(axis=0)),
    )


def groups_claim(cohort: Cohort, gaps: pd.DataFrame) -> pd.DataFrame:
    """Test that some adjusted gap between Q-Anchored and A-Anchored examples is not zero.

    A layer's effect is its adjusted gap with the smallest p-value. Its control is the raw gap in the same measure.
    """
    strongest = _strongest_per_layer(gaps.dropna(subset="p_value"))
    if strongest.empty:
        group_sizes = gaps.loc[gaps["among"] != EVERYONE, ["n_q_anchored", "n_a_anchored"]]
        return _untestable("groups", cohort, int(group_sizes.min(axis=1).max()))
    raw_gaps = gaps.loc[gaps["among"] == EVERYONE, ["measure", "layer", "gap"]]
    reported = strongest.merge(raw_gaps, on=["measure", "layer"], suffixes=("", "_raw"))
    reported = reported.set_index("layer").reindex(list(cohort.layers))

    # The bound and the questions needed are those of accuracy, the one measure that every run has.
    accuracy = gaps[(gaps["measure"] == "accuracy") & gaps["p_value"].notna()].dropna(subset="high")
    accuracy = _strongest_per_layer(accuracy).set_index("layer").reindex(list(cohort.layers))
    return _claim_rows(
        "groups",
        cohort,
        effect=reported["gap"].to_numpy(dtype=float),
        control=reported["gap_raw"].to_numpy(dtype=float),
        p_value=reported["p_value"].to_numpy(dtype=float),
        excess=accuracy["gap"].abs().to_numpy(),
        error=(accuracy["high"] - accuracy["low"]).to_numpy() / _INTERVAL_WIDTH,
    )


def information_claim(cohort: Cohort, information: Information | None) -> pd.DataFrame:
    """Test that the knockout removes information about truth, with one p-value for all layers together.

    If the test passes, the claim is supported at the layer that loses most AUC, and at every layer whose loss is
    positive and larger than the control label's.
    """
    if information is None:
        return _claim_rows("information", cohort)
    truth_loss, letter_loss = information.losses()
    unexplained_loss, error, p_value = information.evidence()
    rows = _claim_rows(
        "information",
        cohort,
        effect=truth_loss,
        control=letter_loss,
        p_value=p_value,
        excess=np.array([unexplained_loss]),
        error=np.array([error]),
    )
    exceeds_control = truth_loss > np.fmax(letter_loss, 0)
    is_largest = truth_loss == truth_loss.max()
    return rows.assign(supported=rows["supported"] & (exceeds_control | is_largest))


def only_where_testable(claim: pd.DataFrame, beats_chance: Bool[ndarray, " layer"]) -> pd.DataFrame:
    """Return a claim's rows, with no test and no bound at the layers whose probe does not beat chance."""
    claim = claim.assign(beats_chance=beats_chance, supported=claim["supported"] & beats_chance)
    claim.loc[~beats_chance, ["p_value", "at_most", "questions_needed"]] = np.nan
    if claim["supported"].any():  # the claim is settled, and needs no more questions
        claim["questions_needed"] = np.nan
    return claim


def _strongest_per_layer(gaps: pd.DataFrame) -> pd.DataFrame:
    """Keep each layer's gap with the smallest p-value."""
    return gaps.sort_values("p_value", kind="stable").drop_duplicates("layer")


def _standard_error(cohort: Cohort, excess: Float[ndarray, "row layer"]) -> Float[ndarray, " layer"]:
    """Return the standard error of the mean excess of flips, in percentage points."""
    mean = cohort.bootstrap.mean(100 * excess)
    resampled_error = (mean.high - mean.low) / _INTERVAL_WIDTH
    # The rule of three: even with no flip in n rows, the one-sided 95% bound on the rate is 3 / n, or 300 / n points.
    smallest_error = 300 / mean.n / _ONE_SIDED
    return np.asarray(np.fmax(resampled_error, smallest_error))


def _n_questions_asked(cohort: Cohort) -> int:
    """Count the questions behind the rows and behind those left out. The segments of one reply count once."""
    answers = cohort.answers
    if any(isinstance(answer, Segment) for answer in answers):
        return len({*map(reply_id_of, answers), *map(reply_id_in, answers.excluded)})
    return len(answers) + len(answers.excluded)


def _untestable(claim: str, cohort: Cohort, smaller_group_size: int) -> pd.DataFrame:
    """Return a claim's rows without a test, for a run in which a group has too few examples.

    `questions_needed` would bring that group to 1.5 times `MIN_GROUP`, and is rounded up to a multiple of 50. It is NaN
    if the group is empty, or is not too small.
    """
    needed = np.nan
    if 0 < smaller_group_size < MIN_GROUP:
        needed = 1.5 * MIN_GROUP * _n_questions_asked(cohort) / smaller_group_size
    return _claim_rows(claim, cohort).assign(questions_needed=50 * np.ceil(needed / 50))


def _claim_rows(
    claim: str,
    cohort: Cohort,
    effect: ndarray | float = np.nan,
    control: ndarray | float = np.nan,
    p_value: ndarray | float = np.nan,
    excess: ndarray | None = None,
    error: ndarray | None = None,
) -> pd.DataFrame:
    """Return a claim's table, with a row per layer.

    `excess` is the effect beyond its control, and `error` is its standard error. They give the columns `at_most` and
    `questions_needed`, and have a value for each layer or one value for all.
    """
    rows = pd.DataFrame(
        {"claim": claim, "layer": cohort.layers, "effect": effect, "control": control, "p_value": p_value}
    )
    rows = rows.assign(supported=rows["p_value"] < ALPHA, at_most=np.nan, questions_needed=np.nan)
    if excess is None or error is None:
        return rows
    upper_bound, needed = reach(excess, error, WORTH[claim], _n_questions_asked(cohort))
    return rows.assign(
        at_most=np.broadcast_to(upper_bound, len(rows)), questions_needed=np.broadcast_to(needed, len(rows))
    )
