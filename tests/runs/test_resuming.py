"""Runs that are interrupted, damaged, extended or contested."""

import errno
import shutil

import pandas as pd
import pytest
from filelock import FileLock

import anchor_lens as al
from anchor_lens.core import scheduling
from anchor_lens.model.runner import Runner
from anchor_lens.runs import shard_cache
from tests.support import tiny


@pytest.fixture
def measured(monkeypatch):
    """The size of each shard that goes through the model."""
    sizes, measure = [], scheduling.measure

    def counting(lens, measuring, questions):
        sizes.append(len(questions))
        return measure(lens, measuring, questions)

    monkeypatch.setattr(scheduling, "measure", counting)
    return sizes


def assert_same_run(first, second):
    for table in ("answers", "effects", "curves", "claims"):
        pd.testing.assert_frame_equal(*(getattr(al.load_run(folder), table) for folder in (first, second)), atol=1e-4)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_run_goes_on_where_it_stopped(run, measured, tmp_path, monkeypatch, failure):
    write = shard_cache.write_shard

    def fail_on_the_second(shard, folder):
        write(shard, folder)
        if len(measured) == 2:
            raise failure

    monkeypatch.setattr(shard_cache, "write_shard", fail_on_the_second)
    stopped = run()
    assert stopped.code == (130 if isinstance(failure, KeyboardInterrupt) else 1)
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
    monkeypatch.setattr(Runner, "shards_at_once", lambda lens: 2)
    run()
    assert measured == [20, 20, 20, 40, 20]
    assert len(list(tmp_path.glob("run/work/*/shards/*"))) == 3
    assert_same_run(tmp_path / "run", tmp_path / "apart")


def test_raising_the_limit_measures_only_the_new_questions(run, measured, tmp_path):
    run("--limit", 25, "--experiments", "answer_only")
    assert run("--limit", 50, "--experiments", "answer_only").code == 0
    assert sum(measured) == 50
    run("--limit", 50, "--experiments", "answer_only", out="at once")
    assert_same_run(tmp_path / "run", tmp_path / "at once")
    grown, at_once = (al.load_run(tmp_path / name).pathways(probe="mass-mean") for name in ("run", "at once"))
    pd.testing.assert_frame_equal(grown.effects, at_once.effects, atol=1e-4)


@pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
def test_a_pilot_grows_in_its_default_folder_and_a_smaller_one_gets_another(zoo, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    folders = [al.run(zoo.folder("llama"), data, limit=n, layers=1, refusal_prompt=None).folder for n in (30, 40, 30)]
    assert folders[0] == folders[1] != folders[2]


def test_a_slice_of_layers_follows_each_models_depth(run, zoo, tmp_path):
    config = tiny.CONFIGS["llama"]()
    config.num_hidden_layers = 6
    deeper = tiny.save_model(config, zoo.tokenizer, tmp_path / "deeper")
    assert run("--model", deeper, "--layers", "::2").code == 0
    stored = al.load_run(tmp_path / "run")
    assert [stored.pathways(name).layers for name in ("llama", "deeper")] == [(0, 2), (0, 2, 4)]


def test_a_hook_that_reads_a_file_as_it_runs_is_run_again_on_every_dataset(run, data, tmp_path):
    hook = tmp_path / "mine.py"
    hook.write_text(
        "import os\nimport anchor_lens as al\n@al.hook\ndef scale(x, ctx):\n"
        f"    return x * float(open(os.path.join({str(tmp_path)!r}, 'factor')).read())\n"
    )
    more = shutil.copy(data, tmp_path / "more.jsonl")
    for factor, flags, moves in (("1", ["--data", more], False), ("3", [], True)):
        (tmp_path / "factor").write_text(factor)
        run("--hook", hook, "--layers", 1, *flags)
        effects = al.load_run(tmp_path / "run").effects.query("condition.str.startswith('scale')")
        assert (effects["logit_change"].abs().groupby(effects["dataset"]).max() > 1e-4).tolist() == [moves, moves]
    assert len(list(tmp_path.glob("run/results/*/scale-*"))) == 2


def test_a_grader_or_an_extractor_that_reads_a_file_is_followed(run, measured, tmp_path):
    code = tmp_path / "mine.py"
    code.write_text(
        f"import os\ndef setting(name):\n    return open(os.path.join({str(tmp_path)!r}, name)).read()\n"
        "def grader(text, gold, question):\n    return (text in gold) == (setting('sense') == 'usual')\n"
        "def extractor(question, text):\n    return (0, 1) if setting('part') == 'first letter' else text\n"
    )

    def answers(sense, part):
        (tmp_path / "sense").write_text(sense)
        (tmp_path / "part").write_text(part)
        assert run("--grader", f"{code}:grader", "--answer-extractor", f"{code}:extractor").code == 0
        return al.load_run(tmp_path / "run").answers

    first = answers("usual", "all")
    assert (answers("reversed", "all")["grade"] != first["grade"]).all()
    assert sum(measured) == 60
    assert (answers("usual", "first letter")["highlights"] != first["highlights"]).any()
