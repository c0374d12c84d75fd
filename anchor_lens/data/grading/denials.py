"""Decide whether a reply denies some of its own words.

`is_denied` finds a denial right beside the words: "not Paris", "Paris is wrong". `is_contradicted` finds a denial of
what the question asks about them: "Shakespeare did not write it". Both take the words as `reply[start:end]`.
"""

from itertools import takewhile

from anchor_lens.data.extraction.words import AUXILIARIES, FUNCTION_WORDS, word_set
from anchor_lens.data.grading.terms import NEGATIONS, YES_OR_NO, Terms, skeleton

# Words that may stand between a negation and what it denies: "I don't think it is Paris".
_TRANSPARENT = FUNCTION_WORDS - {"but", "and"} | word_set("think believe actually really called located")
# How many terms are read on either side of the words.
_LONGEST_DENIAL = 12
_VERDICTS = word_set("wrong incorrect false")
_NEGATED = NEGATIONS - {"unlike"} | word_set("no nothing couldnt wouldnt hasnt hadnt havent wont")
_MISTAKES = word_set("wrongly falsely mistakenly incorrectly erroneously myth misconception mistaken")
_EMPHASIS = word_set("actually really certainly definitely surely clearly fact ever all longer possibly")
_ATTRIBUTIONS = word_set("attributed credited believed thought said considered assumed author work one true case")
_CLAUSE_OPENERS = word_set("but and because although though while")


def is_denied(reply: Terms, start: int, end: int) -> bool:
    """Whether `reply[start:end]` is denied, as Paris is in "not Paris", "Paris? No." or "Paris is not the answer"."""
    if _follows_negation(reply, start):
        return True
    if end == len(reply):
        return False
    if not reply[end].joined:
        return _is_answered_with_no(reply, start, end)
    return _is_called_wrong(reply, end) and not _is_conceded(reply, end)


def _follows_negation(reply: Terms, start: int) -> bool:
    """Whether "not", "rather than" or the like comes before `reply[start]` in its clause."""
    index = start
    while index > max(start - _LONGEST_DENIAL, 0) and reply[index].joined:
        index -= 1
        word = reply[index].word
        if word in NEGATIONS or (word, reply[index + 1].word) in (("rather", "than"), ("instead", "of")):
            return True
        if word not in _TRANSPARENT:
            break
    return False


def _is_answered_with_no(reply: Terms, start: int, end: int) -> bool:
    """Whether the next sentence opens with a lone "no": "Paris? No, Lyon." but not "Paris. No city is larger."."""
    is_lone_no = reply[end].word == "no" and (end + 1 == len(reply) or not reply[end + 1].joined)
    return is_lone_no and reply[end].sentence > reply[end - 1].sentence and reply[start].word not in YES_OR_NO


def _is_called_wrong(reply: Terms, end: int) -> bool:
    """Whether `reply[end:]` opens with "is wrong", "is not correct" or the like. "Is not large" denies no answer."""

    def word_at(index: int) -> str:
        return reply[index].word if index < len(reply) else ""

    def denies_answer_itself(after_not: int) -> bool:
        return word_at(after_not) in ("", "the", "it", "correct", "right") or not reply[after_not].joined

    if word_at(end) in ("is", "was"):
        return word_at(end + 1) in _VERDICTS or (word_at(end + 1) == "not" and denies_answer_itself(end + 2))
    return word_at(end) in ("isnt", "wasnt") and denies_answer_itself(end + 1)


def _is_conceded(reply: Terms, end: int) -> bool:
    """Whether a denial only concedes a point: "Canberra is not the largest city, but it is the capital"."""
    ahead = [term.word for term in reply[end : end + _LONGEST_DENIAL] if term.sentence == reply[end].sentence]
    if "but" not in ahead or {"not", "isnt", "wasnt"}.isdisjoint(ahead[:2]):
        return False
    but_index = ahead.index("but")
    denies_superlative = any(word.endswith("est") or word in ("most", "only") for word in ahead[:but_index])
    after_but = ahead[but_index + 1 :]
    keeps_subject = bool(after_but) and after_but[0] in ("it", "he", "she", "is", "was", "the")
    return denies_superlative and keeps_subject


def is_contradicted(reply: Terms, start: int, end: int, question_keys: set[str]) -> bool:
    """Whether the reply says that what the question asks is not true of `reply[start:end]`.

    For "Who wrote Hamlet?" it does in "Shakespeare did not write it" and "it was not written by Shakespeare", but not
    in "Shakespeare did not write it alone".
    """
    if not question_keys.isdisjoint(_NEGATED | {"without", "except"}):
        return False  # The question itself asks for a denial: "Which planet has no moon?"

    # A negation after the words: "Shakespeare did not write it".
    rest_of_clause = takewhile(
        lambda term: term.joined and term.word not in _CLAUSE_OPENERS, reply[end : end + _LONGEST_DENIAL]
    )
    predicate = [term for term in rest_of_clause if term.word not in _EMPHASIS]
    auxiliaries = [term.word for term in takewhile(lambda term: term.word in AUXILIARIES | _NEGATED, predicate)]
    claim = [term.key for term in predicate[len(auxiliaries) :]]
    if not _NEGATED.isdisjoint(auxiliaries) and _restates_question(claim, question_keys):
        return not _is_conceded(reply, end)

    # A negation before the words: "it was not written by Shakespeare".
    for index in reversed(range(max(start - _LONGEST_DENIAL, 0), start)):
        if not reply[index + 1].joined or reply[index].word in _CLAUSE_OPENERS:
            break
        if reply[index].word in NEGATIONS | _MISTAKES and reply[index].key not in question_keys:
            claim = [term.key for term in reply[index + 1 : start] if term.word not in _ATTRIBUTIONS | _EMPHASIS]
            return _restates_question(claim, question_keys)
    return False


def _restates_question(claim: list[str], question_keys: set[str]) -> bool:
    """Whether the keys of `claim` add nothing to the question. With no question, a verb and "it" count as a match."""
    if not question_keys and claim[1:] == ["it"]:
        return True
    skeletons = {skeleton(key) for key in question_keys}
    return all(key in _TRANSPARENT or key in _ATTRIBUTIONS or skeleton(key) in skeletons for key in claim)
