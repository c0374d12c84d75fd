import json

import pandas as pd
import pytest

import anchor_lens as al
from tests.support import tiny
from tests.support.tiny import answered_rows


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
@pytest.mark.wide
def test_detection_is_added_to_a_run_and_scores_new_questions(run, command, lens, zoo, tmp_path):
    folder, more = tmp_path / "run", tmp_path / "more.jsonl"
    assert run().code == 0
    assert "holds no detector" in command("score", folder, "--question", "Where is Oslo?").err
    assert "Detection AUC: combined" in run("--costly-detectors", "p_true").out

    in_python = al.analyses.detection(lens, zoo.answers("llama", 60), costly="p_true").detection
    columns = ["method", "auc", "difference_low", "calibration_error"]
    by_method = (
        table[columns].set_index("method").sort_index() for table in (al.load_run(folder).detection, in_python)
    )
    pd.testing.assert_frame_equal(*by_method, atol=2e-3)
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
    assert run().code == 0
    assert len(al.load_run(folder).transfer) == 8
    assert command("score", folder, "--data", more, "--trained-on", "more").code == 0


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_detection_takes_a_pathway_analysis_as_every_experiment_does(lens, zoo):
    answers = lens.answer(tiny.answered_questions(60), prompt="Q: {question}\nA:")
    result = al.analyses.pathways(lens, answers, layers=[1], refusal_prompt=None, probe="mass-mean")
    from_result = al.analyses.detection(lens, result, splits=1)
    from_answers = al.analyses.detection(lens, answers, layers=[1], probe="mass-mean", splits=1)
    pd.testing.assert_frame_equal(from_result.detection, from_answers.detection, atol=1e-4)
    assert from_result.detectors["places"].prompt == al.Prompt("Q: {question}\nA:")
    with pytest.raises(al.AnchorLensError, match="brings its own settings"):
        al.analyses.detection(lens, result, site="resid_post")
