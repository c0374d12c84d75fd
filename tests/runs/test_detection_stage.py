import json

import pandas as pd
import pytest

import anchor_lens as al
from tests.support.tiny import answered_rows


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_detection_is_added_to_a_run_and_scores_new_questions(run, command, lens, zoo, tmp_path):
    folder, more = tmp_path / "run", tmp_path / "more.jsonl"
    assert run().code == 0
    assert "holds no detector" in command("score", folder, "--question", "Where is Oslo?").err
    assert "Detection AUC: combined" in run("--costly-detectors", "p_true").out

    in_python = al.analyses.detection(lens, zoo.answers("llama", 60), costly="p_true").detection
    columns = ["method", "auc", "difference_low", "calibration_error"]
    pd.testing.assert_frame_equal(al.load_run(folder).detection[columns], in_python[columns], atol=2e-3)
    scored = command("score", folder, "--question", "Where is Oslo?", "--error-rate", 0.5)
    assert scored.code == 0 and "Not scored: graded truncated\nDecision: abstain" in scored.out

    more.write_text("".join(json.dumps(row) + "\n" for row in answered_rows(140)[50:]))
    assert run("--data", more, "--experiments", "detection").code == 0
    stored = al.load_run(folder)
    assert len(stored.transfer) == 8
    assert stored.detection.query("method == 'p_true'")["dataset"].tolist() == ["places"]
    assert "--trained-on" in command("score", folder, "--data", more).err
    assert "Probability that it is right" in command("score", folder, "--data", more, "--trained-on", "more").out

    # Under other settings the detectors are outdated, and must not be left for `score` to find.
    assert "detection is left out" in run("--probe-c", 1).out
    assert "holds no detector" in command("score", folder, "--data", more).err
