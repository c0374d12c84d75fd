"""What it costs to watch a generation: `python benchmarks/speed/watching.py MODEL`.

1. Watching one layer, beside `lens.answer` and beside plain `transformers`, on eight replies of one length.
2. The time for a token early and late in a long reply. Attention must read every earlier key, so the model's own passes
   grow dearer. What should stay flat is all the rest: the time of a step, less that inside the model.

Times are those of the processor, on one thread, so that other work on the machine counts for little.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import anchor_lens as al
from anchor_lens.model.engine.call import ModelCall

TEMPLATE = "Q: {question}\nA:"
NEVER_WRITTEN = "\0\0"
"""A stop string, so that looking for one is timed too."""


def seconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    work()
    return clock() - started


def watch(lens: al.Lens, questions: al.Questions, prompt: al.Prompt) -> al.Answers:
    generation = lens.generate(questions, prompt=prompt, site="resid_post", layers=lens.n_layers // 2)
    for step in generation:
        step.stop(step.activations[:, 0, 0].isnan())
    return generation.answers


def side_by_side(lens: al.Lens, options: argparse.Namespace, clock: Callable[[], float]) -> None:
    questions = al.load_questions("geography", limit=8)
    prompt = al.Prompt(TEMPLATE, stop=NEVER_WRITTEN, max_new_tokens=options.reply)
    network = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(options.device)
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    texts = [TEMPLATE.format(question=question.text) for question in questions]
    batch = tokenizer(texts, padding=True, return_tensors="pt").to(options.device)
    length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), options.reply)
    sides = {
        "watching": lambda: watch(lens, questions, prompt),
        "lens.answer": lambda: lens.answer(questions, prompt=prompt),
        "plain transformers": lambda: network.generate(**batch, **length, do_sample=False).cpu(),
    }
    rounds = [{name: seconds(work, clock) for name, work in sides.items()} for _ in range(options.rounds)]
    for name in list(sides)[1:]:
        ratios = [times["watching"] / times[name] for times in rounds]
        print(
            f"Watching 8 replies of {options.reply} tokens takes {statistics.median(ratios):.2f} times as long as "
            f"{name} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def by_length(lens: al.Lens, options: argparse.Namespace, clock: Callable[[], float]) -> None:
    in_model = []
    run = ModelCall.run

    def timed(*arguments: object, **inputs: object) -> object:
        started = clock()
        logits = run(*arguments, **inputs)
        in_model.append(clock() - started)
        return logits

    longest = max(options.lengths)
    prompt = al.Prompt(TEMPLATE, stop=NEVER_WRITTEN, max_new_tokens=longest)
    with patch.object(ModelCall, "run", timed):
        ours = np.diff([clock() for _ in lens.generate("Where is Lima?", prompt=prompt, site="resid_post", layers=0)])
    outside = ours - in_model[-len(ours) :]

    ends = []
    network = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(options.device)
    network.register_forward_hook(lambda *_: ends.append(clock()))
    ids = lens.tokenizer(TEMPLATE.format(question="Where is Lima?"), return_tensors="pt").to(options.device)
    network.generate(**ids, min_new_tokens=longest, max_new_tokens=longest, do_sample=False)
    for length in options.lengths:
        whole, rest, plain = (1000 * np.median(times[length - 50 : length]) for times in (ours, outside, np.diff(ends)))
        print(f"At token {length}: {whole:.1f} ms, {rest:.1f} of them outside the model; transformers {plain:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--reply", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lengths", type=int, nargs="*", default=[200, 2000])
    options = parser.parse_args()

    torch.set_num_threads(1)
    clock = time.process_time if options.device == "cpu" else time.perf_counter
    lens = al.Lens.load(options.model, device=options.device, dtype="float32")
    # No token ends a reply, so that every reply is as long as on the other side.
    lens.runner.adapter.end_tokens = set
    lens.tokenizer.eos_token = None
    lens.check()
    side_by_side(lens, options, clock)
    by_length(lens, options, clock)


if __name__ == "__main__":
    main()
