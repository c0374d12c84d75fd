"""Question- and answer-anchored activation patching: at which depth the evidence leaves the question."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort
from anchor_lens.analyses.experiment import Experiment
from anchor_lens.analyses.rows import curve, effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.answers import Answer
from anchor_lens.data.editing import NO_DONOR, swap_questions
from anchor_lens.data.spans import span
from anchor_lens.display import track
from anchor_lens.hooks import patch_span
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import check_site
from anchor_lens.model.lens import Lens
from anchor_lens.model.workspace import Workspace
from anchor_lens.results.settings import SWEEP_LIMIT
from anchor_lens.results.tables import Results
from anchor_lens.stats.seeding import random_stream

_PROBE, _LOGPROB, _RANDOM = 0, 1, slice(2, None)
_RANDOM_DIRECTIONS = 16


def activation_patching(
    lens: Lens,
    result: PathwayResult,
    *,
    site: str = "resid_pre",
    probe_layer: int | None = None,
    limit: int | None = SWEEP_LIMIT,
) -> Results:
    """Copy a token-patched run's activations into the clean run, a layer and a span at a time.

    The probe at `probe_layer` and the exact answer's log-probability are read. Each curve gives the share
    of the whole token patch's effect that is reproduced, for right answers that the probe calls right.
    """
    experiment = Experiment("activation_patching", lens, result)
    cohort = experiment.at_layer(probe_layer)
    keys, answer = span(experiment.settings.keys), span("exact_answer").first()
    spans = {
        "question": keys,
        "between": keys.first().after() - keys - answer - answer.after(),
        "answer": span("exact_answer"),
    }
    trusted = np.flatnonzero(cohort.correct & (cohort.clean[:, 0] > 0)).tolist()
    examples = experiment.keep(experiment.everyone, trusted, "a wrong answer, or one that the probe calls wrong")
    spanned = (row for row, a in examples.items() if a.spans["exact_answer"] and spans["between"].positions(a))
    examples = experiment.keep(examples, spanned, "no exact answer, or no token between it and the question")
    donors = {row: donor for row, donor in enumerate(swap_questions(cohort.answers, keys, cohort.seed)) if donor}
    examples = experiment.sample(experiment.keep(examples, donors, f"{NO_DONOR} and length"), limit)

    patched_layers = range(cohort.layers[0] + 1)
    whole = np.full((len(cohort.answers), 2 + _RANDOM_DIRECTIONS), np.nan)
    changes = {name: np.full((len(patched_layers), *whole.shape), np.nan) for name in spans}
    for rows, answers, workspace in experiment.shards(examples, sweep=True):
        own_donors = [donors[row] for row in rows]
        clean = _readouts(experiment, cohort, workspace, rows, answers)
        whole[rows] = _readouts(experiment, cohort, workspace, rows, own_donors) - clean
        for patched in track(patched_layers, "Patching", "layer"):
            for name, where in spans.items():
                hook = patch_span(where, donors=own_donors, site=check_site(site), layers=patched)
                changes[name][patched, rows] = _readouts(experiment, cohort, workspace, rows, answers, [hook]) - clean

    def rows_of(condition: str, change: ndarray, **further: float) -> pd.DataFrame:
        after = cohort.clean + change[:, [_PROBE]]
        return effect_rows(cohort, condition, after, logprob_change=change[:, [_LOGPROB]], **further)

    def share(measure: str, series: str, name: str, readout: int | slice) -> pd.DataFrame:
        """The slope of the patch's effect on the token patch's, which needs no common sign."""
        part, total = changes[name][..., readout], whole[:, readout]
        product = (part * total).reshape(len(part), len(total), -1).sum(axis=2).T
        estimate = cohort.bootstrap.ratio(100 * product, (total**2).reshape(len(total), -1).sum(axis=1, keepdims=True))
        return curve(measure, series, cohort.layers * len(part), estimate, patched_layer=list(patched_layers))

    return experiment.results(
        [rows_of("patch_tokens", whole)]
        + [
            rows_of(f"patch_{name}", changes[name][at], patched_layer=float(at))
            for name in spans
            for at in patched_layers
        ],
        [share("activation_patching", name, name, _PROBE) for name in spans]
        + [share("activation_patching", f"{name}_random_direction", name, _RANDOM) for name in spans]
        + [share("patching_logprob", name, name, _LOGPROB) for name in spans],
        cohort,
        {f"logit_change, {name}, layer {at}": changes[name][at, :, _PROBE] for name in spans for at in patched_layers},
        {"site": site, "probe_layer": cohort.layers[0], "limit": limit},
    )


def _readouts(
    experiment: Experiment,
    cohort: Cohort,
    workspace: Workspace,
    rows: Sequence[int],
    answers: Sequence[Answer],
    hooks: Sequence[Hook] = (),
) -> Float[ndarray, "row readout"]:
    """The probe's logit, the exact answer's log-probability, and projections on random directions."""
    site = experiment.settings.site
    readings = workspace.read_and_score(answers, site, experiment.at, cohort.layers[0], span("exact_answer"), hooks)
    activations = [reading.activations[site] for reading in readings]
    vectors = torch.cat(activations).flatten(1).numpy()
    # The probe's weights with random signs: as sensitive to each feature, but pointing nowhere.
    weights = experiment.split.probes.at_layers(cohort.layers).weights[0, 0]
    signs = random_stream(cohort.seed, "directions").choice([-1, 1], (len(weights), _RANDOM_DIRECTIONS))
    logprobs = [float(reading.logprobs.sum()) for reading in readings]
    return np.column_stack(
        [experiment.probe(rows, activations, cohort.layers), logprobs, vectors @ (weights[:, None] * signs)]
    )
