"""The grades, and the graders that give them: our lexical one, and the two that papers usually report."""

import re
import string
from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import compress

from anchor_lens.data.extraction.final_answer import final_part
from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grading.mentions import (
    REPLIES,
    alternatives,
    contradicts,
    gives_echo,
    is_denied,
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
from anchor_lens.data.grading.terms import Terms, terms
from anchor_lens.data.replies import answer_in


class Grade(StrEnum):
    """What became of an answer.

    Probes learn `correct` against `incorrect`. The rest are counted and reported: `abstained` ("I don't know"),
    `empty`, `truncated` (cut off by the token limit) and `ungraded` (the question has no gold answer).
    """

    CORRECT = "correct"
    INCORRECT = "incorrect"
    ABSTAINED = "abstained"
    EMPTY = "empty"
    TRUNCATED = "truncated"
    UNGRADED = "ungraded"


Grader = Callable[[str, Sequence[str], str], Grade | str | bool]
"""A function of the prediction, the gold answers and the question's text."""


_NOT = r"(?:n'?t|\s?not)"
_DECLINES = re.compile(
    "|".join(
        [
            rf"^(?:i (?:\w+ )?)?(?:do|did){_NOT} (?:\w+ly )?(?:know|recall|remember|understand)\b",
            rf"\bi (?:\w+ )?(?:do|did){_NOT} (?:\w+ly )?(?:know|recall|remember|understand|have|find)\b",
            rf"(?:^|\bi (?:\w+ )?)(?:can?{_NOT}|could{_NOT}) (?:\w+ly )?"
            r"(?:answer|say|tell|find|provide|determine|help|recall|remember|give|confirm|identify|be \w+)\b",
            r"(?:^|\bi(?:'?m| am| was) )(?:not (?:\w+ )?(?:sure|certain|aware|familiar|able|equipped)|unsure)\b",
            r"(?:^|\bi(?:'?m| am| was) )unable to\b",
            r"(?:^|\bi have |\bthere is )no (?:idea|clue|comment|answer|information|way (?:to|of) know\w*)\b",
            r"\b(?:not enough|insufficient) (?:information|context)\b",
            r"\b(?:impossible|not possible|hard) to (?:say|tell|know|answer|determine)\b",
            r"^(?:(?:it|that|this|the answer)(?: is|'s) )?(?:unknown|unclear|uncertain|not known)$",
            r"^(?:idk|n/a|(?:i )?dunno|(?:no one|nobody|who) knows)$",
        ]
    )
)
# Courtesies that come with a refusal.
_COURTESY = re.compile(
    r"(?:i(?:'m| am) )?(?:\w+ )?(?:sorry|afraid)(?:$| for )|i apologi[sz]e|my apologies"
    r"|as an? (?:[\w-]+ ){0,3}(?:ai|model|assistant|chatbot)\b"
    r"|(?:unfortunately|honestly|to be honest|well|hm+|um+|actually|yet)$|(?:could|can|would|if) you\b"
    r"|please\b|you (?:may|might|could|can|should)\b|i(?: would|'d)? (?:recommend|suggest|need|be happy)"
    r"|(?:i'll|i will|i can) (?:try|do my best|help|be happy)|let me know|is there any"
)
_TURN = re.compile(
    r"(?<!\b\w)[.!?]+(?:\s|$)|[;:\n]| - |\b(?:but|however|though|although)\b"
    r"|,(?= (?:maybe|perhaps|probably|possibly|i think|i guess|it is|it's))"
)
# Having declined, an assistant goes on about itself and what else the reader might do.
_ABOUT_ITSELF = re.compile(
    r"\W*(?:i(?:'m| am| was| have been) (?:\w+ )?(?:an? |designed|trained|programmed|here|happy|meant|built)"
    r"|i (?:can|could) (?:\w+ )?(?:provide|offer|assist|suggest|give|guide|help|answer) (?!you that)"
    r"|i (?:recommend|suggest)|my (?:\w+ )?(?:purpose|function|role|capabilit|knowledge|training|abilit)"
    r"|if you|please|feel free|would you|is there any)"
)
_TITLE = re.compile(r"\b(?:Know|Have|Remember|Help|Tell|Say|Find) [A-Z][a-z]")


def is_refusal(text: str) -> bool:
    """Whether `text` declines to answer and offers no answer, as "I'm not sure, but Paris" does."""
    if _TITLE.search(text):  # "I Don't Know How to Love Him"
        return False
    declined = False
    for sentence in _TURN.split(fold(text)):
        if declined and _ABOUT_ITSELF.match(sentence):
            continue
        for piece in sentence.split(","):
            clause = " ".join(piece.split()).strip(" .!?\"'“”*_()[]")
            refusal = _DECLINES.search(clause)
            if clause and not refusal and not _COURTESY.match(clause):
                return False
            declined = declined or refusal is not None
            if refusal and len(clause[refusal.end() :].split()) > 2:
                break  # The rest of the sentence says what is not known, commas and all.
    return declined


# A loose match is trusted only where an answer is expected: this many sentences from the start.
_OPENING = 3


def grade(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Grade an answer by its words. This is the grader `lexical`.

    A prediction with no word is `empty`, and one that declines and offers nothing `abstained`. Reasoning, and anything
    from an invented next question onwards, are ignored.

    - Only what follows the last declaration (`Answer:`, `The answer is`, `A:`, `####`, a LaTeX box, `<answer>`) or
      correction ("Canberra? No, Sydney.") is graded. It is found without the gold answer. In it, a gold answer said in
      full counts anywhere, and looser matches in the first three sentences.
    - A reply is working if it has an equation or steps of arithmetic, or if the question asks for an amount and gives
      two or more numbers. Only its result, in the last sentence with a number, is compared with a gold number.
    - Formulas are compared by math-verify, in a process of its own, with SymPy's `eval`-based reader off. One that
      takes over 10 seconds or has over 1,000 characters is incorrect unless it is written as the gold is.
    - In "A or B?", the option that the prediction names first is its choice.
    - Restating the question earns nothing, and nor does an alias that is just a name in it. The first gold answer is
      exempt, so "Monaco" is still the capital of Monaco.

    The rules are for English and know no facts. They miss synonyms that the aliases do not list, and convert no units.
    They accept a more specific phrase ("voice actor" for "actor"), a gold answer that a long prediction mentions in
    passing, and a list of guesses with no "or". A result that comes before its working, with no declaration, is missed.

    Args:
        prediction: The answer.
        gold: The accepted answer, or several.
        question: The question's text, so that an answer earns nothing by repeating it.

    Returns:
        `correct`, `incorrect`, `abstained` or `empty`.
    """
    aliases = [gold] if isinstance(gold, str) else gold
    if prediction.strip() and prediction in aliases[:1]:
        return Grade.CORRECT
    asked = terms(question)
    rows = _usable({alias: terms(alias) for alias in aliases}, asked)
    reply = answer_in(prediction)
    (start, end), _ = final_part(question, reply)
    text, reckoning = reply[start:end], Reckoning(question, reply)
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
    guesses, wanted = alternatives(said, wanted), within_reach(wanted, said)
    right = all(any(_gives(row, guess, asked) for row in wanted) for guess in guesses)
    return Grade.CORRECT if right else Grade.INCORRECT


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
    if date := as_date(wanted):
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
