"""Where a patch goes: which tokens of the clean text give their activations to which tokens of the other text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rapidfuzz.distance import Prefix

from anchor_lens.analyses.patching_metrics import SCORED, Trial, answer_start
from anchor_lens.data.spans import ANSWER_SPANS, PROMPT_SPANS, Example, Span, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens

_MOST_TOKENS_DECODED = 8
"""A letter has at most four bytes, but a token may also end one letter and begin the next."""


@dataclass(frozen=True)
class Patch:
    """One column's patch in one pair. Without any positions it changes nothing."""

    sources: Sequence[int]
    targets: Sequence[int]
    head: int | None = None


@dataclass
class Columns:
    """The columns of a map."""

    patches: dict[str, list[Patch | None]]
    """For each column, its patch in each pair, or None where the pair lacks its span."""
    notes: list[str] = field(default_factory=list)
    idle: dict[str, str] = field(default_factory=dict)
    """The spans that cannot move the metric, each with the reason."""


def _effective(trial: Trial, sources: Sequence[int], targets: Sequence[int], head: int | None = None) -> Patch:
    """Leave out the tokens at which a patch can do nothing, so that no pass computes them."""
    n_alike = Prefix.similarity(trial.clean.ids, trial.other.ids)
    kept = [
        (source, target)
        for source, target in zip(sources, targets, strict=True)
        if target <= trial.last_read and not source == target < n_alike
    ]
    return Patch([source for source, _ in kept], [target for _, target in kept], head)


def _extent(text: Example) -> int:
    """The number of a text's positions that a map by position or by head covers."""
    return text.spans[SCORED][0] + 1 if SCORED in text.spans else answer_start(text)


def misaligned(trials: Sequence[Trial], is_probed: bool) -> str | None:
    """Say why the texts' positions do not match, or return None if they all do."""
    lengths = list(dict.fromkeys(_extent(text) for trial in trials for text in (trial.clean, trial.other)))
    if len(lengths) == 1:
        return None
    end = "up to the probed one" if is_probed else "before their answer"
    return f"The texts have {lengths[0]} and {lengths[1]} tokens {end}, so their positions do not match"


def by_position(lens: Lens, trials: Sequence[Trial]) -> Columns:
    """Make a column for each position from the question on, or from the first difference if that is earlier."""
    end = _extent(trials[0].clean)
    start = min(
        min(Prefix.similarity(trial.clean.ids, trial.other.ids), _question_start(lens, trial.clean)) for trial in trials
    )
    patches: dict[str, list[Patch | None]] = {}
    for position in range(start, end):
        differs = len({trial.clean.ids[position] for trial in trials}) > 1
        name = f"{position}: {_token_name(lens, trials[0].clean.ids, position)}{', …' if differs else ''}"
        patches[name] = [_effective(trial, [position], [position]) for trial in trials]
    return Columns(patches)


def _token_name(lens: Lens, ids: Sequence[int], position: int) -> str:
    """Return a token's text. One with only some of a letter's bytes is named by the whole letter, as `Ł (1 of 2)`."""
    for length in range(1, _MOST_TOKENS_DECODED + 1):
        for start in range(max(0, position - length + 1), position + 1):
            text = str(lens.tokenizer.decode(list(ids[start : start + length])))
            if "\ufffd" not in text:
                return text if length == 1 else f"{text} ({position - start + 1} of {length})"
    return "(part of a letter)"


def _question_start(lens: Lens, example: Example) -> int:
    """No span holds position 0, but a map shows it where it is the question's first word."""
    start = min(example.spans["question"], default=1)
    return 0 if start == 1 and example.ids[0] not in lens.tokenizer.all_special_ids else start


def by_span(trials: Sequence[Trial], spans: Mapping[str, Span]) -> Columns:
    columns = Columns({})
    for name, where in spans.items():
        matched = [_matched(trial, where) for trial in trials]
        patches = [
            None if pair is None else _effective(trial, *pair) for trial, pair in zip(trials, matched, strict=True)
        ]
        present = [(trial, pair) for trial, pair in zip(trials, matched, strict=True) if pair]
        if present and not any(patch and patch.targets for patch in patches):
            is_later = all(min(targets) > trial.last_read for trial, (_, targets) in present)
            columns.idle[name] = "it comes after the token at which the metric is read" if is_later else _ALIKE
            patches = [None] * len(trials)
        else:
            columns.notes += _uneven_notes(name, where, [trial for trial, _ in present], len(trials))
        columns.patches[name] = patches
    return columns


