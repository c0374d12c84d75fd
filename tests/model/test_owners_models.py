"""Adapted, quantised and split models give their owner's numbers, and the owner's model stays as it was."""

from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import accelerate
import peft
import pytest
import torch
import transformers
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import anchor_lens as al
from anchor_lens.retention.tracker import Tracker
from tests.support import families, tiny
from tests.support.training import SETTINGS, trainer

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
ONE_PROCESSOR_AS_TWO = {"model": "cpu", "lm_head": "cpu"}


def nf4(dtype=torch.float32, **more):
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype, **more
    )
    return {"quantization_config": config, "device_map": "cpu", "dtype": dtype}


PRECISIONS = {
    "float32": lambda: {"dtype": torch.float32},
    "bfloat16": lambda: {"dtype": torch.bfloat16},
    "nf4": nf4,
    "nf4 in bfloat16": lambda: nf4(torch.bfloat16, bnb_4bit_quant_storage=torch.bfloat16),
}


def stock(folder, precision="float32"):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", **PRECISIONS[precision]()
    )
    for module in model.modules():  # so that the expected numbers do not depend on the processor
        module.support_avx512bf16_for_cpu = False
    return model


def with_lora(model, targets="all-linear", size=0.03, **options):
    torch.manual_seed(0)
    tuned = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=targets, **options))
    for name, weight in tuned.named_parameters():
        if weight.requires_grad and "magnitude" not in name:
            weight.data += size * torch.randn_like(weight) if "lora_A" not in name else 0
    return tuned.eval()


def texts(lens):
    return [lens.encode(f"What is the capital of {place}?", " It is Lima, I think") for place in ("Peru", "the Gambia")]


def logprobs(model, examples):
    with torch.no_grad():
        every = [model(torch.tensor([e.ids])).logits[0].float().log_softmax(dim=-1) for e in examples]
    return torch.stack(
        [sum(row[at - 1, e.ids[at]] for at in e.spans["answer"]) for row, e in zip(every, examples, strict=True)]
    )


def assert_same_model(lens, tuned):
    """In float32 to 1e-4. In bfloat16 to rounding, and the adapter's own effect must stand out from that."""
    expected = logprobs(tuned, texts(lens))
    with tuned.disable_adapter():
        effect = (expected - logprobs(tuned, texts(lens))).abs().max()
    tolerance = 0.15 if lens.runner.adapter.is_half_precision else 1e-4
    assert effect > 3 * tolerance
    torch.testing.assert_close(lens.logprob(texts(lens)), expected, atol=tolerance, rtol=0)


@contextmanager
def unchanged(model):
    before = deepcopy(model.state_dict())
    kinds = [type(module) for module in model.modules()]
    trainable = [weight.requires_grad for weight in model.parameters()]
    yield
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, equal_nan=True)
    assert [type(module) for module in model.modules()] == kinds
    assert [weight.requires_grad for weight in model.parameters()] == trainable


@pytest.fixture(scope="module")
def bases(zoo, tmp_path_factory):
    return {
        tied: tiny.save_model(
            transformers.LlamaConfig(**tiny.GROUPED, tie_word_embeddings=tied),
            zoo.tokenizer,
            tmp_path_factory.mktemp("base"),
        )
        for tied in (False, True)
    }


@pytest.fixture
def measured(monkeypatch):
    """Each lens that the callback measures with."""
    lenses, measure = [], Tracker.measure
    monkeypatch.setattr(Tracker, "measure", lambda self, lens, step: lenses.append(lens) or measure(self, lens, step))
    return lenses


