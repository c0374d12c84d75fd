"""Find the numbers and formulas in a text, with their offsets and, for numbers, their exact values.

1. `without_markup` blanks out Markdown and LaTeX decoration. Callers do this first.
2. `amounts` looks for formulas: runs of mathematical characters that hold an operation, split at equals signs.
3. It reads the text between the formulas for numbers, written in digits, as fractions or in words.

`read_number` is separate. It reads one number from words that are already split, for the grader's terms.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from unicodedata import normalize

from anchor_lens.data.extraction.words import NUMBER_WORDS, SCALES

_CARDINALS = NUMBER_WORDS | SCALES
_IRREGULAR_ORDINALS = {"first": 1, "second": 2, "third": 3, "fifth": 5, "eighth": 8, "ninth": 9, "twelfth": 12}
_ORDINALS = _IRREGULAR_ORDINALS | {re.sub("y$", "ie", word) + "th": value for word, value in _CARDINALS.items()}
_DIGITS = re.compile(r"(-?(?:[1-9]\d{0,2}(?:,\d{3})+|(?!00)\d+)(?:\.\d+)?)(?:st|nd|rd|th)?", re.ASCII)


def read_number(keys: Sequence[str]) -> tuple[str, int] | None:
    """Read a number from the start of `keys`. Return it in digits, with the count of keys that it takes up.

    ["2.5", "million", "people"] gives ("2500000", 2). Return None if the first key starts no number.
    """
    written = _DIGITS.fullmatch(keys[0])
    if not written:
        return _read_words(keys)
    value = Decimal(written[1].replace(",", ""))
    key_count = 1
    if len(keys) > 1 and keys[1] in SCALES:
        value *= SCALES[keys[1]]
        key_count = 2
    digits = f"{value:f}"
    if "." in digits:
        digits = digits.rstrip("0").rstrip(".")
    return digits, key_count


def _read_words(keys: Sequence[str]) -> tuple[str, int] | None:
    """Like `read_number`, for a number that is spelt out: ["two", "hundred", "and", "six"] gives ("206", 4)."""
    total = 0  # The finished thousands, millions and so on.
    group = 0  # The part that a later "thousand" or "million" would multiply.
    key_count = 0
    limit = 100  # The next word must be worth less: "twenty one" is one number, "one two" is two.
    for index, key in enumerate(keys):
        follows_scale = 0 < index == key_count and keys[index - 1] in SCALES
        if key == "and" and follows_scale:
            continue
        value = _CARDINALS.get(key, _ORDINALS.get(key))
        if value is None:
            break
        if value == 100:
            group = (group or 1) * 100
            limit = 100
        elif value > 100:
            total += (group or 1) * value
            group = 0
            limit = 100
        elif value < limit:
            group += value
            limit = 10 if value >= 20 else 0
        elif key_count == 1 and 10 < group <= 20 and value >= 10:  # A year: "nineteen eighty-four".
            group = group * 100 + value
            limit = 10 if value >= 20 else 0
        else:
            break
        key_count = index + 1
        if key in _ORDINALS:
            break
    return (str(total + group), key_count) if key_count else None


class Amount(NamedTuple):
    """A number or a formula, from character `start` to `end`."""

    start: int
    end: int
    value: Fraction | None
    """None for a formula. A percentage keeps its face value."""


_DENOMINATORS = {"half": 2, "halve": 2, "quarter": 4} | {
    word: value for word, value in _ORDINALS.items() if 2 < value < 11
}
_NUMBER_WORD = rf"(?:{'|'.join(_CARDINALS)})\b"
_FACTORS = SCALES | {"k": 10**3, "bn": 10**9}
_SCALE = "|".join(SCALES)
# A sign, then one of four forms: a fraction ("1 1/2"), digits ("1,200.5e3"), a fraction in words ("two thirds") or a
# number in words. After that may come "and a half", a scale ("million"), a percent sign and "below zero".
# What follows a caret is an exponent, as in "12 cm^2", and no amount.
_AMOUNT = re.compile(
    rf"""(?<![\w.^])(?<!\d[,:/])(?<!\^[-{{])(?<!\^\{{-)
    (?P<sign>(?<![)%])[-−–]\ ?[$£€¥]|[$£€¥]\ ?[-−–]|(?<![)%])[-−–]|(?<!\d\ )(?:minus|negative)\ [$£€¥]?)?[$£€¥]?
    (?:
        (?:(?P<whole>\d{{1,9}})(?:\ and\ |\ ?(?=[\\¼-¾⅐-⅞])|\ ))?
        (?P<fraction>\d{{1,30}}(?:[/⁄]|\ /\ )\d{{1,30}}(?![/\d]|[.,]\d)|[¼-¾⅐-⅞]
            |\\[dt]?frac(?:\{{-?\d{{1,30}}\}}\{{\d{{1,30}}\}}|\d\d))
      | (?P<digits>(?:[1-9]\d{{0,2}}(?:(?:,(?:\\!)?|\{{,\}}|\\,|[\u2009\u202f])\d{{3}}(?!\d)){{1,20}}+
            |(?!00\d)\d{{1,99}}+)(?:\.\d{{1,99}}+)?+|\.\d{{1,99}}+)(?![:/,.]?\d|(?:st|nd|rd|th|s)\b)
        (?P<power>e[-+]?\d{{1,3}}\b|\ ?(?:[x×*]|\\times|\\cdot)\ ?10\^(?:-?\d{{1,3}}\b|\{{-?\d{{1,3}}\}}))?
      | (?:(?P<count>{_NUMBER_WORD}|an?)[ -]|(?=half\b(?![ -]\w)))(?P<part>{"|".join(_DENOMINATORS)})s?\b
      | (?P<words>{_NUMBER_WORD}(?:(?:[ -]|(?:(?<=hundred)|(?<=thousand))\ and\ ){_NUMBER_WORD}){{0,11}})
    )
    (?P<half>\ and\ a\ half\b)?(?P<scale>\ (?:{_SCALE})\b|(?<=\d)(?:(?-i:k)|bn)\b)?(?:\ ?%)?
    (?P<below>(?:\ degrees?)?\ below\ zero)?""",
    re.I | re.X,
)


def _numbers(text: str, start: int, end: int) -> Iterator[Amount]:
    """Yield the numbers in `text[start:end]`."""
    for match in _AMOUNT.finditer(text, start, end):
        value = _base_value(match)
        if value is None:
            continue
        if match["half"]:
            value += Fraction(1, 2)
        if match["scale"]:
            value *= _FACTORS.get(match["scale"].lower().strip(), 1)
        if match["sign"] or match["below"]:
            value = -value
        yield Amount(match.start(), match.end(), value)


def _base_value(match: re.Match[str]) -> Fraction | None:
    """Return the value of a match of `_AMOUNT` before its sign and scale apply, or None if it has none, like 1/0."""
    if match["digits"]:
        mantissa = Fraction(re.sub(r"[^\d.]", "", match["digits"]))
        exponent = int(re.findall(r"-?\d+", match["power"] or "0")[-1])
        return mantissa * Fraction(10) ** exponent
    if match["fraction"]:
        parts = re.findall(r"-?\d+", normalize("NFKC", match["fraction"]))
        if len(parts) == 1:  # LaTeX writes 1/2 as \frac12.
            parts = list(parts[0])
        numerator, denominator = map(int, parts)
        if denominator == 0:
            return None
        return int(match["whole"] or 0) + Fraction(numerator, denominator)
    if match["part"]:
        numerator = _CARDINALS.get((match["count"] or "").lower(), 1)
        return Fraction(numerator, _DENOMINATORS.get(match["part"].lower(), 1))
    number = _read_words(re.split("[ -]", match["words"].lower()))
    return Fraction(number[0]) if number else None


# A calculator's note, bold type, the marks around mathematics, and a degree sign.
_MARKUP = re.compile(
    r"<<[^<>\n]{0,200}>>|(?<![\w)])\*\*|\*\*(?![\w(])|\\[()\[\] ;]|\\(?=[$%])|\^\{\\circ\}|\^\\circ"
    r"|\\(?:left|right|q?quad)\b|\$(?![-−]?\.?\d)|\\(?:text\w*|mathrm|mathbf|mbox)\{(?P<words>[^{}]{0,200})\}"
)
_EQUALS = r"(?<![<>!])=|≈|\\approx\b"
# A run of what a formula can hold: LaTeX commands, numbers, function names, variables, operators and brackets.
_MATH_RUN = re.compile(
    r"(?:\\[a-zA-Z]+|\\[{},!\\]|\d+(?:[.,]\d+)*|\.\d+|(?<![a-zA-Z])(?:sqrt|pi|sin|cos|tan|log|ln|exp)(?![a-zA-Z])"
    r"|(?<![^\W\d])(?<!['’])(?:[a-zA-Z]|[a-z]{2}(?=[\^²³])|(?<=\d)[xyz]{2,3})(?![^\W\d²³]|['’])"
    r"|[-−+*×÷·/^_=≈<>≤≥±√π∞²³$%{})\[\]&]|(?<!\d )\(|,(?=[^(\[\n]{1,40}[)\]}])| )++"
)
# A run is a formula only if it holds one of these operations.
_OPERATION = re.compile(
    r"\\[a-zA-Z]|[√π∞±]|\b(?:sqrt|sin|cos|tan|log|ln|exp)\b|\d ?pi\b|\bpi ?/|\d[xyz]+\b|(?:\b[a-z]|[\d)])[²³]"
    r"|[\w)}] ?(?:[+*×÷·^<>≤≥]|\*\*|[<>]=) ?[-\w({$\\]|\d [x/] \$?\d|\)\("
    r"|(?<![a-zA-Z])[a-z] ?[-−/] ?(?:[\d(]|[a-z]\b)|[\d)] ?[-−/] ?(?:[a-z]\b|\()|\) ?[-−/] ?\d"
    r"|[(\[{] ?-?[\d./]{1,20},(?!\d{3}) ?-?\d"
)
# A unit of measurement, whose slash or power makes no formula: "5 m/s", "3 cm^2".
_UNIT = re.compile(r"(?: (?:[ckm]?m|ft|in|k?g)(?:/[a-z]{1,2})?(?:\^-?[23]|\^\{-?[23]\}|[²³])?)?")
# Group 1 is a run without the stray operators, brackets and leading "a" or "I" at its edges.
_TRIMMED_RUN = re.compile(r"(?:[ +*×÷·/<>%&)\]}]|[-−] |[aAI] (?=[\w$])|\$(?=[^ ]*[\\^a-z]))*+(.*[^-−+*×÷·/<>($\[ ])?")


def without_markup(text: str) -> str:
    """Put spaces in place of a text's markup, so that every other character keeps its offset."""

    def blanked(markup: re.Match[str]) -> str:
        kept_words = markup["words"] or ""  # The content of a command such as \text{...}.
        return f"{kept_words} ".rjust(len(markup[0]))

    return _MARKUP.sub(blanked, text)


def amounts(text: str) -> list[Amount]:
    """Return the numbers and formulas of a text without markup, in order. Each side of an equation is one amount."""
    in_order: list[Amount] = []
    read_up_to = 0
    for start, end in _formulas(text):
        numbers = list(_numbers(text, start, end))
        is_one_number = numbers and numbers[0].start == start and _UNIT.fullmatch(text, numbers[0].end, end)
        if is_one_number:  # "2 x 10^3" and "3 cm^2" only look like formulas.
            continue
        in_order.extend(_numbers(text, read_up_to, start))
        in_order.append(Amount(start, end, None))
        read_up_to = end
    in_order.extend(_numbers(text, read_up_to, len(text)))
    return in_order


def _formulas(text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each run of mathematical characters that holds an operation."""
    # No run crosses a line break, so this splits equations into their sides and keeps all offsets.
    sides = re.sub(_EQUALS, lambda sign: "\n" * len(sign[0]), text)
    for run in _MATH_RUN.finditer(sides):
        trimmed = _TRIMMED_RUN.match(text, run.start(), run.end())
        if not (trimmed and trimmed[1] and _OPERATION.search(trimmed[1])):
            continue
        start, end = trimmed.span(1)
        if re.search(r"[\w)}] [aI]\Z", trimmed[1][-3:]):  # The "a" of "3 + 4 a day" is no variable.
            end -= len(" a")
        yield start, end


def equation(text: str, amount: Amount) -> str:
    """Return the equation that ends with `amount`: "x + 1 = 5" for the 5. An amount in no equation comes back alone."""
    runs = _MATH_RUN.finditer(text, max(amount.start - 200, 0), amount.end)
    start = next((run.start() for run in runs if run.end() > amount.start), amount.start)
    return text[min(start, amount.start) : amount.end].strip(" $")
