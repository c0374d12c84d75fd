"""Our probes and their controls, for any texts and any yes-or-no labels."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.special import expit

from anchor_lens.core.cohort import curve
from anchor_lens.data.answer import Answer
from anchor_lens.data.readers.cells import CellError, as_verdict
from anchor_lens.data.spans import EVERY_TOKEN, Example, Span, span
from anchor_lens.errors import AnchorLensError, UndefinedError
from anchor_lens.hooks.sites import Layers, check_indices, check_vector_site, layers_of, site_and_layers
from anchor_lens.model.lens import Lens, Texts, as_examples
from anchor_lens.model.signature import Signature
from anchor_lens.probes.by_layer import Probes
from anchor_lens.probes.crossfit import MIN_CLASS, auc, cross_fit, fit_layers, inner_auc, out_of_fold
from anchor_lens.probes.folds import assign_folds, linked_groups, related_groups
from anchor_lens.probes.probe import Probe, ProbeSettings
from anchor_lens.results.frames import concatenate
from anchor_lens.results.tables import Results, results_for, tables_of
from anchor_lens.stats.bootstrap import Bootstrap, Estimate, random_stream
from anchor_lens.thresholds import MIN_GROUP

_SCORED = "scored"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProbeResult(Results):
    """How well each layer's probe tells a label on held-out texts. Printing it gives the finding in words.

    `al.figures.probe_auc` draws it. `save` stores its tables, and `probes.coefficients` gives the numbers to keep.
    """

    probes: Probes
    """The fitted probes. Their scores are the probability of the label yes, and their directions point to it."""
    best_layer: int
    """The layer that most folds chose, each without seeing its own texts."""
    _length_probe: Probe
    _settings: ProbeSettings
    _seed: int
    _fitted_on: str

    def _renamed(self, names: Mapping[str, str]) -> "ProbeResult":
        return replace(super()._renamed(names), _fitted_on=names.get(self._fitted_on, self._fitted_on))

    def evaluate(
        self, lens: Lens, texts: Texts, labels: Any, *, groups: Any = None, name: str = "other texts"
    ) -> "ProbeResult":
        """Test the same probes on another set. An AUC below 0.5 means that they rank it the wrong way round.

        Args:
            lens: The model that was probed. Any other is refused.
            texts: The other set. A text that the probes were fitted on is scored by the one that never saw it.
            labels: Its labels, as for `probe`.
            groups: Which of its texts are related, as for `probe`. They are resampled together.
            name: What the figure and the summary call this set.

        Returns:
            The AUC at every layer, with the same baselines. The summary gives it at `best_layer`.
        """
        where = self.probes._signature
        where.check(lens)
        labelled = _Labelled.of(lens, texts, labels, groups, where.at)
        activations = lens.read(labelled.examples, where.site, where.at, layers=where.layers)
        logits = self.probes._held_out_logits(activations, labelled.examples).numpy()

        stream = random_stream(self._seed, "shuffles")
        shuffled = np.column_stack([stream.permutation(labelled.labels) for _ in range(self._settings.shuffles)])
        one_fold = np.zeros(len(logits), dtype=int)
        scores = _Scores(
            logits,
            at_best_layer=logits[:, where.layers.index(self.best_layer)],
            by_length=self._length_probe(labelled.lengths),
            shuffled_auc=np.column_stack([auc(column[:, None], shuffled, one_fold) for column in logits.T]),
            folds=one_fold,
        )
        n_seen = sum(example.id in self.probes._rows for example in labelled.examples)
        notes = [f"{n_seen} of these texts were among those that the probes were fitted on."] if n_seen else []
        dataset = f"{name}, fitted on {self._fitted_on}"
        return _with_tables(self, lens, dataset, labelled, scores, notes)


def probe(
    lens: Lens,
    texts: Texts,
    labels: Any,
    *,
    site: str = "resid_post",
    at: Span | str | None = None,
    layers: Layers | slice | str = None,
    groups: Any = None,
    name: str = "texts",
    probe: Any = ProbeSettings.probe,
    balance: bool | None = None,
    folds: int = ProbeSettings.folds,
    probe_c: float = ProbeSettings.probe_c,
    shuffles: int = ProbeSettings.shuffles,
    seed: int = 0,
) -> ProbeResult:
    """Fit a probe at each layer to any texts and any yes-or-no labels, and test it beside its controls.

    The controls are the text's mean log-probability, its length, and probes fitted to shuffled labels.

    Args:
        lens: The model.
        texts: Plain strings, or what `lens.answer` or `lens.encode` made.
        labels: For each text, True or False, 1 or 0, or "yes" or "no".
        site: Where in a layer the probes read.
        at: The span at whose last token they read; by default the text's last token.
        layers: The layers to probe, as numbers, a slice or text like "0-7,12"; by default all.
        groups: For each text, any value that related texts share, such as the city that a statement is about. Those
            stay in one fold, as equal texts always do. By default answers that share a question, a subject or a
            passage are related.
        name: What the figure and the summary call the texts.
        probe: The kind of probe, as for `pathways`.
        balance: Whether both labels count equally in a fit; by default as for `pathways`.
        folds: Into how many parts the texts are split. Each part is scored by probes fitted on the others.
        probe_c: The inverse strength of the `logistic` probe's L2 penalty.
        shuffles: How many times the probes are refitted to shuffled labels.
        seed: Seeds the folds, shuffles and intervals.

    Returns:
        The probes, and tables with the AUC by layer and each text's held-out scores.

    Example:
        found = al.analyses.probe(lens, statements, is_true, groups=cities)
        al.figures.probe_auc([found, found.evaluate(lens, negations, is_negation_true)])
    """
    settings = ProbeSettings(
        probe=probe, balance=balance, folds=folds, probe_c=probe_c, shuffles=shuffles, device=str(lens.device)
    )
    site, chosen = site_and_layers(site, layers_of(layers, lens.n_layers))
    probed = check_indices(chosen, lens.n_layers, "layer")
    where = EVERY_TOKEN if at is None else span(at)
    labelled = _Labelled.of(lens, texts, labels, groups, where)
    fold_of_row = assign_folds(labelled.groups, folds, seed)
    if any(len(set(fold_of_row[labelled.labels == label])) < 2 for label in (True, False)):
        raise UndefinedError("All the texts with one label are in one group, so no probe can be tested on another.")
    activations = lens.read(labelled.examples, check_vector_site(site), where, layers=probed).numpy()

    # One shuffle serves all layers, as in the pathway analysis.
    stream = random_stream(seed, "shuffles")
    columns = np.column_stack([labelled.labels, *(stream.permutation(labelled.labels) for _ in range(shuffles))])

    def fit_layer(index: int) -> tuple[list[Probe], ndarray, ndarray, ndarray]:
        features = activations[:, index]
        fit = cross_fit(features, columns, fold_of_row, settings)
        logits = fit.logits(features)
        # Copies, since a view would keep the results of every shuffle alive.
        probes = [of_fold[0] if of_fold[0].linear is None else deepcopy(of_fold[0]) for of_fold in fit.probes]
        shuffled_auc = auc(logits[:, 1:], columns[:, 1:], fold_of_row)
        return probes, logits[:, 0].copy(), shuffled_auc, inner_auc(features, labelled.labels, fold_of_row, settings)

    fitted, *by_layer = zip(*fit_layers(fit_layer, len(probed), settings), strict=True)
    logits, shuffled_auc, validation_auc = (np.stack(arrays, axis=-1) for arrays in by_layer)
    # Each fold is scored at the layer that did best in the other folds, so the choice earns nothing.
    best_of_fold = np.nan_to_num(validation_auc).argmax(axis=1)
    scores = _Scores(
        logits,
        at_best_layer=logits[np.arange(len(logits)), best_of_fold[fold_of_row]],
        by_length=out_of_fold(labelled.lengths, labelled.labels, fold_of_row),
        shuffled_auc=shuffled_auc,
        folds=fold_of_row,
    )
    rows = {example.id: row for row, example in enumerate(labelled.examples)}
    signature = Signature(lens.name, labelled.examples[:2], activations[:2].copy(), site, where, probed)
    result = ProbeResult(
        probes=Probes(
            probed, settings.name, dict(zip(probed, fitted, strict=True)), rows, fold_of_row, lens.n_layers, signature
        ),
        best_layer=probed[int(np.bincount(best_of_fold).argmax())],
        _length_probe=Probe.fit(labelled.lengths, labelled.labels),
        _settings=settings,
        _seed=seed,
        _fitted_on=name,
    )
    return _with_tables(result, lens, name, labelled, scores, [])


@dataclass(frozen=True)
class _Labelled:
    """Texts whose labels and groups have been checked."""

    examples: Sequence[Example]
    labels: Bool[ndarray, " row"]
    groups: Int[ndarray, " row"]
    at: Span

    @classmethod
    def of(cls, lens: Lens, texts: Texts, labels: Any, groups: Any, at: Span | str) -> "_Labelled":
        examples = as_examples(lens, texts)
        truths = np.array(list(map(_as_label, _one_for_each(labels, examples, "labels"))), dtype=bool)
        n_yes = int(truths.sum())
        if len(truths) < MIN_GROUP or min(n_yes, len(truths) - n_yes) < MIN_CLASS:
            raise UndefinedError(
                f"{n_yes} of {len(truths)} labels are yes, but an AUC needs {MIN_GROUP} texts, and at least "
                f"{MIN_CLASS} with each label."
            )
        if groups is None:
            numbers = related_groups([example.question for example in examples])
        else:
            numbers, _ = pd.factorize(pd.Series(_one_for_each(groups, examples, "groups"), dtype=object))
        links: list[list[Hashable]] = []
        for example, number in zip(examples, numbers, strict=True):
            # A missing value has the number -1, and ties a text to no other.
            links.append([example.ids] if number < 0 else [example.ids, number])
        return cls(examples, truths, linked_groups(links), span(at))

    @property
    def lengths(self) -> Float[ndarray, "row 1"]:
        """The logarithm of how many tokens the probe has seen."""
        return np.log1p([self.at.last().positions(example) for example in self.examples])

    def logprobs(self, lens: Lens) -> Float[ndarray, " row"]:
        """The mean log-probability of the text, or of an answer's reply, up to the token that is read."""
        rows = []
        to_score = []
        for row, example in enumerate(self.examples):
            (last,) = self.at.last().positions(example)
            reply = [position for position in example.spans.get("answer", ()) if position <= last]
            if last > 0:  # nothing predicts the first token
                rows.append(row)
                to_score.append(example.with_spans(**{_SCORED: reply or range(1, last + 1)}))
        means = np.zeros(len(self.examples))
        if rows:
            means[rows] = lens.logprob(to_score, _SCORED).numpy() / [len(each.spans[_SCORED]) for each in to_score]
        return means


