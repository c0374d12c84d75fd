"""Find where a reply says a gold answer in full, and means it.

1. `wordings` lists the forms of the gold answers to look for, and `plausible_wordings` drops those that cannot match.
2. `contradicts` rules out a reply that has a gold answer's words with the opposite sense.
3. `literal_matches` finds the runs of the reply that spell a gold answer.
4. `mentions` keeps the runs that are not denied, not part of another name, and not there by chance.
5. If the question has the gold answer too, `gives_echo` asks whether the reply offers it or only repeats the question.

A gold answer of "yes" or "no" is compared with `polarity` instead. In this file `gold` is one wording of a gold answer.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from anchor_lens.data.extraction.words import (
    ARTICLES,
    FUNCTION_WORDS,
    NAME_PARTICLES,
    NATIONALITIES,
    TITLES,
    word_set,
)
from anchor_lens.data.grading.denials import is_contradicted, is_denied
from anchor_lens.data.grading.terms import (
    COMMON_HEADS,
    KINDS,
    NEGATIONS,
    QUALIFIERS,
    SAME_COUNTRY,
    SIGNS,
    YES_OR_NO,
    Term,
    Terms,
    content,
    keys,
    terms,
)

BRIEF = 6
"""A reply of up to this many terms is the answer itself, and not a sentence around the answer."""

# Given names, a nickname in quotation marks, and a surname: Edwin "Buzz" Aldrin.
_WITH_NICKNAME = re.compile(r'((?:[A-Z]\S* ){1,3})["“] ?([A-Z][^"”]{1,20}?) ?["”] ([A-Z].{1,30})')
_BRACKETS = re.compile(r"\(([^()]*)\)")
# A description before a name: "British author Jane Austen".
_DESCRIBED_NAME = re.compile(r"(?:\w+ ){0,2}([a-z]+) ([A-Z][a-z]+(?: [A-Z][a-z]+)+)")
# An answer, and then a note on it.
_ANNOTATED = (
    re.compile(r"(.{20,}[a-z]{3})\. [A-Z]"),  # a second sentence
    re.compile(r"((?:\S+ ){2,}\S+) by [A-Z]\S* [A-Z]"),  # a title's author
    re.compile(r"(?:In )?(\d{4}),? (?:in|at) [A-Z]"),  # a year's place
    re.compile(r"([A-Z]\w+(?: [A-Z]\w+)+),? [A-Z]\.[A-Z]\.?$"),  # "F.C.", "N.Y."
)
_NO_DESCRIPTION = FUNCTION_WORDS | NAME_PARTICLES | QUALIFIERS
# An "or" that offers no second answer: "18 or older".
_NO_CHOICE = re.compile(r" or (?:not|more|less|fewer|older|younger|over|under|so|later|earlier)\b", re.I)
# Words that can stand beside part of a name without making it another name.
_HARMLESS = TITLES | NATIONALITIES | KINDS | {"city"}
_LEADING_PREPOSITIONS = word_set("in on at by from to during around about")


def wordings(aliases: Mapping[str, Terms], reply: Terms) -> list[Terms]:
    """Return the forms of the aliases to look for in `reply`. The first is the main answer.

    A piece of the main answer is left out if a brief reply completes that piece differently: with the aliases
    "Joseph Haydn" and "Haydn", "Michael Haydn" is still wrong.
    """
    forms = [form for alias, alias_terms in aliases.items() for form in _variants(alias, alias_terms)]
    if len(reply) > BRIEF:
        return forms
    return [form for form in forms if not _is_completed_differently(form, forms[0], reply)]


def _variants(alias: str, alias_terms: Terms) -> list[Terms]:
    """Return the alias without and with its brackets, each side of an "or" in it, and the name at its core."""
    bare = _BRACKETS.sub(" ", alias)
    texts = [bare, alias]
    if len(bare.split()) <= 6 and not _NO_CHOICE.search(bare):
        texts += re.split(r" or | / |(?<=[A-Za-z]{3})/(?=[A-Z])", bare)
    country = bare.replace(".", "").removeprefix("the ").removeprefix("The ").strip()
    for names in SAME_COUNTRY:
        if country in names:
            texts += names
    described = _DESCRIBED_NAME.fullmatch(bare)
    if described:
        description, name = described.groups()
        if description not in _NO_DESCRIPTION:
            texts.append(name)
    person = _WITH_NICKNAME.fullmatch(bare.strip())
    if person:
        given, nickname, surname = person.groups()
        texts += [f"{given.strip()} {surname}", f"{nickname} {surname}"]
    for pattern in _ANNOTATED:
        annotated = pattern.match(bare.strip())
        if annotated:
            texts.append(annotated[1])

    variants = [_without_lead_in(alias_terms if text == alias else terms(text)) for text in dict.fromkeys(texts)]
    return [variant for variant in variants if variant]


def _without_lead_in(row: Terms) -> Terms:
    """Drop an opening preposition and article: "in the bone marrow" becomes "bone marrow"."""
    if len(row) > 1 and row[0].text in _LEADING_PREPOSITIONS:
        row = row[1:]
    return without_article(row)


def without_article(row: Terms) -> Terms:
    """Drop an opening article. The "A" of "A plus" is a letter, and stays."""
    opens_with_article = len(row) > 1 and row[0].word in ARTICLES and row[1].joined and row[1].word not in SIGNS
    return row[1:] if opens_with_article else row


def _is_completed_differently(piece: Terms, main_answer: Terms, reply: Terms) -> bool:
    """Whether `piece` starts or ends the main answer, and the reply has a word where the rest of that would be."""
    if len(piece) >= len(main_answer):
        return False
    neighbours: list[Term] = []
    for start, end in literal_matches(piece, reply):
        if keys(main_answer[-len(piece) :]) == keys(piece) and reply[start].joined:
            neighbours.append(reply[start - 1])
        if keys(main_answer[: len(piece)]) == keys(piece):
            neighbours += takewhile(lambda term: term.joined, reply[end : end + 2])
    return any(term.is_content and term.word not in _HARMLESS for term in neighbours)


def plausible_wordings(golds: Sequence[Terms], reply: Terms) -> list[Terms]:
    """Return the wordings that share a word, or the start of one, with `reply`. No rule could accept the others."""
    prefixes = {_spelling(reply[index : index + 4])[:size] for index in range(len(reply)) for size in range(1, 5)}
    # "Yes" can be given as "true", so a yes or a no is always plausible.
    in_reply = prefixes | set(keys(reply)) | {word[:4] for word in YES_OR_NO}
    return [
        gold
        for gold in golds
        if _spelling(gold)[:4] in in_reply or any(term.key in in_reply or term.word[:4] in in_reply for term in gold)
    ]


_JUDGEMENTS = {"correct": True, "incorrect": False, "untrue": False}
_AFTER_YES_OR_NO = FUNCTION_WORDS | NEGATIONS | {"only"}


def polarity(reply: Terms) -> bool | None:
    """Return True for a reply of "yes" or "true", False for "no", "false" or "not true", None for neither or both."""
    # "Correct" and "incorrect" are read only in a reply that has no plain yes or no.
    for meanings in (YES_OR_NO, _JUDGEMENTS):
        verdicts = set()
        for index, term in enumerate(reply):
            if term.word not in meanings:
                continue
            describes_next_word = (
                index + 1 < len(reply) and reply[index + 1].joined and reply[index + 1].word not in _AFTER_YES_OR_NO
            )
            if describes_next_word:  # "no doubt", "true story"
                continue
            if not is_denied(reply, index, index + 1):
                verdicts.add(meanings[term.word])
            elif term.word not in ("yes", "no"):  # "Not true" means no, but "not yes" gives no verdict.
                verdicts.add(not meanings[term.word])
        if verdicts:
            return verdicts.pop() if len(verdicts) == 1 else None
    return None


_ABSENCES = NEGATIONS - {"unlike"} | word_set("no non without none nothing wont couldnt hasnt havent")
_OPPOSITES = (("ad", "bc"), ("am", "pm"), ("pm", "am"))


def contradicts(gold: Terms, reply: Terms, question: Terms) -> bool:
    """Whether `reply` has the words of `gold` with the opposite sense: in another era, or without its "not"."""
    gold_words = {term.word for term in gold}
    reply_words = {term.word for term in reply}
    question_words = {term.word for term in question}
    if any(term.is_number for term in gold):
        only_in_gold = gold_words - reply_words
        only_in_reply = reply_words - gold_words
        # A reply may leave out a "BC" that the question has said.
        if "bc" in only_in_gold and ("bc" not in question_words or "ad" in reply_words):
            return True
        if "bc" in only_in_reply and "bc" not in question_words and len(reply) <= BRIEF:
            return True
        is_reversed = len(gold) == 2 and gold[1].joined and keys(gold[::-1]) == keys(reply) != keys(gold)
        if is_reversed:
            return gold[0].is_number and gold[1].is_number  # "2-3" is not "3-2", but "May 5" is "5 May".
        if any(word in only_in_gold and opposite in only_in_reply for word, opposite in _OPPOSITES):
            return True

    drops_negation = not gold_words.isdisjoint(_ABSENCES) and reply_words.isdisjoint(_ABSENCES)
    if not drops_negation or len(gold) > 2 * BRIEF:
        return False
    return not _negated_keys(gold).isdisjoint(keys(reply))


def _negated_keys(gold: Terms) -> set[str]:
    """Return the key of the first content word after each negation: "guilty" for "not guilty"."""
    negated = set()
    for index, term in enumerate(gold):
        if term.word in _ABSENCES:
            following = content(gold[index + 1 : index + 4])
            if following and not following[0].is_number:  # "No. 1" negates nothing.
                negated.add(following[0].key)
    return negated


_RUN_ON = {word for word in FUNCTION_WORDS if len(word) > 1}


def literal_matches(gold: Terms, row: Terms) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of `row` that spells `gold`, however it is spaced: "U.S.A." spells "USA"."""
    gold_keys = keys(gold)
    gold_letters = _spelling(gold)
    for start, first in enumerate(row):
        if first.key == gold_keys[0] and keys(row[start : start + len(gold)]) == gold_keys:
            yield start, start + len(gold)
        elif gold_letters.startswith(first.word) or first.word.startswith(gold_letters[:2]):
            letters = ""
            furthest_end = min(len(row), start + len(gold) + 3)
            for end in range(start + 1, furthest_end + 1):
                letters += _spelling(row[end - 1 : end])
                # Lost markup can run the next word into a name: "Ada Lovelacewho".
                runs_on = len(gold) > 1 and letters.startswith(gold_letters) and letters[len(gold_letters) :] in _RUN_ON
                if letters == gold_letters or (runs_on and end - start == len(gold)):
                    yield start, end
                if not gold_letters.startswith(letters):
                    break


