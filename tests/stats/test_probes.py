import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import anchor_lens as al
from anchor_lens.probes.crossfit import auc, cross_fit, inner_auc, require_both_classes
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.probes.logistic import fit_logistic
from anchor_lens.probes.probe import ProbeSettings

SETTINGS = ProbeSettings(probe_c=0.1, balance=False)


def problem(rows, width):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, width))
    features = (shared + rng.normal(size=(rows, width))) * rng.uniform(0.01, 50, width) + rng.normal(0, 100, width)
    features[:, 0] = 7
    return features, shared[:, 1] + rng.normal(size=rows) > 0.5


def reference(features, labels, c):
    solver = LogisticRegression(C=c, tol=1e-10, solver="newton-cholesky")
    return make_pipeline(StandardScaler(), solver).fit(features, labels)


@pytest.mark.parametrize(("rows", "width"), [(60, 150), (300, 20)])
def test_joint_fits_equal_scikit_learns_one_by_one(rows, width):
    features, labels = problem(rows, width)
    sets, strengths = np.column_stack([labels, labels, labels[::-1]]), np.array([0.01, 1.0, 0.1])
    terms = fit_logistic(features, sets, strengths)
    for fit, c in enumerate(strengths):
        expected = reference(features, sets[:, fit], c).decision_function(features)
        np.testing.assert_allclose(features @ terms[:-1, fit] + terms[-1, fit], expected, atol=1e-3)


def test_a_folds_own_rows_and_labels_do_not_reach_its_probe_or_its_choice_of_layer():
    features, labels = problem(100, 10)
    folds = np.arange(100) % 5
    other_labels, other_features = labels ^ (folds == 2), np.where((folds == 2)[:, None], 0, features)
    one, other = (
        cross_fit(features, labels[:, None], folds, SETTINGS),
        cross_fit(other_features, other_labels[:, None], folds, SETTINGS),
    )
    assert [np.array_equal(a.linear, b.linear) for (a,), (b,) in zip(one.probes, other.probes, strict=True)] == [
        f == 2 for f in range(5)
    ]
    assert (
        inner_auc(features, labels, folds, SETTINGS)[2] == inner_auc(other_features, other_labels, folds, SETTINGS)[2]
    )
    expected = reference(features[folds != 3], labels[folds != 3], 0.1).decision_function(features[folds == 3])
    np.testing.assert_allclose(one.logits(features)[folds == 3, 0], expected, atol=1e-3)


def test_auc_equals_scikit_learns():
    features, labels = problem(80, 4)
    expected = [roc_auc_score(labels, scores) for scores in features.round(-1).T]
    np.testing.assert_allclose(auc(features.round(-1), labels[:, None], np.zeros(80, dtype=int)), expected)


def test_rows_linked_by_question_or_subject_share_a_fold():
    pairs = [("Q1", "a"), ("q1 ", "b"), ("Q2", "B"), ("Q3", None), ("Q4", None), ("Q5", "c")]
    groups = related_groups([al.Question(text, subject=subject) for text, subject in pairs])
    assert groups[0] == groups[1] == groups[2]
    assert len(set(groups)) == 4
    folds = assign_folds(groups, 3, seed=0)
    assert len(set(folds[:3])) == 1
    assert sorted(np.bincount(folds)) == [1, 2, 3]


@pytest.mark.parametrize(("n_correct", "advice"), [(0, "better-known"), (4, "better-known"), (50, "harder")])
def test_too_few_of_one_class_is_undefined(n_correct, advice):
    with pytest.raises(al.AnchorLensError, match=f"Undefined: {n_correct} correct of 50 .* {advice}"):
        require_both_classes(np.arange(50) < n_correct)


@pytest.mark.parametrize(("rows", "width", "copies"), [(60, 150, 1), (300, 20, 1), (12, 400, 10)])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_ways_for_large_probes_give_the_same_fit(rows, width, copies, device, monkeypatch):
    """float32 among the rows, products on a device, and the way back when equal rows defeat the first."""
    pytest.importorskip("torch")
    features, labels = problem(rows * copies, width)
    features = features[:rows].repeat(copies, axis=0).astype(np.float32)
    monkeypatch.setattr("anchor_lens.probes.logistic._LARGE", 0)
    monkeypatch.setattr("anchor_lens.probes.logistic._usable_gpu", lambda _: device)
    terms = fit_logistic(features, labels[:, None], 0.1)[:, 0]
    expected = reference(features.astype(float), labels, 0.1).decision_function(features.astype(float))
    np.testing.assert_allclose(features @ terms[:-1] + terms[-1], expected, atol=2e-3)
