"""Fine-tune models on questions about other subjects, and watch what they keep of geography.

python analyses/retention.py TRAINING_DATA [--model M]... [--steps N] [--out DIR]
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments

import anchor_lens as al

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
BATCH = 8


def unrelated(training: al.Questions, evaluation: al.Questions) -> list[al.Question]:
    """The training questions that name no evaluated subject, in the question or in the answer."""
    subjects = {question.subject.casefold() for question in evaluation}
    return [q for q in training if not any(s in f"{q.text} {q.gold[0]}".casefold() for s in subjects)]


def encode(question: al.Question, tokenizer) -> dict[str, list[int]]:
    """The loss covers the answer alone."""
    asked, answer = tokenizer([f"Q: {question.text}\nA:", f" {question.gold[0]}\n"], add_special_tokens=False).input_ids
    return {"input_ids": asked + answer, "labels": [-100] * len(asked) + answer}


def fine_tune(name: str, training: list[al.Question], evaluation: al.Questions, options: argparse.Namespace) -> None:
    tokenizer, short = AutoTokenizer.from_pretrained(name), Path(name).name
    arguments = TrainingArguments(
        options.work / short,
        max_steps=options.steps,
        per_device_train_batch_size=BATCH,
        learning_rate=1e-4,
        warmup_steps=10,
        logging_steps=options.every,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        arguments,
        DataCollatorForSeq2Seq(tokenizer),
        [encode(question, tokenizer) for question in training],
        processing_class=tokenizer,
    )
    replay = evaluation.sample(options.replay_questions)
    trainer.add_callback(
        al.retention.RetentionCallback(trainer, knowledge=evaluation, replay=replay, every=options.every)
    )
    trainer.train()
    trainer.save_state()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="questions to train on, such as popqa")
    parser.add_argument("--model", action="append")
    parser.add_argument("--steps", type=int, default=130)
    parser.add_argument("--every", type=int, default=10)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--replay-questions", type=int, default=30)
    parser.add_argument("--work", type=Path, default=Path("runs/fine-tuning"))
    parser.add_argument("--out", type=Path, default=Path("figures/retention"))
    options = parser.parse_args()

    evaluation = al.load_questions("geography", limit=options.questions)
    training = unrelated(al.load_questions(options.data, limit=2 * BATCH * options.steps), evaluation)
    folders = [options.work / Path(name).name for name in options.model or MODELS]
    for name, folder in zip(options.model or MODELS, folders, strict=True):
        if not (folder / "trainer_state.json").exists():
            fine_tune(name, training, evaluation, options)

    for metric in ("knowledge", "replay"):
        results = [al.retention.load(folder / "retention" / metric) for folder in folders]
        al.figures.save(results, options.out / metric)
        print(*(result.summary() for result in results), sep="\n\n")


if __name__ == "__main__":
    main()