def _spelling(row: Terms) -> str:
    """Join the terms' words without spaces. A number keeps one, so that "1 2" does not spell "12"."""
    return "".join(f"{term.word} " if term.is_number else term.word for term in row)


_PLACES = word_set("city capital country")
_COMPASS = re.compile("(?:north|south)?(?:east|west)?(?:ern)?|central|equatorial")
# Places that become another place after a compass word: Northern Ireland, Western Sahara.
_DIVIDED = word_set("ireland sahara cyprus samoa america macedonia korea sudan virginia carolina dakota")
# Words that say what a letter stands for, and leave it the same answer: vitamin C, type O.
_LABELS = word_set("vitamin type group letter grade option class key note category probably maybe perhaps")


def mentions(gold: Terms, reply: Terms, question: Terms) -> list[tuple[int, int]]:
    """Return the start and end of each run of `reply` that spells `gold` and also means it."""
    question_keys = set(keys(question))
    return [
        (start, end)
        for start, end in literal_matches(gold, reply)
        if stands_alone(reply, start, end, question_keys) and not _is_accident(gold, reply, start, end)
    ]


def stands_alone(reply: Terms, start: int, end: int, known_keys: set[str]) -> bool:
    """Whether `reply[start:end]` is neither denied nor a piece of another name.

    `known_keys` has the question's keys, and any others that may stand beside the run without changing its meaning.
    """
    return not (
        is_denied(reply, start, end)
        or is_contradicted(reply, start, end, known_keys)
        or _is_compound(reply, start, end, known_keys)
        or _changed_by_previous(reply, start, end, known_keys)
        or _changed_by_next(reply, start, end, known_keys)
    )


