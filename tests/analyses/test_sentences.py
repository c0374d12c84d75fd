"""The published setting: replies in sentences, graded by the span that is probed, and a refusal prompt that fits."""

from dataclasses import replace

import numpy as np
import pytest

import anchor_lens as al
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import PROMPTS
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
PERU = al.Question("What is the capital of Peru?", gold="Lima", subject="Peru")
SUM = al.Question("Ann has 3 bags of 4 pears and eats 2. How many pears are left?", gold="10")


def replied(zoo, question, text, ended=True, prompt="sentences"):
    encoder, ids = Encoder(zoo.tokenizer, PROMPTS[prompt]), zoo.tokenizer(text).input_ids
    return encoder.answer(encoder.encode(question), ids, [0.0] * len(ids), [0.0] * len(ids), ended, al.grade)


def words_of(answer, name):
    return "".join(answer.tokens[at] for at in answer.spans[name]).strip()


def in_sentences(count):
    questions = tiny.answered_questions(count)
    rows = (replace(q, prediction=f"As far as we know, for {q.subject} it is {q.prediction}.") for q in questions)
    return replace(questions, rows=tuple(rows))


@pytest.mark.parametrize(
    ("question", "text", "grade"),
    [
        (PERU, "The capital of Peru is Lima. It was founded by Francisco Piz", "correct"),
        (PERU, "The capital of Peru is Cusco, which lies high in the", "incorrect"),
        (PERU, "The capital of Peru is Lima.", "correct"),
        (PERU, "The capital of Peru is Li", "truncated"),
        (PERU, "Here is what Inca history tells us:\n\nThe cap", "truncated"),
        (SUM, "She starts with 3 * 4 = 12 pears. Then she ea", "truncated"),
        (SUM, "The answer is 10. That is because she starts wi", "correct"),
    ],
)
def test_a_reply_that_is_cut_off_is_graded_once_it_has_answered(zoo, question, text, grade):
    answer = replied(zoo, question, text, ended=False)
    assert (answer.grade, answer.cut_off) == (grade, True)


def test_the_label_is_the_probed_spans_and_survives_storing_and_regrading(zoo, tmp_path):
    text = "The capital of Peru is Cusco. Its largest city is Lima."
    texts = [text, "The capital of Peru is Lima.", "I don't know anything about Peru."]
    al.Answers(tuple(replied(zoo, PERU, own) for own in texts)).save(tmp_path / "answers")
    answers = al.Answers.load(tmp_path / "answers")
    assert [answer.grade for answer in answers] == ["incorrect", "correct", "abstained"]
    regraded = answers.regrade("substring").to_frame().iloc[0]
    assert regraded[["graded_text", "grade", "reply_grade"]].tolist() == ["Cusco", "incorrect", "correct"]
    assert al.Answers((replied(zoo, PERU, text, prompt="chat"),)).regrade("substring")[0].grade == "correct"


def test_the_restated_subject_is_a_span_of_its_own(zoo):
    answer = replied(zoo, PERU, "In peruvian books the capital of Peru is Lima. Peru is large.")
    assert words_of(answer, "restated_subject") == "Peru"
    assert answer.spans["restated_subject"][-1] < answer.spans["exact_answer"][0]
    assert answer.spans["with_restated_subject"] == answer.spans["exact_question"] + answer.spans["restated_subject"]
    bare = replied(zoo, PERU, "Lima is the capital of Peru.")
    assert (bare.spans["restated_subject"], bare.spans["with_restated_subject"]) == ((), bare.spans["exact_question"])
    unnamed = replied(zoo, replace(PERU, subject=None), "The capital of Peru is Lima.")
    assert words_of(unnamed, "restated_subject").split() == ["capital", "Peru"]


def test_the_copy_carries_the_subject_past_the_knockout_until_it_is_cut_too(zoo, lens):
    answer = replied(zoo, PERU, "The capital of Peru is Lima.")
    copies = {*answer.spans["subject"], *answer.spans["restated_subject"]}
    pair = [answer, replace(answer, ids=tuple(own + (at in copies) for at, own in enumerate(answer.ids)))]

    def difference(keys):
        first, second = lens.read(pair, hooks=[al.hooks.knockout(keys, mode="mask")])
        return (first - second).abs().max()

    assert difference("with_restated_subject") < 1e-5 < 1e-2 < difference("exact_question")


@pytest.mark.wide
def test_the_preset_is_the_same_from_python_and_from_a_run(zoo, lens, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    questions = in_sentences(40)
    live = al.analyses.pathways(lens, lens.answer(questions, prompt="sentences"), preset="sentences", layers=2)
    run = al.run(zoo.folder("llama"), questions, preset="sentences", layers=2, out=tmp_path / "run")
    stored = run.pathways()
    np.testing.assert_allclose(stored.clean, live.clean, atol=1e-2)
    assert stored.settings.refusal_prompt == live.settings.refusal_prompt == "auto"
    for result in (live, run):
        assert result.overview["probe"].item() == "unscaled"
        means = result.curves.query("measure == 'restated_subject'").groupby("series")["value"].mean()
        assert f"{means['both']:.1f}% with the restated subject" in result.summary()
        assert f"tokens flips {means['question_random']:.1f}% and {means['both_random']:.1f}%" in result.summary()
        assert result.curves.query("measure == 'restated_subject'")["series"].nunique() == 4

    own = al.analyses.pathways(lens, live.examples, preset="sentences", probe="logistic", refusal_prompt=None, layers=2)
    assert (own.probes.kind, own.settings.refusal_prompt) == ("logistic", None)
    with pytest.raises(al.AnchorLensError, match="needs answers from"):
        al.analyses.pathways(lens, zoo.answers("llama", 60), preset="sentences")
    with pytest.raises(al.AnchorLensError, match="Unknown preset 'paper'"):
        al.run(zoo.folder("llama"), questions, preset="paper")
