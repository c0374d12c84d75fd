"""The made-up logs in tests/cases/logs, each of which stands for a kind of fault, against their right values."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from anchor_lens.retention import read_log

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.errors.AnchorLensWarning")
LOGS = Path(__file__).parents[1] / "cases" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text("utf-8"))


def steps_named_as_gaps(result):
    """Return the steps that a note lists, as in "The rows of steps 2, 4 appear to be ... Each is a gap."."""
    steps = set()
    for note in result.notes.get("note", ()):
        listed = re.search(r"steps? (\d+(?:, \d+)*)", note, re.IGNORECASE)
        if listed and "gap" in note:
            steps.update(map(int, listed[1].split(", ")))
    return steps


def test_every_log_has_its_right_values_on_file():
    assert {path.name for path in LOGS.glob("[!.]*")} == {*EXPECTED, "expected.json"}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_gives_its_values(name):
    expected = EXPECTED[name]
    expected_values = {int(step): value for step, value in expected["values"].items()}
    result = read_log(LOGS / name, expected["metric"])
    assert result.steps["run"].nunique() == expected["runs"]
    assert result.steps["step"].tolist() == sorted(expected_values)
    for step, value in zip(result.steps["step"], result.steps["value"], strict=True):
        if pd.isna(value) and step in expected.get("may_be_gaps", ()):
            assert step in steps_named_as_gaps(result)
        else:
            assert value == pytest.approx(expected_values[step])
