"""Logs of real trainings: rounded, resumed, damaged, unfinished, oddly named or very large."""

import gzip
import json
import math
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.figures.training import smoothed
from anchor_lens.retention import read_log
from anchor_lens.retention.logs import step_order

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.errors.AnchorLensWarning")
MIXED = [1, 0, 1, 1]
EQUAL = [1, 1, 1, 1]


def values(result, table="steps"):
    return {
        row["step"]: None if pd.isna(row["value"]) else row["value"] for _, row in getattr(result, table).iterrows()
    }


def rollouts(step, **scores):
    return [{"step": step, "input": prompt, "score": score} for prompt, own in scores.items() for score in own]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def completions(step, **rewards):
    """The advantages are computed as TRL computes them, in float32."""
    rows = []
    for prompt, given in rewards.items():
        own = np.array(given, dtype=np.float32)
        advantages = (own - own.mean()) / (own.std(ddof=1) + np.float32(1e-4))
        rows += [
            (step, prompt, float(reward), float(advantage)) for reward, advantage in zip(own, advantages, strict=True)
        ]
    return pd.DataFrame(rows, columns=["step", "prompt", "reward", "advantage"])


@pytest.mark.parametrize(
    ("rewards", "is_mixed"),
    [
        ([0.1 + 0.2, 0.3], False),
        ([1, 0.99999994], False),
        ([0.1 + 0.2 - 0.3, 0], False),
        ([1000, 1000.00006], False),
        ([1, 0.9999], True),
        ([0, 1e-5], True),
    ],
)
def test_rewards_that_differ_by_rounding_are_equal(rewards, is_mixed):
    groups = {"a": [*rewards, *rewards], "b": MIXED}
    expected = {1: 1.0 if is_mixed else 0.5}
    assert values(read_log(rollouts(1, **groups), "groups")) == expected
    assert values(read_log(completions(1, **groups), "groups")) == expected


@pytest.mark.parametrize("bad", [math.nan, math.inf, None, "nan", ""])
def test_a_reward_that_is_no_number_costs_its_step(bad):
    rows = [*rollouts(1, a=MIXED, b=EQUAL), *rollouts(2, a=[1, bad, 1, 1], b=MIXED), *rollouts(3, a=EQUAL, b=EQUAL)]
    table = pd.concat([completions(1, a=MIXED, b=EQUAL), completions(2, c=[math.nan] * 4), completions(3, d=EQUAL)])
    for log in (rows, table):
        result = read_log(log, "groups")
        assert values(result) == {1: 0.5, 2: None, 3: 0}
        assert "gap at step 2: a reward is NaN" in result.summary()


@pytest.mark.parametrize(
    ("twice", "value"),
    [
        (EQUAL * 2, 0),
        (EQUAL + MIXED, 1 / 3),
        ([0, 1, 2, 0, 1, 2, 0, 1], 2 / 3),
        (MIXED * 2, None),
        ([1, 1, 0] * 2, None),
    ],
)
def test_a_prompt_that_was_drawn_twice_counts_where_its_rewards_settle_it(twice, value):
    result = read_log([*rollouts(1, a=twice, b=EQUAL), *rollouts(2, a=MIXED, b=EQUAL, c=EQUAL)], "groups")
    assert values(result) == {1: value, 2: 1 / 3}
    assert ("gap at step 1: the groups of rollouts cannot be told apart" in result.summary()) == (value is None)


def test_another_number_of_rollouts_or_of_prompts_is_no_fault():
    rows = [*rollouts(1, a=MIXED, b=EQUAL, c=EQUAL), *rollouts(2, a=MIXED + EQUAL, b=EQUAL + MIXED)]
    result = read_log(rows, "groups")
    assert values(result) == {1: 1 / 3, 2: 1}
    assert "fewer groups than the usual 3 at step 2" in result.summary()


