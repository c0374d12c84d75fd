"""Intervals and tests against values worked out by hand, or by another library."""

import numpy as np
import pytest
from jaxtyping import TypeCheckError
from scipy import stats
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from anchor_lens.core.cohort import delta_p, flips
from anchor_lens.stats.bootstrap import Bootstrap
from anchor_lens.stats.significance import adjusted_gap, covariates, max_null_pvalues, sign_flip_pvalues


def column(values, dtype=float):
    return np.array(values, dtype=dtype)[:, None]


def test_shapes_are_checked_at_run_time():
    with pytest.raises(TypeCheckError):
        max_null_pvalues(np.zeros(3), np.zeros((5, 4)))


def test_delta_p_follows_the_class_that_the_clean_probe_predicted():
    before, after = np.array([0.9, 0.9, 0.2, 0.2, 0.6]), np.array([0.3, 0.95, 0.7, 0.1, np.nan])
    clean, cut = np.log(before / (1 - before)), np.log(after / (1 - after))
    np.testing.assert_allclose(delta_p(clean, cut), [-60, 5, -50, 10, np.nan])
    np.testing.assert_array_equal(flips(clean, cut), [1, 0, 1, 0, np.nan])


def test_the_interval_of_a_share_is_the_binomials():
    estimate = Bootstrap(np.arange(100), 0, 4000).mean(column([1] * 30 + [0] * 70))
    low, high = stats.binom.ppf([0.025, 0.975], 100, 0.3) / 100
    assert (estimate.value[0], estimate.n[0]) == (pytest.approx(0.3), 100)
    assert (estimate.low[0], estimate.high[0]) == pytest.approx((low, high), abs=0.011)


def test_copies_of_a_question_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=(40, 1))
    once = Bootstrap(np.arange(40), 0).mean(values)
    repeated = Bootstrap(np.repeat(np.arange(40), 5), 0).mean(np.repeat(values, 5, axis=0))
    assert (repeated.low, repeated.high) == (pytest.approx(once.low), pytest.approx(once.high))


def test_a_group_of_under_twenty_is_a_gap():
    among = np.arange(50)[:, None] < [0, 19, 20]
    estimate = Bootstrap(np.arange(50), 0).mean(column(range(50)), among)
    np.testing.assert_array_equal(estimate.value, [np.nan, np.nan, 9.5])
    np.testing.assert_array_equal(np.isnan(estimate.low), [True, True, False])
    assert estimate.n.tolist() == [0, 19, 20]


def test_differences_and_ratios():
    bootstrap, values, first = Bootstrap(np.arange(50), 0), column(range(50)), np.arange(50)[:, None] < 20
    assert bootstrap.difference(values, first, ~first).value[0] == pytest.approx(9.5 - 34.5)
    assert bootstrap.ratio(np.where(first, 1.0, np.nan), values).value[0] == pytest.approx(20 / 190)


def test_auc_with_ties_and_within_strata():
    # Of the six pairs, the positives win four and tie one. Within strata they tie one and win two of three.
    scores, labels = column([3, 2, 1.5, 2, 0] * 4), np.array([True, True, True, False, False] * 4)
    bootstrap = Bootstrap(np.arange(20), 0)
    assert bootstrap.auc(scores, labels).value[0] == pytest.approx(4.5 / 6) == roc_auc_score(labels, scores[:, 0])
    assert bootstrap.auc(scores, labels, np.array([0, 0, 1, 0, 1] * 4)).value[0] == pytest.approx(2.5 / 3)


