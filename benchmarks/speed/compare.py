"""Time one job in anchor-lens and its rivals, side by side: `python benchmarks/speed/compare.py DATA...`."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median
from unittest.mock import patch

import numpy as np
import rivals
import torch
from counting import counting, describe
from job import CUTS, SETTINGS, Activations, read_position

import anchor_lens as al
from anchor_lens.core.cuts import cuts_of
from anchor_lens.core.measuring import Asking, Measuring
from anchor_lens.core.scheduling import measure_each
from anchor_lens.core.shards import Shard
from anchor_lens.data.encoder import Encoder
from anchor_lens.model.engine.rounding import relative_errors

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]


def ours(lens: al.Lens, encoder: Encoder, questions: al.Questions) -> tuple[Activations, list[al.Answer]]:
    activations = {}
    answers = []

    def keep(shard: Shard) -> None:
        answers.extend(shard.answers)
        for name in ("clean", *CUTS):
            for answer, by_layer in zip(shard.answers, shard.arrays[name].swapaxes(0, 1), strict=True):
                if not np.isnan(by_layer[0, 0]):
                    activations[answer.question.id, name] = torch.from_numpy(by_layer)

    measuring = Measuring(SETTINGS, Asking(lambda _: encoder), cuts_of(SETTINGS), has_controls=True)
    measure_each(lens, measuring, questions, keep, "Measuring")
    return activations, answers


def best_rate(lens: al.Lens) -> float:
    """The most FLOP/s that any of a block's matrix products reaches, at any of several batch sizes."""
    rates = []
    for weight in (p.data for p in lens.model.blocks[0].parameters() if p.ndim == 2):
        for rows in (256, 1024, 4096):
            x = torch.randn(rows, weight.shape[1], device=lens.device)
            seconds = timed(lambda x=x, weight=weight: [x @ weight.T for _ in range(8)] and None)[1]
            rates.append(2 * rows * weight.numel() * 8 / seconds)
    return max(rates)


def needed_tokens(answers: Sequence[al.Answer]) -> tuple[int, int]:
    """The tokens to compute if only the prompt's prefix is shared, and if every common beginning is."""
    per_question = answers[0].spans["question"][0]
    distinct = set()
    for answer in answers:
        per_question += len(answer.ids) - answer.spans["question"][0]
        distinct |= {(answer.ids[: at + 1], ()) for at in range(len(answer.ids))}
        for cut in (answer.spans[span] for span in CUTS.values() if answer.spans.get("random_0") is not None):
            changed = range(cut[0] + 1, read_position(answer) + 1) if cut else ()
            per_question += len(changed)
            distinct |= {(answer.ids[: at + 1], tuple(key for key in cut if key < at)) for at in changed}
    return per_question, len(distinct)


def timed(work: Callable[[], object]) -> tuple[object, float]:
    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    return work(), now() - started


def median_time(work: Callable[[], object], repeats: int) -> tuple[object, float]:
    outcomes = [timed(work) for _ in range(repeats)]
    return outcomes[0][0], median(seconds for _, seconds in outcomes)


def compare(lens: al.Lens, questions: al.Questions, sides: dict[str, Callable], options: argparse.Namespace) -> None:
    """The sides take turns, and each ratio is taken within a round, since a machine's speed drifts."""
    encoder = Encoder(lens.tokenizer, al.Prompt.few_shot())
    n = len(questions)
    block_weights = sum(p.numel() for p in lens.model.blocks.parameters())
    ours(lens, encoder, questions.sample(8))  # the first call of each kernel is slow
    figures = defaultdict(list)
    for _ in range(options.repeats):
        (expected, answers), seconds = timed(lambda: ours(lens, encoder, questions))
        figures["anchor-lens, ms a question"].append(1000 * seconds / n)

        rate = best_rate(lens)
        figures["best GFLOP/s"].append(rate / 1e9)
        unembedding = lens.d_model * lens.model.cfg.d_vocab * sum(len(answer.logprobs) + 1 for answer in answers)
        for label, tokens in zip(("the prefix", "every beginning"), needed_tokens(answers), strict=True):
            limit = 2 * (block_weights * tokens + unembedding) / rate
            figures[f"% of the limit, sharing {label} ({tokens / n:.1f} tokens each)"].append(100 * limit / seconds)

        for name, side in sides.items():
            asked = questions.sample(options.loop_questions) if name == "loop" else questions
            activations, theirs = timed(lambda side=side, asked=asked: side(encoder, asked))
            ids = {question.id for question in asked}
            if set(activations) != {key for key in expected if key[0] in ids}:
                raise SystemExit(f"{name} measured other rows than anchor-lens did.")
            error = max(float(relative_errors(expected[key], value.cpu()).max()) for key, value in activations.items())
            if error > 1e-4:
                raise SystemExit(f"{name} and anchor-lens disagree by {error:.0e}.")
            figures[f"{name}, times as long"].append(theirs / len(asked) / (seconds / n))
            figures[f"{name}, error in millionths"].append(1e6 * error)

    print(f"\n{lens.name} on {n} questions from {questions.name}: the median, and the range of the rounds")
    for label, values in figures.items():
        print(f"  {label}: {median(values):.1f} ({min(values):.1f} to {max(values):.1f})", flush=True)


