"""Train models with GRPO on some of a dataset's questions, and watch all three kinds of retention. Needs TRL.

Repeat the command to resume a training that was interrupted.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import anchor_lens as al

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
# TRL computes the prompt again for every rollout, so one example is all that a processor can afford.
TEMPLATE = "Q: Who wrote Hamlet?\nA: Shakespeare\n\nQ: {question}\nA:"
PROMPTS_A_STEP, ROLLOUTS, REPLY_TOKENS = 4, 4, 8


def is_right(completions: list[str], question: list[str], gold: list[list[str]], **_) -> list[float]:
    """The reward. An answer that does not end its line earns nothing."""
    rows = zip(completions, gold, question, strict=True)
    return [float("\n" in text and al.grade(text.split("\n")[0], *facts) is al.Grade.CORRECT) for text, *facts in rows]


def train(model: str, folder: Path, options: argparse.Namespace) -> None:
    questions = al.load_questions(options.data)
    evaluation = questions.sample(options.questions)
    held_out = {question.id for question in evaluation}
    training = [
        {"prompt": TEMPLATE.format(question=q.text), "question": q.text, "gold": list(q.gold)}
        for q in questions
        if q.id not in held_out
    ]
    settings = GRPOConfig(
        str(folder),
        max_steps=options.steps,
        per_device_train_batch_size=PROMPTS_A_STEP * ROLLOUTS,
        num_generations=ROLLOUTS,
        max_completion_length=REPLY_TOKENS,
        learning_rate=1e-5,
        lr_scheduler_type="constant",
        model_init_kwargs={"dtype": torch.float32},
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        log_completions=True,
        num_completions_to_print=0,
        save_steps=2 * options.every,
        save_total_limit=1,
        report_to="none",
    )
    trainer = GRPOTrainer(model, is_right, settings, Dataset.from_list(training))
    measured = {"knowledge": evaluation, "replay": evaluation.sample(options.replay_questions)}
    prompt = al.Prompt(TEMPLATE, max_new_tokens=2 * REPLY_TOKENS)
    trainer.add_callback(al.retention.RetentionCallback(trainer, **measured, prompt=prompt, every=options.every))
    trainer.train(resume_from_checkpoint=any(folder.glob("checkpoint-*")))
    trainer.save_state()


def gain_from_lessons(replay: al.retention.Retention) -> str:
    """Over all steps, the ratio less that with another question's lesson. Its 95% interval resamples the questions."""
    retries = replay.examples.dropna(subset=["kept", "other_lesson"])
    gains = retries["kept"].astype(float) - retries["other_lesson"].astype(float)
    by_question = gains.groupby(retries["id"]).agg(["sum", "count"]).to_numpy()
    resampled = np.random.default_rng(0).choice(by_question, (2000, len(by_question))).sum(axis=1)
    low, high = np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
    return f"{gains.mean():+.2f} [{low:+.2f}, {high:+.2f}]"


def draw(folders: list[Path], out: Path) -> None:
    by_metric = {
        "replay": [al.retention.load(folder / "retention/replay") for folder in folders],
        "knowledge": [al.retention.load(folder / "retention/knowledge") for folder in folders],
        "groups": [al.retention.read_log(folder, "groups") for folder in folders],
    }
    for metric, results in by_metric.items():
        al.figures.save(results, out / metric, only="retention", width="double")
        print(*(result.summary() for result in results), sep="\n\n")

    # With its two controls, each model needs a panel to itself.
    figure, panels = plt.subplots(1, len(folders), figsize=(7, 2.5), sharey=True, layout="constrained", squeeze=False)
    for ax, folder, replay in zip(panels[0], folders, by_metric["replay"], strict=True):
        print(f"{folder.name}, own lesson less another's: {gain_from_lessons(replay)}")
        al.figures.retention(replay, axes=ax, width="double")
        ax.set_title(folder.name, fontsize=9)
        ax.set_xticks(replay.steps["step"])
        ax.spines[["top", "right"]].set_visible(False)
        ax.label_outer()
        for line in ax.lines:
            line.set(marker="o", markersize=2.5)
        legend = ax.get_legend()
        legend.remove()
    labels = [text.get_text() for text in legend.get_texts()[:3]]
    figure.legend(legend.legend_handles[:3], labels, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    for suffix in ("png", "pdf"):
        figure.savefig(out / f"replay/by_model.{suffix}", dpi=250)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="geography", help="the questions, which are split in two")
    parser.add_argument("--model", action="append")
    parser.add_argument("--steps", type=int, default=28)
    parser.add_argument("--every", type=int, default=4)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--replay-questions", type=int, default=160)
    parser.add_argument("--work", type=Path, default=Path("runs/grpo"))
    parser.add_argument("--out", type=Path, default=Path("figures/retention"))
    options = parser.parse_args()

    folders = {model: options.work / Path(model).name for model in options.model or MODELS}
    for model, folder in folders.items():
        if not (folder / "trainer_state.json").exists():
            train(model, folder, options)

    draw(list(folders.values()), options.out)


if __name__ == "__main__":
    main()
