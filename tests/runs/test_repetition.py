"""The command and the Python in a report make its run again."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.report.commands import Repetition
from anchor_lens.results.tables import tables_of
from tests.support.invented import MARKUP, STORED
from tests.support.tiny import answered_rows

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
AWKWARD = 'it\'s "$(echo no)" `echo no` \\n; ! * é'
CODE = """
import anchor_lens as al

def graded(text, gold, question):
    return text in gold

@al.experiment(label="Length")
def length(lens, result, limit=7):
    return limit * lens.read(result.examples).norm(dim=-1)

subject = al.hooks.knockout("subject")
"""


@pytest.fixture(autouse=True)
def undrawn(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    monkeypatch.setattr("anchor_lens.runs.combined_report.redraw", lambda *_: {})


def offered(folder):
    """The report's command, Python and cautions."""
    section = re.search(r'<section id="repeat">(.*?)</section>', Path(folder, "report.html").read_text(), re.S)[1]
    found = {kind: html.unescape(text) for kind, text in re.findall(r'"source (\w+)"[^>]*>(.*?)</pre>', section, re.S)}
    return found.get("command"), found.get("python"), html.unescape(" ".join(re.findall('"note">(.*?)<', section)))


def as_the_shell_reads(command):
    """The arguments of each call, from a stand-in for the program."""
    stand_in = "anchor-lens() { printf '%s\\0' \"$@\"; printf '\\1'; }\n"
    printed = subprocess.run(["bash", "-c", stand_in + command], capture_output=True, check=True).stdout
    return [call.split("\0")[:-1] for call in os.fsdecode(printed).split("\1")[:-1]]


def as_python_reads(source, monkeypatch, **names):
    calls = []
    monkeypatch.setattr(al, "run", lambda **given: calls.append(given), raising=False)
    exec(source, names)  # noqa: S102
    return calls


def assert_same_run(first, second):
    first, second = al.load_run(first), al.load_run(second)
    assert first.manifest | {"calls": None} == second.manifest | {"calls": None}
    for name, table in tables_of(first).items():
        pd.testing.assert_frame_equal(table, getattr(second, name), check_exact=False, atol=1e-4)


@pytest.mark.wide
def test_a_folder_that_two_commands_built_is_made_again(command, zoo, data):
    Path(code := f"{AWKWARD}.py").write_text(CODE)
    rows = [{"Frage?": row.pop("question"), **row} for row in answered_rows(70)]
    Path(own := f"-{AWKWARD}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    # Relative paths tell nothing of the machine, and so stand in the command.
    shutil.copytree(zoo.folder("llama"), "llama")
    data = shutil.copy(data, ".")
    shared = ["--model", "llama", "--prompt", f"{AWKWARD}\r\nQ: {{question}}\nA:", "--max-new-tokens", 9]
    shared += ["--refusal-prompt", "none", "--layers", "1", "--seed", 3, "--grader", f"{code}:graded", "--no-balance"]
    first = ["--data", own, "--column", "question=Frage?", "--limit", 44, "--hook", code, "--sweep-limit", 5]
    assert command("run", *shared, *first, "--experiments", code, "--out", "run").code == 0
    assert command("run", *shared, "--data", data, "--experiments", "answer_only", "--out", "run").code == 0
    written = offered("run")
    assert command("report", "run").code == 0
    assert offered("run") == written and written[2] == ""

    assert [command(*arguments).code for arguments in as_the_shell_reads(written[0])] == [0, 0]
    assert_same_run("run", "runs/run-again")
    shutil.rmtree("runs")
    exec(written[1], {})  # noqa: S102
    assert_same_run("run", "runs/run-again")

    Path("run/report.html").unlink()
    al.write_report("run")
    assert offered("run") == written


def test_python_objects_are_named_as_what_cannot_be_written_down(zoo):
    live = {
        "YOUR_MODEL": zoo.folder("llama"),
        "YOUR_DATA": answered_rows(44),
        "YOUR_HOOK": al.hooks.knockout("subject"),
    }
    prompt, at = al.Prompt(f"{MARKUP} {{question}}", stop=["!"]), (al.span("answer") | "exact_answer").last()
    settings = {"prompt": prompt, "at": at, "layers": [1], "refusal_prompt": None}
    al.run(zoo.folder("llama"), live["YOUR_DATA"], hooks=live["YOUR_HOOK"], out="run", **settings)
    command, python, cautions = offered("run")
    assert command is None and "no flag can give this run's at and prompt" in cautions
    assert "YOUR_HOOK stands for the hook knockout." in cautions
    assert cautions.count("It was given as a Python object, which cannot be written down") == 2
    with pytest.raises(NameError, match="YOUR_MODEL"):
        exec(python, {})  # noqa: S102
    exec(python, live)  # noqa: S102
    assert_same_run("run", "runs/run-again")


@pytest.mark.parametrize("stored", ["1", "2"])
def test_an_old_folder_says_that_no_command_repeats_it(stored):
    al.write_report(STORED / stored / "run", "out")
    assert offered("out")[:2] == (None, None) and "earlier anchor-lens" in offered("out")[2]


def test_a_hub_model_keeps_its_revision_and_precision(monkeypatch):
    al.write_report(STORED / "3/run", "out")
    ((name, record),) = al.load_run(STORED / "3/run").manifest["models"].items()
    call = as_python_reads(offered("out")[1], monkeypatch)[0]
    assert (call["models"], call["revision"], call["dtype"]) == ([name], record["revision"], "float32")


def test_a_saved_result_says_that_no_command_repeats_it():
    al.write_report(STORED / "2/saved", "out")
    assert offered("out")[:2] == (None, None) and "no command repeats them" in offered("out")[2]


@pytest.mark.parametrize("text", [AWKWARD, MARKUP, "", "--out", "~", "a\nb\r\t\x1b[0m\\'", "\u202e\xa0é1", "\udcff"])
def test_any_text_stays_one_value(monkeypatch, text):
    call = {"prompt": text, "columns": {"gold": text}, "data": [text, text]}
    written = Repetition([call])
    flags = ["--prompt", text, "--column", f"gold={text}", "--data", text, "--data", text]
    assert as_the_shell_reads(written.command()) == [["run", *flags]]
    assert as_python_reads(written.python(), monkeypatch) == [call]
    assert all(line.isprintable() for line in (written.command() + written.python()).split("\n"))
