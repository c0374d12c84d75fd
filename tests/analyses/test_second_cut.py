"""A cut that is added to `cuts_of` goes through measuring, storing, the tables and the figures with its control."""

import json
from dataclasses import replace

import numpy as np
import pytest

import anchor_lens as al
from anchor_lens.core.cuts import Cut, knockout_of
from tests.support import tiny
from tests.support.oracle import cutting

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
SETTINGS = {"layers": [1, 2], "refusal_prompt": None}


@pytest.fixture
def with_subject_cut(monkeypatch):
    def cuts_of(settings):
        return [knockout_of(settings), Cut("subject", "subject", "mask", draws=1)]

    for module in ("measuring", "shards"):
        monkeypatch.setattr(f"anchor_lens.core.{module}.cuts_of", cuts_of)


@pytest.fixture
def questions():
    """The first three name no subject."""
    asked = tiny.answered_questions(50)
    return replace(asked, rows=(*(replace(question, subject=None) for question in asked[:3]), *asked[3:]))


def test_a_second_cut_is_measured_beside_its_control(lens, oracle, questions, with_subject_cut):
    result = al.analyses.pathways(lens, lens.answer(questions), **SETTINGS)
    for name in ("subject", "random_subject_0"):
        rows = [row for row, answer in enumerate(result.examples) if answer.spans.get(name)]
        some = [result.examples[row] for row in rows[:4]]
        expected = oracle.read(some, "mlp_out", lambda answer, name=name: cutting(answer.spans[name], "mask"))
        np.testing.assert_allclose(result.activations(name)[rows[:4]], expected[:, 1:], atol=1e-4)
        assert np.isnan(np.delete(result.activations(name), rows, axis=0)).all()

    flips = result.effects.query("layer == 2").pivot(index="id", columns="condition", values="flipped")
    paired = 100 * flips[["subject", "random, as subject"]].dropna().astype(float).mean()
    rates = result.curves.query("measure == 'flip_rate' and layer == 2").set_index("series")["value"]
    assert rates[paired.index].tolist() == pytest.approx(paired.tolist())
    assert rates["subject less its control"] == pytest.approx(paired.iloc[0] - paired.iloc[1])
    assert result.exclusions.query("scope == 'subject'")["count"].sum() == 3
    labels = [text.get_text() for legend in al.figures.flip_rate(result).legends for text in legend.get_texts()]
    assert {"subject", "Control: random, as subject"} <= set(labels)
    (legend,) = al.figures.delta_p(result, controls=False).legends
    assert [text.get_text() for text in legend.get_texts()][-2:] == ["Knockout, A-Anchored", "subject"]
    assert json.loads(result.conditions["arguments"].item()) == {"keys": "subject", "mode": "mask", "draws": 1}
    by_row = result.effects.pivot(index=["id", "layer"], columns="condition", values="flipped")
    overall = 100 * by_row[paired.index].dropna().astype(float).mean()
    assert f"(mask) flips {overall.iloc[0]:.1f}% of the verdicts" in " ".join(result.summary().split())


def test_a_run_stores_it_and_the_knockout_is_unchanged(zoo, lens, questions, request, monkeypatch, tmp_path):
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    plain = al.analyses.pathways(lens, lens.answer(questions), **SETTINGS)
    request.getfixturevalue("with_subject_cut")
    stored = al.run(zoo.folder("llama"), questions, out=tmp_path, **SETTINGS).pathways()
    np.testing.assert_allclose(stored.knocked_out, plain.knocked_out, atol=1e-4)
    expected = lens.read(
        stored.examples[3:], "mlp_out", layers=[1, 2], hooks=[al.hooks.knockout("subject", mode="mask")]
    )
    np.testing.assert_allclose(stored.activations("subject")[3:], expected, atol=1e-4)
    assert plain.activations("knockout").shape == (50, 2, lens.d_model)
    with pytest.raises(al.AnchorLensError, match="There is no cut 'subject'"):
        plain.activations("subject")
