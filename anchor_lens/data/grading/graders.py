"""The grades, and the graders that give them: our lexical one, and the two that papers usually report."""

import re
import string
from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import compress

from anchor_lens.data.extraction.final_answer import final_part
from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grading.commitment import guesses
from anchor_lens.data.grading.denials import is_denied
from anchor_lens.data.grading.mentions import (
    contradicts,
    gives_echo,
    is_subject,
    mentions,
    offers_choice,
    places,
    polarity,
    within_reach,
    without_article,
    wordings,
)
from anchor_lens.data.grading.paraphrases import (
    as_date,
    gives_amount,
    gives_date,
    gives_description,
    gives_name,
    is_name,
)
from anchor_lens.data.grading.quantities import Reckoning
from anchor_lens.data.grading.refusals import is_refusal
from anchor_lens.data.grading.terms import REPLIES, Terms, terms
from anchor_lens.data.grading.verifier import Verifier
from anchor_lens.data.replies import answer_in


class Grade(StrEnum):
    """What became of an answer.

    Probes learn `correct` against `incorrect`. The rest are counted and reported: `abstained` ("I don't know"),
    `empty`, `truncated` and `ungraded`. `truncated` is a reply that the token limit cut off before it gave an answer,
    and `ungraded` one with no gold answer or whose formula could not be checked in time.
    """

    CORRECT = "correct"
    INCORRECT = "incorrect"
    ABSTAINED = "abstained"
    EMPTY = "empty"
    TRUNCATED = "truncated"
    UNGRADED = "ungraded"


UNGRADABLE = (Grade.TRUNCATED, Grade.UNGRADED)
"""The grades that say nothing of whether the model knew, and so count neither for an accuracy nor against it."""

Grader = Callable[[str, Sequence[str], str], Grade | str | bool]
"""A function of the prediction, the gold answers and the question's text."""


# A loose match is trusted only where an answer is expected: this many sentences from the start.
_OPENING = 3


