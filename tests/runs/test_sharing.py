"""What people share holds none of their paths, and what we write takes the place of none of their files."""

import base64
import csv
import io
import json
import re
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.paths import short_names
from anchor_lens.results.exports import to_csv
from tests.support.tiny import answered_rows

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
HOOK = "from anchor_lens.hooks import zero_ablate\n\nmute = zero_ablate('subject')\n"
LOG = "step,kept,candidates\n10,{},8\n20,5,9\n"


@pytest.fixture(scope="module")
def private(zoo, tmp_path_factory):
    """A run whose model, data and hook lie in a folder with a telling name."""
    home = tmp_path_factory.mktemp("sharing") / "secret project"
    model = shutil.copytree(zoo.folder("llama"), home / "tuned")
    rows = answered_rows(70)
    (home / "places.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (home / "mine.py").write_text(HOOK)
    options = {"layers": 1, "refusal_prompt": None, "experiments": "detection", "hooks": [str(home / "mine.py")]}
    al.run(model, home / "places.jsonl", out=home / "run", **options)
    (detector,) = home.glob("run/detectors/*")
    return SimpleNamespace(run=home / "run", model=model, detector=detector, rows=rows)


@pytest.mark.wide
def test_no_path_stands_in_what_is_shared(private):
    page = (private.run / "report.html").read_text()
    attachments = [base64.b64decode(data) for data in re.findall(r'data:text/\w+;base64,([^"]+)', page)]
    files = [*private.run.glob("figures/*"), *private.detector.iterdir()]
    assert attachments and {".tex", ".csv", ".json"} <= {path.suffix for path in files}
    for content in [page.encode(), *attachments, *(path.read_bytes() for path in files)]:
        assert b"secret" not in content
    assert {"YOUR_MODEL", "YOUR_DATA", "YOUR_HOOK"} <= set(re.findall(r"YOUR_[A-Z]+", page))
    assert set(pd.read_csv(private.run / "figures/delta_p.csv")["model"]) == {"tuned"}
    assert str(private.model) in (private.run / "run.json").read_text()


@pytest.mark.wide
def test_a_detector_holds_no_training_text(private):
    stored = (private.detector / "detector.json").read_text()
    assert not any(json.dumps(row["question"]) in stored for row in private.rows)


@pytest.mark.wide
def test_a_run_finds_its_local_model_and_a_lone_detector_asks_for_it(private, command, tmp_path):
    question = ["--question", "What is the capital of Peru?", "--subject", "Peru"]
    in_run = command("score", private.run, *question)
    assert in_run.code == 0
    lone = shutil.copytree(private.detector, tmp_path / "detector")
    assert "give the model's folder with --model" in command("score", lone, *question).err
    assert command("score", lone, "--model", private.model, *question).out == in_run.out


def test_the_detector_says_which_reply_it_scored(private, lens):
    detector = al.Detector.load(private.run)
    table = pd.DataFrame({"question": ["What is the capital of Peru?"], "subject": "Peru", "answer": "Lima"})
    with pytest.warns(al.AnchorLensWarning, match="The column answer is ignored"):
        assert detector.score(lens, table)["reply"].item() == "generated"
    supplied = detector.score(lens, table, columns={"prediction": "answer"})
    assert supplied[["answer", "reply"]].iloc[0].tolist() == ["Lima", "supplied"]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["/data/sft/final", "/data/rl/final", "/data/base"], ["final (sft)", "final (rl)", "base"]),
        (["/home/ada/final", "/home/bo/final"], ["final (1)", "final (2)"]),
        (["C:\\Users\\Ada\\models\\tuned"], ["tuned"]),
    ],
)
def test_equal_short_names_are_told_apart_without_a_user_name(paths, names):
    assert [short_names(paths)[path] for path in paths] == names


@pytest.mark.parametrize("text", ["Paris\r=1+1", "Paris\n=1+1", "Paris\r\n=1+1"])
def test_a_line_break_stays_inside_its_cell(text):
    written = to_csv(pd.DataFrame({"answer": [text], "n": 1})).decode()
    assert list(csv.reader(io.StringIO(written, newline=""))) == [["answer", "n"], [text, "1"]]


def test_saving_figures_keeps_the_users_files_and_the_earlier_figures(result, tmp_path):
    def only(measure):
        return al.Results(curves=result.curves.query("measure == @measure", local_dict={"measure": measure}))

    (tmp_path / "accuracy.csv").write_text("mine")
    (tmp_path / "flip_rate.csv").write_text("mine too")
    al.figures.save(only("delta_p"), tmp_path)
    with pytest.warns(al.AnchorLensWarning, match="flip_rate.csv did not come from anchor-lens"):
        al.figures.save(only("flip_rate"), tmp_path)
    assert [(tmp_path / name).read_text() for name in ("accuracy.csv", "flip_rate.csv")] == ["mine", "mine too"]
    assert {"delta_p.png", "flip_rate.png", "flip_rate.anchor-lens.csv"} <= {path.name for path in tmp_path.iterdir()}

    before = sorted(tmp_path.iterdir())
    al.figures.save(only("flip_rate"), tmp_path)
    assert sorted(tmp_path.iterdir()) == before
    (tmp_path / "delta_p.csv").write_text("edited")
    al.figures.save(only("delta_p"), tmp_path)
    assert (tmp_path / "delta_p.csv").read_text() == "edited"


def test_each_log_gets_its_own_default_folder(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, kept in (("4B.csv", 2), ("8B.csv", 6), ("4B.csv", 2)):
        (tmp_path / name).write_text(LOG.format(kept))
        assert command("retention", name, "--metric", "replay").code == 0
    assert [al.retention.load(folder).steps["kept"][0] for folder in sorted(tmp_path.glob("runs/*"))] == [2, 6]
