"""Replies with their doubtful parts marked, as a page or as plain text. A reply stays text in both."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.display import html_text, printable
from anchor_lens.store import replace_file

OPENS_DOUBT = "⟦"
CLOSES_DOUBT = "⟧"
_WORD_OR_SPACE = re.compile(r"\s+|\S+")
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Doubtful parts</title></head><body>
{}
</body></html>
"""


@dataclass(frozen=True)
class ScoredText:
    question: str
    text: str
    ranges: Sequence[tuple[int, int]]
    """Each token's characters."""
    probabilities: Float[ndarray, " token"]

    def words(self) -> Iterator[tuple[str, float]]:
        """Yield each word with the probability of its most doubtful token, and each space with its surer word's."""
        by_character = np.ones(len(self.text))
        for (start, end), probability in zip(self.ranges, self.probabilities, strict=True):
            by_character[start:end] = np.minimum(by_character[start:end], probability)
        pieces = list(_WORD_OR_SPACE.finditer(self.text))
        lowest = [float(by_character[piece.start() : piece.end()].min()) for piece in pieces]
        for index, piece in enumerate(pieces):
            is_between_words = piece[0].isspace() and "\n" not in piece[0] and 0 < index < len(pieces) - 1
            if is_between_words:
                yield piece[0], max(lowest[index - 1], lowest[index + 1])
            else:
                yield piece[0], 1.0 if piece[0].isspace() else lowest[index]

    def marked(self, threshold: float) -> str:
        """Return the text for a terminal, with brackets around the words whose probability is below the threshold."""
        marked = ""
        for is_doubtful, words in groupby(self.words(), lambda word: word[1] < threshold):
            text = "".join(word for word, _ in words)
            marked += f"{OPENS_DOUBT}{text}{CLOSES_DOUBT}" if is_doubtful else text
        return printable(marked)


class Highlighted(str):
    """A whole HTML page. A notebook shows it, and `save` writes it."""

    text: str
    """The replies for a terminal, with ⟦ ⟧ around their doubtful words."""
    _body: str

    @classmethod
    def of(cls, texts: Sequence[ScoredText], threshold: float) -> "Highlighted":
        key = (
            "The deeper the colour, the less likely a word is to be right. "
            f"Underlined words are below {threshold:.2f}. Point at a word for its probability."
        )
        blocks = [f'<p style="color:#5b636c">{key}</p>']
        for scored in texts:
            words = "".join(_coloured(word, probability, threshold) for word, probability in scored.words())
            blocks.append(f'<p style="font-weight:600;margin:1.4em 0 .3em">{html_text(scored.question)}</p>')
            blocks.append(f'<p style="white-space:pre-wrap;margin:0">{words}</p>')
        style = "font:16px/1.6 sans-serif;max-width:46em;overflow-wrap:anywhere;background:#fff;color:#000;padding:1em"
        body = f'<div style="{style}">{"".join(blocks)}</div>'
        page = cls(_PAGE.format(body))
        page._body = body
        page.text = "\n\n".join(scored.marked(threshold) for scored in texts)
        return page

    def _repr_html_(self) -> str:
        return self._body

    def save(self, path: str | os.PathLike[str]) -> None:
        replace_file(Path(path).expanduser(), self.encode(errors="backslashreplace"))


def _coloured(word: str, probability: float, threshold: float) -> str:
    style = f"background:rgba(213,94,0,{0.75 * (1 - probability):.2f})"
    if probability < threshold:
        style += ";border-bottom:2px solid #8a3000"
    return f'<span style="{style}" title="{probability:.2f}">{html_text(word)}</span>'