def grade(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Grade an answer by its words. This is the grader `lexical`.

    A prediction with no word is `empty`, and one that declines and offers nothing `abstained`. Reasoning, and anything
    from an invented next question onwards, are ignored.

    - Only what follows the last declaration (`Answer:`, `The answer is`, `A:`, `####`, a LaTeX box, `<answer>`) or
      correction ("Canberra? No, Sydney.") is graded. It is found without the gold answer. In it, a gold answer said in
      full counts anywhere, and looser matches in the first three sentences, unless the reply denies them.
    - A reply that opens with another name or number as its answer is not saved by a later mention of the gold.
    - In "Paris or Lyon", and in a bare list where one thing was asked for, every guess must be right.
    - A reply is working if it has an equation or steps of arithmetic, or if the question asks for an amount and gives
      two or more numbers. Only its result, in the last sentence with a number, is compared with a gold number.
    - Formulas are compared by math-verify, in a process of its own, with SymPy's `eval`-based reader off. An answer
      has 10 seconds for all its gold answers together. If that runs out, or a formula has over 1,000 characters, it
      is `ungraded`.
    - In "A or B?", the option that the prediction names first is its choice.
    - Restating the question earns nothing, and nor does an alias that is just a name in it. The first gold answer is
      exempt, so "Monaco" is still the capital of Monaco.

    The rules are for English and know no facts. They miss synonyms that the aliases do not list, and cannot tell three
    places from one address. They accept a more specific phrase ("voice actor" for "actor"), and a gold answer within
    a long prediction that has given no other. A result that comes before its working, with no declaration, is missed.

    Args:
        prediction: The answer.
        gold: The accepted answer, or several.
        question: The question's text, so that an answer earns nothing by repeating it.

    Returns:
        `correct`, `incorrect`, `abstained`, `empty` or `ungraded`.
    """
    aliases = [gold] if isinstance(gold, str) else gold
    if prediction.strip() and prediction in aliases[:1]:
        return Grade.CORRECT
    asked = terms(question)
    rows = _usable({alias: terms(alias) for alias in aliases}, asked)
    reply = answer_in(prediction)
    (start, end), _ = final_part(question, reply)
    text = reply[start:end]
    verifier = Verifier(is_shared=len(rows) > 1)
    reckoning = Reckoning(question, reply, verifier)
    by_value = {alias: reckoning.gives(alias) for alias in rows}
    rows = {alias: row for alias, row in rows.items() if by_value[alias] is None}
    forms = {form: without_article(terms(form)) for form in (prediction, text)}
    if any(_is_verbatim(*form, *alias) for alias in rows.items() for form in forms.items()):
        return Grade.CORRECT
    said = terms(text)
    if is_refusal(text):
        return Grade.ABSTAINED
    if any(by_value.values()):
        return Grade.CORRECT
    if not said:
        return Grade.EMPTY
    wanted = wordings(rows, said)
    reachable = within_reach(wanted, said)
    if all(any(_gives(row, guess, asked) for row in reachable) for guess in guesses(said, wanted, asked)):
        return Grade.CORRECT
    return Grade.UNGRADED if verifier.gave_up else Grade.INCORRECT


def _usable(aliases: dict[str, Terms], asked: Terms) -> dict[str, Terms]:
    """Without aliases that are just the question's subject, unless the main answer is one too."""
    if offers_choice(asked):
        return aliases
    echoes = [bool(row) and is_subject(without_article(row), asked) for row in aliases.values()]
    return aliases if any(echoes[:1]) else dict(compress(aliases.items(), (not echo for echo in echoes)))


def _is_verbatim(prediction: str, said: Terms, alias: str, wanted: Terms) -> bool:
    wanted = without_article(wanted)
    if said and wanted:
        return len(said) <= len(wanted) + 3 and (0, len(said)) in places(wanted, said)
    return bool(alias.strip()) and fold(prediction).strip() == fold(alias).strip()


def _gives(wanted: Terms, said: Terms, asked: Terms) -> bool:
    if len(wanted) == 1 and wanted[0].word in REPLIES:
        return polarity(said) == REPLIES[wanted[0].word]
    if contradicts(wanted, said, asked):
        return False
    if len(said) <= 3 and len(said + wanted) > 2 and is_name(wanted) and not any(term.is_capitalised for term in said):
        # Lower case would hide that "guinea-bissau" is a name of its own.
        said = tuple(term._replace(text=term.text.title()) for term in said)
    if any(places(wanted, asked)):
        return gives_echo(wanted, said, asked)
    if mentions(wanted, said, asked):
        return True
    if wanted[0].word == "not" and wanted[1:] and any(is_denied(said, *place) for place in places(wanted[1:], said)):
        return True  # "wasn't guilty"
    opening = tuple(term for term in said if term.sentence < _OPENING)
    date = as_date(wanted)
    if date:
        return gives_date(date, opening, asked)
    if gives_amount(wanted, opening, asked) or gives_name(wanted, opening, asked):
        return True
    return gives_description(wanted, opening, asked)


_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def exact_match(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Correct if the prediction equals a gold answer after SQuAD's normalisation."""
    return _compare(prediction, gold, str.__eq__)


def substring_match(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Correct if a gold answer occurs anywhere in the normalised prediction: "US" does in "Australia"."""
    return _compare(prediction, gold, str.__contains__)


def _compare(prediction: str, gold: str | Sequence[str], accepts: Callable[[str, str], bool]) -> Grade:
    if not prediction.strip():
        return Grade.EMPTY
    said = _normalize(prediction)
    for alias in [gold] if isinstance(gold, str) else gold:
        # An alias with nothing left after normalising would be a substring of every prediction.
        wanted = _normalize(alias)
        if accepts(said, wanted) if wanted else prediction.lower().split() == alias.lower().split():
            return Grade.CORRECT
    return Grade.INCORRECT


def _normalize(text: str) -> str:
    """Lower case, without ASCII punctuation, articles or extra spaces."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


GRADERS: dict[str, Grader] = {"lexical": grade, "exact": exact_match, "substring": substring_match}