def _is_compound(reply: Terms, start: int, end: int, known_keys: set[str]) -> bool:
    """Whether a one-word name is tied to another word, as in "Objective-C", "Austria-Hungary" and "Node.js"."""
    if end - start > 1 or not reply[start].is_capitalised:
        return False
    for index in (start - 1, end):
        if not 0 <= index < len(reply):
            continue
        neighbour = reply[index]
        if neighbour.key in known_keys or neighbour.word in _LABELS:
            continue
        second = reply[max(start, index)]  # The later of the two terms has the gap between them.
        neighbour_is_name = neighbour.is_capitalised and neighbour.is_content
        is_suffix = second.gap == "." and not second.text.istitle()
        is_letter_of_name = index < start and second.gap == " " and len(reply[start].word) == 1  # "Malcolm X"
        if is_suffix or (neighbour_is_name and (second.gap == "-" or is_letter_of_name)):
            return True
    return False


def _changed_by_previous(reply: Terms, start: int, end: int, known_keys: set[str]) -> bool:
    """Whether the term before `reply[start:end]` makes it mean something else: "minus 5", "South Sudan"."""
    first = reply[start]
    previous = reply[start - 1]
    if start == 0 or not first.joined or previous.key in known_keys:
        return False
    if first.is_number:
        return previous.word == "minus"
    if previous.word in ("no", "without") and len(reply) <= BRIEF and first.text.islower() and first.is_content:
        return True
    if previous.word in QUALIFIERS and not _is_region(previous.word, first.word, known_keys):
        return previous.is_capitalised or len(reply) <= BRIEF
    if end - start > 1 or len(reply) > 3:
        return False
    if previous.word in NATIONALITIES:  # American Samoa, but not an American actor.
        return first.is_capitalised or first.word == "football"
    is_given_name = previous.is_capitalised and previous.word not in COMMON_HEADS | FUNCTION_WORDS | QUALIFIERS
    return is_given_name and not known_keys.isdisjoint(_PLACES)  # Michael Jordan is no country.


