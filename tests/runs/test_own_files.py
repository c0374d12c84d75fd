"""Whole runs on multiple choice, on labels made elsewhere, and on another language."""

import warnings
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.figure import Figure

import anchor_lens as al
from anchor_lens.figures.fonts import add_fallback_fonts
from tests.support.tiny import answered_rows


@pytest.fixture
def run_on(command, zoo, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})

    def call(rows, *more, encoding="utf-8"):
        pd.DataFrame(rows).to_csv(tmp_path / "own.csv", index=False, encoding=encoding)
        flags = ["--data", tmp_path / "own.csv", "--refusal-prompt", "none", "--out", tmp_path / "run"]
        done = command("run", "--model", zoo.folder("llama"), *flags, *more)
        assert done.code == 0, done.err
        return done, al.load_run(tmp_path / "run")

    return call


@pytest.mark.wide
def test_multiple_choice_gives_accuracy_by_position_and_a_detector(run_on, lens, tmp_path):
    rows = [
        {"question": row["question"], "A": "Oz", "B": "Narnia", "answer": "AB"[n % 3 == 0], "prediction": "A"}
        for n, row in enumerate(answered_rows(60))
    ]
    done, run = run_on(rows, "--experiments", "detection", "--costly-detectors", "p_true")
    for text in (done.out, (tmp_path / "run/report.html").read_text()):
        assert "position: A 100% of 40, B 0% of 20" in text
        assert "A 60, B 0" in text
    assert run.overview.iloc[0][["accuracy_A", "answered_B", "chosen_A"]].tolist() == [100, 20, 60]
    assert run.answers.iloc[0][["gold_letter", "chosen_letter", "grade"]].tolist() == ["B", "A", "incorrect"]
    asked = al.Question("Where is Lima?", choices=["Peru", "Oz"], prediction="B", correct=False)
    variants = [asked, replace(asked, correct=True), replace(asked, prediction="A")]
    wrong, called_right, other = al.Detector.load(tmp_path / "run").score(lens, variants)["probability"]
    assert wrong == pytest.approx(called_right, abs=1e-5) and wrong != pytest.approx(other, abs=1e-5)


def test_labels_made_elsewhere_in_a_named_encoding(run_on):
    rows = [{"question": f"Gdzie leży Łódź {n}?", "prediction": "Tam" * (n > 0), "label": n % 2} for n in range(30)]
    done, run = run_on(rows, "--encoding", "cp1250", encoding="cp1250")
    assert run.answers["question"][0] == "Gdzie leży Łódź 0?"
    assert run.answers["grade"][:3].tolist() == ["empty", "correct", "incorrect"]
    assert "30 were labelled elsewhere" in done.out
    assert "30 of 30 answers came with the questions, and may be from another model" in done.out
    assert done.out.count("English-only") == 1


def test_retention_reads_a_log_in_a_named_encoding(command, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.retention.storage.save_all", lambda *_: None)
    (tmp_path / "log.csv").write_bytes("run,step,kept\nŁódź,1,1\nŁódź,1,0\n".encode("cp1250"))
    done = command(
        "retention", tmp_path / "log.csv", "--metric", "replay", "--encoding", "cp1250", "--out", tmp_path / "r"
    )
    assert "Łódź" in done.out


def test_a_letter_comes_from_whichever_font_has_it():
    text = Figure().text(0, 0, "Łódź \N{MATHEMATICAL SCRIPT CAPITAL A}")
    assert add_fallback_fonts(text.figure) == set()
    assert len(text.get_fontfamily()) == 2


def test_one_warning_names_the_font_that_is_missing(result, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.figures.fonts._family_with", lambda letter: None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        al.figures.save(al.Results(curves=result.curves.assign(model="東京")), tmp_path, only=["delta_p", "accuracy"])
    assert ["Install Noto Sans CJK" in str(warning.message) for warning in caught] == [True]
