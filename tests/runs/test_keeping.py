"""A run reuses what is the same and nothing else, refuses early, and never loses what is finished."""

import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import anchor_lens as al
from tests.support import tiny
from tests.support.invented import STORED

TABLES = ("overview", "answers", "effects", "curves", "claims", "gaps", "detection", "conditions", "exclusions")
pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


def assert_still_there(before, folder):
    for name in TABLES:
        old, new = getattr(before, name), getattr(al.load_run(folder), name)
        if len(old):
            keys = [column for column in old if column in ("condition", "measure", "experiment", "scope")]
            own = new[new["dataset"] == "places"][old.columns]
            in_order = (table.sort_values(keys, kind="stable", ignore_index=True) for table in (own, old))
            pd.testing.assert_frame_equal(*in_order, check_dtype=False, atol=1e-4)


@pytest.mark.wide
def test_deleting_work_loses_no_table_or_detector(run, command, zoo, data, tmp_path):
    folder = tmp_path / "run"
    run("--experiments", "answer_only,detection")
    before = al.load_run(folder)
    shutil.rmtree(folder / "work")
    more = ["run", "--model", zoo.folder("llama"), "--data", shutil.copy(data, tmp_path / "more.jsonl")]
    more += ["--refusal-prompt", "none", "--out", folder]
    assert "follow another grader or probe" in command(*more, "--probe-c", 1).err
    assert command(*more).code == 0
    assert set(al.load_run(folder).overview["dataset"]) == {"places", "more"}
    assert_still_there(before, folder)
    for flags in ([], ["--probe-c", 1], []):  # the shards are made again, but not the experiments
        assert run(*flags).code == 0
    assert_still_there(before, folder)
    assert al.Detector.load(folder).dataset == "places"
    assert "left out" not in "".join(al.load_run(folder).notes["note"])


@pytest.mark.parametrize("content", ["", '{"format_version": 1}', None])
@pytest.mark.wide
def test_a_damaged_manifest_strands_nothing(run, tmp_path, monkeypatch, content):
    run()
    path = tmp_path / "run/run.json"
    path.unlink() if content is None else path.write_text(content)
    monkeypatch.setattr(al.Lens, "load", None)
    assert "mode zero, not mask" in run("--mode", "mask").err
    assert run().code == 0
    assert "damaged" not in run().err


def test_a_damaged_table_costs_nothing_even_without_work(run, tmp_path, monkeypatch):
    run("--experiments", "answer_only")
    folder = tmp_path / "run"
    before = al.load_run(folder)
    shutil.rmtree(folder / "work")
    (folder / "tables/effects.parquet").write_bytes(b"cut")
    assert_still_there(before, folder)
    assert "kept as effects.changed-1.parquet" in run().err
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "tables/effects.parquet"), before.effects)


def test_a_damaged_result_is_never_dropped_in_passing(run, tmp_path):
    run("--experiments", "answer_only")
    folder = tmp_path / "run"
    before = al.load_run(folder)
    next(folder.glob("results/*/answer_only-*/curves.parquet")).write_bytes(b"cut")
    assert "The result of answer_only" in run().err
    with pytest.warns(al.AnchorLensWarning, match="the tables are those that the last command wrote"):
        assert_still_there(before, folder)
    assert run("--experiments", "answer_only").code == 0
    assert_still_there(before, folder)


def test_cut_settings_give_no_traceback(run, result, tmp_path):
    run()
    result.save(tmp_path / "saved")
    for path in tmp_path.glob("*/results/*/pathways-*/settings.json"):
        path.write_text('{"meas')
    assert al.load_run(tmp_path / "run").pathways().layers == (0, 1, 2)
    with pytest.raises(al.AnchorLensError, match="is damaged, so only its tables open"):
        al.load_run(tmp_path / "saved").pathways()


def test_a_shared_copy_needs_only_the_manifest_and_the_tables(run, tmp_path):
    run()
    before = al.load_run(tmp_path / "run")
    for name in ("work", "results"):
        shutil.rmtree(tmp_path / "run" / name)
    assert_still_there(before, tmp_path / "run")