def test_each_resampled_auc_is_scikit_learns():
    rng = np.random.default_rng(1)
    scores, labels = rng.integers(0, 6, (60, 1)) * 1.0, rng.random(60) < 0.4
    bootstrap = Bootstrap(np.arange(60) // 2, 0, 50)
    resampled = [roc_auc_score(labels, scores[:, 0], sample_weight=w) for w in bootstrap._weights[1:]]
    estimate = bootstrap.auc(scores, labels)
    assert [estimate.low[0], estimate.high[0]] == pytest.approx(np.percentile(resampled, [2.5, 97.5]))


def test_kappa():
    first, second = [True] * 25 + [False] * 25, [True] * 20 + [False] * 5 + [True] * 10 + [False] * 15
    kappa = Bootstrap(np.arange(50), 0).kappa(column(first, bool), column(second, bool)).value[0]
    assert kappa == pytest.approx((0.7 - 0.5) / (1 - 0.5)) == pytest.approx(cohen_kappa_score(first, second))


def test_each_layer_is_compared_with_the_nulls_best_layer():
    null = np.array([[0.1, 0.4], [0.3, 0.0], [0.2, 0.2]])
    assert max_null_pvalues(np.array([0.5, 0.3]), null).tolist() == [1 / 4, 3 / 4]


def test_sign_flips_give_the_exact_sign_test():
    # Seven or eight heads in eight tosses: 9 / 256.
    tosses, alone = column([1] * 7 + [-1] + [0] * 5), np.arange(13)
    assert sign_flip_pvalues(tosses, alone, 0)[0] == pytest.approx(9 / 256, abs=0.012)
    assert sign_flip_pvalues(-tosses, alone, 0, two_sided=True)[0] == pytest.approx(18 / 256, abs=0.016)
    assert sign_flip_pvalues(column([1] * 13), alone // 7, 0)[0] == pytest.approx(1 / 4, abs=0.03)


def test_the_adjusted_gap_by_hand():
    # Means 3 and 1, residuals ±1 twice each: equal noise gives a variance of 4 / 2, above HC3's 16 / 9.
    member = np.array([True, True, False, False])
    gap = adjusted_gap(np.array([4.0, 2, 2, 0]), member, np.full((4, 1), 0.5), np.arange(4))
    assert (gap.value, gap.high - gap.value) == pytest.approx((2, stats.t.ppf(0.975, 3) * 2**0.5))


def test_adjusting_removes_what_the_logit_and_the_relation_explain():
    rng = np.random.default_rng(0)
    logit, relation = rng.uniform(0, 4, 300), rng.integers(0, 3, 300)
    member, basis = logit + relation + rng.normal(size=300) > 3, covariates(logit, relation)
    assert adjusted_gap(5 * logit + 7 * relation + 2 * member, member, basis, np.arange(300)).value == pytest.approx(2)
    assert adjusted_gap(logit, relation == 1, basis, np.arange(300)) is None
    assert not adjusted_gap(np.full(300, 100.0), member, basis, np.arange(300)).contributions.any()


def test_a_gap_in_an_outcome_that_never_varies_has_no_interval():
    chance, groups = np.random.default_rng(0), np.arange(60)
    member, basis = groups % 2 == 0, covariates(chance.normal(size=60), groups % 3)
    for outcome, varies in ((np.ones(60), False), (1.0 * (groups > 3), True)):
        raw = Bootstrap(groups, 0).difference(outcome[:, None], member[:, None], ~member[:, None])
        adjusted = adjusted_gap(outcome, member, basis, groups)
        coefficients = np.linalg.lstsq(np.column_stack([member, basis]), outcome, rcond=None)[0]
        assert [raw.value[0], adjusted.value] == pytest.approx([0, coefficients[0]])
        assert np.isfinite([raw.low[0], raw.high[0], adjusted.low, adjusted.high]).tolist() == [varies] * 4


@pytest.mark.parametrize("gained", [0, 2])
def test_a_paired_difference_mirrors_when_the_sides_are_swapped(gained):
    differences = 100.0 * (np.arange(100) < gained)[:, None]
    resamples = Bootstrap(np.arange(100), 0)
    forward, backward = resamples.paired_rates(differences), resamples.paired_rates(-differences)
    assert [*forward.low, *forward.high] == pytest.approx([*-backward.high, *-backward.low])
    # Wilson's upper bound for none in 100 is z² / (100 + z²).
    assert forward.low[0] == pytest.approx(gained - 100 * 1.96**2 / (100 + 1.96**2), abs=1e-3)