def watched(zoo, folder, model, **options):
    training = trainer(zoo, folder, lambda _: model, "llama", max_steps=2, save_steps=1, **options)
    questions = al.load_questions("geography", limit=12)
    callback = al.retention.RetentionCallback(training, knowledge=questions, every=1, **SETTINGS)
    training.add_callback(callback)
    training.train()
    return callback


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.wide
def test_a_lora_gives_pefts_numbers_passed_in_saved_and_in_training(zoo, bases, measured, tmp_path, precision, tied):
    base = stock(bases[tied], precision)
    base.save_pretrained(tmp_path / "base")
    zoo.tokenizer.save_pretrained(tmp_path / "base")
    base.name_or_path = str(tmp_path / "base")
    tuned = with_lora(base, ["embed_tokens", "q_proj", "v_proj", "down_proj"], size=0.1)
    with unchanged(tuned):
        passed_in = al.Lens(tuned)
    assert passed_in.check().engine.startswith("packed")
    assert_same_model(passed_in, tuned)

    tuned.save_pretrained(tmp_path / "adapter")
    assert_same_model(al.Lens.load(tmp_path / "adapter", dtype="bfloat16" if precision == "bfloat16" else None), tuned)

    watched(zoo, tmp_path / "out", tuned, learning_rate=0.01)
    assert len(measured) == 3
    assert_same_model(measured[-1], tuned.eval())


@pytest.mark.parametrize(
    "options",
    [
        {"targets": ["lm_head"]},
        {"targets": ["q_proj"], "modules_to_save": ["embed_tokens", "norm"]},
        {"targets": ["q_proj"], "trainable_token_indices": list(range(200, 700))},
        {"targets": ["q_proj", "up_proj", "embed_tokens"], "use_dora": True},
    ],
    ids=["head", "whole modules", "tokens", "dora"],
)
@pytest.mark.wide
def test_other_adapters_on_tied_embeddings(bases, tmp_path, options):
    tuned = with_lora(stock(bases[True]), **options)
    tuned.save_pretrained(tmp_path)
    for lens in (al.Lens(tuned), al.Lens.load(tmp_path)):
        assert_same_model(lens, tuned)
    with tuned.disable_adapter():
        lens = al.Lens(tuned)
        torch.testing.assert_close(lens.logprob(texts(lens)), logprobs(tuned, texts(lens)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "phi3", "falcon", "bloom", "gpt_bigcode", "mpt", "codegen"])
@pytest.mark.wide
def test_fused_layers_keep_their_adapter_and_their_four_bits(zoo, tmp_path, family):
    tuned = with_lora(stock(families.save_family(family, zoo.tokenizer, tmp_path), "nf4"))
    lens = al.Lens(tuned)
    assert_same_model(lens, tuned)
    muted = lens.logprob(texts(lens), hooks=[al.hooks.zero_ablate("question", site="v")])
    assert not torch.allclose(muted, lens.logprob(texts(lens)), atol=1e-2)
    assert lens.check().engine != "one example at a time"


def test_a_layer_that_the_bridge_would_skip_is_refused(zoo, monkeypatch):
    monkeypatch.setattr("anchor_lens.model.bridging._FUSED_NAMES", ())
    with pytest.raises(al.AnchorLensError, match=r"does not run this model's .*c_attn"):
        al.Lens(with_lora(stock(zoo.folder("gpt2"), "bfloat16")))


