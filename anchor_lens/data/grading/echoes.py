"""Gold answers that the question itself contains. Repeating the question must not earn them."""

from anchor_lens.data.extraction.vocabulary import FUNCTION_WORDS
from anchor_lens.data.grading.claims import is_denied
from anchor_lens.data.grading.mentions import mentions, places
from anchor_lens.data.grading.terms import Terms, content, keys


def offers_choice(asked: Terms) -> bool:
    words = keys(asked)
    return "or" in words or ("and" in words and words[0] in ("between", "of", "out", "among"))


def is_subject(wanted: Terms, asked: Terms) -> bool:
    """Whether `wanted` is a whole name in the question: "Mexico" is, but not in "Mexico City"."""

    def is_name(index: int) -> bool:
        return 0 < index < len(asked) and asked[index].is_capitalised and asked[index].word not in FUNCTION_WORDS

    return any(
        asked[start].is_capitalised and not is_name(start - 1) and not is_name(end)
        for start, end in places(wanted, asked)
    )


def gives_echo(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """Whether `said` offers `wanted` as its answer, and not just in restating the question."""
    found = mentions(wanted, said, asked)
    if not found:
        return False
    if offers_choice(asked):
        return _chooses(wanted, said, asked)
    first = [place for place in found if said[place[0]].sentence == 0]
    if len(first) > len(list(places(wanted, asked))):
        return True
    beside = {key for start, end in places(wanted, asked) for key in _neighbours(asked, start, end)}
    return any(beside.isdisjoint(_neighbours(said, start, end)) and end == len(said) for start, end in found)


def _neighbours(row: Terms, start: int, end: int) -> list[str]:
    return keys(row[max(start - 1, 0) : start] + row[end : end + 1])


def _chooses(wanted: Terms, said: Terms, asked: Terms) -> bool:
    """The option named first is the one chosen, once an opening "Between A and B," is set aside."""
    if said[0].word in ("between", "of", "out", "among"):
        said = said[next((index for index in range(1, len(said)) if not said[index].joined), 0) :]
    rivals = _options(asked) - set(keys(wanted))
    for start, end in mentions(wanted, said, asked)[:1]:
        before = [index for index in range(start) if said[index].key in rivals]
        after = said[end : end + 3]
        is_paired = bool(after) and after[0].word in ("or", "and") and not rivals.isdisjoint(keys(after))
        return not is_paired and all(is_denied(said, index, index + 1) for index in before[:1])
    return False


def _options(asked: Terms) -> set[str]:
    """The words on either side of the question's "or"."""
    forks = [index for index, term in enumerate(asked) if term.word == "or"]
    forks = forks or [keys(asked).index("and")]
    sides = (side for fork in forks for side in (content(asked[:fork])[-1:], content(asked[fork:])[:1]))
    return {term.key for side in sides for term in side}
