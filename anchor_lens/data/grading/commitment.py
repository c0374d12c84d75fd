"""Find what a reply commits to. A gold answer earns nothing as one of several guesses, or after another answer.

`guesses` returns the parts of a reply that must each be right, by the first of these rules that applies:

1. A short reply with "or" makes one guess on each side: "Paris or Lyon".
2. A bare list of like things, where one thing was asked for, makes one guess with each item: "Paris, Lyon and Nice".
3. A reply that opens with a plain answer makes one guess, without the later sentences and comparisons.
4. Any other reply is one guess as a whole.

In this file `golds` holds the wordings of the gold answers, with the main answer first.
"""

from collections.abc import Sequence
from itertools import dropwhile, pairwise, takewhile

from anchor_lens.data.extraction.words import ARTICLES, NAME_PARTICLES, STOP_WORDS, TITLES, word_set
from anchor_lens.data.grading.mentions import literal_matches
from anchor_lens.data.grading.terms import NEGATIONS, Terms, content, keys, skeleton

_LONGEST_EITHER_OR = 8  # terms
_LONGEST_GUESS = 4  # terms
_LONGEST_ADDRESS = 3  # items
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


def guesses(reply: Terms, golds: Sequence[Terms], question: Terms) -> list[Terms]:
    """Return the parts of a reply that must each be right."""
    or_indices = [index for index, term in enumerate(reply) if term.word == "or" and 0 < index < len(reply) - 1]
    if or_indices and len(reply) <= _LONGEST_EITHER_OR and not any("or" in keys(gold) for gold in golds):
        return [reply[before + 1 : end] for before, end in pairwise([-1, *or_indices, len(reply)])]
    return _listed_guesses(reply, golds, question) or [_without_asides(reply, golds, question)]


def _listed_guesses(reply: Terms, golds: Sequence[Terms], question: Terms) -> list[Terms]:
    """Return the items of a reply that only lists things of one shape where one was asked for. Otherwise return []."""
    if not _list_would_be_guesses(reply, golds, question):
        return []
    question_keys = set(keys(question))
    listing = _after_restatement(_without_label_or_brackets(reply), question_keys)
    items = [item for item in _items(listing) if not question_keys.issuperset(keys(content(item)))]
    if len(items) < 2:
        return []
    shape = _shape(items[0])
    if shape is None or any(_shape(item) != shape for item in items):
        return []

    question_words = {term.word for term in question}
    has_only_commas = all(item[0].gap.strip() == "," for item in items[1:]) and _JOINING.isdisjoint(keys(reply))
    may_be_address = has_only_commas and len(items) <= _LONGEST_ADDRESS and shape == "name"
    if "capital" in question_words:
        # "Lyon, France" is one guess, and it is Lyon.
        return items[:1] if may_be_address and len(items) == 2 else items
    if len(items) == 2 or (has_only_commas and "where" in question_words):
        return []
    if may_be_address and not question_words.isdisjoint(_ASKS_FOR_PLACE):
        # An address goes from the smallest place to the largest.
        if "country" in question_words:
            return items[-1:]
        if "city" in question_words:
            return items[:1]
        return []
    return items


def _list_would_be_guesses(reply: Terms, golds: Sequence[Terms], question: Terms) -> bool:
    """Whether a list in this reply would be rival guesses, and not one answer that has several parts."""
    if _asks_for_several(question):
        return False
    if golds and (len(golds[0]) > _LONGEST_GUESS or len(_items(golds[0])) > 1):
        return False
    repeats_question = not set(keys(question)).isdisjoint(keys(content(reply)))
    is_statement = repeats_question and any(term.word in ("who", "where") for term in question)
    if is_statement or any(term.word in _INCLUDING for term in reply):
        return False  # The reply asserts every item, as in "It was filmed in Ghana, Hawaii and Nigeria".
    for gold in golds:
        for start, end in literal_matches(gold, reply):
            if end - start > 1 and len(_items(reply[start:end])) > 1:
                return False  # The commas lie within the gold answer.
    return True


def _asks_for_several(question: Terms) -> bool:
    """Whether a question has a word such as "list" or "were", or a plural near its start."""
    # "Name the ..." may ask for several things, but "the name of" asks for one.
    question_words = [term.word for index, term in enumerate(question) if index == 0 or term.word != "name"]
    opening = content(question[:5])
    has_plural = any(term.text.islower() and term.word.endswith("s") and term.key != term.word for term in opening)
    return has_plural or not _ASKS_FOR_SEVERAL.isdisjoint(question_words)


def _without_label_or_brackets(reply: Terms) -> Terms:
    """Drop a label before the first colon, and whatever stands in brackets."""
    start = next((index for index, term in enumerate(reply) if index > 0 and ":" in term.gap), 0)
    kept = []
    is_bracketed = False
    for term in reply[start:]:
        if "(" in term.gap:
            is_bracketed = True
        elif ")" in term.gap:
            is_bracketed = False
        if not is_bracketed:
            kept.append(term)
    return tuple(kept)


