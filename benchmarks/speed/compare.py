"""Time one job in anchor-lens and its rivals, side by side: `python benchmarks/speed/compare.py DATA...`."""

import argparse
import time
from collections.abc import Callable, Sequence
from statistics import median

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
    encoder = Encoder(lens.tokenizer, al.Prompt.few_shot())
    n = len(questions)
    (expected, answers), seconds = median_time(lambda: ours(lens, encoder, questions), options.repeats)
    print(f"\n{lens.name} on {n} questions from {questions.name}\n  anchor-lens {1000 * seconds / n:.1f} ms a question")

    rate = best_rate(lens)
    block_weights = sum(p.numel() for p in lens.model.blocks.parameters())
    unembedding = lens.d_model * lens.model.cfg.d_vocab * sum(len(answer.logprobs) + 1 for answer in answers)
    for label, tokens in zip(("sharing the prefix", "sharing every beginning"), needed_tokens(answers), strict=True):
        limit = 2 * (block_weights * tokens + unembedding) / rate
        print(
            f"  limit, {label}: {tokens / n:.1f} tokens each at {rate / 1e9:.0f} GFLOP/s, reached {limit / seconds:.0%}"
        )

    for name, side in sides.items():
        asked = questions.sample(options.loop_questions) if name == "loop" else questions
        activations, theirs = median_time(lambda side=side, asked=asked: side(encoder, asked), options.repeats)
        ids = {question.id for question in asked}
        if set(activations) != {key for key in expected if key[0] in ids}:
            raise SystemExit(f"{name} measured other rows than anchor-lens did.")
        error = max(relative_errors(expected[key], value.cpu()).max() for key, value in activations.items())
        ratio = theirs / len(asked) / (seconds / n)
        print(
            f"  {name} {1000 * theirs / len(asked):.1f} ms, {ratio:.1f} times as long, error {error:.0e}",
            flush=True,
        )
        if error > 1e-4:
            raise SystemExit(f"{name} and anchor-lens disagree.")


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


CASES = {"time": compare, "count": count, "half": halve}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--model", action="append")
    parser.add_argument("--questions", type=int, default=192)
    parser.add_argument("--loop-questions", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=32, help="the batched rivals' size")
    parser.add_argument("--repeats", type=int, default=1, help="each timing is the median of this many")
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
