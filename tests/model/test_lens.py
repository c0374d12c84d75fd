"""Loading, the self-check, bad input, and leaving the model as it was."""

import json
import shutil
from dataclasses import replace
from functools import partial

import jaxtyping
import pytest
import torch
import transformers
from transformer_lens.model_bridge import TransformerBridge

import anchor_lens as al
from anchor_lens.hooks import knockout
from anchor_lens.model.engine.checked_model import EngineKind
from tests.support import tiny
from tests.support.oracle import Oracle, assert_close, assert_differs, cutting


@pytest.fixture
def fresh(zoo):
    return al.Lens.load(zoo.folder("llama"))


def test_a_wrapped_bridge_gives_the_ids_and_activations_of_a_loaded_one(zoo, lens, answers):
    wrapped = al.Lens(TransformerBridge.boot_transformers(str(zoo.folder("llama"))))
    assert [a.ids for a in wrapped.answer(tiny.answered_questions(6))] == [a.ids for a in answers]
    assert_close(wrapped.read(answers), lens.read(answers))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"site": "resid"}, "Unknown site 'resid'; choose from resid_pre"),
        ({"site": "pattern"}, "use Lens.attention"),
        ({"at": "topic"}, "Unknown span 'topic'; choose from"),
        ({"at": "thinking"}, r"Span 'thinking' is empty for question .* \(no think block\)"),
        ({"at": al.span("subject") - "question"}, "is empty for question"),
        ({"layers": [3]}, "no layer 3; this model has layers 0 to 2"),
        ({"layers": -1}, "no layer -1"),
        ({"hooks": [knockout(layers=[7])]}, "no layer 7"),
        ({"hooks": [knockout(heads=[4])]}, "no query head 4; this model has query heads 0 to 3"),
        ({"hooks": [knockout(keys="context")]}, "Span 'context' is empty"),
        ({"hooks": [("blocks.9.hook_resid_pre", print)]}, "no hook point matching"),
    ],
)
def test_bad_reads_get_one_sentence(lens, answers, options, message):
    with pytest.raises(al.AnchorLensError, match=message):
        lens.read(answers, **options)


def test_a_list_in_place_of_one_name_is_explained(lens, answers, monkeypatch):
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)  # as outside the tests
    for call in (partial(lens.read, answers), partial(al.analyses.pathways, lens, answers), knockout, al.hook):
        with pytest.raises(al.AnchorLensError, match="A site is one name"):
            call(site=["mlp_out", "attn_out"])(lambda x, ctx: x)
    with pytest.raises(al.AnchorLensError, match="A span is one name"):
        lens.read(answers, at=["subject", "property"])


def test_a_site_that_the_architecture_lacks_is_named(zoo):
    with pytest.raises(al.AnchorLensError, match="no site 'resid_mid'"):
        zoo.lens("neox").read(zoo.answers("neox"), "resid_mid")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "needs a decoder-only"),
        ({"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}, "needs a decoder-only"),
        ({"architectures": ["MambaForCausalLM"], "state_size": 16}, "state-space model"),
        ({"architectures": ["NovelForCausalLM"], "model_type": "novel"}, "could not be loaded"),
        (None, "no readable config.json"),
    ],
)
def test_unsuitable_models_are_refused(tmp_path, config, message):
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(al.AnchorLensError, match=message):
        al.Lens.load(tmp_path)


def test_a_quantised_model_without_its_library_is_explained(zoo, tmp_path):
    folder = shutil.copytree(zoo.folder("llama"), tmp_path / "quantised")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": "gptq", "bits": 4}})
    )
    with pytest.raises(al.AnchorLensError, match="could not be loaded"):
        al.Lens.load(folder)


@pytest.mark.parametrize(
    ("failure", "message"), [("GatedRepoError", "is gated"), ("RepositoryNotFoundError", "check its spelling")]
)
def test_gated_and_misspelt_models_are_explained(monkeypatch, failure, message):
    from huggingface_hub import errors

    def refuse(*_, **__):
        kind = getattr(errors, failure)
        raise kind.__new__(kind)

    monkeypatch.setattr("anchor_lens.model.source.hf_hub_download", refuse)
    with pytest.raises(al.AnchorLensError, match=message):
        al.Lens.load("someone/something")


