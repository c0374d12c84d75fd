"""Token patching: keep the answer, and swap the exact question for another example's."""

import numpy as np

from anchor_lens.analyses.cohort import flips
from anchor_lens.analyses.control import control_pool
from anchor_lens.analyses.experiment import CONTROL, Experiment, pathway_curves
from anchor_lens.analyses.rows import effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.answers import Answer
from anchor_lens.data.editing import NO_DONOR, choose_donors, edit_tokens, patch_tokens
from anchor_lens.model.lens import Lens
from anchor_lens.results.tables import Results
from anchor_lens.stats.seeding import random_stream


def token_patching(lens: Lens, result: PathwayResult) -> Results:
    """How often the swap flips the probe, by pathway, beside a swap of as many other question tokens.

    Only right answers are patched, and at each layer only those that its probe calls right count.
    """
    experiment = Experiment("token_patching", lens, result)
    cohort, keys = experiment.cohort, experiment.settings.keys
    examples = experiment.keep(experiment.everyone, np.flatnonzero(cohort.correct).tolist(), "a wrong answer")
    examples = experiment.with_control(examples)

    patched, controls = {}, {}
    for row, donor in enumerate(choose_donors(cohort.answers, keys, seed=cohort.seed)):
        if row in examples and donor and (control := _swap_other_tokens(experiment, examples[row], donor)):
            patched[row], controls[row] = patch_tokens([examples[row]], [donor], keys)[0], control
    experiment.keep(examples, patched, NO_DONOR)
    fitting = (row for row, answer in patched.items() if len(answer.ids) <= lens.context_length)
    kept = experiment.keep(patched, fitting, "longer than the model's context")

    real, random = (
        np.where(cohort.clean > 0, experiment.logits({row: edited[row] for row in kept}), np.nan)
        for edited in (patched, controls)
    )
    flipped = 100 * flips(cohort.clean, real)
    return experiment.results(
        [effect_rows(cohort, "token_patching", real), effect_rows(cohort, "token_patching_random", random)],
        [
            *pathway_curves(cohort, "token_patching", "exact_question", flipped),
            *pathway_curves(cohort, "token_patching", "random", 100 * flips(cohort.clean, random)),
        ],
        cohort,
        {"flip_rate": flipped},
        {},
    )


def _swap_other_tokens(experiment: Experiment, answer: Answer, donor: Answer) -> Answer | None:
    """Each control token becomes a different one, drawn from the donor's other question tokens."""
    pool = {donor.ids[at] for at in control_pool(donor, experiment.settings.keys, experiment.lens.tokenizer)}
    stream = random_stream(experiment.cohort.seed, "token control", answer.question.id)
    choices = {at: sorted(pool - {answer.ids[at]}) for at in answer.spans[CONTROL]}
    if not all(choices.values()):
        return None
    return edit_tokens(answer, {at: [int(stream.choice(tokens))] for at, tokens in choices.items()})
