"""Kinds of probe and users' classifiers, against scikit-learn and by hand, in every analysis that fits one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import anchor_lens as al
from anchor_lens.model.runner import Runner
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.retention.study import make_study
from tests.support.tiny import answered_questions

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
CHANCE = np.random.default_rng(0)
LABELS = CHANCE.random(200) < 0.25
FEATURES = (CHANCE.normal(size=(200, 6)) + LABELS[:, None] * np.arange(6) / 4) * np.arange(1, 7)


def analysed(zoo, **options):
    return al.analyses.pathways(
        zoo.lens("llama"), zoo.answers("llama", 120), layers=[1, 2], refusal_prompt=None, **options
    )


@pytest.fixture(scope="module")
def bayes(zoo):
    return analysed(zoo, probe=GaussianNB())


@pytest.mark.parametrize("balance", [False, True])
def test_each_kind_equals_its_reference(balance):
    weight = "balanced" if balance else None
    standard = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight=weight, tol=1e-10))
    for kind, reference in (
        ("logistic", standard),
        ("unscaled", LogisticRegression(class_weight=weight)),
        (RidgeClassifier(), RidgeClassifier(class_weight=weight)),
    ):
        probe = Probe.fit(FEATURES, LABELS, ProbeSettings(probe=kind, balance=balance))
        np.testing.assert_allclose(
            probe(FEATURES), reference.fit(FEATURES, LABELS).decision_function(FEATURES), atol=1e-3
        )
        np.testing.assert_allclose(FEATURES @ probe.linear[:-1] + probe.linear[-1], probe(FEATURES))

    along = FEATURES @ (FEATURES[LABELS].mean(axis=0) - FEATURES[~LABELS].mean(axis=0))
    gaussians = LinearDiscriminantAnalysis(solver="lsqr").fit(along[:, None], LABELS)
    expected = gaussians.decision_function(along[:, None]) - balance * np.log(LABELS.mean() / (1 - LABELS.mean()))
    found = Probe.fit(FEATURES, LABELS, ProbeSettings(probe="mass-mean", balance=balance))(FEATURES)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_scores_and_directions_are_the_analysis_own(lens, result):
    activations = lens.read(result.examples, "mlp_out")
    np.testing.assert_allclose(result.probes.logits(activations, result.examples), result.clean, atol=1e-4)
    assert result.probes.scores(activations[0]).shape == (3,)
    direction = result.probes.direction(layer=2)
    push = al.hooks.steer(direction, at="exact_answer", scale=0.5, site="mlp_out", layers=2)
    moved = result.probes.logits(lens.read(result.examples, "mlp_out", hooks=[push])) - result.probes.logits(
        activations
    )
    assert direction.norm().item() == pytest.approx(1)
    torch.testing.assert_close(
        moved[:, 2].mean(), 0.5 * result.probes.coefficients(2)[0].mean(dim=0).norm(), atol=1e-4, rtol=0
    )
    with pytest.raises(al.AnchorLensError, match="layer axis"):
        result.probes.scores(activations[:, :2])


def test_a_classifier_is_cross_fitted_and_gets_every_control(lens, bayes):
    features, folds = (
        lens.read(bayes.examples, "mlp_out")[:, 2].numpy(),
        np.array([bayes.probes.fold(a) for a in bayes.examples]),
    )
    expected = (
        GaussianNB().fit(features[folds != 1], bayes.correct[folds != 1]).predict_proba(features[folds == 1])[:, 1]
    )
    np.testing.assert_allclose(1 / (1 + np.exp(-bayes.clean[folds == 1, 1])), expected, atol=1e-3)
    assert set(bayes.curves.query("measure == 'probe_auc'").dropna(subset="value")["series"]) >= {
        "shuffled",
        "question_only",
    }
    assert bayes.claims.query("claim != 'groups'")["p_value"].notna().all()
    assert "Probe: GaussianNB" in bayes.summary()
    flipped = bayes.effects.query("layer == 2").pivot(index="id", columns="condition", values="flipped").dropna()
    tokens = bayes.claims.query("claim == 'tokens' and layer == 2").iloc[0]
    assert [tokens["effect"], tokens["control"]] == pytest.approx(100 * flipped[["knockout", "random"]].mean().values)
    removed = al.analyses.answer_only(lens, bayes).effects.query("condition == 'answer_only' and layer == 2")
    clean = dict(zip((answer.id for answer in bayes.examples), bayes.clean[:, 1], strict=True))
    assert len(removed) > 110 and removed["logit_clean"].tolist() == removed["id"].map(clean).tolist()


def test_what_needs_a_weight_vector_says_so(lens, bayes):
    for call in (lambda: bayes.probes.direction(1), lambda: al.analyses.saliency(lens, bayes, limit=1)):
        with pytest.raises(al.AnchorLensError, match="needs the probe's weight vector"):
            call()


def test_a_classifier_is_refitted_and_never_stored(lens, bayes, tmp_path):
    bayes.save(tmp_path / "saved", activations=False)
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".parquet", ".safetensors"}
    run = al.load_run(tmp_path / "saved")
    with pytest.raises(al.AnchorLensError, match="was not stored"):
        run.pathways().logits(lens)
    np.testing.assert_allclose(run.pathways(probe=GaussianNB()).logits(lens), bayes.clean, atol=1e-3)
    with pytest.raises(al.AnchorLensError, match="this saved result has none"):
        run.pathways(probe=GaussianNB(var_smoothing=1.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probe": "svm"}, "Unknown probe 'svm'"),
        ({"probe": StandardScaler()}, "give a classifier with fit"),
        ({"probe": KNeighborsClassifier(), "balance": True}, "cannot be balanced"),
        ({"folds": 500}, "500 folds need"),
    ],
)
def test_a_bad_probe_is_refused_before_the_model_runs(zoo, monkeypatch, options, message):
    zoo.answers("llama", 120)
    monkeypatch.setattr(Runner, "workspace", None)
    with pytest.raises(al.AnchorLensError, match=message):
        analysed(zoo, **options)


@pytest.mark.wide
def test_detection_and_retention_take_the_same_probes(zoo, lens, tmp_path, monkeypatch):
    answers, settings = zoo.answers("llama", 120), {"layers": [2], "splits": 1}
    found = al.analyses.detection(lens, answers, probe="mass-mean", **settings).detectors["places"]
    features = lens.read(answers, "mlp_out")[:, 2].numpy()
    right = np.array([answer.grade == "correct" for answer in answers])
    assert (
        np.corrcoef(found._probe.model.linear[:-1], features[right].mean(0) - features[~right].mean(0))[0, 1] > 0.9999
    )

    curved = al.analyses.detection(lens, answers, probe=GaussianNB(), costly="reweighting", **settings)
    assert "reweighting is left out" in curved.summary()
    scored = curved.detectors["places"].score(lens, answers)["probability"]
    assert roc_auc_score(right, scored) > 0.8  # on the answers that it was fitted on
    with pytest.raises(al.AnchorLensError, match="weight vector"):
        curved.detectors["places"].save(tmp_path / "detector")
    assert not (tmp_path / "detector").exists()

    # A study refuses supplied answers, but a random model has none of its own.
    study = make_study(al.load_questions("geography", limit=1), None, None, None, 2, 2, 1.0, 0, "mass-mean")
    study = replace(study, questions=answered_questions(120))
    monkeypatch.setattr("anchor_lens.retention.tracker.make_study", lambda *_: study)
    kept = al.retention.measure(lens, study.questions, "knowledge")
    np.testing.assert_allclose(kept.examples["probe_logit"], analysed(zoo, probe="mass-mean").clean[:, 1], atol=1e-3)
