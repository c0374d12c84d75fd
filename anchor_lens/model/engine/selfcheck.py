"""The self-check, which finds the shortcuts that a model can take without changing its results.

Architectures differ, and a shortcut that does not suit one gives wrong numbers and no error. So before a model's first
use, each shortcut is tried on a few random tokens and compared with the plain way. Each step adds to a `CheckedModel`:

1. The route. Does the model give the same logits without TransformerLens's wrappers, and with our attention?
2. The token axes. On which axis does each site's tensor hold the positions?
3. The logit scale. Do the final norm and the unembedding, applied by us, give the model's logits?
4. The cuts. Two different questions must give the same ending once all attention to them is cut. If they do not, a
   knockout would do nothing and every answer would look A-Anchored, so cuts and reads of attention are refused.
5. The engine. Packed tokens, or else padded batches, must match one example at a time, both clean and under each cut.
6. Skipping blocks. Can a sweep start at a later layer?

`rounding.py` says how close a match must be. Where a trial fails, the plainer way is used. A note tells the user of a
slower route or engine, and the other failures are reported when something needs them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Positions
from anchor_lens.errors import AnchorLensError, first_cause
from anchor_lens.hooks import HookContext, hook, knockout
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import ATTENTION_SITES, SITES
from anchor_lens.model.engine.adapters import Adapter, Route
from anchor_lens.model.engine.call import calling
from anchor_lens.model.engine.checked_model import CheckedModel, EngineKind
from anchor_lens.model.engine.engines import Engine, SingleEngine, TreeEngine, new_engine
from anchor_lens.model.engine.requests import Plan, Reading, Request
from anchor_lens.model.engine.rounding import disagreement, is_rounding, relative_errors

_COMPARED_TOKENS = 6
_MOST_LEFT_BY_A_CUT = 1e-3
"""The share of the difference between two questions' endings that may survive a cut."""


def check_model(adapter: Adapter) -> CheckedModel:
    model = CheckedModel(adapter)
    model = _choose_route(model)
    model = replace(model, token_axes=_find_token_axes(model))
    model = replace(model, logit_scale=_find_logit_scale(model))
    model = _try_cuts(model)
    model = _choose_engine(model)
    return replace(model, skips_blocks=_can_skip_blocks(model))


# 1. The route


def _choose_route(plain: CheckedModel) -> CheckedModel:
    ids = _trial_examples(plain.adapter)[-1].ids
    reference = _logits(plain, ids)
    fault = None
    for route in plain.adapter.faster_routes():
        model = replace(plain, route=route)
        try:
            error = disagreement(model, _logits(model, ids), reference)
            if is_rounding(model, error):
                # The only route that can have failed before this one is that with our attention.
                return (
                    _noting(model, f"Our attention {fault} on this model, so TransformerLens's is used.")
                    if fault
                    else model
                )
            fault = f"is off by {error:.1e}"
        except Exception as failure:  # an architecture can depend on its wrappers in any way
            fault = f"fails ({first_cause(failure)})"
    if fault:
        return _noting(plain, f"Without TransformerLens's wrappers this model {fault}, so they all stay on.")
    return plain


def _logits(model: CheckedModel, ids: Sequence[int]) -> Float[Tensor, "pos vocab"]:
    with calling(model) as call:
        logits = call.run(torch.tensor([ids]))
    assert logits is not None
    return logits[0].cpu().float()


# 2. The token axes


def _find_token_axes(model: CheckedModel) -> dict[tuple[str, int], int | None]:
    """DeepSeek's `q`, `k` and `v`, for one, put the heads before the positions."""
    adapter = model.adapter
    # A length that no count of heads can be mistaken for.
    length = next(length for length in (7, 11, 13) if length not in (adapter.n_heads, adapter.n_key_heads))
    axes = {}

    def note_axis(site: str, layer: int, x: Tensor) -> None:
        axes[site, layer] = next((axis for axis in (1, 2) if axis < x.ndim - 1 and x.shape[axis] == length), None)

    with calling(model) as call:
        for site, layer in product(SITES.keys() - ATTENTION_SITES, range(adapter.n_layers)):
            if adapter.has_site(site, layer):
                call.edit(site, layer, partial(note_axis, site, layer))
        call.run(torch.zeros(1, length, dtype=torch.long))
    return axes