@pytest.mark.parametrize(("n_whole_lines", "last"), [(5, None), (8, 0.5)])
@pytest.mark.parametrize("metric", ["knowledge", "replay"])
def test_one_file_of_many_steps_that_breaks_off(metric, n_whole_lines, last, tmp_path):
    rows = [{"step": step, "id": n, "correct": n < 4 - 2 * step} for step in (0, 1, 2) for n in range(4)]
    text = lines(row | {"kept": row["correct"]} for row in rows[: n_whole_lines + 1])
    (tmp_path / "log.jsonl").write_text(text[:-9])
    assert values(read_log(tmp_path / "log.jsonl", metric)) == {0: 1, 1: last}


def test_a_step_of_trl_with_broken_groups_costs_only_itself():
    table = pd.concat([completions(1, a=MIXED, b=EQUAL), completions(2, c=MIXED, d=[1, 0]), completions(3, e=MIXED)])
    assert values(read_log(table, "groups")) == {1: 0.5, 2: None, 3: 1}


@pytest.mark.parametrize("cut", ["in a line", "in a group", "empty", "gzip", "earlier"])
def test_a_file_that_is_still_being_written_costs_its_step(cut, tmp_path):
    for step in (1, 2, 3):
        (tmp_path / f"{step}.jsonl").write_text(lines(rollouts(step, a=MIXED, b=EQUAL)))
    step = 2 if cut == "earlier" else 3
    text = (tmp_path / f"{step}.jsonl").read_text()
    whole_lines = text.splitlines(keepends=True)
    kept = {"in a group": "".join(whole_lines[:6]), "empty": ""}
    content = gzip.compress(text.encode())[:-9] if cut == "gzip" else kept.get(cut, text[:-9]).encode()
    (tmp_path / f"{step}.jsonl").write_bytes(content)
    result = read_log(tmp_path, "groups")
    assert values(result) == {1: 0.5, 2: 0.5, 3: 0.5} | {step: None}
    assert f"gap at step {step}" in result.summary()


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        ([1, 2, 3, 2, 3, 4], {1: 0, 2: 3, 3: 4, 4: 5}),
        ([1, 2, 3, 4, 2, 3], {1: 0, 2: 4, 3: 5, 4: 3}),
        ([1, 2, 1, 2], {1: 2, 2: 4}),  # two workers
        ([1, 2, 3, 2, 3, 2, 3], {1: 0, 2: 9, 3: 12}),
        ([1, 2, 4, 3, 5], {1: 0, 2: 1, 3: 3, 4: 2, 5: 4}),  # one late row
        ([3, 2, 1], {1: 2, 2: 1, 3: 0}),
    ],
)
def test_only_steps_that_go_back_once_are_a_resumed_training(steps, kept):
    rows = [{"step": step, "kept": row, "candidates": 10} for row, step in enumerate(steps)]
    assert read_log(rows, "replay").steps.set_index("step")["kept"].to_dict() == kept


def test_a_resumed_training_replaces_verdicts_rollouts_and_scalars_of_its_own_run_alone():
    history = [(0, True), (1, True), (2, False), (1, False), (2, True)]
    rows = [{"run": "a", "step": step, "id": "q", "correct": right, "loss": right + 1} for step, right in history]
    rows.insert(1, {"run": "b", "step": 1, "id": "q", "correct": True, "loss": 7})
    result = read_log(rows, "knowledge", scalars="loss")
    assert result.steps["value"].tolist() == [1, 0, 1, 1]
    assert result.scalars["value"].tolist() == [2, 1, 2, 7]
    assert result.notes[result.notes["note"].str.startswith("The steps go back")]["run"].tolist() == ["a"]

    dumps = [rollouts(step, a=MIXED if right else EQUAL) for step, right in history]
    assert values(read_log([row for rows in dumps for row in rows], "groups")) == {0: 1, 1: 0, 2: 1}


@pytest.mark.parametrize(
    "uid",
    [
        "quiz_0_{q}",
        "quiz_{q}_1",
        "quiz_{q}_{r}",
        "quiz_{r}_{q}",
        "q{q}_0_{r}",
        "row{q}{r}",
        "{uuid}_{r}_0",
        "q{q}_{r}_0",
    ],
)
def test_a_users_own_ids_are_not_taken_apart(uid):
    rows = [
        {"step": 1, "uid": uid.format(q=q, r=r, uuid=UUID(int=q)), "input": f"question {q}", "score": score}
        for q, scores in enumerate((MIXED, EQUAL, [0] * 4))
        for r, score in enumerate(scores)
    ]
    assert read_log(rows, "groups").steps[["kept", "candidates"]].to_numpy().tolist() == [[1, 3]]


