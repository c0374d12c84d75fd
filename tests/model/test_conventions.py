"""Each model's own conventions hold: its template, its scale of logits, its length, its tokenizer's files."""

import base64
import json
import shutil
from copy import deepcopy
from pathlib import PureWindowsPath

import pytest
import torch
import transformers

import anchor_lens as al
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import PROMPTS
from anchor_lens.model import source
from anchor_lens.retention import checkpoints
from tests.support import families, tiny
from tests.support.oracle import assert_close
from tests.support.shapes import stop_checking

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
SYDNEY = al.Question("What is the capital of Australia?", "Canberra", prediction="Sydney")
TEMPLATES = {
    "a space": "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
    "{% else %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}",
    "a channel": "{% for m in messages %}<|start|>{{ m.role }}{% if m.role != 'user' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}",
}


def small(family, zoo, folder, **settings):
    config = families.config_of(family)
    config.update(settings)
    return tiny.save_model(config, zoo.tokenizer, folder)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_supplied_reply_gets_the_templates_own_tokens(zoo, lens, name):
    tokenizer = deepcopy(zoo.tokenizer)
    tokenizer.chat_template = TEMPLATES[name]
    (answer,) = al.Lens(lens.model, tokenizer=tokenizer).answer([SYDNEY], prompt="chat")
    turns = [{"role": "user", "content": SYDNEY.text}, {"role": "assistant", "content": "Sydney"}]
    assert list(answer.ids) == tokenizer.apply_chat_template(turns)["input_ids"][:-1]
    assert (answer.text, answer.grade) == ("Sydney", "incorrect")
    assert tokenizer.decode([answer.ids[at] for at in answer.spans["exact_answer"]]).strip() == "Sydney"


def test_a_reply_with_its_own_channels_is_given_no_other(zoo):
    tokenizer = deepcopy(zoo.tokenizer)
    tokenizer.chat_template = TEMPLATES["a channel"]
    reply = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Sydney"
    encoder = Encoder(tokenizer, PROMPTS["chat"])
    assert tokenizer.decode(encoder.continuation_ids(encoder.encode(SYDNEY), reply)) == reply


@pytest.mark.parametrize(
    ("family", "settings"),
    [("granite", {"logits_scaling": 8.0}), ("cohere", {}), ("gemma3n_text", {"final_logit_softcapping": 2.0})],
)
def test_the_last_stream_unembeds_to_the_models_logits(zoo, tmp_path, family, settings):
    lens = al.Lens.load(small(family, zoo, tmp_path, **settings))
    text = lens.encode("Where is Peru?", " It is far away." * 12)
    logits = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([text.ids])).logits[0].detach()
    assert_close(lens.unembed(lens.stream(text)[0])[:, -1], logits)
    assert len(text.spans["answer"]) > 64  # so its logits are computed in parts
    expected = sum(logits[at - 1].log_softmax(dim=0)[text.ids[at]] for at in text.spans["answer"])
    assert float(lens.logprob(text)) == pytest.approx(float(expected), rel=1e-5)


def test_a_head_that_we_cannot_reproduce_is_refused_and_still_scores(zoo, tmp_path):
    lens = al.Lens.load(small("granite", zoo, tmp_path, logits_scaling=8.0))
    lens.runner.adapter.stated_logit_scale = lambda: 1.0
    text = lens.encode("Where is Peru?", " It is far away." * 12)
    with pytest.raises(al.AnchorLensError, match="do not reproduce its logits"):
        lens.unembed(lens.stream(text)[0])
    assert_close(lens.logprob(text), al.Lens.load(tmp_path).logprob(text))


@pytest.mark.parametrize("stated", [64, 256])
def test_a_yarn_context_has_its_full_length(zoo, tmp_path, stated):
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
    lens = al.Lens.load(small("qwen2", zoo, tmp_path, max_position_embeddings=stated, rope_parameters=rope))
    assert lens.context_length == 256
    text = lens.encode("Where is Peru? " * 25)
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert len(text.ids) > 100
    expected = stock(torch.tensor([text.ids]), output_hidden_states=True).hidden_states[2][0].detach()
    assert_close(lens.stream(text, "resid_pre", layers=2)[0][:, 0], expected)


