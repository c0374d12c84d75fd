"""The pathway tables, worked out again from the oracle's activations and scikit-learn's probes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import anchor_lens as al
from anchor_lens.core.random_control import random_span
from anchor_lens.core.refusals import ask_again
from tests.support.oracle import auc_within_folds, cutting

LAYER = 1


def rows_of(result, condition):
    rows = result.effects.query("condition == @condition and layer == @LAYER")
    return rows.merge(result.answers[["id", "grade", "popularity", "fold"]], on="id")


def point(result, measure, series, pathway="all"):
    chosen = "measure == @measure and series == @series and pathway == @pathway and layer == @LAYER"
    return result.curves.query(chosen).iloc[0]


def test_probabilities_from_the_oracle_and_scikit_learn(result, oracle):
    answers, rows = result.examples, rows_of(result, "knockout")
    clean = oracle.read(answers, "mlp_out")[:, LAYER].double().numpy()
    cut = oracle.read(answers, "mlp_out", lambda a: cutting(a.spans["exact_question"], "zero"))[:, LAYER].numpy()
    assert rows["id"].tolist() == [answer.question.id for answer in answers]
    for fold in range(5):
        own = (rows["fold"] == fold).to_numpy()
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, tol=1e-9, class_weight="balanced"))
        probe.fit(clean[~own], rows["grade"][~own] == "correct")
        np.testing.assert_allclose(rows["p_clean"][own], probe.predict_proba(clean[own])[:, 1], atol=1e-4)
        np.testing.assert_allclose(rows["p"][own], probe.predict_proba(cut[own])[:, 1], atol=1e-4)
    moved = np.linalg.norm(cut - clean, axis=1) / np.linalg.norm(clean, axis=1)
    np.testing.assert_allclose(rows["displacement"], moved, atol=1e-4)
    first = answers[0]
    weights = oracle.run(first.ids)["pattern"][
        LAYER, :, first.spans["exact_answer"][-1], list(first.spans["exact_question"])
    ]
    assert rows["attention_removed"][0] == pytest.approx(float(weights.sum(dim=1).mean()), abs=1e-5)


def test_curves_follow_from_the_rows(result):
    rows, random = rows_of(result, "knockout"), rows_of(result, "random")
    predicted = rows["p_clean"] > 0.5
    rows["delta"] = 100 * np.where(predicted, rows["p"] - rows["p_clean"], rows["p_clean"] - rows["p"])
    assert rows["pathway"].eq("Q-Anchored").equals(predicted != (rows["p"] > 0.5))
    for pathway, group in rows.groupby("pathway"):
        expected = {
            "delta_p": group["delta"].mean(),
            "accuracy": 100 * group["grade"].eq("correct").mean(),
            "popularity": np.exp(np.log(group["popularity"]).mean()),
        }
        for measure, value in expected.items():
            found = point(result, measure, "knockout", pathway)
            assert found["n"] == len(group)
            assert found["value"] == pytest.approx(value if len(group) >= 20 else np.nan, nan_ok=True)

    paired = rows[rows["id"].isin(random["id"])]
    assert (len(random), set(random["draw"])) == (2 * len(paired), {0, 1})
    real, control = 100 * paired["flipped"].mean(), 100 * random["flipped"].mean()
    rates = [point(result, "flip_rate", series)["value"] for series in ("knockout", "random", "difference")]
    assert rates == pytest.approx([real, control, real - control])
    assert result.exclusions.query("reason.str.startswith('too few')")["count"].item() == len(rows) - len(paired)
    left_out = f"It leaves out the answers that have no random cut: {len(rows) - len(paired)} (too few other tokens"
    assert result.summary().count(left_out) == 3  # the claim on groups needs no random cut
    auc = auc_within_folds(rows["grade"] == "correct", rows["p_clean"], rows["fold"])
    assert point(result, "probe_auc", "probe")["value"] == pytest.approx(auc)


def test_the_random_control_cuts_as_many_other_words_of_the_question(lens):
    question = al.Question('Say, now: which city, "they" ask, is in Peru?', "x", subject="Peru", prediction="x")
    (answer,) = lens.answer([question], prompt="{question}\nA:")
    draws = [random_span(answer, "subject", lens.tokenizer, seed=0, draw=draw) for draw in range(200)]
    words = {at for at in answer.spans["question"] if any(map(str.isalnum, lens.tokenizer.decode(answer.ids[at])))}
    assert {len(drawn) for drawn in draws} == {len(answer.spans["subject"])}
    assert set().union(*draws) == words - set(answer.spans["subject"]) - {0}
    assert random_span(answer, "question", lens.tokenizer, seed=0).reason == "too few other tokens in the question"


def test_the_probability_of_the_whole_refusal(lens, oracle, answers):
    prompt = replace(al.Prompt.with_refusal([("Who?", "I don't know")]), max_new_tokens=2)
    questions = [answers[0].question, al.Question("Too long? " * 200)]
    spoken, probability = ask_again(lens, questions, [prompt])
    text = prompt._fill(questions[0])[0]
    start, ids = len(lens.tokenizer(text).input_ids), lens.tokenizer(text + " I don't know").input_ids
    logprobs = oracle.run(ids)["logits"].log_softmax(dim=-1)
    expected = sum(logprobs[at - 1, ids[at]] for at in range(start, len(ids)))
    assert np.log(probability[0]) == pytest.approx(float(expected), abs=1e-3)
    np.testing.assert_array_equal(spoken, [0, np.nan])


@pytest.mark.wide
def test_a_spoken_refusal_on_a_real_model():
    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    question = al.Question("Who built the tower?", "x")
    prompt = al.Prompt.with_refusal([(f"Who built the {thing}?", "I don't know") for thing in ("wall", "gate", "mill")])
    spoken, probability = ask_again(lens, [question], [prompt])
    said = lens.answer([replace(question, prediction="I don't know")], prompt=prompt)
    assert spoken[0] == 1
    assert probability[0] == pytest.approx(float(torch.exp(lens.logprob(said))), rel=1e-3)


def test_exclusions_and_cautions_are_shown(lens, zoo):
    answers = list(zoo.answers("llama", 40))
    answers[0] = replace(answers[0], grade=al.Grade.ABSTAINED)
    answers[1] = answers[1].with_spans(exact_question=[])
    with pytest.warns(al.AnchorLensWarning) as caught:
        result = al.analyses.pathways(lens, answers, site="resid_pre", at="before_answer", refusal_prompt=None)
    said = " ".join(str(warning.message) for warning in caught)
    assert "has not seen the exact answer in 38 of 38" in said
    assert "resid_pre of layer 0 comes before any attention" in said
    assert result.answers["excluded"].dropna().tolist() == ["graded abstained", "no exact_question: not found"]
    assert "Left out of the analysis: 1 (graded abstained)" in result.summary()
    assert "to cut and to probe were found for 95.0% of right answers and 100.0% of wrong answers" in result.summary()
    assert not result.effects.query("layer == 0")["flipped"].any()


def test_one_class_is_refused_before_the_model_runs(lens, zoo, monkeypatch):
    wrong = zoo.answers("llama", 40).regrade(lambda *_: False)
    monkeypatch.setattr(lens.runner.adapter, "forward", None)
    with pytest.raises(al.AnchorLensError, match="Undefined: 0 correct of 40"):
        al.analyses.pathways(lens, wrong)


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_another_checkpoint_reads_the_same_answers_as_its_own(zoo, lens):
    options = {"layers": 1, "refusal_prompt": None}
    borrowed, own = (al.analyses.pathways(lens, zoo.answers(family, 40), **options) for family in ("gpt2", "llama"))
    assert borrowed.overview["model"].item() == lens.name
    assert borrowed.overview["auc_logprob"].item() == own.overview["auc_logprob"].item()


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_hooks_get_names_of_their_own_and_listed_donors_survive_exclusions(zoo, lens):
    def scale(x, hook, by):
        return x * by

    answers = [replace(zoo.answers("llama", 40)[0], grade=al.Grade.EMPTY), *zoo.answers("llama", 40)[1:]]
    hooks = [("blocks.0.hook_mlp_out", partial(scale, by=by)) for by in (0, 1)] + [
        al.hooks.patch_answer(donors=answers)
    ]
    effects = al.analyses.pathways(lens, answers, layers=1, refusal_prompt=None, hooks=hooks).effects
    moved = effects.groupby("condition", sort=False)["logit_change"].agg(lambda change: change.abs().max() > 1e-4)
    assert list(moved.index[2:4]) == [f"scale(by={by}) at 'blocks.0.hook_mlp_out'" for by in (0, 1)]
    assert moved.tolist()[2:] == [True, False, False]
    with pytest.raises(al.AnchorLensError, match="Two hooks are both called"):
        al.analyses.pathways(lens, answers, hooks=hooks[:1] * 2)
