"""Folders in format version 1, which every later version must open. Never regenerate them.

The run is `anchor-lens run --model HuggingFaceTB/SmolLM2-135M-Instruct --limit 60 --layers 19-20
--experiments detection,answer_only`, without its figures, its report and its analyses' work.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al

STORED = Path(__file__).parent / "stored" / "1"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = json.loads((STORED / "run/run.json").read_text())["models"][MODEL]["revision"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("folder", "load"), [("run", al.load_run), ("retention", al.retention.load)])
def test_every_table_opens_whole(folder, load):
    opened, paths = load(STORED / folder), list((STORED / folder).glob("tables/*.parquet"))
    assert len(paths) >= 2
    for path in paths:
        stored = pd.read_parquet(path)
        if path.stem == "steps":  # stored as shares, and opened in percent
            stored[stored.filter(like="idk_rate").columns] *= 100
        pd.testing.assert_frame_equal(getattr(opened, path.stem)[stored.columns], stored)


@pytest.mark.parametrize("version", ["1-knowledge", "3"])
def test_the_refusals_of_earlier_retention_are_converted_once(version, tmp_path, no_figures):
    """`1-knowledge` is what the code of version 0.2.0 saved of a log with four questions and two steps."""
    folder = STORED.parent / version / "retention"
    share = pd.read_parquet(folder / "tables/steps.parquet")["idk_rate"]
    assert 0 < share.max() <= 1
    al.retention.save(al.retention.load(folder), tmp_path)
    for opened in (folder, tmp_path):
        assert al.retention.load(opened).steps["idk_rate"].tolist() == (100 * share).tolist()


@pytest.mark.wide
def test_they_can_be_drawn_again(command, tmp_path):
    assert command("report", STORED / "run", STORED / "retention", "--out", tmp_path).code == 0
    assert {"delta_p", "answer_only", "detection", "retention"} <= {
        path.stem for path in tmp_path.glob("figures/*.png")
    }
    assert "Accuracy: 31.7% (19 of 60 answers)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.usefixtures("no_figures")
def test_an_earlier_run_is_never_written_to(command, tmp_path, version):
    folder = shutil.copytree(STORED.parent / version / "run", tmp_path / "run")
    refused = command("run", "--model", MODEL, "--limit", 60, "--layers", "19-20", "--out", folder)
    assert refused.code == 1
    assert "it still opens but takes no new work; choose a new --out" in refused.err
    assert al.write_report(folder) == tmp_path / "run-report" / "report.html"
    assert contents(folder) == contents(STORED.parent / version / "run")


def test_earlier_retention_is_never_written_to(tmp_path):
    folder = shutil.copytree(STORED / "retention", tmp_path / "retention")
    with pytest.raises(al.AnchorLensError, match="It still opens"):
        al.retention.save(al.retention.load(folder), folder)
    assert contents(folder) == contents(STORED / "retention")


@pytest.mark.wide
def test_saving_the_detector_again_drops_its_training_questions(tmp_path):
    (stored,) = STORED.glob("run/detectors/*/detector.json")
    asked = [example["question"] for example in json.loads(stored.read_text())["examples"]]
    al.Detector.load(STORED / "run").save(tmp_path / "new")
    assert len(asked) == 2
    assert not any(question in (tmp_path / "new/detector.json").read_text() for question in asked)
    question = al.Question("What is the capital of Peru?", subject="Peru")
    scored = al.Detector.load(tmp_path / "new").score(al.Lens.load(MODEL, revision=REVISION), question)
    assert scored["probability"].item() == pytest.approx(0.861, abs=1e-3)


@pytest.mark.wide
def test_the_detector_gives_the_score_that_it_gave():
    question = al.Question("What is the capital of Peru?", subject="Peru")
    scored = al.Detector.load(STORED / "run").score(al.Lens.load(MODEL, revision=REVISION), question).iloc[0]
    assert scored[["answer", "probability", "pathway"]].tolist() == [
        "Lima",
        pytest.approx(0.861, abs=1e-3),
        "Q-Anchored",
    ]


@pytest.mark.wide
def test_the_detector_of_the_first_rules_scores_only_questions_that_bring_their_key_words():
    text = "What is the capital of Peru?"
    questions = [al.Question(text), al.Question(text, exact_question=["capital", "Peru"], id="own spans")]
    scored = al.Detector.load(STORED / "run").score(al.Lens.load(MODEL, revision=REVISION), questions)
    assert scored["probability"].isna().tolist() == [True, False]
    assert "another version of the rule for a question's key words" in scored["reason"][0]


def test_old_and_new_are_compared_with_the_methods_that_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.combined_report.redraw", lambda *_: {})
    first, second, third = (STORED.parent / version / "run" for version in "123")
    page = al.write_report([second, third], tmp_path).read_text()
    assert "in its balance, prompt, refusal prompt, and in its rules for exact answer, tokens, grades" in page
    compared = al.analyses.compare(al.load_run(first).pathways(), al.load_run(second).pathways(), names=["old", "new"])
    assert "new differs from old in its refusal prompt, and in its rules for exact question" in compared.summary()
    with pytest.warns(al.AnchorLensWarning, match="two versions of anchor-lens"):
        al.figures.delta_p([al.load_run(second).pathways(), renamed(al.load_run(third))])


def renamed(run):
    return replace(run, curves=run.curves.assign(dataset="again"))


def test_answers_of_two_versions_never_share_an_analysis(lens, answers):
    old = al.Answers.load(STORED.parent / "2/answers")
    with pytest.raises(al.AnchorLensError, match="two versions of anchor-lens"):
        al.analyses.pathways(lens, [*old, replace(answers[0], id="new")])


def test_a_run_that_two_versions_wrote_says_so(tmp_path):
    folder = shutil.copytree(STORED.parent / "2/run", tmp_path / "run")
    manifest = json.loads((folder / "run.json").read_text())
    manifest["libraries"].insert(0, manifest["libraries"][0] | {"anchor-lens": "0.1.0"})
    (folder / "run.json").write_text(json.dumps(manifest))
    with pytest.warns(al.AnchorLensWarning, match="its curves may hold both"):
        al.load_run(folder)


def test_an_earlier_saved_result_is_not_saved_over_and_can_be_saved_elsewhere(tmp_path):
    folder = shutil.copytree(STORED.parent / "2/saved", tmp_path / "saved")
    with pytest.raises(al.AnchorLensError, match="stays as it is"):
        al.load_run(folder).save(folder)
    assert contents(folder) == contents(STORED.parent / "2/saved")
    al.load_run(folder).save(tmp_path / "new")
    copy = al.load_run(tmp_path / "new")
    assert copy.manifest["rules"]["grades"] == 2
    assert (copy.pathways().clean == al.load_run(folder).pathways().clean).all()


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "retention.json").write_text('{"format_version": 99}')
    with pytest.raises(al.AnchorLensError, match="upgrade anchor-lens"):
        al.retention.load(tmp_path)
