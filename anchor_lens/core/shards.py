"""What was measured on a dataset, shard by shard, and which of its answers can be analysed. No model runs here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.core.arrays import ChosenLayers, Indexable, whole
from anchor_lens.core.cohort import Graded, correctness
from anchor_lens.core.cuts import Cut, cuts_of
from anchor_lens.core.refusal_rates import Refusals
from anchor_lens.data.answer import Answer, Segment, reply_id_in, reply_id_of
from anchor_lens.data.answers import Answers, refuse_mixed_rules
from anchor_lens.data.grading import UNFINISHED, Grade
from anchor_lens.data.spans import Span, span
from anchor_lens.errors import AnchorLensError, UndefinedError, argument
from anchor_lens.probes.crossfit import MIN_CLASS, require_both_classes
from anchor_lens.results.settings import MeasureSettings

CLEAN = "clean"
PROMPT = "prompt"
REBATCHED = "rebatched"
REFUSAL = "refusal"


def attention_name(activations_name: str) -> str:
    return f"{activations_name}.attention"


@dataclass(frozen=True)
class Shard:
    """Answers and their measurements. An answer that could not be measured has NaN. The arrays are:

    | Name | Shape | Holds |
    |---|---|---|
    | `clean`, `prompt` | [layer, answer, feature] | The activations at the answer, and at the end of the prompt |
    | a cut's name, or a draw's | [layer, answer, feature] | The activations at the answer, under that cut or control |
    | such a name + `.attention` | [layer, answer] | The attention that it removes |
    | `rebatched` | [layer, answer, feature] | In half precision, the clean activations from other batches |
    | `refusal` | [2, answer] | Whether the model refused when asked again, and the probability that it would |

    A shard in which no answer could be read has at most `refusal`.
    """

    answers: Answers
    arrays: Mapping[str, Indexable]

    def part(self, ids: Iterable[str]) -> "Shard":
        """Return the shard of only the rows with these ids, or their segments. The arrays must be in memory."""
        wanted = set(ids)
        rows = [row for row, answer in enumerate(self.answers) if answer.id in wanted or reply_id_of(answer) in wanted]
        excluded = {id_: reason for id_, reason in self.answers.excluded.items() if {id_, reply_id_in(id_)} & wanted}
        answers = replace(self.answers, rows=tuple(self.answers[row] for row in rows), excluded=excluded)
        if not rows:
            return Shard(answers, {})
        return Shard(answers, {name: np.asarray(array)[:, rows] for name, array in self.arrays.items()})

    def at_layers(self, indices: Sequence[int]) -> "Shard":
        """Return the shard with only the n-th of its layers, for each n given. Arrays on disk stay there."""
        arrays = {
            name: array if name == REFUSAL else ChosenLayers(array, indices) for name, array in self.arrays.items()
        }
        return replace(self, arrays=arrays)


def missing_span(answer: Answer, wanted: Span | str) -> str | None:
    """Say why an answer has no tokens in a span, or return None if it has some."""
    for name in sorted(span(wanted).names()):
        positions = answer.named_span(name)
        if not positions:
            return f"no {name}: {positions.reason}"
    return None if span(wanted).positions(answer) else f"span {span(wanted)} is empty"


def unmeasurable(answer: Answer, settings: MeasureSettings) -> str | None:
    """Say why an answer's activations cannot be read or knocked out, or return None if they can."""
    if answer.grade in UNFINISHED:
        return f"graded {answer.grade}"
    return missing_span(answer, settings.keys) or missing_span(answer, settings.at)


