"""One row of an analysis: an `Answer`, or a `Segment` of a long one. Also how its tokens are shown."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from anchor_lens.data.grading import Grade, chosen_option
from anchor_lens.data.methods import Methods
from anchor_lens.data.options import letter
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.display import consecutive, html_text
from anchor_lens.errors import AnchorLensError

_COLOURS = {"exact_question": "#cfe6f7", "exact_answer": "#ffe0b0"}
_HIGHLIGHTED = ("question", "exact_question", "random_0", "exact_answer")
_BEFORE_POSITION = "#s"


@dataclass(frozen=True)
class Answer(Example):
    """One answer to a `question`: its `text`, its `grade`, and the tokens that the model saw and wrote.

    `ids` holds the prompt and the answer, without the token that ended it. `spans` gives the positions in `ids`
    of each named part, such as `exact_answer`. `Lens.answer` and `Lens.encode` make these.
    """

    text: str
    grade: Grade
    logprobs: tuple[float, ...] = field(default=(), repr=False)
    """The log-probability of each token after the prompt."""
    logits: tuple[float, ...] = field(default=(), repr=False)
    """The logit of each token after the prompt."""
    tokens: tuple[str, ...] = field(default=(), repr=False)
    """The text of each id. A character that takes several ids goes with the first."""
    restates_subject: bool = False
    """Whether the subject recurs before the exact answer ends, and so gets past a knockout."""
    graded_text: str | None = field(default=None, repr=False)
    """The exact answer's words, under a prompt that grades those alone."""
    reply_grade: Grade | None = field(default=None, repr=False)
    """Under such a prompt, the grade that the whole reply would get."""
    cut_off: bool = field(default=False, repr=False)
    """Whether the token limit ended the reply."""
    _methods: Methods | None = field(default=None, repr=False, compare=False)
    """None for a text from `Lens.encode`, whose spans are the user's."""

    def _repr_html_(self) -> str:
        return f"<pre>{marked_html(self, self.tokens, self.text)}</pre><p>Graded {self.grade}.</p>"


@dataclass(frozen=True, kw_only=True)
class Segment(Answer):
    """One part of a long reply, such as a list item or a sentence, as an `Answer` with its own `id` and `grade`.

    Its `text` is that part. Its `ids` and `logprobs` are the reply's up to that part's end, so nothing later can reach
    it. The spans `answer` and `exact_answer` cover it, and `earlier_answer` the reply before it. `Answers.segments`
    makes these.
    """

    reply_id: str
    """The `id` of the whole reply."""
    position: int
    """Which of the reply's segments this is, from 1. Those that were left out count too."""
    start: int
    """Where its characters begin in `reply_text`."""
    end: int
    """The first character after it."""
    reply_text: str = field(repr=False)
    """The `text` of the whole reply."""
    kind: str = field(repr=False)
    """How the reply was split: `items`, `sentences`, or the name of the user's function."""


def segment_id(reply_id: str, position: int) -> str:
    return f"{reply_id}{_BEFORE_POSITION}{position}"


def reply_id_in(row_id: str) -> str:
    """Return the id of the reply from which a segment's id was made. Any other id is returned as it is."""
    reply_id, _, position = row_id.rpartition(_BEFORE_POSITION)
    return reply_id if reply_id and position.isdecimal() else row_id


def reply_id_of(answer: Example) -> str:
    return answer.reply_id if isinstance(answer, Segment) else answer.id


def token_ranges(answer: Answer) -> dict[int, tuple[int, int]]:
    """Map the position of each token of the reply to the characters of its text that the token spells.

    For a segment, these are the tokens up to its end, and the characters of its `reply_text`. A character that takes
    several tokens belongs to each of them.
    """
    text = answer.reply_text[: answer.end] if isinstance(answer, Segment) else answer.text
    positions = [*answer.spans.get("earlier_answer", ()), *answer.spans["answer"]]
    if not positions:
        return {}
    starts = [0, *accumulate(map(len, answer.tokens))]
    # The first token may begin with white space, or with the end of a tag.
    offset = "".join(answer.tokens).find(text, starts[positions[0]]) if answer.tokens else -1
    if offset < 0:
        raise AnchorLensError(f"The tokens of {answer.label} do not spell its text, as happens when they are edited.")
    ranges = {}
    for position in range(positions[0], positions[-1] + 1):
        end = min(starts[position + 1] - offset, len(text))
        ranges[position] = (max(0, min(starts[position] - offset, end - 1)), end)
    return ranges


def gold_letter(question: Question) -> str | None:
    """The letter of the right option, or of the first if several are right."""
    if not question.choices or not question.gold:
        return None
    return letter(question.choices.index(question.gold[0]))


def chosen_letter(text: str, question: Question) -> str | None:
    chosen = chosen_option(text, question.choices) if question.choices else None
    return letter(chosen[0]) if chosen else None


def question_start(answer: Answer) -> int:
    """Return the position of the question's first token.

    No span holds position 0, so a question span that starts at 1 is taken to start at 0.
    """
    start = min(answer.spans["question"], default=0)
    return start if start > 1 else 0


def marked_html(example: Example, tokens: Sequence[str], reply: str, start: int = 0) -> str:
    """Return the tokens from `start` on as HTML, with the exact spans coloured.

    An edited answer has no token texts, so its question and reply are shown without colour.
    """
    colours = {position: colour for name, colour in _COLOURS.items() for position in example.spans[name]}
    marked = ""
    for colour, positions in groupby(range(start, len(tokens)), colours.get):
        marked += html_text("".join(tokens[position] for position in positions), colour)
    return marked or html_text(f"{example.question.text}\n{reply}")


def highlights(example: Example, tokens: Sequence[str]) -> str:
    """Return, as JSON, the ranges of characters that each highlighted span covers in the joined tokens."""
    if not tokens:
        return "{}"
    token_ends = list(accumulate(map(len, tokens)))

    def character_range(run: list[int]) -> list[int]:
        first = run[0]
        start = token_ends[first] - len(tokens[first].lstrip())  # a token's leading space is not highlighted
        return [start, token_ends[run[-1]]]

    ranges = {}
    for name in _HIGHLIGHTED:
        runs = consecutive(example.spans.get(name, ()))
        ranges[name] = [character_range(run) for run in runs]
    return json.dumps(ranges)
