"""Which attention heads copy an answer from the passage.

A third of the conflicts is for choosing, and the rest is for reporting. On the rows that it was chosen on, any head's
effect would look too large.

1. Screen. A head that copies a word must attend to it, so the candidates are the heads that attend most to the answer's
   words in the passage, from the token before the answer. That takes one pass, however many heads the model has.
2. Choose. Cut each candidate off from the passage, and keep those whose cut lowers the passage's margin (`margins.py`).
3. Report, on the other rows: each of the strongest candidates beside its control, and then all the chosen heads
   together, beside as many other heads of the same layers.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, compress, pairwise

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.data.answer import Answer
from anchor_lens.data.extraction.exact_question import occurrences
from anchor_lens.data.spans import span
from anchor_lens.data.token_offsets import covering_tokens
from anchor_lens.errors import UndefinedError
from anchor_lens.hooks.attention import knockout
from anchor_lens.hooks.hook import Hook
from anchor_lens.model.lens import Lens
from anchor_lens.passages.following import exact_words
from anchor_lens.passages.margins import Rivals, control_changes, margins_under
from anchor_lens.probes.folds import related_groups, rows_to_choose_on
from anchor_lens.stats.bootstrap import Bootstrap, random_stream
from anchor_lens.stats.significance import sign_flip_pvalues
from anchor_lens.thresholds import ALPHA, MIN_GROUP

Head = tuple[int, int]
"""A layer, and a query head in it."""

_MOST_REPORTED = 10
_LEAST_EFFECT = 0.01
"""In nats. A steady change below this is rounding, or of no interest."""
_RANDOM_DRAWS = 3


def find_copying_heads(lens: Lens, rivals: Sequence[Rivals], n_candidates: int | None, seed: int) -> pd.DataFrame:
    """Return the table `copying_heads`. Raise `UndefinedError` if there are too few conflicts.

    The passage must win in all of them, or a row would count as turned back without any cut.
    """
    groups = related_groups([each.copied.question for each in rivals])
    is_choosing = rows_to_choose_on(groups, seed)
    choosing = list(compress(rivals, is_choosing))
    reporting = list(compress(rivals, ~is_choosing))
    if len(reporting) < MIN_GROUP:
        raise UndefinedError(
            f"Of {len(rivals)} conflicts, {len(reporting)} would be left to report on, and {MIN_GROUP} are needed."
        )

    # 1. Screen.
    attention = _attention_to_answer(lens, [each.copied for each in choosing])
    with_attention = [(int(layer), int(head)) for layer, head in np.argwhere(~np.isnan(attention))]
    candidates = sorted(with_attention, key=lambda head: -attention[head])[:n_candidates]

    # 2. Choose.
    _, changes = margins_under(lens, choosing, [_cut_of(lens, [head], "context") for head in candidates])
    means = changes.mean(axis=0)
    p_values = sign_flip_pvalues(-changes, groups[is_choosing], seed)
    strongest = np.argsort(means, kind="stable")[:_MOST_REPORTED]
    reported = [candidates[index] for index in strongest]
    is_chosen = (p_values[strongest] < ALPHA) & (means[strongest] < -_LEAST_EFFECT)

    # 3. Report.
    bootstrap = Bootstrap(groups[~is_choosing], seed)
    chosen = list(compress(reported, is_chosen))
    others = _other_heads(chosen, lens.n_heads, seed)
    alone = [partial(_cut_of, lens, [head]) for head in reported]
    together = [_cut_of(lens, heads, "context") for heads in ([chosen, *others] if chosen else [])]
    clean, changes = margins_under(lens, reporting, [*(cut("context") for cut in alone), *together])
    of_heads, of_chosen, of_others = np.split(changes, [len(alone), len(alone) + 1], axis=1)

    def rows(of_cut: ndarray, of_control: Float[ndarray, "draw row column"], **columns: object) -> pd.DataFrame:
        change = bootstrap.mean(of_cut)
        turned_by_control = np.where(np.isnan(of_control), np.nan, clean + of_control < 0).mean(axis=0)
        return pd.DataFrame(
            {
                **columns,
                "change": change.value,
                "low": change.low,
                "high": change.high,
                "control": bootstrap.mean(of_control.mean(axis=0)).value,
                "turned_back": bootstrap.rate(100.0 * (clean + of_cut < 0)).value,
                "turned_back_control": bootstrap.rate(100 * turned_by_control).value,
                "n": change.n,
                "n_choosing": len(choosing),
            }
        )

    table = rows(
        of_heads,
        control_changes(lens, reporting, alone, seed)[None],
        layer=[layer for layer, _ in reported],
        head=[head for _, head in reported],
        chosen=is_chosen,
        attention=[attention[head] for head in reported],
        change_in_choosing=means[strongest],
    )
    if chosen:
        by_draw = of_others.T[..., None] if others else np.full((1, *of_chosen.shape), np.nan)
        table = pd.concat([table, rows(of_chosen, by_draw, chosen=[True])], ignore_index=True)
    return table.astype({"layer": "Int64", "head": "Int64"})


def _cut_of(lens: Lens, heads: Sequence[Head], keys: str) -> list[Hook]:
    """Cut these heads off from a span, at the tokens that predict the answer."""
    queries = None if lens.runner.is_hybrid else span("before_answer").after() | "before_answer"
    return [knockout(keys, queries, in_layer, "mask", layers=layer) for layer, in_layer in _by_layer(heads).items()]


def _by_layer(heads: Sequence[Head]) -> dict[int, list[int]]:
    by_layer = defaultdict(list)
    for layer, head in heads:
        by_layer[layer].append(head)
    return by_layer


def _other_heads(chosen: Sequence[Head], n_heads: int, seed: int) -> list[list[Head]]:
    """Draw sets of heads with as many in each layer as were chosen there. There are none if a layer has too few."""
    by_layer = _by_layer(chosen)
    if any(2 * len(heads) > n_heads for heads in by_layer.values()):
        return []
    stream = random_stream(seed, "other heads")
    draws: list[list[Head]] = [[] for _ in range(_RANDOM_DRAWS)]
    for layer, heads in by_layer.items():
        for draw in draws:
            drawn = stream.choice(np.setdiff1d(range(n_heads), heads), len(heads), replace=False)
            draw += [(layer, int(head)) for head in drawn]
    return draws


def _attention_to_answer(lens: Lens, answers: Sequence[Answer]) -> Float[ndarray, "layer head"]:
    """Return each head's mean attention on the answer's words in the passage. A layer without attention has NaN."""

    def read(batch: list[Answer]) -> list[ndarray]:
        patterns = lens.runner.workspace().read(batch, "pattern", "before_answer")
        return [
            pattern[0][..., _answer_in_passage(answer)].sum(dim=-1).numpy()
            for answer, pattern in zip(batch, patterns, strict=True)
        ]

    return np.asarray(np.mean(lens.runner.map_batches(read, answers, "Reading attention"), axis=0))


def _answer_in_passage(answer: Answer) -> list[int]:
    """Return the passage's tokens that spell the answer. If it is worded otherwise there, return the whole passage."""
    passage = answer.spans["context"]
    tokens = [answer.tokens[position] for position in passage]
    offsets = list(pairwise([0, *accumulate(map(len, tokens))]))
    for words in (exact_words(answer), answer.question.context_answer or ""):
        places = covering_tokens(offsets, occurrences("".join(tokens), words))
        if places:
            return [passage[place] for place in sorted(set(places))]
    return list(passage)
