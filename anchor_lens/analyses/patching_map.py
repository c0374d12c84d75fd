"""The causal trace: where in a model restoring one text's activations brings back its answer after another text."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.core.cohort import curve, exclusion_rows
from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.spans import ANSWER_SPANS, PROMPT_SPANS, Example, Positions, Span, span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks import HookContext, hook
from anchor_lens.hooks.sites import Layers, check_indices
from anchor_lens.model.lens import Lens, as_examples
from anchor_lens.probes.crossfit import related_groups
from anchor_lens.progress import track
from anchor_lens.results.charts import Chart, chart_rows
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for, tables_of
from anchor_lens.stats.bootstrap import MIN_GROUP, Bootstrap, Estimate

_NAME = "patching_map"
_PAIRS_AT_ONCE = 16
_CHART = Chart(
    "Log-probability regained (nats)",
    "How much of the answer's log-probability returns when one layer's activations at one place are restored from "
    "the clean text.",
    kind="heat",
)
_Places = dict[str, tuple[Sequence[int], Sequence[int]]]
"""For each column, its positions in the clean text and in the other."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PatchingMap(Results):
    """A causal trace. `al.figures.patching_map` draws it, and printing it names its strongest place."""

    values: Float[Tensor, "layer column"]
    """The answer's log-probability with that patch, less that without it, as a mean over the pairs."""
    by_pair: Float[Tensor, "pair layer column"]
    """The same for each pair, with NaN where a pair lacks the span."""
    layers: tuple[int, ...]
    columns: tuple[str, ...]
    """The positions with their tokens, or the spans."""
    total: Float[Tensor, " pair"]
    """What there is to regain: the answer's log-probability after the clean text, less that after the other."""

    def to_frame(self) -> pd.DataFrame:
        """Returns `values` as a table, with a row for each layer and a column for each position or span."""
        return pd.DataFrame(self.values.numpy(), pd.Index(self.layers, name="layer"), list(self.columns))


@dataclass(frozen=True)
class _Patched(Example):
    """The other text, with the clean vectors for its span `patched`."""

    vectors: Float[Tensor, "token layer width"]


@hook(touches="patched")
def _restore(x: Tensor, ctx: HookContext, index: int) -> None:
    for row, (example, slots) in enumerate(zip(ctx.examples, ctx.mask("patched"), strict=True)):
        assert isinstance(example, _Patched)
        tokens = [example.spans["patched"].index(at) for at in ctx.positions[row, slots].tolist()]
        x[row, slots] = example.vectors[tokens, index].to(x).reshape(-1, *x.shape[2:])


def patching_map(
    lens: Lens,
    clean: Sequence[Answer] | Answer,
    other: Sequence[Answer] | Answer,
    *,
    site: str = "resid_pre",
    spans: Sequence[Span | str] | None = None,
    layers: Layers = None,
) -> PatchingMap:
    """Trace where a model holds what leads to an answer.

    The model reads the other text, but at one layer and place it gets the activations of the clean text. The more
    of the answer's log-probability that brings back, the more that place carries. One pair of equal length is
    traced by position, from its question on. Several pairs, or texts of different lengths, are traced by span.

    Args:
        lens: The model.
        clean: Texts that lead to their answer, from `lens.encode(text, answer=...)`.
        other: For each, a changed text with the same answer.
        site: Where in a layer the activations are restored, such as `resid_pre`, `mlp_out` or `attn_out`.
        spans: The spans to trace; by default those that were named, the other tokens, and the last token.
            Where a span's lengths differ, its last tokens are matched.
        layers: The layers to patch; by default all.

    Returns:
        The map, in nats. With 20 pairs or more its `curves` have intervals.

    Example:
        clean = lens.encode("The Eiffel Tower is in", answer=" Paris", spans={"subject": "Eiffel Tower"})
        other = lens.encode("The Colosseum is in", answer=" Paris", spans={"subject": "Colosseum"})
        al.figures.patching_map(al.analyses.patching_map(lens, [clean], [other]))
    """
    dataset = clean.dataset if isinstance(clean, Answers) else "texts"
    chosen = check_indices(layers, lens.n_layers, "layer")
    cleans = as_examples(lens, clean)
    others = as_examples(lens, other)
    _check_pairs(cleans, others)
    places, notes = _places(lens, cleans, others, spans)
    columns = list(places[0])
    pairs = list(zip(cleans, others, places, strict=True))
    for note in notes:
        warnings.warn(note, AnchorLensWarning, stacklevel=2)

    by_pair = torch.full((len(pairs), len(chosen), len(columns)), torch.nan)
    for start in track(range(0, len(pairs), _PAIRS_AT_ONCE), "Tracing", "batches"):
        part = slice(start, start + _PAIRS_AT_ONCE)
        slots = []
        patched = []
        for row, stream in enumerate(lens.stream(cleans[part], site, layers=chosen), start):
            for column, (source, target) in enumerate(places[row].values()):
                if target:
                    spans_to_patch = {**others[row].spans, "patched": Positions(target)}
                    patched.append(
                        _Patched(others[row].question, others[row].ids, spans_to_patch, stream[list(source)])
                    )
                    slots.append((row, column))
        pending = iter(slots)
        for cached, batch in lens.sweep(patched):
            before = cached.logprob(batch, "exact_answer")
            hooks = (_restore(index, site=site, layers=layer) for index, layer in enumerate(chosen))
            after = torch.stack([cached.logprob(batch, "exact_answer", hooks=[restore]) for restore in hooks], dim=1)
            for regained, (row, column) in zip(after - before[:, None], pending, strict=False):
                by_pair[row, :, column] = regained

    values = by_pair.nanmean(dim=0)
    total = lens.logprob(cleans, "exact_answer") - lens.logprob(others, "exact_answer")
    resamples = Bootstrap(related_groups([example.question for example in cleans]), 0)
    curves = []
    for column, name in enumerate(columns):
        mean = resamples.mean(by_pair[..., column].numpy())
        curves.append(curve(_NAME, name, chosen, Estimate(values[:, column].numpy(), mean.low, mean.high, mean.n)))
    layer, column = divmod(int(values.nan_to_num(-torch.inf).argmax()), len(columns))
    finding = (
        f"restoring {site} of layer {chosen[layer]} at {columns[column]!r} regains the most, "
        f"{values[layer, column]:.2f} of {total.mean():.2f} nats"
    )
    if 1 < len(pairs) < MIN_GROUP:
        finding += f" (under {MIN_GROUP} pairs, so without intervals)"
    arguments = json.dumps({"site": site, "pairs": len(pairs)})
    lacking = Counter(f"no {name}" for of_pair in places for name, (_, target) in of_pair.items() if not target)
    tables = {
        "curves": concatenate(curves),
        "conditions": pd.DataFrame([{"experiment": _NAME, "arguments": arguments, "finding": finding}]),
        "charts": chart_rows({_NAME: _CHART}),
        "exclusions": exclusion_rows("that span's column", lacking),
        "notes": pd.DataFrame({"note": notes}),
    }
    named = tables_of(results_for(lens.name, dataset, tables))
    return PatchingMap(**named, values=values, by_pair=by_pair, layers=chosen, columns=tuple(columns), total=total)


