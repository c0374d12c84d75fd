"""Two detectors of wrong answers: a plain probe, and our combined detector.

The combined detector stacks several layers' probes, the knockout's effect on them, and token probabilities:

1. At every layer, fit a probe on the answer's activations and another on the question's. Each row of a training set is
   scored by probes fitted without its fold. These are the validation scores (`training_sets`).
2. Try each of `DESIGNS` by cross-validation. A design says which validation scores a logistic stacker takes as inputs.
3. Take the design with the best AUC, and fit a calibration to its cross-validated scores.
4. Fit that design's stacker on the whole training set (`Combined.fit` does steps 2 to 4).
5. To score a new answer, apply the probes, the stacker and the calibration in turn (`Combined.logits`).

The plain probe uses step 1 only to choose its layer and to calibrate itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.core.layer_probes import on_answer
from anchor_lens.core.shards import Measured
from anchor_lens.data.answer import Answer
from anchor_lens.probes.crossfit import auc, fit_layers, flipped
from anchor_lens.probes.probe import Probe, ProbeSettings, fit_probes, logits_of


@dataclass(frozen=True)
class Evidence:
    """What a detector may see of each answer: activations and token probabilities, but no label."""

    read: Callable[[str, int], ndarray]
    """`read(source, index)` returns the activations of one of `SOURCES` at the index-th probed layer, a row each."""
    n_layers: int
    tokens: Float[ndarray, "row feature"]
    """Summaries of the answer's token probabilities."""

    def among(self, rows: Bool[ndarray, " row"]) -> "Evidence":
        return replace(self, read=lambda name, index: self.read(name, index)[rows], tokens=self.tokens[rows])


def evidence_of(measured: Measured) -> Evidence:
    tokens = np.array([_token_features(answer) for answer in measured.answers])
    return Evidence(measured.read, len(measured.layers), tokens)


def token_baselines(answers: Sequence[Answer]) -> dict[str, Float[ndarray, " row"]]:
    """Return the scores of the baselines that only summarise the logits or probabilities of an answer's tokens."""
    logits = [on_answer(answer, answer.logits) for answer in answers]
    probabilities = [np.exp(on_answer(answer, answer.logprobs)) for answer in answers]
    return {
        "mean_logit": np.array([np.mean(row) for row in logits]),
        "min_logit": np.array([np.min(row) for row in logits]),
        "mean_probability": np.array([np.mean(row) for row in probabilities]),
        "min_probability": np.array([np.min(row) for row in probabilities]),
    }


def _token_features(answer: Answer) -> list[float]:
    """Return seven summaries of an answer's token probabilities.

    Saved detectors weigh these features by position, so any change to them needs a new format version.
    """
    logprobs = on_answer(answer, answer.logprobs)
    logits = on_answer(answer, answer.logits)
    exact_logprobs = on_answer(answer, answer.logprobs, "exact_answer") or logprobs
    surprises = -np.array([np.mean(logprobs), min(logprobs), exact_logprobs[0], sum(exact_logprobs)])
    # The logarithm spreads out the confident answers, which all have a log-probability near 0.
    log_surprises = np.log(np.maximum(surprises, 0) + 0.01)
    return [*log_surprises, float(np.mean(logits)), min(logits), np.log(len(logprobs))]


SOURCES = ("clean", "knockout", "prompt")
"""The kinds of activations: at the answer, at the answer under the knockout, and at the end of the question."""
_FITTED_SOURCES = ("clean", "prompt")
"""A layer has a probe fitted on each of these sources: the answer's probe and the question's."""
_PROBE_OF_SOURCE = {"clean": 0, "knockout": 0, "prompt": 1}
"""Which of a layer's two probes scores each source. The answer's probe also scores the knocked-out activations."""


LayerProbes = Sequence[Sequence[Probe]]
"""For each layer, the answer's probe and the question's. Each is the mean of the probes fitted for the inner folds."""


