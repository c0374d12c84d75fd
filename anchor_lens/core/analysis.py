"""From measurements to a `PathwayResult`: all of the analysis that needs no model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from anchor_lens.core.cohort import Cohort
from anchor_lens.core.layer_probes import fit_and_score
from anchor_lens.core.result import PathwayResult
from anchor_lens.core.shards import CLEAN, Measured, require_enough
from anchor_lens.core.tabulation import tabulate
from anchor_lens.data.answers import distinct_methods
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.signature import Signature
from anchor_lens.probes.by_layer import Probes
from anchor_lens.probes.probe import ProbeSettings
from anchor_lens.results.tables import tables_of
from anchor_lens.rules import RULES, Rules


def analyse(
    measured: Measured, probing: ProbeSettings, n_layers: int | None = None, rules: Rules = RULES
) -> PathwayResult:
    """Fit the probes, test the claims and make the tables. Activations from an old run bring that run's `rules`."""
    require_enough(measured.answers)
    layers = measured.layers
    settings = measured.settings
    scores = fit_and_score(measured, probing)
    cohort = Cohort(measured.answers, layers, scores.clean, scores.knockout.cut, measured.seed)
    tables = tabulate(measured, cohort, scores, probing)
    kind = f"{probing.name}, balanced" if probing.balance else probing.name
    tables = replace(tables, overview=tables.overview.assign(probe=kind))

    rows = {answer.id: row for row, answer in enumerate(cohort.answers)}
    half = len(layers) // 2
    best_of_later_half = half + int(np.nan_to_num(scores.inner_auc).mean(axis=0)[half:].argmax())
    is_linear = all(probe.linear is not None for by_fold in scores.probes.values() for probe in by_fold)
    signature = Signature.of_answers(cohort.answers, measured.reference, settings.site, settings.at, layers)
    made_by = distinct_methods(measured.answers)
    return PathwayResult(
        **tables_of(tables),
        probes=Probes(layers, probing.name, scores.probes, rows, scores.folds, n_layers, signature),
        settings=settings,
        _cohort=cohort,
        _later_layer=layers[best_of_later_half],
        _probe_record=probing.record(),
        _probing=probing,
        _measured=partial(_itself, measured),
        _rules={**rules, **(made_by[0].rules if made_by else {})},
        _features=None if is_linear else partial(measured.read, CLEAN),
    )


def _itself(measured: Measured) -> Measured:
    """In place of a lambda, so that a result can be sent to another process."""
    return measured


def refitted_on(result: PathwayResult, ids: Sequence[str]) -> PathwayResult:
    """Make the same analysis of only some of its questions, from the activations that it kept."""
    if result._probing is None:
        raise AnchorLensError("Its classifier is not stored; give that as pathways(probe=...).")
    measured = result._measured()
    indices = [measured.layers.index(layer) for layer in result.layers]
    chosen = Measured([shard.at_layers(indices) for shard in measured.shards], result.layers, result.settings, ids=ids)
    return analyse(chosen, result._probing, result.probes._n_layers, result._rules)
