"""The numbers and formulas in a text, with their places and, for numbers, their exact values."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from unicodedata import normalize

from anchor_lens.data.extraction.words import NUMBER_WORDS, SCALES

_VALUES = NUMBER_WORDS | SCALES
_IRREGULAR = {"first": 1, "second": 2, "third": 3, "fifth": 5, "eighth": 8, "ninth": 9, "twelfth": 12}
_ORDINALS = _IRREGULAR | {re.sub("y$", "ie", word) + "th": value for word, value in _VALUES.items()}
_DIGITS = re.compile(r"(-?(?:[1-9]\d{0,2}(?:,\d{3})+|(?!00)\d+)(?:\.\d+)?)(?:st|nd|rd|th)?", re.ASCII)


def read_number(keys: Sequence[str]) -> tuple[str, int] | None:
    """The number that `keys` open with, in digits, and how many of them it takes."""
    written = _DIGITS.fullmatch(keys[0])
    if written:
        value = Decimal(written[1].replace(",", ""))
        scale = SCALES.get(keys[1]) if len(keys) > 1 else None
        digits = f"{value * scale if scale else value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits, 2 if scale else 1
    return _read_words(keys)


def _read_words(keys: Sequence[str]) -> tuple[str, int] | None:
    total = group = taken = 0
    room = 100  # The next word must be worth less: "twenty one" is one number, "one two" is two.
    for index, key in enumerate(keys):
        if key == "and" and index == taken and taken and keys[index - 1] in SCALES:
            continue
        value = _VALUES.get(key, _ORDINALS.get(key))
        if value is None:
            break
        if value == 100:
            group = (group or 1) * 100
            room = 100
        elif value > 100:
            total = total + (group or 1) * value
            group = 0
            room = 100
        elif value < room:
            group = group + value
            room = 10 if value >= 20 else 0
        elif taken == 1 and 10 < group <= 20 and value >= 10:  # a year: "nineteen eighty-four"
            group = group * 100 + value
            room = 10 if value >= 20 else 0
        else:
            break
        taken = index + 1
        if key in _ORDINALS:
            break
    return (str(total + group), taken) if taken else None


class Amount(NamedTuple):
    """A number or a formula, from character `start` to `end`."""

    start: int
    end: int
    value: Fraction | None
    """None for a formula. A percentage keeps its face value."""


_PARTS = {"half": 2, "halve": 2, "quarter": 4} | {word: value for word, value in _ORDINALS.items() if 2 < value < 11}
_WORD = rf"(?:{'|'.join(_VALUES)})\b"
_FACTORS = SCALES | {"k": 10**3, "bn": 10**9}
_SCALE = "|".join(SCALES)
_AMOUNT = re.compile(
    rf"""(?<![\w.])(?<!\d[,:/])
    (?P<sign>(?<![)%])[-−–]\ ?[$£€¥]|[$£€¥]\ ?[-−–]|(?<![)%])[-−–]|(?<!\d\ )(?:minus|negative)\ [$£€¥]?)?[$£€¥]?
    (?:
        (?:(?P<whole>\d{{1,9}})(?:\ and\ |\ ?(?=[\\¼-¾⅐-⅞])|\ ))?
        (?P<fraction>\d{{1,30}}(?:[/⁄]|\ /\ )\d{{1,30}}(?![/\d]|[.,]\d)|[¼-¾⅐-⅞]
            |\\[dt]?frac(?:\{{-?\d{{1,30}}\}}\{{\d{{1,30}}\}}|\d\d))
      | (?P<digits>(?:[1-9]\d{{0,2}}(?:(?:,(?:\\!)?|\{{,\}}|\\,|[\u2009\u202f])\d{{3}}(?!\d)){{1,20}}+
            |(?!00\d)\d{{1,99}}+)(?:\.\d{{1,99}}+)?+|\.\d{{1,99}}+)(?![:/,.]?\d|(?:st|nd|rd|th|s)\b)
        (?P<power>e[-+]?\d{{1,3}}\b|\ ?(?:[x×*]|\\times|\\cdot)\ ?10\^(?:-?\d{{1,3}}\b|\{{-?\d{{1,3}}\}}))?
      | (?:(?P<count>{_WORD}|an?)[ -]|(?=half\b(?![ -]\w)))(?P<part>{"|".join(_PARTS)})s?\b
      | (?P<words>{_WORD}(?:(?:[ -]|(?:(?<=hundred)|(?<=thousand))\ and\ ){_WORD}){{0,11}})
    )
    (?P<half>\ and\ a\ half\b)?(?P<scale>\ (?:{_SCALE})\b|(?<=\d)(?:(?-i:k)|bn)\b)?(?:\ ?%)?
    (?P<below>(?:\ degrees?)?\ below\ zero)?""",
    re.I | re.X,
)


def _numbers(text: str, start: int, end: int) -> Iterator[Amount]:
    for match in _AMOUNT.finditer(text, start, end):
        value = _value(match)
        if value is not None:
            value = (value + Fraction(bool(match["half"]), 2)) * _FACTORS.get((match["scale"] or "").lower().strip(), 1)
            yield Amount(*match.span(), -value if match["sign"] or match["below"] else value)


def _value(match: re.Match[str]) -> Fraction | None:
    if match["digits"]:
        power = re.findall(r"-?\d+", match["power"] or "0")[-1]
        return Fraction(re.sub(r"[^\d.]", "", match["digits"])) * Fraction(10) ** int(power)
    if match["fraction"]:
        parts = re.findall(r"-?\d+", normalize("NFKC", match["fraction"]))
        top, bottom = map(int, parts if parts[1:] else parts[0])
        return int(match["whole"] or 0) + Fraction(top, bottom) if bottom else None
    if match["part"]:
        return Fraction(_VALUES.get((match["count"] or "").lower(), 1), _PARTS.get(match["part"].lower(), 1))
    number = _read_words(re.split("[ -]", match["words"].lower()))
    return Fraction(number[0]) if number else None


# A calculator's note, bold type, the marks around mathematics, and a degree sign.
_MARKUP = re.compile(
    r"<<[^<>\n]{0,200}>>|(?<![\w)])\*\*|\*\*(?![\w(])|\\[()\[\] ;]|\\(?=[$%])|\^\{\\circ\}|\^\\circ"
    r"|\\(?:left|right|q?quad)\b|\$(?![-−]?\.?\d)|\\(?:text\w*|mathrm|mathbf|mbox)\{(?P<words>[^{}]{0,200})\}"
)
_EQUALS = r"(?<![<>!])=|≈|\\approx\b"
_RUN = re.compile(
    r"(?:\\[a-zA-Z]+|\\[{},!\\]|\d+(?:[.,]\d+)*|\.\d+|(?<![a-zA-Z])(?:sqrt|pi|sin|cos|tan|log|ln|exp)(?![a-zA-Z])"
    r"|(?<![^\W\d])(?<!['’])(?:[a-zA-Z]|[a-z]{2}(?=[\^²³])|(?<=\d)[xyz]{2,3})(?![^\W\d²³]|['’])"
    r"|[-−+*×÷·/^_=≈<>≤≥±√π∞²³$%{})\[\]&]|(?<!\d )\(|,(?=[^(\[\n]{1,40}[)\]}])| )++"
)
_OPERATION = re.compile(
    r"\\[a-zA-Z]|[√π∞±]|\b(?:sqrt|sin|cos|tan|log|ln|exp)\b|\d ?pi\b|\bpi ?/|\d[xyz]+\b|(?:\b[a-z]|[\d)])[²³]"
    r"|[\w)}] ?(?:[+*×÷·^<>≤≥]|\*\*|[<>]=) ?[-\w({$\\]|\d [x/] \$?\d|\)\("
    r"|(?<![a-zA-Z])[a-z] ?[-−/] ?(?:[\d(]|[a-z]\b)|[\d)] ?[-−/] ?(?:[a-z]\b|\()|\) ?[-−/] ?\d"
    r"|[(\[{] ?-?[\d./]{1,20},(?!\d{3}) ?-?\d"
)
_UNIT = re.compile(r"(?: (?:[ckm]?m|ft|in|k?g)(?:/[a-z]{1,2})?(?:\^[23]|[²³])?)?")
_EDGES = re.compile(r"(?:[ +*×÷·/<>%&)\]}]|[-−] |[aAI] (?=[\w$])|\$(?=[^ ]*[\\^a-z]))*+(.*[^-−+*×÷·/<>($\[ ])?")


def without_markup(text: str) -> str:
    """`text` with spaces in place of its markup, so that every other character keeps its offset."""
    return _MARKUP.sub(lambda match: f"{match['words'] or ''} ".rjust(len(match[0])), text)


def amounts(text: str) -> list[Amount]:
    """Every number and formula of a text without markup, in order. Each side of an equation is one of its own."""
    found: list[Amount] = []
    done = 0
    for start, end in _formulas(text):
        numbers = list(_numbers(text, start, end))
        if not (numbers and numbers[0].start == start and _UNIT.fullmatch(text, numbers[0].end, end)):
            found += [*_numbers(text, done, start), Amount(start, end, None)]
            done = end
    return found + list(_numbers(text, done, len(text)))


def _formulas(text: str) -> Iterator[tuple[int, int]]:
    for run in _RUN.finditer(re.sub(_EQUALS, lambda match: "\n" * len(match[0]), text)):
        inner = _EDGES.match(text, *run.span())
        if inner and inner[1] and _OPERATION.search(inner[1]):
            yield inner.start(1), inner.end(1) - 2 * bool(re.search(r"[\w)}] [aI]\Z", inner[1][-3:]))


def equation(text: str, amount: Amount) -> str:
    """`amount` with the other sides of the equation that it closes."""
    runs = _RUN.finditer(text, max(amount.start - 200, 0), amount.end)
    start = next((run.start() for run in runs if run.end() > amount.start), amount.start)
    return text[min(start, amount.start) : amount.end].strip(" $")