def _after_restatement(reply: Terms, question_keys: set[str]) -> Terms:
    """Drop an opening such as "It could be" or "The capital of Australia is"."""
    return tuple(dropwhile(lambda term: term.key in question_keys or term.word in STOP_WORDS | _HEDGES, reply))


def _items(row: Terms) -> list[Terms]:
    """Split terms at punctuation, "and" and "or". Leave out hedges, and the numbers of a numbered list."""

    def precedes_list_mark(index: int) -> bool:
        return index + 1 < len(row) and row[index + 1].gap.startswith((".", ")"))

    is_numbered = precedes_list_mark(0) and row[0].text == "1"
    items: list[Terms] = [()]
    for index, term in enumerate(row):
        if term.word in _JOINING or not term.joined:
            items.append(())
        is_item_number = is_numbered and term.is_number and precedes_list_mark(index)
        if term.word not in _JOINING | _HEDGES and not is_item_number:
            items[-1] += (term,)
    return [item for item in items if item]


def _shape(item: Terms) -> str | None:
    """Classify a few terms as a "name", a "number" or a plain "word". Return None for anything longer or mixed."""
    if len(item) > _LONGEST_GUESS:
        return None
    if all(term.is_number for term in item):
        return "number"
    if item[-1].is_capitalised and all(term.is_capitalised or term.word in _WITHIN_NAMES for term in item):
        return "name"
    if len(content(item)) == 1 and item[-1].is_content and len(item) <= 2:  # "cat", "a cat"
        return "word"
    return None


def _without_asides(reply: Terms, golds: Sequence[Terms], question: Terms) -> Terms:
    """Return the reply's opening if that gives a plain answer which the rest lets stand. Otherwise return the reply."""
    first_sentence = tuple(takewhile(lambda term: term.sentence == 0, reply))
    opening = _before_comparison(first_sentence, question)
    if len(opening) == len(reply) or not _is_plain_answer(opening, golds, question):
        return reply
    rest = reply[len(opening) :]
    goes_back = any(term.word in _CORRECTIONS or (term.sentence <= 1 and term.word in _GOES_BACK) for term in rest)
    return reply if goes_back else opening


def _before_comparison(sentence: Terms, question: Terms) -> Terms:
    """Cut a sentence before a later clause that compares: "Sydney, 200 km from Canberra" becomes "Sydney"."""
    question_skeletons = {skeleton(key) for key in keys(question)}
    for index in range(1, len(sentence)):
        if _opens_comparison(sentence, index, question_skeletons):
            clause_starts = [start for start in range(1, index + 1) if not sentence[start].joined]
            return sentence[: clause_starts[-1]] if clause_starts else sentence
    return sentence


def _opens_comparison(sentence: Terms, index: int, question_skeletons: set[str]) -> bool:
    """Whether `sentence[index]` introduces something to measure the answer against: "200 km from", "larger than"."""
    previous = sentence[index - 1].word
    word = sentence[index].word
    if word == "of":
        return previous in _DIRECTIONS
    if word == "from":
        return previous in _DISTANCES
    # A comparing word that the question has too only restates the question.
    return word in _COMPARING and skeleton(sentence[index].key) not in question_skeletons


def _is_plain_answer(sentence: Terms, golds: Sequence[Terms], question: Terms) -> bool:
    """Whether a sentence gives one name or number of the gold answer's shape, alone or amid the question's words."""
    if not question or not golds or _asks_for_several(question):
        return False
    if "where" in keys(question):
        return False  # One place lies within another, so a second place may only be more exact.
    if any(term.word in NEGATIONS | _HEDGES for term in sentence):
        return False

    # The sentence's answer runs from its first to its last word that the question lacks.
    question_skeletons = {skeleton(term.key) for term in question}
    new_indices = [
        index
        for index, term in enumerate(sentence)
        if term.word not in STOP_WORDS | TITLES and skeleton(term.key) not in question_skeletons
    ]
    if not new_indices:
        return False
    start = new_indices[0]
    end = new_indices[-1] + 1
    answer = sentence[start:end]
    shape = _shape(answer)
    if shape not in ("name", "number") or shape != _shape(content(golds[0]) or golds[0]):
        return False
    gold_prefixes = {term.word[:4] for gold in golds for term in content(gold) if not term.is_number}
    if any(term.word[:4] in gold_prefixes for term in content(answer)):
        return False  # "Great Britain" may be a first wording of "the British".

    topic = {skeleton(term.key) for term in question if term.word not in STOP_WORDS}
    restated = topic & {skeleton(term.key) for term in sentence}
    is_bare = not restated and all(term.word in STOP_WORDS for term in sentence[:start] + sentence[end:])
    restates_two_thirds = 3 * len(restated) >= 2 * len(topic)
    return is_bare or restates_two_thirds
