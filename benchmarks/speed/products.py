"""What the engine gains by computing W·xᵀ in place of x·Wᵀ in passes of few tokens: `products.py [MODEL]`.

Generation is timed with and without that, in turns, for several numbers of replies at once.
"""

import sys
from statistics import median
from unittest.mock import patch

from compare import timed

import anchor_lens as al

PROMPT = al.Prompt("Q: {question}\nA:", stop=(), max_new_tokens=16)
REPEATS = 3


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    lens = al.Lens.load(model, device="cpu", dtype="float32")
    lens.check()
    for n_replies in (4, 16, 48):
        questions = al.load_questions("geography", limit=n_replies)

        def seconds(questions: al.Questions = questions) -> float:
            return timed(lambda: lens.answer(questions, prompt=PROMPT))[1]

        ratios = []
        for _ in range(REPEATS):
            with patch("anchor_lens.model.engine.arithmetic._FEW_TOKENS", ()):
                without = seconds()
            ratios.append(without / seconds())
        print(f"{n_replies} replies: the usual order takes {median(ratios):.2f} times as long", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
