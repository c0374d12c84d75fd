"""`check --no-weights` against what a run then takes."""

import shutil

import pytest
import transformers
from safetensors.numpy import load_file

import anchor_lens as al
from anchor_lens.model.dimensions import read_dimensions
from anchor_lens.model.source import find_model
from anchor_lens.runs.request import Request
from anchor_lens.runs.sizing import Size, lengths_of
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def test_a_config_alone_sizes_a_large_model(command, tmp_path, monkeypatch):
    monkeypatch.setattr(al.Lens, "load", None)
    shape = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    transformers.LlamaConfig(**shape, architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    flags = ["--model", tmp_path, "--no-weights", "--limit", 1000, "--dtype", "bfloat16", "--layers", "::4"]
    checked = command("check", *flags, "--experiments", "window_knockout", "--costly-detectors", "p_true")
    assert checked.code == 0
    text = " ".join(checked.out.split())
    # Llama-3-8B has 8.03 billion weights. Five arrays of 1,000 × 8 × 4,096 numbers take 0.66 GB.
    for phrase in ("8.0 billion weights", "the weights take 16.1 GB", "disk about 0.66 GB", "four characters"):
        assert phrase in text
    assert "window_knockout: " in text
    assert "p_true: not known, and so not included" in text
    assert "There is no layer 40" in command("check", "--model", tmp_path, "--no-weights", "--layers", "40").err


def test_only_the_chosen_experts_count_as_work(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 4}
    config = transformers.MixtralConfig(**sizes, num_hidden_layers=2, architectures=["MixtralForCausalLM"])
    config.save_pretrained(tmp_path)
    attention, router, two_experts = 4 * 64 * 64, 8 * 64, 2 * 3 * 64 * 128
    assert read_dimensions(find_model(tmp_path), False).n_working_weights == 2 * (attention + router + two_experts)


def test_the_disk_is_what_a_run_writes(zoo, tmp_path, no_figures):
    shutil.copytree(zoo.folder("llama"), tmp_path / "model")
    options = {"layers": "0,2", "draws": 2, "site": "mlp_post", "refusal_prompt": None}
    questions = tiny.answered_questions(24)
    job = Request({"models": tmp_path / "model", "data": questions, **options}).job()
    size = Size(job, questions, read_dimensions(job.models[0], False), lengths_of(job, questions, zoo.tokenizer), 4)
    al.run(tmp_path / "model", questions, out=tmp_path / "run", **options)
    (stored,) = map(load_file, tmp_path.glob("run/work/**/activations.safetensors"))
    assert size.disk_bytes == sum(array.nbytes for array in stored.values() if array.ndim == 3)
