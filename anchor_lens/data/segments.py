"""From whole replies to their segments.

1. Find the pieces of each reply's text: by `splitting.py`, or by the user's function.
2. Map each piece to the tokens that cover it.
3. Cut the reply's tokens and spans off at the last of those, and point the answer's spans at the piece.
4. Grade the segment.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from anchor_lens.data.answer import Answer, Segment, segment_id, token_ranges
from anchor_lens.data.batch_grading import with_batch_verdicts
from anchor_lens.data.extraction.exact_question import occurrences
from anchor_lens.data.extraction.extractors import subject_of
from anchor_lens.data.grading import Grade, Grader
from anchor_lens.data.spans import Positions
from anchor_lens.data.splitting import CUT_OFF, ITEMS, SENTENCES, Piece, split_items, split_sentences
from anchor_lens.data.verdicts import graded, marked_ranges
from anchor_lens.display import name_of
from anchor_lens.errors import AnchorLensError
from anchor_lens.rules import RULES

Splitter = str | Callable[[Answer], Iterable[Any]]
"""`items`, `sentences`, or a function from an answer to ranges of its text."""

MOST_SEGMENTS = 2000
"""Of one reply. Each segment holds the tokens before it, so the memory grows with the square of their number."""


def split_answers(
    answers: Sequence[Answer], by: Splitter, grader: Grader
) -> tuple[tuple[Segment, ...], dict[str, str]]:
    """Return the segments, and by id the reason for each piece or reply that gives none."""
    if not callable(by) and by not in (ITEMS, SENTENCES):
        raise AnchorLensError(f"Unknown segments {by!r}; choose {ITEMS}, {SENTENCES}, or a function that gives ranges.")
    segments: list[Segment] = []
    excluded = {}
    for answer in answers:
        if isinstance(answer, Segment):
            raise AnchorLensError("These rows are segments already; split the whole answers.")
        pieces = _pieces(answer, by) if answer.text else []
        if pieces and answer.grade is Grade.STOPPED:
            pieces[-1] = pieces[-1]._replace(left_out="the last segment of a reply that was stopped")
        if len(pieces) > MOST_SEGMENTS:
            raise AnchorLensError(
                f"The reply to {answer.label} has {len(pieces):,} segments, over the limit of {MOST_SEGMENTS:,}."
            )
        if not pieces:
            excluded[answer.id] = "a reply without any segment" if answer.text else f"graded {answer.grade}"
            continue
        for position, piece in enumerate(pieces, 1):
            if piece.left_out:
                excluded[segment_id(answer.id, position)] = piece.left_out
        kind = by if isinstance(by, str) else name_of(by)
        segments += [graded(segment, grader) for segment in _segments_of(answer, pieces, kind)]
    return tuple(with_batch_verdicts(segments, grader)), excluded


def _pieces(answer: Answer, by: Splitter) -> list[Piece]:
    if isinstance(by, str):
        if by == ITEMS:
            return split_items(answer.text, answer.question, answer.cut_off)
        return split_sentences(answer.text, answer.cut_off)
    ranges = by(answer)
    if not isinstance(ranges, Iterable):
        raise AnchorLensError(
            f"{name_of(by)} returned {ranges!r} for {answer.label}, where a list of ranges is needed."
        )
    pieces = []
    for start, end in sorted({_checked_range(answer, given, by) for given in ranges}):
        is_cut_off = answer.cut_off and end == len(answer.text)
        pieces.append(Piece(start, end, CUT_OFF if is_cut_off else None))
    return pieces


def _checked_range(answer: Answer, given: Any, by: Splitter) -> tuple[int, int]:
    is_pair = hasattr(given, "__len__") and len(given) == 2 and all(isinstance(edge, Integral) for edge in given)
    if not (is_pair and 0 <= given[0] < given[1] <= len(answer.text)):
        raise AnchorLensError(
            f"{name_of(by)} returned {given!r} for {answer.label}, which is no (start, end) range within the "
            f"{len(answer.text)} characters of its text."
        )
    return int(given[0]), int(given[1])


def _segments_of(answer: Answer, pieces: Sequence[Piece], kind: str) -> Iterator[Segment]:
    ranges = token_ranges(answer)
    first_position = min(ranges)
    token_starts = [start for start, _ in ranges.values()]
    token_ends = [end for _, end in ranges.values()]

    def covering(start: int, end: int) -> range:
        return range(first_position + bisect_right(token_ends, start), first_position + bisect_left(token_starts, end))

    restatements = occurrences(answer.text, subject_of(answer.question))
    key_words = answer.spans["exact_question"]
    methods = answer._methods and replace(
        answer._methods, rules={**answer._methods.rules, "segments": RULES["segments"]}
    )
    for position, (start, end, left_out) in enumerate(pieces, 1):
        if left_out:
            continue
        own = covering(start, end)
        n_tokens = own.stop
        n_scores = max(0, len(answer.logprobs) - (len(answer.ids) - n_tokens))
        restated = [at for place in restatements if place[1] <= start for at in covering(*place) if at < own.start]
        spans = {name: _before(n_tokens, positions) for name, positions in answer.spans.items()}
        spans |= {
            "answer": Positions(own),
            "exact_answer": Positions(own),
            "earlier_answer": Positions(range(first_position, own.start), "the segment opens its reply"),
            "before_answer": Positions({own.start - 1} - {0}, "it is only the first token, which no span holds"),
            "restated_subject": Positions(restated, "the reply does not restate the subject"),
            "with_restated_subject": Positions([*key_words, *restated] if key_words else [], key_words.reason),
            # These two follow the whole reply's exact answer, which may come later.
            "answer_sentence": Positions(reason="a segment has none"),
            "other_sentence": Positions(reason="a segment has none"),
        }
        yield Segment(
            answer.question,
            answer.ids[:n_tokens],
            spans,
            text=answer.text[start:end],
            grade=Grade.UNGRADED,
            logprobs=answer.logprobs[:n_scores],
            logits=answer.logits[:n_scores],
            tokens=answer.tokens[:n_tokens],
            restates_subject=any(place[1] <= end for place in restatements),
            _methods=methods,
            id=segment_id(answer.id, position),
            reply_id=answer.id,
            position=position,
            start=start,
            end=end,
            reply_text=answer.text,
            kind=kind,
        )


def _before(n_tokens: int, positions: Positions) -> Positions:
    if not positions or positions[-1] < n_tokens:
        return positions  # the same object, so that the segments of a reply share it
    return Positions(positions[: bisect_left(positions, n_tokens)], "it comes after the segment")


def count_unplaced_spans(answers: Iterable[Answer]) -> int:
    """Count the wrong spans that overlap no segment of their reply, such as those in its reasoning."""
    by_reply = defaultdict(list)
    for answer in answers:
        if isinstance(answer, Segment) and answer.question.wrong_spans:
            by_reply[answer.reply_id].append(answer)
    n_unplaced = 0
    for segments in by_reply.values():
        placed = [
            any(start < segment.end and segment.start < end for segment in segments)
            for start, end in marked_ranges(segments[0])
        ]
        n_unplaced += len(segments[0].question.wrong_spans or ()) - sum(placed)
    return n_unplaced
