"""A trainer's output folder as crashes and other trainers leave it."""

import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import anchor_lens as al
from tests.support.training import PROMPT, SETTINGS

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


@pytest.fixture
def output(zoo, tmp_path):
    def make(*names):
        for name in names:
            shutil.copytree(zoo.folder("llama"), tmp_path / "output" / name)
        return tmp_path / "output"

    return make


def scale_weights(folder, factor):
    weights = load_file(folder / "model.safetensors")
    weights = {name: weight * factor if "layers.1" in name else weight for name, weight in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "NaN": lambda folder: scale_weights(folder, torch.nan),
    "overflowing": lambda folder: scale_weights(folder, 1e30),
    "half its weights": lambda folder: cut_short(folder / "model.safetensors"),
    "half its config": lambda folder: cut_short(folder / "config.json"),
    "half its tokenizer": lambda folder: cut_short(folder / "tokenizer.json"),
    "no tokenizer": lambda folder: [path.unlink() for path in folder.glob("tokenizer*")],
}


def measured(folder, questions, metric="knowledge", **options):
    result = al.retention.measure(folder, questions[:8], metric, **SETTINGS, **options)
    return result, result.steps.dropna(subset="value")["step"].tolist()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_a_named_gap(output, questions, damage):
    folder = output("checkpoint-10", "checkpoint-20")
    DAMAGE[damage](folder / "checkpoint-20")
    result, steps = measured(folder, questions)
    assert (result.steps["step"].tolist(), steps) == ([10, 20], [10])
    assert "Step 20 is a gap: " in result.summary()


@pytest.mark.parametrize("damage", ["NaN", "overflowing"])
def test_the_reference_is_the_first_step_that_can_be_measured_unless_it_was_chosen(output, questions, damage):
    folder = output("checkpoint-10", "checkpoint-20")
    DAMAGE[damage](folder / "checkpoint-10")
    result, steps = measured(folder, questions)
    assert (steps, result.steps["reference"].max()) == ([20], 20)
    with pytest.raises(al.AnchorLensError, match="reference step cannot be measured"):
        measured(folder, questions, reference=10)


@pytest.mark.parametrize("damage", ["half its weights", "half its tokenizer"])
def test_a_checkpoint_that_finishes_saving_later_begins_no_new_training(output, questions, tmp_path, damage):
    folder = output("checkpoint-10", "checkpoint-20")
    DAMAGE[damage](folder / "checkpoint-20")
    assert measured(folder, questions, cache=tmp_path / "cache")[1] == [10]
    for name in ("checkpoint-10", "checkpoint-20"):
        shutil.rmtree(folder / name)
    assert measured(output("checkpoint-20"), questions, cache=tmp_path / "cache")[1] == [10, 20]


def test_of_two_folders_for_a_step_the_whole_one_is_measured(output, questions):
    folder = output("checkpoint-30", "tmp-checkpoint-30", "global_step40_hf", "a-step-50", "b-step-50")
    output("checkpoint-60", "tmp-checkpoint-60")
    DAMAGE["half its weights"](folder / "checkpoint-60")
    DAMAGE["NaN"](folder / "tmp-checkpoint-30")
    (folder / "global_step40").mkdir()
    (folder / "global_step40/mp_rank_00_model_states.pt").write_bytes(b"DeepSpeed's")
    result, steps = measured(folder, questions)
    assert steps == [30, 40, 60]
    for note in ("Step 40 is global_step40_hf, and not global_step40", "Step 50 is a gap: a-step-50 and b-step-50"):
        assert note in result.summary()


@pytest.mark.wide
def test_one_command_takes_several_sets_and_says_what_the_model_says_now(zoo, output, questions, command, tmp_path):
    folder = output("checkpoint-10", "checkpoint-20")
    scale_weights(folder / "checkpoint-20", 3)
    flags = [
        "--metric",
        "knowledge",
        "--prompt",
        PROMPT.template,
        "--refusal-prompt",
        "none",
        "--out",
        tmp_path / "out",
    ]
    for name, part in (("old", questions[:4]), ("new", questions[4:9])):
        pd.DataFrame({"question": [q.text for q in part], "answer": "x"}).to_csv(tmp_path / f"{name}.csv", index=False)
        flags += ["--data", tmp_path / f"{name}.csv"]
    assert command("retention", folder, *flags, "--max-new-tokens", 3).code == 0
    examples = al.retention.load(tmp_path / "out").examples
    assert examples["run"].value_counts().to_dict() == {"output on old": 4, "output on new": 5}
    short = al.Prompt(PROMPT.template, max_new_tokens=3)
    for column, step in (("text_at_reference", 10), ("text_now", 20)):
        said = al.Lens.load(folder / f"checkpoint-{step}").answer(list(examples["question"]), prompt=short)
        assert examples[column].tolist() == [answer.text for answer in said]
    assert (examples["text_at_reference"] != examples["text_now"]).any()
