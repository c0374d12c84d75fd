"""The main analysis: split answers by whether cutting the question flips the probe, and test the split."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from anchor_lens.analyses.built_in import built_in_experiments
from anchor_lens.analyses.hook_effects import hook_effects
from anchor_lens.core.analysis import analyse
from anchor_lens.core.measuring import Measuring, Rows, probed_layers
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.scheduling import KeptShards, shards_of
from anchor_lens.core.shards import Shard, require_enough, usable
from anchor_lens.core.steps import Record, carry_out
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers, as_answers
from anchor_lens.data.spans import Span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.hook import AnyHook, Hook, condition_name, listed, refuse_namesakes
from anchor_lens.hooks.sites import Layers, layers_of
from anchor_lens.model.lens import Lens
from anchor_lens.model.workers import Workers
from anchor_lens.options import LOGISTIC
from anchor_lens.probes.folds import assign_folds, related_groups
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import (
    AUTO,
    PRESET_EXPERIMENTS,
    REFUSALS_ONLY,
    GivenRefusal,
    MeasureSettings,
    resolve_refusal,
    with_preset,
)
from anchor_lens.results.tables import Results, combine, noted, tables_of
from anchor_lens.results.tasks import ExperimentTask


def pathways(
    lens: Lens,
    answers: Iterable[Answer],
    *,
    site: str = MeasureSettings.site,
    at: Span | str = MeasureSettings.at,
    keys: Span | str = MeasureSettings.keys,
    mode: str = MeasureSettings.mode,
    layers: Layers | slice | str = None,
    draws: int = MeasureSettings.draws,
    refusal_prompt: GivenRefusal = AUTO,
    probe: Any = LOGISTIC,
    balance: bool | None = None,
    folds: int = ProbeSettings.folds,
    probe_c: float = ProbeSettings.probe_c,
    shuffles: int = ProbeSettings.shuffles,
    seed: int = MeasureSettings.seed,
    hooks: Iterable[AnyHook] = (),
    preset: str | None = None,
) -> PathwayResult:
    """Split answers into Q-Anchored and A-Anchored, and test the split against its controls.

    At each layer a probe learns to tell right answers from wrong ones. Then attention to the question's key words
    is cut. An answer is Q-Anchored if that flips the probe's verdict, and A-Anchored if it does not.

    Args:
        lens: The model.
        answers: Its graded answers, from `lens.answer`. At least five must be right and five wrong.
        site: Where in a layer the probes read.
        at: The span at whose last token they read.
        keys: The span to which attention is cut.
        mode: `zero` cuts after the softmax, and `mask` before it. `hide` also covers recurrent layers. `auto` is `mask`
            for a passage or an earlier answer, and `zero` for any other span.
        layers: The layers to probe, as numbers, a slice or text like "0-7,12" or "::4"; by default all. The cut always
            covers every layer up to the probe's.
        draws: How many random cuts each answer gets as its control.
        refusal_prompt: Asks each question again with leave to say "I don't know", as in `al.analyses.refusals`. None
            skips that.
        probe: `logistic`, `unscaled` (scikit-learn's defaults on raw activations), `mass-mean`, or any classifier
            with `fit` and `decision_function` or `predict_proba`. That is copied for each fit and control.
        balance: Whether right and wrong answers count equally in a fit, however many there are of each. By default
            they do for `logistic` and `mass-mean`, and not for `unscaled`, your own classifier or under a preset.
        folds: Into how many parts the answers are split. Each part is scored by probes fitted on the others.
        probe_c: The inverse strength of the `logistic` probe's L2 penalty.
        shuffles: How many times the probes are refitted to shuffled labels, as a control.
        seed: Seeds the random cuts, folds, shuffles and intervals.
        hooks: Further interventions. Each gets curves of its own, as from `hook_effects`.
        preset: `sentences` is the published setting, for answers from `lens.answer(..., prompt="sentences")`: the
            `unscaled` probe unless you name another, and the experiment `restated_subject`.

    Returns:
        The tables, with the analysed answers and the probes, for `al.figures` and for further experiments.

    Example:
        result = al.analyses.pathways(lens, lens.answer(al.load_questions("geography", limit=600)))
        al.figures.delta_p(result)
    """
    answers = as_answers(answers, lens.name)
    chosen = with_preset(preset, {"probe": probe, "balance": balance})
    if preset == REFUSALS_ONLY:
        raise AnchorLensError(f"The preset {preset} fits no probe; call al.analyses.refusals.")
    if preset == "lists":
        raise AnchorLensError(
            'The preset lists is for runs; here, pass lens.answer(..., prompt="list").segments("items").'
        )
    if preset == "passages":
        raise AnchorLensError("The preset passages is for runs; here, call al.analyses.conflict and sources.")
    if preset and not any(answer.graded_text for answer in answers):
        raise AnchorLensError(f'The preset {preset} needs answers from lens.answer(questions, prompt="sentences").')
    settings = MeasureSettings(
        site=site,
        at=at,
        keys=keys,
        mode=mode,
        layers=layers_of(layers, lens.n_layers),
        draws=draws,
        refusal_prompt=resolve_refusal(refusal_prompt),
        seed=seed,
    )
    probing = ProbeSettings(
        probe=chosen["probe"],
        balance=chosen.get("balance"),
        folds=folds,
        probe_c=probe_c,
        shuffles=shuffles,
        device=str(lens.device),
    )
    # What would fail after the model has run fails now.
    probed_layers(lens, settings)
    analysable = usable(answers, settings)
    require_enough(analysable)
    assign_folds(related_groups([answer.question for answer in analysable]), folds, seed)

    record = _InMemory(lens, answers, settings, probing)
    carry_out(Workers(lens), [record], _tasks(preset, hooks, answers))

    fallbacks = lens.check().notes
    parts = [record.analysis(), noted(fallbacks, answers.model, answers.dataset), *record.further]
    tables: dict[str, Any] = tables_of(combine(parts))
    for note in tables["notes"].get("note", ()):
        if note not in (*answers.notes, *fallbacks):  # those have been given before
            warnings.warn(note, AnchorLensWarning, stacklevel=2)
    return replace(record.analysis(), **tables)


def _tasks(preset: str | None, hooks: Iterable[AnyHook], answers: Answers) -> list[ExperimentTask]:
    tasks = [ExperimentTask(name, built_in_experiments()[name]) for name in PRESET_EXPERIMENTS.get(preset or "", ())]
    ready = []
    for hook in listed(hooks):
        # A list of donors follows the answers as given, and the analysis will leave some of those out.
        if isinstance(hook, Hook) and isinstance(hook.donors, Sequence):
            hook = hook.matched(answers)
        ready.append(hook)
    refuse_namesakes(ready)
    return tasks + [ExperimentTask(condition_name(hook), partial(hook_effects, hook=hook)) for hook in ready]


class _InMemory(Record):
    """The record of one call, for which every step is still to do."""

    label = "Knocking out"

    def __init__(self, lens: Lens, answers: Answers, settings: MeasureSettings, probing: ProbeSettings) -> None:
        self._lens = lens
        self._answers = answers
        self._settings = settings
        self._probing = probing
        self._shards = KeptShards(answers)
        self.further: list[Results] = []

    def measuring(self) -> Measuring:
        return Measuring.for_analysis(self._settings)

    def unmeasured_shards(self) -> Mapping[int, Rows]:
        return shards_of(self._lens, self.measuring(), self._answers)

    def keep_shard(self, key: int, shard: Shard) -> None:
        self._shards.keep(shard)

    def analyse(self) -> None:
        measured = self._shards.measured(self._lens, self.measuring())
        self._analysis = analyse(measured, self._probing, self._lens.n_layers)

    def analysis(self) -> PathwayResult:
        return self._analysis

    def unfinished(self, tasks: Sequence[ExperimentTask]) -> list[ExperimentTask]:
        return list(tasks)

    def keep_results(self, task: ExperimentTask, results: Results) -> None:
        self.further.append(results)
