"""Logs that could pass for something else: each gives the trainer's own numbers, a named gap or a message."""

import json

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.retention import read_log
from anchor_lens.retention.logs.trainer_folder import step_in

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.errors.AnchorLensWarning")
ZERO = "frac_reward_zero_std"


def values(result, run=None, table="steps"):
    rows = getattr(result, table).to_dict("records")
    return {row["step"]: None if pd.isna(row["value"]) else row["value"] for row in rows if run in (None, row["run"])}


@pytest.fixture
def read(tmp_path):
    def read(text, metric="replay", **options):
        (tmp_path / "log.csv").write_text(text)
        return read_log(tmp_path / "log.csv", metric, **options)

    return read


def trl_output(folder, steps, evaluated, *, logged=None, state=".", reach=99, eval_size=4, share=0.5, mingled=False):
    """In training one of two groups of 4 has unequal rewards. In evaluation none has."""
    (folder / "completions").mkdir()
    history = []
    for step in steps:
        rows = [(f"{step} a", a) for a in (1, 1, -1, -1)] + [(f"{step} b", 0)] * 4
        if step and step in (logged or steps):
            history.append({"step": step, "loss": 0, "reward": 0.5, ZERO: share})
        if step in evaluated:
            rows = (rows + [(prompt, 0) for prompt in "wxyz"[: 1 if mingled else 4] for _ in range(eval_size)])[-8:]
            history.append({"step": step, "eval_loss": 0, f"eval_{ZERO}": 1})
        frame = pd.DataFrame(rows, columns=["prompt", "advantage"]).assign(step=step, exact=step not in evaluated)
        frame.to_parquet(folder / f"completions/completions_{step:05d}.parquet")
    if state:
        (folder / state).mkdir(exist_ok=True)
        content = {"eval_steps": 2, "log_history": [entry for entry in history if entry["step"] <= reach]}
        (folder / state / "trainer_state.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("state", [".", "checkpoint-4"])
@pytest.mark.parametrize("form", [{}, {"eval_size": 2}, {"eval_size": 1}, {"eval_size": 3, "mingled": True}])
def test_the_state_stands_in_for_files_that_evaluation_overwrote(state, form, tmp_path, monkeypatch):
    trl_output(tmp_path, range(5), {0, 2, 4}, state=state, **form)
    monkeypatch.chdir(tmp_path / "completions")
    for source in (tmp_path, tmp_path / "completions", "."):
        result = read_log(source, "groups")
        assert values(result) == {0: None, 1: 0.5, 2: 0.5, 3: 0.5, 4: 0.5}
        assert "overwrote the rows of steps 2, 4" in result.summary()
    assert values(read_log("completions_00002.parquet", "groups")) == {2: 0.5}


@pytest.mark.parametrize(
    ("steps", "evaluated", "form", "gaps"),
    [
        ([2, 3, 4, 6], {3, 6}, {"logged": [2, 4, 6]}, {3, 6}),  # the logged share is a mean
        ([1, 2, 3], {2}, {"share": 0}, {2}),  # rewards scaled over the batch
        ([1, 2, 3, 4, 5], {2, 4, 5}, {"state": "checkpoint-2", "reach": 2}, {4, 5}),
        ([1, 2, 3], {2}, {"state": "checkpoint-1", "reach": 1}, {2}),
        ([1, 2, 3, 4], {2, 4}, {"state": None}, {2, 4}),
        ([1, 2, 3, 4], {2, 4}, {"state": None, "mingled": True}, {2, 4}),
        ([0, 1, 2, 3], {0, 3}, {"state": None}, {0, 3}),
        ([1, 2, 3], {3}, {"state": None, "eval_size": 2}, {3}),
    ],
)
def test_an_overwritten_step_that_the_state_cannot_give_is_a_named_gap(steps, evaluated, form, gaps, tmp_path):
    result = read_log(trl_output(tmp_path, steps, evaluated, **form), "groups")
    assert values(result) == {step: None if step in gaps else 0.5 for step in steps}
    assert f"{', '.join(map(str, sorted(gaps)))} appear to be an evaluation's" in result.summary()


def test_files_without_a_state_say_so_and_their_scalars_skip_evaluation(tmp_path):
    result = read_log(trl_output(tmp_path, [1, 2, 3, 4], {2, 4}, state=None), "groups", scalars="exact")
    assert "No readable trainer_state.json reaches steps 1, 3" in result.summary()
    assert values(result, table="scalars") == {1: 1, 2: None, 3: 1, 4: None}


def test_a_table_of_the_history_keeps_the_training_rows():
    history = [{"step": 1, ZERO: 0.25}, {"step": 1, "eval_loss": 1}, {"step": 2, ZERO: 0.25}, {"step": 2, ZERO: 0.5}]
    result = read_log(pd.DataFrame(history).set_index("step"), "groups")
    assert values(result) == {1: 0.75, 2: 0.5}
    assert "Several values were logged for step 2" in result.summary()


def test_verl_padding_is_left_out(tmp_path):
    rows = [("aa_0_0", "q", 1), ("aa_1_0", "q", 0), ("paddle_0_0", "r", 1), ("paddle_1_0", "r", 1)]
    rows += [("pad01_0_0", "", 0), (f"pad{'0f' * 16}_0_0", "<eos>", 0)]
    frame = pd.DataFrame(rows, columns=["uid", "input", "score"]).assign(step=3)
    frame.to_json(tmp_path / "3.jsonl", orient="records", lines=True)
    for source in (tmp_path, tmp_path / "3.jsonl", frame):
        result = read_log(source, "groups", scalars="score")
        assert (values(result), values(result, table="scalars")) == ({3: 0.5}, {3: 0.75})
        assert result.summary().count("padding rows were left out: 2") == 1


@pytest.mark.parametrize("typed", ["1,234", "1.234", "1 234", "1\u202f234", "1'234", "12,345,678", "1.000", "2,000"])
def test_whole_numbers_may_set_off_thousands(typed, read):
    number = int("".join(filter(str.isdigit, typed)))
    result = read(f'Step,Kept,Candidates\n500,1,4\n"{typed}",0,"{typed}"\n')
    assert result.steps[["step", "candidates"]].to_numpy().tolist() == [[500, 4], [number, number]]


def test_whole_numbers_may_have_three_decimals(read):
    assert values(read("step,kept,candidates,loss\n1.000,1.000,4.000,0.250\n")) == {1: 0.25}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('step,kept,loss\n1,1,"1,234"\n2,1,980.5\n', 1234),
        ('step,kept,loss\n1,1,"1,234"\n2,1,"0,5"\n', 1.234),
        ('step,kept,loss,rate\n1,1,"1,234",0.1\n', 1234),
        ('step,kept,loss\n1,1,"1,234.5"\n', 1234.5),
        ("step;kept;loss\n1;1;1,234\n", 1.234),
        ("step;kept;loss\n1;1;1.234\n2;1;0,5\n", 1234),
        ("step,kept,loss\n1,1,1.234\n2,1,3\n", 1.234),
        ("step,kept,loss\n1,1,2.125E+00\n", 2.125),
        ("step;kept;loss\n1;1;2,125E+00\n", 2.125),
        ("run,step,kept,loss\n,1,1,7\na,2,1,3\n", 7),
        ("step,kept,loss\n1,1,nan\n2,1,3\n", None),
    ],
)
def test_the_file_settles_a_real_number(text, value, read):
    assert values(read(text, scalars="loss"), table="scalars")[1] == value


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('step,kept,loss\n1,1,"1,234"\n', {"scalars": "loss"}, "line 2 .* '1,234', .* as 1234, or as 1.2340"),
        ('step,input,score\n1,"0,5","1,234"\n', {"metric": "groups"}, "score is '1,234', which may be"),
        ("run,step,kept\nA,1,1\na,1,0\n", {}, "'A' and 'a' differ only in letter case"),
        ("step,kept,Kept,candidates\n1,1,2,4\n", {}, "1 and, in a second column, 2"),
        (f"step,{ZERO}\n1,25\n", {"metric": "groups"}, "must be from 0 to 1"),
        ("step,kept,loss\n1,1,info\n", {"scalars": "loss"}, "must be a number"),
        ("step,kept\n1,1\n", {"scalars": "loss", "scalar_log": "x" * 300}, "cannot be read: File name too long"),
    ],
)
def test_doubt_gets_a_message(text, options, message, read):
    with pytest.raises(al.AnchorLensError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"group_size": 4}, "applies to groups"), ({"scalar_log": "other.csv"}, "no scalar to read")],
)
def test_an_option_with_no_effect_gets_a_warning(options, message, read):
    with pytest.warns(al.AnchorLensWarning, match=message):
        assert values(read("step,kept\n1,1\n", **options)) == {1: 1}


