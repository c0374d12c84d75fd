"""The command line, from its flags to the files that it leaves."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anchor_lens as al

HOOKS = Path(__file__).parents[2] / "hooks"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_help_and_importing_load_no_torch():
    code = (
        "import sys, anchor_lens as al; from anchor_lens.cli import app; al.load_run, al.figures, al.load_questions\n"
        "app(['run', '--help'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    assert (
        "--most-popular"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
@pytest.mark.wide
def test_everything_in_one_command_equals_the_library(run, zoo, lens, data, tmp_path):
    other = shutil.copy(data, tmp_path / "others.jsonl")
    finished = run("--model", zoo.folder("gpt2"), "--data", other)
    assert finished.code == 0
    for phrase in (
        "Accuracy: 50.0% (30 of 60",
        "Best probe AUC",
        "2. Do those extra flips concern truth",
        "No row was left out",
        "Figures:",
    ):
        assert phrase in finished.out
    assert run("--experiments", "all", "--sweep-limit", 25, "--hook", HOOKS / "dampen.py", draw=True).code == 0

    stored = al.load_run(tmp_path / "run")
    assert len(stored.overview) == 4
    assert {"model", "dataset", "id", "text", "grade"} <= set(stored.answers)
    assert not stored.effects.duplicated(
        ["model", "dataset", "id", "layer", "condition", "draw", "patched_layer", "head"]
    ).any()
    for name in set(al.figures.__all__) - {
        "retention",
        "transfer",
        "save",
        "chart",
        "patching_curves",
        "patching_map",
        "restated_subject",
        "refusals",  # this run asks nothing again
        "by_position",
        "by_position_and_grade",
        "token_detection",
        # These need passages.
        "conflict",
        "conflict_layers",
        "copying_heads",
        "sources",
        "sources_information",
    }:
        png, pdf, csv = ((tmp_path / f"run/figures/{name}.{kind}").read_bytes() for kind in ("png", "pdf", "csv"))
        assert (png[:4], pdf[:4]) == (b"\x89PNG", b"%PDF") and b"model,dataset" in csv.splitlines()[0]
    assert len(pd.read_csv(tmp_path / "run/figures/delta_p.csv").groupby(["model", "dataset"])) == 4
    assert {path.suffix for path in snapshot(tmp_path / "run")} == {
        ".json",
        ".parquet",
        ".safetensors",
        ".png",
        ".pdf",
        ".csv",
        ".html",
        ".md",
        ".tex",
    }
    assert stored.manifest["format_version"] == 3

    dampen = runpy.run_path(str(HOOKS / "dampen.py"))["strong"]
    direct = al.analyses.pathways(lens, lens.answer(al.load_questions(data)), refusal_prompt=None, hooks=[dampen])
    own = stored.effects.query("model == @lens.name and dataset == 'places'")
    for condition in ("knockout", "random", "dampen(factor=0.1, site='mlp_out')"):
        expected, found = (table.query(f"condition == {condition!r}") for table in (direct.effects, own))
        assert found["id"].tolist() == expected["id"].tolist() != []
        np.testing.assert_allclose(found[["p_clean", "p"]], expected[["p_clean", "p"]], atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "./nowhere"], "There is no model folder"),
        (["--data", "missing.csv"], "missing.csv"),
        (["--site", "mlp"], "Unknown site 'mlp'"),
        (["--at", "topic"], "Unknown span 'topic'"),
        (["--keys", "topic"], "Unknown span 'topic'"),
        (["--mode", "soft"], "Unknown knockout mode"),
        (["--layers", "1-3"], "There is no layer 3"),
        (["--layers", "last"], "Layers are written like"),
        (["--limit", "4"], "gives 4 questions"),
        (["--most-popular", "25"], "at most 1"),
        (["--prompt", "fewshot"], "Unknown prompt"),
        (["--prompt", "context"], "places has none"),
        (["--grader", "fuzzy"], "Unknown grader 'fuzzy'"),
        (["--experiments", "salience"], "Unknown experiment"),
        (["--hook", "absent.py"], "no readable Python file"),
        (["--shuffles", "5"], "at least 39"),
        (["--dtype", "int3"], "Unknown dtype"),
        (["--device", "abacus"], "not available"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(run, tmp_path, flags, message):
    failed = run(*flags)
    assert failed.code == 1
    assert message in failed.err
    assert (failed.err.count("\n"), failed.err[:7]) == (1, "Error: ")
    assert not (tmp_path / "run").exists()


def test_a_broken_hook_file_names_its_line(run, tmp_path):
    (tmp_path / "mine.py").write_text("import math\nmath.nothing\n")
    assert "mine.py fails at line 2: AttributeError" in run("--hook", tmp_path / "mine.py").err


def test_conflicting_settings_and_foreign_folders_are_refused_untouched(run, tmp_path):
    assert run().code == 0
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").write_text("mine")
    before = snapshot(tmp_path)
    for flags, message in (
        (["--mode", "mask"], "mode zero, not mask"),
        (["--limit", "40"], "other questions from places (60 then, 40 now)"),
        (["--prompt", "chat"], "another prompt"),
        (["--dtype", "bfloat16"], "in float32, not bfloat16"),
    ):
        failed = run(*flags)
        assert (failed.code, message in failed.err) == (1, True)
    assert "holds no run" in run(out="thesis").err
    assert snapshot(tmp_path) == before


def test_one_class_keeps_the_answers_and_regrading_needs_no_model(run, tmp_path, monkeypatch):
    (tmp_path / "strict.py").write_text("def never(prediction, gold, question):\n    return False\n")
    failed = run("--grader", f"{tmp_path}/strict.py:never")
    assert (failed.code, "Undefined: 0 correct of 60" in failed.err) == (1, True)
    assert set(al.load_run(tmp_path / "run").answers["grade"]) == {"incorrect"}
    monkeypatch.setattr(al.Lens, "load", None)
    assert run("--grader", "exact").code == 0
    regraded = al.load_run(tmp_path / "run")
    assert (regraded.overview["correct"].item(), regraded.manifest["analysis"]["grader"]) == (30, "exact")


def test_a_model_that_never_finishes_an_answer_is_explained(command, zoo, tmp_path):
    flags = ["--data", "geography", "--limit", 12, "--max-new-tokens", 2, "--out", tmp_path / "run"]
    failed = command("run", "--model", zoo.folder("llama"), *flags)
    assert (failed.code, "Undefined: 0 correct of 0 usable" in failed.err) == (1, True)
    assert "graded truncated" in failed.out


def test_awkward_answers_stay_text_on_disk(run, data, tmp_path):
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    for row, text in zip(rows, ["None", "NA", "Nan", "007"], strict=False):
        row |= {"prediction": text, "answers": [text], "id": text}
    (tmp_path / "odd.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert run("--data", tmp_path / "odd.jsonl").code == 0
    stored = al.load_run(tmp_path / "run").answers.query("dataset == 'odd'")[:4]
    assert stored["text"].tolist() == stored["id"].tolist() == ["None", "NA", "Nan", "007"]
    assert set(stored["grade"]) == {"correct"}


def test_load_run_explains_what_it_cannot_open(run, tmp_path):
    with pytest.raises(al.AnchorLensError, match="not a run folder"):
        al.load_run(tmp_path)
    run()
    for path in (tmp_path / "run").rglob("effects.parquet"):
        path.write_bytes(b"")
    with pytest.raises(al.AnchorLensError, match=r"effects\.parquet is damaged"):
        al.load_run(tmp_path / "run")
    (tmp_path / "run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(al.AnchorLensError, match="upgrade anchor-lens"):
        al.load_run(tmp_path / "run")


def test_check_shows_spans_and_costs(command, zoo, data):
    checked = command("check", "--model", zoo.folder("llama"), "--data", data, "--prompt", "Q: {question}\nA:")
    assert checked.code == 0
    for phrase in (
        "A cut stops",
        "| Q: ",
        "exact_question  [",
        "For 60 questions",
        "time",
        "memory",
        "disk",
    ):
        assert phrase in checked.out
