"""What the token detector and its rivals know of each token of some replies.

1. One pass gives the activations, the attention from which the lookback ratios come, and each token's probability.
2. A second pass, with the passage cut, gives how much of that probability came from the passage.
3. The overlap with the passage, and each token's position, need no model.

Where a question has no passage, the question stands in for it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from numpy import ndarray
from torch import Tensor

from anchor_lens import progress
from anchor_lens.core import scheduling
from anchor_lens.core.arrays import Indexable, Spill
from anchor_lens.data.answer import Answer
from anchor_lens.data.spans import span
from anchor_lens.detection.token_layout import REPLY
from anchor_lens.hooks.attention import knockout_everywhere
from anchor_lens.model.engine.engines import under_budget
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.lens import Lens

ACTIVATIONS = "activations"
_SOURCE = "source"
_PIECE = "piece"
_MOST_NUMBERS_AT_ONCE = 2**26
"""Of attention weights and activations, which one pass gives back. A long reply is read in pieces."""
_LOGITS_AT_ONCE = 128
_SHARE_OF_FIRST_PASS = 0.6
"""Of the time, for the progress bar."""


@dataclass(frozen=True)
class Evidence:
    """By name, each reply's features as [view, token, feature]. Only the activations have a view for each layer."""

    by_reply: Sequence[dict[str, Indexable]]

    @property
    def names(self) -> list[str]:
        return list(self.by_reply[0])

    def read(self, name: str, view: int = 0) -> Float[ndarray, "token feature"]:
        return np.concatenate([features[name][view] for features in self.by_reply])


def gather(lens: Lens, replies: Sequence[Answer], site: str, layers: Sequence[int]) -> Evidence:
    """Read the tokens of each reply's span `REPLY`. The features go to a temporary folder if they are large."""
    replies = [reply.with_spans(**{_SOURCE: _source_of(reply)}) for reply in replies]
    n_tokens = sum(len(reply.spans[REPLY]) for reply in replies)
    n_bytes = 4 * n_tokens * (len(layers) * lens.d_model + lens.n_layers * lens.n_heads)
    spill = Spill() if n_bytes > scheduling.MOST_BYTES_IN_MEMORY else None
    can_cut = not lens.runner.model_to_run().cut_problem
    # The reply's first token is predicted at the prompt's last, which may belong to the source.
    cut = knockout_everywhere(_SOURCE, "mask", span("prompt").last(), lens.runner.is_hybrid)

    def read_batch(batch: list[Answer]) -> Iterator[dict[str, Indexable]]:
        workspace = lens.runner.workspace()
        with progress.share(_SHARE_OF_FIRST_PASS):
            by_reply = _first_pass(lens, workspace, batch, site, layers, can_cut)
        if can_cut:
            with progress.share(1 - _SHARE_OF_FIRST_PASS):
                without_source = workspace.score(batch, REPLY, [cut])
            for features, reading in zip(by_reply, without_source, strict=True):
                features["passage_gain"] = features["probability"][..., :1] - reading.logprobs.numpy()[None, :, None]
        for reply, features in zip(batch, by_reply, strict=True):
            position = np.log1p(np.arange(len(reply.spans[REPLY]), dtype=np.float32))
            features |= {"overlap": _overlap(lens, reply)[None], "surface": position[None, :, None]}
            yield spill.moved_to_disk(features) if spill else dict(features)

    return Evidence(lens.runner.map_batches(read_batch, replies, "Reading tokens"))


def _source_of(reply: Answer) -> Sequence[int]:
    return reply.spans.get("context") or reply.spans["question"] or reply.spans["prompt"]


