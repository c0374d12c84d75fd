"""Edits an answer's tokens and moves its spans to match. Also chooses donors: answers to borrow tokens from."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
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
    new_positions = []  # for each old position, the positions of the tokens that take its place
    for position, token in enumerate(answer.ids):
        replacement = edits.get(position, (token,))
        new_positions.append(range(len(ids), len(ids) + len(replacement)))
        ids += replacement
    spans = {}
    for name, positions in answer.spans.items():
        moved = [new for old in positions for new in new_positions[old]]
        spans[name] = Positions(moved, positions.reason or "removed by an edit")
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
    """Return the answer with the donor's tokens in the span, by the rule that `patch_tokens` describes."""
    answer_pieces = consecutive(at.positions(answer))
    donor_pieces = consecutive(at.positions(donor))
    if not answer_pieces or not donor_pieces:
        without_span = donor if answer_pieces else answer
        raise AnchorLensError(f"Span {at} is empty for {without_span.label}.")
    if len(answer_pieces) != len(donor_pieces):  # the pieces cannot be paired, so each span counts as one piece
        answer_pieces = [list(at.positions(answer))]
        donor_pieces = [list(at.positions(donor))]
    edits: dict[int, Sequence[int]] = {}
    for positions, donor_positions in zip(answer_pieces, donor_pieces, strict=True):
        tokens = [donor.ids[position] for position in donor_positions]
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

    def pool_key(answer: Example) -> tuple[object, ...]:
        """Return what a donor must share with the answer: the relation and, if asked, the span's lengths."""
        if not same_length:
            return answer.question.relation, ()
        pieces = consecutive(span(at).positions(answer))
        return answer.question.relation, tuple(map(len, pieces))

    def traits(answer: Example) -> set[object]:
        """Return what a donor must not share with the answer: the span's tokens, and each gold answer."""
        tokens = tuple(answer.ids[position] for position in span(at).positions(answer))
        return {tokens, *(gold.casefold() for gold in answer.question.gold)}

    # Sorted by id, so that the choice does not depend on the order of the answers.
    pools = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: answer.id):
        pools[pool_key(answer)].append((answer, traits(answer)))
    donors = []
    for answer in answers:
        pool = pools[pool_key(answer)]
        answer_traits = traits(answer)
        # Go round the pool from a random place, and take the first candidate that fits.
        first = random.Random(f"{seed} {answer.id}").randrange(len(pool))
        candidates = (pool[(first + step) % len(pool)] for step in range(len(pool)))
        fitting = (donor for donor, donor_traits in candidates if answer_traits.isdisjoint(donor_traits))
        donors.append(next(fitting, None))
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
    pairs = zip(answers, donors, strict=True)
    return [_patched(answer, donor, span(at)) if donor else None for answer, donor in pairs]