@dataclass(frozen=True)
class Training:
    """One training set: its labels, and its rows' scores by probes that never saw them.

    A detector makes all its choices from these, so the held-out fold's labels cannot reach it.
    """

    rows: Bool[ndarray, " everyone"]
    """Which of all the examples are in this set. The other arrays have only these rows."""
    labels: Bool[ndarray, " row"]
    folds: Int[ndarray, " row"]
    probes: LayerProbes
    validation: Float[ndarray, "source row layer"]
    nested: Mapping[int, Float[ndarray, "source _rest layer"]]
    """For each inner fold, the other rows' validation scores by probes that did not see that fold either.

    A stacker that is tried on a fold must learn from these, since the probes behind `validation` saw the fold's labels.
    """


@dataclass(frozen=True)
class _CrossValidation:
    """One layer's cross-validation among some of the folds."""

    logits: Float[ndarray, "source row labelling"]
    """Those folds' rows, each scored by the probes fitted on the others of those folds."""
    mean_probes: list[list[Probe]]
    """For each labelling, the answer's probe and the question's. Empty where only nested scores are needed."""


def training_sets(
    evidence: Evidence,
    labels: Bool[ndarray, "row labelling"],
    folds: Int[ndarray, " row"],
    held_out: Sequence[int | None],
    settings: ProbeSettings,
) -> list[list[Training]]:
    """Return a training set for each column of `labels` and, within that, for each fold in `held_out`.

    A training set has the rows of all other folds, which serve as its inner folds. Holding out None keeps all rows.
    """
    all_folds = frozenset(np.unique(folds).tolist())
    n_labellings = labels.shape[1]
    held_out_sets = [all_folds & {fold} for fold in held_out]  # None gives the empty set
    # A training set is cross-validated once as a whole, and once without each inner fold for the nested scores.
    omissions = set(held_out_sets)
    for held_out_set in held_out_sets:
        omissions.update(held_out_set | {fold} for fold in all_folds)

    def rows_without(omitted: frozenset[int]) -> ndarray:
        return ~np.isin(folds, list(omitted))

    def fit_layer(index: int) -> dict[frozenset[int], _CrossValidation]:
        activations = {source: evidence.read(source, index) for source in SOURCES}

        @cache  # the probes that leave out the same folds serve several training sets
        def probes_without(omitted: frozenset[int]) -> list[list[Probe]]:
            """Return the answer's probes and the question's, each a list with a probe for every labelling."""
            rows = rows_without(omitted)
            return [fit_probes(activations[source][rows], labels[rows], settings) for source in _FITTED_SOURCES]

        def cross_validate(omitted: frozenset[int]) -> _CrossValidation:
            probes_by_fold = {fold: probes_without(omitted | {fold}) for fold in sorted(all_folds - omitted)}
            logits = np.empty((len(SOURCES), *labels.shape))
            for fold, probes in probes_by_fold.items():
                in_fold = folds == fold
                logits[:, in_fold] = [
                    logits_of(probes[_PROBE_OF_SOURCE[source]], activations[source][in_fold]) for source in SOURCES
                ]
            mean_probes = []
            if omitted in held_out_sets:
                fold_probes = list(probes_by_fold.values())
                mean_probes = [_mean_probes(fold_probes, labelling) for labelling in range(n_labellings)]
            return _CrossValidation(logits[:, rows_without(omitted)], mean_probes)

        return {omitted: cross_validate(omitted) for omitted in omissions}

    layers = fit_layers(fit_layer, evidence.n_layers, settings)

    def validation_scores(omitted: frozenset[int], labelling: int) -> ndarray:
        return np.stack([layer[omitted].logits[..., labelling] for layer in layers], axis=-1)

    def training_set(held_out_set: frozenset[int], labelling: int) -> Training:
        rows = rows_without(held_out_set)
        inner_folds = sorted(all_folds - held_out_set)
        return Training(
            rows=rows,
            labels=labels[rows, labelling],
            folds=folds[rows],
            probes=[layer[held_out_set].mean_probes[labelling] for layer in layers],
            validation=validation_scores(held_out_set, labelling),
            nested={fold: validation_scores(held_out_set | {fold}, labelling) for fold in inner_folds},
        )

    return [
        [training_set(held_out_set, labelling) for held_out_set in held_out_sets] for labelling in range(n_labellings)
    ]


