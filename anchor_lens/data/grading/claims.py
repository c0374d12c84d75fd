"""What a prediction commits to: not its reasoning, a question it invents, or what it denies."""

import re
from collections.abc import Sequence

from anchor_lens.data.extraction.vocabulary import ARTICLES, FUNCTION_WORDS, word_set
from anchor_lens.data.grading.terms import Terms, keys
from anchor_lens.data.grading.word_lists import NEGATIONS
from anchor_lens.data.prompts import THINK_CLOSE, THINK_OPEN

_LABEL = re.compile(r"^\s*(?:A|Answer):")
_NEXT_QUESTION = re.compile(
    r"\s(?:Q|Question)(?: ?\d+)?:"
    r"|(?:\n|(?<=\w\w[.!]) )\s*"
    r"(?:In )?(?i:who|what|which|when|where|why|how|is|are|was|does|did) [^.?\n]{1,300}\?"
)
_TRANSPARENT = FUNCTION_WORDS - {"but", "and"} | word_set("think believe actually really called located")
_REPLIES = {"yes": "yes", "yeah": "yes", "true": "yes", "no": "no", "nope": "no", "false": "no"}
_AFTER_REPLY = FUNCTION_WORDS | NEGATIONS | {"only"}
_VERDICTS = word_set("wrong incorrect false")


def committed(prediction: str) -> str:
    """The prediction after any think block, and before any next question."""
    text = prediction.rpartition(THINK_CLOSE)[2].partition(THINK_OPEN)[0]
    text = _LABEL.sub("", text).strip()
    return _NEXT_QUESTION.split(text, maxsplit=1)[0]


def is_denied(said: Terms, start: int, end: int) -> bool:
    """Whether `said[start:end]` stands in "not Paris", "rather than Paris" or "Paris is not the answer"."""
    index = start
    while index > 0 and said[index].joined:
        index -= 1
        word = said[index].word
        if word in NEGATIONS or (word, said[index + 1].word) in (("rather", "than"), ("instead", "of")):
            return True
        if word not in _TRANSPARENT:
            break
    after = [term.word for term in said[end : end + 3]] + [""] * 3
    if not after[0] or not said[end].joined:
        return False
    if after[0] in ("is", "was"):
        return after[1] in _VERDICTS or (after[1] == "not" and after[2] in ("the", "it", "correct", "right"))
    return after[0] in ("isnt", "wasnt") and after[1] in ("the", "it", "correct", "right")


def alternatives(said: Terms, wanted: Sequence[Terms]) -> list[Terms]:
    """The guesses of a short "Paris or Lyon". Anything else is one guess."""
    forks = [index for index, term in enumerate(said) if term.word == "or" and 0 < index < len(said) - 1]
    if not forks or len(said) > 8 or any("or" in keys(row) for row in wanted):
        return [said]
    return [said[start + 1 : end] for start, end in zip([-1, *forks], [*forks, len(said)], strict=True)]


def without_article(row: Terms) -> Terms:
    return row[1:] if len(row) > 1 and row[0].word in ARTICLES and row[1].joined else row


def polarity(said: Terms) -> str | None:
    """The reply "yes" or "no", if one and only one of them is given."""
    replies = {
        _REPLIES[term.word]
        for index, term in enumerate(said)
        if term.word in _REPLIES
        and (index + 1 == len(said) or not said[index + 1].joined or said[index + 1].word in _AFTER_REPLY)
        and not is_denied(said, index, index + 1)
    }
    return replies.pop() if len(replies) == 1 else None
