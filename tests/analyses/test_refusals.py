"""The I-don't-know rate: its pool of prompts, its rates and gaps where the truth is known, and runs without a probe."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.core import refusal_rates
from anchor_lens.core.refusal_rates import form_of
from anchor_lens.core.refusals import ask_again
from anchor_lens.data.prompt_examples import MATCHED, REFUSAL, balanced_orders
from anchor_lens.data.prompts import POOLED_REFUSAL_PROMPTS, prompt_number
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
SHORT = al.Prompt("Q: {question}\nA:", max_new_tokens=2)


@pytest.fixture
def scripted(monkeypatch):
    """Let a function of the question say whether the model refuses."""

    def script(refuses):
        def asked(lens, questions, pool):
            refused = np.array([float(refuses(question)) for question in questions])
            return refused, 0.1 + 0.8 * refused

        monkeypatch.setattr("anchor_lens.core.refusals.ask_again", asked)

    return script


def supplied(lens, questions):
    """Answers without a pass of the model: each question's `correct` decides its grade."""
    (answer,) = lens.answer([replace(questions[0], correct=True)])
    grades = {True: al.Grade.CORRECT, False: al.Grade.INCORRECT}
    return [replace(answer, question=question, grade=grades[question.correct]) for question in questions]


def test_every_form_is_answered_and_refused_and_no_example_keeps_a_place():
    outcomes = Counter((form_of(al.Question(solved.question)), solved.answer == REFUSAL) for solved in MATCHED)
    assert all(outcomes[form, True] == outcomes[form, False] for form, _ in outcomes)
    orders = balanced_orders(MATCHED)
    assert all(set(place) == set(MATCHED) for place in (*orders, *zip(*orders, strict=True)))
    neighbours = [pair for order in orders for pair in pairwise(order)]
    assert len(set(neighbours)) == len(neighbours)
    assert len(POOLED_REFUSAL_PROMPTS) == len(orders)


def test_a_pool_gives_each_question_what_its_prompt_alone_would(lens):
    pool = [SHORT, replace(SHORT, template="Say: {question}\nA:"), al.Prompt("{question} So", max_new_tokens=3)]
    questions = list(tiny.geography(12))
    pooled = np.array(ask_again(lens, questions, pool))
    alone = np.array([ask_again(lens, questions, [prompt]) for prompt in pool])
    numbers = [prompt_number(question, 3) for question in questions]
    assert set(numbers) == {0, 1, 2}
    np.testing.assert_allclose(pooled, alone[numbers, :, range(12)].T, rtol=1e-3)
    assert not np.allclose(np.log(alone[0, 1]), np.log(alone[2, 1]))


def world(n=1200):
    """The model knows few "Who" facts and many "What" facts. Within either, it knows the popular ones better."""
    chance = np.random.default_rng(0)
    questions = []
    for row in range(n):
        is_who = row % 2 == 0
        fame = chance.random()
        questions.append(
            al.Question(
                f"{'Who' if is_who else 'What'} is number {row}?",
                "x",
                relation="author" if is_who else "genre",
                popularity=10 ** (fame + (1 if is_who else 3)),
                prediction="x",
                correct=bool(chance.random() < 0.3 * fame + (0.05 if is_who else 0.6)),
            )
        )
    return questions


@pytest.mark.parametrize("planted", [0, 30])
def test_a_gap_that_comes_from_the_wording_vanishes_within_relation_and_a_real_one_stays(lens, scripted, planted):
    chance = np.random.default_rng(1)
    scripted(lambda q: 100 * chance.random() < 60 * (form_of(q) == "Who") + 5 + planted * (not q.correct))
    found = al.analyses.refusals(lens, supplied(lens, world()))
    gaps = found.refusal_gaps.query("measure == 'idk_rate'").set_index(["between", "within"])
    assert gaps.loc[("wrong less right", "all"), "low"] > planted + 15
    within = gaps.loc["wrong less right", "relation, form and prompt"]
    assert within["low"] < planted < within["high"] < planted + 15
    assert gaps.loc[("obscure less popular", "all"), "gap"] > 50 > 15 > gaps.loc["obscure less popular"].iloc[1]["gap"]
    assert f"within one relation, form and prompt, {abs(within['gap']):.0f} points" in found.summary()

    # The same number from least squares with an intercept for each stratum.
    answers = found.answers
    strata = pd.get_dummies(answers["relation"] + answers["refusal_prompt"].astype(str))
    design = np.column_stack([answers["grade"] == "incorrect", strata]).astype(float)
    assert within["gap"] == pytest.approx(np.linalg.lstsq(design, answers["idk_rate"])[0][0])


def test_rates_by_group_and_by_prompt(lens, scripted):
    scripted(lambda question: prompt_number(question, 8) < 2 or question.popularity < 30)
    found = al.analyses.refusals(lens, supplied(lens, world(400)))
    rates = found.refusals.set_index(["by", "measure"]).sort_index()
    assert set(found.answers["idk_rate"]) == {0, 100}
    by_prompt = rates.loc["refusal_prompt", "idk_rate"].set_index("group")["value"]
    expected = found.answers.groupby("refusal_prompt")["idk_rate"].mean()
    np.testing.assert_allclose(by_prompt[[str(number) for number in expected.index]], expected)
    assert f"by prompt, over 8 prompts: from {expected.min():.0f}% to 100%" in found.summary()
    by_popularity = rates.loc["popularity", "idk_rate"].sort_values("median")
    assert (by_popularity["n"].tolist(), by_popularity["value"].iloc[0]) == ([80] * 5, 100)
    accuracy = rates.loc["relation", "accuracy"].set_index("group")
    right = (found.answers["grade"] == "correct").groupby(found.answers["relation"]).mean()
    np.testing.assert_allclose(accuracy["value"][right.index], 100 * right)
    assert ((accuracy["low"] < accuracy["value"]) & (accuracy["value"] < accuracy["high"])).all()

    figure = al.figures.refusals(found)
    assert len(figure.axes) == 4
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), by_popularity["value"])
    assert len(al.figures.refusals(found, by="relation", width="single").axes) == 1


