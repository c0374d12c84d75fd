"""Activation patching: where in a model one text's activations bring its behaviour over to another text.

1. A metric prepares each pair of texts (`patching_metrics.py`).
2. The columns of the map are chosen, each with the tokens that it patches (`patching_places.py`).
3. The other text is copied once for each pair and column. For each layer, one pass patches all the copies, each at its
   own tokens and head. The passes share everything before the first patched token and layer.
4. The changes in the metric become a heat map, and those for spans also become curves.
"""

import json
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.analyses.patching_metrics import Metric, ProbeScore, Trial, choose_metric
from anchor_lens.analyses.patching_places import Columns, by_head, by_position, by_span, misaligned, usual_spans
from anchor_lens.core.cohort import curve, exclusion_rows
from anchor_lens.core.result import PathwayResult
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
from anchor_lens.data.spans import Example, Positions, Span, span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks import HookContext, hook
from anchor_lens.hooks.sites import Layers, check_indices, check_vector_site, site_and_layers
from anchor_lens.model.lens import Lens, as_examples
from anchor_lens.probes.by_layer import Probes
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.charts import Chart, Series, chart_rows
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for, tables_of
from anchor_lens.stats.bootstrap import Bootstrap, Estimate
from anchor_lens.thresholds import MIN_GROUP

_MAP = "patching_map"
_CURVES = "patching_curves"
_WHOLE = "whole difference"
_HEADS_NAMED = 3
_ROUNDING = 1e-4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PatchingMap(Results):
    """What each patch does to a metric. Printing it names the strongest place.

    `al.figures.patching_map` draws it as a heat map, and `al.figures.patching_curves` as a line for each span.
    """

    values: Float[Tensor, "layer column"]
    """The metric with that patch, less the metric without it, as a mean over the pairs. It is NaN for a span or layer
    that cannot move the metric, and `notes` names those."""
    by_pair: Float[Tensor, "pair layer column"]
    """The same for each pair, with NaN where a pair lacks the span or was left out."""
    layers: tuple[int, ...]
    columns: tuple[str, ...]
    """The positions with their tokens, the spans, or the heads."""
    total: Float[Tensor, " pair"]
    """What there is to regain: the metric on the clean text, less the metric on the other."""
    metric: str = "logprob"

    def to_frame(self) -> pd.DataFrame:
        """Returns `values` as a table, with a row for each layer and a column for each position, span or head."""
        return pd.DataFrame(self.values.numpy(), pd.Index(self.layers, name="layer"), list(self.columns))


