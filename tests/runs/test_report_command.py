import shutil
import subprocess
import sys

import pandas as pd
import pytest

import anchor_lens as al


@pytest.mark.wide
def test_runs_are_redrawn_and_combined_without_a_model(run, command, tmp_path):
    assert run("--layers", "1-2", out="zero").code == run("--layers", "1-2", "--mode", "mask", out="mask").code == 0
    al.retention.save(al.retention.read_log([{"step": 1, "kept": 1}], "replay"), tmp_path / "training")
    script = "import sys, anchor_lens.cli as c; c.app(standalone_mode=False); sys.exit('torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script, "report", "zero", "mask", "training", "--out", "all"], cwd=tmp_path, check=True
    )

    drawn = pd.read_csv(tmp_path / "all/figures/flip_rate.csv")
    assert set(drawn["dataset"]) == {"places (zero)", "places (mask)"}
    page = (tmp_path / "all/report.html").read_text()
    assert "This run differs from zero in its mode." in page and "The figure retention" in page
    assert "would be lost" in command("report", tmp_path / "mask", "--out", tmp_path / "zero").err
    assert "not a run folder" in command("report", tmp_path).err
    shutil.copytree(tmp_path / "training", tmp_path / "output/retention/replay")
    assert command("report", tmp_path / "training", tmp_path / "output", "--out", tmp_path / "both").code == 0
    assert pd.read_csv(tmp_path / "both/figures/retention.csv")["run"].nunique() == 2
    assert "width is" in command("report", tmp_path / "training", "--width", "wide").err
    assert command("report", tmp_path / "training", "--width", "3.5").code == 0
    assert b"/MediaBox [ 0 0 252 " in (tmp_path / "training/figures/retention.pdf").read_bytes()
    assert al.retention.load(tmp_path / "training").steps["value"].tolist() == [1]


def test_a_result_in_place_of_its_folder_is_told_what_to_pass(tmp_path):
    with pytest.raises(al.AnchorLensError, match=r"not from a Results\. Pass `run\.folder`"):
        al.write_report(iter([al.Results()]), tmp_path)  # the tests' type checks cannot look into an iterator
