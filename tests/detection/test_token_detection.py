"""The detector of wrong parts, and its comparison with its rivals."""

import json
import re
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import anchor_lens as al
from anchor_lens.data.encoder import Encoder
from anchor_lens.detection.live_reply import LiveReply
from anchor_lens.detection.token_evidence import gather
from anchor_lens.detection.token_layout import Layout
from anchor_lens.model.engine.workspace import Workspace
from tests.support.long_replies import PROMPT, labelled_replies
from tests.support.oracle import auc_within_folds, cutting

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
NEW = al.Question("Where?", id="new", context="It is far.", prediction=" It is in Peru 😀. It is in <b>Narnia</b>.")


@pytest.fixture(scope="module")
def replies(zoo):
    return zoo.lens("llama").answer(labelled_replies(30), prompt=PROMPT)


@pytest.fixture(scope="module")
def found(zoo, replies):
    return al.analyses.token_detection(zoo.lens("llama"), replies, layers=[0, 2])


@pytest.mark.parametrize("budget", [2**26, 20_000])
def test_the_evidence_equals_plain_transformers(lens, oracle, replies, monkeypatch, budget):
    monkeypatch.setattr("anchor_lens.detection.token_evidence._MOST_NUMBERS_AT_ONCE", budget)
    monkeypatch.setattr("anchor_lens.core.scheduling.MOST_BYTES_IN_MEMORY", budget)
    layout = Layout.of(replies[:2].segments())
    evidence = gather(lens, layout.replies, "resid_post", [0, 2])
    reply = replies[1]
    own = slice(layout.reply_edges[1], None)
    at = torch.tensor(reply.spans["answer"])
    passage = list(reply.spans["context"])

    clean = oracle.run(reply.ids)
    np.testing.assert_allclose(evidence.read("activations", 1)[own], clean["resid_post"][2, at], atol=1e-3)

    logprobs = clean["logits"].log_softmax(dim=-1)[at - 1]
    chosen = (range(len(at)), torch.tensor(reply.ids)[at])
    entropy = -(logprobs.exp() * logprobs).sum(dim=-1)
    np.testing.assert_allclose(evidence.read("probability")[own].T, [logprobs[chosen], entropy], atol=1e-4)
    without = oracle.run(reply.ids, cutting(passage, "mask"))["logits"].log_softmax(dim=-1)[at - 1]
    np.testing.assert_allclose(evidence.read("passage_gain")[own, 0], (logprobs - without)[chosen], atol=1e-4)

    for number, position in enumerate(at):
        on_passage = clean["pattern"][:, :, position, passage].mean(dim=-1)
        on_reply = clean["pattern"][:, :, position, at[: number + 1]].mean(dim=-1)
        expected = (on_passage / (on_passage + on_reply)).flatten()
        np.testing.assert_allclose(evidence.read("lookback")[own][number], expected, atol=1e-4)


def test_the_detector_finds_what_is_there_and_its_control_does_not(found):
    table = found.token_detection.set_index(["level", "method"])
    assert len(table) == 3 * 9
    for level in ("tokens", "segments", "answers"):
        assert table.loc[(level, "detector"), "auc"] > 0.8
        assert table.loc[(level, "shuffled"), "auc_low"] < 0.5 < table.loc[(level, "shuffled"), "auc_high"]
    assert table.loc[("segments", "writer"), "lead_low"] > 0
    assert table.loc[("segments", "writer"), "auc_within_writer"] == 0.5
    assert table.loc[("tokens", "detector"), "calibration_error"] < 0.05
    assert "and shuffled labels" in found.summary()
    assert len(al.figures.token_detection(found).axes) == 3


def test_the_aucs_are_those_of_the_held_out_scores_and_a_passage_has_one_fold(found):
    scores = found.to_frame().query("level == 'segments' and method == 'lookback'")
    assert (scores.groupby(scores["id"].str.rpartition("-")[0])["fold"].nunique() == 1).all()
    expected = auc_within_folds(scores["correct"], scores["probability"], scores["fold"])
    listed = found.token_detection.query("level == 'segments'").set_index("method")
    assert listed["auc"]["lookback"] == pytest.approx(expected)
    assert listed["lead"]["lookback"] == pytest.approx(listed["auc"]["detector"] - listed["auc"]["lookback"])


