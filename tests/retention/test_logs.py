"""Each metric against values worked out by hand, from every kind of log."""

import gzip
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import anchor_lens as al
from anchor_lens.figures.training import smoothed
from anchor_lens.retention import read_log
from anchor_lens.retention.logs.trainer_folder import step_in

LESSONS = [{"step": s, "kept": k} for s, k in [(10, 1), (2, 1), (2, 0), (10, 1), (2, 0), (10, 0), (10, 1)]]


def jsonl(path, rows, tail=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows) + tail)
    return path


def values(result, column="value"):
    return {step: None if pd.isna(v) else v for step, v in zip(result.steps["step"], result.steps[column], strict=True)}


def rollouts(step, scores):
    """As verl's older trainer dumps them: no group id, and the groups' rows mingled."""
    by_turn = [(turn, prompt, score) for prompt, own in scores.items() for turn, score in enumerate(own)]
    return [{"input": p, "output": "", "gts": "", "score": s, "step": step} for _, p, s in sorted(by_turn)]


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "a.tsv": lambda frame, path: frame.rename(columns=str.title).to_csv(path, sep="\t"),
    "titled.csv": lambda frame, path: path.write_text("My run\n\n" + frame.astype({"kept": bool}).to_csv(index=False)),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "a.csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv(index=False).encode())),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_replay_from_lessons(name, tmp_path):
    WRITERS[name](pd.DataFrame(LESSONS), tmp_path / name)
    result = read_log(tmp_path / name, "replay")
    assert values(result) == {2: 1 / 3, 10: 3 / 4}
    assert list(result.steps.iloc[1][["low", "high"]]) == pytest.approx(binomtest(3, 4).proportion_ci(method="wilson"))


def test_replay_from_counts_has_a_gap_where_there_are_no_candidates():
    counts = pd.DataFrame({"step": [1, 2, 3], "kept": [3, 0, 0], "candidates": [10, 0, 5], "no_lesson": [2, 0, 1]})
    result = read_log(counts, "replay")
    assert values(result) == {1: 0.3, 2: None, 3: 0.0}
    assert values(result, "no_lesson") == {1: 0.2, 2: None, 3: 0.2}
    line = al.figures.retention(result, smoothing=0.5).axes[0].lines[1]
    assert np.isnan(line.get_ydata()).tolist() == [False, True, False]


def test_smoothing_is_centred_and_ignores_gaps():
    assert smoothed(np.array([0.5, np.nan, 0.5, 0.5]), 0.5)[[0, 2, 3]] == pytest.approx(0.5)
    assert smoothed(np.arange(101.0), 0.05)[50] == pytest.approx(50)
    neighbour_weight = np.exp(-0.5 / 0.9**2)  # a Gaussian whose width is 0.3 of the three steps
    assert smoothed(np.array([0.0, 1, 0]), 0.3)[1] == pytest.approx(1 / (1 + 2 * neighbour_weight))


def test_a_run_column_makes_several_runs():
    result = read_log(
        [{**row, "run": name} for name in ("4B", "8B") for row in LESSONS[: len(name) + int(name[0])]], "replay"
    )
    assert result.steps.groupby("run")["candidates"].sum().to_dict() == {"4B": 6, "8B": 7}


def test_knowledge_from_records():
    history = {"a": "1101", "b": "1010", "007": "0110", "7": "0001", "NA": "1 11"}
    rows = [
        {"step": step, "id": id_, "correct": mark}
        for id_, marks in history.items()
        for step, mark in zip((0, 5, 512, 1000), marks, strict=True)
        if mark != " "
    ]
    with pytest.warns(al.AnchorLensWarning, match="1 steps lack"):
        result = read_log(rows[::-1], "knowledge")
    assert values(result) == {0: 1, 5: 1 / 2, 512: 2 / 3, 1000: 2 / 3}
    assert values(result, "learned") == {0: 0, 5: 1 / 2, 512: 1 / 2, 1000: 1 / 2}
    assert values(result, "n_forgotten") == {0: 0, 5: 1, 512: 1, 1000: 2}
    events = result.examples.set_index("id")["forgetting_events"].to_dict()
    assert events == {"a": 1, "b": 2, "007": 1, "7": 0, "NA": 0}
    with pytest.warns(al.AnchorLensWarning):
        assert values(read_log(rows, "knowledge", reference=512))[1000] == 1 / 3


