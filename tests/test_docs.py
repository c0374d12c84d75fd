"""The Python and the commands in the README and the manual run. A tiny model with supplied answers stands in."""

import json
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import transformers

import anchor_lens as al
from anchor_lens.data.readers import load_questions
from anchor_lens.model.source import find_model
from tests.support.long_replies import labelled_replies, listed_replies, without_passages
from tests.support.tiny import GROUPED, answered_questions, answered_rows, save_model
from tests.support.training import trainer

ROOT = Path(__file__).parents[1]
COMMAND = r"^anchor-lens ((?:run|check|score|retention|report) .*)"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def pages_with(pattern):
    pages = [page for page in PAGES if re.search(pattern, page.read_text(), re.MULTILINE)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)).removeprefix("docs/"))


def long_replies():
    lists = al.load_questions(listed_replies(24), name="geography-lists")
    passages = load_questions("geography-passages", limit=24)
    answered = (replace(q, prediction=q.context_answer or q.gold[0]) for q in passages)
    passages = replace(passages, rows=tuple(answered))
    return {lists.name: lists, passages.name: passages, "labelled.jsonl": without_passages(labelled_replies(16))}


@pytest.fixture(scope="module")
def roomy(zoo, tmp_path_factory):
    """The folder of a tiny model whose context has room for the default prompt for passages, and whose replies end."""
    changes = {"max_position_embeddings": 1024, "eos_token_id": list(range(0, GROUPED["vocab_size"], 8))}
    config = transformers.LlamaConfig(**GROUPED | changes)
    return save_model(config, zoo.tokenizer, tmp_path_factory.mktemp("roomy"))


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
@pages_with("```python")
@pytest.mark.wide
def test_the_examples_run(page, lens, zoo, roomy, monkeypatch, tmp_path):
    questions = answered_questions(40)
    if page.stem == "retention":  # the page leaves the trainer to its reader
        questions = al.load_questions("geography", limit=2)
        monkeypatch.setattr("builtins.trainer", trainer(zoo, tmp_path, max_steps=1), raising=False)
    if page.stem == "passages":
        lens = al.Lens.load(roomy)
    by_name = long_replies()
    monkeypatch.setattr(al.Lens, "load", lambda name: lens)
    monkeypatch.setattr(al, "load_questions", lambda name, **options: by_name.get(name, questions))
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join([*blocks, "reached_the_end = True"]))
    assert runpy.run_path("page.py")["reached_the_end"]


def lay_out_what_the_commands_read(zoo, folder):
    (folder / "hooks").symlink_to(ROOT / "hooks")
    (folder / "new.csv").write_text("question,subject\nWhat is the capital of Peru?,Peru\n")
    for name in ("4B.jsonl", "8B.jsonl"):
        (folder / name).write_text('{"step": 1, "kept": 3, "candidates": 4}\n')
    (folder / "grpo-output").mkdir()
    log = [{"step": step, "frac_reward_zero_std": 0.5, "reward": 0.1} for step in (1, 2)]
    (folder / "grpo-output/trainer_state.json").write_text(json.dumps({"log_history": log}))
    shutil.copytree(zoo.folder("llama"), folder / "sft-output/checkpoint-1")


@pytest.mark.slow
@pages_with(COMMAND)
def test_the_commands_run(page, command, zoo, roomy, monkeypatch, tmp_path):
    def stand_in_questions(source, limit, **options):
        if source in long_replies():
            return long_replies()[source]
        questions = al.load_questions(answered_rows(80), name=Path(source).stem)
        if "retention" in sys.argv:  # each checkpoint gives its own answers
            return replace(questions, rows=tuple(replace(question, prediction=None) for question in questions[:3]))
        return questions.sample(40 + (limit or 0) // 50)

    def stand_in_model(*_, **__):
        return find_model(roomy if "passages" in sys.argv else zoo.folder("llama"))

    for module in ("choices", "retention.checkpoints"):
        monkeypatch.setattr(f"anchor_lens.{module}.find_model", stand_in_model)
    monkeypatch.setattr("anchor_lens.choices.load_questions", stand_in_questions)
    monkeypatch.setattr("anchor_lens.figures.files._draw", lambda *_: {})
    monkeypatch.chdir(tmp_path)
    lay_out_what_the_commands_read(zoo, tmp_path)
    lines = re.findall(COMMAND, page.read_text(), re.MULTILINE)
    for line in (line for line in lines if "--ray" not in line):  # tests/runs/test_ray.py has a cluster
        done = command(*shlex.split(line, comments=True))
        assert done.code == 0, f"{line}: {done.err}"


@pages_with(r"\]\(")
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
