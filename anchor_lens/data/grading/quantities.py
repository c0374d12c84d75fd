"""Compare a reply by value with a gold answer that is a number, an interval or a formula.

`ReplyResult.gives` does this for one gold answer:

1. Read the gold answer's amounts. If it is more than a number, an interval or a formula with a unit, it is left to the
   rules that compare words.
2. Find the amount that the reply offers: its final result, or else the amount in its key phrase.
3. If either side is a formula, compare the two as text, and then with math-verify.
4. Otherwise the offered number, and each rival that "or" joins to it, must lie within the gold value or interval once
   units are converted.
"""

import re
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import NamedTuple

from anchor_lens.data.extraction import key_phrase
from anchor_lens.data.extraction.amounts import Amount, amounts, equation, without_markup
from anchor_lens.data.extraction.final_answer import NEAR, final_amount, final_part
from anchor_lens.data.extraction.words import word_set
from anchor_lens.data.grading.terms import content, terms
from anchor_lens.data.grading.verifier import Verifier

# What may come before a gold number: "about", "between", "x =".
_ROUGHLY = re.compile(r"(?:\s|[~$]|about|around|approximately|roughly|between|from|(?-i:[a-z]) ?=)*+", re.I)
# What may come after a gold number. An era or a time of day is no unit.
_UNIT = re.compile(
    r"\s*+(?!(?:[ap]m|bce?|ad|ce)\b)"
    r"(?:°\s?[CF]?|[a-z][a-z/]*(?:\^[23]|[²³])?(?: [a-z]+| Celsius| Fahrenheit){0,2})?[\s.]*+"
)
# Ordinary words, which show that a text is not only a formula.
_WORDS = re.compile(r"(?<![\\{a-zA-Z])(?!sqrt|sin|cos|tan|log|exp|and\b)[a-zA-Z]{3}|^[A-Z*]{5,}$")
_TO = re.compile(r"\s?(?:[-–—]|to)\s?")
_OR = re.compile(r"(?: [a-z]+)?,? +or +(?:maybe |perhaps )?(?:[a-z] ?= ?)?")
_BOUND = re.compile(r"(?:\b(?:more|less|fewer|greater) than|[<>]) *\Z", re.I)
# In a question with one of these words, "2-3" is no interval.
_NO_INTERVAL = re.compile(r"\b(?:scores?|scoreline|result|record|odds|ratio|vote|formation|phone|code)\b", re.I)
_LONGEST_AMOUNT = 1000
# A factorial sign or a variable after a number. The letters that are left out are units: 5m, 5g, 5s.
_FACTOR = re.compile(r"!+|(?: ?[abeijnqrtuwxyzα-λξ-ω]|ab|bc|abc|mn)(?![\w'’-]|\.\w)")
_CLOSES_MATH = re.compile(r" ?(?:[}$]|\\[)\]])")
_ENDS_CLAUSE = re.compile(r" *(?:[.,;\n]|\Z)")
# An unknown with a coefficient, a power or another term. The x of "3x4" is a sign.
_IN_UNKNOWNS = re.compile(r"^(?!.*[a-z]{3})(?![a-zA-Z]'*[(_]).*(?:\d[a-z](?![\d$(.])|[a-z][-+^]|[-+][a-z])")
_SYMBOLS = {"$": "dollars", "£": "pounds", "€": "euros", "¥": "yen", "%": "percent"}
_SHORT_UNITS = {
    "m": "metres",
    "mm": "millimetres",
    "g": "grams",
    "h": "hours",
    "hr": "hours",
    "min": "minutes",
    "mins": "minutes",
    "sec": "seconds",
    "mi": "miles",
    "oz": "ounces",
    "c": "celsius",
    "centigrade": "celsius",
    "f": "fahrenheit",
}
# The keys of the units and currencies that the grader knows.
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
    """The keys of its currency or unit, if those are in `_MEASURES`."""
    decimal_places: int