def test_no_loader_is_left_to_choose_mistrals_own_tokenizer(zoo, monkeypatch):
    load, formats = transformers.AutoTokenizer.from_pretrained, []

    def watched(name, **options):
        formats.append(options.get("mistral_format"))
        return load(name, **options)

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", watched)
    al.Lens(al.Lens.load(zoo.folder("mistral")).model)
    al.Lens(transformers.AutoModelForCausalLM.from_pretrained(zoo.folder("mistral")))
    assert len(formats) >= 3 and set(formats) == {False}


def test_a_checkpoint_with_a_tekken_file_loads(zoo, tmp_path):
    pytest.importorskip("mistral_common", "1.11.5")  # which needs an older NumPy than ours
    folder = shutil.copytree(zoo.folder("mistral"), tmp_path / "model")
    sizes = {"num_vocab_tokens": 256, "default_vocab_size": 356, "default_num_special_tokens": 100}
    vocabulary = [
        {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None} for n in range(256)
    ]
    tekken = {"config": {"pattern": r"\S+|\s+", "version": "v3", **sizes}, "vocab": vocabulary}
    (folder / "tekken.json").write_text(json.dumps(tekken))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "LlamaTokenizerFast"}))
    assert type(transformers.AutoTokenizer.from_pretrained(folder)).__name__ == "MistralCommonBackend"
    expected = zoo.lens("mistral").answer([SYDNEY])[0]
    for lens in (al.Lens.load(folder), al.Lens(transformers.AutoModelForCausalLM.from_pretrained(folder))):
        assert lens.answer([SYDNEY])[0].ids == expected.ids


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3"])
@pytest.mark.parametrize("kind", ["TokenizersBackend", "GPT2Tokenizer", "LlamaTokenizer"])
def test_half_a_tokenizer_gets_a_sentence(zoo, tmp_path, family, kind):
    folder = shutil.copytree(zoo.folder(family), tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": kind}))
    for load in (al.Lens.load, lambda folder: al.Lens(transformers.AutoModelForCausalLM.from_pretrained(folder))):
        with pytest.raises(al.AnchorLensError, match="copy all of the tokenizer's files"):
            load(folder)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3"])
def test_a_vocabulary_without_its_settings_gives_the_same_tokens(zoo, tmp_path, family):
    folder = shutil.copytree(zoo.folder(family), tmp_path / "model")
    (folder / "tokenizer_config.json").unlink()
    assert al.Lens.load(folder).answer([SYDNEY])[0].ids == zoo.lens(family).answer([SYDNEY])[0].ids


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()


@pytest.mark.parametrize("spoil", [torch.Tensor.detach, _NoBackward.apply], ids=["detaches", "raises"])
def test_a_layer_without_a_backward_pass_is_an_error(zoo, answers, spoil):
    class Kernel(torch.nn.Linear):
        def forward(self, x):
            return spoil(super().forward(x))

    model = transformers.AutoModelForCausalLM.from_pretrained(zoo.folder("llama"))
    model.model.layers[1].self_attn.o_proj.__class__ = Kernel
    with pytest.raises(al.AnchorLensError, match="has no backward pass"):
        al.Lens(model).attribute(answers[0], "mlp_out", "exact_answer", 2, torch.sum)


class _OnWindows(PureWindowsPath):
    """A path with the separators of Windows, at which there is nothing."""

    def expanduser(self):
        return self

    resolve = expanduser

    def is_dir(self):
        return False

    def glob(self, pattern):
        return []

    def read_bytes(self):
        raise FileNotFoundError


@pytest.mark.parametrize("given", ["owner/model", ["owner/model"], {0: "owner/model"}, {0: _OnWindows("owner/model")}])
def test_a_hub_name_keeps_its_slash_on_windows(zoo, monkeypatch, given):
    stop_checking()
    asked = []
    monkeypatch.setattr(
        source, "_download_config", lambda name, _: asked.append(name) or zoo.folder("llama") / "config.json"
    )
    for module in (checkpoints, source):
        monkeypatch.setattr(module, "Path", _OnWindows)
    checkpoints.find_checkpoints(given, (), None)
    assert asked == ["owner/model"]
