"""Sampling, the replay loop and the split by pathway, where the right answer is known."""

from itertools import repeat

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import anchor_lens as al
from anchor_lens.model.engine.requests import Draw
from anchor_lens.model.generation import replies
from anchor_lens.retention.blanking import blanked
from anchor_lens.retention.knowledge import KnowledgeSeries
from anchor_lens.retention.replay import _retry
from anchor_lens.retention.study import make_study
from tests.support.training import PROMPT

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def test_samples_follow_the_models_distribution(zoo, lens, answers):
    plain = transformers.AutoModelForCausalLM.from_pretrained(zoo.folder("llama"))
    expected = (plain(torch.tensor([answers[0].ids])).logits[0, -1].detach() / 0.3).softmax(0).numpy()
    draws = [repeat(Draw(0.3, (n + 0.5) / 400)) for n in range(400)]
    step = next(lens.runner.workspace().generate([answers[0]] * 400, draws=draws))
    shares = np.bincount(step.tokens, minlength=len(expected)) / 400
    assert expected.max() > 0.05
    assert np.abs(shares - expected).max() <= 1.1 / 400


def test_a_sample_does_not_depend_on_its_batch(lens, questions):
    together = replies(lens.runner, PROMPT, questions[:5], 4, 1.0, keep_unfinished=True)
    assert replies(lens.runner, PROMPT, questions[3:4], 2, 1.0, keep_unfinished=True) == [together[3][:2]]
    assert len(set(together[3])) > 1


def test_replay_with_a_scripted_model(lens, monkeypatch):
    samples = {"a": "Oslo Rome", "b": "Rome Bern", "c": "Lima Lima", "d": "Rome Rome", "e": "Kyiv Rome"}
    golds = {"a": "Oslo", "b": "Bern", "c": "Lima", "d": "Doha", "e": "Kyiv"}
    lessons = {"a": "It is Oslo.", "b": "Think of bears, not of Oslo.", "e": "Try harder."}

    def scripted(lens, prompt, questions, count=1, *rest, **more):
        if count > 1:
            return [samples[q.id].split() for q in questions]
        if "Lesson:" in prompt.template:
            assert all(q.context == f"Wrong: Rome\nRight: {golds[q.id]}" for q in questions)
            return [[lessons[q.id]] for q in questions]
        return [[retry(q.id, prompt._fill(q)[0])] for q in questions]

    def retry(id_, text):
        if id_ == "e":
            return "" if "Try harder" in text else "Rome" if "Hint" in text else "Kyiv"
        # This model copies an answer that it is shown, and otherwise only the bears help it.
        is_helped = id_ == "b" and text.startswith(f"Hint: {lessons[id_]}\n\nAnswer each")
        return golds[id_] if is_helped or golds[id_] in text else "Rome"

    monkeypatch.setattr("anchor_lens.retention.replay.replies", scripted)
    result = al.retention.measure(
        lens, [al.Question(f"{id_}?", gold, id=id_) for id_, gold in golds.items()], "replay", samples=2
    )
    expected = {
        "value": 1 / 3,
        "candidates": 3,
        "no_lesson": 1 / 3,
        "other_lesson": 0,
        "n_leaked": 1,
        "kept_unleaked": 1 / 2,
    }
    assert result.steps.iloc[0][[*expected, "sample_accuracy"]].to_dict() == expected | {"sample_accuracy": 0.5}
    assert result.examples["retry"].dropna().tolist() == ["Rome", "Bern", ""]
    assert result.examples[["lesson", "hint"]].iloc[0].tolist() == ["It is Oslo.", "It is ___."]
    assert "1 retries with a lesson are empty" in result.summary()


def test_a_lesson_comes_before_the_passage_and_an_empty_one_adds_nothing(lens, monkeypatch):
    monkeypatch.setattr(
        "anchor_lens.retention.replay.replies", lambda _, p, asked, *__: [[p._fill(q)[0]] for q in asked]
    )
    asked = [al.Question("Who?", "x", id=id_, context="A passage.") for id_ in "abc"]
    study = make_study(asked, "{context} {question}", "lexical", None, 0, 2, 1.0, 0)
    assert _retry(lens, study, 0, asked, ["", None, "Look."]) == [
        ["A passage. Who?"],
        [],
        ["Hint: Look.\n\nA passage. Who?"],
    ]


@pytest.mark.wide
def test_a_lesson_that_states_the_answer_helps_a_real_model():
    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    asked = [question for question in al.load_questions("geography") if question.relation == "capital"][:24]
    study = make_study(asked, "few-shot", "lexical", None, 0, 2, 0.01, 0)

    def right(lessons):
        return sum(
            al.grade(text or "", q.gold) == "correct"
            for q, (text,) in zip(asked, _retry(lens, study, 0, asked, lessons), strict=True)
        )

    stated = [f"The capital of {q.subject} is {q.gold[0]}." for q in asked]
    assert right(stated) > right([""] * len(asked))


