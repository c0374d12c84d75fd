import re
import sys
import time
from itertools import pairwise

import pytest

import anchor_lens as al
from anchor_lens import progress
from tests.support import tiny


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_UPDATES_IN_A_LOG", 0)


def counts(text, label):
    return [int(count) for count in re.findall(rf"{label}: [^\r]*?\| (\d+)/", text)]


def test_a_bar_appears_while_the_first_item_is_still_at_work(watched, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    shown, patience = "", iter(range(600))
    items = progress.track(["a", "b"], "Working", "layers")
    assert next(items) == "a"
    while "0/2" not in shown and next(patience, None) is not None:
        time.sleep(0.05)
        shown += capsys.readouterr().err
    assert "Working" in shown and "0/2 layers" in shown
    assert list(items) == ["b"]


def test_quick_work_shows_no_bar(capsys):
    assert list(progress.track(range(3), "Working", "layers")) == [0, 1, 2]
    assert capsys.readouterr().err == ""


def test_shares_nest_and_a_bar_inside_a_bar_fills_its_share(watched, capsys):
    with progress.bar("Outer", 200):
        with progress.share(0.5):
            with progress.share(0.0):
                progress.reach(1.0)
            with progress.share(0.2), progress.bar("Inner", 7):
                progress.reach(0.5)
                progress.reach(0.1)
        progress.reach(0.75)
    shown = capsys.readouterr().err
    assert list(dict.fromkeys(counts(shown, "Outer"))) == [0, 10, 20, 100, 150]
    assert "Inner" not in shown


def test_an_error_leaves_no_bar_behind(watched, capsys):
    with pytest.raises(KeyError), progress.bar("Broken", 10), progress.share(0.5):
        raise KeyError
    with progress.bar("Next", 10):
        progress.reach(0.5)
    assert counts(capsys.readouterr().err, "Next")[-1] == 5


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_a_run_of_one_batch_counts_questions_as_it_goes(zoo, watched, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("anchor_lens.runs.study.write_outputs", lambda *_: None)
    al.run(zoo.folder("llama"), tiny.answered_questions(120), layers=[1], out=tmp_path)
    shown = capsys.readouterr().err
    seen = counts(shown, "llama on places")
    assert seen == sorted(seen) and seen[-1] == 120
    assert max(later - earlier for earlier, later in pairwise(seen)) <= 20
    assert re.search(r"\| \d\d?/120 questions \[\d\d:\d\d gone, \d\d:\d\d left\]", shown)
