"""The grades, and the graders that give them: our lexical one, and the two that papers usually report.

The lexical grader, `grade`, works in these steps:

1. Drop the aliases that only repeat the question's subject, and narrow the reply to its final part.
2. Compare by value with each alias that is a number or a formula (`quantities.py`).
3. Accept a reply that is word for word one of the other aliases. Failing that, a refusal abstains (`refusals.py`),
   and then a match by value is correct.
4. Split the reply into the guesses that it commits to (`commitment.py`).
5. Every guess must give some wording of an alias, in full (`mentions.py`) or in other words (`paraphrases.py`).
"""

import re
import string
from collections.abc import Callable, Sequence
from enum import StrEnum

from anchor_lens.data.extraction.final_answer import final_part
from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grading.commitment import guesses
from anchor_lens.data.grading.denials import is_denied
from anchor_lens.data.grading.mentions import (
    contradicts,
    gives_echo,
    is_subject,
    literal_matches,
    mentions,
    offers_choice,
    plausible_wordings,
    polarity,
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
from anchor_lens.data.grading.quantities import ReplyResult
from anchor_lens.data.grading.refusals import is_refusal
from anchor_lens.data.grading.terms import YES_OR_NO, Terms, terms
from anchor_lens.data.grading.verifier import Verifier
from anchor_lens.data.replies import answer_in


class Grade(StrEnum):
    """What became of an answer.

    Probes learn `correct` against `incorrect`. The rest are counted and reported: `abstained` ("I don't know"),
    `empty`, `truncated`, `stopped` and `ungraded`. `truncated` is a reply that the token limit cut off before it gave
    an answer, `stopped` one that was stopped while it was being written, and `ungraded` one with no gold answer or
    whose formula could not be checked in time.
    """

    CORRECT = "correct"
    INCORRECT = "incorrect"
    ABSTAINED = "abstained"
    EMPTY = "empty"
    TRUNCATED = "truncated"
    STOPPED = "stopped"
    UNGRADED = "ungraded"


UNFINISHED = (Grade.TRUNCATED, Grade.STOPPED)
"""The grades of replies that never came to their answer. No grader changes them."""
UNGRADABLE = (*UNFINISHED, Grade.UNGRADED)
"""The grades that say nothing of whether the model knew, and so count neither for an accuracy nor against it."""

Grader = Callable[[str, Sequence[str], str], Grade | str | bool]
"""A function of the prediction, the gold answers and the question's text."""


# A loose match is trusted only where an answer is expected: this many sentences from the start.
_OPENING_SENTENCES = 3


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
    question_terms = terms(question)
    usable_aliases = _without_question_subject({alias: terms(alias) for alias in aliases}, question_terms)
    reply = answer_in(prediction)
    (start, end), _ = final_part(question, reply)
    final_text = reply[start:end]

    verifier = Verifier(is_shared=len(usable_aliases) > 1)
    result = ReplyResult(question, reply, verifier)
    verdicts_by_value = {alias: result.gives(alias) for alias in usable_aliases}
    undecided_aliases = {alias: row for alias, row in usable_aliases.items() if verdicts_by_value[alias] is None}

    # This comes before the check for a refusal, since a gold answer may read like one: "Unknown".
    if _is_verbatim(prediction, undecided_aliases) or _is_verbatim(final_text, undecided_aliases):
        return Grade.CORRECT
    if is_refusal(final_text):
        return Grade.ABSTAINED
    if any(verdicts_by_value.values()):
        return Grade.CORRECT
    reply_terms = terms(final_text)
    if not reply_terms:
        return Grade.EMPTY

    gold_wordings = wordings(undecided_aliases, reply_terms)
    plausible = plausible_wordings(gold_wordings, reply_terms)
    for guess in guesses(reply_terms, gold_wordings, question_terms):
        if not any(_gives(wording, guess, question_terms) for wording in plausible):
            return Grade.UNGRADED if verifier.gave_up else Grade.INCORRECT
    return Grade.CORRECT


def _without_question_subject(aliases: dict[str, Terms], question: Terms) -> dict[str, Terms]:
    """Drop the aliases that are just a name in the question, unless the first alias is one or they are its options."""
    if offers_choice(question):
        return aliases
    subjects = {alias for alias, row in aliases.items() if row and is_subject(without_article(row), question)}
    first_alias = next(iter(aliases), None)
    if first_alias in subjects:
        return aliases
    return {alias: row for alias, row in aliases.items() if alias not in subjects}


def _is_verbatim(text: str, aliases: dict[str, Terms]) -> bool:
    """Whether all of `text` spells one of the aliases, apart from an opening article."""
    reply = without_article(terms(text))
    for alias, alias_terms in aliases.items():
        gold = without_article(alias_terms)
        if reply and gold:
            # No match is more than three terms longer than the alias, so a long reply needs no search.
            if len(reply) <= len(gold) + 3 and (0, len(reply)) in literal_matches(gold, reply):
                return True
        elif alias.strip() and fold(text).strip() == fold(alias).strip():  # Punctuation alone has no terms.
            return True
    return False


def _gives(gold: Terms, guess: Terms, question: Terms) -> bool:
    """Whether one guess gives one wording of a gold answer."""
    if len(gold) == 1 and gold[0].word in YES_OR_NO:
        return polarity(guess) == YES_OR_NO[gold[0].word]
    if contradicts(gold, guess, question):
        return False
    is_short_and_lower_case = len(guess) <= 3 and not any(term.is_capitalised for term in guess)
    if is_short_and_lower_case and len(guess) + len(gold) > 2 and is_name(gold):
        # Lower case would hide that "guinea-bissau" is a name of its own.
        guess = tuple(term._replace(text=term.text.title()) for term in guess)

    if any(literal_matches(gold, question)):
        return gives_echo(gold, guess, question)
    if mentions(gold, guess, question):
        return True
    is_negation = gold[0].word == "not" and len(gold) > 1
    if is_negation and any(is_denied(guess, start, end) for start, end in literal_matches(gold[1:], guess)):
        return True  # "wasn't guilty" for "not guilty"

    opening = tuple(term for term in guess if term.sentence < _OPENING_SENTENCES)
    date = as_date(gold)
    if date:
        return gives_date(date, opening, question)
    return (
        gives_amount(gold, opening, question)
        or gives_name(gold, opening, question)
        or gives_description(gold, opening, question)
    )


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
    aliases = [gold] if isinstance(gold, str) else gold
    normalized_prediction = _normalize(prediction)
    for alias in aliases:
        normalized_alias = _normalize(alias)
        if normalized_alias:
            is_match = accepts(normalized_prediction, normalized_alias)
        else:
            # An alias with nothing left after normalising would be a substring of every prediction.
            is_match = prediction.lower().split() == alias.lower().split()
        if is_match:
            return Grade.CORRECT
    return Grade.INCORRECT


def _normalize(text: str) -> str:
    """Return the text in lower case, without ASCII punctuation, articles or extra spaces."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


GRADERS: dict[str, Grader] = {"lexical": grade, "exact": exact_match, "substring": substring_match}
