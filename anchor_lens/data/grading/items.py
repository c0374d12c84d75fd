"""Grades one item of a list by the list of all right ones.

1. An item that spells a gold answer is right, whatever its case, accents, punctuation or article.
2. With a short gold list, `grade` decides on any other item, by its rules for other wordings.
3. Among thousands of names, such likenesses also occur by chance. So with a long list, an item cannot be checked if it
   begins a gold name or nearly spells one, and is otherwise wrong.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grading.graders import Grade, grade
from anchor_lens.data.grading.refusals import is_refusal

LONG_LIST = 100
_SHORT_FORMS = {"st": "saint", "ste": "sainte", "mt": "mount", "ft": "fort", "&": "and"}
_NEAR_SPELLING = 0.8
"""The least share of letters that need no change."""


def item_key(name: str) -> str:
    """Return a name in one spelling, so that "St. John's" and "Saint Johns" are the same."""
    words = re.findall(r"(?:[^\W_]|[+#])+|&", re.sub(r"'|(?<=\b\w)\.(?!\d)", "", fold(name)))
    if len(words) > 1 and words[0] == "the":
        words = words[1:]
    return " ".join(_SHORT_FORMS.get(word, word) for word in words)


@lru_cache(maxsize=8)
def _keys(gold: tuple[str, ...]) -> tuple[list[str], set[str]]:
    """Return the gold answers' keys, and the set of those without their spaces."""
    keys = list(dict.fromkeys(filter(None, map(item_key, gold))))
    return keys, {key.replace(" ", "") for key in keys}


def grade_item(item: str, gold: Sequence[str], question: str) -> Grade:
    keys, unspaced = _keys(tuple(gold))
    # In "Lyon, France", what follows the comma only says where the item is.
    spellings = [item_key(item), item_key(item.partition(", ")[0])]
    if any(spelling.replace(" ", "") in unspaced for spelling in spellings):
        return Grade.CORRECT
    if is_refusal(item):
        return Grade.ABSTAINED
    if len(gold) <= LONG_LIST:
        return grade(item, gold, question)
    key = spellings[-1]
    begins_a_name = any(longer.startswith(f"{key} ") for longer in keys)
    nearest = process.extractOne(key, keys, scorer=Levenshtein.normalized_similarity, score_cutoff=_NEAR_SPELLING)
    return Grade.UNGRADED if begins_a_name or nearest else Grade.INCORRECT
