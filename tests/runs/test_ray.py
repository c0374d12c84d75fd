import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

import anchor_lens as al

ISOLATED = ["unshare", "--map-root-user", "--net"]

# The extractor runs inside each shard: it notes the worker's node, and once kills the worker.
USER_CODE = """
import os, signal, sys
from pathlib import Path
import anchor_lens as al

def whole_answer(question, answer):
    ray, notes = sys.modules.get("ray"), Path({notes!r})
    if ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        with (notes / "nodes").open("a") as file:
            print(ray.get_runtime_context().get_node_id(), file=file)
        if len((notes / "nodes").read_text().split()) > 25 and not (notes / "killed").exists():
            (notes / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return answer

@al.hook(site="mlp_out", touches="subject")
def mute(x, ctx):
    x[ctx.mask("subject")] = 0

@al.experiment(label="Length")
def length(lens, result):
    return lens.read(result.examples).norm(dim=-1)
"""


@pytest.mark.slow
def test_ray_gives_the_local_result_although_a_worker_is_killed(run, zoo, data, tmp_path):
    pytest.importorskip("ray")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("Ray is tested only inside a network namespace, and none can be made here")
    code = tmp_path / "mine.py"
    code.write_text(USER_CODE.format(notes=str(tmp_path)))
    own = ["--hook", code, "--experiments", f"{code},answer_only", "--answer-extractor", f"{code}:whole_answer"]
    common = ["--model", zoo.folder("llama"), "--data", data, "--refusal-prompt", "none"]
    scenario = [*ISOLATED, sys.executable, Path(__file__).with_name("ray_scenario.py"), tmp_path, *common, *own]
    finished = subprocess.run(scenario, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert (tmp_path / "killed").exists()
    assert len(set((tmp_path / "nodes").read_text().split())) == 3

    assert run(*own).code == 0
    local = al.load_run(tmp_path / "run")
    assert {"mute(site='mlp_out')", "length", "answer_only"} <= set(local.effects["condition"])
    assert run(*own, "--segments", "items", out="segments").code == 0
    for on_ray, here in (("cluster", local), ("ray-local", al.load_run(tmp_path / "segments"))):
        for table in ("answers", "effects"):
            pd.testing.assert_frame_equal(
                getattr(al.load_run(tmp_path / on_ray), table), getattr(here, table), atol=1e-4
            )


@pytest.mark.parametrize("timeouts", [2, 9])
def test_a_slow_start_is_tried_again_and_then_explained(monkeypatch, timeouts):
    pytest.importorskip("ray")
    from anchor_lens.runs import cluster

    waits = []

    def start(*_, **__):
        waits.append(os.environ["RAY_raylet_start_wait_time_s"])  # noqa: SIM112
        if len(waits) <= timeouts:
            raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(cluster.ray, "init", start)
    monkeypatch.setattr(os, "environ", {})
    outcome = nullcontext() if timeouts == 2 else pytest.raises(al.AnchorLensError, match=r"did not start.*timed out")
    with outcome, cluster.connected("local", None):
        assert waits == ["300"] * 3