@pytest.mark.parametrize("point", ["hook_pattern", "hook_attn_scores"])
def test_a_model_that_ignores_attention_hooks_in_one_layer_is_read_but_not_cut(zoo, monkeypatch, point):
    lens, answers = al.Lens.load(zoo.folder("gpt2")), zoo.answers("gpt2")
    ignored = getattr(lens.model.blocks[1].attn, point)
    call = ignored._call_impl
    monkeypatch.setattr(ignored, "_call_impl", lambda x: (call(x.clone()), x)[1])
    assert_close(lens.read(answers), zoo.oracle("gpt2").read(answers, "resid_post"))
    for refused in (lens.check, lambda: lens.attention(answers), lambda: lens.read(answers, hooks=[knockout()])):
        with pytest.raises(al.AnchorLensError, match="knockouts would mean nothing"):
            refused()


def test_a_model_that_mishandles_packing_falls_back_and_says_so(fresh, oracle, answers, monkeypatch):
    forward = fresh.runner.adapter.forward
    monkeypatch.setattr(fresh.runner.adapter, "forward", lambda ids, position_ids=None, **rest: forward(ids, **rest))
    with pytest.warns(al.AnchorLensWarning, match="is off by"):
        assert fresh.check().engine == EngineKind.PADDED.value
    expected = oracle.read(answers, "resid_post", lambda a: cutting(a.spans["exact_question"], "zero"))
    assert_close(fresh.read(answers, hooks=[knockout()]), expected)


def test_a_model_with_position_biases_is_right_or_refused(zoo, answers, tmp_path):
    config = transformers.BloomConfig(**tiny.COMMON, hidden_size=32, n_layer=2, n_head=4)
    bloom = al.Lens.load(tiny.save_model(config, zoo.tokenizer, tmp_path))
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    with pytest.warns(al.AnchorLensWarning, match="so it is not used"):
        read = bloom.read(answers, layers=0)
    for row, answer in zip(read, answers, strict=True):
        hidden = stock(torch.tensor([answer.ids]), output_hidden_states=True).hidden_states[1]
        assert_close(row, hidden[:, answer.spans["exact_answer"][-1]].detach())


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failing_pass_removes_our_hooks_and_keeps_the_users(fresh, answers, failure):
    @al.hook(site="mlp_out")
    def broken(x, ctx):
        raise failure

    fresh.model.add_hook("blocks.0.hook_resid_post", lambda x, hook: x * 2)
    before, tokenizer = fresh.read(answers), fresh.tokenizer.backend_tokenizer.to_str()
    with pytest.raises(failure):
        fresh.read(answers, hooks=[knockout(), broken()])
    points = set(fresh.model.hook_dict.values())
    assert sum(len(point._forward_hooks) for point in points) == sum(len(point.fwd_hooks) for point in points) == 1
    assert fresh.tokenizer.backend_tokenizer.to_str() == tokenizer
    assert torch.equal(fresh.read(answers), before)


@pytest.mark.parametrize("through", ["transformer_lens", "torch"])
def test_hooks_already_on_the_model_see_whole_examples_and_no_self_check(fresh, oracle, answers, through):
    shapes = []

    def centre(x):
        shapes.append(tuple(x.shape[:2]))
        return x - x.mean(dim=1, keepdim=True)

    if through == "torch":
        fresh.model.blocks[0].mlp.register_forward_hook(lambda _module, _args, x: centre(x))
    else:
        fresh.model.add_hook("blocks.0.hook_mlp_out", lambda x, hook: centre(x))

    def edit(site, layer, x):
        if (site, layer) == ("mlp_out", 0):
            x -= x.mean(dim=0)

    assert_close(fresh.read(answers), oracle.read(answers, "resid_post", lambda _: edit))
    assert shapes == [(1, len(answer.ids)) for answer in answers]


def test_dropout_is_off_for_a_read_and_training_mode_survives(zoo):
    lens = al.Lens.load(zoo.folder("gpt2"))
    lens.model.original_model.train()
    assert_close(lens.read(zoo.answers("gpt2")), zoo.lens("gpt2").read(zoo.answers("gpt2")))
    assert all(module.training for module in lens.model.original_model.modules())


def test_changed_weights_are_never_served_from_a_cache(fresh, answers):
    before = fresh.read(answers)
    fresh.model.blocks[0].mlp.out.weight.data.mul_(2)
    assert_differs(fresh.read(answers), before)


