import json

import pytest

from tests.support.tiny import answered_rows


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "places.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in answered_rows(60)))
    return path


@pytest.fixture
def run(command, zoo, data, tmp_path, monkeypatch):
    """A run of the tiny Llama in three shards. Drawing is slow, so it is off unless a test turns it on."""
    monkeypatch.setattr("anchor_lens.model.sharding.SHARD_TOKENS", 2000)
    monkeypatch.setattr("anchor_lens.model.runner.Runner.shards_at_once", lambda lens: 1)

    def call(*more, out="run", draw=False):
        common = ["--model", zoo.folder("llama"), "--data", data, "--refusal-prompt", "none", "--out", tmp_path / out]
        with monkeypatch.context() as patch:
            if not draw:
                patch.setattr("anchor_lens.runs.outputs.redraw", lambda *_: {})
                patch.setattr("anchor_lens.runs.outputs.write_page", lambda *_, **__: None)
            return command("run", *common, *more)

    return call
