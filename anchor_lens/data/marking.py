"""An answer's spans marked in its text, for notebooks and the report."""

import json
from collections.abc import Sequence
from itertools import accumulate, groupby

from anchor_lens.data.spans import Example
from anchor_lens.display import consecutive, html_text

_COLOURS = {"exact_question": "#cfe6f7", "exact_answer": "#ffe0b0"}
_HIGHLIGHTED = ("question", "exact_question", "random_0", "exact_answer")


def marked_html(example: Example, tokens: Sequence[str], reply: str, start: int = 0) -> str:
    """The tokens from a position on, with the exact spans coloured. An edited answer has none, and is shown plain."""
    colours = {at: colour for name, colour in _COLOURS.items() for at in example.spans[name]}
    runs = groupby(range(start, len(tokens)), colours.get)
    marked = "".join(html_text("".join(tokens[at] for at in run), colour) for colour, run in runs)
    return marked or html_text(f"{example.question.text}\n{reply}")


def highlights(example: Example, tokens: Sequence[str]) -> str:
    """As JSON, the ranges of characters that some spans cover in the joined tokens, less a leading space."""
    edges = [0, *accumulate(map(len, tokens))]

    def covered(run: list[int]) -> list[int]:
        return [edges[run[0] + 1] - len(tokens[run[0]].lstrip()), edges[run[-1] + 1]]

    return json.dumps({n: list(map(covered, consecutive(example.spans.get(n, ())))) for n in _HIGHLIGHTED if tokens})
