"""The default grader: the order in which its rules apply."""

from collections.abc import Sequence

from anchor_lens.data.extraction.words import fold
from anchor_lens.data.grades import Grade
from anchor_lens.data.grading.aliases import wordings
from anchor_lens.data.grading.claims import alternatives, committed, polarity, without_article
from anchor_lens.data.grading.descriptions import gives_description
from anchor_lens.data.grading.echoes import gives_echo, is_subject, offers_choice
from anchor_lens.data.grading.mentions import mentions, places
from anchor_lens.data.grading.names import gives_name, is_name
from anchor_lens.data.grading.quantities import as_date, gives_amount, gives_date
from anchor_lens.data.grading.refusals import is_refusal
from anchor_lens.data.grading.terms import Terms, terms

# A loose match is trusted only where an answer is expected: this many sentences from the start.
_OPENING = 3


def grade(prediction: str, gold: str | Sequence[str], question: str = "") -> Grade:
    """Grade `prediction` against one accepted answer or several.

    Pass the `question` too, so that a prediction earns nothing by repeating it.
    """
    aliases = [gold] if isinstance(gold, str) else gold
    if prediction.strip() and prediction in aliases[:1]:
        return Grade.CORRECT
    asked = terms(question)
    aliases = _usable(aliases, asked)
    text = committed(prediction)
    if any(_is_verbatim(form, alias) for form in {prediction, text} for alias in aliases):
        return Grade.CORRECT
    said = terms(text)
    if not said:
        return Grade.EMPTY
    if is_refusal(text):
        return Grade.ABSTAINED
    wanted = wordings(aliases, said)
    right = all(any(_gives(row, guess, asked) for row in wanted) for guess in alternatives(said, wanted))
    return Grade.CORRECT if right else Grade.INCORRECT


def _usable(aliases: Sequence[str], asked: Terms) -> Sequence[str]:
    """Without aliases that are just the question's subject, unless the main answer is one too."""
    if offers_choice(asked):
        return aliases
    echoes = [bool(row := without_article(terms(alias))) and is_subject(row, asked) for alias in aliases]
    return aliases if any(echoes[:1]) else [a for a, echo in zip(aliases, echoes, strict=True) if not echo]


def _is_verbatim(prediction: str, alias: str) -> bool:
    said, wanted = without_article(terms(prediction)), without_article(terms(alias))
    if said and wanted:
        return (0, len(said)) in places(wanted, said)
    return bool(alias.strip()) and fold(prediction).strip() == fold(alias).strip()


def _gives(wanted: Terms, said: Terms, asked: Terms) -> bool:
    if len(wanted) == 1 and wanted[0].word in ("yes", "no"):
        return polarity(said) == wanted[0].word
    if len(said) <= 3 and len(said + wanted) > 2 and is_name(wanted) and not any(term.is_capitalised for term in said):
        # Lower case would hide that "guinea-bissau" is a name of its own.
        said = tuple(term._replace(text=term.text.title()) for term in said)
    if any(places(wanted, asked)):
        return gives_echo(wanted, said, asked)
    if mentions(wanted, said, asked):
        return True
    opening = tuple(term for term in said if term.sentence < _OPENING)
    if date := as_date(wanted):
        return gives_date(date, opening, asked)
    if gives_amount(wanted, opening, asked) or gives_name(wanted, opening, asked):
        return True
    return gives_description(wanted, opening, asked)
