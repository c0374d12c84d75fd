"""From a pass's logits to each predicted token, with its log-probability and its logit.

A position that has a next token is scored on that token. At the end of a sequence, the token is chosen: the likeliest,
or a sample. All of this happens on the logits' device, and only the results come back to the processor.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.engine.requests import Draw, Request

_TO_CHOOSE = -1
_NO_DRAW = Draw(temperature=0.0, uniform=0.0)


def predict(
    requests: Sequence[Request], logits_of: Callable[[slice], Tensor], rows_at_once: int
) -> tuple[Int[Tensor, " row"], Float[Tensor, " row"], Float[Tensor, " row"]]:
    """Return the tokens, their log-probabilities and their logits, with a row for each predicting position.

    `logits_of` gives the logits of some of those rows. A long reply's logits would not fit in memory all at once.
    """
    next_tokens = []
    draws = []
    for request in requests:
        for position in request.predict_at:
            is_last = position + 1 == request.n_tokens
            next_tokens.append(_TO_CHOOSE if is_last else request.example.ids[position + 1])
            draws.append(request.draw if is_last and request.draw else _NO_DRAW)

    tokens = torch.tensor(next_tokens, dtype=torch.long)
    scores = torch.empty(2, len(tokens), dtype=torch.float32)
    for start in range(0, len(tokens), rows_at_once):
        rows = slice(start, start + rows_at_once)
        logits = logits_of(rows).float()
        # The results are filled in place. Small tensors kept between the large logits would stop the reuse of memory.
        tokens = tokens.to(logits.device)
        scores = scores.to(logits.device)
        if _TO_CHOOSE in next_tokens[rows]:
            tokens[rows] = torch.where(tokens[rows] == _TO_CHOOSE, _choose(logits, draws[rows]), tokens[rows])
        scores[1, rows] = logits.gather(1, tokens[rows, None])[:, 0]
        scores[0, rows] = scores[1, rows] - logits.logsumexp(dim=1)
        del logits
    logprobs, token_logits = scores.cpu()
    if logprobs.isnan().any():
        raise AnchorLensError("The model's output is NaN; try dtype float32 or bfloat16.")
    return tokens.cpu(), logprobs, token_logits


def _choose(logits: Float[Tensor, "row vocab"], draws: Sequence[Draw]) -> Int[Tensor, " row"]:
    likeliest = logits.argmax(dim=1)
    if all(draw is _NO_DRAW for draw in draws):
        return likeliest
    # Sampling inverts the distribution function, so a sample depends on neither the batch nor torch's random state.
    dtype = torch.float32 if logits.device.type == "mps" else torch.float64  # MPS has no float64
    temperatures, uniforms = torch.tensor(draws, dtype=dtype, device=logits.device).T[..., None]
    cumulative = (logits.to(dtype) / temperatures).softmax(dim=1).cumsum(dim=1)
    sampled = torch.sum(cumulative[:, :-1] <= uniforms * cumulative[:, -1:], dim=1)
    return torch.where(temperatures[:, 0] > 0, sampled, likeliest)
