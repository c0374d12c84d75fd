"""ΔP, flip rate, accuracy and the I-don't-know rate by layer, from Python. Copy it and change the study.

python analyses/layer_curves.py MODEL DATA... [--limit N] [--out DIR]
"""

import argparse
from pathlib import Path

import anchor_lens as al


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--limit", type=int, default=600)
    parser.add_argument("--out", type=Path, default=Path("runs/layer-curves"))
    options = parser.parse_args()

    question_sets = [al.load_questions(source, limit=options.limit) for source in options.data]
    lens = al.Lens.load(options.model)
    results = [al.analyses.pathways(lens, lens.answer(questions)) for questions in question_sets]

    options.out.mkdir(parents=True, exist_ok=True)
    for draw in (al.figures.delta_p, al.figures.flip_rate, al.figures.accuracy, al.figures.idk_rate):
        draw(results).savefig(options.out / f"{draw.__name__}.pdf")
    for result in results:
        print(result.summary())


if __name__ == "__main__":
    main()