def patching_map(
    lens: Lens,
    clean: Sequence[Answer] | Answer,
    other: Sequence[Answer] | Answer,
    *,
    metric: str | Probes | PathwayResult | None = None,
    by: Literal["position", "span", "head"] | str | None = None,
    site: str | None = None,
    spans: Sequence[Span | str] | Span | str | None = None,
    layers: Layers = None,
    probe_layer: int | None = None,
) -> PatchingMap:
    """Find where a model holds what sets one text apart from another.

    The model reads the other text, but at one layer and place it gets the activations of the clean text. The further
    that moves the metric towards the clean text's, the more that place carries.

    Args:
        lens: The model.
        clean: One text or several, each with its answer, from `lens.encode(text, answer=...)` or `lens.answer`.
        other: For each, a changed text. Its answer may be the same or another.
        metric: `logit_difference` is the logit of the clean answer less that of the other, at the first token in
            which they differ. `logprob` is the log-probability of the whole clean answer. A result of `pathways`, or
            its `probes`, gives a probe's probability that the other text's answer is right. By default it is
            `logit_difference` if every pair's answers differ, and otherwise `logprob`.
        by: The map's columns. `position` needs texts of one length. `head` patches one head at all the tokens. By
            default one pair of equal length is mapped by `position`, and anything else by `span`.
        site: Where in a layer the activations are patched, such as `resid_pre`, `mlp_out` or `attn_out`. By default it
            is `resid_pre`, and by head it is `z`, the heads' output.
        spans: The spans to patch; by default those that were named, the other tokens, and the last token. Where a
            span's lengths differ, its last tokens are matched. By head, only these spans' tokens are patched.
        layers: The layers to patch; by default all that come before the metric.
        probe_layer: Whose probe is the metric. By default it is the last layer of `probes`, or for a result the one
            that validated best in the later half.

    Returns:
        The map, with a curve for each span whatever its columns are. With 20 pairs or more its `curves` have intervals.

    Example:
        clean = lens.encode("The capital of France is", answer=" Paris", spans={"subject": "France"})
        other = lens.encode("The capital of Japan is", answer=" Tokyo", spans={"subject": "Japan"})
        al.figures.patching_curves(al.analyses.patching_map(lens, clean, other))
    """
    if by not in (None, "position", "span", "head"):
        raise AnchorLensError(f"A map is by position, span or head, not by {by!r}.")
    cleans = as_examples(lens, clean)
    others = as_examples(lens, other)
    if not cleans or len(cleans) != len(others):
        raise AnchorLensError(
            f"patching_map needs one other text for each clean one, not {len(others)} for {len(cleans)}."
        )
    site, layers = site_and_layers(site or ("z" if by == "head" else "resid_pre"), layers)
    check_vector_site(site)

    # 1. The metric
    judge = choose_metric(lens, metric, probe_layer, cleans, others)
    prepared = [judge.trial(*pair) for pair in zip(cleans, others, strict=True)]
    rows = [row for row, trial in enumerate(prepared) if isinstance(trial, Trial)]
    trials = [trial for trial in prepared if isinstance(trial, Trial)]
    left_out = [reason for reason in prepared if isinstance(reason, str)]
    if not trials:
        raise AnchorLensError(
            f"No pair has a {judge.name}: {left_out[0]}. Give each text its answer with lens.encode(text, answer=...); "
            "logit_difference needs two different answers, and logprob only the clean one."
        )
    chosen, layer_notes = _layers(lens, judge, site, layers)

    # 2. The columns
    of_map, of_curves = _columns(lens, trials, by, site, spans, isinstance(judge, ProbeScore))
    idle = of_curves.idle
    notes = [*judge.notes(trials), *layer_notes, *of_map.notes, *of_curves.notes]
    idle_notes = [f"{name} cannot move the metric, since {reason}." for name, reason in idle.items()]
    notes += idle_notes
    notes += [f"{count} of {len(cleans)} pairs are left out: {why}." for why, count in Counter(left_out).items()]
    notes = list(dict.fromkeys(notes))
    if not any(patch for patches in of_map.patches.values() for patch in patches):
        raise AnchorLensError(f"There is nothing to patch. {' '.join(notes) or 'No pair has these spans.'}")
    for note in notes:
        if spans is not None or note not in idle_notes:  # a span that nobody asked for needs no warning
            warnings.warn(note, AnchorLensWarning, stacklevel=2)

    # 3. The passes
    changes = _changes(lens, judge, trials, of_map, site, chosen)
    span_changes = changes if of_curves is of_map else _changes(lens, judge, trials, of_curves, site, chosen)
    on_clean = judge.measure(lens, [trial.clean for trial in trials], trials)
    totals = on_clean - judge.measure(lens, [trial.other for trial in trials], trials)

    # 4. The tables
    resamples = Bootstrap(related_groups([trial.clean.question for trial in trials]), 0)
    curves = [
        *_curves(_MAP, of_map, changes, chosen, resamples),
        *_curves(_CURVES, of_curves, span_changes, chosen, resamples),
        curve(_CURVES, _WHOLE, chosen, _mean(totals[:, None], resamples)),
    ]
    values = changes.nanmean(dim=0)
    finding = _finding(judge, values, totals, site, chosen, list(of_map.patches), by == "head")
    arguments = json.dumps({"site": site, "pairs": len(trials), "metric": judge.name})
    lacking = {f"no {name}": patches.count(None) for name, patches in of_curves.patches.items() if name not in idle}
    tables = {
        "curves": concatenate(curves),
        "conditions": pd.DataFrame([{"experiment": _MAP, "arguments": arguments, "finding": finding}]),
        "charts": chart_rows(_charts(judge, site, of_map, of_curves)),
        "exclusions": concatenate([exclusion_rows("the map", left_out), exclusion_rows("that span's column", lacking)]),
        "notes": pd.DataFrame({"note": notes}),
    }
    by_pair = torch.full((len(cleans), *values.shape), torch.nan)
    by_pair[rows] = changes
    total = torch.full((len(cleans),), torch.nan)
    total[rows] = totals
    return PatchingMap(
        **tables_of(results_for(lens.name, clean.dataset if isinstance(clean, Answers) else "texts", tables)),
        values=values,
        by_pair=by_pair,
        layers=chosen,
        columns=tuple(of_map.patches),
        total=total,
        metric=judge.name,
    )


