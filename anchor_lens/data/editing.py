"""Editing an answer's tokens so that its spans follow, and choosing whose tokens to borrow."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.spans import AnyExample, Example, Positions, Span, span
from anchor_lens.display import consecutive
from anchor_lens.errors import AnchorLensError

NO_DONOR = "no donor of the same relation with another answer"


def edit_tokens(answer: AnyExample, edits: Mapping[int, Sequence[int]]) -> AnyExample:
    """Replace or remove some of an answer's tokens. Its spans move to match.

    Args:
        answer: An answer or an encoded text.
        edits: For each position, the token ids that take its place: any number, or none. They inherit its spans.

    Returns:
        A copy with the original's question, text and grade, and without log-probabilities, which no longer hold.
    """
    ids: list[int] = []
    moved = []
    for position, token in enumerate(answer.ids):
        new = edits.get(position, (token,))
        moved.append(range(len(ids), len(ids) + len(new)))
        ids += new
    spans = {
        name: Positions((new for old in at for new in moved[old]), at.reason or "removed by an edit")
        for name, at in answer.spans.items()
    }
    edited = replace(answer, ids=tuple(ids), spans=spans)
    # While generating, hooks are given examples that have no answer yet.
    return replace(edited, logprobs=(), logits=(), tokens=()) if isinstance(edited, Answer) else edited


def patch_tokens(answers: Sequence[Answer], donors: Sequence[Answer], at: Span | str = "exact_question") -> Answers:
    """Swap a span's tokens for those of other answers, as if another question had led to the same answer.

    Spans with as many separate pieces are swapped piece for piece. Otherwise the donor's tokens
    replace the span's one for one from the end, and its first token takes up the difference.

    Args:
        answers: The answers to change.
        donors: For each, the answer whose tokens it gets.
        at: The span to swap.

    Returns:
        The changed answers, with every span moved to match.
    """
    if len(answers) != len(donors):
        raise AnchorLensError(f"patch_tokens needs one donor per answer, not {len(donors)} for {len(answers)}.")
    patched = tuple(_patched(answer, donor, span(at)) for answer, donor in zip(answers, donors, strict=True))
    return replace(answers, rows=patched) if isinstance(answers, Answers) else Answers(patched)


def _patched(answer: AnyExample, donor: Example, at: Span) -> AnyExample:
    own = consecutive(at.positions(answer))
    other = consecutive(at.positions(donor))
    if not own or not other:
        raise AnchorLensError(f"Span {at} is empty for {(donor if own else answer).label}.")
    if len(own) != len(other):
        own = [list(at.positions(answer))]
        other = [list(at.positions(donor))]
    edits: dict[int, Sequence[int]] = {}
    for positions, source in zip(own, other, strict=True):
        tokens = [donor.ids[position] for position in source]
        for position in reversed(positions[1:]):
            edits[position] = [tokens.pop()] if tokens else []
        edits[positions[0]] = tokens
    return edit_tokens(answer, edits)


def choose_donors(
    answers: Sequence[AnyExample], at: Span | str = "exact_question", *, same_length: bool = False, seed: int = 0
) -> list[AnyExample | None]:
    """Pair each answer with another that asks for the same relation, and has no gold answer in common with it.

    Args:
        answers: The answers, among which the donors are chosen too.
        at: The span in which the two must differ.
        same_length: Whether the span must be as long in both, so that swapping it moves no position.
        seed: Which of the possible donors each gets.

    Returns:
        Each answer's donor, or None where there is none.
    """

    def kind(answer: Example) -> tuple[object, ...]:
        shape = tuple(map(len, consecutive(span(at).positions(answer)))) if same_length else ()
        return answer.question.relation, shape

    def traits(answer: Example) -> set[object]:
        tokens = tuple(answer.ids[position] for position in span(at).positions(answer))
        return {tokens, *(gold.casefold() for gold in answer.question.gold)}

    pools = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: answer.id):
        pools[kind(answer)].append((answer, traits(answer)))
    donors = []
    for answer in answers:
        pool = pools[kind(answer)]
        own = traits(answer)
        first = random.Random(f"{seed} {answer.id}").randrange(len(pool))
        candidates = (pool[(first + step) % len(pool)] for step in range(len(pool)))
        donors.append(next((donor for donor, theirs in candidates if not own & theirs), None))
    return donors


def swap_questions(
    answers: Sequence[AnyExample], at: Span | str = "exact_question", seed: int = 0
) -> list[AnyExample | None]:
    """Make donors for activation patching: each answer after another question of the same relation and length.

    Args:
        answers: The answers, among which the other questions are chosen too.
        at: The span to swap.
        seed: Which of the possible questions each gets.

    Returns:
        For each answer its changed copy, or None where no other question fits.
    """
    donors = choose_donors(answers, at, same_length=True, seed=seed)
    return [donor and _patched(answer, donor, span(at)) for answer, donor in zip(answers, donors, strict=True)]