@pytest.mark.wide
def test_a_model_with_a_relative_path_is_the_same_from_any_directory(command, zoo, data, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    shutil.copytree(zoo.folder("llama"), tmp_path / "models/llama")
    flags = ["--data", data, "--refusal-prompt", "none", "--layers", 1, "--experiments", "detection"]
    monkeypatch.chdir(tmp_path / "models")
    assert command("run", "--model", "llama", *flags, "--out", "../run").code == 0
    monkeypatch.chdir(tmp_path / "run")
    assert command("score", ".", "--question", "Where is Oslo?").code == 0
    monkeypatch.setattr(al.Lens, "load", None)
    assert command("run", "--model", "../models/llama", *flags, "--out", ".").code == 0
    assert al.load_run(".").overview["model"].tolist() == ["llama"]


def test_one_relative_path_can_lead_to_two_models(command, zoo, data, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    for family in ("llama", "gpt2"):
        monkeypatch.chdir(shutil.copytree(zoo.folder(family), tmp_path / family / "final").parent)
        flags = ["--data", data, "--refusal-prompt", "none", "--layers", 1, "--out", "../run"]
        assert command("run", "--model", "final", *flags).code == 0
    assert al.load_run("../run").overview["model"].tolist() == ["final", str(tmp_path / "gpt2/final")]


def test_the_working_directory_serves_as_every_folder(result, answers, tmp_path, monkeypatch):
    detector = al.Detector.load(STORED / "3/run")
    training = al.retention.read_log([{"step": 1, "kept": 1}], "replay")
    round_trips = {
        "result": (result.save, lambda here: al.load_run(here).curves.equals(result.curves)),
        "answers": (answers.save, lambda here: list(al.Answers.load(here)) == list(answers)),
        "detector": (detector.save, lambda here: al.Detector.load(here).threshold(0.5) == detector.threshold(0.5)),
        "retention": (
            partial(al.retention.save, training),
            lambda here: al.retention.load(here).steps["kept"].tolist() == [1],
        ),
    }
    for name, (save, loads_the_same) in round_trips.items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        save(".")
        Path("mine.txt").write_text("mine")
        save(".")
        assert loads_the_same(".")
        assert Path("mine.txt").read_text() == "mine"


@pytest.mark.wide
def test_one_folder_is_one_model_however_it_is_spelled(run, command, zoo, data, tmp_path, monkeypatch):
    monkeypatch.chdir(zoo.folder("llama").parent)
    assert run("--model", "llama/", "--model", "./llama", "--data", f"{data.parent}/./{data.name}").code == 0
    monkeypatch.setattr(al.Lens, "load", None)
    assert (
        command("run", "--model", "llama/", "--data", data, "--refusal-prompt", "none", "--out", tmp_path / "run").code
        == 0
    )
    assert len(al.load_run(tmp_path / "run").overview) == 1


def test_a_hook_follows_the_weights_that_its_file_loads_and_not_its_comments(run, tmp_path, monkeypatch):
    hook, weights, moved = tmp_path / "mine.py", tmp_path / "weights.pt", []
    hook.write_text(
        "import torch, anchor_lens as al\nnet = torch.nn.Linear(32, 32, bias=False)\n"
        f"net.load_state_dict(torch.load({str(tmp_path)!r} + '/weights' + '.pt'.strip()))\n"
        "@al.hook\ndef project(x, ctx):\n    return net(x)\n"
    )
    for factor in (1, 3):
        torch.save({"weight": factor * torch.eye(32)}, weights)
        run("--hook", hook)
        moved.append(
            al.load_run(tmp_path / "run")
            .effects.query("condition.str.startswith('project')")["logit_change"]
            .abs()
            .max()
        )
    assert moved[0] < 1e-4 < moved[1]
    hook.write_text("# A remark.\n" + hook.read_text())
    monkeypatch.setattr(al.Lens, "load", None)
    assert run("--hook", hook).code == 0


def test_too_many_folds_are_refused_before_the_model_loads(run, tmp_path, monkeypatch):
    monkeypatch.setattr(al.Lens, "load", None)
    assert "500 folds need" in run("--folds", 500).err
    assert not (tmp_path / "run").exists()


def test_a_token_without_a_row_is_refused_before_any_shard(run, zoo, data, tmp_path):
    tokenizer = tiny.train_tokenizer()
    tokenizer.add_tokens(["Zzyzx"])
    model = tiny.save_model(tiny.CONFIGS["llama"](), tokenizer, tmp_path / "spare")
    late = tmp_path / "late.jsonl"
    late.write_text(
        data.read_text() + '{"id": "z", "question": "Where is Zzyzx?", "answers": ["USA"], "prediction": "USA"}\n'
    )
    assert "has the token 'Zzyzx'" in run("--model", model, "--data", late).err
    assert len(list(tmp_path.glob("run/work/spare-places*/shards/*"))) == 3
    assert not list(tmp_path.glob("run/work/spare-late*/shards/*"))


@pytest.mark.wide
def test_all_layers_and_the_home_folder_just_work(command, zoo, data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
    monkeypatch.chdir(shutil.copytree(zoo.folder("llama"), tmp_path / "model"))
    shutil.copy(data, tmp_path)
    (tmp_path / "mine.py").write_text("import anchor_lens as al\nmute = al.hooks.zero_ablate()\n")
    (tmp_path / "prompt.txt").write_text("Q: {question}\nA:")
    flags = ["--model=~/model", "--data=~/places.jsonl", "--prompt=~/prompt.txt", "--hook=~/mine.py", "--out=~/run"]
    assert command("run", *flags, "--layers", "all", "--experiments", "detection").code == 0
    assert set(al.load_run("~/run").effects["layer"]) == {0, 1, 2}
    assert command("score", "~/run", "--data=~/places.jsonl", "--out=~/scores.csv").code == 0
    al.figures.save(al.load_run("~/run"), "~/drawn", only=["delta_p"])
    assert (tmp_path / "scores.csv").exists() and (tmp_path / "drawn/delta_p.png").exists()
    assert not (tmp_path / "model/~").exists()


def test_an_option_without_effect_is_mentioned(run):
    warned = run("--sweep-limit", 5, "--gpus-per-worker", 1).err
    assert "sweep limit has no effect" in warned and "no effect without Ray" in warned


@pytest.mark.wide
def test_a_system_error_is_a_sentence(command, run, tmp_path):
    run()
    (tmp_path / "run/figures").write_text("in the way")
    failed = command("report", tmp_path / "run")
    assert failed.code == 1 and "cannot be used" in failed.err and "Errno" not in failed.err


def test_every_ray_worker_takes_the_first_ones_dtype(run, monkeypatch):
    """Ray is played by objects in this process. Left to themselves, the second would choose half precision."""

    class Pool(list):
        def map_unordered(self, call, items):
            return (call(self[number % len(self)], item) for number, item in enumerate(items))

    def remote(kind):
        def start(*arguments):
            worker = kind(*arguments)
            methods = (name for name in dir(worker) if not name.startswith("_"))
            return SimpleNamespace(**{name: SimpleNamespace(remote=getattr(worker, name)) for name in methods})

        return SimpleNamespace(options=lambda **_: SimpleNamespace(remote=start))

    nothing, nodes = lambda *_, **__: None, [{"Alive": True, "Resources": {"CPU": 1}}] * 2
    ray = SimpleNamespace(init=nothing, shutdown=nothing, kill=nothing, nodes=lambda: nodes, remote=remote)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setitem(sys.modules, "ray.util", SimpleNamespace(ActorPool=Pool))
    monkeypatch.delitem(sys.modules, "anchor_lens.runs.cluster", raising=False)
    offers, loaded, load = iter(["float32", "bfloat16"]), [], al.Lens.load

    def choosing(name, **options):
        loaded.append(load(name, **options | {"dtype": options["dtype"] or next(offers)}))
        return loaded[-1]

    monkeypatch.setattr(al.Lens, "load", choosing)
    try:
        assert run("--ray", "local").code == 0
    finally:
        del sys.modules["anchor_lens.runs.cluster"]
    assert [lens.dtype for lens in loaded] == [torch.float32] * 2


@pytest.mark.wide
def test_numbers_stay_numbers_and_control_characters_stay_out(zoo, lens, tmp_path):
    found = al.analyses.detection(lens, zoo.answers("llama", 60), layers=[2], splits=1)
    for name, in_csv in (("-40", "-40"), ("-4+cmd()", "'-4+cmd()"), ("a\x1b[2J\x07b", "a\x1b[2J\x07b")):
        tables = {
            t: getattr(found, t).assign(dataset=name) for t in ("detection", "detection_coverage", "detection_checks")
        }
        al.figures.save(al.Results(**tables), tmp_path, only=["detection"])
        assert set(pd.read_csv(tmp_path / "detection.csv", dtype=str)["dataset"]) == {in_csv}
        assert (tmp_path / "detection.tex").read_text().replace("\n", "").isprintable()