def _layers(lens: Lens, judge: Metric, site: str, asked: Layers) -> tuple[tuple[int, ...], list[str]]:
    """Return the map's layers, and a note on any that were asked for though they come after the metric."""
    layers = check_indices(asked, lens.n_layers, "layer")
    in_time = tuple(layer for layer in layers if judge.is_reached_from(site, layer))
    if not in_time:
        raise AnchorLensError(f"{site} of layer {min(layers)} comes after the {judge.name}, and so cannot move it.")
    if asked is None or in_time == layers:
        return in_time, []
    return layers, [f"From layer {max(in_time) + 1} on, {site} comes after the {judge.name}, and so cannot move it."]


def _columns(
    lens: Lens,
    trials: Sequence[Trial],
    by: str | None,
    site: str,
    spans: Sequence[Span | str] | Span | str | None,
    is_probed: bool,
) -> tuple[Columns, Columns]:
    """Return the columns of the heat map, and the spans of the curves. For a map by span they are one object."""
    named = None
    if spans is not None:
        named = {str(given): span(given) for given in ([spans] if isinstance(spans, str | Span) else spans)}
    of_curves = by_span(trials, usual_spans(trials, is_probed) if named is None else named)
    if by == "head":
        return by_head(lens, trials, site, named), of_curves
    if by == "position" or (by is None and spans is None and len(trials) == 1):
        mismatch = misaligned(trials, is_probed)
        if mismatch is None:
            return by_position(lens, trials), of_curves
        if by == "position":
            raise AnchorLensError(f'{mismatch}; map them with by="span".')
        of_curves.notes.insert(0, f"{mismatch}; they are traced by span.")
    return of_curves, of_curves


@dataclass(frozen=True)
class _Copy(Example):
    """The other text of one pair, whose span `patched` gets the clean activations, in one head or in all."""

    head: int | None
    pair: int
    column: int


@hook(touches="patched")
def _restore(x: Tensor, ctx: HookContext) -> Tensor:
    patched = ctx.from_donors(x)
    heads = [example.head for example in ctx.examples if isinstance(example, _Copy) and example.head is not None]
    if not heads:
        return patched
    is_chosen = ctx._sent("patched heads", lambda: torch.tensor(heads)[:, None] == torch.arange(x.shape[2]))
    return torch.where(is_chosen[:, None, :, None], patched, x)


