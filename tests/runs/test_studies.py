import runpy
import sys
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_the_layer_curves_study(zoo, data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["study", str(zoo.folder("llama")), str(data), "--limit", "30", "--out", str(tmp_path)]
    )
    runpy.run_path(str(Path(__file__).parents[2] / "analyses/layer_curves.py"), run_name="__main__")
    assert {path.stem for path in tmp_path.glob("*.pdf")} == {"delta_p", "flip_rate", "accuracy", "idk_rate"}
    assert "of 30 answers" in capsys.readouterr().out
