"""`al.analyses.probe`: any texts, any labels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import anchor_lens as al
from tests.support.tiny import geography

SUBJECTS = [question.subject for question in geography(40)] * 2
TEXTS = [f"{subject} is in {'Peru' if row < 40 else 'India'}" for row, subject in enumerate(SUBJECTS)]
LABELS = np.arange(80) < 40


@pytest.fixture(scope="module")
def found(zoo):
    return al.analyses.probe(zoo.lens("llama"), TEXTS, pd.Series(LABELS.astype(int)), groups=SUBJECTS)


def test_the_scores_are_scikit_learns_on_folds_that_keep_groups_whole(found, lens):
    rows = found.to_frame().query("layer == 1")
    folds = rows["fold"].to_numpy()
    assert (folds[:40] == folds[40:]).all()
    features = np.stack([stream[-1, 1] for stream in lens.stream(TEXTS)])
    scaler = StandardScaler().fit(features[folds != 0])
    model = LogisticRegression(C=0.01, class_weight="balanced", tol=1e-8)
    model.fit(scaler.transform(features[folds != 0]), LABELS[folds != 0])
    expected = model.decision_function(scaler.transform(features[folds == 0]))
    np.testing.assert_allclose(rows["logit_clean"][folds == 0], expected, atol=1e-3)
    np.testing.assert_allclose(found.probes.read(lens, TEXTS)[:, 1], rows["p_clean"], atol=1e-4)


def test_a_real_label_is_found_and_a_random_one_is_not(found, lens):
    assert found.overview["auc"].item() > 0.95
    assert found.overview["auc_shuffled"].item() == pytest.approx(0.5, abs=0.05)
    noise = al.analyses.probe(lens, TEXTS, np.random.default_rng(0).permutation(LABELS)).overview
    assert noise["auc_low"].item() < 0.5 < noise["auc_high"].item()


def test_evaluate_shows_a_probe_that_points_the_wrong_way(found, lens, zoo, tmp_path):
    others = [text.replace(" is in", " is not in") for text in TEXTS]
    tested = found.evaluate(lens, others, ~LABELS, name="negations")
    scores = found.probes.read(lens, others)[:, found.best_layer]
    assert tested.overview["auc"].item() == pytest.approx(roc_auc_score(~LABELS, scores))
    assert tested.overview["auc"].item() < 0.1
    assert "on negations, fitted on texts" in tested.summary()
    assert len(al.figures.probe_auc([found, tested]).axes) == 2
    found.save(tmp_path, also=tested)
    assert al.load_run(tmp_path).summary().count("probe: AUC") == 2
    with pytest.raises(al.AnchorLensError, match="other activations"):
        found.evaluate(zoo.lens("gpt2"), others, LABELS)


def test_a_span_can_be_read_in_place_of_the_last_token(lens):
    texts = [lens.encode(f"{text}, I think", spans={"place": text.split()[-1]}) for text in TEXTS]
    at_place = al.analyses.probe(lens, texts, LABELS, at="place", layers=1, groups=SUBJECTS).to_frame()
    at_end = al.analyses.probe(lens, TEXTS, LABELS, layers=1, groups=SUBJECTS).to_frame()
    np.testing.assert_allclose(at_place["logit_clean"], at_end["logit_clean"], atol=1e-3)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[1:], "80 texts, but 79 labels"),
        ([2, *LABELS[1:]], "not 2"),
        ([None, *LABELS[1:]], "not None"),
        ([True] * 80, "80 of 80 labels are yes"),
    ],
)
def test_bad_labels_are_named(lens, labels, message):
    with pytest.raises(al.AnchorLensError, match=message):
        al.analyses.probe(lens, TEXTS, labels)
