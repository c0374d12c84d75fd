"""One run from either side: `al.run` and the command, live objects from a folder, and a folder from live objects."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import anchor_lens as al
from anchor_lens.data.spans import span_from_json

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
EXPERIMENT = """
import os
import anchor_lens as al
from anchor_lens.analyses import logit_lens

@al.experiment(label="Length", caption="At the answer.")
def {name}(lens, result, limit=7):
    with open(os.path.join({log!r}, "calls"), "a") as calls:
        calls.write(f"{{limit}} ")
    return {factor} * lens.read(result.examples).norm(dim=-1)
"""


@pytest.fixture
def start(zoo, data, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.model.sharding.SHARD_TOKENS", 2000)
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    return lambda **options: al.run(zoo.folder("llama"), data, refusal_prompt=None, out=tmp_path / "run", **options)


def test_the_function_goes_on_where_the_command_stopped(run, start, monkeypatch):
    printed = run("--experiments", "answer_only", "--probe", "mass-mean", "--balance").out
    monkeypatch.setattr(al.Lens, "load", None)
    finished = start(experiments=[al.analyses.answer_only], probe="mass-mean", balance=True)
    assert finished.summary() in printed
    assert "Probe: mass-mean, balanced" in printed and "answer_only: " in printed


def test_a_folder_comes_back_as_the_analysis_would_be_in_python(start, zoo, lens, monkeypatch):
    start()
    direct = {
        kind: al.analyses.pathways(lens, zoo.answers("llama", 60), refusal_prompt=None, probe=kind)
        for kind in ("logistic", "mass-mean")
    }
    monkeypatch.setattr("anchor_lens.model.engine.workspace.Workspace.generate", None)
    for reopened in (start().pathways(), start().pathways("llama", "places", probe="mass-mean")):
        expected = direct[reopened.probes.kind]
        assert [(a.ids, a.spans, a.grade) for a in reopened.examples] == [
            (a.ids, a.spans, a.grade) for a in expected.examples
        ]
        assert reopened.settings == expected.settings
        np.testing.assert_allclose(reopened.probes.direction(1), expected.probes.direction(1), atol=1e-4)
        np.testing.assert_allclose(reopened.logits(lens, hooks=[al.hooks.knockout()]), expected.knocked_out, atol=1e-3)
    with pytest.raises(al.AnchorLensError, match="Choose one pathway analysis"):
        start().pathways(dataset="popqa")


@pytest.mark.wide
def test_an_experiment_in_a_file_resumes_and_follows_its_edits(run, tmp_path):
    path, log = tmp_path / "mine.py", tmp_path / "log" / "calls"
    log.parent.mkdir()

    def measured(*flags, name="length", factor=1, draw=False):
        source = EXPERIMENT.format(name=name, factor=factor, log=str(log.parent))
        path.write_text(source)
        assert f"{name}: " in run("--experiments", path, *flags, draw=draw).out
        return al.load_run(tmp_path / "run").effects.query("condition == @name")["value"].sum()

    first = measured()
    assert measured(draw=True) == first
    assert measured(factor=2) == pytest.approx(2 * first)
    measured("--sweep-limit", 3, factor=2)
    assert log.read_text() == "7 7 3 "
    assert al.load_run(tmp_path / "run").conditions["experiment"].tolist() == ["length"]
    assert "At the answer." in (tmp_path / "run/report.html").read_text()
    assert "length is left out" in run("--probe-c", 1, draw=True).out
    assert not (tmp_path / "run/figures/length.png").exists()
    path.write_text("x = 1\n")
    assert "defines no experiment" in run("--experiments", path).err


@pytest.mark.wide
def test_hooks_and_a_classifier_in_a_run(start, lens):
    hook = al.hooks.zero_ablate("subject")
    finished = start(probe=GaussianNB(), hooks=[hook], experiments="saliency,detection", layers=[2])
    for phrase in (f"{hook!r}: flips at most", "There is no saliency", "Detection AUC", "There is no detector to keep"):
        assert phrase in finished.summary()
    resumed = start(probe=GaussianNB(), experiments="answer_only", layers=[2])
    expected = al.analyses.answer_only(lens, resumed.pathways(probe=GaussianNB())).effects["p"]
    np.testing.assert_allclose(
        resumed.effects.query("condition.str.startswith('answer_only')")["p"], expected, atol=1e-4
    )


@pytest.mark.wide
def test_a_result_saves_as_a_folder_that_the_commands_open(zoo, lens, result, command, start, tmp_path):
    detection = al.analyses.detection(lens, zoo.answers("llama", 120), layers=[2], splits=1)
    for _ in range(2):
        result.save(tmp_path / "mine", also=[detection, al.analyses.logit_lens(lens, result)])
    saved = al.load_run(tmp_path / "mine")
    pd.testing.assert_frame_equal(saved.pathways().effects, result.effects)
    pd.testing.assert_frame_equal(saved.overview, result.overview)
    assert command("report", tmp_path / "mine").code == 0
    assert {"logit_lens.png", "detection.png", "delta_p.png"} <= {path.name for path in tmp_path.glob("mine/figures/*")}
    assert al.Detector.load(tmp_path / "mine").dataset == "places"

    al.analyses.answer_only(lens, result).save(tmp_path / "alone")
    assert "answer_only: " in al.write_report(tmp_path / "alone").read_text()
    with pytest.raises(al.AnchorLensError, match="holds a run, whose work would be lost"):
        result.save(start().folder)
    with pytest.raises(al.AnchorLensError, match="saved from Python"):
        al.run(zoo.folder("llama"), limit=20, out=tmp_path / "mine")


def test_a_saved_result_takes_more_and_keeps_all_that_it_had(lens, result, tmp_path):
    result.save(tmp_path, also=al.analyses.detection(lens, result.at_layer(2), splits=1))
    al.load_run(tmp_path).save(tmp_path, also=al.analyses.answer_only(lens, result))
    saved = al.load_run(tmp_path)
    assert saved.conditions["experiment"].tolist() == ["answer_only"]
    assert list(saved.pathways().examples) == list(result.examples)
    np.testing.assert_array_equal(saved.pathways().probes.direction(1), result.probes.direction(1))
    assert al.Detector.load(tmp_path).layer == 2
    assert len(list(tmp_path.glob("results/*/pathways-*"))) == 1
    with pytest.raises(al.AnchorLensError, match="already hold answer_only"):
        saved.save(tmp_path, also=al.analyses.answer_only(lens, result))


def test_answers_that_allow_no_probe_raise_and_are_kept(start, tmp_path):
    with pytest.raises(al.AnchorLensError, match="0 correct of 60"):
        start(grader=lambda prediction, gold, question: False)
    assert len(al.load_run(tmp_path / "run").answers) == 60


def test_a_run_has_the_defaults_of_the_analysis(start):
    for name, own in inspect.signature(al.analyses.pathways).parameters.items():
        assert name in ("lens", "answers") or inspect.signature(al.run).parameters[name].default == own.default
    stored = json.loads(json.dumps(start(at=al.span("answer").first()).manifest))
    assert span_from_json(stored["settings"]["at"]) == al.span("answer").first()
    assert start(at=al.span("answer").first()).pathways().settings.at == al.span("answer").first()


def test_a_run_is_reopened_at_some_of_its_layers(run, tmp_path):
    assert run().code == 0
    stored = al.load_run(tmp_path / "run")
    some = stored.pathways(layers=[2, 0])
    assert some.layers == (0, 2)
    assert some.knocked_out == pytest.approx(stored.pathways().knocked_out[:, [0, 2]], abs=1e-6)
    with pytest.raises(al.AnchorLensError, match="layers that this run stored: 0-2"):
        stored.pathways(layers=3)
