"""Graders that see whole answers in batches."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import anchor_lens as al
from anchor_lens.data.verdicts import apply_grader
from tests.support.long_replies import PROMPT, labelled_replies

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def unlabelled(count):
    return [replace(question, wrong_spans=None) for question in labelled_replies(count)]


def names_no_fiction(answers):
    return ["Narnia" not in answer.text and "Mordor" not in answer.text for answer in answers]


def test_segments_are_judged_in_batches_with_their_passages_and_no_gold(lens):
    batches = []

    def judge(answers):
        batches.append(answers)
        return names_no_fiction(answers)

    judged = lens.answer(unlabelled(4), prompt=PROMPT).segments(grader=al.batch_grader(judge, batch_size=10))
    labelled = lens.answer(labelled_replies(4), prompt=PROMPT).segments()
    assert [segment.grade for segment in judged] == [segment.grade for segment in labelled]
    assert [len(batch) for batch in batches] == [10, 10, len(judged) - 20]
    assert all(isinstance(each, al.Segment) and each.question.context for batch in batches for each in batch)
    assert judged.methods["grader"] == "judge"


def test_whole_answers_are_judged_when_answered_and_when_regraded(lens):
    judge = al.batch_grader(names_no_fiction)
    expected = [answer.grade for answer in lens.answer(labelled_replies(4), prompt=PROMPT)]
    assert [answer.grade for answer in lens.answer(unlabelled(4), prompt=PROMPT, grader=judge)] == expected
    assert [answer.grade for answer in lens.answer(unlabelled(4), prompt=PROMPT).regrade(judge)] == expected
    assert apply_grader(judge, "In Narnia", al.Question("Where?")) == "incorrect"


def test_labels_refusals_and_empty_replies_never_reach_the_judge(lens):
    seen = []

    @al.batch_grader
    def judge(answers):
        seen.extend(answer.text for answer in answers)
        return [True] * len(answers)

    questions = [
        al.Question("Where?", prediction="Peru", correct=False),
        al.Question("Where?", prediction="In Mali", wrong_spans=["Mali"]),
        al.Question("Where?", prediction="I don't know"),
        al.Question("Where?", prediction=""),
        al.Question("Who wrote it?", "Unknown", prediction="Unknown"),
        al.Question("Where?", "Chile", prediction="Laos"),
    ]
    grades = [answer.grade for answer in lens.answer(questions, grader=judge)]
    assert grades == ["incorrect", "incorrect", "abstained", "empty", "correct", "correct"]
    assert seen == ["Unknown", "Laos"]
    listed = lens.answer(al.Question("Name some.", prediction="Paris, Lyon, unknown"), prompt="list", grader=judge)
    assert listed[0].grade == "correct"


@pytest.mark.parametrize(
    ("verdicts", "grades"),
    [
        (np.array([True, False]), ["correct", "incorrect"]),
        (torch.tensor([0, 1]), ["incorrect", "correct"]),
        (pd.Series([True, False], index=[7, 3]), ["correct", "incorrect"]),
        (pd.Series([None, False], dtype="boolean"), ["ungraded", "incorrect"]),
        ((None, al.Grade.ABSTAINED), ["ungraded", "abstained"]),
        ([True], "1 verdicts for 2 answers"),
        ([0.9, 0.2], "Compare a score with a threshold"),
        (True, "must return a list"),
    ],
)
def test_what_a_judge_may_return(lens, verdicts, grades):
    answers = lens.answer(unlabelled(1), prompt=PROMPT)
    judge = al.batch_grader(lambda batch: verdicts)
    if isinstance(grades, str):
        with pytest.raises(al.AnchorLensError, match=grades):
            answers.regrade(judge)
    else:
        assert [answer.grade for answer in answers.regrade(judge)] == grades


@pytest.mark.parametrize("segments", [[], ["--segments", "sentences"]])
@pytest.mark.wide
def test_a_run_takes_a_judge_from_a_file_and_follows_its_edits(zoo, command, tmp_path, no_figures, segments):
    rows = [{"question": q.text, "context": q.context, "prediction": q.prediction} for q in unlabelled(20)]
    (tmp_path / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", zoo.folder("llama"), "--data", tmp_path / "replies.jsonl", "--prompt", PROMPT.template]
    flags += [
        "--grader",
        f"{tmp_path}/judge.py:judge",
        "--refusal-prompt",
        "none",
        "--out",
        tmp_path / "run",
        *segments,
    ]
    code = "import anchor_lens as al\n@al.batch_grader\ndef judge(answers):\n    return [%r in a.text for a in answers]"
    for name in ("Peru", "Narnia"):
        (tmp_path / "judge.py").write_text(code % name)
        done = command("run", *flags, "--column", "gold=")
        assert done.code == 0, done.err
        answers = al.load_run(tmp_path / "run").answers
        assert (answers["grade"] == "correct").tolist() == answers["text"].str.contains(name).tolist()
    assert "If your grader needs none, give --column gold=" in command("run", *flags).err.replace("`", "")
