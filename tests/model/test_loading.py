"""The model that runs is the one that was asked for."""

import shutil
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import anchor_lens as al
from anchor_lens.retention import measure
from tests.support import tiny
from tests.support.oracle import assert_close
from tests.support.training import SETTINGS

UP = "model.layers.1.mlp.up_proj.weight"
quietly = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def edited(source, folder, edit, file="model.safetensors"):
    shutil.copytree(source, folder)
    save_file(edit(load_file(folder / file)), folder / file, {"format": "pt"})
    return folder


def renaming(old, new):
    return lambda weights: {name.replace(old, new, 1): weight for name, weight in weights.items()}


@pytest.fixture
def few():
    return al.load_questions("geography", limit=12)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: {k: v for k, v in weights.items() if k != UP}, f"lacks weights .*{UP}"),
        (renaming("", "policy."), r"needs: lm_head\.weight.* such as policy\.lm_head\.weight"),
        (lambda weights: weights | {UP: weights[UP][:5].clone()}, f"do not fit .*{UP}"),
    ],
)
def test_missing_renamed_and_misshapen_weights_are_named(zoo, tmp_path, edit, message):
    with pytest.raises(al.AnchorLensError, match=message):
        al.Lens.load(edited(zoo.folder("llama"), tmp_path / "model", edit))


@pytest.mark.parametrize(
    ("family", "old", "new"),
    [("llama", "", "_orig_mod."), ("llama", ".mlp.", ".mlp._orig_mod."), ("gpt2", "", "_orig_mod.")],
)
def test_a_compiled_models_weights_load(zoo, tmp_path, family, old, new):
    compiled = al.Lens.load(edited(zoo.folder(family), tmp_path / "model", renaming(old, new)))
    assert torch.equal(compiled.logprob(zoo.answers(family)), zoo.lens(family).logprob(zoo.answers(family)))


def test_weights_that_go_unused_are_named(zoo, tmp_path):
    bias = {"model.layers.0.self_attn.q_proj.bias": torch.ones(32)}
    with pytest.warns(al.AnchorLensWarning, match=r"no use for: .*q_proj\.bias"):
        al.Lens.load(edited(zoo.folder("llama"), tmp_path / "model", lambda weights: weights | bias))


def test_a_tied_head_need_not_be_saved(zoo, tmp_path):
    folder = tiny.save_model(
        transformers.LlamaConfig(**tiny.GROUPED, tie_word_embeddings=True), zoo.tokenizer, tmp_path
    )
    saved = load_file(folder / "model.safetensors")
    assert "lm_head.weight" not in saved
    assert torch.equal(al.Lens.load(folder).model.unembed.weight.cpu(), saved["model.embed_tokens.weight"])


@pytest.mark.parametrize("name", ["gpt2-small", "gemma-2-2b-it", "gelu-1l", "~/mine/"])
def test_a_folder_is_loaded_whatever_its_name(zoo, lens, answers, tmp_path, monkeypatch, name):
    shutil.copytree(zoo.folder("llama"), tmp_path / name.removeprefix("~/"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert torch.equal(al.Lens.load(name).read(answers), lens.read(answers))


def test_loading_a_multimodal_model_starts_no_process(zoo, answers, tmp_path, monkeypatch):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**vision, image_size=16, patch_size=8),
        text_config=transformers.LlamaConfig(**tiny.GROUPED),
    )
    stock = transformers.LlavaForConditionalGeneration(config).eval()
    stock.save_pretrained(tmp_path)
    zoo.tokenizer.save_pretrained(tmp_path)
    started = []
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda _, words, **__: started.append(words) or 1 / 0)
    read = al.Lens.load(tmp_path).read(answers[:1], layers=0)
    assert started == []
    hidden = stock(torch.tensor([answers[0].ids]), output_hidden_states=True).hidden_states[1]
    assert_close(read[0], hidden[:, answers[0].spans["exact_answer"][-1]].detach())


@quietly
def test_a_broken_checkpoint_is_a_named_gap(zoo, few, tmp_path):
    edited(zoo.folder("llama"), tmp_path / "step1", dict)
    edited(zoo.folder("llama"), tmp_path / "step2", lambda weights: {k: v for k, v in weights.items() if k != UP})
    result = measure(tmp_path, few, "knowledge", **SETTINGS)
    assert result.steps["value"].isna().tolist() == [False, True]
    assert "Step 2 is a gap" in result.summary() and UP in result.summary()


@quietly
@pytest.mark.wide
def test_an_adapter_counts_only_if_all_its_weights_fit(zoo, few, tmp_path):
    adapter = tiny.save_adapter(zoo.folder("llama"), tmp_path / "adapter")
    edits = [
        dict,
        renaming(".model.model.", ".model._orig_mod.model."),
        renaming(".layers.", ".language_model.layers."),
        lambda weights: dict(list(weights.items())[2:]),
        lambda weights: weights | {"base_model.model.model.layers.9.mlp.up_proj.lora_A.weight": torch.ones(8, 32)},
    ]
    for step, edit in enumerate(edits, start=1):
        edited(adapter, tmp_path / f"run/step{step}", edit, "adapter_model.safetensors")
    result = measure(tmp_path / "run", few, "knowledge", base=zoo.folder("llama"), **SETTINGS)
    assert result.steps["value"].isna().tolist() == [False, False, False, True, True, True]
    assert "Steps 1 and 2 have identical weights" in result.summary()
    assert "language_model.layers.0" in result.summary()


