"""The analysis finds what was planted, and nothing where nothing was. The benchmark runs more trials."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tokenizers import Tokenizer, models, pre_tokenizers

import anchor_lens as al
from anchor_lens.core.analysis import analyse
from anchor_lens.core.claims import only_where_testable, tokens_claim
from anchor_lens.core.cohort import Cohort
from anchor_lens.core.layer_probes import Paired
from anchor_lens.core.shards import Measured, Shard
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.report.findings import account_of
from anchor_lens.results.cells import cells_of
from anchor_lens.results.glance import Glance
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import results_for, tables_of
from anchor_lens.results.verdicts import Outcome, verdicts_of
from benchmarks.calibration import KNOCKOUTS, claims_on_activations, claims_two_groups, simulated_answers
from tests.support.oracle import auc_within_folds

ROWS = 240


@pytest.mark.parametrize("name", KNOCKOUTS)
@pytest.mark.wide
def test_two_groups_are_claimed_only_where_there_are_two(name):
    claimed = sum(claims_two_groups(KNOCKOUTS[name], seed, rows=400, layers=2) for seed in range(20))
    assert claimed >= 18 if name == "two real groups" else claimed <= 3


@pytest.mark.wide
def test_a_large_meaningless_cut_passes_the_first_claim_but_not_the_second():
    blurred = [claims_on_activations(seed, 1.5, 0.4, kept=1.0, letter=0.5, layers=1) for seed in range(20)]
    tokens, truth, information = np.sum(blurred, axis=0)
    assert tokens >= 18
    assert max(truth, information) <= 3
    assert claims_on_activations(0, 0.5, 1.0) == (True, True, True)


@pytest.mark.wide
def test_nothing_is_claimed_of_a_probe_that_knows_nothing():
    claimed = np.sum([claims_on_activations(seed, 2.0, 0.0, layers=1) for seed in range(20)], axis=0)
    assert claimed.max() <= 1


@pytest.mark.parametrize(("kept", "noise"), [(1.0, 0.5), (1.0, 1.5), (0.3, 0.5)])
@pytest.mark.wide
def test_information_is_claimed_where_truth_is_taken_and_not_where_all_is_blurred(kept, noise):
    claimed = sum(claims_on_activations(seed, noise, 0.4, kept, letter=0.5)[2] for seed in range(10))
    assert claimed <= 1 if kept == 1 else claimed >= 9


def analysed(rows, kept, share=0.5, probing=None, signal=0.5, noise_size=1.0):
    """One layer whose knockout leaves the share `kept` of a signal. Every third row has no random cut."""
    rng = np.random.default_rng(1)
    correct, noise = rng.random(rows) < share, noise_size * rng.normal(size=(4, 1, rows, 8))
    truth = signal * correct[:, None]
    arrays = {
        "clean": noise[0] + truth,
        "prompt": noise[1],
        "knockout": noise[0] + kept * truth + noise[2] / 4,
        "random_0": np.where(np.arange(rows)[:, None] % 3, noise[0] + truth + noise[3] / 4, np.nan),
        "refusal": np.zeros((2, rows)),
        **dict.fromkeys(("knockout.attention", "random_0.attention"), np.zeros((1, rows))),
    }
    answers = simulated_answers(correct, np.zeros(rows), rng.choice(list("abcd"), rows))
    return analyse(Measured([Shard(answers, arrays)], (0,), MeasureSettings()), probing or ProbeSettings()), arrays


def verdicts(result):
    (cell,) = cells_of(tables_of(result))
    return verdicts_of(cell)


def with_claims(claims):
    return results_for("model", "dataset", {"overview": pd.DataFrame({"keys": ["context"]}), "claims": claims})


def test_the_refitted_aucs_are_those_of_scikit_learn():
    result, arrays = analysed(300, kept=0.0)
    rows, found = np.arange(300) % 3 > 0, result.curves.query("measure == 'information'").set_index("series")
    folds, labels = PredefinedSplit(result.answers["fold"][rows]), result.correct[rows]
    for series, name in (("clean", "clean"), ("random", "random_0"), ("knockout", "knockout")):
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, tol=1e-9, class_weight="balanced"))
        scores = cross_val_predict(probe, arrays[name][0, rows], labels, cv=folds, method="decision_function")
        aucs = [roc_auc_score(labels[own], scores[own]) for _, own in folds.split()]
        pairs = [labels[own].sum() * (~labels[own]).sum() for _, own in folds.split()]
        assert found.loc[series, ["value", "n"]].tolist() == pytest.approx([np.average(aucs, weights=pairs), 200])
    assert "a new probe does worse?\n     Yes, supported at layer 0." in result.summary()


@pytest.mark.wide
def test_too_few_examples_are_told_from_an_absent_effect():
    def verdict(result):
        return verdicts(result)["information"].answer

    assert "No, not supported: the effect is absent, or under 0.02 of AUC" in verdict(analysed(3000, kept=1.0)[0])
    small = analysed(90, kept=0.7)[0]
    needed = int(small.claims.query("claim == 'information'")["questions_needed"].item())
    assert needed > 90 and f"Too few to tell. About {needed:,} questions" in verdict(small)
    assert verdict(analysed(2 * needed, kept=0.7)[0]).startswith("Yes")


def test_with_few_right_answers_the_default_probe_still_gives_both_pathways():
    assert analysed(600, kept=0.0, share=0.1)[0].q_anchored.sum() >= 50
    unbalanced = analysed(600, 0.0, 0.1, ProbeSettings(balance=False))[0]
    assert unbalanced.q_anchored.sum() < 20
    assert "try `balance=True`" in unbalanced.summary()


def test_constant_activations_are_at_chance_and_test_no_claim():
    result, _ = analysed(150, kept=0.0, share=0.3, probing=ProbeSettings(balance=False), signal=0.0, noise_size=0.0)
    assert result.overview[["auc", "auc_question_only", "auc_surface"]].iloc[0].tolist() == [0.5] * 3
    assert result.summary().count("Not testable, since the probe does not beat chance") == 4
    assert result.claims[["p_value", "at_most"]].isna().all(axis=None)


def test_an_effect_at_a_layer_that_cannot_be_tested_does_not_make_the_others_absent():
    clean = np.ones((60, 2))
    cut = np.where(np.arange(60)[:, None] < [50, 3], -1.0, 1.0)
    cohort = Cohort(simulated_answers(np.arange(60) % 2, np.zeros(60)), (0, 1), clean, cut, seed=0)
    claims = only_where_testable(tokens_claim(cohort, Paired(cut, clean[None])), np.array([False, True]))
    assert verdicts(with_claims(claims))["tokens"].outcome is Outcome.TOO_FEW


def test_one_probe_has_one_auc():
    result, _ = analysed(300, kept=0.0)
    expected = auc_within_folds(result.correct, result.clean[:, 0], result.answers["fold"])
    drawn = result.curves.query("measure == 'probe_auc' and series == 'probe'")["value"].item()
    assert [drawn, result.overview["auc"].item()] == pytest.approx([expected] * 2)


def test_a_flip_rate_of_zero_has_a_band():
    result, _ = analysed(44, kept=1.0, signal=5.0, noise_size=0.01)
    rate = result.curves.query("measure == 'flip_rate' and series == 'knockout'").iloc[0]
    assert rate[["value", "low", "n"]].tolist() == [0, 0, 29]
    assert rate["high"] == pytest.approx(11.70, abs=0.01)  # Wilson's


def test_the_report_sizes_a_claim_by_the_answers_that_it_tested():
    (row,) = Glance.of(list(cells_of(tables_of(analysed(300, kept=0.0)[0])))).rows
    for claim in map(account_of(row).claims.get, ("truth", "information")):
        assert claim.groups["right answers"] + claim.groups["wrong answers"] == 200


def test_the_strongest_layer_is_the_one_furthest_above_its_control():
    columns = {"layer": [3, 4], "effect": [60.0, 30.0], "control": [50.0, 5.0], "p_value": [0.001, 0.002]}
    claims = pd.DataFrame(columns).assign(claim="tokens", supported=True)
    evidence = verdicts(with_claims(claims))["tokens"].evidence
    assert evidence.layer == 4 and evidence.sentences[0].startswith("At layer 4, cutting the passage flips 30.0%")


@pytest.mark.wide
def test_the_best_of_32_layers_of_noise_is_near_chance(zoo):
    answers, rng = zoo.answers("llama", 300), np.random.default_rng(0)
    arrays = {name: rng.normal(size=(32, 300, 4)) for name in ("clean", "prompt", "knockout", "random_0")}
    arrays |= {name: np.zeros((32, 300)) for name in ("knockout.attention", "random_0.attention")}
    arrays["refusal"] = np.zeros((2, 300))
    result = analyse(Measured([Shard(answers, arrays)], tuple(range(32)), MeasureSettings()), ProbeSettings())
    by_layer = result.curves.query("measure == 'probe_auc' and series == 'probe'")["value"]
    headline = result.overview.iloc[0]
    assert headline["auc"] == pytest.approx(0.5, abs=0.1)
    assert headline["auc"] < by_layer.max()
    assert not result.claims["supported"].any()


def planted_model(folder):
    """Channel 1 of the residual stream means "true". Known subjects send it by attention; sure answers hold it."""
    words = ["?", "A:", "Q:", "tell", "me", "about", "sure", "maybe", *(f"s{row}" for row in range(ROWS))]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="?").save_pretrained(folder)

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes)).requires_grad_(
        False
    )
    embedding, block = model.model.embed_tokens.weight, model.model.layers[0]
    embedding.normal_(0, 0.1)
    embedding[:, 0], embedding[:, 1], embedding[:, 2] = 0, 0, 1
    embedding[6] = embedding[7]
    embedding[6, 1] = 1
    embedding[8::2, 0] = 1
    for weight in block.parameters():
        weight.zero_()
    block.input_layernorm.weight.fill_(1)
    block.self_attn.v_proj.weight.copy_(torch.diag(torch.tensor([1.0, 0, 0, 1, 1, 1, 1, 0])))
    block.self_attn.o_proj.weight.copy_(0.1 * torch.eye(8))
    block.self_attn.o_proj.weight[:2, 0] = torch.tensor([0.0, 4.0])
    model.save_pretrained(folder)
    return al.Lens.load(folder)


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
@pytest.mark.parametrize("mode", ["zero", "mask"])
def test_a_planted_half_that_depends_on_the_question_is_recovered(tmp_path, mode):
    """Even rows are right because of their subject. Odd rows are right or wrong by their answer alone."""
    lens, rng = planted_model(tmp_path), np.random.default_rng(0)
    questions = [
        al.Question(
            f"tell me about s{row}",
            gold="sure" if row % 2 else "maybe",
            id=str(row),
            subject=f"s{row}",
            popularity=float(10 ** rng.normal(3 - row % 2, 0.3)),
            prediction="sure" if row % 4 == 1 else "maybe",
        )
        for row in range(ROWS)
    ]
    answers = lens.answer(questions, prompt="Q: {question} A:", grader="exact")
    result = al.analyses.pathways(lens, answers, site="resid_post", mode=mode, probe_c=1.0, refusal_prompt=None)
    rows = result.effects.query("condition == 'knockout'")
    assert set(rows.query("pathway == 'Q-Anchored'")["id"]) == {str(row) for row in range(0, ROWS, 2)}
    assert result.claims.query("claim in ('tokens', 'groups', 'information')")["supported"].all()
    assert result.claims.query("claim == 'truth'")["effect"].item() == pytest.approx(50, abs=3)
