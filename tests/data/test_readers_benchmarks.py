"""The four benchmarks' real rows, where a copy lies beside the repository."""

from pathlib import Path

import pytest

from anchor_lens.data.readers import load_questions
from anchor_lens.errors import AnchorLensError

DATA = Path(__file__).parents[3] / "shared" / "data"
LAYOUTS = sorted(path.name for path in DATA.glob("shapes/*"))
UNANSWERED = [name for name in LAYOUTS if "_test_" in name]

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the benchmarks' rows are not part of the repository")


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in UNANSWERED])
def test_every_layout_loads_with_no_options(name):
    questions = load_questions(DATA / "shapes" / name)
    assert (len(questions), questions.dropped) == (5, {})
    for q in questions:
        assert '""' not in q.text and "\n" not in q.text
        assert not any(answer.startswith(("[", "{")) for answer in q.gold)
        if name.startswith("popqa") and name != "popqa_renamed.csv":
            assert q.subject in q.text and q.relation and q.popularity


@pytest.mark.parametrize("name", UNANSWERED)
def test_layouts_without_answers_are_refused(name):
    with pytest.raises(AnchorLensError, match="gold answers"):
        load_questions(DATA / "shapes" / name)


def test_a_whole_set_loses_no_rows_and_gets_unique_ids():
    questions = load_questions(DATA / "nq.jsonl")
    assert (len({q.id for q in questions}), questions.dropped) == (3610, {})
