"""Whatever happens to a folder, a user's files and finished results stay, and the tables are those of a clean run."""

import random
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al
from anchor_lens.results.tables import tables_of

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")
USERS_FILES = ("notes.txt", "accuracy.csv", "mine.parquet")
EXPERIMENTS = ("answer_only", "logit_lens")


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """From its `step`-th change to the disk on, the process can change nothing more, not even to tidy up."""
    left = [step]

    def counted(function):
        def call(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("replace", "rename", "unlink", "rmdir", "write_bytes", "write_text"):
            patch.setattr(Path, name, counted(getattr(Path, name)))
        patch.setattr(shutil, "rmtree", counted(shutil.rmtree))
        yield


class History:
    def __init__(self, seed, root, start, result, extra):
        self.chance = random.Random(seed)
        self.run_folder = root / "run"
        self.saved_folder = root / "saved"
        self.start = start
        self.result = result
        self.extra = extra
        self.users_files = {}
        self.limit = 30
        self.finished = set()

    def run(self):
        self.limit = max(self.limit, self.chance.choice([30, 30, 40]))
        experiments = self.chance.sample(EXPERIMENTS, self.chance.randrange(3))
        probe_c = self.chance.choice([0.01, 0.01, 1.0])
        self.start(self.run_folder, limit=self.limit, experiments=experiments, probe_c=probe_c)
        self.finished |= {(name, self.limit, probe_c) for name in ["pathways", *experiments]}

    def save(self):
        self.result.save(self.saved_folder, also=self.chance.choice([(), self.extra]))

    def report(self):
        al.write_report(self.chance.choice([self.run_folder, self.saved_folder]))

    def delete_work(self):
        shutil.rmtree(self.run_folder / "work", ignore_errors=True)
        self.users_files = {path: text for path, text in self.users_files.items() if "work" not in path.parts[-5:]}

    def kill(self):
        action, changes = self.chance.choice([(self.run, 60), (self.run, 150), (self.save, 70), (self.report, 20)])
        with killed_at(self.chance.randrange(changes)):
            action()

    def add_users_files(self):
        for folder in [self.run_folder, self.saved_folder, *self.run_folder.parent.glob("[rs]*/**/")]:
            path = folder / self.chance.choice(USERS_FILES)
            if not folder.name.startswith(".") and not path.exists():
                self.users_files[path] = str(self.chance.random())
                path.write_text(self.users_files[path])

    def check(self):
        assert {path: path.read_text() for path in self.users_files} == self.users_files
        assert len(al.load_run(self.run_folder).overview) == 1
        assert (al.load_run(self.saved_folder).pathways().clean == self.result.clean).all()


def in_order(table):
    keys = [column for column in ("experiment", "condition", "measure", "scope") if column in table]
    table = table[sorted(table.columns)]
    return table.sort_values(keys, kind="stable", ignore_index=True) if keys else table


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.wide
def test_any_history_loses_nothing(seed, zoo, lens, data, result, tmp_path, monkeypatch):
    monkeypatch.setattr("anchor_lens.model.sharding.SHARD_TOKENS", 2000)
    monkeypatch.setattr("anchor_lens.model.runner.Runner.shards_at_once", lambda lens: 1)
    monkeypatch.setattr(al.Lens, "load", lambda *_, **__: lens)
    # Drawing is slow. These stand-ins go through the same writer, and one has the name of a user's file.
    drawn = {"accuracy.csv": b"ours", "notes.pdf": b"ours"}
    monkeypatch.setattr("anchor_lens.figures.files._draw", lambda *_: drawn)

    def start(folder, **options):
        return al.run(zoo.folder("llama"), data, layers=1, refusal_prompt=None, out=folder, **options)

    history = History(seed, tmp_path, start, result, al.analyses.answer_only(lens, result.at_layer(1)))
    history.run()
    history.save()
    actions = [history.run, history.save, history.report, history.delete_work, *[history.kill] * 4]
    for action in history.chance.choices(actions, k=12):
        history.add_users_files()
        action()
        history.check()

    with monkeypatch.context() as patch:
        patch.setattr("anchor_lens.runs.stages.analyse", None)
        patch.setattr("anchor_lens.core.steps.run_experiment", None)
        for name, limit, probe_c in sorted(history.finished):
            if limit == history.limit:  # none of these is computed again
                start(history.run_folder, limit=limit, experiments=name, probe_c=probe_c)
    everything = {"limit": 40, "experiments": EXPERIMENTS}
    lived, clean = start(history.run_folder, **everything), start(tmp_path / "clean", **everything)
    history.check()
    for name, table in tables_of(clean).items():
        pd.testing.assert_frame_equal(in_order(getattr(lived, name)), in_order(table), atol=1e-4)
        if len(table):
            on_disk = pd.read_parquet(history.run_folder / "tables" / f"{name}.parquet")
            pd.testing.assert_frame_equal(in_order(on_disk), in_order(table), atol=1e-4)
