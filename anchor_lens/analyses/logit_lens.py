"""Logit lens: how early the model has settled on its answer, by pathway."""

import numpy as np
import torch

from anchor_lens import Lens, experiment
from anchor_lens.analyses import Findings, PathwayResult

# Each row takes logits over the whole vocabulary at every layer, which is much memory.
_ROWS_AT_ONCE = 8


@experiment(
    label="Answer token's probability (%)", caption="The probability of the answer's first token, read from each layer."
)
def logit_lens(lens: Lens, result: PathwayResult) -> Findings:
    """Read the model's coming answer from each layer's residual stream, as if that layer were the last.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.

    Returns:
        The probability of the exact answer's first token, by layer and pathway.
    """
    findings = Findings(result)
    probability = np.full(result.clean.shape, np.nan)
    findings.with_span("exact_answer")
    for cached, batch in lens.sweep(findings.examples):
        streams = cached.read(batch, "resid_post", "before_answer", layers=result.layers)
        tokens = torch.tensor([answer.ids[answer.spans["exact_answer"][0]] for answer in batch])
        pieces = []
        for some_streams, some_tokens in zip(streams.split(_ROWS_AT_ONCE), tokens.split(_ROWS_AT_ONCE), strict=True):
            each_row = range(len(some_tokens))
            pieces.append(lens.unembed(some_streams).softmax(dim=-1)[each_row, :, some_tokens])
        probability[result.rows(batch)] = torch.cat(pieces).numpy()
    findings.add_measure("logit_lens", 100 * probability, answer_probability=probability)
    return findings
