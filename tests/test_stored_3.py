"""Runs and retention in format 3, and detectors and saved answers in format 2. Never regenerate them.

`run` is `anchor-lens run --model HuggingFaceTB/SmolLM2-135M-Instruct --data geography --layers 19-20 --limit 40`, and
then the same with `--limit 60 --experiments detection,answer_only`, without its figures, its report and the pilot's
stages. `saved` is its activations under the mass-mean probe, `answers` are three replies under the prompt `sentences`,
and `retention-3` is that model's knowledge of six questions. `retention` is the same in format 2.

`segments` is the pathway analysis, with `sources`, of the sentences of `labelled_replies(9)`, and `token-detector` was
fitted on the same. `watched` are three sampled answers to passages, of which the second was stopped.
"""

from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al

STORED = Path(__file__).parent / "stored" / "3"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("folder", "load"),
    [("run", al.load_run), ("saved", al.load_run), ("segments", al.load_run), ("retention-3", al.retention.load)],
)
def test_every_table_opens_whole(folder, load):
    opened = load(STORED / folder)
    paths = list((STORED / folder).glob("tables/*.parquet"))
    assert len(paths) >= 2
    for path in paths:
        stored = pd.read_parquet(path)
        pd.testing.assert_frame_equal(getattr(opened, path.stem)[stored.columns], stored)


def test_the_probes_open_and_others_can_be_fitted_to_a_sample_that_grew(monkeypatch):
    monkeypatch.setattr(al.Lens, "load", None)
    run = al.load_run(STORED / "run")
    assert run.pathways().clean.ravel() == pytest.approx(
        run.effects.query("condition == 'knockout'")["logit_clean"].array
    )
    assert run.pathways(probe="mass-mean").clean == pytest.approx(
        al.load_run(STORED / "saved").pathways().clean, abs=1e-4
    )


@pytest.mark.wide
def test_the_detector_gives_the_score_that_it_gave():
    lens = al.Lens.load(MODEL, revision=al.load_run(STORED / "run").manifest["models"][MODEL]["revision"])
    scored = al.Detector.load(STORED / "run").score(lens, al.Question("What is the capital of Peru?", subject="Peru"))
    assert scored["probability"].item() == pytest.approx(0.941, abs=1e-3)


def test_the_answers_know_how_they_were_made():
    answers = al.Answers.load(STORED / "answers")
    assert [answer.grade for answer in answers] == ["correct", "incorrect", "incorrect"]
    assert answers.methods["prompt"].by_span
    assert (answers.methods["grader"], answers.methods["rule for grades"]) == ("lexical", 3)
    assert answers.regrade("exact").methods["grader"] == "exact"


def test_segments_open_with_their_replies_and_labels():
    result = al.load_run(STORED / "segments").pathways()
    segment = result.examples[1]
    assert len(result.examples) == 54
    assert (segment.id, segment.text, segment.grade) == ("capital-2077456-0#s2", "The city is in Mordor.", "incorrect")
    assert segment.reply_text[segment.start : segment.end] == segment.text
    assert "".join(segment.tokens[at] for at in segment.spans["earlier_answer"]) == " It is in India."
    assert segment.question.wrong_spans == ((31, 37),)


@pytest.mark.wide
def test_the_token_detector_gives_the_scores_that_it_gave():
    lens = al.Lens.load(MODEL, revision=al.load_run(STORED / "run").manifest["models"][MODEL]["revision"])
    reply = al.Question("Where is Lima?", context="Lima is in Peru.", prediction="It is in Peru. It is in Narnia.")
    scored = al.TokenDetector.load(STORED / "token-detector").score(lens, reply, level="segments")
    assert scored["probability"].tolist() == pytest.approx([0.965, 0.028], abs=1e-3)


def test_stopped_and_sampled_answers_stay_so():
    answers = al.Answers.load(STORED / "watched")
    assert [answer.grade for answer in answers.regrade("exact")] == ["incorrect", "stopped", "incorrect"]
    assert [answer.question.context_answer for answer in answers] == ["Banjul", None, "South Carolina"]
    assert (answers.methods["temperature"], answers.methods["seed"]) == (0.5, 1)