@pytest.mark.parametrize(
    ("gold", "lesson", "hint"),
    [
        (["São Paulo", "US"], "It is not Lyon but SAO PAULO.", "It is not Lyon but ___."),
        (["São Paulo", "US"], "Think of Australia.", "Think of Australia."),
        (
            ["Mary Shelley"],
            "Shelley's husband was a poet, so say Mary Shelley.",
            "___'s husband was a poet, so say ___.",
        ),
        (["Italy"], "It is Italian, not French.", "It is ___, not French."),
        (["France"], "It is French, not Italian.", "It is ___, not Italian."),
        (["Peru"], "The city is Peruvian.", "The city is ___."),
        (["Kuwait City"], "Kuwait is small, and so is Kuwait City.", "Kuwait is small, and so is ___."),
        (["Washington, D.C."], "Say Washington D.C. next time", "Say ___. next time"),
        (["8"], "A spider has eight legs, not 6.", "A spider has ___ legs, not 6."),
        (["東京"], "答えは東京です", "答えは___です"),
        (["Oslo"], "", ""),
    ],
)
def test_the_answer_is_blanked_out_of_a_lesson(gold, lesson, hint):
    assert blanked(lesson, al.Question("What goes with the city of Kuwait?", gold), gold[0]) == hint


def test_an_options_letter_and_a_reply_that_only_the_users_grader_accepts_are_blanked():
    question = al.Question("Which is a planet?", "Mars", choices=("Sun", "Mars"))
    assert blanked("Choose B, since Mars is red.", question, "B") == "Choose ___, since ___ is red."
    assert blanked("Say Bombay.", al.Question("Where?", "Mumbai"), "It is Bombay.") == "Say ___."


@pytest.mark.parametrize("planted", [0.0, 0.3])
def test_the_adjustment_removes_confidence_and_keeps_a_real_gap(planted):
    chance, n = np.random.default_rng(0), 1500
    right, confidence = np.arange(n) % 3 > 0, chance.random(n)
    depends = right & (chance.random(n) < confidence)
    lasts = right & (chance.random(n) < 0.7 * confidence + planted * depends)
    questions = [al.Question(str(row), "x", id=str(row)) for row in range(n)]
    series = KnowledgeSeries(make_study(questions, "few-shot", "lexical", None, 0, 2, 1.0, 0))

    def rows(correct, axis):
        clean = chance.normal(size=(n, 2))
        clean[:, axis] += np.where(correct, 4, -4)
        cut = np.where(depends[:, None], -clean, clean)
        known = {"id": [q.id for q in questions], "logprob": confidence - 1, "refused": 1.0 * ~correct, "layer": 0}
        grades = np.where(correct, "correct", "incorrect")
        return pd.DataFrame({**known, "text": "x", "grade": grades, "clean": list(clean), "knocked_out": list(cut)})

    series.add(0, rows(right, axis=0))
    series.add(9, rows(lasts, axis=1))
    steps, examples, _ = series.tables()
    last = steps.iloc[-1]
    assert ((examples["pathway"] == "Q-Anchored") == depends).mean() > 0.99
    assert last["gap_low"] > planted + 0.1
    assert last["adjusted_gap_low"] < planted < last["adjusted_gap_high"]
    assert last["idk_rate"] == pytest.approx(100 * (1 - lasts.mean()))
    # The direction of truth has turned, which only a refitted probe follows.
    assert last["refitted_auc"] > 0.99 > 0.7 > last["frozen_auc"]
    assert last["shuffled_auc"] == pytest.approx(0.5, abs=0.06)


def knowledge_from(*grades_by_step):
    questions = [al.Question(str(row), "x", id=str(row)) for row in range(len(grades_by_step[0]))]
    series = KnowledgeSeries(make_study(questions, "few-shot", "lexical", None, 0, 2, 1.0, 0))
    unprobed = {"text": "x", "logprob": -1.0, "refused": np.nan, "layer": 0, "clean": None, "knocked_out": None}
    for step, grades in enumerate(grades_by_step):
        series.add(step, pd.DataFrame({"id": [q.id for q in questions], "grade": grades, **unprobed}))
    steps, _, notes = series.tables()
    return steps, notes


def test_empty_replies_and_refusals_are_not_retained_and_ungradable_ones_are_left_out():
    steps, _ = knowledge_from(["correct"] * 10, ["correct"] * 6 + ["empty", "abstained", "truncated", "truncated"])
    assert steps[["kept", "candidates", "n_forgotten", "n_truncated"]].iloc[1].tolist() == [6, 8, 2, 2]


def test_a_step_with_over_a_fifth_ungradable_is_a_named_gap():
    steps, notes = knowledge_from(["correct"] * 10, ["correct"] * 7 + ["truncated"] * 3)
    assert steps[["value", "low", "accuracy"]].iloc[1].isna().all()
    assert "Step 1 is a gap: 3 of 10 replies could not be graded." in notes


@pytest.mark.wide
def test_a_checkpoint_that_answers_and_runs_on_has_forgotten_nothing():
    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    questions = [al.Question(f"The capital of {country} is", capital) for country, capital in capitals.items()]
    runs_on = al.Prompt("{question}", stop=(), max_new_tokens=6)
    assert all(answer.cut_off for answer in lens.answer(questions, prompt=runs_on))
    result = al.retention.measure(lens, questions, "knowledge", prompt=runs_on, refusal_prompt=None)
    assert result.steps[["value", "candidates"]].iloc[0].tolist() == [1, 3]