@pytest.mark.wide
def test_no_score_of_a_fold_depends_on_that_folds_labels(lens, replies, found):
    before = found.to_frame().query("fold == 0 and method != 'shuffled'")
    in_fold = set(before["id"])
    relabelled = [
        replace(answer, question=replace(answer.question, wrong_spans=[(0, 2)])) if answer.id in in_fold else answer
        for answer in replies
    ]
    after = al.analyses.token_detection(lens, relabelled, layers=[0, 2]).to_frame().loc[before.index]
    assert (after["correct"] != before["correct"]).any()
    np.testing.assert_allclose(after["probability"], before["probability"], atol=1e-4)


def test_tokens_are_scored_in_place_and_by_nothing_later(lens, found):
    (answer,) = lens.answer([NEW], prompt=PROMPT)
    tokens = found.detector.score(lens, [answer])
    assert list(tokens) == ["id", "start", "end", "text", "probability"]
    assert [answer.text[row.start : row.end] for row in tokens.itertuples()] == tokens["text"].tolist()
    assert "".join(tokens["text"]) == answer.text
    assert answer.text.index("Narnia") <= tokens["start"][tokens["probability"].idxmin()]

    shorter = replace(NEW, prediction=" It is in Peru 😀.")
    for level in ("tokens", "segments"):
        first = found.detector.score(lens, [shorter], level=level)
        both = found.detector.score(lens, [NEW], level=level)
        pd.testing.assert_frame_equal(both[: len(first)], first, atol=1e-4)
    of_second = found.detector.score(lens, lens.answer([NEW], prompt=PROMPT).segments()[1:])
    assert of_second["probability"].tolist() == pytest.approx(tokens["probability"][-len(of_second) :].tolist())
    assert "".join(of_second["text"]) == "It is in <b>Narnia</b>."


def test_new_replies_are_told_apart_at_every_level(lens, found):
    answers = lens.answer(labelled_replies(10, seed=1), prompt=PROMPT)
    for level, rows in (("answers", answers), ("segments", answers.segments())):
        scored = found.detector.score(lens, answers, level=level)
        assert scored["text"].tolist() == [row.text for row in rows]
        assert roc_auc_score([row.grade == "correct" for row in rows], scored["probability"]) > 0.8


def test_it_saves_and_loads_and_refuses_another_model(lens, zoo, found, tmp_path):
    found.detector.save(tmp_path / "alone")
    found.save(tmp_path / "result")
    assert "Narnia" not in (tmp_path / "alone/detector.json").read_text()
    for folder in ("alone", "result"):
        loaded = al.TokenDetector.load(tmp_path / folder)
        assert loaded.threshold(0.05) == found.detector.threshold(0.05)
        for level in ("tokens", "answers"):
            expected = found.detector.score(lens, [NEW], level=level)
            pd.testing.assert_frame_equal(loaded.score(lens, [NEW], level=level), expected)
    with pytest.raises(al.AnchorLensError, match=r"al\.TokenDetector\.load"):
        al.Detector.load(tmp_path / "alone")
    with pytest.raises(al.AnchorLensError, match="other activations"):
        loaded.score(zoo.lens("gpt2"), [NEW])
    with pytest.raises(al.AnchorLensError, match="another prompt"):
        loaded.score(lens, lens.answer([NEW], prompt="{context} {question}"))
    with pytest.warns(al.AnchorLensWarning, match="1 answers were not scored"):
        assert loaded.score(lens, [replace(NEW, prediction="")]).empty


