"""Long prompts and long replies, beside plain `transformers`: `python benchmarks/speed/lengths.py MODEL`.

Each side runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import anchor_lens as al

NEW_TOKENS = 4


def asked(tokenizer, count: int, context_tokens: int) -> list[al.Question]:
    facts = al.load_questions("geography")
    passages = (" ".join(f"{q.text} {q.gold[0]}." for q in facts[start:]) for start in range(count))
    cut = (tokenizer.decode(tokenizer(text, verbose=False).input_ids[:context_tokens]) or None for text in passages)
    return [al.Question(q.text, q.gold, subject=q.subject, context=text) for q, text in zip(facts, cut, strict=False)]


def ours(model: str, device: str, questions: list[al.Question], prompt: al.Prompt):
    lens = al.Lens.load(model, device=device, dtype="float32")
    # No token ends a reply, so that every reply is as long as on the other side.
    lens.runner.adapter.end_tokens = set
    lens.tokenizer.eos_token = None
    lens.check()

    def work():
        answers = lens.answer(questions, prompt=prompt)
        if "{context}" in prompt.template:
            lens.read(answers, "mlp_out", al.span("prompt").after(), hooks=[al.hooks.knockout("subject", mode="mask")])

    return work


def plain(model: str, device: str, questions: list[al.Question], prompt: al.Prompt):
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, attn_implementation="sdpa").to(device)
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    texts = [prompt.template.format(question=q.text, context=q.context) for q in questions]
    length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), prompt.max_new_tokens)

    @torch.no_grad()
    def work():
        for batch in [[text] for text in texts] if "{context}" in prompt.template else [texts]:
            ids = network.generate(
                **tokenizer(batch, padding=True, return_tensors="pt").to(device), **length, do_sample=False
            )
            if "{context}" in prompt.template:  # the same second pass, and without even the cost of a cut
                network.model(ids, use_cache=False).last_hidden_state.cpu()

    return work


def measure(side, *arguments) -> tuple[float, float]:
    work = side(*arguments)
    started = time.perf_counter()
    work()
    peak = (
        torch.cuda.max_memory_allocated()
        if torch.cuda.is_initialized()
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    return time.perf_counter() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--contexts", type=int, nargs="*", default=[2000, 8000])
    parser.add_argument("--reply", type=int, default=500)
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    template = "Q: {question}\nA:"
    with_context = al.Prompt("{context}\n" + template, stop=(), max_new_tokens=NEW_TOKENS)
    cases = {f"a context of {n}": (asked(tokenizer, 1, n), with_context) for n in options.contexts}
    if options.reply:
        cases[f"{options.batch} replies of {options.reply}"] = (
            asked(tokenizer, options.batch, 0),
            al.Prompt(template, stop=(), max_new_tokens=options.reply),
        )
    for name, case in cases.items():
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            own, other = (pool.apply(measure, (side, options.model, options.device, *case)) for side in (ours, plain))
        print(
            f"{name}: {own[0]:.1f} s and {own[1]:.2f} GB, which is {own[0] / other[0]:.2f} times the time "
            f"and {own[1] / other[1]:.2f} times the memory of plain transformers",
            flush=True,
        )


if __name__ == "__main__":
    main()
