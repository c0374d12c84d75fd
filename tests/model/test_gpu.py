"""What only a GPU can show. The other tests also use one where there is one, against oracles on the processor."""

import gc

import pytest
import torch
import transformers

import anchor_lens as al
from anchor_lens.hooks import knockout
from anchor_lens.retention import RetentionCallback
from tests.support import tiny
from tests.support.oracle import assert_close, cutting
from tests.support.training import SETTINGS, trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def wide(zoo, tmp_path_factory):
    """About 150 MB of weights, whose activations are large enough to fill a small budget."""
    config = transformers.LlamaConfig(**tiny.GROUPED | {"intermediate_size": 131_072, "initializer_range": 0.02})
    return tiny.save_model(config, zoo.tokenizer, tmp_path_factory.mktemp("wide"))


@pytest.mark.parametrize("placement", [{}, {"device_map": "auto"}])
def test_the_gpu_is_used_in_float32_with_the_fastest_engine(zoo, oracle, answers, placement):
    lens = al.Lens.load(zoo.folder("llama"), **placement)
    assert (lens.device.type, lens.dtype, lens.check().notes) == ("cuda", torch.float32, ())
    expected = oracle.read(answers, "resid_post", lambda a: cutting(a.spans["exact_question"], "zero"))
    assert_close(lens.read(answers, hooks=[knockout()]), expected)


@pytest.mark.parametrize(("switch", "on"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_tf32_is_suspended_for_our_passes_alone(lens, answers, monkeypatch, switch, on):
    matrix = torch.randn(256, 256, device="cuda")
    exact_read, exact_product = lens.read(answers), matrix @ matrix
    monkeypatch.setattr(torch.backends.cuda.matmul, switch, on)
    assert torch.equal(lens.read(answers), exact_read)
    assert not torch.equal(matrix @ matrix, exact_product)


def test_a_dropped_model_does_not_decide_the_next_ones_precision(wide, monkeypatch):
    gc.collect()
    torch.cuda.empty_cache()
    card = torch.cuda.memory_reserved() + 300_000_000
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (card - torch.cuda.memory_reserved(), card))
    assert [al.Lens.load(wide).dtype for _ in range(2)] == [torch.float32] * 2
    kept = al.Lens.load(wide)
    assert (kept.dtype, al.Lens.load(wide).dtype) == (torch.float32, torch.bfloat16)


def test_batches_shrink_when_the_memory_really_runs_out(wide, zoo):
    lens, answers = al.Lens.load(wide), zoo.answers("llama", 120)
    expected = lens.read(answers, hooks=[knockout()])
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 4e8) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.warns(al.AnchorLensWarning, match="Out of memory; going on"):
            assert_close(lens.read(answers, hooks=[knockout()]), expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_the_callback_measures_mixed_precision_training_in_float32(zoo, tmp_path):
    questions = al.load_questions("geography", limit=70)
    # Each is built just before it trains, so that both start from the same random state.
    (plain := trainer(zoo, tmp_path / "plain", bf16=True)).train()
    watched = trainer(zoo, tmp_path / "watched", bf16=True)
    watched.add_callback(callback := RetentionCallback(watched, knowledge=questions, every=2, **SETTINGS))
    watched.train()
    torch.testing.assert_close(watched.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    saved = al.retention.measure(tmp_path / "watched", questions, "knowledge", base=zoo.folder("gpt2"), **SETTINGS)
    assert callback.results["knowledge"].steps["kept"].tolist() == saved.steps["kept"].tolist()
