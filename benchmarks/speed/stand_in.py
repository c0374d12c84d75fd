"""A model of a given shape for timing, where its own weights cannot be had: `stand_in.py MODEL DATA OUT`.

Only MODEL's configuration and tokenizer are read. Random weights would never end an answer, so they are trained
briefly on half of the questions. The stand-in then gives answers of a natural length, some right and some wrong.
"""

import argparse
import random

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

import anchor_lens as al

BATCH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "out"):
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    chance = random.Random(0)
    with torch.device(options.device):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(options.model), dtype=torch.float32)
    taught = al.load_questions(options.data)[::2]
    template = al.Prompt.few_shot().template
    texts = [f"{template.replace('{question}', question.text)} {question.gold[0]}\n" for question in taught]
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.4 / model.config.hidden_size, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, options.steps // 10, options.steps)
    for _ in range(options.steps):
        batch = tokenizer(chance.choices(texts, k=BATCH), padding=True, return_tensors="pt").to(options.device)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=model.device.type == "cuda"):
            loss = model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    model.to(torch.bfloat16).save_pretrained(options.out)
    tokenizer.save_pretrained(options.out)
    print(f"{options.out}: last loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