@pytest.mark.parametrize("label", ["Total,", "SUM,30", ",grand total", "Small,Average:", "mean,15", "Small Total,"])
def test_totals_are_left_out_and_spellings_make_one_run(label, read):
    result = read(f"run,step,kept,candidates\nSmall run,10,1,4\n small  RUN,20,2,4\n{label},3,8\n", scalars="kept")
    assert list(result.settings) == ["Small run"]
    assert (values(result), values(result, table="scalars")) == ({10: 0.25, 20: 0.5}, {10: 1, 20: 2})
    assert "totals or means were left out: 1, the first at line 4" in result.summary()


def test_a_run_may_be_called_mean(read):
    assert list(read("run,step,kept\nmean,1,1\nmean,2,1\nsum,1,0\nsum,2,0\nTotal,,2\n").settings) == ["mean", "sum"]


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ("step,kept,lesson\n1,1,a\n1,,b\n", {}, "1 rows have nothing under kept"),
        ("run,step,kept\na,1,1\n,2,1\n", {}, "name no run"),
        (f"step,{ZERO}\n1,0.5\n", {"metric": "groups", "group_size": 4}, "group size was not used"),
        ("step,uid,score\n1,a_0_0,1\n1,a_0_0,0\n1,a_1_0,1\n", {"metric": "groups"}, "1 rows repeat"),
    ],
)
def test_what_is_set_aside_is_said(text, options, note, read):
    assert note in read(text, **options).summary()


