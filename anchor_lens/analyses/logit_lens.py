"""Logit lens: how early the model has settled on its answer, by pathway."""

import numpy as np
import torch

from anchor_lens.analyses.curves import outcome_curves
from anchor_lens.analyses.experiment import Experiment
from anchor_lens.analyses.rows import effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.lens import Lens
from anchor_lens.results.tables import Results

_ROWS_AT_ONCE = 8


def logit_lens(lens: Lens, result: PathwayResult) -> Results:
    """The probability of the exact answer's first token, unembedding each layer's residual stream before it."""
    experiment = Experiment("logit_lens", lens, result)
    cohort = experiment.cohort
    examples = experiment.with_span(experiment.everyone, "exact_answer")

    probability = np.full(cohort.clean.shape, np.nan)
    for rows, answers, workspace in experiment.shards(examples):
        streams = workspace.read(answers, "resid_post", "before_answer", [*cohort.layers, lens.n_layers - 1])
        tokens = torch.tensor([answer.ids[answer.spans["exact_answer"][0]] for answer in answers])
        found = []
        for stream, token in zip(torch.cat(streams).split(_ROWS_AT_ONCE), tokens.split(_ROWS_AT_ONCE), strict=True):
            found.append(lens._adapter.unembed(stream).softmax(dim=-1).cpu()[range(len(token)), :, token])
        by_layer = torch.cat(found)
        # Some architectures scale their logits in ways that the final norm and unembedding miss.
        actual = torch.stack([row.logprobs[0] for row in workspace.score(answers[:2], "exact_answer")]).exp()
        if not torch.allclose(by_layer[:2, -1], actual, rtol=0.2 if lens._adapter.is_half_precision else 1e-2):
            raise AnchorLensError(f"The logit lens does not reproduce the output of {lens.name} at its last layer.")
        probability[rows] = by_layer[:, :-1].numpy()

    unchanged = np.where(np.isnan(probability), np.nan, cohort.clean)
    outcomes = {"logit_lens": 100 * probability}
    effects = [effect_rows(cohort, "logit_lens", unchanged, answer_probability=probability)]
    return experiment.results(effects, outcome_curves(cohort, outcomes), cohort, outcomes, {})
