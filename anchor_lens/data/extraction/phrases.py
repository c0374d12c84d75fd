"""The exact answer, by a rule that needs no model."""

import re

from anchor_lens.data.extraction.bare import bare_answer
from anchor_lens.data.extraction.candidates import candidates
from anchor_lens.data.extraction.chunks import Passage
from anchor_lens.data.extraction.words import CharRange, cover


def key_phrase(question: str, answer: str) -> CharRange | None:
    """The part of `answer` that answers `question`: a bare answer whole, or a sentence's key entity.

    None only if `answer` has no word at all.
    """
    passage = Passage(answer)
    if not passage.words:
        return None
    if bare := bare_answer(question, passage):
        return with_signs(answer, bare)
    scores = candidates(question, passage)
    return with_signs(answer, max(scores, key=scores.__getitem__, default=cover(passage.words)))


def with_signs(text: str, span: CharRange) -> CharRange:
    """`span` with the signs that belong to its words: "-40", "$5", "50%", "C++", "Mercury (planet)"."""
    start, end = span
    if text[start].isdigit() and re.search(r"(?<!\w)[-−$£€¥]\Z", text[max(start - 2, 0) : start]):
        start -= 1
    if sign := re.match(r"%|°|[+#]+(?!\w)", text[end:]):
        end += sign.end()
    if text[end : end + 1] == ")" and text.count("(", start, end) > text.count(")", start, end):
        end += 1
    return start, end
