"""Gold answers that are numbers, intervals or formulas, which are compared by value."""

import re
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from anchor_lens.data.extraction import key_phrase
from anchor_lens.data.extraction.amounts import Amount, amounts, equation, without_markup
from anchor_lens.data.extraction.final_answer import NEAR, final_amount, final_part
from anchor_lens.data.extraction.words import word_set
from anchor_lens.data.grading.terms import Terms, content, terms
from anchor_lens.data.grading.verifier import Verifier

_ROUGHLY = re.compile(r"(?:\s|[~$]|about|around|approximately|roughly|between|from|(?-i:[a-z]) ?=)*+", re.I)
_UNIT = re.compile(
    r"\s*+(?!(?:[ap]m|bce?|ad|ce)\b)"
    r"(?:°\s?[CF]?|[a-z][a-z/]*(?:\^[23]|[²³])?(?: [a-z]+| Celsius| Fahrenheit){0,2})?[\s.]*+"
)
_WORDS = re.compile(r"(?<![\\{a-zA-Z])(?!sqrt|sin|cos|tan|log|exp|and\b)[a-zA-Z]{3}|^[A-Z*]{5,}$")
_TO = re.compile(r"\s?(?:[-–—]|to)\s?")
_OR = re.compile(r"(?: [a-z]+)?,? +or +(?:maybe |perhaps )?(?:[a-z] ?= ?)?")
_BOUND = re.compile(r"(?:\b(?:more|less|fewer|greater) than|[<>]) *\Z", re.I)
_NO_INTERVAL = re.compile(r"\b(?:scores?|scoreline|result|record|odds|ratio|vote|formation|phone|code)\b", re.I)
_LONGEST_AMOUNT = 1000
# The letters that are left out are units: 5m, 5g, 5s.
_FACTOR = re.compile(r"!+|(?: ?[abeijnqrtuwxyzα-λξ-ω]|ab|bc|abc|mn)(?![\w'’-]|\.\w)")
_TYPESET = re.compile(r" ?(?:[}$]|\\[)\]])")
_ENDS = re.compile(r" *(?:[.,;\n]|\Z)")
# An unknown with a coefficient, a power or another term. The x of "3x4" is a sign.
_IN_UNKNOWNS = re.compile(r"^(?!.*[a-z]{3})(?![a-zA-Z]'*[(_]).*(?:\d[a-z](?![\d$(.])|[a-z][-+^]|[-+][a-z])")
_SYMBOLS = {"$": "dollars", "£": "pounds", "€": "euros", "¥": "yen", "%": "percent"}
_SHORT_UNITS = {"m": "metres", "mm": "millimetres", "g": "grams", "h": "hours", "hr": "hours", "min": "minutes"} | {
    "mins": "minutes",
    "sec": "seconds",
    "mi": "miles",
    "oz": "ounces",
    "c": "celsius",
    "centigrade": "celsius",
    "f": "fahrenheit",
}
_MEASURES = frozenset(
    terms(word)[0].key
    for word in word_set(
        "dollars cents pounds pence euros yen percent seconds minutes hours days weeks months years decades centuries "
        "millimetres centimetres metres kilometres inches feet yards miles grams kilograms tons ounces litres gallons "
        "celsius fahrenheit kelvin mph"
    )
)


# Each unit in terms of the first of its kind. Only exact ratios are here: a month is no fixed number of days.
_RATIOS = [
    {terms(unit)[0].key: Fraction(size) for unit, size in sizes.items()}
    for sizes in (
        {"seconds": "1", "minutes": "60", "hours": "3600", "days": "86400", "weeks": "604800"},
        {"months": "1", "years": "12", "decades": "120", "centuries": "1200"},
        {"metres": "1", "millimetres": "0.001", "centimetres": "0.01", "kilometres": "1000"}
        | {"inches": "0.0254", "feet": "0.3048", "yards": "0.9144", "miles": "1609.344"},
        {"grams": "1", "kilograms": "1000"},
        {"ounces": "1", "pounds": "16"},
        {"cents": "1", "dollars": "100"},
    )
]


