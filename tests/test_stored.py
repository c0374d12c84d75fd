"""Folders in format version 1, which every later version must open. Never regenerate them.

The run is `anchor-lens run --model HuggingFaceTB/SmolLM2-135M-Instruct --limit 60 --layers 19-20
--experiments detection,answer_only`, without its figures, its report and its analyses' work.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.runs import usercode
from tests.support import tiny

STORED = Path(__file__).parent / "stored" / "1"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = json.loads((STORED / "run/run.json").read_text())["models"][MODEL]["revision"]


@pytest.mark.parametrize(("folder", "load"), [("run", al.load_run), ("retention", al.retention.load)])
def test_every_table_opens_whole(folder, load):
    opened, paths = load(STORED / folder), list((STORED / folder).glob("tables/*.parquet"))
    assert len(paths) >= 2
    for path in paths:
        stored = pd.read_parquet(path)
        pd.testing.assert_frame_equal(getattr(opened, path.stem)[stored.columns], stored)


def test_they_can_be_drawn_again(command, tmp_path):
    assert command("report", STORED / "run", STORED / "retention", "--out", tmp_path).code == 0
    assert {"delta_p", "answer_only", "detection", "retention"} <= {
        path.stem for path in tmp_path.glob("figures/*.png")
    }
    assert "Accuracy: 31.7% (19 of 60 answers)" in (tmp_path / "report.html").read_text()


def test_the_run_goes_on_from_its_shards(command, tmp_path, monkeypatch):
    monkeypatch.setattr(al.Lens, "load", None)
    monkeypatch.setattr("anchor_lens.runs.stages.save_figures", lambda *_: None)
    flags = ["--model", MODEL, "--revision", REVISION, "--limit", 60, "--layers", "19-20"]
    assert command("run", *flags, "--out", shutil.copytree(STORED / "run", tmp_path / "run")).code == 0
    before, after = (al.load_run(root / "run").effects.query("condition == 'knockout'") for root in (STORED, tmp_path))
    assert after["p"].tolist() == pytest.approx(before["p"].tolist(), abs=1e-4)


@pytest.mark.parametrize("change", ["nothing", "work deleted", "a grade"])
def test_adding_to_the_run_keeps_what_still_holds(command, zoo, tmp_path, monkeypatch, change):
    monkeypatch.setattr("anchor_lens.runs.stages.save_figures", lambda *_: None)
    folder, before = shutil.copytree(STORED / "run", tmp_path / "run"), al.load_run(STORED / "run")
    # The stored grades stand in for today's grader, or all but one do.
    grades = dict(zip(before.answers["question"], before.answers["grade"], strict=True))
    grades |= (
        {before.answers.query("grade == 'correct'")["question"].iloc[0]: "incorrect"} if change == "a grade" else {}
    )
    monkeypatch.setitem(
        usercode._BUILT_IN["grader"], "lexical", lambda text, gold, question: grades.get(question, text in gold)
    )
    if change == "work deleted":
        shutil.rmtree(folder / "work")
    deep = tiny.CONFIGS["llama"]()
    deep.num_hidden_layers = 21
    model = tiny.save_model(deep, zoo.tokenizer, tmp_path / "deep")
    al.run(model, tiny.answered_questions(24), layers="19-20", out=folder)
    after = al.load_run(folder)
    assert (after.manifest["format_version"], after.overview["model"].tolist()) == (2, [MODEL, str(model)])
    holds = change != "a grade"
    assert [
        len(after.detection) > 0,
        "answer_only" in set(after.effects["condition"]),
        any(folder.glob("detectors/*")),
    ] == [holds] * 3
    assert after.overview["correct"].iloc[0] == before.overview["correct"].item() - (not holds)
    assert ("were not regraded" in after.summary()) == (change == "work deleted")


def test_an_extractor_that_format_1_recorded_is_recognised(command, tmp_path, monkeypatch):
    monkeypatch.setattr(al.Lens, "load", None)
    monkeypatch.setattr("anchor_lens.runs.stages.save_figures", lambda *_: None)
    folder, code = shutil.copytree(STORED / "run", tmp_path / "run"), tmp_path / "mine.py"
    source = "LIMIT = 3\ndef whole(question, answer):\n    return answer\ndef same(p, gold, q):\n    return p in gold\n"
    about = json.loads((folder / "run.json").read_text())
    about["settings"]["answer_extractor"] = "mine.py:whole@3d85d1e401c74417"  # as version 0.1.0 wrote it for that file
    (folder / "run.json").write_text(json.dumps(about))
    flags = ["--model", MODEL, "--revision", REVISION, "--limit", 60, "--layers", "19-20", "--out", folder]
    for text, accepted in ((source.replace("3", "4"), False), (source, True)):
        code.write_text(text)
        assert (command("run", *flags, "--answer-extractor", f"{code}:whole").code == 0) == accepted


def test_the_detector_gives_the_score_that_it_gave():
    question = al.Question("What is the capital of Peru?", subject="Peru")
    scored = al.Detector.load(STORED / "run").score(al.Lens.load(MODEL, revision=REVISION), question).iloc[0]
    assert scored[["answer", "probability", "pathway"]].tolist() == [
        "Lima",
        pytest.approx(0.861, abs=1e-3),
        "Q-Anchored",
    ]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "retention.json").write_text('{"format_version": 99}')
    with pytest.raises(al.AnchorLensError, match="upgrade anchor-lens"):
        al.retention.load(tmp_path)
