"""A custom hook as an experiment, on equal terms with the knockout."""

from collections.abc import Mapping

import numpy as np

from anchor_lens.analyses.cohort import delta_p, flips
from anchor_lens.analyses.experiment import CONTROL, Experiment, pathway_curves
from anchor_lens.analyses.rows import curve, effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.editing import NO_DONOR
from anchor_lens.fingerprints import fingerprint
from anchor_lens.hooks.binding import AnyHook, condition_name, listed
from anchor_lens.hooks.describing import describe_value
from anchor_lens.hooks.hook import Hook
from anchor_lens.model.lens import Lens
from anchor_lens.results.tables import Results


def hook_effects(lens: Lens, result: PathwayResult, hook: AnyHook) -> Results:
    """How a hook moves every layer's probe. Draw it beside the knockout: `figures.delta_p([result, this])`.

    Its ΔP is split by the knockout's pathways, and its flip rate covers the rows that the knockout's does.
    """
    (hook,) = listed([hook])
    if isinstance(hook, Hook):
        function = hook.function
        arguments = {**hook.arguments, **{key: getattr(hook, key) for key in ("site", "layers", "touches", "donors")}}
    else:
        function, arguments = hook[1], {"name": hook[0], "function": hook[1]}
    name = condition_name(hook)
    experiment = Experiment(name, lens, result)
    cohort, examples = experiment.cohort, experiment.everyone

    if isinstance(hook, Hook):
        for needed in sorted(hook.touches.names() if hook.touches else ()):
            examples = experiment.with_span(examples, needed)
        hook = hook.matched(list(examples.values()))
        if isinstance(hook.donors, Mapping):
            matched = (row for row, answer in examples.items() if hook.donors.get(answer.question.id))
            examples = experiment.keep(examples, matched, NO_DONOR)

    after = experiment.logits(examples, [hook])
    change = delta_p(cohort.clean, after)
    paired = np.array([[bool(answer.spans[CONTROL])] for answer in cohort.answers])
    flip_rate = cohort.bootstrap.mean(100 * flips(cohort.clean, after), paired)
    return experiment.results(
        [effect_rows(cohort, name, after)],
        [
            *pathway_curves(cohort, "delta_p", name, change),
            curve("flip_rate", name, cohort.layers, flip_rate),
        ],
        cohort,
        {"delta_p": change},
        {key: describe_value(value) for key, value in arguments.items()},
        fingerprint(function),
    )
