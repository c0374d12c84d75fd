"""Named stretches of tokens, and the ways to combine them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError

PROMPT_SPANS = ("prompt", "context", "question", "choices", "subject", "property", "exact_question")
ANSWER_SPANS = (
    *("thinking", "answer", "exact_answer", "before_answer"),
    *("restated_subject", "with_restated_subject", "answer_sentence", "other_sentence"),
)
SEGMENT_SPANS = ("earlier_answer",)
GENERATING = "generating"
"""The prompt's last token and every token after it: the positions that choose the reply. It grows with the reply."""
PASSAGE_SPANS = ("context", "answer_sentence", "other_sentence")


_Self = TypeVar("_Self", bound="Example")


class Positions(tuple[int, ...]):
    """Token positions in rising order. A span that was not found has none, and a `reason`."""

    reason: str | None

    def __new__(cls, positions: Iterable[int] = (), reason: str | None = None) -> "Positions":
        self = super().__new__(cls, sorted(set(positions)))
        self.reason = None if self else reason or "not found"
        return self


@dataclass(frozen=True)
class Example:
    """A question as token ids with named spans. Hooks see these while an answer is generated."""

    question: Question
    ids: tuple[int, ...] = field(repr=False)
    spans: Mapping[str, Positions] = field(repr=False)
    id: str = field(default="", repr=False, kw_only=True)
    """What tables call this row. It is the id of its question, unless several rows come from one reply."""
    _question_id: str = field(default="", repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        # A copy with another question follows that question's id, unless it was given one of its own.
        if self.id in ("", self._question_id):
            object.__setattr__(self, "id", self.question.id)
        object.__setattr__(self, "_question_id", self.question.id)

    def with_spans(self: _Self, **spans: Iterable[int]) -> _Self:
        """Name further stretches of tokens, which hooks and reads can then use.

        Args:
            spans: For each new name, its positions in `ids`.

        Returns:
            A copy with those spans added.
        """
        added = {name: at if isinstance(at, Positions) else Positions(at) for name, at in spans.items()}
        for name, at in added.items():
            if at and not 0 <= at[0] <= at[-1] < len(self.ids):
                raise AnchorLensError(f"Span {name!r} lies outside the {len(self.ids)} tokens of {self.label}.")
        return replace(self, spans={**self.spans, **added})

    def named_span(self, name: str) -> Positions:
        """Look a span up, with a helpful error if there is none of that name.

        Args:
            name: Such as "exact_answer".

        Returns:
            Its positions in `ids`. If it was not found they are empty, and their `reason` says why.
        """
        if name in self.spans:
            return self.spans[name]
        if name == GENERATING:
            return Positions(range(max(self.named_span("prompt"), default=0), len(self.ids)))
        if name in SEGMENT_SPANS:
            raise AnchorLensError(f"Only a segment has the span {name!r}; `answers.segments` makes those.")
        if name in ANSWER_SPANS:
            raise AnchorLensError(
                f"Span {name!r} is not known until the answer has been generated; use {GENERATING!r}."
            )
        raise AnchorLensError(f"Unknown span {name!r}; choose from {', '.join([*self.spans, GENERATING])}.")

    @property
    def label(self) -> str:
        """How messages refer to this example."""
        return f"question {self.id!r}"


AnyExample = TypeVar("AnyExample", bound=Example)


@dataclass(frozen=True)
class Span:
    """A recipe for positions: a name, or a combination of spans. Start one with `span`."""

    _operation: Literal["name", "every token", "|", "-", "&", "first", "last", "after"]
    _operands: tuple["Span", ...] = ()
    _name: str = ""

    def __or__(self, other: "Span | str") -> "Span":
        return Span("|", (self, span(other)))

    def __sub__(self, other: "Span | str") -> "Span":
        return Span("-", (self, span(other)))

    def __and__(self, other: "Span | str") -> "Span":
        return Span("&", (self, span(other)))

    def first(self) -> "Span":
        """Returns a span of this one's first token."""
        return Span("first", (self,))

    def last(self) -> "Span":
        """Returns a span of this one's last token."""
        return Span("last", (self,))

    def after(self) -> "Span":
        """Returns a span of every token after this one's last."""
        return Span("after", (self,))

    def __repr__(self) -> str:
        if not self._operands:
            return self._name or self._operation
        if len(self._operands) == 2:
            return f"({self._operands[0]} {self._operation} {self._operands[1]})"
        return f"{self._operands[0]}.{self._operation}()"

    def names(self) -> set[str]:
        """Returns the names of the spans that this one is built from."""
        return {self._name} if self._operation == "name" else set().union(*(s.names() for s in self._operands))

    def positions(self, example: Example) -> Sequence[int]:
        """Find the span's tokens. A named span that was not found is an error, but a combination may be empty.

        Args:
            example: An answer or an encoded text.

        Returns:
            The positions in its `ids`, in rising order.
        """
        if self._operation == "name":
            positions = example.named_span(self._name)
            if not positions:
                raise AnchorLensError(
                    f"Span {self._name!r} is empty for {example.label} ({positions.reason}); "
                    f"leave such answers out with answers.with_span({self._name!r})."
                )
            return positions
        if self._operation == "every token":
            return range(len(example.ids))
        left, *others = (operand.positions(example) for operand in self._operands)
        match self._operation:
            case "first":
                return left[:1]
            case "last":
                return left[-1:]
            case "after":
                return range(left[-1] + 1, len(example.ids)) if left else ()
            case "|":
                return sorted({*left, *others[0]})
            case "-":
                return sorted(set(left) - set(others[0]))
            case "&":
                return sorted(set(left) & set(others[0]))


def span(name: Span | str) -> Span:
    """Refer to a stretch of tokens by its name, so that it can be combined with others.

    Args:
        name: Such as "question", "subject", "exact_question", "exact_answer" or "generating".

    Returns:
        A span that takes `|`, `&` and `-`, as in `span("question") - "subject"`, and `first`, `last` and `after`.
    """
    if not isinstance(name, Span | str):
        raise AnchorLensError(f"A span is one name, not {name!r}; join several as al.span('a') | 'b'.")
    return name if isinstance(name, Span) else Span("name", (), name)


EVERY_TOKEN = Span("every token")


def knockout_mode(mode: str, keys: Span | str) -> str:
    """Return the mode in which a span is cut. `auto` is `mask` for a passage or an earlier answer, and else `zero`.

    Such long spans draw much of the attention. Under `zero` the other weights would then sum to far less than 1, which
    disturbs the model whatever the span says.
    """
    if mode != "auto":
        return mode
    return "mask" if span(keys).names() & {*PASSAGE_SPANS, *SEGMENT_SPANS} else "zero"


def span_from_json(stored: Mapping[str, Any] | str) -> Span | str:
    """A name, or the combination that `dataclasses.asdict` took apart."""
    if isinstance(stored, str):
        return stored
    return Span(stored["_operation"], tuple(span(span_from_json(s)) for s in stored["_operands"]), stored["_name"])


def spans_to_json(spans: Mapping[str, Positions]) -> dict[str, list[int] | str]:
    """A span that was not found is stored as its reason."""
    return {name: list(at) or at.reason or "" for name, at in spans.items()}


def spans_from_json(stored: Mapping[str, list[int] | str]) -> dict[str, Positions]:
    return {name: Positions(reason=at) if isinstance(at, str) else Positions(at) for name, at in stored.items()}
