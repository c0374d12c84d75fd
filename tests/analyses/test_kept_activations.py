"""A result keeps what its probes read, so that it can be looked at, probed again and compared fairly."""

import gc

import numpy as np
import pytest

import anchor_lens as al
from tests.support.tiny import answered_rows

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def test_they_are_the_models_in_the_order_of_the_examples(lens, result):
    for cut, hooks in ((None, []), ("knockout", [al.hooks.knockout()])):
        expected = lens.read(result.examples, "mlp_out", hooks=hooks)
        np.testing.assert_allclose(result.activations(cut), expected, atol=1e-4)
    np.testing.assert_array_equal(result.at_layer(1).activations(), result.activations()[:, [1]])
    with pytest.raises(al.AnchorLensError, match="choose from knockout, random_0, random_1"):
        result.activations("passage")


def test_large_ones_lie_on_disk_for_as_long_as_the_result_lives(lens, zoo, result, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.core.scheduling.MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    spilled = al.analyses.pathways(lens, zoo.answers("llama", 120), refusal_prompt=None, draws=2)
    assert list(tmp_path.glob("anchor-lens-*/*.safetensors"))
    np.testing.assert_allclose(spilled.activations("random_1"), result.activations("random_1"), atol=1e-5)
    del spilled
    gc.collect()
    assert not list(tmp_path.glob("anchor-lens-*"))


def test_a_colleague_needs_no_model_for_them_or_for_another_probe(lens, zoo, result, tmp_path, monkeypatch):
    expected = al.analyses.pathways(lens, zoo.answers("llama", 120), refusal_prompt=None, probe="mass-mean")
    monkeypatch.setattr(al.Lens, "load", None)
    result.save(tmp_path)
    al.load_run(tmp_path).save(tmp_path)
    saved = al.load_run(tmp_path)
    np.testing.assert_array_equal(saved.pathways().activations(), result.activations())
    np.testing.assert_allclose(saved.pathways(probe="mass-mean").clean, expected.clean, atol=1e-4)
    result.save(tmp_path, activations=False)
    assert not list(tmp_path.rglob("activations.safetensors"))
    with pytest.raises(al.AnchorLensError, match="this saved result has none"):
        al.load_run(tmp_path).pathways().activations()
    with pytest.warns(al.AnchorLensWarning, match="saved without activations"):
        al.load_run(tmp_path).save(tmp_path)


def test_those_of_a_run_that_grew_follow_its_examples(lens, zoo, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    for limit in (25, 45):
        run = al.run(zoo.folder("llama"), answered_rows(60), limit=limit, refusal_prompt=None, out=tmp_path)
    result = run.pathways()
    np.testing.assert_allclose(result.activations(), lens.read(result.examples, "mlp_out"), atol=1e-4)


def test_a_model_is_no_better_than_itself_for_having_had_more_questions(lens, result, tmp_path):
    fewer = al.analyses.pathways(
        lens, list(result.examples)[::-2][:50] + list(result.examples)[:10:2], refusal_prompt=None
    )
    compared = al.analyses.compare(fewer, result)
    differences = compared.curves.query("measure == 'compared_auc' and series == 'difference'")
    np.testing.assert_allclose(differences[["value", "low", "high"]], np.zeros((3, 3)), atol=2e-3)
    assert "fitted again, on the 55 questions" in compared.summary()

    result.save(tmp_path, activations=False)
    without = al.analyses.compare(fewer, al.load_run(tmp_path).pathways())
    assert "compared_auc" not in set(without.curves["measure"])
    assert "There are no AUCs" in without.summary()