class Quantity(NamedTuple):
    """The values from `low` to `high`, which are equal for one number."""

    low: Fraction
    high: Fraction
    measures: frozenset[str]
    """Its currency or unit, as far as we know them."""
    places: int
    """How many digits follow its decimal point."""


def _quantity(text: str, first: Amount, last: Amount) -> Quantity | None:
    if first.value is None or last.value is None:
        return None
    written = text[first.start : last.end]
    after: Terms = terms(re.split(r"[,;(\n\d]|\. |\b(?:per|an?|each|every|in|for|or)\b|/", text[last.end :][:NEAR])[0])
    names = [name for symbol, name in _SYMBOLS.items() if symbol in written] + [
        term.word for term in content(after[:2])
    ]
    measures = _MEASURES & {term.key for name in names for term in terms(_SHORT_UNITS.get(name, name))}
    # The scale of "2 to 3 million" holds for both ends.
    scale = re.search(r"(?:thousand|illion)\Z", written) and first is not last and text[first.end - 1].isdigit()
    low = first.value * (amounts(f"1 {written.split()[-1]}")[0].value or 1) if scale else first.value
    places = re.search(r"\.(\d+)", written)
    return Quantity(low if low <= last.value else first.value, last.value, measures, len(places[1]) if places else 0)


def _is_unit(text: str) -> bool:
    """Whether `text` is no more than a unit or a thing counted: "12 Angry Men" is no amount."""
    return bool(_UNIT.fullmatch(text)) or (text.strip().isalpha() and terms(text)[0].key in _MEASURES)


def _holds(wanted: Quantity, given: Quantity) -> bool:
    """Whether `given` lies within `wanted`. 25% is both 25 and 1/4, unless it is compared with a percentage."""
    if wanted.measures and given.measures and wanted.measures.isdisjoint(given.measures):
        return any(
            wanted.low * sizes[ours]
            <= given.low * sizes[theirs]
            <= given.high * sizes[theirs]
            <= wanted.high * sizes[ours]
            for sizes in _RATIOS
            for ours in wanted.measures & sizes.keys()
            for theirs in given.measures & sizes.keys()
        )
    shift = ("percent" in wanted.measures) - ("percent" in given.measures)
    scales = {Fraction(1), Fraction(100) ** shift} if len(wanted.measures | given.measures) == 1 else {Fraction(1)}
    return any(
        wanted.low <= given.low * scale <= given.high * scale <= wanted.high
        or _is_rounded(wanted.low / scale, given)
        or _is_rounded(given.low * scale, wanted)
        for scale in scales
    )


def _is_rounded(exact: Fraction, decimal: Quantity) -> bool:
    """Whether `decimal` gives three or more digits of a fraction that has no end, as 0.667 does of 2/3."""
    is_endless = (exact * 10**100).denominator > 1
    is_precise = decimal.places > 0 and abs(decimal.low) * 10**decimal.places >= 100
    return is_endless and is_precise and decimal.low == decimal.high == round(exact, decimal.places)


_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?:(?<![\\a-z])sqrt|√) ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
        (r"(?<![\\a-zA-Z])(pi|sin|cos|tan|log|ln|exp)(?![a-zA-Z])", r"\\\1 "),
        (r"\*\*", "^"),
        (r",? (?:or|and) ", ", "),
        (r"\^(?:\(([^()]*)\)|(-?\d+))", r"^{\1\2}"),
        (r"(?<=\d) x (?=\d)", "*"),
        (r"(?<!\\)\$", ""),
    )
]
_SIGNS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "²": "^2", "³": "^3"}
    | {"−": "-", "×": "*", "·": "*", "÷": "/", "\n": " "}
)