@quietly
@pytest.mark.wide
def test_verls_layouts(zoo, few, tmp_path):
    for step, place in enumerate(["actor/huggingface", "actor/model/huggingface", "huggingface"], start=1):
        shutil.copytree(zoo.folder("llama"), tmp_path / f"global_step_{step}" / place)
    tiny.save_adapter(zoo.folder("llama"), tmp_path / "global_step_4/actor/lora_adapter")
    for step, shard in ((5, "actor/model_world_size_2_rank_0.pt"), (6, "actor/model/dist_ckpt/__0_0.distcp")):
        (path := tmp_path / f"global_step_{step}" / shard).parent.mkdir(parents=True)
        path.touch()
    result = measure(tmp_path, few, "knowledge", **SETTINGS)
    assert result.steps["value"].isna().tolist() == [False] * 4 + [True] * 2
    assert "Steps 1 and 2 and 3 have identical weights" in result.summary()
    assert "--backend fsdp" in result.summary() and "--backend megatron" in result.summary()
    inner = measure([tmp_path / "global_step_2/actor/model/huggingface"], few, "knowledge", **SETTINGS)
    assert inner.steps["step"].tolist() == [2]


@pytest.mark.parametrize("given", ["", "global_step_5", "global_step_5/actor"])
def test_the_command_says_how_to_merge_shards(command, tmp_path, given):
    (path := tmp_path / "run/global_step_5/actor/dist_ckpt/common.pt").parent.mkdir(parents=True)
    path.touch()
    failed = command("retention", tmp_path / "run" / given, "--metric", "knowledge", "--out", tmp_path / "out")
    assert "verl.model_merger merge --backend megatron" in failed.err


@quietly
def test_the_callback_merges_an_adapter_as_a_checkpoint_does(zoo, few, tmp_path):
    from tests.support.training import trainer

    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
    training = trainer(zoo, tmp_path, lambda m: peft.get_peft_model(m.bfloat16(), lora), "llama", max_steps=2)
    training.add_callback(al.retention.RetentionCallback(training, knowledge=few, dtype="float32", **SETTINGS))
    training.train()
    training.model.unload().save_pretrained(tmp_path / "base")
    zoo.tokenizer.save_pretrained(tmp_path / "base")
    measure(tmp_path, few, "knowledge", base=tmp_path / "base", cache=tmp_path / "cache", **SETTINGS)
    (live,), (saved,) = tmp_path.glob("retention/knowledge/work/*/2/about.json"), tmp_path.glob("cache/2-*/about.json")
    assert live.read_text() == saved.read_text()  # it holds a digest of the weights


@quietly
@pytest.mark.parametrize("site", ["q", "k", "v"])
def test_deepseek_has_positions_before_heads_like_the_rest(zoo, answers, tmp_path, site):
    sizes = {"q_lora_rank": 16, "kv_lora_rank": 8, "qk_nope_head_dim": 6, "qk_rope_head_dim": 4, "v_head_dim": 5}
    config = transformers.DeepseekV3Config(**tiny.SIZES, **sizes, num_key_value_heads=4, first_k_dense_replace=3)
    lens = al.Lens.load(tiny.save_model(config, zoo.tokenizer, tmp_path))

    def plain(answer, *hooks):
        with lens.model.hooks(list(hooks)), torch.no_grad():
            return lens.model.run_with_cache(torch.tensor([answer.ids], device=lens.device))[1]

    def silence(x, hook):
        x[:, :, list(answer.spans["exact_question"])] = 0

    reads, ablated = lens.read(answers, site, layers=1), lens.read(answers, hooks=[al.hooks.zero_ablate(site=site)])
    for answer, read, stream in zip(answers, reads, ablated, strict=True):
        at = answer.spans["exact_answer"][-1]
        assert_close(read, plain(answer)[f"blocks.1.attn.hook_{site}"][:, :, at].flatten(1).cpu())
        cache = plain(answer, *((f"blocks.{layer}.attn.hook_{site}", silence) for layer in range(3)))
        assert_close(stream[2], cache["blocks.2.hook_resid_post"][0, at].cpu())


def test_spare_tokens_matter_only_when_a_text_uses_one(zoo, lens, answers, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(shutil.copytree(zoo.folder("llama"), tmp_path / "model"))
    tokenizer.add_tokens(["Zyzzyva"])
    tokenizer.save_pretrained(tmp_path / "model")
    spare = al.Lens.load(tmp_path / "model")
    assert torch.equal(spare.read(spare.answer(tiny.answered_questions(6))), lens.read(answers))
    for question in (al.Question("Where is Zyzzyva?", "here"), al.Question("Where?", "here", prediction="Zyzzyva")):
        with pytest.raises(al.AnchorLensError, match=r"the token 'Zyzzyva', number 700.* only 700"):
            spare.answer([question])