def _is_region(compass_word: str, place: str, known_keys: set[str]) -> bool:
    """Whether the two words name a part of `place`, as "southern France" does and "South Africa" does not."""
    if not _COMPASS.fullmatch(compass_word):
        return False
    if place in ("europe", "asia", "africa", "oceania", "antarctica"):
        return (compass_word, place) != ("south", "africa")
    is_adjective = compass_word.endswith(("ern", "central"))
    return is_adjective and place not in _DIVIDED and not known_keys.isdisjoint(("where", "country", "continent"))


def _changed_by_next(reply: Terms, start: int, end: int, known_keys: set[str]) -> bool:
    """Whether the term after `reply[start:end]` makes it mean something else: "44 BC", "Kansas City"."""
    if end == len(reply) or not reply[end].joined or reply[end].key in known_keys:
        return False
    last = reply[end - 1]
    following = reply[end]
    if len(last.word) <= 2:
        is_subscript = following.is_number and len(following.word) < 4 and last.is_capitalised and last.word.isalpha()
        if following.word in SIGNS or is_subscript:
            return True  # O-, CO2
    if following.word == "plus" and last.is_capitalised:
        is_sum = end + 1 < len(reply) and reply[end + 1].joined and reply[end + 1].word != "plus"
        if not is_sum:
            return True  # Disney+
    if following.word == "bc" and (last.is_number or last.word in ("century", "millennium")):
        return True
    if len(reply) > BRIEF or last.is_number:
        return False
    if following.is_number:  # Rocky II, but not Wimbledon 1977.
        return len(following.word) != 4
    following_is_name = following.is_capitalised and following.word not in COMMON_HEADS | FUNCTION_WORDS
    return end - start == 1 and (following_is_name or following.word == "city")  # Guinea-Bissau, Kansas City


