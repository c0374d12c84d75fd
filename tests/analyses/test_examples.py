"""The short scripts in analyses/, on the real SmolLM2-135M and with fewer questions."""

import ast
import runpy
import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import torch

import anchor_lens as al
from anchor_lens.analyses.built_in import built_in_experiments
from anchor_lens.data.readers import load_questions
from tests.support import tiny
from tests.support.long_replies import labelled_replies, without_passages
from tests.support.oracle import Oracle

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPTS = [
    "causal_trace",
    "custom_probe",
    "stream_length",
    "reopen_run",
    "base_against_adapter",
    "score_strings",
    "statements",
    "wrong_parts",
]
BUILT_IN = [Path(sys.modules[function.__module__].__file__) for function in built_in_experiments().values()]
pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
load_once = cache(al.Lens.load)


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_fits_on_a_screen(name):
    assert len((ROOT / "analyses" / f"{name}.py").read_text().splitlines()) <= 25


@pytest.mark.parametrize(
    "path", [*ROOT.glob("analyses/*.py"), *ROOT.glob("hooks/*.py"), *BUILT_IN], ids=lambda p: p.name
)
def test_what_a_researcher_copies_uses_public_names_only(path):
    public = {package.__name__: package.__all__ for package in (al, al.analyses, al.figures, al.hooks, al.retention)}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("anchor_lens"):
            assert {alias.name for alias in node.names} <= set(public[node.module])
        elif isinstance(node, ast.Import):
            assert not any(alias.name.startswith("anchor_lens.") or alias.name == "subprocess" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.endswith("__")


@pytest.fixture
def script(tmp_path, monkeypatch):
    questions = al.load_questions("geography", limit=60)
    monkeypatch.setattr(al, "load_questions", lambda *_, **__: questions)
    monkeypatch.setattr(al.Lens, "load", load_once)
    monkeypatch.chdir(tmp_path)

    def call(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "analyses" / f"{name}.py"), run_name="__main__")

    return call


def with_the_smaller_model(monkeypatch):
    questions = load_questions("geography", limit=100)
    monkeypatch.setattr(al, "load_questions", lambda *_, **__: questions)
    monkeypatch.setattr(al.Lens, "load", lambda name: load_once(MODEL))


@pytest.mark.slow
def test_the_causal_trace_moves_from_the_subject_to_the_last_token(script):
    heat = script("causal_trace")["by_position"]
    shares = heat.to_frame() / heat.total.item()
    assert shares["3:  France"][0] == pytest.approx(1, abs=1e-3)
    assert shares.iloc[-1, -1] > 0.8 > 0.2 > shares["3:  France"].iloc[-1]
    assert Path("runs/causal-trace/five-pairs/patching_map.png").exists()


@pytest.mark.slow
def test_the_custom_probe(script):
    assert [result.probes.kind for result in script("custom_probe")["results"]] == ["mass-mean", "Pipeline"]
    assert pd.read_csv("runs/custom-probe/compared_auc.csv").query("series == 'second'")["value"].max() > 0.7


@pytest.mark.slow
def test_the_steering_study_pairs_every_direction_with_the_unsteered_answers(script, monkeypatch):
    with_the_smaller_model(monkeypatch)
    monkeypatch.setattr(torch, "randn", lambda _, *shape, **options: torch.rand(1, *shape, **options) - 0.5)
    names = script("steering")
    table = pd.read_csv("runs/steering/steering.csv").query("measure == 'idk_rate'")
    assert len(table) == 2 * len(names["STRENGTHS"]) and table["first"].nunique() == 1 < table["second"].nunique()
    assert {q.subject for q in names["tested"]}.isdisjoint(a.question.subject for a in names["result"].examples)
    assert Path("runs/steering/steering.png").exists()


@pytest.mark.slow
def test_the_live_monitor_lies_on_its_own_curve(script, monkeypatch):
    with_the_smaller_model(monkeypatch)
    names = script("monitor")
    kept = {answer.id for answer in names["live"] if answer.grade != "stopped"}
    assert kept == set(names["lowest"].index[names["lowest"]["Our detector"] >= 0.5])
    assert names["curves"].iloc[-1].tolist() == pytest.approx([names["is_right"].mean()] * 3)
    assert Path("runs/monitor/monitor.png").exists()


