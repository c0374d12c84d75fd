"""Cut a text into the pieces that could be an answer or a subject: names, dates, numbers and phrases."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from anchor_lens.data.extraction.vocabulary import (
    MONTHS,
    NAME_PARTICLES,
    NUMBER_WORDS,
    SCALES,
    STOP_WORDS,
)
from anchor_lens.data.extraction.words import Word, ends_sentence, gap_before, words

Kind = Literal["quote", "date", "number", "name", "phrase"]

# A text is read as one letter for each word, after a comma where punctuation precedes it. The letters:
# m month, d day, y year, n other number, N name, o "of", t "the", p particle, s "'s", w other content word.
_GRAMMAR = re.compile(
    r"(?P<date>do?m(?:,?y)?|md(?:,?y)?|mo?,?y|y(?![nNw]))"
    r"|(?P<number>[dyn]+)"
    r"|(?P<name>[Nm](?:[Nm]|(?:ot?|t|p+|s)N)*(?:d(?![wN]))?)"
    r"|(?P<phrase>w+)"
)
_QUOTED = re.compile(r"""(?<!\w)(?:"+[^"\s][^"\n]*"(?!"?\w)|“[^”\n]+”|['‘]\w(?:[^'’\n]|['’]\w)*['’](?!\w))""")
_JOINERS = ("", "-", "–", "&", "/")


@dataclass(frozen=True)
class Chunk:
    """The words `first` to `last`, inclusive."""

    kind: Kind
    first: int
    last: int


class Passage:
    """A text with its words, and what stands between them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = words(text)
        self.gaps = [gap_before(text, self.words, index) for index in range(len(self.words))]
        self.opens_sentence = [not index or ends_sentence(gap) for index, gap in enumerate(self.gaps)]
        self.chunks = list(self._parse())
        """The dates, numbers, names and phrases, in order. They do not overlap."""

    def words_of(self, chunk: Chunk) -> list[Word]:
        return self.words[chunk.first : chunk.last + 1]

    def _parse(self) -> Iterator[Chunk]:
        shape, owners = "", []
        for index, gap in enumerate(self.gaps):
            letters = ("" if gap.strip(" \xa0") in _JOINERS else ",") + self._letter(index)
            shape += letters
            owners += [index] * len(letters)
        kinds: tuple[Kind, ...] = ("date", "number", "name", "phrase")
        for match in _GRAMMAR.finditer(shape):
            kind = next(kind for kind in kinds if match[kind])
            yield Chunk(kind, owners[match.start()], owners[match.end() - 1])

    def quotes(self) -> Iterator[Chunk]:
        """Whatever stands in quotation marks, except the whole text."""
        for match in _QUOTED.finditer(self.text):
            inside = [i for i, word in enumerate(self.words) if match.start() <= word.start < match.end()]
            if 0 < len(inside) < len(self.words):
                yield Chunk("quote", inside[0], inside[-1])

    def _letter(self, index: int) -> str:
        text, key, _, end = self.words[index]
        if key in MONTHS and text[0].isupper():
            return "m"
        if re.fullmatch(r"(?:[12]?\d|3[01])(?:st|nd|rd|th)?", key):
            return "d"
        if re.fullmatch(r"(?:1\d|20)\d\ds?", key):
            return "y"
        if key[0].isdigit() or key in SCALES or (key in NUMBER_WORDS and text.islower()):
            return "n"
        is_initial = len(text) == 1 and self.text[end : end + 1] == "."
        is_plain = key in STOP_WORDS and self.opens_sentence[index] and not is_initial
        if not text.islower() and not is_plain and key != "'s" and (text[0].isupper() or not text.isascii()):
            return "N"
        if key in NAME_PARTICLES:
            return "p"
        return {"of": "o", "the": "t", "'s": "s"}.get(key, "-" if key in STOP_WORDS else "w")