class ReplyResult:
    """The amount that a reply gives as its result. Each property is worked out once, when a gold answer needs it."""

    def __init__(self, question: str, reply: str, verifier: Verifier) -> None:
        self.question = question
        self.reply = reply
        self._verifier = verifier

    def gives(self, alias: str) -> bool | None:
        """Whether the reply's result has the value of the gold answer `alias`. None where the words must decide."""
        if len(alias) > _LONGEST_AMOUNT and _WORDS.search(alias):
            return None
        gold = without_markup(re.sub(r"\\boxed\{(.*)\}", r"\1", alias))
        gold_amounts = [_with_factor(alias, gold, amount) for amount in amounts(gold)]
        lead_in = _ROUGHLY.match(gold)
        if not gold_amounts or not lead_in:
            return None
        is_formula = any(amount.value is None for amount in gold_amounts) or "=" in gold[lead_in.end() :]
        if is_formula and not _WORDS.search(gold):
            # A matrix or another LaTeX environment needs its markup.
            return self._gives_formula(alias if "\\begin" in alias else gold)

        first = gold_amounts[0]
        last = gold_amounts[-1]
        is_interval = len(gold_amounts) == 2
        gold_unit = gold[last.end :]
        if lead_in.end() < first.start or not _is_unit(gold_unit) or len(gold_amounts) > 2:
            return None
        if is_interval and not self._is_interval(gold, first, last):
            return None
        gold_quantity = _quantity(gold, first, last)
        if not gold_quantity:
            return None

        offered = self._offered
        if not offered:
            return None
        if self._closes_condition(offered):
            return False
        if offered.value is not None:
            return self._gives_number(gold_quantity, gold_unit, offered)
        is_result = self._final or (len(self._amounts) == 1 and _ENDS_CLAUSE.match(self._text, offered.end))
        if is_result and not is_interval:
            return self._gives_formula(str(gold_quantity.low))
        return None

    def _is_interval(self, gold: str, first: Amount, last: Amount) -> bool:
        """Whether two gold numbers bound an interval. A score does not, and "1914-1918" is not answered by 1916."""
        says_between = "between" in gold.lower()
        are_years = re.fullmatch(r"[12]\d{3}\D+\d{2,4}", gold[first.start :].strip(" ."))
        # If the question asks "how many", numbers that look like years are counts.
        if are_years and not says_between and not re.search(r"(?i)\bhow\b", self.question):
            return False
        gap = gold[first.end : last.start]
        is_joined = _TO.fullmatch(gap) or (gap == " and " and says_between)
        rises = first.value is not None and last.value is not None and first.value < last.value
        return bool(is_joined and rises and not _NO_INTERVAL.search(self.question))

    @cached_property
    def _text(self) -> str:
        """The reply's final part without markup, padded so that it keeps the reply's offsets."""
        (start, end), _ = final_part(self.question, self.reply)
        return " " * start + without_markup(self.reply[start:end])

    @cached_property
    def _amounts(self) -> list[Amount]:
        return [_with_factor(self.reply, self._text, amount) for amount in amounts(self._text)]

    @cached_property
    def _final(self) -> Amount | None:
        """The amount that the reply declares or that its working arrives at."""
        amount = final_amount(self.question, self.reply)
        return _with_factor(self.reply, self._text, amount) if amount else None

    @cached_property
    def _offered(self) -> Amount | None:
        """The final amount. In a reply that has none, the first amount in its key phrase or else its first formula."""
        if self._final or not self._amounts:
            return self._final
        start, end = key_phrase(self.question, self.reply) or (0, 0)
        in_key_phrase = [amount for amount in self._amounts if amount.start < end and start < amount.end]
        if in_key_phrase:
            return in_key_phrase[0]
        return next((amount for amount in self._amounts if amount.value is None), None)

    @cached_property
    def _guesses(self) -> list[Quantity | None]:
        """The offered amount, or the interval that it is an end of, and then each rival that "or" joins to it."""
        offered = self._offered
        if not offered:
            return []
        index = self._amounts.index(offered)
        is_bare_list = not re.search("[a-zA-Z=]", self._text)
        main_guess = _quantity(self._text, offered, offered)
        rivals = []
        for neighbour in self._amounts[max(index - 1, 0) : index + 2]:
            first, last = sorted((offered, neighbour), key=lambda amount: amount.start)
            gap = self._text[first.end : last.start]
            if _TO.fullmatch(gap) or (gap == " and " and self._text.endswith("etween ", 0, first.start)):
                main_guess = _quantity(self._text, first, last)
            elif _OR.fullmatch(gap) or (gap == ", " and is_bare_list):
                rival = _quantity(self._text, neighbour, neighbour)
                if not main_guess or not rival:
                    continue
                # "90 minutes or 1.5 hours" is one guess in two units.
                is_conversion = rival.measures and main_guess.measures and rival.measures != main_guess.measures
                if not is_conversion:
                    rivals.append(rival)
        return [main_guess, *rivals]

    def _closes_condition(self, amount: Amount) -> bool:
        """Whether `amount` is one side of an equation in unknowns, as in "2x + y = 0", and not the value asked for."""
        other_sides = [_squeezed(side) for side in equation(self._text, amount).split("=")[:-1]]
        question = _squeezed(without_markup(self.question))
        # A side that names one unknown, is a sum of numbers or comes from the question makes the equation a result.
        return bool(other_sides) and all(_IN_UNKNOWNS.search(side) and side not in question for side in other_sides)

    def _gives_formula(self, gold: str) -> bool:
        """Whether the reply's result is the formula `gold`, as written or according to math-verify."""
        (start, end), _ = final_part(self.question, self.reply)
        part = self.reply[start:end].strip(" .$")
        if _squeezed(gold) == _squeezed(without_markup(part)):
            return True

        offered = self._offered
        is_boxed = self.reply[start - 1 : start] == "{"
        if not offered:
            # Prose is not sent to math-verify.
            may_be_formula = "\\" in part or len(part.split()) == 1
            formula = part if may_be_formula else ""
        elif is_boxed or "\\begin" in part or gold.count("=") > 1:
            formula = part
        elif "=" in gold or re.search(r"[<>≤≥]|\\[lg]e", gold):
            formula = equation(self._text, offered)
        else:
            formula = self._text[offered.start : offered.end]
        if _squeezed(formula) == _squeezed(gold):
            return True
        # Asked for 165 + 45, "165 + 45" has the right value and is no answer.
        repeats_question = offered and offered.value is None and _squeezed(formula) in _squeezed(self.question)
        if not formula or repeats_question:
            return False
        return self._verifier.same(_latex(gold), _latex(formula))

    def _gives_number(self, gold: Quantity, gold_unit: str, offered: Amount) -> bool | None:
        """Whether the offered number is the gold quantity. None where the words must decide."""
        before = self._text[max(offered.start - NEAR, 0) : offered.start]
        is_bound_or_denied = _BOUND.search(before) or re.search(r"(?i)(?:\bnot|n['’]t) \Z", before)
        if not is_bound_or_denied and all(guess and _lies_within(gold, guess) for guess in self._guesses):
            return True if self._counts_the_same(gold_unit, offered) else None
        # A wrong number settles the grade only if it is the reply's result, or is nearly all that the reply says.
        opens_reply = re.fullmatch(r"\W*(?:\w+ than )?\W*", before)
        is_whole_reply = opens_reply and len(self._amounts) == 1 and len(self._text.split()) <= 4
        return False if self._final or is_whole_reply else None

    def _counts_the_same(self, gold_unit: str, offered: Amount) -> bool:
        """Whether equal numbers count the same thing. "5 cats" and "5 dogs" do not, and nor do "44 BC" and "44"."""
        text_after = self._text[offered.end : offered.end + NEAR]
        if re.match(r"\s*(?i:B\.?C)", text_after):
            return False
        unit_keys = {term.key for term in content(terms(gold_unit))}
        terms_after = terms(re.split(r"[^\w ]", text_after)[0])[:2]
        if not unit_keys or not terms_after or not terms_after[0].is_content:
            return True
        if not _MEASURES.isdisjoint(unit_keys):  # Known units were compared with the values.
            return True
        return any(term.key in unit_keys or term in terms(self.question) for term in terms_after)


