"""Named stretches of tokens, and the ways to combine them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError

PROMPT_SPANS = ("prompt", "context", "question", "subject", "property", "exact_question")
ANSWER_SPANS = ("thinking", "answer", "exact_answer", "before_answer")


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

    def with_spans(self: _Self, **spans: Iterable[int]) -> _Self:
        """A copy with further named spans, which hooks and reads can then use."""
        added = {name: at if isinstance(at, Positions) else Positions(at) for name, at in spans.items()}
        for name, at in added.items():
            if at and not 0 <= at[0] <= at[-1] < len(self.ids):
                raise AnchorLensError(f"Span {name!r} lies outside the {len(self.ids)} tokens of {self.label}.")
        return replace(self, spans={**self.spans, **added})

    def named_span(self, name: str) -> Positions:
        if name in self.spans:
            return self.spans[name]
        if name in ANSWER_SPANS:
            raise AnchorLensError(f"Span {name!r} is not known until the answer has been generated.")
        raise AnchorLensError(f"Unknown span {name!r}; choose from {', '.join(self.spans)}.")

    @property
    def label(self) -> str:
        return f"question {self.question.id!r}"


AnyExample = TypeVar("AnyExample", bound=Example)


@dataclass(frozen=True)
class Span:
    """A recipe for positions: a name, or a combination of spans. Start one with `span`."""

    _operation: Literal["name", "|", "-", "&", "first", "last", "after"]
    _operands: tuple["Span", ...] = ()
    _name: str = ""

    def __or__(self, other: "Span | str") -> "Span":
        return Span("|", (self, span(other)))

    def __sub__(self, other: "Span | str") -> "Span":
        return Span("-", (self, span(other)))

    def __and__(self, other: "Span | str") -> "Span":
        return Span("&", (self, span(other)))

    def first(self) -> "Span":
        """The span's first token."""
        return Span("first", (self,))

    def last(self) -> "Span":
        """The span's last token."""
        return Span("last", (self,))

    def after(self) -> "Span":
        """Every token after the span's last."""
        return Span("after", (self,))

    def __repr__(self) -> str:
        if self._operation == "name":
            return self._name
        if len(self._operands) == 2:
            return f"({self._operands[0]} {self._operation} {self._operands[1]})"
        return f"{self._operands[0]}.{self._operation}()"

    def names(self) -> set[str]:
        """The named spans that this one is built from."""
        return {self._name} if self._operation == "name" else set().union(*(s.names() for s in self._operands))

    def positions(self, example: Example) -> Sequence[int]:
        """Where the span lies in `example`. A combination may be empty, but a named span may not."""
        if self._operation == "name":
            found = example.named_span(self._name)
            if not found:
                raise AnchorLensError(
                    f"Span {self._name!r} is empty for {example.label} ({found.reason}); "
                    f"leave such answers out with answers.with_span({self._name!r})."
                )
            return found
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
    """A named span, ready to combine: `span("question") - "subject"`, `span("subject").after()`."""
    if not isinstance(name, Span | str):
        raise AnchorLensError(f"A span is one name, not {name!r}; join several as al.span('a') | 'b'.")
    return name if isinstance(name, Span) else Span("name", (), name)


def spans_to_json(spans: Mapping[str, Positions]) -> dict[str, list[int] | str]:
    """A span that was not found is stored as its reason."""
    return {name: list(at) or at.reason or "" for name, at in spans.items()}


def spans_from_json(stored: Mapping[str, list[int] | str]) -> dict[str, Positions]:
    return {name: Positions(reason=at) if isinstance(at, str) else Positions(at) for name, at in stored.items()}