def test_groups_from_verl(tmp_path):
    jsonl(tmp_path / "2.jsonl", rollouts(2, {"p": [1, -1], "q": [-1, -1], "r": [1, 1], "s": [-1, 1]}))
    jsonl(tmp_path / "10.jsonl", rollouts(10, {"p": [1, 1], "q": [-1, -1], "r": [1, -1]}))
    jsonl(tmp_path / "5.jsonl", [])
    assert list(values(read_log(tmp_path, "groups")).items()) == [(2, 1 / 2), (5, None), (10, 1 / 3)]


def test_verl_uids_keep_equal_prompts_apart_and_count_a_rollout_once():
    scores = {"a_b_0_0": 0, "a_b_0_1": 1, "a_b_1_0": 1, "c_0_0": 0, "c_1_0": 0, "d_0_0": 1, "d_1_0": 0}
    rows = [{"step": 1, "uid": uid, "input": "same", "score": score} for uid, score in scores.items()]
    assert values(read_log(rows, "groups")) == {1: 1 / 3}


def test_steps_may_be_interleaved():
    first, second = rollouts(1, {"p": [1, 0], "q": [0, 0]}), rollouts(2, {"p": [1, 1], "q": [0, 0]})
    assert values(read_log([row for pair in zip(first, second, strict=True) for row in pair], "groups")) == {
        1: 0.5,
        2: 0,
    }


def test_trl_groups_with_the_same_prompt_stay_apart():
    frame = pd.DataFrame({"step": 1, "prompt": list("ppppqq"), "advantage": [0, 0, 1, -1, 0, 0]})
    assert values(read_log(frame, "groups")) == {1: 1 / 3}