def _with_factor(source: str, text: str, amount: Amount) -> Amount:
    """Return `amount` or, if a letter or a factorial sign belongs to it, the formula that they make: "5i", "5!".

    `text` is `source` without its markup.
    """
    factor = _FACTOR.match(text, amount.end)
    if not factor or not text[amount.end - 1].isdigit():
        return amount
    is_typeset = _CLOSES_MATH.match(source, factor.end())
    is_alone = len(source) < NEAR and source.strip() == text[amount.start : factor.end()] and len(source.strip()) <= 3
    # In prose "5!" is an exclamation, and a letter after a space is a word or a unit.
    if factor[0].startswith(("!", " ")) and not (is_typeset or is_alone):
        return amount
    return Amount(amount.start, factor.end(), None)


def _is_unit(text: str) -> bool:
    """Whether the text after a number is no more than a unit or a thing counted. "12 Angry Men" is no amount."""
    return bool(_UNIT.fullmatch(text)) or (text.strip().isalpha() and terms(text)[0].key in _MEASURES)


def _quantity(text: str, first: Amount, last: Amount) -> Quantity | None:
    """Read the interval from `first` to `last`, or one number if they are the same. Return None for a formula."""
    if first.value is None or last.value is None:
        return None
    written = text[first.start : last.end]
    low = first.value
    # The scale of "2 to 3 million" holds for both ends. That of "500 to 3 million" cannot.
    if first is not last and re.search(r"(?:thousand|illion)\Z", written) and text[first.end - 1].isdigit():
        scale_word = written.split()[-1]
        scale = amounts(f"1 {scale_word}")[0].value or 1
        if low * scale <= last.value:
            low *= scale
    decimals = re.search(r"\.(\d+)", written)
    decimal_places = len(decimals[1]) if decimals else 0
    return Quantity(low, last.value, _measures(written, text[last.end : last.end + NEAR]), decimal_places)


