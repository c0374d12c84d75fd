import warnings
from types import SimpleNamespace

import pytest

import anchor_lens as al
from tests.support import copying


@pytest.fixture(scope="package")
def planted(tmp_path_factory):
    """The model that copies half of its answers, with each analysis of it."""
    folder = copying.save_model(tmp_path_factory.mktemp("copying"))
    lens = al.Lens.load(folder)
    with warnings.catch_warnings(action="ignore", category=al.AnchorLensWarning):
        answers = lens.answer(copying.questions(), prompt=copying.PROMPT)
        result = al.analyses.pathways(lens, answers, site="resid_post", probe_c=1.0, refusal_prompt=None)
        conflict = al.analyses.conflict(lens, copying.questions(), prompt=copying.PROMPT)
        sources = al.analyses.sources(lens, result)
    return SimpleNamespace(folder=folder, lens=lens, answers=answers, result=result, conflict=conflict, sources=sources)
