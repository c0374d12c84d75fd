"""The main analysis: split answers by whether cutting the question flips the probe, and test the split."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anchor_lens.analyses.hook_effects import hook_effects
from anchor_lens.analyses.pathways.cohort import Cohort
from anchor_lens.analyses.pathways.layer_probes import fit_and_score
from anchor_lens.analyses.pathways.measurements import measure_all, probed_layers
from anchor_lens.analyses.pathways.refusals import as_asked, choose_refusal
from anchor_lens.analyses.pathways.result import PathwayResult
from anchor_lens.analyses.pathways.shards import Measured, require_enough, usable
from anchor_lens.analyses.pathways.tabulation import tabulate
from anchor_lens.data.answers import Answer, as_answers, distinct_methods
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.spans import Span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.hook import AnyHook, Hook, listed, refuse_namesakes
from anchor_lens.hooks.sites import Layers, layers_of
from anchor_lens.model.lens import Lens
from anchor_lens.model.signature import Signature
from anchor_lens.options import LOGISTIC, USUAL_REFUSAL
from anchor_lens.probes.by_layer import Probes
from anchor_lens.probes.crossfit import assign_folds, related_groups
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.settings import AUTO, MeasureSettings, resolve_refusal, with_preset
from anchor_lens.results.tables import combine, noted, tables_of
from anchor_lens.rules import RULES, Rules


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
    refusal_prompt: Prompt | str | None = USUAL_REFUSAL,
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
        mode: `zero` cuts after the softmax, and `mask` before it. `hide` also covers recurrent layers.
        layers: The layers to probe, as numbers, a slice or text like "0-7,12" or "::4"; by default all. The cut always
            covers every layer up to the probe's.
        draws: How many random cuts each answer gets as its control.
        refusal_prompt: Asks each question again with leave to say "I don't know". None skips that, and `auto`
            chooses among five on a few questions, which are then left out of that rate.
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
            `unscaled` probe and the refusal prompt `auto` unless you name others, and `restated_subject`.

    Returns:
        The tables, with the analysed answers and the probes, for `al.figures` and for further experiments.

    Example:
        result = al.analyses.pathways(lens, lens.answer(al.load_questions("geography", limit=600)))
        al.figures.delta_p(result)
    """
    answers = as_answers(answers, lens.name)
    chosen = with_preset(preset, {"probe": probe, "balance": balance, "refusal_prompt": refusal_prompt})
    if preset and not any(answer.graded_text for answer in answers):
        raise AnchorLensError(f'The preset {preset} needs answers from lens.answer(questions, prompt="sentences").')
    settings = MeasureSettings(
        site=site,
        at=at,
        keys=keys,
        mode=mode,
        layers=layers_of(layers, lens.n_layers),
        draws=draws,
        refusal_prompt=resolve_refusal(chosen["refusal_prompt"]),
        seed=seed,
    )
    probing = ProbeSettings(
        probe=chosen["probe"], balance=chosen.get("balance"), folds=folds, probe_c=probe_c, shuffles=shuffles
    )
    probed = probed_layers(lens, settings)
    kept = usable(answers, settings)
    require_enough(kept)
    assign_folds(related_groups([answer.question for answer in kept]), folds, seed)  # too many folds fail now
    # A list of donors follows the answers as given, and the analysis will leave some of those out.
    hooks = [h.matched(answers) if isinstance(h, Hook) and isinstance(h.donors, Sequence) else h for h in listed(hooks)]
    refuse_namesakes(hooks)
    if settings.refusal_prompt == AUTO:
        settings = settings._with_choice(choose_refusal(lens, [as_asked(answer) for answer in answers], seed))
    result = analyse(Measured(measure_all(lens, answers, settings), probed, settings), probing, lens.n_layers)
    fallbacks = noted(lens.check().notes, answers.model, answers.dataset)
    further = [hook_effects(lens, result, hook) for hook in hooks]
    if preset and any(answer.spans.get("restated_subject") for answer in result.examples):
        from anchor_lens.analyses.restated_subject import restated_subject  # it builds on this package

        further.append(restated_subject(lens, result))
    tables: dict[str, Any] = tables_of(combine([result, fallbacks, *further]))
    for note in tables["notes"].get("note", ()):
        if note not in (*answers.notes, *lens.check().notes):  # those have been given before
            warnings.warn(note, AnchorLensWarning, stacklevel=2)
    return replace(result, **tables)


def analyse(
    measured: Measured, probing: ProbeSettings, n_layers: int | None = None, rules: Rules = RULES
) -> PathwayResult:
    """Everything after the model: probes, curves, gaps and claims. Activations from an old run bring their `rules`."""
    require_enough(measured.answers)
    made_by = distinct_methods(measured.answers)
    scores = fit_and_score(measured, probing)
    layers = measured.layers
    cohort = Cohort(measured.answers, layers, scores.clean, scores.cut[0], measured.seed)
    refusals = {"idk_rate": 100 * measured.read("refusal", 0), "idk_probability": 100 * measured.read("refusal", 1)}
    tables = tabulate(measured, cohort, scores, refusals, probing)
    kind = f"{probing.name}, balanced" if probing.balance else probing.name
    tables = replace(tables, overview=tables.overview.assign(probe=kind))
    rows = {answer.id: row for row, answer in enumerate(cohort.answers)}
    half = len(layers) // 2
    linear = all(probe.linear is not None for own in scores.probes.values() for probe in own)
    signature = Signature.of_answers(
        cohort.answers, measured.reference, measured.settings.site, measured.settings.at, layers
    )
    return PathwayResult(
        **tables_of(tables),
        probes=Probes(layers, probing.name, scores.probes, rows, scores.folds, n_layers, signature),
        settings=measured.settings,
        _cohort=cohort,
        _later_layer=layers[half + int(np.nan_to_num(scores.inner_auc).mean(axis=0)[half:].argmax())],
        _probe_record=probing.record(),
        _probing=probing,
        _measured=partial(_itself, measured),
        _rules={**rules, **(made_by[0].rules if made_by else {})},
        _features=None if linear else partial(measured.read, "clean"),
    )


def _itself(measured: Measured) -> Measured:
    return measured


def refitted_on(result: PathwayResult, ids: Sequence[str]) -> PathwayResult:
    """The same analysis of only some of its questions, from the activations that it kept."""
    if result._probing is None:
        raise AnchorLensError("Its classifier is not stored; give that as pathways(probe=...).")
    measured = result._measured()
    indices = [measured.layers.index(layer) for layer in result.layers]
    chosen = Measured([shard.at_layers(indices) for shard in measured.shards], result.layers, result.settings, ids=ids)
    return analyse(chosen, result._probing, result.probes._n_layers, result._rules)