def _measures(written: str, text_after: str) -> frozenset[str]:
    """Return the keys of the known units in a number's symbols ("$", "%") and in the two words after it."""
    # The unit of "5 dollars per hour" is dollars.
    unit_text = re.split(r"[,;(\n\d]|\. |\b(?:per|an?|each|every|in|for|or)\b|/", text_after)[0]
    names = [name for symbol, name in _SYMBOLS.items() if symbol in written]
    names += [term.word for term in content(terms(unit_text)[:2])]
    return _MEASURES & {term.key for name in names for term in terms(_SHORT_UNITS.get(name, name))}


def _lies_within(gold: Quantity, guess: Quantity) -> bool:
    """Whether `guess` lies within `gold`, after converting units and allowing for a rounded fraction."""
    if gold.measures and guess.measures and gold.measures.isdisjoint(guess.measures):
        return _lies_within_converted(gold, guess)
    # Against a number with no unit, 25% is both 25 and 1/4.
    scales = [Fraction(1)]
    if gold.measures == {"percent"} and not guess.measures:
        scales.append(Fraction(100))
    elif guess.measures == {"percent"} and not gold.measures:
        scales.append(Fraction(1, 100))
    return any(
        gold.low <= guess.low * scale <= guess.high * scale <= gold.high
        or _is_rounded(gold.low / scale, guess)
        or _is_rounded(guess.low * scale, gold)
        for scale in scales
    )


def _lies_within_converted(gold: Quantity, guess: Quantity) -> bool:
    """Whether `guess` lies within `gold` in a common unit. False if their units cannot be converted."""
    for sizes in _RATIOS:
        for gold_unit, guess_unit in product(gold.measures & sizes.keys(), guess.measures & sizes.keys()):
            scale = sizes[guess_unit] / sizes[gold_unit]
            if gold.low <= guess.low * scale <= guess.high * scale <= gold.high:
                return True
    return False


def _is_rounded(exact: Fraction, decimal: Quantity) -> bool:
    """Whether `decimal` gives three or more digits of a fraction that has no end, as 0.667 does of 2/3."""
    is_endless = (exact * 10**100).denominator > 1
    is_precise = decimal.decimal_places > 0 and abs(decimal.low) * 10**decimal.decimal_places >= 100
    return is_endless and is_precise and decimal.low == decimal.high == round(exact, decimal.decimal_places)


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
    """Rewrite plain notation such as "sqrt(2)", "x**2" and "π" as LaTeX, which is all that the verifier reads."""
    formula = formula.translate(_SIGNS)
    for pattern, replacement in _LATEX:
        formula = pattern.sub(replacement, formula)
    return formula.strip()


def _squeezed(formula: str) -> str:
    """Return a formula as LaTeX without spaces, for comparing formulas as text."""
    return "".join(_latex(formula).split())