_ALIKE = "the two texts are the same up to there"


def by_head(lens: Lens, trials: Sequence[Trial], site: str, spans: Mapping[str, Span] | None) -> Columns:
    """Make a column for each head. It is patched at all of these spans' tokens together, by default at every token."""
    if site not in ("q", "k", "v", "z"):
        raise AnchorLensError(f"Site {site!r} has no heads; a map by head takes z (the heads' output), q, k or v.")
    notes = []
    if spans is None:
        matched = [_last_tokens(*(range(_extent(text)) for text in (trial.clean, trial.other))) for trial in trials]
        n_uneven = sum(_extent(trial.clean) != _extent(trial.other) for trial in trials)
        if n_uneven:
            notes.append(
                f"In {n_uneven} of {len(trials)} pairs the texts differ in length, and are matched from their end."
            )
    else:
        joined = by_span(trials, spans)
        notes = joined.notes
        if len(joined.idle) == len(spans):
            name, reason = next(iter(joined.idle.items()))
            raise AnchorLensError(f"No head can move the metric at {name}: {reason}.")
        matched = [_united(of_pair) for of_pair in zip(*joined.patches.values(), strict=True)]
    is_key_head = site in ("k", "v") and lens.runner.adapter.n_key_heads < lens.n_heads
    n_heads = lens.runner.adapter.n_key_heads if is_key_head else lens.n_heads
    patches: dict[str, list[Patch | None]] = {}
    for head in range(n_heads):
        patches[f"key head {head}" if is_key_head else f"head {head}"] = [
            None if pair is None else _effective(trial, *pair, head)
            for trial, pair in zip(trials, matched, strict=True)
        ]
    return Columns(patches, notes)


_Matched = tuple[Sequence[int], Sequence[int]] | None
"""Positions in the clean text, and as many in the other."""


def _united(patches: Sequence[Patch | None]) -> _Matched:
    present = [patch for patch in patches if patch]
    source_of = {
        target: source for patch in present for source, target in zip(patch.sources, patch.targets, strict=True)
    }
    if len(set(source_of.values())) < len(source_of) or sorted(source_of.values()) != [
        source_of[target] for target in sorted(source_of)
    ]:
        raise AnchorLensError("These spans overlap or lie in another order in the two texts; patch them one at a time.")
    return (sorted(source_of.values()), sorted(source_of)) if present else None


def _matched(trial: Trial, where: Span) -> _Matched:
    texts = (trial.clean, trial.other)
    if not all(text.named_span(name) for text in texts for name in where.names()):
        return None
    return _last_tokens(where.positions(trial.clean), where.positions(trial.other))


def _last_tokens(sources: Sequence[int], targets: Sequence[int]) -> _Matched:
    n_shared = min(len(sources), len(targets))
    return (sources[-n_shared:], targets[-n_shared:]) if n_shared else None


def _uneven_notes(name: str, where: Span, present: Sequence[Trial], n_pairs: int) -> list[str]:
    n_uneven = sum(len(where.positions(trial.clean)) != len(where.positions(trial.other)) for trial in present)
    if not n_uneven:
        return []
    return [f"In {n_uneven} of {n_pairs} pairs the lengths of {name} differ, so only its last tokens are patched."]


def usual_spans(trials: Sequence[Trial], is_probed: bool) -> dict[str, Span]:
    """Return the spans that are named in every text, the other tokens, the last, and for a probe the answer."""
    general = {*PROMPT_SPANS, *ANSWER_SPANS, SCORED} - {"subject", "property", "context"}
    users_names = [
        name
        for name, positions in trials[0].clean.spans.items()
        if positions and name not in general and not name.startswith("random_")
        if all(name in text.spans for trial in trials for text in (trial.clean, trial.other))
    ]
    named = {name: span(name) for name in users_names or ["exact_question"]}
    # Where two answers begin alike, a logit difference is read after their common beginning.
    last = span(SCORED if SCORED in trials[0].clean.spans and not is_probed else "before_answer")
    rest = (span("question") | span("question").after()) - last - last.after()
    for named_span in named.values():
        rest -= named_span
    spans = named | {"other tokens": rest, "last token": last}
    return spans | {"exact_answer": span("exact_answer")} if is_probed else spans
