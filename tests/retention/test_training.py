"""The callback and the checkpoint reader, on real trainers."""

import json
import shutil

import pandas as pd
import pytest
import torch
import transformers

import anchor_lens as al
from anchor_lens.model.source import MissingRevision, find_model
from anchor_lens.retention import RetentionCallback, measure, read_log
from tests.support import tiny
from tests.support.training import SETTINGS, trainer

pytestmark = [pytest.mark.wide, pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")]


def watched(training, questions, **more):
    callback = RetentionCallback(training, knowledge=questions, replay=questions[:8], every=2, **SETTINGS | more)
    training.add_callback(callback)
    return callback


@pytest.fixture(scope="module", autouse=True)
def babble_counts_as_finished():
    """A random model repeats one token up to the limit, and every step would be a gap."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("data.verdicts", "data.encoder", "model.generation"):
            patch.setattr(f"anchor_lens.{module}.finished_part", lambda question, reply: reply)
        yield


def same_steps(one, other):
    pd.testing.assert_frame_equal(
        *(result.steps.drop(columns="run").dropna(axis=1, how="all") for result in (one, other)),
        check_dtype=False,
        check_like=True,
        atol=1e-4,
    )


@pytest.fixture(scope="module")
def trained(zoo, questions, tmp_path_factory):
    def greedy_for_randomness(*arguments):
        torch.rand(1)
        return SETTINGS["grader"](*arguments)

    training = trainer(zoo, tmp_path_factory.mktemp("trained"))
    callback = watched(training, questions, grader=greedy_for_randomness)
    training.train()
    return training, callback


def test_training_ends_in_the_same_weights_and_logs_the_same_losses(trained, zoo, tmp_path):
    (plain := trainer(zoo, tmp_path)).train()
    torch.testing.assert_close(trained[0].model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    losses = [[e["loss"] for e in t.state.log_history if "loss" in e] for t in (trained[0], plain)]
    assert losses[0] == losses[1] and len(losses[0]) == 2


@pytest.mark.parametrize("metric", ["knowledge", "replay"])
def test_the_callback_its_logs_and_the_checkpoints_agree(metric, trained, zoo, questions):
    folder, live = trained[0].args.output_dir, trained[1].results[metric]
    assert live.steps["step"].tolist() == [0, 2, 4]
    assert live.steps["value"].tolist() == pytest.approx((live.steps["kept"] / live.steps["candidates"]).tolist())
    assert live.steps["value"].nunique() > 1
    same_steps(live, read_log(folder, metric))
    same_steps(live, al.retention.load(f"{folder}/retention/{metric}"))
    asked = questions if metric == "knowledge" else questions[:8]
    same_steps(live, measure(folder, asked, metric, base=zoo.folder("gpt2"), **SETTINGS))


def test_knowledge_equals_asking_each_checkpoint(trained, zoo, questions):
    folders = (zoo.folder("gpt2"), f"{trained[0].args.output_dir}/checkpoint-4")
    asked = (al.Lens.load(f).answer(questions, prompt=SETTINGS["prompt"], grader=SETTINGS["grader"]) for f in folders)
    before, after = ({a.question.id for a in answers if a.grade == "correct"} for answers in asked)
    last = trained[1].results["knowledge"].steps.iloc[-1]
    assert (last["kept"], last["candidates"]) == (len(before & after), len(before))
    assert last["learned"] == len(after - before) / (len(questions) - len(before))


def test_a_resumed_training_keeps_its_reference(trained, zoo, questions, tmp_path):
    first = trainer(zoo, tmp_path)
    watched(first, questions)
    first.train()
    resumed = trainer(zoo, tmp_path)
    callback = watched(resumed, questions)
    resumed.train(str(tmp_path / "checkpoint-2"))
    same_steps(callback.results["knowledge"], trained[1].results["knowledge"])


def test_a_failed_step_is_a_gap_and_an_early_stop_is_measured(zoo, questions, tmp_path):
    training = trainer(zoo, tmp_path, max_steps=9, save_strategy="no", logging_steps=1)

    def fragile(*arguments):
        return 1 / (training.state.global_step - 2) and SETTINGS["grader"](*arguments)

    class Stop(transformers.TrainerCallback):
        def on_log(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 3

    callback = watched(training, questions[:10], grader=fragile)
    training.add_callback(Stop())
    training.train()
    assert callback.results["knowledge"].steps.set_index("step")["value"].isna().to_dict() == {
        0: False,
        2: True,
        3: False,
    }


def test_lora_adapters(zoo, questions, tmp_path):
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    training = trainer(zoo, tmp_path, lambda m: peft.get_peft_model(m, lora), "llama", max_steps=2, learning_rate=0.03)
    callback = watched(training, questions)
    training.train()
    assert callback.results["knowledge"].steps["value"].iloc[-1] < 1
    assert any("lora_A" in name for name, _ in training.model.named_parameters())
    same_steps(
        callback.results["knowledge"], measure(tmp_path, questions, "knowledge", base=zoo.folder("llama"), **SETTINGS)
    )


def test_twins_gaps_and_resuming(zoo, questions, tmp_path, monkeypatch):
    for step in (512, 1000):
        shutil.copytree(zoo.folder("llama"), tmp_path / "run" / f"step{step}")
    (tmp_path / "run/step700").mkdir()
    shutil.copytree(zoo.folder("llama"), tmp_path / "broken/step2k")
    (tmp_path / "broken/step2k/model.safetensors").write_bytes(b"half")
    broken = measure(tmp_path / "broken", questions[:3], "knowledge", base=zoo.folder("llama"), **SETTINGS)
    assert "Step 2000 is a gap" in broken.summary()
    arguments = (tmp_path / "run", questions[:10], "knowledge")
    result = measure(*arguments, cache=tmp_path / "cache", **SETTINGS)
    assert result.steps["step"].tolist() == [512, 700, 1000]
    assert result.steps["value"].isna().tolist() == [False, True, False]
    assert "Steps 512 and 1000 have identical weights" in result.summary()
    assert "Step 700 is a gap" in result.summary()

    monkeypatch.setattr("anchor_lens.retention.tracker.load_bridge", None)
    same_steps(result, measure(*arguments, cache=tmp_path / "cache", **SETTINGS))
    with pytest.raises(TypeError, match="not callable"):  # another grader must not find these steps
        measure(*arguments, cache=tmp_path / "cache", **SETTINGS | {"grader": "exact"})


def test_steps_outlast_their_checkpoints_but_not_their_training(zoo, questions, tmp_path):
    def train_to(step, first_loss, **more):
        """As a trainer does that keeps only its last checkpoint."""
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        folder = tiny.save_model(tiny.CONFIGS["llama"](), zoo.tokenizer, tmp_path / f"run/checkpoint-{step}", seed=step)
        state = {"global_step": step, "log_history": [{"step": 1, "loss": first_loss}]}
        (folder / "trainer_state.json").write_text(json.dumps(state))
        return measure(tmp_path / "run", questions[:6], "knowledge", cache=tmp_path / "cache", **SETTINGS, **more)

    first = train_to(10, 2.5)
    train_to(20, 2.5)
    later = train_to(30, 2.5)
    assert later.steps["step"].tolist() == [10, 20, 30]
    assert later.steps[["reference", "candidates"]].iloc[2].tolist() == [10, first.steps["candidates"].item()]
    assert "The checkpoints of steps 10, 20 are gone, so their earlier measurements are used" in later.summary()
    assert train_to(40, 3.0).steps["step"].tolist() == [40]
    base = shutil.copytree(zoo.folder("llama"), tmp_path / "sft/checkpoint-500")
    assert train_to(50, 3.0, base=base).steps["step"].tolist() == [0, 40, 50]


def test_every_checkpoint_is_measured_in_the_references_precision(zoo, questions, monkeypatch):
    offers = iter([torch.float32, torch.bfloat16])
    monkeypatch.setattr("anchor_lens.model.loading._choose_dtype", lambda *_: next(offers))
    result = measure(dict.fromkeys((0, 5), zoo.folder("llama")), questions[:10], "knowledge", **SETTINGS)
    assert "Steps 0 and 5 have identical weights" in result.summary()


def test_a_missing_revision_is_a_gap(zoo, questions, monkeypatch):
    def hub(name, revision=None):
        if revision == "step20":
            raise MissingRevision(f"{name} has no revision {revision!r}.")
        return find_model(str(zoo.folder({"step3": "llama", "step100": "qwen3"}[revision])))

    monkeypatch.setattr("anchor_lens.retention.checkpoints.find_model", hub)
    result = measure("owner/model", questions[:10], "knowledge", revisions=["step100", "step20", "step3"], **SETTINGS)
    assert result.steps.set_index("step")["value"].isna().to_dict() == {3: False, 20: True, 100: False}
    assert "identical" not in result.summary()


def test_the_command_reads_the_callback_or_measures(trained, command, tmp_path):
    folder = trained[0].args.output_dir
    assert command("retention", folder, "--metric", "replay", "--scalar", "loss", "--out", tmp_path / "a").code == 0
    same_steps(al.retention.load(tmp_path / "a"), trained[1].results["replay"])
    assert pd.read_csv(tmp_path / "a/figures/retention_scalars.csv")["step"].tolist() == [2, 4]

    checkpoints = [f"{folder}/checkpoint-{step}" for step in (4, 2)]
    flags = ["--metric", "knowledge", "--limit", 5, "--max-new-tokens", 2, "--out", tmp_path / "b"]
    done = command("retention", *checkpoints, *flags)
    assert done.code == 0 and "Nothing is right at the reference step 2" in done.out
    assert al.retention.load(tmp_path / "b").steps["step"].tolist() == [2, 4]


def test_groups_agrees_with_trl_and_the_callback_with_its_checkpoint(zoo, questions, tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")

    def has_e(completions, **_):
        return [float("e" in text) for text in completions]

    def is_long(completions, **_):
        return [float(len(text) > 9) for text in completions]

    sizes = {"num_generations": 3, "per_device_train_batch_size": 18, "max_completion_length": 3, "max_steps": 4}
    logging = {"logging_steps": 1, "log_completions": True, "num_completions_to_print": 0, "report_to": "none"}
    grpo = trl.GRPOTrainer(
        str(zoo.folder("llama")),
        [has_e, is_long],
        trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, reward_weights=[1, 0.5], **sizes, **logging),
        datasets.Dataset.from_dict({"prompt": [f"Q: {n % 5}" for n in range(24)]}),
    )
    grpo.add_callback(callback := RetentionCallback(grpo, knowledge=questions, **SETTINGS))
    grpo.train()
    stored = measure(tmp_path / "checkpoint-4", questions, "knowledge", base=zoo.folder("llama"), **SETTINGS)
    same_steps(callback.results["knowledge"], stored)
    theirs = {e["step"]: 1 - e["frac_reward_zero_std"] for e in grpo.state.log_history if "frac_reward_zero_std" in e}
    assert len(set(theirs.values())) > 1
    for source in (tmp_path, tmp_path / "checkpoint-4/trainer_state.json"):
        assert read_log(source, "groups").steps.set_index("step")["value"].to_dict() == pytest.approx(theirs)


def test_steps_are_reused_for_an_equal_judge_and_any_spelling_of_the_dtype(zoo, questions, tmp_path, monkeypatch):
    class Judge:
        def __init__(self, verdict):
            self.verdict = verdict

        def __call__(self, *_):
            return self.verdict

    def steps(judge, **more):
        options = SETTINGS | {"grader": judge, "cache": tmp_path}
        return measure({3: zoo.folder("llama")}, questions[:4], "knowledge", **options, **more)

    judges = Judge(True), Judge(True), Judge(False)
    first = steps(judges[0])
    monkeypatch.setattr("anchor_lens.retention.tracker.load_bridge", None)
    for dtype in (None, "float32", torch.float32):
        same_steps(first, steps(judges[1], dtype=dtype))
    for judge, dtype in ((judges[2], None), (judges[0], "bfloat16")):
        with pytest.raises(TypeError, match="not callable"):
            steps(judge, dtype=dtype)
