"""What a reply commits to. A gold answer earns nothing as one of several guesses, or after another answer was given."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from anchor_lens.data.extraction.words import ARTICLES, NAME_PARTICLES, STOP_WORDS, TITLES, word_set
from anchor_lens.data.grading.mentions import places
from anchor_lens.data.grading.terms import NEGATIONS, Terms, content, keys, skeleton

_LONGEST_FORK = 8
_LONGEST_GUESS = 4
_LONGEST_ADDRESS = 3
_HEDGES = word_set("maybe perhaps possibly probably either")
_JOINING = word_set("and or")
_INCLUDING = word_set("include includes included including")
_ASKS_FOR_SEVERAL = word_set("are were name list and all some two three four five both members")
_ASKS_FOR_PLACE = word_set("where city town village place birthplace state county province region location country")
_WITHIN_NAMES = NAME_PARTICLES | ARTICLES | {"of"}
_CORRECTIONS = word_set("however actually correction")
# With these, a later name is the first answer again, or takes its place.
_GOES_BACK = word_set(
    "known called named name nicknamed aka alias pseudonym referred translates means meaning equivalent equals "
    "specifically precisely exactly namely but although though now currently today later "
    "formerly originally previously also other another alternatively or"
)
_COMPARING = word_set("than unlike near behind")
_DIRECTIONS = word_set("north south east west northeast northwest southeast southwest ahead")
_DISTANCES = word_set("far away distance drive km kilometres kilometers miles hours")


def guesses(said: Terms, wanted: Sequence[Terms], asked: Terms) -> list[Terms]:
    """The parts of a reply that must each be right: those of "Paris or Lyon" or a bare list, or else its one answer."""
    forks = [index for index, term in enumerate(said) if term.word == "or" and 0 < index < len(said) - 1]
    if forks and len(said) <= _LONGEST_FORK and not any("or" in keys(row) for row in wanted):
        return [said[start + 1 : end] for start, end in pairwise([-1, *forks, len(said)])]
    return _listed_guesses(said, wanted, asked) or [_without_asides(said, wanted, asked)]


def _listed_guesses(said: Terms, wanted: Sequence[Terms], asked: Terms) -> list[Terms]:
    """The items of a reply that is only a list of things of one shape, where one thing was asked for."""
    asked_words = {term.word for term in asked}
    if _asks_for_several(asked) or any(len(_items(row)) > 1 for row in wanted[:1]):
        return []
    known = set(keys(asked))
    listing = _after_restatement(_without_labels_or_brackets(said), known)
    is_statement = not known.isdisjoint(keys(content(said))) and not asked_words.isdisjoint(("who", "where"))
    if is_statement or any(term.word in _INCLUDING for term in said):
        return []  # the reply asserts every item, as in "It was filmed in Ghana, Hawaii and Nigeria"
    if any(end - start > 1 and len(_items(said[start:end])) > 1 for row in wanted for start, end in places(row, said)):
        return []  # the commas lie within the gold answer
    items = [item for item in _items(listing) if not set(keys(content(item))) <= known]
    if len(items) < 2 or len({_shape(item) for item in items}) > 1 or not _shape(items[0]):
        return []
    if any(len(row) > _LONGEST_GUESS for row in wanted[:1]):
        return []
    has_only_commas = all(item[0].gap.strip() == "," for item in items[1:]) and _JOINING.isdisjoint(keys(said))
    may_be_address = has_only_commas and len(items) <= _LONGEST_ADDRESS and _shape(items[0]) == "name"
    if "capital" in asked_words:
        # "Lyon, France" is one guess, and it is Lyon.
        return items[:1] if may_be_address and len(items) == 2 else items
    if len(items) == 2 or (has_only_commas and "where" in asked_words):
        return []
    if may_be_address and not asked_words.isdisjoint(_ASKS_FOR_PLACE):
        return items[-1:] if "country" in asked_words else items[:1] if "city" in asked_words else []
    return items


def _asks_for_several(asked: Terms) -> bool:
    words = [term.word for term in asked]
    if "name" in words[1:]:  # "the name of" asks for one
        words = [words[0], *(word for word in words[1:] if word != "name")]
    opening = content(asked[:5])
    has_plural = any(term.text.islower() and term.word.endswith("s") and term.key != term.word for term in opening)
    return has_plural or not _ASKS_FOR_SEVERAL.isdisjoint(words)


def _without_labels_or_brackets(said: Terms) -> Terms:
    """Without a label before the first colon, and without what stands in brackets."""
    start = next((index for index, term in enumerate(said) if index and ":" in term.gap), 0)
    kept = []
    is_bracketed = False
    for term in said[start:]:
        is_bracketed = "(" in term.gap or (is_bracketed and ")" not in term.gap)
        if not is_bracketed:
            kept.append(term)
    return tuple(kept)


def _after_restatement(said: Terms, known: set[str]) -> Terms:
    """Without an opening such as "It could be" or "The capital of Australia is"."""
    opening = takewhile(lambda term: term.key in known or term.word in STOP_WORDS | _HEDGES, said)
    return said[len(list(opening)) :]


def _items(row: Terms) -> list[Terms]:
    """The pieces between punctuation, "and" and "or", without a list's numbers and without hedges."""
    items: list[Terms] = [()]
    is_numbered = bool(row) and row[0].text == "1" and len(row) > 1 and row[1].gap[:1] in (".", ")")
    for index, term in enumerate(row):
        if term.word in _JOINING or not term.joined:
            items.append(())
        is_marker = (
            is_numbered and term.is_number and any(after.gap[:1] in (".", ")") for after in row[index + 1 :][:1])
        )
        if term.word not in _JOINING | _HEDGES and not is_marker:
            items[-1] += (term,)
    return [item for item in items if item]