def _one_for_each(values: Any, examples: Sequence[Example], name: str) -> list[Any]:
    if isinstance(values, str | dict | pd.DataFrame) or not isinstance(values, Iterable):
        raise AnchorLensError(f"The {name} must be a list or a column, with one value for each text.")
    listed = list(values.tolist() if hasattr(values, "tolist") else values)
    if len(listed) != len(examples):
        raise AnchorLensError(f"There are {len(examples)} texts, but {len(listed)} {name}.")
    return listed


def _as_label(value: object) -> bool:
    try:
        label = as_verdict(value)
    except CellError:
        label = None
    if label is None:
        raise AnchorLensError(f"A label must be yes or no, such as True or False, or 1 or 0, not {value!r}.")
    return label


@dataclass(frozen=True)
class _Scores:
    """Log-odds by probes that never saw the row."""

    logits: Float[ndarray, "row layer"]
    at_best_layer: Float[ndarray, " row"]
    by_length: Float[ndarray, " row"]
    shuffled_auc: Float[ndarray, "shuffle layer"]
    folds: Int[ndarray, " row"]


def _with_tables(
    result: ProbeResult, lens: Lens, dataset: str, labelled: _Labelled, scores: _Scores, notes: list[str]
) -> ProbeResult:
    layers = result.probes.layers
    bootstrap = Bootstrap(labelled.groups, result._seed)

    def estimate(values: ndarray) -> Estimate:
        return bootstrap.auc(values.reshape(len(values), -1), labelled.labels, scores.folds)

    low, high = np.percentile(scores.shuffled_auc, [2.5, 97.5], axis=0)
    lines = {
        "probe": estimate(scores.logits),
        "logprob": estimate(labelled.logprobs(lens)),
        "length": estimate(scores.by_length),
        "shuffled": Estimate(scores.shuffled_auc.mean(axis=0), low, high, np.full(len(layers), len(scores.folds))),
    }
    best = estimate(scores.at_best_layer)
    overview = {
        "analysed": len(labelled.examples),
        "best_layer": result.best_layer,
        "auc": best.value[0],
        "auc_low": best.low[0],
        "auc_high": best.high[0],
        "auc_logprob": lines["logprob"].value[0],
        "auc_length": lines["length"].value[0],
        "auc_shuffled": lines["shuffled"].value[layers.index(result.best_layer)],
    }
    finding = (
        "AUC {auc:.3f} [{auc_low:.3f}, {auc_high:.3f}] on {analysed} texts, with the layer chosen on the training "
        "texts (most often {best_layer}); beside: token log-probability {auc_logprob:.3f}, length {auc_length:.3f}, "
        "shuffled labels {auc_shuffled:.3f}"
    ).format(**overview)
    where = result.probes._signature
    arguments = {"site": where.site, "at": str(where.at), "seed": result._seed, **result._settings.record()}
    tables = {
        "overview": pd.DataFrame([overview]),
        "curves": concatenate(curve("probe_auc", name, layers, line) for name, line in lines.items()),
        "effects": concatenate(_score_rows(labelled, scores, layers)),
        "conditions": pd.DataFrame([{"experiment": "probe", "arguments": json.dumps(arguments), "finding": finding}]),
        "notes": pd.DataFrame({"note": notes}),
    }
    replaced: dict[str, Any] = tables_of(results_for(lens.name, dataset, tables))
    return replace(result, **replaced)


def _score_rows(labelled: _Labelled, scores: _Scores, layers: Sequence[int]) -> Iterator[pd.DataFrame]:
    about = pd.DataFrame(
        {
            "id": [example.id for example in labelled.examples],
            "text": [(isinstance(each, Answer) and each.text) or each.question.text for each in labelled.examples],
            "label": labelled.labels,
            "fold": scores.folds,
        }
    )
    for layer, logits in zip(layers, scores.logits.T, strict=True):
        yield about.assign(layer=layer, condition="probe", p_clean=expit(logits), logit_clean=logits)
