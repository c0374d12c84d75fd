import pytest

import anchor_lens as al


@pytest.fixture(scope="session")
def questions():
    return al.load_questions("geography", limit=70)