@pytest.mark.slow
def test_the_entailment_judge_reads_a_passage_longer_than_its_context():
    judge = runpy.run_path(str(ROOT / "analyses/entailment_judge.py"))
    passage = "The markets of Tarn open early, and its roads are busy. " * 50 + "Tarn was founded in 1790."
    assert len(judge["load_judge"]()[0].tokenize(passage)) > judge["WINDOW"]
    texts = ("Tarn was founded in 1790.", "Tarn was founded by pirates in 1302.", "Tarn is old. " * 100)
    answers = [
        al.Answer(al.Question("Describe Tarn.", context=passage), (), {}, text, al.Grade.UNGRADED) for text in texts
    ]
    grades = [answer.grade for answer in al.Answers(tuple(answers)).regrade(judge["is_entailed"])]
    assert grades == ["correct", "incorrect", "ungraded"]


@pytest.mark.slow
def test_a_detector_is_fitted_to_the_entailment_judges_labels(script, monkeypatch):
    places = load_questions("geography-passages", limit=24)
    monkeypatch.setattr(al, "load_questions", lambda *_, **__: places)
    names = script("entailment_judge")
    assert {"correct", "incorrect"} <= {sentence.grade for sentence in names["sentences"]}
    assert al.TokenDetector.load("runs/entailment-judge").model == MODEL


@pytest.mark.slow
def test_the_new_measure(script):
    names = script("stream_length")
    answer, last = names["result"].examples[0], names["lens"].n_layers - 1
    expected = Oracle(MODEL).read([answer], "resid_post")[0, last].norm().item()
    assert names["found"].effects.set_index(["id", "layer"])["value"][answer.id, last] == pytest.approx(
        expected, rel=1e-3
    )
    assert {"low", "high", "pathway"} <= set(pd.read_csv("runs/stream-length/stream_length.csv"))


@pytest.mark.slow
def test_a_command_line_run_is_reopened_without_generating(script, command, monkeypatch):
    flags = ["--model", MODEL, "--limit", 60, "--layers", "18-20", "--refusal-prompt", "none"]
    assert command("run", *flags, "--out", "runs/geography-135m").code == 0
    monkeypatch.setattr("anchor_lens.model.engine.workspace.Workspace.generate", None)
    script("reopen_run")
    assert "mute_subject(" in Path("runs/muted-subject/report.html").read_text()


@pytest.mark.slow
def test_a_base_model_against_its_adapter(script, tmp_path):
    comparison = script("base_against_adapter", tiny.save_adapter(MODEL, tmp_path / "adapter", lora_alpha=0.1))[
        "comparison"
    ]
    assert "a paired difference of" in comparison.summary()
    assert comparison.curves.query("measure == 'compared_auc' and series == 'difference'")["value"].abs().max() > 0


@pytest.mark.slow
def test_a_detector_scores_answers_to_strings(script):
    found = script("score_strings")
    assert {answer.grade for answer in found["answers"]} == {"ungraded"}
    supplied = found["detector"].score(found["lens"], found["answers"])
    generated = found["detector"].score(found["lens"], [answer.question for answer in found["answers"]])
    assert supplied["probability"].tolist() == pytest.approx(generated["probability"].tolist(), abs=1e-3)
    assert supplied["probability"].nunique() == len(supplied)


@pytest.mark.slow
def test_probes_of_statements_are_tested_on_their_negations(script):
    names = script("statements")
    assert names["found"].overview["auc"].item() > 0.7 > 0.5 > names["on_negations"].overview["auc"].item()
    assert Path("runs/statements/probe_auc.png").exists()


@pytest.mark.slow
def test_the_detector_of_wrong_parts_is_kept_with_its_report(script, lens, monkeypatch):
    monkeypatch.setattr(al.Lens, "load", lambda name: lens)
    monkeypatch.setattr(al, "load_questions", lambda name: without_passages(labelled_replies(20)))
    script("wrong_parts", "replies.jsonl")
    assert al.TokenDetector.load("runs/wrong-parts-replies").dataset == "replies"
    assert Path("runs/wrong-parts-replies/figures/token_detection.png").exists()
