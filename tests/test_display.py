import sys
import time

from anchor_lens.display import track


def test_a_bar_appears_while_the_first_item_is_still_at_work(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("anchor_lens.display._QUIET", 0.01)
    shown, patience = "", iter(range(600))
    items = track(["a", "b"], "Working", "shard")
    assert next(items) == "a"
    while "0/2" not in shown and next(patience, None) is not None:
        time.sleep(0.05)
        shown += capsys.readouterr().err
    assert "Working" in shown and "0/2" in shown
    assert list(items) == ["b"]


def test_quick_work_shows_no_bar(capsys):
    assert list(track(range(3), "Working", "shard")) == [0, 1, 2]
    assert capsys.readouterr().err == ""