def test_an_older_state_gives_its_scalars(command, tmp_path):
    history = [{"step": 5, "reward": 0.25}, {"step": 10, "reward": 0.5}, {"step": 10, "train_runtime": 1}]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": history}, indent=2))
    arguments = ["retention", tmp_path, "--metric", "groups", "--out", tmp_path / "out"]
    assert "--scalar draws" in command(*arguments).err
    assert command(*arguments, "--scalar", "reward").code == 0
    for result in (al.retention.load(tmp_path / "out"), read_log(tmp_path, "groups", scalars="reward")):
        assert (values(result), values(result, table="scalars")) == ({5: None, 10: None}, {5: 0.25, 10: 0.5})
        assert al.figures.retention(result).axes[1].get_ylabel() == "reward"
    assert ZERO in (tmp_path / "out/report.html").read_text()


def chart(x, columns):
    twins = {name + twin: cells for name, cells in columns.items() for twin in ("", "__MIN", "__MAX")}
    return pd.DataFrame({x: [1, 2]} | twins).to_csv(index=False, quoting=1)


def test_a_chart_export_with_several_runs(read):
    columns = {f"a - 1 - train/{ZERO}": [0.25, 0.5], f"B - train/{ZERO}": [None, 0.75], "B - _step": [7, 9]}
    text = chart("train/global_step", columns | {"B - train/reward": [1, 2], "old - train/reward": [3, 4]})
    result = read(text, "groups", scalars="reward")
    assert [values(result, run) for run in result.settings] == [{1: 0.75, 2: 0.5}, {2: 0.25}, {1: None, 2: None}]
    assert [values(result, run, "scalars") for run in ("B", "old")] == [{1: 1, 2: 2}, {1: 3, 2: 4}]
    assert "logging calls" not in result.summary()
    assert "Nothing is logged of this metric for old" in read(text, "groups").summary()


def test_an_exports_own_step_is_named(read):
    columns = {f"a - train/{ZERO}": [0.25, 0.5]}
    assert "counts logging calls" in read(chart("Step", columns), "groups").summary()
    result = read(chart("Step", columns | {"a - train/global_step": [10, 20]}), "groups")
    assert values(result) == {10: 0.75, 20: 0.5}
    assert result.notes.empty


def test_a_history_export(read):
    text = f"_step,train/global_step,train/{ZERO},eval/{ZERO},train/retention/replay/value\n"
    text += "0,5,0.25,,\n1,5,,1,\n2,7,,,0.5\n3,10,0.5,,\n"
    assert values(read(text, "groups")) == {5: 0.75, 10: 0.5}
    assert values(read(text, "groups", scalars=f"train/{ZERO}"), table="scalars") == {5: 0.25, 10: 0.5}
    assert read(text).summary().endswith("Step 7: 0.5")


def test_a_scalar_log_of_several_runs_is_not_averaged(tmp_path):
    (log := tmp_path / "all.csv").write_text("run,step,loss\na,1,1\nb,1,3\n")
    options = {"metric": "replay", "scalars": "loss", "scalar_log": log}
    assert values(read_log([{"step": 1, "kept": 1}], name="B", **options), table="scalars") == {1: 3}
    with pytest.raises(al.AnchorLensError, match="cannot be matched"):
        read_log([{"step": 1, "kept": 1}], **options)


def test_paths_may_start_at_home(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "log.csv").write_text("step,kept,loss\n1,1,2\n")
    assert read_log("~/log.csv", "replay", scalars="loss", scalar_log="~/log.csv").scalars["value"].tolist() == [2]
    flags = ["--metric", "replay", "--scalar", "loss", "--scalar-log", "~/log.csv", "--out", "~/out"]
    assert command("retention", "~/log.csv", *flags).code == 0
    assert (tmp_path / "out/report.html").exists()
    message = command("retention", "x" * 300, *flags).err
    assert "cannot be read: File name too long" in message
    assert "Errno" not in message


def test_a_step_in_a_name_may_hold_a_space():
    assert step_in("step 1 000.jsonl") == 1000


@pytest.mark.parametrize("column", ["kept", "retention/replay/value"])
def test_a_column_without_any_value_gets_a_message(column):
    with pytest.raises(al.AnchorLensError, match="no usable value"):
        al.retention.read_log([{"step": 1, column: None, "loss": 2}], "replay")
