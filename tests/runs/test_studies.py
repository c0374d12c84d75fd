"""The scripts and notebooks in analyses/, at a small size."""

import os
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.tiny import answered_rows

ANALYSES = Path(__file__).parents[2] / "analyses"
SMALL = 'MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"\nQUESTIONS = {questions}\nSTEPS = EVERY = 1'
pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


@pytest.fixture
def script(zoo, tmp_path, monkeypatch):
    def call(name, *flags):
        common = ["--model", zoo.folder("llama"), "--work", tmp_path / "work", "--out", tmp_path / "out"]
        monkeypatch.setattr(sys, "argv", [name, *map(str, [*common, *flags])])
        runpy.run_path(str(ANALYSES / name), run_name="__main__")

    monkeypatch.syspath_prepend(ANALYSES)
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    return call


@pytest.mark.wide
def test_the_reference_study(script, data, tmp_path):
    (tmp_path / "popqa.jsonl").write_bytes(data.read_bytes())
    flags = ["--data", "popqa", "--data-folder", tmp_path, "--popqa-share", 0.8, "--max-new-tokens", 2]
    for name in ("layer_curves.py", "idk_rates.py", "detection.py"):
        script(name, *flags)
    script("knockout_modes.py", *flags, "--work", tmp_path / "float32")
    drawn = {path.stem for path in tmp_path.glob("out/*.pdf")}
    assert drawn >= {"delta_p", "flip_rate", "accuracy", "idk_rate", "detection"}
    assert pd.read_csv(tmp_path / "out/overview.csv")["answered"].tolist() == [48]
    assert set(pd.read_csv(tmp_path / "out/delta_p.csv")["dataset"]) == {"popqa, zero", "popqa, mask"}


@pytest.mark.wide
def test_the_study_under_the_usual_probe_and_in_sentences(script, tmp_path):
    rows = [row | {"prediction": f"For {row['subject']} it is {row['prediction']}."} for row in answered_rows(40)]
    pd.DataFrame(rows).to_json(data := tmp_path / "places.jsonl", orient="records", lines=True)
    for name, folder, probe in (("usual_probe.py", "", "unscaled"), ("sentences.py", "balanced", "logistic, balanced")):
        script(name, "--data", data, "--layers", "1-2", "--refusal-prompt", "none")
        assert pd.read_csv(tmp_path / "out" / folder / "overview.csv")["probe"].tolist() == [probe]
    assert (tmp_path / "out/restated_subject.pdf").exists()


@pytest.mark.wide
def test_the_costly_detectors(script, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.detection.reweighting.MAX_EPOCHS", 1)
    pd.DataFrame(answered_rows(40)).to_json(data := tmp_path / "places.jsonl", orient="records", lines=True)
    script("costly_detectors.py", "--data", data, "--layers", 1, "--refusal-prompt", "none", "--max-new-tokens", 2)
    for folder, method in (("sentences", "reweighting"), ("rivals", "eigenscore")):
        assert method in set(pd.read_csv(tmp_path / "out" / folder / "detection.csv")["method"])


@pytest.mark.wide
def test_the_retention_study(script, tmp_path):
    pytest.importorskip("trl")
    pd.DataFrame(answered_rows(20)).drop(columns="prediction").to_csv(data := tmp_path / "places.csv", index=False)
    script("retention.py", data, "--steps", 2, "--every", 2, "--questions", 4, "--replay-questions", 1)
    for metric in ("knowledge", "replay"):
        assert pd.read_csv(tmp_path / "out" / metric / "retention.csv")["step"].tolist() == [0, 2]
    assert pd.read_csv(tmp_path / "out/groups/retention.csv")["candidates"].tolist() == [4, 4]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "questions"), [("first_pathways", 60), ("writing_a_hook", 60), ("retention", 10)])
def test_the_notebook_runs_and_shows_its_figures(name, questions, tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(ANALYSES / f"{name}.ipynb", as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source = SMALL.format(questions=questions)
    here = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=here)
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())}
    assert shown >= {"image/png", "text/html"}