# 3. The logit scale


def _find_logit_scale(model: CheckedModel) -> float | None:
    adapter = model.adapter
    last_stream: list[Tensor] = []
    with calling(model) as call:
        call.edit("resid_post", adapter.n_layers - 1, last_stream.append)
        logits = call.run(torch.tensor([_trial_examples(adapter)[0].ids]))
    assert logits is not None
    tolerance = 2e-2 if adapter.is_half_precision else 1e-4
    for scale in (adapter.stated_logit_scale(), 1.0):  # processed weights may have the scale folded in
        with suppress(AttributeError, RuntimeError):  # no final norm, or another step before the unembedding
            ours = adapter.unembed(last_stream[0], scale).cpu()
            if relative_errors(ours, logits.cpu().float()).max() <= tolerance:
                return scale
    return None


# 4. The cuts


def _try_cuts(model: CheckedModel) -> CheckedModel:
    problem = _cut_problem(model, with_foreign_hooks=False)
    if problem:
        return replace(model, cut_problem=problem)
    if _cut_problem(model, with_foreign_hooks=True):
        # TransformerLens's own hook points in attention have no effect here, so our attention must fire them.
        model = replace(model, foreign_route=Route(has_our_attention=model.route.has_our_attention))
    if model.adapter.mixers:
        return _noting(model, "This model has recurrent or convolutional layers, so its knockouts use the mode hide.")
    return model


def _cut_problem(model: CheckedModel, with_foreign_hooks: bool) -> str | None:
    two_questions = _trial_examples(model.adapter)[:2]

    def difference_of_endings(*hooks: Hook) -> float:
        streams = _last_streams(model, SingleEngine(model), two_questions, hooks, 1, with_foreign_hooks)
        return float(relative_errors(streams[0, -1], streams[1, -1]))

    # One cut before the softmax and one after it. A `zero` knockout would not do for the second: the question's
    # tokens still take their share of the softmax, so the endings differ under it.
    cuts = [_trial_cuts(model.adapter)[-1]]
    if not model.adapter.mixers:
        cuts.append(_silence())
    uncut = difference_of_endings()
    for cut in cuts:
        with suppress(AnchorLensError):  # a hook that never fires
            if difference_of_endings(cut) < _MOST_LEFT_BY_A_CUT * uncut:
                continue
        return (
            f"Cutting attention at {cut.site} does not stop the question from reaching the answer "
            "in this model, so its knockouts would mean nothing."
        )
    return None


@hook(site="pattern")
def _silence(x: Float[Tensor, "batch head pos key"], ctx: HookContext) -> Float[Tensor, "batch head pos key"]:
    return torch.zeros_like(x)


# 5. The engine


def _choose_engine(model: CheckedModel) -> CheckedModel:
    adapter = model.adapter
    examples = _trial_examples(adapter)
    trials: list[list[Hook]] = [[]]
    if not model.cut_problem:
        trials += [[cut] for cut in _trial_cuts(adapter)]
    plain = [_last_streams(model, SingleEngine(model), examples, hooks) for hooks in trials]

    kinds = [EngineKind.PADDED]
    if adapter.takes_masks and not adapter.mixers:  # a recurrent state cannot be shared as keys and values can
        kinds.insert(0, EngineKind.PACKED)
    for kind in kinds:
        engine = new_engine(replace(model, engine=kind))
        try:
            fast = [_last_streams(model, engine, examples, hooks) for hooks in trials]
        except Exception as failure:  # an architecture can reject a custom mask or cache in any way
            model = _noting(model, f"Running {kind.value} fails on this model ({failure!r}), so it is not used.")
            continue
        error = max(disagreement(model, *pair) for pair in zip(fast, plain, strict=True))
        if is_rounding(model, error):
            return replace(model, engine=kind, error=error)
        model = _noting(model, f"Running {kind.value} is off by {error:.1e} on this model, so it is not used.")
    return model