def _mean_probes(fold_probes: list[list[list[Probe]]], labelling: int) -> list[Probe]:
    """Average the folds' probes for one labelling, and return the answer's probe and the question's."""
    answer_probes = [probes[_PROBE_OF_SOURCE["clean"]][labelling] for probes in fold_probes]
    question_probes = [probes[_PROBE_OF_SOURCE["prompt"]][labelling] for probes in fold_probes]
    return [Probe.mean(answer_probes), Probe.mean(question_probes)]


BEST_LAYERS = 8
DESIGNS = {"best_layers": 1.0, "with_question": 1.0, "every_layer": 0.02}
"""Each design's C, the inverse of its stacker's regularisation. `_stacker_inputs` says what the designs take in."""


def ranked_layers(
    validation: Float[ndarray, "source row layer"],
    labels: Bool[ndarray, " row"],
    folds: Int[ndarray, " row"],
    source: str,
) -> Int[ndarray, " layer"]:
    """Return the indices of the probed layers, from the best validation AUC on `source` to the worst."""
    aucs = auc(validation[SOURCES.index(source)], labels[:, None], folds)
    return np.argsort(-np.nan_to_num(aucs), kind="stable")


@dataclass(frozen=True)
class PlainProbe:
    """One probe, at the layer that validated best, fitted again on the whole training set."""

    index: int
    """The layer's position among the probed layers, which need not be its number in the model."""
    model: Probe
    calibration: Probe

    @classmethod
    def fit(
        cls, evidence: Evidence, training: Training, settings: ProbeSettings, source: str = "clean"
    ) -> "PlainProbe":
        index = int(ranked_layers(training.validation, training.labels, training.folds, source)[0])
        model = Probe.fit(evidence.read(source, index)[training.rows], training.labels, settings)
        validation_logits = training.validation[SOURCES.index(source)][:, [index]]
        calibration = Probe.fit(validation_logits, training.labels)
        return cls(index, model, calibration)

    def logits(self, evidence: Evidence, source: str = "clean") -> Float[ndarray, " row"]:
        """Return the calibrated log-odds that each answer is right."""
        uncalibrated = self.model(evidence.read(source, self.index))
        return self.calibration(uncalibrated[:, None])

    def q_anchored(self, evidence: Evidence) -> Bool[ndarray, " row"]:
        """Mark the answers whose verdict flips under the knockout."""
        clean = self.model(evidence.read("clean", self.index))
        knocked_out = self.model(evidence.read("knockout", self.index))
        return flipped(clean, knocked_out)