def test_a_filtered_dump_is_explained():
    with pytest.warns(al.AnchorLensWarning, match="after group filtering"):
        assert "filtering" in read_log(rollouts(1, {"p": [1, 0], "q": [0, 1]}), "groups").summary()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.jsonl", '{"step": 1, "kept": 1, "candidates": 2}\n{"step": 2, "ke'),
        ("log.csv", "step,kept,candidates\n1,1,2\n2,7"),
        ("log.csv", "step,kept,candidates\n1,1,2\n2,7,1"),
    ],
)
def test_a_half_written_line_is_skipped(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.warns(al.AnchorLensWarning, match="half-written"):
        assert values(read_log(tmp_path / name, "replay")) == {1: 0.5}


@pytest.mark.parametrize(
    ("text", "metric", "message"),
    [
        ('{"step": 1, "kept": 1}\n{"ste\n{"step": 2, "kept": 1}\n', "replay", "line 2 of log"),
        ('{"step": 1, "input": "p", "score": 1}\n', "replay", "holds no retries"),
        ('{"step": 1, "input": "p", "score": 1}\n', "groups", "single rollout"),
        ('{"step": 1, "input": "p", "score": "high"}\n', "groups", "must be a number"),
        ('{"step": 1, "data": {"loss": 1}}\n', "groups", "no rewards of rollouts"),
        ("step,kept\n1,7\n", "replay", "column called candidates"),
        ("step,kept,candidates\n1,7,3\n", "replay", "there are 3 candidates"),
        ("step;kept\n1.000;1\n", "replay", "without a separator"),
        ("step,id,correct\n1,a,1\n1,a,0\n", "knowledge", "line 3 .* both right and wrong"),
        ("step,kept\n", "replay", "has no rows"),
        ("a,b\n1,2\n", "replay", "no column called step"),
    ],
)
def test_what_cannot_be_read_is_explained(text, metric, message, tmp_path):
    (tmp_path / "log").write_text(text)
    with pytest.raises(al.AnchorLensError, match=message):
        read_log(tmp_path / "log", metric)


@pytest.mark.parametrize(
    "text",
    [
        '{"step": 1, "data": {"actor/entropy": 0.5}}\n{"step": 2, "data": {"actor/entropy": 0.25}}\n',
        "go\n\x1b[36m(pid=1)\x1b[0m step:1 - a:-1 - actor/entropy:0.5\nstep:2 - actor/entropy:np.float64(0.25)\n",
    ],
)
def test_verl_scalars(text, tmp_path):
    (log := tmp_path / "metrics.log").write_text(text)
    result = read_log(LESSONS, "replay", scalars="actor/entropy", scalar_log=log)
    assert result.scalars["value"].tolist() == [0.5, 0.25]
    assert al.figures.retention(result).axes[1].get_ylabel() == "actor/entropy"
    with pytest.raises(al.AnchorLensError, match="nearest are actor/entropy"):
        read_log(LESSONS, "replay", scalars="entropy", scalar_log=log)


def test_a_log_is_not_held_in_memory(tmp_path):
    rows = (row for step in range(60) for row in rollouts(step, {c * 50_000: [1, c < "b"] for c in "ab"}))
    path = jsonl(tmp_path / "dump.jsonl", rows)
    tracemalloc.start()
    read_log(path, "groups")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3


def test_steps_in_names():
    names = [
        "step512",
        "checkpoint-1000",
        "2.jsonl",
        "completions_00007.parquet",
        "stage2-step30-tokens4B",
        "Llama-3-8B",
    ]
    assert list(map(step_in, names)) == [512, 1000, 2, 7, 30, None]
    names = ["step2k", "step-50K-105b", "step1_000", "step1.5M", "arbiter-7b", "step1.5", "global_step_10"]
    assert list(map(step_in, names)) == [2000, 50_000, 1000, 1_500_000, None, None, 10]


def test_a_mixed_log_with_two_models():
    rows = [
        {"model": "4B", "step": 1, "kept": 0},
        {"model": "4B", "step": 1, "loss": 2},
        {"model": 0, "step": 1, "kept": 1},
    ]
    assert read_log(rows, "replay").steps.set_index("run")["value"].to_dict() == {"4B": 0, "0": 1}
    assert read_log(rollouts(1, {"p": [1, 0], "q": [1, 1]}), "groups", scalars="score").scalars["value"][0] == 0.75


def test_a_last_number_that_may_be_cut_is_pointed_out(tmp_path):
    (tmp_path / "log.csv").write_text("step,kept,candidates\n1,2,30\n2,2,3")
    with pytest.warns(al.AnchorLensWarning, match="may be half-written"):
        assert values(read_log(tmp_path / "log.csv", "replay"))[2] == 2 / 3


def test_the_command_draws_several_runs(command, tmp_path):
    paths = [jsonl(tmp_path / name / "log.jsonl", LESSONS) for name in ("small", "large")]
    out = tmp_path / "out"
    assert command("retention", *paths, "--metric", "replay", "--name", "=a", "--name", "$b$", "--out", out).code == 0
    table = pd.read_csv(out / "figures/retention.csv")
    assert table[["run", "step"]].to_numpy().tolist() == [["'=a", 2], ["'=a", 10], ["$b$", 2], ["$b$", 10]]
    assert table["value"].tolist() == pytest.approx([1 / 3, 3 / 4] * 2)
    loaded = al.retention.load(out)
    assert len({line.get_linestyle() for line in al.figures.retention(loaded).axes[0].lines[1:4:2]}) == 2

    assert command("retention", *paths, "--metric", "replay", "--out", out).code == 0
    assert al.retention.load(out).steps["run"].nunique() == 2
    assert "holds replay retention" in command("retention", *paths, "--metric", "groups", "--out", out).err
    assert "only logs" in command("retention", paths[0], "--metric", "replay", "--data", "nq", "--out", out).err
    assert "not empty" in command("retention", paths[0], "--metric", "replay", "--out", tmp_path).err


def test_a_pathway_drawn_alone_keeps_its_colour_and_its_name():
    steps = pd.DataFrame({"run": "r", "step": [0, 1], "value": 1.0, "a_anchored": [1.0, 0.5]})

    def panel(table):
        ax = al.figures.retention(al.retention.Retention(metric="knowledge", steps=table)).axes[1]
        (colour,) = {line.get_color() for line in ax.lines if list(line.get_ydata()) == [1.0, 0.5]}
        return colour, [text.get_text() for text in ax.get_legend().get_texts()]

    colour, _ = panel(steps.assign(q_anchored=0.9))
    assert panel(steps) == (colour, ["A-Anchored"])
    (_, ax) = al.figures.retention(al.retention.Retention(metric="knowledge", steps=steps)).axes
    assert ax.get_title().endswith("No line for Q-Anchored: too few examples")


def test_a_line_that_one_run_lacks_is_named_with_that_run():
    both = pd.DataFrame({"run": "both", "step": [0, 1], "value": 1.0, "q_anchored": 0.9, "a_anchored": 0.5})
    one = both.assign(run="one", a_anchored=None)
    steps = pd.concat([both, one, one.assign(run="neither", q_anchored=None)], ignore_index=True)
    (_, ax) = al.figures.retention(al.retention.Retention(metric="knowledge", steps=steps)).axes
    assert "No line for A-Anchored of one, or for neither: too few examples" in " ".join(ax.get_title().split())