class Measured(Graded):
    """All of a dataset's shards as one. The activations may stay on disk."""

    def __init__(
        self,
        shards: Sequence[Shard],
        layers: tuple[int, ...],
        settings: MeasureSettings,
        need_grades: bool = True,
        ids: Sequence[str] | None = None,
    ) -> None:
        """`ids` are the rows to take from the shards, in their order. By default all are taken, as they lie.

        The id of a reply that was split stands for all its segments.
        """
        self.shards = shards
        self.layers = layers
        self.settings = settings
        self.seed = settings.seed
        self.ids = ids

        given = [answer for shard in shards for answer in shard.answers]
        excluded = {id_: reason for shard in shards for id_, reason in shard.answers.excluded.items()}
        if ids is not None:
            by_id = {answer.id: answer for answer in given}
            row_ids = _with_segments(ids, [*by_id, *excluded])
            given = [by_id[id_] for id_ in row_ids if id_ in by_id]
            excluded = {id_: excluded[id_] for id_ in row_ids if id_ in excluded}
        self.given = replace(shards[0].answers, rows=tuple(given), excluded=excluded)
        """Every answer."""
        self.answers = usable(self.given, settings, need_grades)
        """The answers that can be analysed. Each array that is read has a row for each of these."""

        usable_ids = {answer.id for answer in self.answers}
        self._parts: list[tuple[Mapping[str, Indexable], list[int]]] = []
        """Each shard's arrays, with the rows of its usable answers."""
        place_of: dict[str, int] = {}
        for shard in shards:
            rows = [row for row, answer in enumerate(shard.answers) if answer.id in usable_ids]
            if rows:
                self._parts.append((shard.arrays, rows))
            for row in rows:
                place_of[shard.answers[row].id] = len(place_of)
        self._order = [place_of[answer.id] for answer in self.answers]

    @property
    def cuts(self) -> list[Cut]:
        """The cuts that were measured. Shards from an earlier version may lack some of today's."""
        return [cut for cut in cuts_of(self.settings) if all(cut.name in arrays for arrays, _ in self._parts)]

    def read(self, name: str, index: int) -> ndarray:
        """Read one of the shards' arrays at the n-th probed layer."""
        return np.concatenate([arrays[name][index][rows] for arrays, rows in self._parts])[self._order]

    @cached_property
    def refusals(self) -> Refusals | None:
        """What happened when each of the `given` answers' questions was asked again, or None if none was."""
        if self.settings.refusal_prompt is None:
            return None
        by_id: dict[str, ndarray] = {}
        for shard in self.shards:
            if REFUSAL in shard.arrays:
                by_id |= dict(zip((answer.id for answer in shard.answers), whole(shard.arrays[REFUSAL]).T, strict=True))
        outcomes = np.array([by_id.get(answer.id, (np.nan, np.nan)) for answer in self.given]).reshape(-1, 2)
        return Refusals(self.given, outcomes.T, self.settings)

    def rebatched(self, index: int) -> ndarray | None:
        """Read the `rebatched` activations, if any shard has them. The rows of the other shards have NaN."""
        if not any(REBATCHED in arrays for arrays, _ in self._parts):
            return None
        parts = [
            arrays[REBATCHED][index][rows] if REBATCHED in arrays else np.full_like(arrays[CLEAN][index][rows], np.nan)
            for arrays, rows in self._parts
        ]
        return np.concatenate(parts)[self._order]

    @cached_property
    def reference(self) -> Float[ndarray, "example layer feature"]:
        """The first two answers' clean activations, by which a lens proves to be the one that was probed."""
        stored = [(arrays[CLEAN], row) for arrays, rows in self._parts for row in rows]
        first = [stored[place] for place in self._order[:2]]
        return np.array([[clean[index][row] for index in range(len(self.layers))] for clean, row in first])


def _with_segments(ids: Sequence[str], known: Sequence[str]) -> list[str]:
    """Put the `known` ids of a reply's segments in the place of each id that is not itself known."""
    by_reply = defaultdict(list)
    for id_ in known:
        by_reply[reply_id_in(id_)].append(id_)
    is_row = set(known)
    return [row_id for id_ in ids for row_id in ([id_] if id_ in is_row else by_reply[id_])]


def objection(answer: Answer, settings: MeasureSettings, need_grades: bool = True) -> str | None:
    """Say why an answer cannot be analysed, or return None if it can."""
    if need_grades or answer.grade is not Grade.UNGRADED:
        about_grade = grade_objection(answer)
        if about_grade:
            return about_grade
    return unmeasurable(answer, settings) if answer.text else "the answer is empty"


def grade_objection(answer: Answer) -> str | None:
    """Say why an answer is neither right nor wrong, or return None if it is one of them."""
    if answer.grade in (Grade.CORRECT, Grade.INCORRECT):
        return None
    if answer.grade is not Grade.UNGRADED:
        return f"graded {answer.grade}"
    if isinstance(answer, Segment):
        return "a segment that cannot be checked" if answer.question.gold else "nothing to check the segment by"
    return f"graded {answer.grade}" if answer.question.gold else "no gold answer to grade it by"


def usable(answers: Answers, settings: MeasureSettings, need_grades: bool = True) -> Answers:
    if len({answer.id for answer in answers}) < len(answers):
        raise AnchorLensError("Two answers share an id, so their rows could not be told apart.")
    refuse_mixed_rules(answers)
    return answers.without(lambda answer: objection(answer, settings, need_grades))


def require_enough(kept: Answers) -> None:
    """Raise unless a probe can be fitted. Where most answers were left out, the advice is their commonest reason."""
    if not kept and set(kept.excluded.values()) == {f"graded {Grade.EMPTY}"}:
        raise UndefinedError(
            f"All {len(kept.excluded)} answers are empty, so the model ends its reply at once under this prompt; "
            f"try another, such as {argument('prompt', 'chat')} for a chat model."
        )
    if len(kept) < min(2 * MIN_CLASS, len(kept.excluded)):
        reason, count = Counter(kept.excluded.values()).most_common(1)[0]
        correct = int(correctness(kept).sum())
        remedy = f"; {argument('prompt', 'context')} shows passages" if reason.endswith("shows no passage") else ""
        raise UndefinedError(
            f"Undefined: {correct} correct of {len(kept)} usable answers; {count} were left out ({reason}){remedy}."
        )
    require_both_classes(correctness(kept))
