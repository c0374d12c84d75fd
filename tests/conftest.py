import warnings
from functools import cache

import pytest

import anchor_lens as al


class Zoo:
    """Each tiny model is built, loaded and asked once for the whole suite."""

    def __init__(self, root):
        from tests.support import oracle, tiny

        self.tokenizer = tiny.train_tokenizer()
        self.folder = cache(lambda family: tiny.save_model(tiny.CONFIGS[family](), self.tokenizer, root / family))
        self.lens = cache(lambda family: al.Lens.load(self.folder(family), device="cpu"))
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