def _shape(item: Terms) -> str | None:
    """Whether a few terms are a name, a number or a plain word. None for anything longer or mixed."""
    if len(item) > _LONGEST_GUESS:
        return None
    if all(term.is_number for term in item):
        return "number"
    if item[-1].is_capitalised and all(term.is_capitalised or term.word in _WITHIN_NAMES for term in item):
        return "name"
    return "word" if len(content(item)) == 1 and item[-1].is_content and len(item) <= 2 else None


def _without_asides(said: Terms, wanted: Sequence[Terms], asked: Terms) -> Terms:
    """A reply up to the end of its answer, if it gives one plainly at the start. Otherwise all of it."""
    known = {skeleton(key) for key in keys(asked)}
    sentence = tuple(takewhile(lambda term: term.sentence == 0, said))
    comparison = next((index for index in range(1, len(sentence)) if _opens_comparison(sentence, index, known)), None)
    if comparison is not None:
        clause_start = next((index for index in range(comparison, 0, -1) if not said[index].joined), 0)
        sentence = said[:clause_start] if clause_start else sentence
    if len(sentence) == len(said) or not _is_plain_answer(sentence, wanted, asked):
        return said
    later = said[len(sentence) :]
    goes_back = any(term.word in _CORRECTIONS or (term.sentence <= 1 and term.word in _GOES_BACK) for term in later)
    return said if goes_back else sentence


def _opens_comparison(said: Terms, index: int, known: set[str]) -> bool:
    """Whether what follows is only something to measure the answer against: "200 km from", "larger than"."""
    before = said[index - 1].word
    word = said[index].word
    if skeleton(said[index].key) in known and word not in ("of", "from"):
        return False
    return word in _COMPARING or (word == "of" and before in _DIRECTIONS) or (word == "from" and before in _DISTANCES)


def _is_plain_answer(sentence: Terms, wanted: Sequence[Terms], asked: Terms) -> bool:
    """Whether a sentence is one name or number, like the gold answer, alone or within the question's own words."""
    asked_skeletons = {skeleton(term.key) for term in asked}
    if not asked or not wanted or "where" in keys(asked) or _asks_for_several(asked):
        return False  # one place lies within another, so a second may only be more exact
    if any(term.word in NEGATIONS | _HEDGES for term in sentence):
        return False
    new = [index for index, term in enumerate(sentence) if term.word not in STOP_WORDS | TITLES]
    new = [index for index in new if skeleton(sentence[index].key) not in asked_skeletons]
    if not new:
        return False
    answer = sentence[new[0] : new[-1] + 1]
    shape = _shape(answer)
    if shape not in ("name", "number") or shape != _shape(content(wanted[0]) or wanted[0]):
        return False
    gold_openings = {term.word[:4] for row in wanted for term in content(row) if not term.is_number}
    if any(term.word[:4] in gold_openings for term in content(answer)):
        return False  # "Great Britain" may be a first wording of "the British"
    topic = {skeleton(term.key) for term in asked if term.word not in STOP_WORDS}
    restated = topic & {skeleton(term.key) for term in sentence}
    is_bare = len(restated) == 0 and all(
        term.word in STOP_WORDS for term in sentence[: new[0]] + sentence[new[-1] + 1 :]
    )
    return is_bare or 3 * len(restated) >= 2 * len(topic)
