"""Runs that are interrupted, damaged, extended or contested."""

import errno
import shutil

import pandas as pd
import pytest
from filelock import FileLock

import anchor_lens as al
from anchor_lens.runs import work, workers
from tests.support import tiny


@pytest.fixture
def measured(monkeypatch):
    """The size of each shard that goes through the model."""
    sizes, measure = [], workers.measure_shard

    def counting(lens, recipe, questions):
        sizes.append(len(questions))
        return measure(lens, recipe, questions)

    monkeypatch.setattr(workers, "measure_shard", counting)
    return sizes


def assert_same_run(first, second):
    for table in ("answers", "effects", "curves", "claims"):
        pd.testing.assert_frame_equal(*(getattr(al.load_run(folder), table) for folder in (first, second)), atol=1e-4)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_run_goes_on_where_it_stopped(run, measured, tmp_path, monkeypatch, failure):
    write = work.write_shard

    def fail_on_the_second(shard, folder):
        write(shard, folder)
        if len(measured) == 2:
            raise failure

    monkeypatch.setattr(work, "write_shard", fail_on_the_second)
    stopped = run()
    assert stopped.code != 0
    assert isinstance(failure, KeyboardInterrupt) or "The disk is full" in stopped.err
    assert run().code == 0
    assert measured == [20] * 4
    run(out="unbroken")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_repeating_does_nothing_and_adding_reuses(run, measured, data, tmp_path, monkeypatch):
    run()
    run("--data", shutil.copy(data, tmp_path / "more.jsonl"), "--experiments", "answer_only")
    assert len(measured) == 6
    monkeypatch.setattr(al.Lens, "load", None)
    assert run("--experiments", "answer_only").code == 0
    assert len(al.load_run(tmp_path / "run").effects.query("condition == 'answer_only'").groupby("dataset")) == 2


def test_a_damaged_shard_is_named_and_computed_again(run, measured, tmp_path):
    run()
    shutil.copytree(tmp_path / "run", tmp_path / "before")
    (path,) = (tmp_path / "run").glob("work/*/shards/00001/activations.safetensors")
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)
    assert "00001/activations.safetensors is damaged" in run().err
    assert len(measured) == 4
    assert_same_run(tmp_path / "run", tmp_path / "before")


def test_other_probe_settings_or_an_edited_hook_never_reuse_old_results(run, tmp_path):
    def effects():
        return al.load_run(tmp_path / "run").effects.groupby("condition")["p"].sum()

    hook = tmp_path / "mine.py"
    source = "import anchor_lens as al\n@al.hook(site='mlp_out')\ndef scale(x, ctx):\n    return x * {}\n"
    hook.write_text(source.format(2))
    run("--hook", hook)
    first = effects()
    hook.write_text(source.format(3))
    run("--hook", hook)
    assert (effects() != first).to_dict() == {"knockout": False, "random": False, "scale(site='mlp_out')": True}
    assert "scale(site='mlp_out') is left out" in run("--probe-c", "1").out
    assert list(effects().index) == ["knockout", "random"]
    assert effects()["knockout"] != first["knockout"]


def test_new_weights_in_the_same_folder_are_refused(run, zoo, tmp_path):
    model = shutil.copytree(zoo.folder("llama"), tmp_path / "model")
    assert run("--model", model).code == 0
    tiny.save_model(tiny.CONFIGS["llama"](), zoo.tokenizer, model, seed=1)
    assert "other weights" in run("--model", model).err


def test_a_second_process_is_turned_away(run, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run/.lock"):
        assert "Another process is writing" in run().err
    assert run().code == 0


def test_a_hook_is_measured_again_when_the_data_that_it_loads_changes(run, tmp_path):
    hook, factor, sums = tmp_path / "mine.py", tmp_path / "factor.txt", []
    hook.write_text(
        f"import anchor_lens as al\nFACTOR = float(open({str(factor)!r}).read())\n"
        "@al.hook\ndef scale(x, ctx):\n    return x * FACTOR\n"
    )
    for value in ("1", "3"):
        factor.write_text(value)
        run("--hook", hook)
        sums.append(
            al.load_run(tmp_path / "run").effects.query("condition.str.startswith('scale')")["logit_change"].abs().max()
        )
    assert sums[0] < 1e-4 < sums[1]


def test_shards_that_share_their_passes_give_the_same_run(run, measured, tmp_path, monkeypatch):
    run(out="apart")
    monkeypatch.setattr(workers, "shards_at_once", lambda lens: 2)
    run()
    assert measured == [20, 20, 20, 40, 20]
    assert len(list(tmp_path.glob("run/work/*/shards/*"))) == 3
    assert_same_run(tmp_path / "run", tmp_path / "apart")