def _is_accident(gold: Terms, reply: Terms, start: int, end: int) -> bool:
    """Whether a one-word gold answer matches by chance: the code "IN" as the word "in", or a letter as an initial."""
    if len(gold) > 1 or gold[0].is_number or len(reply) == end - start:
        return False
    alias = gold[0]
    matched = reply[start]
    if alias.word in COMMON_HEADS and alias.is_capitalised and len(reply) <= BRIEF:
        # The alias "the States" is not meant by "State of Brazil".
        return sum(term.is_capitalised for term in content(reply)) > 1
    is_distinctive = alias.word not in FUNCTION_WORDS and (len(alias.word) > 2 or not alias.word.isascii())
    if is_distinctive:
        return False
    if not matched.is_capitalised or (alias.text.isupper() and not matched.text.isupper()):
        return True
    if end == len(reply) or not reply[end].joined:
        return False
    is_initial = reply[end].is_capitalised
    opens_clause = alias.word in FUNCTION_WORDS and not matched.joined  # The "A" of "A city in France".
    return is_initial or opens_clause


def offers_choice(question: Terms) -> bool:
    """Whether a question names its options: "Paris or Lyon?", "Between Paris and Lyon, which ...?"."""
    question_keys = keys(question)
    return "or" in question_keys or ("and" in question_keys and question_keys[0] in ("between", "of", "out", "among"))


def is_subject(gold: Terms, question: Terms) -> bool:
    """Whether `gold` is a whole name in the question. "Mexico" is no whole name in "Where is Mexico City?"."""

    def is_name(index: int) -> bool:
        if not 0 < index < len(question):  # The first word has a capital whether or not it is a name.
            return False
        return question[index].is_capitalised and question[index].word not in FUNCTION_WORDS

    return any(
        question[start].is_capitalised and not is_name(start - 1) and not is_name(end)
        for start, end in literal_matches(gold, question)
    )


def gives_echo(gold: Terms, reply: Terms, question: Terms) -> bool:
    """Whether `reply` offers as its answer a `gold` that the question also has, and does not just restate the question.

    Asked for the capital of Monaco, "The capital of Monaco is Monaco" does, and "The capital of Monaco is Nice" not.
    """
    in_reply = mentions(gold, reply, question)
    if not in_reply:
        return False
    if offers_choice(question):
        return _chooses(gold, reply, question)
    in_question = list(literal_matches(gold, question))
    in_first_sentence = [(start, end) for start, end in in_reply if reply[start].sentence == 0]
    if len(in_first_sentence) > len(in_question):
        return True
    # Otherwise the gold answer must close the reply, beside other words than it has in the question.
    question_neighbours = {key for start, end in in_question for key in _neighbour_keys(question, start, end)}
    return any(
        end == len(reply) and question_neighbours.isdisjoint(_neighbour_keys(reply, start, end))
        for start, end in in_reply
    )


def _neighbour_keys(row: Terms, start: int, end: int) -> list[str]:
    return keys(row[max(start - 1, 0) : start] + row[end : end + 1])


def _chooses(gold: Terms, reply: Terms, question: Terms) -> bool:
    """Whether `gold` is the option that the reply chooses: the one that it names first and does not deny."""
    if reply[0].word in ("between", "of", "out", "among"):  # Skip an opening "Between A and B,".
        second_clause = next((index for index in range(1, len(reply)) if not reply[index].joined), 0)
        reply = reply[second_clause:]
    rival_keys = _option_keys(question) - set(keys(gold))
    gold_mentions = mentions(gold, reply, question)
    if not gold_mentions:
        return False
    start, end = gold_mentions[0]
    after = reply[end : end + 3]
    names_both = bool(after) and after[0].word in ("or", "and") and not rival_keys.isdisjoint(keys(after))
    if names_both:
        return False
    earlier_rival = next((index for index in range(start) if reply[index].key in rival_keys), None)
    return earlier_rival is None or is_denied(reply, earlier_rival, earlier_rival + 1)


def _option_keys(question: Terms) -> set[str]:
    """Return the keys of the content words on either side of each "or" in the question, or else of its first "and"."""
    conjunctions = [index for index, term in enumerate(question) if term.word == "or"]
    if not conjunctions:
        conjunctions = [keys(question).index("and")]
    option_keys = set()
    for index in conjunctions:
        option_keys.update(keys(content(question[:index])[-1:]))
        option_keys.update(keys(content(question[index:])[:1]))
    return option_keys