def test_any_column_of_a_file_makes_groups(lens, scripted, tmp_path):
    scripted(lambda question: int(question.id) % 2)
    rows = [(row, f"What is {row}?", "x", "x", ["Art", " art", "Law"][row % 3], 1900 + row) for row in range(90)]
    columns = ["id", "question", "answer", "prediction", "Subject Area", "year"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "quiz.csv", index=False)
    questions = al.load_questions(tmp_path / "quiz.csv", limit=85)
    found = al.analyses.refusals(lens, questions, by=["subject_area", "year", lambda question: question.id > "5"])
    groups = found.refusals.groupby("by")["group"].unique().map(list)
    assert (groups["subject_area"], len(groups["year"]), groups["group"]) == (["Art", "Law"], 2, ["False", "True"])
    assert (found.answers["year"] == 1900 + found.answers["id"].astype(int)).all()

    answers = lens.answer(questions)
    halves = al.analyses.refusals(lens, answers, by={"half": [int(answer.id) % 2 for answer in answers]})
    assert halves.refusals.query("by == 'half' and measure == 'idk_rate'")["value"].tolist() == [0, 100]
    by_id = pd.Series({answer.id: int(answer.id) % 2 for answer in reversed(answers)}, name="half").sort_values()
    assert al.analyses.refusals(lens, answers, by=by_id).refusals.equals(halves.refusals)
    for by, message in (("topic", "have no topic. Choose from .*year"), ({"half": [1]}, "1 values for 85")):
        with pytest.raises(al.AnchorLensError, match=message):
            al.analyses.refusals(lens, questions, by=by)


def test_a_small_group_is_a_gap_and_the_figure_says_so(lens, scripted):
    scripted(lambda question: 0)
    questions = [replace(question, relation="rare" if row < 5 else "usual") for row, question in enumerate(world(60))]
    with pytest.warns(al.AnchorLensWarning, match="to 0% of questions, which tells little"):
        found = al.analyses.refusals(lens, supplied(lens, questions), by="relation")
    rates = found.refusals.query("by == 'relation' and measure == 'idk_rate'")
    assert (rates["value"].isna().tolist(), rates["n"].tolist()) == ([True, False], [5, 55])
    assert "not shown: 1 with under 20 questions" in al.figures.refusals(found).axes[0].get_title()


def test_a_skewed_or_constant_column_and_missing_values_make_groups():
    skewed = pd.Series([0] * 850 + list(range(1, 151)))
    assert [name for name, _, _ in refusal_rates.groups_of(skewed)] == ["0 to 0", "1 to 150"]
    values = pd.Series([1.0, np.nan, 1.0])
    assert [(name, rows.tolist()) for name, rows, _ in refusal_rates.groups_of(values)] == [
        ("1", [0, 2]),
        ("(no value)", [1]),
    ]


def test_the_preset_equals_the_function_and_reads_no_activations(zoo, lens, command, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.core.measuring._activations", None)
    questions = tiny.answered_questions(24)
    pool = [SHORT, replace(SHORT, template="Say: {question}\nA:")]
    run = al.run(zoo.folder("llama"), questions, preset="refusals", refusal_prompt=pool, out=tmp_path)
    found = al.analyses.refusals(lens, questions, refusal_prompt=pool)
    pd.testing.assert_frame_equal(run.refusals.drop(columns="model"), found.refusals.drop(columns="model"), rtol=1e-3)
    assert "Accuracy: 50.0%" in run.summary()
    assert (tmp_path / "figures/refusals.png").exists()
    assert "I-don&#39;t-know rate: " in (tmp_path / "report.html").read_text()
    assert command("report", tmp_path).code == 0

    with pytest.raises(al.AnchorLensError, match="accuracy and refusals alone"):
        run.pathways()
    with pytest.raises(al.AnchorLensError, match="holds a run with no probes"):
        al.run(zoo.folder("llama"), questions, refusal_prompt=pool, out=tmp_path)
    with pytest.raises(al.AnchorLensError, match=r"fits no probe, so .*experiments.* does not apply"):
        al.run(zoo.folder("llama"), questions, preset="refusals", experiments="all")
    found.save(tmp_path / "saved")
    pd.testing.assert_frame_equal(al.load_run(tmp_path / "saved").refusals.iloc[:, 1:], found.refusals.iloc[:, 1:])


def test_a_run_that_cannot_fit_a_probe_reports_refusals(zoo, scripted, tmp_path, no_figures):
    scripted(lambda question: 1)
    replies = ("Narnia", REFUSAL)
    questions = [replace(q, prediction=replies[row % 2]) for row, q in enumerate(tiny.answered_questions(24))]
    with pytest.raises(al.AnchorLensError, match="0 correct") as raised:
        al.run(zoo.folder("llama"), questions, layers=1, out=tmp_path)
    assert "I-don't-know rate: 100% [" in raised.value.run.summary()
    assert raised.value.run.answers["idk_rate"].tolist() == [100] * 24
