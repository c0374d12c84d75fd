"""An option is declared once, and that reaches Python, the command line and the stored record."""

import json
import subprocess
import sys

import pytest

import anchor_lens as al
from tests.support.tiny import answered_rows

WITH_A_NEW_OPTION = """
import inspect, json, sys
from anchor_lens.options import GROUPS, Option

GROUPS["Analysis"].append(Option("patience", int, 3, "How long to wait for an answer."))

import anchor_lens as al
from anchor_lens.cli import app
from anchor_lens.runs import outputs

outputs.redraw = lambda *_: {}
assert inspect.signature(al.run).parameters["patience"].default == 3
assert "patience: How long to wait for an answer." in al.run.__doc__
app(["run", "--help"], standalone_mode=False)
flags = ["--model", sys.argv[1], "--data", "places.json", "--layers", "1", "--refusal-prompt", "none", "--out", "run"]
app(["run", *flags, "--patience", "7"], standalone_mode=False)
run = al.run(sys.argv[1], "places.json", layers=1, refusal_prompt=None, out="run", patience=8)
assert [call["patience"] for call in run.manifest["calls"]] == [7, 8]
"""


@pytest.mark.wide
def test_one_declaration_adds_an_option(zoo, tmp_path):
    (tmp_path / "places.json").write_text(json.dumps(answered_rows(30)))
    command = [sys.executable, "-c", WITH_A_NEW_OPTION, zoo.folder("llama")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "--patience" in done.stdout and "How long to wait" in done.stdout
    assert "--patience 7" in (tmp_path / "run/report.html").read_text()


def test_an_option_that_is_not_declared_is_refused():
    with pytest.raises(TypeError, match="unexpected keyword argument 'patience'"):
        al.run(patience=7)
