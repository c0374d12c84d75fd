"""What is cut in place of a span, to show what any cut of that size does."""

from collections.abc import Iterable
from itertools import cycle, islice
from typing import Any

from anchor_lens.data.editing import edit_tokens
from anchor_lens.data.spans import AnyExample, Example, Positions, Span, span
from anchor_lens.stats.bootstrap import random_stream

TOO_FEW = "too few other tokens in the question"
INSERTED = "inserted"
_FIELDS = ("context", "question", "choices", "thinking", "earlier_answer")
_UNRELATED = (
    " A kitchen drawer collects whatever has no other home. There is string in it, and a candle, and keys to doors "
    "that nobody remembers. Now and then someone tips it all out, sorts it into heaps and puts most of it back."
    " Bread dough rises slowly in a cool room, and tastes the better for it. It is ready when a finger leaves a dent "
    "that does not quite close. The oven should be hot before the loaf goes in, and the loaf cool before it is cut."
    " Washing dries fastest on a windy day, even under cloud. Shirts are hung by their hems and socks by their toes. "
    "If rain comes, everything is carried indoors and draped over the chairs, where it stays until they are needed."
    " A squeaking hinge wants a drop of oil, and a sticking window a rub of wax. Such jobs take a minute, and wait "
    "for months. Once done they are forgotten at once, since nobody notices a noise that has stopped."
)


def control_pool(example: Example, keys: Span | str, tokenizer: Any) -> list[int]:
    """List the tokens from which a random control is drawn.

    Args:
        example: An answer or an encoded text.
        keys: The span that the real intervention acts on.
        tokenizer: The lens's tokenizer.

    Returns:
        The positions of the other tokens in those parts of the text where `keys` lies: the context, the question, the
        choices, the reasoning, or the reply before its exact answer. If it lies in none, they are the question's.
        Punctuation, special tokens and the attention sink at 0 are left out.
    """

    def is_wordlike(token: int) -> bool:
        # One byte of a longer character decodes to the replacement character.
        letters = (c.isalnum() or c == "\N{REPLACEMENT CHARACTER}" for c in tokenizer.decode([token]))
        return any(letters) and token not in special

    special = set(tokenizer.all_special_ids)
    cut = set(span(keys).positions(example))
    answer_start = min(example.spans.get("exact_answer", ()), default=0)
    parts = [list(example.spans.get(name, ())) for name in _FIELDS]
    parts.append([position for position in example.spans.get("answer", ()) if position < answer_start])
    parts_with_keys: list[Iterable[int]] = [part for part in parts if not cut.isdisjoint(part)]
    if not parts_with_keys:
        parts_with_keys = [span("question").positions(example)]
    others = {position for part in parts_with_keys for position in part} - cut
    return [position for position in sorted(others) if position > 0 and is_wordlike(example.ids[position])]


def random_span(example: Example, keys: Span | str, tokenizer: Any, seed: int, draw: int = 0) -> Positions:
    """Draw as many tokens from the control pool as `keys` has.

    The draw depends on the seed and the question, and not on the batch. So the rows of one reply get the same tokens,
    and share the passes under that control.
    """
    if span(keys) == span("answer_sentence"):  # scattered words would disturb the passage in another way
        return example.named_span("other_sentence")
    pool = control_pool(example, keys, tokenizer)
    count = len(span(keys).positions(example))
    if len(pool) < count or _is_whole(example, keys):
        return Positions(reason=TOO_FEW)
    stream = random_stream(seed, "control", example.question.id, draw)
    return Positions(stream.choice(pool, count, replace=False).tolist())


def _is_whole(example: Example, keys: Span | str) -> bool:
    """Whether `keys` names a whole part of the text, such as the passage, and covers all of it."""
    cut = set(span(keys).positions(example))
    named = span(keys).names() & {"prompt", *_FIELDS}
    return any(cut.issuperset(example.spans[name]) for name in named)


def with_unrelated(
    example: AnyExample, keys: Span | str, tokenizer: Any, room: int, seed: int, draw: int = 0
) -> AnyExample | None:
    """Put as many unrelated tokens before a whole passage or question as it has, and name them `INSERTED`.

    Such a span has no other tokens to draw from, so its control is what cutting the inserted tokens changes. Returns
    None for any other span, and for a text that would outgrow `room`.
    """
    cut = span(keys).positions(example)
    if not _is_whole(example, keys) or len(example.ids) + len(cut) > room:
        return None
    words = tokenizer(_UNRELATED, add_special_tokens=False, verbose=False)["input_ids"]
    start = int(random_stream(seed, "control", example.question.id, draw).integers(len(words)))
    longer = edit_tokens(example, {cut[0]: [*islice(cycle(words), start, start + len(cut)), example.ids[cut[0]]]})
    return longer.with_spans(**{INSERTED: range(cut[0], cut[0] + len(cut))})


def missing_reason(keys: Span | str) -> str:
    """Say why an example may have no control for this span."""
    if span(keys) == span("answer_sentence"):
        return "the context has no other sentence"
    if span(keys).names() <= {"exact_question", "subject", "property"}:
        return TOO_FEW
    return "too few other tokens beside the span, or no room for as many more"