def test_the_command_marks_doubtful_words_and_a_reply_stays_text(zoo, found, command, tmp_path):
    found.detector.save(tmp_path / "detector")
    row = {"question": "<i>Where?", "context": "Far.", "prediction": "It is in Peru. It is in Narnia. <script>\x1b"}
    (tmp_path / "new.jsonl").write_text(json.dumps(row))
    flags = ["score", tmp_path / "detector", "--model", zoo.folder("llama"), "--data", tmp_path / "new.jsonl"]
    printed = command(*flags).out
    assert "⟦Narnia." in printed and "A: It is in Peru. " in printed and "\x1b" not in printed
    assert command(*flags, "--out", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    assert command(*flags, "--out", tmp_path / "table.csv").code == 0
    assert pd.read_csv(tmp_path / "table.csv")["doubtful"].nunique() == 2


def test_a_highlighted_reply_is_a_page_and_plain_text(lens, found):
    new = [replace(NEW, prediction=" It is in Peru. It is in Narnia.")]
    marked = found.detector.highlight(lens, new)
    assert marked.startswith("<!doctype html>")
    assert marked.text.replace("⟦", "").replace("⟧", "") == "It is in Peru. It is in Narnia."
    doubted = " ".join(re.findall("⟦(.*?)⟧", marked.text)).split()
    assert doubted[-1] == "Narnia." and "is" not in doubted
    assert doubted == re.findall(r"border-bottom[^>]*><span>(\S+?)<", marked)


def test_replies_without_labels_get_advice(lens):
    answers = lens.answer([replace(question, wrong_spans=None) for question in labelled_replies(6)], prompt=PROMPT)
    with pytest.raises(al.UndefinedError, match="wrong_spans"):
        al.analyses.token_detection(lens, answers)


@pytest.mark.wide
def test_a_run_keeps_a_detector_of_each_kind(zoo, lens, command, tmp_path, no_figures):
    run = al.run(
        zoo.folder("llama"),
        labelled_replies(20),
        prompt=PROMPT,
        segments="sentences",
        experiments="detection,token_detection",
        refusal_prompt=None,
        out=tmp_path / "run",
    )
    assert "Finding the wrong" in (run.folder / "report.html").read_text()
    run.save(tmp_path / "copy")
    for folder in (run.folder, tmp_path / "copy"):
        assert len(al.TokenDetector.load(folder).score(lens, [NEW], level="segments")) == 2
        assert len(al.Detector.load(folder).score(lens, [NEW])) == 2
    assert "a detector of each kind" in command("score", run.folder, "--question", "Where?").err


@pytest.mark.parametrize("half_life", [0, 2])
def test_a_reply_is_stopped_at_the_first_token_that_score_doubts_with_no_further_pass(lens, found, half_life):
    designs = found.detector._designs
    detector = replace(found.detector, _designs={**designs, "tokens": replace(designs["tokens"], half_life=half_life)})
    questions = [replace(question, prediction=None, wrong_spans=None) for question in labelled_replies(8)[::2]]
    ran_on = detector.answer(lens, questions, stop_below=0.0)
    assert [answer.ids for answer in ran_on] == [answer.ids for answer in lens.answer(questions, prompt=PROMPT)]

    scores = detector.score(lens, ran_on).groupby("id")["probability"].agg(np.array)
    lowest = np.sort(scores.map(min))
    threshold = float(lowest[3] + lowest[4]) / 2
    with patch.object(Workspace, "read", autospec=True, side_effect=Workspace.read) as read:
        live = detector.answer(lens, questions, stop_below=threshold)
    assert read.call_count == 1  # that of the two questions by which a detector knows its model
    assert sum(answer.grade == "stopped" for answer in live) == 4
    for answer, whole in zip(live, ran_on, strict=True):
        doubted = np.flatnonzero(scores[answer.id] < threshold)
        length = whole.spans["answer"][doubted[0]] + 1 if len(doubted) else len(whole.ids)
        assert (
            answer.ids == whole.ids[: len(answer.ids)]
            and answer.text == lens.tokenizer.decode(whole.ids[whole.spans["answer"][0] : length]).strip()
        )

    with pytest.raises(al.AnchorLensError, match="no reply to stop"):
        detector.answer(lens, NEW, stop_below=0.5)


@pytest.mark.parametrize(
    "reply",
    [
        " Peru, or 3 < 4 [a] times:\n\nyes",
        "\n<think>Mali?</think>\n Peru it is",
        "[THINK]Mali[/THINK] Peru",
        " <answer> Peru</answer> and so on",
        " 東京 😀 it is ",
    ],
)
def test_a_reply_that_is_being_written_is_scored_on_the_tokens_of_its_answer(zoo, reply):
    encoder = Encoder(zoo.tokenizer, al.Prompt("{question}", stop=()))
    ids = zoo.tokenizer(reply, add_special_tokens=False)["input_ids"]
    prompt = encoder.encode(al.Question("Where?"))
    answer = encoder.answer(prompt, ids, [0.0] * len(ids), [0.0] * len(ids), True, al.grade)
    live = LiveReply(encoder, half_life=0)
    scored = [score for at, token in enumerate(ids, len(prompt.ids)) for score in live.add(token, float(at))]
    assert scored == list(answer.spans["answer"])


def test_two_detectors_are_saved_together_only_under_their_own_names(found, tmp_path):
    with pytest.raises(al.AnchorLensError, match="Two detectors have the same"):
        found.save(tmp_path, also=found)
    found.named("A").save(tmp_path, also=found.named("B"))
    assert sorted(al.TokenDetector.load(folder).dataset for folder in tmp_path.glob("detectors/[!.]*")) == ["A", "B"]
