"""The comparison of detectors, from raw activations in which the truth is known."""

from dataclasses import astuple

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anchor_lens.detection.combined import Evidence
from anchor_lens.detection.held_out import accuracy_at, calibration_error, score_split, train_on_all
from anchor_lens.probes.probe import ProbeSettings

SETTINGS = ProbeSettings(probe_c=0.1)


def world(n=300, signal=1.0, layers=4, seed=0):
    """Each layer and the tokens hold their own noisy view of the truth. Feature 1 marks whom the knockout hits."""
    chance = np.random.default_rng(seed)
    correct, hit = chance.random(n) < 0.5, chance.random(n) < 0.5
    clean = chance.normal(size=(layers, n, 6))
    clean[..., 0] += signal * correct
    clean[..., 1] += 4 * hit
    cut = clean.copy()
    cut[:, hit, 0] = signal - cut[:, hit, 0]
    arrays = {"clean": clean, "knockout": cut, "prompt": chance.normal(size=clean.shape)}
    tokens = chance.normal(size=(n, 2)) + signal * correct[:, None] / 2
    return Evidence(lambda name, index: arrays[name][index], layers, tokens), correct


def compared(evidence, correct):
    baselines = {"min_logit": evidence.tokens[:, 0]}
    return score_split(evidence, correct, np.arange(len(correct)) // 2, evidence.tokens, baselines, SETTINGS, 0, 0)


def numbers(value):
    value = list(value.values()) if isinstance(value, dict) else value
    if isinstance(value, tuple | list):
        return [number for part in value for number in numbers(part)]
    return np.ravel(value).tolist()


def test_the_test_labels_change_nothing_that_is_fitted_or_chosen():
    evidence, correct = world()
    first = compared(evidence, correct)
    tested = first.folds == 2
    second = compared(evidence, correct ^ tested)

    def fitted(split, fold):
        # Rounding may differ, since the control's labels are solved in the same matrix products.
        return [*numbers(astuple(split.models[fold])), split.models[fold].combined.threshold(0.2)]

    assert len(fitted(first, 2)) > 1000
    assert fitted(second, 2) == pytest.approx(fitted(first, 2), abs=1e-5)
    for method in first.probabilities.keys() - {"shuffled"}:
        assert second.probabilities[method][tested] == pytest.approx(first.probabilities[method][tested], abs=1e-5)
    # The same change is seen by every other fold, for which these are training labels.
    assert fitted(second, 1) != pytest.approx(fitted(first, 1), abs=1e-2)


def test_ours_gains_from_several_views_and_shuffled_labels_give_chance():
    evidence, correct = world(1000)
    split = compared(evidence, correct)
    aucs = {method: roc_auc_score(split.labels_of(method), scores) for method, scores in split.scores.items()}
    assert aucs["combined"] > aucs["probe"] + 0.1 > 0.8
    assert [aucs["shuffled"], aucs["question_only"]] == pytest.approx([0.5, 0.5], abs=0.06)
    assert calibration_error(split.probabilities["combined"], correct) < 0.05
    gate, score_gate = (roc_auc_score(split.q_anchored, gates) for gates in split.gates)
    assert gate > 0.85 > 0.65 > score_gate


@pytest.mark.wide
def test_choosing_among_many_layers_of_noise_earns_nothing():
    evidence, correct = world(600, signal=0.0, layers=32)
    scores = compared(evidence, correct).scores
    assert [roc_auc_score(correct, own) for own in scores.values()] == pytest.approx([0.5] * len(scores), abs=0.08)


def test_the_plain_probe_and_the_mixture_are_what_scikit_learn_fits():
    evidence, correct = world()
    split = compared(evidence, correct)
    models, rows = split.models[0], split.folds != 0
    features, q = evidence.read("clean", models.probe.index), models.mixture.q_anchored

    def predict(chosen, labels, **options):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=SETTINGS.probe_c, tol=1e-9, **options))
        return model.fit(features[rows][chosen], labels[chosen]).predict_proba(features[~rows])[:, 1]

    everyone = np.ones(len(q), bool)
    assert 1 / (1 + np.exp(-models.probe.model(features[~rows]))) == pytest.approx(
        predict(everyone, correct[rows], class_weight="balanced"), abs=1e-4
    )
    gate = predict(everyone, q)
    expected = gate * predict(q, correct[rows]) + (1 - gate) * predict(~q, correct[rows])
    assert split.scores["mixture"][~rows] == pytest.approx(expected, abs=1e-4)


def test_the_threshold_holds_on_new_answers():
    evidence, correct = world(6000)
    known = np.arange(6000) < 2000
    _, combined = train_on_all(evidence.among(known), correct[known], np.arange(2000), SETTINGS, 0)
    accepted = combined.logits(evidence.among(~known)) >= combined.threshold(0.1)
    assert 1 - correct[~known][accepted].mean() == pytest.approx(0.1, abs=0.025)
    assert combined.threshold(0.0001) == np.inf


@pytest.mark.wide
def test_noise_validates_at_chance_and_earns_no_threshold():
    worlds = (world(200, signal=0.0, layers=32, seed=seed) for seed in range(6))
    fitted = [train_on_all(evidence, correct, np.arange(200), SETTINGS, 0)[1] for evidence, correct in worlds]
    assert np.mean([own.design_aucs for own in fitted], axis=0) == pytest.approx([0.5] * 3, abs=0.06)
    assert np.mean([own.validation_logits >= own.threshold(0.2) for own in fitted]) < 0.03


def test_calibration_error_and_coverage_by_hand():
    correct = np.array([True, False, True, False])
    assert calibration_error(np.array([0.95, 0.95, 0.25, 0.05]), correct) == pytest.approx((0.9 + 0.75 + 0.05) / 4)
    found = accuracy_at(np.array([0.25, 0.5, 1.0]), np.array([3.0, 2, 2, 1]), correct)
    assert found == pytest.approx([1, 0.75, 0.5])
