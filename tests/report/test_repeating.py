"""The command that a report offers, copied in a browser and run in a shell, makes the same run again."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.results.tables import tables_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")]


def test_the_copied_command_gives_the_same_run_of_a_hub_model(show, tmp_path):
    options = {"limit": 40, "layers": "19-20", "seed": 1, "probe_c": 0.1, "refusal_prompt": None}
    first = al.run("HuggingFaceTB/SmolLM2-135M-Instruct", "geography", out=tmp_path / "first", **options)
    page = show(first.folder, "#repeat")
    page.locator("#repeat button").first.click()
    page.locator("#repeat [role=status]:text('Copied')").wait_for()
    command = page.evaluate("navigator.clipboard.readText()")

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-c", command], cwd=elsewhere, env=os.environ | {"PATH": path}, check=True)
    (manifest,) = elsewhere.glob("*/*/run.json")
    second = al.load_run(manifest.parent)

    assert len(first.effects) and first.overview["answered"].item() == 40
    for name, table in tables_of(first).items():
        pd.testing.assert_frame_equal(getattr(second, name), table, obj=name, atol=1e-4)
    for part in ("settings", "analysis", "datasets"):
        assert second.manifest[part] == first.manifest[part]