def _first_pass(
    lens: Lens, workspace: Workspace, batch: Sequence[Answer], site: str, layers: Sequence[int], has_attention: bool
) -> list[dict[str, ndarray]]:
    sites = list(dict.fromkeys([site, "resid_post", *(["pattern"] if has_attention else [])]))
    can_unembed = lens.runner.checked_model().logit_scale is not None

    def numbers_of_a_token(reply: Answer) -> int:
        return lens.n_layers * (lens.n_heads * len(reply.ids) + 2 * lens.d_model)

    # The token before the reply is read too, since it predicts the reply's first.
    pieces = []
    for row, reply in enumerate(batch):
        positions = range(reply.spans[REPLY][0] - 1, reply.spans[REPLY][-1] + 1)
        step = max(1, _MOST_NUMBERS_AT_ONCE // numbers_of_a_token(reply))
        for start in range(0, len(positions), step):
            pieces.append((row, reply.with_spans(**{_PIECE: positions[start : start + step]})))

    def cost(piece: tuple[int, Answer]) -> int:
        return len(piece[1].spans[_PIECE]) * numbers_of_a_token(piece[1])

    parts: list[defaultdict[str, list[Tensor]]] = [defaultdict(list) for _ in batch]
    for group in under_budget(pieces, cost, _MOST_NUMBERS_AT_ONCE):
        with progress.share(len(group) / len(pieces)):
            readings = workspace.read_sites([piece for _, piece in group], sites, _PIECE)
        for (row, piece), reading in zip(group, readings, strict=True):
            parts[row][ACTIVATIONS].append(reading.activations[site][:, list(layers)].flatten(2))
            if has_attention:
                parts[row]["lookback"].append(lookback_ratios(reading.activations["pattern"], piece)[:, None])
            if can_unembed:
                parts[row]["probability"].append(_next_token(lens, reading.activations["resid_post"], piece)[:, None])

    by_reply = []
    for of_reply in parts:
        features = {}
        for name, tensors in of_reply.items():
            tokens = slice(None, -1) if name == "probability" else slice(1, None)
            features[name] = rearrange(torch.cat(tensors)[tokens], "token view feature -> view token feature").numpy()
        by_reply.append(features)
    if not can_unembed:  # the model's own logits then give the log-probabilities, but no entropy
        with progress.share(0.0):
            for features, reading in zip(by_reply, workspace.score(batch, REPLY), strict=True):
                features["probability"] = reading.logprobs.numpy()[None, :, None]
    return by_reply


def lookback_ratios(pattern: Float[Tensor, "token layer head key"], piece: Answer) -> Float[Tensor, "token feature"]:
    """For each head, c ÷ (c + n), where c and n are its mean attention on the passage and on the reply so far."""
    first = piece.spans[REPLY][0]
    n_written = (torch.tensor(piece.spans[_PIECE]) - first + 1).clamp(min=1)
    is_source = torch.zeros(pattern.shape[-1])
    is_source[list(piece.spans[_SOURCE])] = 1
    on_source = pattern @ is_source / is_source.sum()
    on_reply = pattern[..., first:].sum(dim=-1) / n_written[:, None, None]
    # A hybrid model's recurrent layers have no attention.
    return (on_source / (on_source + on_reply)).nan_to_num(0.5).flatten(1)


def _next_token(lens: Lens, streams: Float[Tensor, "token layer d_model"], piece: Answer) -> Float[Tensor, "token 2"]:
    """At each position, the log-probability of the token that follows, and the entropy of the choice."""
    following = torch.tensor([piece.ids[min(at + 1, len(piece.ids) - 1)] for at in piece.spans[_PIECE]])
    rows = []
    for some_streams, tokens in zip(
        streams[:, -1:].split(_LOGITS_AT_ONCE), following.split(_LOGITS_AT_ONCE), strict=True
    ):
        logprobs = lens.unembed(some_streams)[:, 0].log_softmax(dim=-1)
        entropy = torch.special.entr(logprobs.exp()).sum(dim=-1)
        rows.append(torch.stack([logprobs.gather(1, tokens[:, None])[:, 0], entropy], dim=1))
    return torch.cat(rows)


def _overlap(lens: Lens, reply: Answer) -> Float[ndarray, "token 2"]:
    """Whether each token, and its pair with the token before, occurs nowhere in the passage, in any case or spacing."""

    def words(name: str) -> list[str]:
        decoded = lens.tokenizer.batch_decode([[reply.ids[position]] for position in reply.spans[name]])
        return [word.strip().casefold() for word in decoded]

    source = words(_SOURCE)
    known = {*source, *pairwise(source)}
    pairs = pairwise(["", *words(REPLY)])
    return np.array([[pair[1] not in known, pair not in known] for pair in pairs], dtype=np.float32)