def _changes(
    lens: Lens, judge: Metric, trials: Sequence[Trial], columns: Columns, site: str, layers: Sequence[int]
) -> Float[Tensor, "pair layer column"]:
    changes = torch.full((len(trials), len(layers), len(columns.patches)), torch.nan)
    reaching = [index for index, layer in enumerate(layers) if judge.is_reached_from(site, layer)]
    copies = []
    donors = {}
    for column, patches in enumerate(columns.patches.values()):
        for pair, (trial, patch) in enumerate(zip(trials, patches, strict=True)):
            if patch and not patch.targets:
                changes[pair, reaching, column] = 0.0
            elif patch:
                # With a question of its own, each copy counts in full towards the size of a batch.
                question = replace(trial.other.question, id=f"{trial.other.id}, pair {pair}, column {column}")
                spans = {**trial.other.spans, "patched": Positions(patch.targets)}
                copies.append(_Copy(question, trial.other.ids, spans, patch.head, pair, column))
                donors[question.id] = trial.clean.with_spans(patched=patch.sources)

    # The copies of one pair stay together, so that they share its unpatched pass.
    for cached, batch in lens.sweep(sorted(copies, key=lambda copy: copy.pair)):
        of_batch = [trials[copy.pair] for copy in batch]
        before = judge.measure(cached, batch, of_batch)
        for index in reaching:
            after = judge.measure(cached, batch, of_batch, [_restore(site=site, layers=layers[index], donors=donors)])
            changes[[copy.pair for copy in batch], index, [copy.column for copy in batch]] = after - before
    return changes


def _mean(values: Float[Tensor, "pair layer"], resamples: Bootstrap) -> Estimate:
    """A mean stands however few pairs there are, since each pair's value is exact. Only its interval needs 20."""
    return replace(resamples.mean(values.numpy()), value=values.nanmean(dim=0).numpy())


def _curves(
    measure: str,
    columns: Columns,
    changes: Float[Tensor, "pair layer column"],
    layers: Sequence[int],
    resamples: Bootstrap,
) -> list[pd.DataFrame]:
    return [
        curve(measure, name, layers, _mean(changes[..., column], resamples))
        for column, name in enumerate(columns.patches)
        if name not in columns.idle
    ]


def _charts(judge: Metric, site: str, of_map: Columns, of_curves: Columns) -> dict[str, Chart]:
    def remark(columns: Columns) -> str:
        return f"Cannot move the metric: {', '.join(columns.idle)}" if columns.idle else ""

    caption = f"How far the metric moves when {site} of one layer is taken from the clean text, at one place."
    series = {name: Series(name) for name in of_curves.patches}
    series[_WHOLE] = Series("Clean text less other text", "dotted", control=True)
    return {
        _MAP: Chart(judge.label, caption, kind="heat", remark=remark(of_map)),
        _CURVES: Chart(
            judge.label,
            f"{caption} A span that reaches the dotted line carries the whole difference between the texts.",
            series=series,
            x_label="Patched layer",
            reference=0.0,
            by_dataset=True,
            remark=remark(of_curves),
        ),
    }


def _finding(
    judge: Metric,
    values: Float[Tensor, "layer column"],
    totals: Float[Tensor, " pair"],
    site: str,
    layers: Sequence[int],
    columns: Sequence[str],
    is_by_head: bool,
) -> str:
    """Name the patch that moves the metric furthest towards the clean text's, or by head the first few."""
    if values.nan_to_num().abs().max() < _ROUNDING:
        return f"no patch of {site} at these layers and places moves the metric"
    towards_clean = values if totals.mean() >= 0 else -values
    ranked = towards_clean.nan_to_num(-torch.inf).flatten().argsort(descending=True, stable=True)
    (layer, column), *next_best = (divmod(int(place), len(columns)) for place in ranked[:_HEADS_NAMED])
    finding = (
        f"restoring {site} of layer {layers[layer]} at {columns[column]!r} regains the most, "
        f"{values[layer, column]:.2f} of {totals.mean():.2f} {judge.unit}"
    )
    if is_by_head and next_best:
        named = [
            f"layer {layers[layer]}, {columns[column]} ({values[layer, column]:.2f})" for layer, column in next_best
        ]
        finding += f"; next come {' and '.join(named)}"
    if 1 < len(totals) < MIN_GROUP:
        finding += f" (under {MIN_GROUP} pairs, so without intervals)"
    return finding
