import gc
import sys
import warnings
from functools import cache
from types import SimpleNamespace

import pytest

import anchor_lens as al
from anchor_lens import cli


def pytest_runtest_setup():
    """Each dropped model sets off a collection, which need not walk through all that was there before the test."""
    gc.collect()
    gc.freeze()


class Zoo:
    """Each tiny model is built, loaded and asked once for the whole suite."""

    def __init__(self, root):
        from tests.support import oracle, tiny

        self.tokenizer = tiny.train_tokenizer()
        self.folder = cache(lambda family: tiny.save_model(tiny.CONFIGS[family](), self.tokenizer, root / family))
        self.lens = cache(lambda family: al.Lens.load(self.folder(family)))
        self.oracle = cache(lambda family: oracle.Oracle(self.folder(family)))
        self.answers = cache(lambda family, count=6: self.lens(family).answer(tiny.answered_questions(count)))


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return Zoo(tmp_path_factory.mktemp("models"))


@pytest.fixture
def lens(zoo):
    return zoo.lens("llama")


@pytest.fixture
def oracle(zoo):
    return zoo.oracle("llama")


@pytest.fixture
def answers(zoo):
    return zoo.answers("llama")


@pytest.fixture(scope="session")
def result(zoo):
    """A pathway analysis of the tiny Llama."""
    with warnings.catch_warnings(action="ignore", category=al.AnchorLensWarning):
        return al.analyses.pathways(zoo.lens("llama"), zoo.answers("llama", 120), refusal_prompt=None, draws=2)


@pytest.fixture
def command(monkeypatch, capsys):
    """Call the real entry point in this process."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["anchor-lens", *map(str, arguments)])
        with warnings.catch_warnings(action="default"), pytest.raises(SystemExit) as stopped:
            cli.main()
        captured = capsys.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=captured.out, err=captured.err)

    return call


@pytest.fixture
def no_figures(monkeypatch):
    """A figure takes a second to draw, so a test that is about something else leaves them out."""
    monkeypatch.setattr("anchor_lens.figures.files._draw", lambda *_: {})