def _check_pairs(cleans: Sequence[Example], others: Sequence[Example]) -> None:
    if not cleans or len(cleans) != len(others):
        raise AnchorLensError(
            f"patching_map needs one other text for each clean one, not {len(others)} for {len(cleans)}."
        )
    for pair in zip(cleans, others, strict=True):
        first, second = ([example.ids[at] for at in example.spans["exact_answer"]] for example in pair)
        if not first or first != second:
            raise AnchorLensError(
                f"Both texts of a pair need the same answer, which {pair[0].question.text!r} and its partner lack; "
                "give it to lens.encode as answer=..., or swap two answers' questions with hooks.patch_tokens."
            )


def _places(
    lens: Lens, cleans: Sequence[Example], others: Sequence[Example], spans: Sequence[Span | str] | None
) -> tuple[list[_Places], list[str]]:
    """Return the positions to patch in each pair, and notes for the user on how they were matched."""
    clean = cleans[0]
    other = others[0]
    notes = list[str]()
    ends = [example.spans["exact_answer"][0] for example in (clean, other)]
    if spans is None and len(cleans) == 1:
        if ends[0] == ends[1]:
            differing = (at for at in range(ends[0]) if clean.ids[at] != other.ids[at])
            start = min(next(differing, ends[0]), _question_start(lens, clean))
            words = [lens.tokenizer.decode([token]) for token in clean.ids]
            return [{f"{at}: {words[at]}": ([at], [at]) for at in range(start, ends[0])}], notes
        notes.append(
            f"The texts have {ends[0]} and {ends[1]} tokens before their answer, so their positions do not match; "
            "they are traced by span."
        )
    wanted = (
        _usual_spans(clean)
        if spans is None
        else {str(given): span(given) for given in ([spans] if isinstance(spans, str | Span) else spans)}
    )
    places = []
    uneven = Counter[str]()
    for pair in zip(cleans, others, strict=True):
        of_pair: _Places = {}
        for name, where in wanted.items():
            known = all(example.named_span(needed) for example in pair for needed in where.names())
            source, target = (where.positions(example) if known else () for example in pair)
            shared = min(len(source), len(target))
            if shared and len(source) != len(target):
                uneven[name] += 1
            of_pair[name] = source[len(source) - shared :], target[len(target) - shared :]
        places.append(of_pair)
    return places, notes + [
        f"In {count} of {len(cleans)} pairs the lengths of {name} differ, so only its last tokens are patched."
        for name, count in uneven.items()
    ]


def _question_start(lens: Lens, example: Example) -> int:
    """No span holds position 0, but a trace shows it where it is the question's first word."""
    start = min(example.spans["question"], default=1)
    return 0 if start == 1 and example.ids[0] not in lens.tokenizer.all_special_ids else start


def _usual_spans(example: Example) -> Mapping[str, Span]:
    general = {*PROMPT_SPANS, *ANSWER_SPANS} - {"subject", "property", "context"}
    users_names = [
        name for name, at in example.spans.items() if at and name not in general and not name.startswith("random_")
    ]
    named = {name: span(name) for name in users_names or ["exact_question"]}
    last = span("before_answer")
    rest = (span("question") | span("question").after()) - last - last.after()
    for named_span in named.values():
        rest -= named_span
    return named | {"other tokens": rest, "last token": last}
