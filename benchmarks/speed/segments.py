"""What reading every segment costs, beside reading each reply once: `python benchmarks/speed/segments.py MODEL`.

Both sides read one layer under the question's cut, of lists with eight items. Memory is the peak beyond what the
process held before, each size in a process of its own.
"""

import argparse
import multiprocessing
import random
import statistics

from peak import time_and_memory

import anchor_lens as al


def replies(lens: al.Lens, count: int) -> al.Answers:
    """The model need not score the lists, so they are only encoded."""
    questions = al.load_questions("geography")
    names = sorted({question.subject or "" for question in questions})
    chance = random.Random(0)
    texts = []
    for number in range(count):
        question = questions[number % len(questions)]
        prompt = f"Question {number}: {question.text}\nAnswer:"
        texts.append(lens.encode(prompt, f" {', '.join(chance.sample(names, 8))}", spans={"subject": question.subject}))
    return al.Answers(tuple(texts))


def read(lens: al.Lens, rows: al.Answers, layer: int) -> tuple[float, float]:
    return time_and_memory(lambda: lens.read(rows, "mlp_out", "answer", layers=layer, hooks=[al.hooks.knockout()]))


def memory(model: str, count: int, layer: int) -> float:
    lens = al.Lens.load(model, device="cpu")
    segments = replies(lens, count).segments("items")
    read(lens, segments[:8], layer)
    return read(lens, segments, layer)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--replies", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layer", type=int, help="by default the last")
    parser.add_argument("--sizes", type=int, nargs="*", default=[200, 2000], help="the numbers of replies, for memory")
    options = parser.parse_args()

    lens = al.Lens.load(options.model, device="cpu")
    if options.layer is None:
        options.layer = lens.n_layers - 1
    whole = replies(lens, options.replies)
    segments = whole.segments("items")
    read(lens, whole[:8], options.layer)
    ratios = []
    for _ in range(options.rounds):
        of_replies, of_segments = (read(lens, rows, options.layer)[0] for rows in (whole, segments))
        ratios.append(of_segments / of_replies)
        print(
            f"{len(whole)} replies take {of_replies:.1f} s, their {len(segments)} segments {of_segments:.1f} s",
            flush=True,
        )
    print(f"The segments take {statistics.median(ratios):.2f} times as long", flush=True)

    for count in options.sizes:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(f"{count} replies: {pool.apply(memory, (options.model, count, options.layer)):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