def test_the_counter_of_weights_and_biases_is_never_called_a_training_step(tmp_path):
    export = pd.DataFrame({"_step": [0, 1], "train/frac_reward_zero_std": [0.25, 0.5], "train/loss": [2, 1]})
    counted = read_log(export, "groups", name="export", scalars="loss")
    al.retention.save(counted, tmp_path)
    stored = al.retention.load(tmp_path)
    assert "Logging call 1: 0.5" in stored.summary()
    assert "Training step" not in (tmp_path / "report.html").read_text()
    trained = read_log(rollouts(5, a=MIXED), "groups")
    labels = [ax.get_xlabel() for ax in al.figures.retention([stored, trained]).axes]
    assert labels == ["Logging call (W&B's Step)", "Training step", "Logging call (W&B's Step)"]


def test_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(step_order, "MAX_STEPS", 200)
    (wide := tmp_path / "wide.csv").write_text(",".join(["step", *map(str, range(10_000))]) + "\n1\n")
    for log, message in (
        ([{"run": str(number), "step": 1, "kept": 1} for number in range(101)], "row 101, .* limit of 100 runs"),
        ([{"step": number, "kept": 1} for number in range(201)], "limit of 200 steps"),
        ([{"step": 1e300, "kept": 1}], "must be below"),
        (wide, "limit of 10,000 columns"),
    ):
        with pytest.raises(al.AnchorLensError, match=message):
            read_log(log, "replay")


def test_the_examples_say_what_was_forgotten_when_and_what_is_said_now(tmp_path):
    history = {"kept": "1111", "lost": "1100", "twice": "1010", "back": "1001", "new": "0011"}
    rows = [
        {
            "step": 10 * step,
            "id": id_,
            "correct": mark,
            "question": f"<{id_}>?",
            "text": f"at {step}",
            "abstained": step,
        }
        for id_, marks in history.items()
        for step, mark in enumerate(marks)
    ]
    result = read_log([row | {"abstained": row["abstained"] == 3} for row in rows], "knowledge")
    examples = result.examples.set_index("id")
    assert examples["forgotten_at"].dropna().to_dict() == {"lost": 20, "twice": 30}
    assert examples["correct_now"].tolist() == [True, False, False, True, True]
    assert 'at step 20, <lost>? (now "at 3")' in result.summary()
    assert result.steps["idk_rate"].tolist() == [0, 0, 0, 100]
    al.retention.save(result, tmp_path)
    assert "<td>20</td><td>&lt;lost&gt;?</td>" in (tmp_path / "report.html").read_text()

    (ax,) = al.figures.retention(result, panels="refusals").axes
    assert (ax.get_ylabel(), ax.get_ylim()) == ("I-don't-know rate (%)", (-2, 102))
    with pytest.raises(al.AnchorLensError, match="the panels knowledge, refusals"):
        al.figures.retention(result, panels="probes")


def test_smoothing_keeps_the_ends_a_trend_and_the_reference():
    drop = np.array([1.0, *[0.8] * 99])
    assert smoothed(drop, 0.05)[[0, -1]].tolist() == [1, 0.8]
    assert 0.8 < smoothed(drop, 0.05)[1] < 0.9
    trend = np.array([np.nan, *np.linspace(1, 0, 50), np.nan])
    np.testing.assert_allclose(smoothed(trend, 0.2), trend, atol=1e-12)

    across_a_gap = np.array([1.0] * 40 + [np.nan] * 20 + [0.0] * 40)
    np.testing.assert_allclose(smoothed(across_a_gap, 0.05), across_a_gap)

    rows = [{"step": step, "id": "q", "correct": step == 20} for step in range(41)]
    figure = al.figures.retention(read_log(rows, "knowledge", reference=20), smoothing=0.1)
    assert figure.axes[0].lines[1].get_ydata()[20] == 1
