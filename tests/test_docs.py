"""The Python in the README and the manual runs. A tiny model with supplied answers stands in for the real one."""

import re
import runpy
from pathlib import Path

import pytest

import anchor_lens as al
from tests.support.tiny import answered_questions
from tests.support.training import trainer

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{page}.md" for page in ("index", "models", "extending", "retention", "detection"))]


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, lens, zoo, monkeypatch, tmp_path):
    questions = answered_questions(40)
    if "retention" in page:  # the page leaves the trainer to its reader
        questions = al.load_questions("geography", limit=2)
        monkeypatch.setattr("builtins.trainer", trainer(zoo, tmp_path, max_steps=1), raising=False)
    monkeypatch.setattr(al.Lens, "load", lambda name: lens)
    monkeypatch.setattr(al, "load_questions", lambda name, limit: questions)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join([*blocks, "reached_the_end = True"]))
    assert runpy.run_path("page.py")["reached_the_end"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