# 6. Skipping blocks


def _can_skip_blocks(model: CheckedModel) -> bool:
    if model.engine is not EngineKind.PACKED or model.cut_problem:
        return False
    last_layer = model.adapter.n_layers - 1
    requests = _last_token_requests(_trial_examples(model.adapter), _COMPARED_TOKENS)
    plan = Plan(["resid_post"], [last_layer], [knockout(keys="question", layers=last_layer)])
    engine = TreeEngine(model, keep_streams=True)
    try:
        engine.run(requests, replace(plan, hooks=()))
        skipping = _streams_in(engine.run(requests, plan))
        whole = _streams_in(TreeEngine(model).run(requests, plan))
    except Exception:  # such as a model that expects a tuple from each block
        return False
    return is_rounding(model, disagreement(model, skipping, whole))


def slides_window_as_configured(model: CheckedModel) -> bool:
    """Whether packed tokens match a plain pass on a text that outgrows the model's smallest sliding window.

    A window is often thousands of tokens long, so this trial waits until an input needs it.
    """
    window = min(model.adapter.windows.values())
    length = min(window + 32, model.adapter.context_length)
    ids = (_trial_examples(model.adapter)[-1].ids * window)[:length]
    long_text = [Example(Question("", id="self-check"), ids, {})]
    packed = _last_streams(model, TreeEngine(model), long_text, [], n_tokens=16)
    plain = _last_streams(model, SingleEngine(model), long_text, [], n_tokens=16)
    return is_rounding(model, disagreement(model, packed, plain))


# What the trials share


def _noting(model: CheckedModel, note: str) -> CheckedModel:
    return replace(model, notes=(*model.notes, note))


def _trial_examples(adapter: Adapter) -> list[Example]:
    """Three texts of seeded random tokens, which differ only in their question. The first two are equally long."""
    generator = torch.Generator().manual_seed(0)

    def random_tokens(count: int) -> tuple[int, ...]:
        return tuple(torch.randint(min(adapter.model.cfg.d_vocab, 1000), (count,), generator=generator).tolist())

    opening = random_tokens(5)
    ending = random_tokens(3)
    examples = []
    for length in (4, 4, 9):
        spans = {"question": Positions(range(len(opening), len(opening) + length))}
        examples.append(Example(Question("", id="self-check"), opening + random_tokens(length) + ending, spans))
    return examples


def _trial_cuts(adapter: Adapter) -> list[Hook]:
    modes = ["hide"] if adapter.mixers else ["zero", "mask"]
    return [knockout(keys="question", mode=mode) for mode in modes]


def _last_streams(
    model: CheckedModel,
    engine: Engine,
    examples: Sequence[Example],
    hooks: Sequence[Hook],
    n_tokens: int = _COMPARED_TOKENS,
    with_foreign_hooks: bool = False,
) -> Float[Tensor, "token layer d_model"]:
    """Read the residual stream of every layer at each example's last tokens."""
    plan = Plan(
        ["resid_post"],
        range(model.adapter.n_layers),
        hooks,
        # The plain pass calls each hook as it is written, so that it also checks the cuts that are taken as masks.
        needs_whole_tensors=isinstance(engine, SingleEngine),
        has_foreign_hooks=with_foreign_hooks,
    )
    return _streams_in(engine.run(_last_token_requests(examples, n_tokens), plan))


def _last_token_requests(examples: Sequence[Example], n_tokens: int) -> list[Request]:
    return [Request(example, read_at=range(len(example.ids))[-n_tokens:]) for example in examples]


def _streams_in(readings: Sequence[Reading]) -> Tensor:
    return torch.cat([reading.activations["resid_post"] for reading in readings])
