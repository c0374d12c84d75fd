"""The engine against plain `transformers`, and against itself."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

import anchor_lens as al
from anchor_lens.hooks import knockout
from anchor_lens.model.engine.checked_model import EngineKind
from tests.support.oracle import Oracle, assert_close, assert_differs, cutting
from tests.support.tiny import CONFIGS

MODES = ("zero", "mask")
SHORT = replace(al.Prompt.few_shot(), stop=(), max_new_tokens=5)


def check_against_oracle(lens, oracle, answers, sites):
    assert lens.check().engine == EngineKind.PACKED.value
    for site in sites:
        clean = lens.read(answers, site)
        assert_close(clean, oracle.read(answers, site))
        for mode in MODES:
            cut = lens.read(answers, site, hooks=[knockout(mode=mode)])
            assert_close(cut, oracle.read(answers, site, lambda a, m=mode: cutting(a.spans["exact_question"], m)))
            assert_differs(cut, clean)


@pytest.mark.parametrize("family", CONFIGS)
def test_tiny_models_match_the_oracle(zoo, family):
    check_against_oracle(
        zoo.lens(family), zoo.oracle(family), zoo.answers(family), ["resid_post", "mlp_out", "attn_out"]
    )


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@pytest.mark.wide
def test_real_models_match_the_oracle(name):
    lens, oracle = al.Lens.load(name), Oracle(name)
    answers = lens.answer(al.load_questions("geography", limit=3), prompt=SHORT)
    check_against_oracle(lens, oracle, answers, ["mlp_out"])
    for answer in answers:
        start = len(answer.spans["prompt"])
        assert oracle.run(answer.ids)["logits"][start - 1 : -1].argmax(dim=1).tolist() == list(answer.ids[start:])
        assert list(answer.ids[:start]) == lens.tokenizer(SHORT._fill(answer.question)[0]).input_ids


@pytest.mark.filterwarnings("ignore:Running packed tokens")  # float32 is too coarse for its scores
@pytest.mark.wide
def test_pythia_with_its_huge_scores_gets_exact_zeros():
    lens = al.Lens.load("EleutherAI/pythia-70m")
    answers = lens.answer(al.load_questions("geography", limit=3), prompt=SHORT)
    weights = lens.attention(answers, "answer", hooks=[knockout(keys="prompt", mode="mask")])
    for answer, own in zip(answers, weights, strict=True):
        assert own[..., list(answer.spans["prompt"])].count_nonzero() == 0
        assert own[..., answer.spans["answer"][-1] + 1 :].count_nonzero() == 0
        assert torch.allclose(own.sum(dim=-1), torch.ones(1))


@pytest.mark.parametrize("family", CONFIGS)
def test_the_oracle_is_stock_transformers(zoo, family):
    ids = zoo.answers(family)[0].ids
    stock = AutoModelForCausalLM.from_pretrained(zoo.folder(family), attn_implementation="eager")
    assert_close(zoo.oracle(family).run(ids)["logits"], stock(torch.tensor([ids])).logits[0].detach())


def test_the_long_rope_model_is_tested_on_both_sides_of_its_limit(zoo):
    assert {len(answer.ids) > 68 for answer in zoo.answers("longrope")} == {True, False}


@pytest.mark.parametrize("family", CONFIGS)
@pytest.mark.parametrize("mode", [None, *MODES])
def test_greedy_tokens_match_the_oracle(zoo, family, mode):
    hooks = [knockout(mode=mode)] if mode else []
    for answer in zoo.lens(family).answer(al.load_questions("geography", limit=3), prompt=SHORT, hooks=hooks):
        start = len(answer.spans["prompt"])
        edit = mode and cutting(answer.spans["exact_question"], mode)
        assert list(answer.ids[start:]) == zoo.oracle(family).greedy(answer.ids[:start], len(answer.ids) - start, edit)
        logprobs = zoo.oracle(family).run(answer.ids, edit)["logits"].log_softmax(dim=-1)
        expected = [float(logprobs[at - 1, answer.ids[at]]) for at in range(start, len(answer.ids))]
        if family != "longrope":  # there, one long pass is not the same as a series of shorter ones
            assert answer.logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_one_pass_gives_the_curve_of_a_loop_over_layers(lens, answers, mode):
    loop = [
        lens.read(answers, "mlp_out", layers=k, hooks=[knockout(mode=mode, layers=range(k + 1))])
        for k in range(lens.n_layers)
    ]
    assert_close(lens.read(answers, "mlp_out", hooks=[knockout(mode=mode)]), torch.cat(loop, dim=1))


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_batched_equals_single_in_any_order(zoo, family):
    lens, answers = zoo.lens(family), list(zoo.answers(family, 40))
    mixed = [*answers[::-1], answers[3], answers[3]]
    for hooks in ([], [knockout()], [knockout(keys="property", mode="mask")]):
        single = torch.cat([lens.read([answer], hooks=hooks) for answer in mixed[-8:]])
        assert_close(lens.read(mixed, hooks=hooks)[-8:], single)


def test_the_same_tokens_with_different_spans_share_nothing_that_was_cut(lens, oracle, answers):
    question = answers[0].spans["question"]
    twins = [answers[0].with_spans(cut=[question[i] for i in picks]) for picks in ([0], [0, 2], [0, 3], [1], [0, 2])]
    expected = oracle.read(twins, "resid_post", lambda a: cutting(a.spans["cut"], "zero"))
    assert_close(lens.read(twins, hooks=[knockout(keys="cut")]), expected)


def test_many_small_passes_equal_one_large_one(lens, zoo, monkeypatch):
    answers = zoo.answers("llama", 40)
    expected = lens.read(answers, hooks=[knockout()])
    monkeypatch.setattr(lens.runner.adapter, "pass_tokens", 20)
    assert_close(lens.read(answers, hooks=[knockout()]), expected)


def test_activations_kept_from_generation_equal_a_fresh_read(lens, monkeypatch):
    from anchor_lens.data.encoder import Encoder
    from anchor_lens.model.generation import answer_all

    encoder, workspace = Encoder(lens.tokenizer, SHORT), lens.runner.workspace()
    examples = [encoder.encode(question) for question in al.load_questions("geography", limit=4)]
    answers = answer_all(workspace, encoder, examples, al.grade, recorded_sites=["mlp_out"])
    expected = lens.read(answers, "mlp_out", "answer")
    cut = workspace.read(answers, "mlp_out", al.span("answer").last(), hooks=[knockout()])
    assert_close(torch.cat(cut), lens.read(answers, "mlp_out", "answer", hooks=[knockout()]))
    monkeypatch.setattr(lens.runner.adapter, "forward", None)
    assert_close(torch.cat(workspace.read(answers, "mlp_out", al.span("answer").last())), expected)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_attention_other_sites_pools_and_logprobs(zoo, family):
    lens, oracle, answers = zoo.lens(family), zoo.oracle(family), zoo.answers(family)
    weights, logprobs = lens.attention(answers), lens.logprob(answers)
    for site in ("resid_pre", "resid_mid", "z"):
        assert_close(lens.read(answers, site), oracle.read(answers, site))
    pooled = {pool: lens.read(answers, at="subject", pool=pool, layers=[2, 0]) for pool in ("first", "mean")}
    for row, answer in enumerate(answers):
        seen, subject = oracle.run(answer.ids), list(answer.spans["subject"])
        assert_close(weights[row, ..., : len(answer.ids)], seen["pattern"][:, :, answer.spans["exact_answer"][-1]])
        assert_close(pooled["first"][row], seen["resid_post"][[2, 0], subject[0]])
        assert_close(pooled["mean"][row], seen["resid_post"][[2, 0]][:, subject].mean(dim=1))
        expected = sum(seen["logits"].log_softmax(-1)[at - 1, answer.ids[at]] for at in answer.spans["answer"])
        assert float(logprobs[row]) == pytest.approx(float(expected), abs=1e-3)


def test_a_real_end_token_stays_visible_although_it_is_the_pad_token(lens, oracle, zoo):
    answers = lens.answer([a.question for a in zoo.answers("llama")], prompt="chat")
    assert lens.tokenizer.pad_token_id in answers[0].ids
    assert_close(lens.read(answers), oracle.read(answers, "resid_post"))


def test_a_mask_knockout_of_the_question_is_airtight(lens, answers):
    original = answers[0]
    ids = [300 + at if at in original.spans["question"] else token for at, token in enumerate(original.ids)]
    pair = [original, replace(original, ids=tuple(ids))]
    assert_differs(*lens.read(pair))
    assert_close(*lens.read(pair, hooks=[knockout(keys="question", mode="mask")]), tolerance=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "neox", "mistral", "qwen3"])
def test_a_sweep_skips_the_blocks_before_its_hook_and_changes_nothing(zoo, family, monkeypatch):
    lens, answers, at = zoo.lens(family), zoo.answers(family), al.span("exact_answer").last()
    ((cached, _),) = lens.sweep(answers)
    cached.read(answers, "mlp_out", at, layers=2)
    expected = zoo.oracle(family).read(answers, "mlp_out", lambda a: cutting(a.spans["exact_question"], "zero", [1]))
    with monkeypatch.context() as patch:
        patch.setitem(vars(lens.model.blocks[0].mlp.original_component), "forward", None)
        assert_close(cached.read(answers, "mlp_out", at, layers=2, hooks=[knockout(layers=1)]), expected[:, 2:])
    assert_close(lens.read(answers, "mlp_out", hooks=[knockout(layers=1)]), expected)

    logprobs = lens.logprob(answers, hooks=[knockout(layers=1)])
    monkeypatch.setitem(vars(lens.model.blocks[0].mlp.original_component), "forward", None)
    torch.testing.assert_close(cached.logprob(answers, hooks=[knockout(layers=1)]), logprobs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral"])
def test_a_prompt_longer_than_a_pass_goes_in_pieces(zoo, family, monkeypatch):
    lens, oracle, answers, sizes = zoo.lens(family), zoo.oracle(family), zoo.answers(family), []
    lens.check()
    forward = lens.runner.adapter.forward
    monkeypatch.setattr(lens.runner.adapter, "pass_tokens", 10)
    monkeypatch.setattr(
        lens.runner.adapter, "forward", lambda ids, **own: sizes.append(ids.numel()) or forward(ids, **own)
    )
    for mode in MODES:
        expected = oracle.read(answers, "resid_post", lambda a, m=mode: cutting(a.spans["question"], m))
        assert_close(lens.read(answers, hooks=[knockout("question", mode=mode)]), expected)
    assert sorted(sizes)[-3] <= 24 < min(len(answer.ids) for answer in answers)
    ((cached, _),) = lens.sweep(answers)
    cached.read(answers)
    expected = oracle.read(answers, "resid_post", lambda a: cutting(a.spans["question"], "zero", [1]))
    assert_close(cached.read(answers, layers=2, hooks=[knockout("question", layers=1)]), expected[:, 2:])