def profile(lens: al.Lens, questions: al.Questions, sides: dict[str, Callable], options: argparse.Namespace) -> None:
    """Where our time goes: by the size of a pass, and within the passes to the weights' products or the rest."""
    encoder = Encoder(lens.tokenizer, al.Prompt.few_shot())
    adapter = lens.runner.adapter
    forward = adapter.forward
    passes = defaultdict(list)

    def timed_forward(ids: torch.Tensor, **inputs: object) -> torch.Tensor:
        started = time.perf_counter()
        try:
            return forward(ids, **inputs)
        finally:  # a pass that ends early does so with an exception
            kind = "over 64 tokens" if ids.numel() > 64 else "up to 64 tokens"
            passes[kind].append((ids.numel(), time.perf_counter() - started))

    ours(lens, encoder, questions.sample(8))
    with patch.object(adapter, "forward", timed_forward):
        _, seconds = timed(lambda: ours(lens, encoder, questions))
    print(f"\n{lens.name} on {len(questions)} questions from {questions.name}")
    for kind, sizes_and_times in passes.items():
        n_tokens, spent = np.sum(sizes_and_times, axis=0)
        print(f"  {len(sizes_and_times)} passes of {kind}: {n_tokens:.0f} tokens, {spent / seconds:.0%} of the time")
    with torch.profiler.profile() as profiler:
        _, seconds = timed(lambda: ours(lens, encoder, questions))
    events = {event.key: event.self_cpu_time_total / 1e6 for event in profiler.key_averages()}
    products = events["aten::mm"] + events.get("aten::addmm", 0)
    others = sum(events.values()) - products
    print(f"  the weights' products {products / seconds:.0%}, other operations {others / seconds:.0%}, the rest Python")


def count(lens: al.Lens, questions: al.Questions, sides: dict[str, Callable], options: argparse.Namespace) -> None:
    """With as many tokens in a pass, and questions in a batch, as suit a GPU."""
    encoder = Encoder(lens.tokenizer, al.Prompt.few_shot())
    lens.runner.adapter.pass_tokens = 2048
    print(f"\n{lens.name} on {len(questions)} questions from {questions.name}")
    with counting(lens.runner.adapter.network) as counts:
        ours(lens, encoder, questions)
    print(f"  anchor-lens: {describe(counts)}", flush=True)
    for name in sides.keys() - {"loop"}:
        sides[name].size = len(questions)
        with counting(sides[name].model) as counts:
            sides[name](encoder, questions)
        print(f"  {name}: {describe(counts)}", flush=True)


def halve(lens: al.Lens, questions: al.Questions, sides: dict[str, Callable], options: argparse.Namespace) -> None:
    """bfloat16 against float32, on the questions that all three answer alike."""
    encoder = Encoder(lens.tokenizer, al.Prompt.few_shot())
    by_dtype = {}
    print(f"\n{lens.name} on {len(questions)} questions from {questions.name}")
    for each in (lens, al.Lens.load(lens.name, device=options.device, dtype="bfloat16")):
        each.check()
        with counting(each.runner.adapter.network) as counts:
            by_dtype[each.dtype], answers = ours(each, encoder, questions)
        by_dtype[each.dtype, "said"] = {answer.question.id: answer.ids for answer in answers}
        print(f"  {each.dtype}: {describe(counts)}", flush=True)
    rival = rivals.Batched(lens.name, options.device, options.batch, torch.bfloat16)
    theirs = rival(encoder, questions)
    exact = by_dtype[torch.float32]
    said = by_dtype[torch.float32, "said"], by_dtype[torch.bfloat16, "said"], rival.said
    keys = [key for key in exact if len({each.get(key[0]) for each in said}) == 1]
    for name, rounded in (("anchor-lens", by_dtype[torch.bfloat16]), ("batched", theirs)):
        errors = torch.stack([relative_errors(rounded[key].float().cpu(), exact[key]) for key in keys])
        print(f"  {name}: median error {errors.median():.2%}, mean {errors.mean():.2%}, in {len(keys)} reads")


CASES = {"time": compare, "count": count, "half": halve, "profile": profile}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model", action="append")
    parser.add_argument("--questions", type=int, default=192)
    parser.add_argument("--loop-questions", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=32, help="the batched rivals' size")
    parser.add_argument("--repeats", type=int, default=3, help="how many rounds are timed")
    parser.add_argument("--rivals", default="batched,nnsight,loop", help="nnsight must be installed separately")
    parser.add_argument("--case", choices=CASES, default="time")
    options = parser.parse_args()
    for model in options.model or MODELS:
        lens = al.Lens.load(model, device=options.device, dtype="float32")
        lens.check()
        makers = {
            "batched": rivals.Batched,
            "nnsight": rivals.NNsight,
            "loop": lambda *_, bridge=lens.model: lambda *job: rivals.loop(bridge, *job),
        }
        sides = {name: makers[name](model, options.device, options.batch) for name in options.rivals.split(",") if name}
        for source in options.data:
            CASES[options.case](lens, al.load_questions(source, limit=options.questions), sides, options)


if __name__ == "__main__":
    main()