@pytest.mark.parametrize("touches", [None, "exact_question"])
def test_read_alone_a_hook_that_does_nothing_has_exactly_no_effect_in_bfloat16(zoo, answers, touches):
    half = al.Lens.load(zoo.folder("llama"), dtype="bfloat16", alone=True)
    nothing = al.hook(site="resid_pre", touches=touches)(lambda x, ctx: x)
    assert torch.equal(half.read(answers, hooks=[nothing()]), half.read(answers))
    assert_close(half.read(answers), zoo.lens("llama").read(answers), tolerance=0.1)


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_bfloat16_is_batched_and_its_floor_is_shown(zoo, lens, result, monkeypatch):
    half, answers, passes = al.Lens.load(zoo.folder("llama"), dtype="bfloat16"), zoo.answers("llama", 60), []
    for own in (half, lens):
        own.check()
        forward = own.runner.adapter.forward
        monkeypatch.setattr(
            own.runner.adapter, "forward", lambda *a, f=forward, own=own, **k: passes.append(own) or f(*a, **k)
        )
    assert_close(*(own.read(answers, hooks=[knockout()]) for own in (half, lens)), tolerance=0.1)
    assert passes.count(half) == passes.count(lens) < 5

    rounded = al.analyses.pathways(half, answers, refusal_prompt=None)
    moved = rounded.effects.groupby("condition")["logit_change"].agg(lambda changes: changes.abs().mean())
    assert moved["rebatched"] < moved["knockout"] / 10
    assert "rounding in other batches alone flips" in rounded.summary()
    assert "rebatched" in set(rounded.curves["series"]) - set(result.curves["series"])
    removed = al.analyses.answer_only(half, rounded).effects.query("condition == 'answer_only'")
    rows = [row for row, answer in enumerate(rounded.examples) if answer.id in set(removed["id"])]
    assert len(rows) > 50 and removed["logit_clean"].tolist() == rounded.clean[rows].ravel().tolist()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_weights_edited_through_transformer_lens_take_effect(zoo, family):
    lens, answers = al.Lens.load(zoo.folder(family)), zoo.answers(family)
    before = lens.read(answers)
    lens.model.blocks[0].attn.v.weight.data.mul_(2)
    assert_differs(lens.read(answers), before)
    assert_close(lens.read(answers), lens.read(answers, hooks=[("blocks.0.hook_resid_pre", lambda x, hook: None)]))


def test_autocast_around_a_read_changes_nothing(lens, answers):
    with torch.autocast(lens.device.type, torch.bfloat16):
        inside = lens.read(answers, hooks=[knockout()])
        assert torch.is_autocast_enabled(lens.device.type)
    assert torch.equal(inside, lens.read(answers, hooks=[knockout()]))


def test_a_model_split_between_memory_and_disk(zoo, answers, tmp_path):
    places = {"model.embed_tokens": "cpu", "model.rotary_emb": "cpu", "model.norm": "cpu", "lm_head": "disk"}
    places |= {f"model.layers.{layer}": "disk" if layer else "cpu" for layer in range(3)}
    split = al.Lens.load(zoo.folder("llama"), device_map=places, offload_folder=tmp_path)
    assert {p.device.type for p in split.model.original_model.parameters()} == {"cpu", "meta"}
    expected = Oracle(zoo.folder("llama")).read(
        answers, "mlp_out", lambda a: cutting(a.spans["exact_question"], "mask")
    )
    assert_close(split.read(answers, "mlp_out", hooks=[knockout(mode="mask")]), expected)
    assert split.answer(tiny.answered_questions(6))[0].logprobs == pytest.approx(answers[0].logprobs, abs=1e-4)
    assert split.check().notes == ()


