"""The public interface on pretend devices, and what would keep a real GPU waiting."""

from functools import cache

import numpy as np
import pytest
import torch
import transformers

import anchor_lens as al
from anchor_lens.model.copying import bridge_on_copy
from anchor_lens.probes import logistic, probe
from tests.support import tiny, tour
from tests.support.devices import on_two_gpus, pretend_gpus
from tests.support.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
PLACEMENTS = {
    "one GPU": (lambda model: model.to("cuda"), {"cuda:0"}),
    "two GPUs": (on_two_gpus, {"cuda:0", "cuda:1"}),
    "MPS": (lambda model: model.to("mps"), {"mps:0"}),
}


def plain_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@cache
def on_the_processor(zoo, family, stop):
    return tour.STOPS[stop](zoo.lens(family), zoo.answers(family, 24))


@pytest.mark.parametrize("family", ["llama", pytest.param("gpt2", marks=pytest.mark.wide)])
@pytest.mark.parametrize(
    "placement", ["one GPU", *(pytest.param(name, marks=pytest.mark.wide) for name in ("two GPUs", "MPS"))]
)
def test_the_public_interface_gives_what_it_gives_on_the_processor(zoo, family, placement):
    place, devices = PLACEMENTS[placement]
    expected = {stop: on_the_processor(zoo, family, stop) for stop in tour.STOPS}
    with pretend_gpus():
        lens = al.Lens(place(plain_model(zoo.folder(family))))
        assert {str(weight.device) for weight in lens.model.parameters()} == devices
        assert (lens.check().engine, lens.check().notes) == (zoo.lens(family).check().engine, ())
        actual = {stop: visit(lens, zoo.answers(family, 24)) for stop, visit in tour.STOPS.items()}
        assert all(values.device.type == "cpu" for values in actual.values() if isinstance(values, torch.Tensor))
    assert {stop for stop in tour.STOPS if not tour.difference(actual[stop], expected[stop]) < 1e-3} == set()


def test_a_deeper_model_waits_no_more_often(zoo, answers, tmp_path):
    deeper = transformers.LlamaConfig(**tiny.GROUPED | {"num_hidden_layers": 5})
    waits = []
    for folder in (zoo.folder("llama"), tiny.save_model(deeper, zoo.tokenizer, tmp_path)):
        with pretend_gpus() as gpu:
            lens = al.Lens(plain_model(folder).to("cuda"))
            lens.check()
            plain = (lambda name: name.endswith("hook_resid_post"), lambda x, hook: 2 * x)
            hooks = tour.built_in_hooks(lens, answers) | {"user's": tour.flatten(), "plain": plain}
            waits.append({})
            for name, hook in hooks.items():
                gpu.waits = 0
                lens.read(answers, hooks=[hook])
                waits[-1][name] = gpu.waits
    assert waits[0] == waits[1]
    assert min(waits[0].values()) > 0


def test_sampling_brings_no_logits_to_the_processor_and_attention_avoids_cudnn(zoo, answers):
    with pretend_gpus() as gpu:
        lens = al.Lens(plain_model(zoo.folder("llama")).to("cuda"))
        lens.check()
        gpu.largest_download = 0
        tour.sampling(lens, answers)
    assert 0 < gpu.largest_download < tiny.COMMON["vocab_size"]
    assert set(gpu.cudnn_was_allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("named", "used"), [(None, "cuda:0"), ("cuda:1", "cuda:1"), ("cpu", None), ("mps", None)])
def test_a_large_probe_is_fitted_on_the_device_that_is_named(monkeypatch, named, used):
    features = np.random.default_rng(0).normal(size=(40, 8))
    labels = features[:, 0] > 0
    expected = probe.Probe.fit(features, labels, probe.ProbeSettings()).coefficients
    monkeypatch.setattr(logistic, "_LARGE", 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    places, times = set(), logistic._Matrix.times

    def watched(matrix, *arguments, **options):
        held = matrix._by_itemsize[8]
        places.add(str(held.device) if isinstance(held, torch.Tensor) else None)
        return times(matrix, *arguments, **options)

    monkeypatch.setattr(logistic._Matrix, "times", watched)
    with pretend_gpus():
        fitted = probe.Probe.fit(features, labels, probe.ProbeSettings(device=named))
    assert places == {used}
    np.testing.assert_allclose(fitted.coefficients, expected, atol=1e-5)


def test_an_analysis_and_a_run_give_the_probes_their_device(zoo, lens, monkeypatch, tmp_path):
    devices = []
    monkeypatch.setattr(logistic, "_usable_gpu", devices.append)
    monkeypatch.setattr(logistic, "_LARGE", 16 * lens.d_model)  # which only the fits on activations reach
    monkeypatch.setattr("anchor_lens.runs.study.write_outputs", lambda *_: None)
    al.analyses.pathways(lens, zoo.answers("llama", 24), layers=[1], refusal_prompt=None)
    assert set(devices) == {"cpu"}
    devices.clear()
    al.run(
        zoo.folder("llama"), tiny.answered_questions(24), layers=[1], device="cpu", refusal_prompt=None, out=tmp_path
    )
    assert set(devices) == {"cpu"}


def test_a_copy_for_the_processor_takes_no_room_on_the_gpus(zoo):
    lens, answers = zoo.lens("gpt2"), zoo.answers("gpt2")
    with pretend_gpus(free_bytes=0):
        model = on_two_gpus(plain_model(zoo.folder("gpt2")))
        with pytest.raises(al.AnchorLensError, match="on cuda:0"):
            al.Lens(model)
        copy = al.Lens(bridge_on_copy(model, zoo.tokenizer, "cpu"), tokenizer=zoo.tokenizer)
        assert {weight.device.type for weight in copy.model.parameters()} == {"cpu"}
        assert {weight.device.type for weight in model.parameters()} == {"cuda"}
        assert_close(copy.read(answers), lens.read(answers))
