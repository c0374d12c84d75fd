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
