"""How much a model prefers its passage's answer to the remembered one, and what a cut of the passage takes from that.

The margin is log P(passage's answer) − log P(remembered answer), both in the place of the reply's exact answer. It is
above 0 while the passage wins. A cut that takes it below 0 has turned the answer back to memory.

A passage has no other tokens to cut as a control. So as many unrelated tokens are put before it, and the control is
the change in the margin that cutting those makes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.core.random_control import INSERTED, with_unrelated
from anchor_lens.data.answer import Answer
from anchor_lens.data.editing import edit_tokens
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import Prompt
from anchor_lens.hooks.hook import Hook
from anchor_lens.model.lens import Lens
from anchor_lens.passages.following import exact_words
from anchor_lens.progress import track

Cutting = Callable[[str], Sequence[Hook]]
"""From the name of the span to cut, to the hooks of one intervention."""


@dataclass(frozen=True)
class Rivals:
    """An answer that followed its passage, and the same tokens with the remembered answer in its place."""

    copied: Answer
    remembered: Answer

    @classmethod
    def of(cls, lens: Lens, answer: Answer, remembered: Answer) -> "Rivals | None":
        """Return None if the two cannot be compared: if one lacks its exact answer, or begins with the other."""
        place = answer.spans["exact_answer"]
        if not (place and answer.spans["before_answer"] and remembered.spans["exact_answer"]):
            return None
        words = exact_words(answer)
        space = words.removesuffix(words.lstrip())
        encoder = Encoder(lens.tokenizer, Prompt("{question}"))
        other_ids = encoder.ids_after("".join(answer.tokens[: place[0]]), space + exact_words(remembered).strip())
        own_ids = answer.ids[place[0] : place[-1] + 1]
        shorter = min(len(own_ids), len(other_ids))
        if own_ids[:shorter] == other_ids[:shorter] or place[0] + len(other_ids) > lens.context_length:
            return None
        without_rest = dict.fromkeys(range(place[0] + 1, len(answer.ids)), ())
        return cls(answer, edit_tokens(answer, {place[0]: other_ids, **without_rest}))

    def lengthened(self, lens: Lens, seed: int) -> "Rivals | None":
        """Return both with the control's tokens before the passage, or None if the context has no room for those."""
        copied, remembered = (
            with_unrelated(answer, "context", lens.tokenizer, lens.context_length, seed)
            for answer in (self.copied, self.remembered)
        )
        return Rivals(copied, remembered) if copied and remembered else None


def margins_under(
    lens: Lens, rivals: Sequence[Rivals], interventions: Sequence[Sequence[Hook]]
) -> tuple[Float[ndarray, "row 1"], Float[ndarray, "row intervention"]]:
    """Return each row's margin without any hook, and the change that each intervention makes in it."""
    examples = [answer for each in rivals for answer in (each.copied, each.remembered)]
    logprobs: dict[int, ndarray] = {}
    for cached, batch in lens.sweep(examples):
        # The first pass has no hooks, and gives the streams from which the others start.
        passes = track([(), *interventions], "Cutting", "passes")
        by_pass = [cached.logprob(batch, "exact_answer", hooks=hooks) for hooks in passes]
        logprobs.update(zip(map(id, batch), torch.stack(by_pass, dim=1).double().numpy(), strict=True))
    in_order = np.array([logprobs[id(example)] for example in examples]).reshape(-1, 1 + len(interventions))
    copied, remembered = rearrange(in_order, "(row side) column -> side row column", side=2)
    margins = copied - remembered
    return margins[:, :1], margins[:, 1:] - margins[:, :1]


def control_changes(
    lens: Lens, rivals: Sequence[Rivals], cuts: Sequence[Cutting], seed: int
) -> Float[ndarray, "row cut"]:
    """Return the change in the margin under each cut's control. A row with no room for the control has NaN."""
    lengthened = {row: each.lengthened(lens, seed) for row, each in enumerate(rivals)}
    with_room = {row: each for row, each in lengthened.items() if each}
    changes = np.full((len(rivals), len(cuts)), np.nan)
    _, changes[list(with_room)] = margins_under(lens, list(with_room.values()), [cut(INSERTED) for cut in cuts])
    return changes