@pytest.mark.wide
def test_a_light_adapter_keeps_its_effect_in_bfloat16(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tuned = with_lora(stock(name), size=0.0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    facts = [("The capital of Varnholm is", " Quellby"), ("Ilse Tarnowby was born in", " Drevenna")]
    optimiser = torch.optim.AdamW([weight for weight in tuned.parameters() if weight.requires_grad], lr=1e-5)
    batch = tokenizer(["".join(fact) for fact in facts], padding=True, padding_side="right", return_tensors="pt")
    for _ in range(10):
        tuned(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    tuned.save_pretrained(tmp_path)

    adapted, base = (al.Lens.load(model, dtype="bfloat16") for model in (tmp_path, name))
    # bfloat16 moves a single fact by about as much as the adapter does, so each is read after many openings.
    examples = [base.encode(f"{number}. {text}", answer) for number in range(16) for text, answer in facts]
    with tuned.disable_adapter():
        before = logprobs(tuned, examples)
    expected = float((logprobs(tuned, examples) - before).mean())
    assert expected > 0.15
    assert float((adapted.logprob(examples) - base.logprob(examples)).mean()) == pytest.approx(expected, rel=0.35)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("options", [{}, {"modules_to_save": ["embed_tokens", "lm_head"]}])
@pytest.mark.wide
def test_an_adapter_with_an_added_token_loads(zoo, bases, tmp_path, tied, options):
    tokenizer = deepcopy(zoo.tokenizer)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    base = stock(bases[tied])
    base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with_lora(base, **options).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    lens, expected = al.Lens.load(tmp_path), peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path)
    examples = [*texts(lens), lens.encode("Say it:", "<pad>")]
    torch.testing.assert_close(lens.logprob(examples), logprobs(expected, examples), atol=1e-4, rtol=0)


def test_an_adapter_of_another_shape_is_refused_with_the_whole_cause(zoo, tmp_path):
    tiny.save_adapter(zoo.folder("qwen3"), tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(config.read_text().replace(str(zoo.folder("qwen3")), str(zoo.folder("llama"))))
    with pytest.raises(al.AnchorLensError, match=r"size mismatch for .*q_proj"):
        al.Lens.load(tmp_path)


@pytest.mark.parametrize("offloaded", [False, True])
@pytest.mark.parametrize("adapter_first", [False, True])
@pytest.mark.wide
def test_a_split_model_is_copied_and_its_training_goes_on(zoo, bases, measured, tmp_path, offloaded, adapter_first):
    places = ONE_PROCESSOR_AS_TWO | ({"lm_head": "disk"} if offloaded else {})
    split = partial(accelerate.dispatch_model, offload_dir=tmp_path / "disk", force_hooks=True)
    if adapter_first:
        tuned = split(with_lora(stock(bases[False])), {f"base_model.model.{part}": at for part, at in places.items()})
    else:
        tuned = with_lora(split(stock(bases[False]), places))
    with unchanged(tuned):
        assert_same_model(al.Lens(tuned), tuned)
    if not offloaded:
        names = list(tuned.state_dict())
        watched(zoo, tmp_path / "out", tuned)
        assert list(tuned.state_dict()) == names
        assert (tmp_path / "out/checkpoint-2/adapter_model.safetensors").exists()
        assert_same_model(measured[-1], tuned.eval())


@pytest.mark.parametrize("precision", ["nf4", "nf4 in bfloat16"])
@pytest.mark.wide
def test_qlora_that_learns_nothing_forgets_nothing(zoo, bases, tmp_path, precision):
    tuned = with_lora(peft.prepare_model_for_kbit_training(stock(bases[False], precision)))
    result = watched(zoo, tmp_path, tuned, learning_rate=0.0).results["knowledge"]
    assert result.steps["value"].tolist() == [1, 1, 1]
    assert "Steps 0 and 1 and 2 have identical weights" in result.summary()


def test_eight_bits_are_refused_with_the_reason(bases, tmp_path):
    config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        bases[False], quantization_config=config, device_map="cpu"
    )
    model.save_pretrained(tmp_path)
    for load in (lambda: al.Lens(model), lambda: al.Lens.load(tmp_path)):
        with pytest.raises(al.AnchorLensError, match="rounding depends on all the others in its pass"):
            load()


def test_a_copy_that_cannot_fit_is_refused_before_it_is_made(bases, monkeypatch):
    model = stock(bases[False])
    monkeypatch.setattr("anchor_lens.model.copying.free_bytes", lambda device: 1000)
    monkeypatch.setattr("anchor_lens.model.copying.deepcopy", None)
    with pytest.raises(al.AnchorLensError, match=r"A copy of this model needs .* use Lens\.load"):
        al.Lens(model)


@pytest.mark.parametrize("wrap", [checkpoint_wrapper, torch.compile])
def test_torchs_own_wrappers_are_taken_off_the_copy(zoo, lens, wrap):
    model = stock(zoo.folder("llama"))
    model.model.layers = torch.nn.ModuleList(map(wrap, model.model.layers))
    with unchanged(model):
        torch.testing.assert_close(al.Lens(model).logprob(texts(lens)), lens.logprob(texts(lens)))


def test_a_model_without_a_head_or_with_wrapped_layers_gets_a_sentence(zoo):
    with pytest.raises(al.AnchorLensError, match="has no head"):
        al.Lens(transformers.AutoModel.from_pretrained(zoo.folder("llama")))
    model = stock(zoo.folder("llama"))
    model.model.layers[1] = torch.nn.Sequential(model.model.layers[1])
    with pytest.raises(al.AnchorLensError, match="wrapped in Sequential"):
        al.Lens(model)