@dataclass(frozen=True)
class Combined:
    """Our detector: the layers' probes, a stacker over their scores, and a calibration of the stacker's output."""

    probes: LayerProbes
    design: str
    best: Int[ndarray, "2 chosen"]
    """The indices of the best layers for the answer's probe, and then for the question's probe."""
    stacker: Probe
    calibration: Probe
    validation_logits: Float[ndarray, " row"]
    """Each training row's calibrated score by probes and stackers that did not see it. Thresholds come from these."""
    validation_labels: Bool[ndarray, " row"]
    design_aucs: Float[ndarray, " design"]
    """The cross-validated AUC of each of `DESIGNS`."""

    @classmethod
    def fit(cls, evidence: Evidence, training: Training) -> "Combined":
        labels = training.labels
        tokens = evidence.tokens[training.rows]

        logits_by_design = _cross_validate_designs(training, tokens)
        design_aucs = auc(logits_by_design, labels[:, None], training.folds)
        winner = int(np.nan_to_num(design_aucs).argmax())
        design = list(DESIGNS)[winner]
        winner_logits = logits_by_design[:, [winner]]
        calibration = Probe.fit(winner_logits, labels)

        best_layers, stacker = _fit_stacker(design, training.validation, tokens, labels, training.folds)
        return cls(
            probes=training.probes,
            design=design,
            best=best_layers,
            stacker=stacker,
            calibration=calibration,
            validation_logits=calibration(winner_logits),
            validation_labels=labels,
            design_aucs=design_aucs,
        )

    def logits(self, evidence: Evidence) -> Float[ndarray, " row"]:
        """Return the calibrated log-odds that each answer is right."""
        logits_by_layer = []
        for index, probes in enumerate(self.probes):
            logits_by_layer.append(
                [probes[_PROBE_OF_SOURCE[source]](evidence.read(source, index)) for source in SOURCES]
            )
        inputs = _stacker_inputs(self.design, self.best, np.stack(logits_by_layer, axis=-1), evidence.tokens)
        return self.calibration(self.stacker(inputs)[:, None])

    def threshold(self, error_rate: float) -> float:
        """Return the lowest log-odds at and above which at most `error_rate` of the validation answers were wrong.

        If there is none, return infinity, which accepts no answer. One more wrong answer is assumed than was seen, so
        that a few answers that are right by luck cannot meet the rate.
        """
        order = np.argsort(-self.validation_logits, kind="stable")
        descending = self.validation_logits[order]
        n_accepted = np.arange(1, len(order) + 1)
        n_wrong = np.cumsum(~self.validation_labels[order])
        meets_rate = (n_wrong + 1) / (n_accepted + 1) <= error_rate
        meets_rate[:-1] &= descending[1:] < descending[:-1]  # a threshold cannot separate equal scores
        return float(descending[meets_rate][-1]) if meets_rate.any() else np.inf


def _cross_validate_designs(training: Training, tokens: Float[ndarray, "row token"]) -> Float[ndarray, "row design"]:
    """Return each training row's log-odds under each design, from a stacker fitted without the row's fold."""
    logits = np.empty((len(training.labels), len(DESIGNS)))
    for fold, nested_scores in training.nested.items():
        in_fold = training.folds == fold
        others = ~in_fold
        for column, design in enumerate(DESIGNS):
            best_layers, stacker = _fit_stacker(
                design, nested_scores, tokens[others], training.labels[others], training.folds[others]
            )
            inputs = _stacker_inputs(design, best_layers, training.validation[:, in_fold], tokens[in_fold])
            logits[in_fold, column] = stacker(inputs)
    return logits


def _fit_stacker(
    design: str, validation: ndarray, tokens: ndarray, labels: ndarray, folds: ndarray
) -> tuple[ndarray, Probe]:
    """Choose the best layers and fit a design's stacker, both on these validation scores. Return both."""
    best_layers = np.stack(
        [ranked_layers(validation, labels, folds, source)[:BEST_LAYERS] for source in _FITTED_SOURCES]
    )
    inputs = _stacker_inputs(design, best_layers, validation, tokens)
    settings = ProbeSettings(probe_c=DESIGNS[design], balance=False)
    return best_layers, Probe.fit(inputs, labels, settings)


def _stacker_inputs(
    design: str, best_layers: ndarray, logits: Float[ndarray, "source row layer"], tokens: Float[ndarray, "row token"]
) -> Float[ndarray, "row input"]:
    """Return a design's inputs. Every design ends with the token features, and before them has:

    - `best_layers`: the answer's logit and its change under the knockout, each as a mean over the best layers.
    - `with_question`: those two, and the question's logit as a mean over the question's best layers.
    - `every_layer`: all three at every layer.
    """
    clean, knocked_out, question = logits
    knockout_effect = knocked_out - clean
    if design == "every_layer":
        return np.hstack([clean, knockout_effect, question, tokens])
    answer_layers, question_layers = best_layers
    means = [clean[:, answer_layers].mean(axis=1), knockout_effect[:, answer_layers].mean(axis=1)]
    if design == "with_question":
        means.append(question[:, question_layers].mean(axis=1))
    return np.column_stack([*means, tokens])