def _latex(formula: str) -> str:
    formula = formula.translate(_SIGNS)
    for pattern, replacement in _LATEX:
        formula = pattern.sub(replacement, formula)
    return formula.strip()


def _squeezed(formula: str) -> str:
    return "".join(_latex(formula).split())


def _whole(source: str, text: str, amount: Amount) -> Amount:
    """`amount` or, if a letter or a factorial sign belongs to it, the formula that they make: "5i", "5!".

    `text` is `source` without its markup.
    """
    tail = _FACTOR.match(text, amount.end)
    if not tail or not text[amount.end - 1].isdigit():
        return amount
    is_typeset = _TYPESET.match(source, tail.end())
    is_alone = len(source) < NEAR and source.strip() == text[amount.start : tail.end()] and len(source.strip()) <= 3
    # In prose "5!" is an exclamation, and a letter after a space is a word or a unit.
    if tail[0][0] in "! " and not (is_typeset or is_alone):
        return amount
    return Amount(amount.start, tail.end(), None)


class Reckoning:
    """What a reply gives as its result. Each part is worked out once, and only if a gold answer calls for it."""

    def __init__(self, question: str, reply: str, verifier: Verifier) -> None:
        self.question = question
        self.reply = reply
        self._verifier = verifier

    @cached_property
    def _text(self) -> str:
        (start, end), _ = final_part(self.question, self.reply)
        return " " * start + without_markup(self.reply[start:end])

    @cached_property
    def _amounts(self) -> list[Amount]:
        return [_whole(self.reply, self._text, amount) for amount in amounts(self._text)]

    @cached_property
    def _final(self) -> Amount | None:
        amount = final_amount(self.question, self.reply)
        return _whole(self.reply, self._text, amount) if amount else None

    @cached_property
    def _offered(self) -> Amount | None:
        """The final amount or, in a reply with no working, the one in its key phrase."""
        if self._final or not self._amounts:
            return self._final
        start, end = key_phrase(self.question, self.reply) or (0, 0)
        inside = [amount for amount in self._amounts if amount.start < end and start < amount.end]
        return next(iter(inside or [amount for amount in self._amounts if amount.value is None]), None)

    @cached_property
    def _guesses(self) -> list[Quantity | None]:
        """The offered amount, as an interval if it is an end of one, and any other that "or" joins to it."""
        offered = self._offered
        if not offered:
            return []
        index = self._amounts.index(offered)
        is_bare = not re.search("[a-zA-Z=]", self._text)
        guesses = [_quantity(self._text, offered, offered)]
        for other in self._amounts[max(index - 1, 0) : index + 2]:
            first, last = sorted((offered, other), key=lambda amount: amount.start)
            gap = self._text[first.end : last.start]
            if _TO.fullmatch(gap) or (gap == " and " and self._text.endswith("etween ", 0, first.start)):
                guesses[0] = _quantity(self._text, first, last)
            elif (_OR.fullmatch(gap) or (gap == ", " and is_bare)) and (rival := _quantity(self._text, other, other)):
                own = guesses[0]
                if own and (rival.measures == own.measures or not rival.measures or not own.measures):
                    guesses.append(rival)  # "90 minutes or 1.5 hours" is one guess.
        return guesses

    def gives(self, alias: str) -> bool | None:
        """Whether the reply's result has the value of `alias`. None where the words must decide."""
        if len(alias) > _LONGEST_AMOUNT and _WORDS.search(alias):
            return None
        gold = without_markup(re.sub(r"\\boxed\{(.*)\}", r"\1", alias))
        found = [_whole(alias, gold, amount) for amount in amounts(gold)]
        if not found or not (lead := _ROUGHLY.match(gold)):
            return None
        first = found[0]
        last = found[-1]
        is_formula = any(amount.value is None for amount in found) or "=" in gold[lead.end() :]
        if is_formula and not _WORDS.search(gold):
            return self._gives_formula(alias if "\\begin" in alias else gold)
        if lead.end() < first.start or not _is_unit(gold[last.end :]) or len(found) > 2:
            return None
        if first is not last and not self._is_interval(gold, first, last):
            return None
        wanted = _quantity(gold, first, last)
        if not wanted or not (offered := self._offered):
            return None
        if self._closes_condition(offered):
            return False
        if offered.value is None:
            is_result = self._final or (len(self._amounts) == 1 and _ENDS.match(self._text, offered.end))
            return self._gives_formula(str(wanted.low)) if is_result and first is last else None
        before = self._text[max(offered.start - NEAR, 0) : offered.start]
        is_bound = _BOUND.search(before) or re.search(r"(?i)(?:\bnot|n['’]t) \Z", before)
        if not is_bound and all(guess and _holds(wanted, guess) for guess in self._guesses):
            return self._counts_the_same(gold[last.end :], offered) or None
        is_whole_reply = re.fullmatch(r"\W*(?:\w+ than )?\W*", before) and len(self._amounts) == 1
        return False if self._final or (is_whole_reply and len(self._text.split()) <= 4) else None

    def _closes_condition(self, amount: Amount) -> bool:
        """Whether `amount` is one side of an equation in unknowns, as in "2x + y = 0", and not the value asked for."""
        *others, _ = equation(self._text, amount).split("=")
        sides = [_squeezed(side) for side in others]
        asked = _squeezed(without_markup(self.question))
        # A side that names one unknown, or is a sum of numbers, makes the equation a result.
        return bool(sides) and all(_IN_UNKNOWNS.search(side) and side not in asked for side in sides)

    def _counts_the_same(self, unit: str, offered: Amount) -> bool:
        """False for "5 cats" against "5 dogs", and "44 BC" against "44". The words decide those."""
        wanted = {term.key for term in content(terms(unit))}
        after = terms(re.split(r"[^\w ]", self._text[offered.end : offered.end + NEAR])[0])[:2]
        if re.match(r"\s*(?i:B\.?C)", self._text[offered.end : offered.end + NEAR]):
            return False
        if not wanted or not after or not after[0].is_content or not _MEASURES.isdisjoint(wanted):
            return True
        return any(term.key in wanted or term in terms(self.question) for term in after)

    def _is_interval(self, gold: str, first: Amount, last: Amount) -> bool:
        """Not a score, and not two years: "1914-1918" is not answered by 1916."""
        gap = gold[first.end : last.start]
        is_joined = _TO.fullmatch(gap) or (gap == " and " and "between" in gold.lower())
        are_years = re.fullmatch(r"[12]\d{3}\D+\d{2,4}", gold[first.start :].strip(" ."))
        if are_years and "between" not in gold.lower() and not re.search(r"(?i)\bhow\b", self.question):
            return False
        rises = first.value is not None and last.value is not None and first.value < last.value
        return bool(is_joined and rises and not _NO_INTERVAL.search(self.question))

    def _gives_formula(self, gold: str) -> bool:
        (start, end), _ = final_part(self.question, self.reply)
        part = self.reply[start:end].strip(" .$")
        if _squeezed(gold) == _squeezed(without_markup(part)):
            return True
        if self.reply[start - 1 : start] == "{" or "\\begin" in part or gold.count("=") > 1 or not self._offered:
            given = part if "\\" in part or len(part.split()) == 1 or self._offered else ""
        elif "=" in gold or re.search(r"[<>≤≥]|\\[lg]e", gold):
            given = equation(self._text, self._offered)
        else:
            given = self._text[self._offered.start : self._offered.end]
        if _squeezed(given) == _squeezed(gold):
            return True
        # "165 + 45" has the value that was asked for, and is no answer.
        is_echo = self._offered and self._offered.value is None and _squeezed(given) in _squeezed(self.question)
        return bool(given) and not is_echo and self._verifier.same(_latex(gold), _latex(given))