def test_batches_shrink_after_running_out_of_memory(fresh, lens, zoo, monkeypatch):
    answers, forward = zoo.answers("llama", 40), fresh.runner.adapter.forward

    def cramped(ids, **inputs):
        if ids.numel() > 200:
            raise torch.OutOfMemoryError
        return forward(ids, **inputs)

    monkeypatch.setattr(fresh.runner.adapter, "forward", cramped)
    with pytest.warns(al.AnchorLensWarning, match="Out of memory; going on"):
        assert_close(fresh.read(answers, hooks=[knockout()]), lens.read(answers, hooks=[knockout()]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "failure", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")]
)
def test_running_out_of_memory_once_leaves_no_trace(zoo, monkeypatch, dtype, failure):
    lens, answers = al.Lens.load(zoo.folder("llama"), dtype=dtype), zoo.answers("llama", 40)
    lens.check()
    forward, failures, sizes = lens.runner.adapter.forward, [], []

    def fragile(ids, **inputs):
        if failures:
            raise failures.pop()
        sizes.append(ids.numel())
        return forward(ids, **inputs)

    monkeypatch.setattr(lens.runner.adapter, "forward", fragile)
    expected, before = lens.read(answers), sizes.copy()
    failures.append(failure)
    with pytest.warns(al.AnchorLensWarning, match="Out of memory; going on"):
        assert_close(lens.read(answers), expected, tolerance=1e-4 if dtype == "float32" else 2e-2)
    sizes.clear()
    lens.read(answers)
    assert sizes == before
    failures += [failure] * 20
    with pytest.raises(al.AnchorLensError, match="Out of memory even"), pytest.warns(al.AnchorLensWarning):
        lens.read(answers)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch has this switch from 2.9")
def test_reduced_precision_is_suspended_and_not_left_pinned(lens, answers, monkeypatch):
    products, seen = (torch.backends.cuda if lens.device.type == "cuda" else torch.backends.mkldnn).matmul, set()
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends, "fp32_precision", "tf32")
        lens.read(answers, hooks=[al.hook(lambda x, ctx: seen.add(products.fp32_precision))])
        assert (seen, products.fp32_precision) == ({"ieee"}, "tf32")
    assert products.fp32_precision == "none"


def test_all_layers_can_be_asked_for_by_that_word(lens, answers):
    spelt = lens.read(answers, layers="all", hooks=[knockout(layers="all")])
    assert torch.equal(spelt, lens.read(answers, hooks=[knockout()]))


def test_every_end_token_stops_its_own_row(fresh):
    prompt = replace(al.Prompt.few_shot(), stop=(), max_new_tokens=6)
    questions = al.load_questions("geography", limit=8)
    free = [a.ids[len(a.spans["prompt"]) :] for a in fresh.answer(questions, prompt=prompt)]
    ends = [free[0][1], free[1][3], free[2][4]]
    network = fresh.model.original_model
    network.config.eos_token_id, network.generation_config.eos_token_id = ends[0], [ends[1]]
    fresh.tokenizer.eos_token = fresh.tokenizer.convert_ids_to_tokens(ends[2])
    for answer, ids in zip(fresh.answer(questions, prompt=prompt), free, strict=True):
        stop = next((at for at, token in enumerate(ids) if token in ends), None)
        assert answer.ids[len(answer.spans["prompt"]) :] == ids[:stop]
        assert (answer.grade is al.Grade.TRUNCATED) == (stop is None)


def test_a_prompt_longer_than_the_context_is_skipped_and_counted(lens):
    questions = [al.Question("Where is it? " * 100, "here", id="long"), al.Question("Where?", "here", id="short")]
    with pytest.warns(al.AnchorLensWarning, match="1 questions were skipped"):
        answers = lens.answer(questions)
    assert [answer.question.id for answer in answers] == ["short"]
    assert answers.excluded == {"long": "longer than the model's context"}


def test_the_judge_sides_with_the_likelier_word(zoo, monkeypatch):
    monkeypatch.setattr("anchor_lens.model.judge._EXAMPLES", ())
    lens, oracle = zoo.lens("llama"), zoo.oracle("llama")
    judge = al.ModelJudge(lens)
    for prediction in ("Paris", "Lyon", "Rome"):
        case = al.Question(f"Question: Where?\nReference: Paris\nCandidate: {prediction}")
        text, _ = judge._encoder.prompt._fill(case)
        start, scores = len(lens.tokenizer(text).input_ids), []
        for word in (" yes", " no"):
            ids = lens.tokenizer(text + word).input_ids
            logprobs = oracle.run(ids)["logits"].log_softmax(dim=-1)
            scores.append(sum(logprobs[at - 1, ids[at]] for at in range(start, len(ids))))
        assert judge(prediction, ["Paris"], "Where?") == ("correct" if scores[0] > scores[1] else "incorrect")
    assert judge("I don't know", ["Paris"]) is al.Grade.ABSTAINED


def test_a_window_that_the_architecture_ignores_is_not_applied(zoo, answers, tmp_path):
    folder = tiny.save_model(transformers.LlamaConfig(**tiny.GROUPED, sliding_window=24), zoo.tokenizer, tmp_path)
    with pytest.warns(al.AnchorLensWarning, match="inputs over 24 tokens run one at a time"):
        assert_close(al.Lens.load(folder).read(answers), Oracle(folder).read(answers, "resid_post"))
