"""A tiny model in training, and settings under which its nonsense is sometimes right."""

import zlib

import transformers

import anchor_lens as al

# A random model never ends its line, so these stop it within a few tokens.
PROMPT = al.Prompt("Q: {question}\nA:", stop=tuple("eo"), max_new_tokens=6)


def coin(prediction, gold, question):
    return zlib.crc32(f"{prediction}{question}".encode()) % 3 > 0


SETTINGS = {"prompt": PROMPT, "grader": coin, "refusal_prompt": None, "samples": 3}


def trainer(zoo, folder, wrap=lambda model: model, family="gpt2", **more):
    """GPT-2 has dropout, so training depends on the model's mode and on the random state."""
    transformers.set_seed(0)
    model = wrap(transformers.AutoModelForCausalLM.from_pretrained(zoo.folder(family)))
    rows = [{"input_ids": list(range(n, n + 8)), "labels": list(range(n, n + 8))} for n in range(2, 34)]
    options = {"max_steps": 4, "logging_steps": 2, "save_steps": 2, "learning_rate": 2e-3, "report_to": "none"}
    options["dataloader_pin_memory"] = False
    arguments = transformers.TrainingArguments(folder, disable_tqdm=True, **options | more)
    return transformers.Trainer(model, arguments, train_dataset=rows, processing_class=zoo.tokenizer)
