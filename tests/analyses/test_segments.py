"""Segments of long replies: their tokens and grades, and their way through analyses, files and runs."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.analyses.built_in import built_in_experiments
from anchor_lens.core.cohort import Cohort
from anchor_lens.core.layer_probes import Paired
from anchor_lens.core.positions import ByPosition
from anchor_lens.data.answer_files import ANSWERS_FILE
from anchor_lens.stats.significance import reach
from tests.support.long_replies import PROMPT, labelled_replies, listed_replies
from tests.support.oracle import assert_close, cutting
from tests.support.tiny import geography

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def spelled(answer, name):
    return "".join(answer.tokens[at] for at in answer.spans[name]).strip()


@pytest.fixture(scope="module")
def items(zoo):
    return zoo.lens("llama").answer(al.load_questions(listed_replies(44), name="lists")).segments("items")


@pytest.fixture(scope="module")
def analysis(zoo, items):
    return al.analyses.pathways(zoo.lens("llama"), items, layers=[1])


def test_a_segment_is_an_answer_that_ends_where_it_does(lens):
    question = replace(geography(1)[0], gold=["Lima", "Cusco"], prediction="Lima, Quito 😀, lima and Cusco.")
    answers = lens.answer([question])
    (reply,) = answers
    segments = answers.segments("items")
    assert [(s.text, s.grade, s.position) for s in segments] == [
        ("Lima", "correct", 1),
        ("Quito 😀", "incorrect", 2),
        ("Cusco", "correct", 4),
    ]
    assert segments.excluded == {f"{reply.id}#s3": "an item that the reply has already given"}
    for segment in segments:
        assert (segment.reply_id, reply.text[segment.start : segment.end]) == (reply.id, segment.text)
        assert segment.ids == reply.ids[: len(segment.ids)]
        assert segment.logprobs == reply.logprobs[: len(segment.ids) - len(reply.spans["prompt"])]
        assert lens.tokenizer.decode([segment.ids[at] for at in segment.spans["exact_answer"]]).strip() == segment.text
        assert segment.spans["answer"][-1] == len(segment.ids) - 1
    assert [spelled(segment, "earlier_answer") for segment in segments[:2]] == ["", "Lima,"]


@pytest.mark.parametrize("opening", ["", " \n", "😀 ", "<think>It was in 1802. Yes.</think>\n", "<answer>"])
def test_wrong_spans_mark_the_same_words_whatever_comes_before(lens, opening):
    text = f"{opening}Tarn is in Zoë. It was founded in 1802. It is old. It is big.</s>"
    in_one_token = text.rindex("1802") + 1
    over_two_sentences = (text.index("old"), text.index("big") - 3)
    question = al.Question("Describe Tarn.", prediction=text, wrong_spans=[(in_one_token, in_one_token + 1)])
    both = replace(question, id="both", wrong_spans=[over_two_sentences])
    answers = lens.answer([question, both, replace(question, id="right", wrong_spans=[])])
    assert [answer.grade for answer in answers] == ["incorrect", "incorrect", "correct"]
    segments = answers.segments("sentences").regrade(lambda *_: False)
    assert segments[1].text == "It was founded in 1802."
    assert "".join(segment.grade[0] for segment in segments) == "cicc" + "ccii" + "cccc"


def test_a_function_and_a_grader_of_ones_own(lens):
    answers = lens.answer([al.Question("Describe Tarn.", prediction="Tarn is old. Tarn is big.")])
    halves = answers.segments(lambda answer: [(13, 25), (0, 12)], grader=lambda text, *_: "old" in text)
    assert [(s.text, s.grade) for s in halves] == [("Tarn is old.", "correct"), ("Tarn is big.", "incorrect")]
    assert [segment.grade for segment in answers.segments()] == ["ungraded"] * 2
    with pytest.raises(al.AnchorLensError, match=r"no \(start, end\) range within the 25 characters"):
        answers.segments(lambda answer: [(0, 26)])
    with pytest.raises(al.AnchorLensError, match="segments already"):
        halves.segments("items")


def test_a_sentence_that_names_no_gold_answer_is_not_called_wrong(lens):
    question = al.Question("What is the capital of Peru?", "Lima", prediction="It is Lima. It lies by the sea.")
    assert [segment.grade for segment in lens.answer([question]).segments("sentences")] == ["correct", "ungraded"]


def test_a_list_is_right_only_if_all_its_items_are(lens):
    questions = [
        al.Question("Name some cities.", ["Lima", "Ica"], prediction=text) for text in ("Ica, Lima", "Ica, Oz")
    ]
    assert [answer.grade for answer in lens.answer(questions, prompt="list")] == ["correct", "incorrect"]


@pytest.mark.parametrize("mode", [None, "zero", "mask"])
def test_activations_equal_plain_transformers_and_ignore_what_follows(lens, oracle, mode):
    questions = labelled_replies(2)
    segments = lens.answer(questions, prompt=PROMPT).segments()
    hooks = [al.hooks.knockout(mode=mode)] if mode else []
    read = lens.read(segments, "mlp_out", hooks=hooks)
    edits = mode and (lambda segment: cutting(segment.spans["exact_question"], mode))
    assert_close(read, oracle.read(segments, "mlp_out", edits))
    longer = [replace(question, prediction=f"{question.prediction} And so on.") for question in questions]
    same = [s for s in lens.answer(longer, prompt=PROMPT).segments() if s.text != "And so on."]
    assert_close(lens.read(same, "mlp_out", hooks=hooks), read)


def test_a_reply_is_stored_once_and_its_segments_come_back_whole(lens, tmp_path):
    segments = lens.answer(labelled_replies(3), prompt=PROMPT).segments()
    edited = al.hooks.edit_tokens(segments[0], {3: []})
    mixed = replace(segments, rows=(edited, *segments[1:], *lens.answer(geography(1))))
    for name, answers in (("segments", segments), ("mixed", mixed)):
        answers.save(tmp_path / name)
        loaded = al.Answers.load(tmp_path / name)
        assert (loaded.rows, loaded.methods) == (answers.rows, answers.methods)
    stored = pd.read_parquet(tmp_path / "segments" / ANSWERS_FILE)
    assert stored[["question", "reply_text", "ids"]].count().tolist() == [6, 6, 6]
    assert len(stored) > 12


def test_the_segments_of_a_reply_share_their_fold_and_their_control(analysis, items):
    rows = analysis.answers.assign(control=[example.spans["random_0"] for example in analysis.examples])
    assert (rows.groupby("reply_id")[["fold", "control"]].nunique() == 1).all(axis=None)
    assert all(rows["control"])
    assert (len(analysis.replies), len(rows)) == (44, 132)
    assert "Left out of the analysis: 44 (an item that the reply has already given)" in analysis.summary()
    assert "of 132 segments in 44 replies" in analysis.summary()
    assert "of 44 questions" in analysis.summary()


def test_the_auc_within_a_reply_and_the_curves_by_position(analysis):
    rows = analysis.answers.assign(score=analysis.clean[:, 0], flipped=analysis.q_anchored[:, 0])
    pairs = rows.query("grade == 'correct'").merge(rows.query("grade == 'incorrect'"), on="reply_id")
    (overview,) = analysis.overview.to_dict("records")
    assert overview["auc_within_reply"] == pytest.approx((pairs["score_x"] > pairs["score_y"]).mean())
    assert overview["auc_position"] > 0.85

    curves = analysis.curves.query("measure == 'by_position'").pivot(index="position", columns="series", values="value")
    assert curves["accuracy"].dropna().to_dict() == {1: 100, 2: 50, 4: 0}
    expected = 100 * rows.groupby("position")["flipped"].mean()
    assert curves["knockout"].dropna().to_dict() == pytest.approx(expected.to_dict())
    assert len(al.figures.by_position(analysis).axes[0].lines) == 3


@pytest.mark.parametrize("cause", ["grade", "position"])
def test_a_slope_that_only_follows_the_grade_is_told_from_a_real_one(items, cause):
    chance = np.random.default_rng(0)
    positions = np.tile([1, 2, 3], 400)
    correct = chance.random(1200) < np.where(positions == 1, 0.9, 0.4)
    rows = [
        replace(items[0], question=al.Question(f"Q{row // 3}"), position=int(position), grade=al.Grade(grade))
        for row, (position, grade) in enumerate(zip(positions, np.where(correct, "correct", "incorrect"), strict=True))
    ]
    clean = (np.where(correct, 1, -1) * chance.uniform(0.5, 2, 1200))[:, None]
    is_flipped = chance.random(1200) < np.where(correct if cause == "grade" else positions == 1, 0.7, 0.1)
    cut = np.where(is_flipped[:, None], -clean, clean)
    found = ByPosition(Cohort(al.Answers(tuple(rows)), (0,), clean, cut, 0), Paired(cut, clean[None]), 0).headline()
    assert found["position_gap_low"] > 15
    expected = 0 if cause == "grade" else 60
    assert found["adjusted_position_gap_low"] < expected < found["adjusted_position_gap_high"]


def test_the_earlier_answer_can_be_cut_beside_a_control(lens, analysis):
    found = al.analyses.hook_effects(lens, analysis, al.hooks.knockout("earlier_answer"))
    assert found.effects.groupby("condition")["id"].nunique().tolist() == [88, 88]
    assert found.exclusions[["reason", "count"]].to_numpy().tolist() == [["no earlier_answer", 44]]


@pytest.mark.wide
def test_every_experiment_takes_segments(lens):
    analysis = al.analyses.pathways(lens, lens.answer(labelled_replies(24), prompt=PROMPT).segments(), layers=[1])
    for name, experiment in built_in_experiments().items():
        if name != "restated_subject":
            ids = set(experiment(lens, analysis).effects["id"])
            assert ids and ids <= {example.id for example in analysis.examples}, name
    assert "a paired difference of +0.0" in al.analyses.compare(analysis, analysis).summary()


@pytest.mark.wide
def test_a_detector_of_segments_splits_new_replies_as_its_own_were(lens, analysis, tmp_path):
    (detector,) = al.analyses.detection(lens, analysis, splits=1).detectors.values()
    detector.save(tmp_path)
    question = replace(geography(1)[0], id="new", prediction="Peru, Narnia, Peru")
    scored = al.Detector.load(tmp_path).score(lens, [question])
    assert scored["id"].tolist() == ["new#s1", "new#s2", "new#s3"]
    assert scored["probability"].notna().tolist() == [True, True, False]
    by_hand = detector.score(lens, lens.answer([question]).segments("items"))
    assert by_hand["probability"].tolist() == pytest.approx(scored["probability"][:2].tolist())


@pytest.mark.wide
def test_a_run_equals_the_analysis_and_resumes(zoo, analysis, command, tmp_path, monkeypatch, no_figures):
    monkeypatch.setattr("anchor_lens.model.sharding.SHARD_TOKENS", 1500)
    data = tmp_path / "lists.jsonl"
    data.write_text("\n".join(map(json.dumps, listed_replies(44))))
    flags = ["run", "--model", zoo.folder("llama"), "--data", data, "--layers", 1, "--out", tmp_path / "run"]
    assert command(*flags, "--segments", "items", "--limit", 20).code == 0
    pilot = {path: path.stat().st_mtime_ns for path in (tmp_path / "run/work").rglob("*.safetensors")}
    assert command(*flags, "--segments", "items").code == 0
    assert len(pilot) > 1 and pilot == {path: path.stat().st_mtime_ns for path in pilot}

    run = al.load_run(tmp_path / "run")
    assert run.answers["id"].tolist() == analysis.answers["id"].tolist()
    assert run.exclusions["count"].tolist() == analysis.exclusions["count"].tolist()
    np.testing.assert_allclose(run.pathways().clean, analysis.clean, atol=1e-3)
    np.testing.assert_allclose(run.pathways().activations("random_0"), analysis.activations("random_0"), atol=1e-4)
    assert "segments items, not None" in command(*flags).err


def test_the_questions_that_would_settle_a_claim_are_not_counted_in_segments(zoo, items, monkeypatch):
    asked = set()

    def recording(excess, error, worth, n_questions):
        asked.add(n_questions)
        return reach(excess, error, worth, n_questions)

    monkeypatch.setattr("anchor_lens.core.claims.reach", recording)
    al.analyses.pathways(zoo.lens("llama"), items, layers=[1], refusal_prompt=None)
    assert len(items) > 44 and asked == {44}
