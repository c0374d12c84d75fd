"""Checks that stand between a model or a hook and a plausible but wrong figure."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Positions
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, first_cause
from anchor_lens.hooks import HookContext, hook, knockout
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import ATTENTION_SITES, SITES
from anchor_lens.model.adapters import Adapter
from anchor_lens.model.engine.engines import Engine, PaddedEngine, SingleEngine, TreeEngine
from anchor_lens.model.engine.forward import Plan
from anchor_lens.model.engine.layout import Request
from anchor_lens.model.engine.rounding import disagreement, is_rounding, relative_errors

EngineType = Callable[[Adapter], Engine]
_COMPARED_TOKENS = 6


@dataclass(frozen=True)
class SelfCheck:
    """How a model will be run, now that its knockouts are known to bite."""

    engine: str
    error: float
    """The largest relative difference between that engine and a plain pass, a change of experts aside."""
    notes: tuple[str, ...]
    """Each fallback and its cause, as a sentence."""


@hook(site="pattern")
def _silence(x: Float[Tensor, "batch head pos key"], ctx: HookContext) -> Float[Tensor, "batch head pos key"]:
    return torch.zeros_like(x)


def check_model(adapter: Adapter) -> tuple[EngineType, SelfCheck]:
    """Find the fastest way to run a model that gives what a plain pass gives, and whether its cuts can be trusted."""
    notes = _choose_route(adapter)
    _find_token_axes(adapter)
    _find_head(adapter)
    adapter.bridge_cuts = True
    adapter.cut_problem = _cut_problem(adapter)
    adapter.bridge_cuts = bool(adapter.cut_problem) or not _cut_problem(adapter, foreign=True)
    if adapter.mixers and not adapter.cut_problem:
        notes.append("This model has recurrent or convolutional layers, so its knockouts use the mode hide.")
    return choose_engine(adapter, notes)


def _choose_route(adapter: Adapter) -> list[str]:
    """Leave out as much of TransformerLens as can be left out without changing the model's output. Returns notes."""
    ids = torch.tensor([_trial_examples(adapter)[-1].ids], device=adapter.device)
    routes = adapter.routes()
    faults: list[str] = []
    with adapter.evaluating(), torch.no_grad():
        next(routes)
        reference = adapter.forward(ids)[0].float()
        for _ in routes:
            try:
                error = disagreement(adapter, adapter.forward(ids)[0].float(), reference)
                if is_rounding(adapter, error):
                    return [f"Our attention {fault} on this model, so TransformerLens's is used." for fault in faults]
                faults.append(f"is off by {error:.1e}")
            except Exception as failure:  # an architecture can depend on its wrappers in any way
                faults.append(f"fails ({first_cause(failure)})")
    return [f"Without TransformerLens's wrappers this model {fault}, so they all stay on." for fault in faults[-1:]]


def _find_head(adapter: Adapter) -> None:
    """See whether the final norm, the unembedding and the family's scale turn the last stream into the logits."""
    ids = torch.tensor([_trial_examples(adapter)[0].ids], device=adapter.device)
    last: list[Tensor] = []
    with adapter.evaluating(), torch.no_grad(), adapter.editing("resid_post", adapter.n_layers - 1, last.append):
        logits = adapter.forward(ids).cpu().float()
    # Processed weights may have the scale folded in.
    for scale in (adapter.stated_logit_scale(), 1.0):
        adapter.logit_scale = scale
        with suppress(AttributeError, RuntimeError):  # no final norm, or another step before the unembedding
            error = float(relative_errors(adapter.unembed(last[0]).cpu(), logits).max())
            if error <= (2e-2 if adapter.is_half_precision else 1e-4):
                return
    adapter.logit_scale = None


def _find_token_axes(adapter: Adapter) -> None:
    """See how each site's tensor is laid out. DeepSeek's `q`, `k` and `v`, for one, put heads before positions."""
    heads = (adapter.n_heads, getattr(adapter.model.cfg, "n_key_value_heads", None))
    length = next(n for n in (7, 11, 13) if n not in heads)
    shapes: dict[tuple[str, int], torch.Size] = {}

    def note(place: tuple[str, int], x: Tensor) -> None:
        shapes[place] = x.shape

    adapter.token_axes.clear()
    with ExitStack() as stack, adapter.evaluating(), torch.no_grad():
        for place in product(SITES.keys() - ATTENTION_SITES, range(adapter.n_layers)):
            if adapter.has(*place):
                stack.enter_context(adapter.editing(*place, partial(note, place)))
        adapter.forward(torch.zeros(1, length, dtype=torch.long, device=adapter.device))
    for place, shape in shapes.items():
        adapter.token_axes[place] = next((axis for axis in (1, 2) if shape[axis:-1][:1] == (length,)), None)


def _cut_problem(adapter: Adapter, foreign: bool = False) -> str | None:
    """Two questions must give different endings, and the same one once attention to them is cut."""
    first, second, *_ = _trial_examples(adapter)

    def difference(*hooks: Hook) -> float:
        endings = _last_tokens(SingleEngine(adapter), adapter, [first, second], hooks, foreign=foreign)[:, -1]
        return float(relative_errors(endings[0], endings[1]))

    uncut = difference()
    cuts = _trial_cuts(adapter)[-1:] + [_silence()] * (not adapter.mixers)
    for cut in cuts:
        with suppress(AnchorLensError):  # a hook that never fires
            if difference(cut) < 1e-3 * uncut:
                continue
        return (
            f"Cutting attention at {cut.site} does not stop the question from reaching the answer "
            "in this model, so its knockouts would mean nothing."
        )
    return None


def _trial_cuts(adapter: Adapter) -> list[Hook]:
    return [knockout(keys="question", mode=mode) for mode in (["hide"] if adapter.mixers else ["zero", "mask"])]


def choose_engine(adapter: Adapter, notes: list[str]) -> tuple[EngineType, SelfCheck]:
    examples = _trial_examples(adapter)
    trials: list[list[Hook]] = [[], *([cut] for cut in _trial_cuts(adapter) if not adapter.cut_problem)]
    plain = [_last_tokens(SingleEngine(adapter), adapter, examples, hooks, _COMPARED_TOKENS) for hooks in trials]
    # A recurrent state cannot be shared between branches as keys and values can.
    for engine_type in (TreeEngine, PaddedEngine) if adapter.takes_masks and not adapter.mixers else (PaddedEngine,):
        engine: Engine = engine_type(adapter)
        try:
            fast = [_last_tokens(engine, adapter, examples, hooks, _COMPARED_TOKENS) for hooks in trials]
        except Exception as failure:  # an architecture can reject a custom mask or cache in any way
            notes.append(f"Running {engine.description} fails on this model ({failure!r}), so it is not used.")
            continue
        error = max(disagreement(adapter, *pair) for pair in zip(fast, plain, strict=True))
        if not is_rounding(adapter, error):
            notes.append(f"Running {engine.description} is off by {error:.1e} on this model, so it is not used.")
            continue
        may_skip = engine_type is TreeEngine and not adapter.cut_problem
        adapter.skips_blocks = may_skip and _can_skip_blocks(adapter, examples)
        return engine_type, SelfCheck(engine.description, error, tuple(notes))
    return SingleEngine, SelfCheck(SingleEngine.description, 0.0, tuple(notes))


def _can_skip_blocks(adapter: Adapter, examples: Sequence[Example]) -> bool:
    """Whether a sweep may start at its first hooked layer. If not, it is only slower."""
    engine = TreeEngine(adapter, keep_streams=True)
    last = adapter.n_layers - 1
    requests = _requests(examples, _COMPARED_TOKENS)
    plan = Plan(["resid_post"], [last], [knockout(keys="question", layers=last)])
    try:
        engine.run(requests, replace(plan, hooks=()))
        readings = [*engine.run(requests, plan), *TreeEngine(adapter).run(requests, plan)]
    except Exception:  # such as a model that expects a tuple from each block
        return False
    skipping, whole = torch.cat([reading.activations["resid_post"] for reading in readings]).chunk(2)
    return is_rounding(adapter, disagreement(adapter, skipping, whole))


def check_promise(adapter: Adapter, engine: Engine, suspect: Hook, examples: Sequence[Example]) -> None:
    """Try a hook's `touches` on a few examples: whole and alone, and then as the engine runs it."""
    broken = f"Hook {suspect.name!r} declares touches={suspect.touches} but"
    advice = "widen `touches` or leave it out"

    def watched(x: Tensor, ctx: HookContext) -> Tensor:
        assert suspect.touches is not None
        after = suspect.apply(x.clone(), ctx)
        changed = ~torch.isclose(after, x, rtol=1e-5, atol=1e-7)
        if ctx.site in ATTENTION_SITES:
            changed = (changed & ~ctx.key_mask(suspect.touches)[:, None, None]).transpose(1, 2)
        if (changed.flatten(2).any(dim=2) & ~ctx.mask(suspect.touches)).any():
            raise AnchorLensError(
                f"{broken} changes other tokens of {ctx.examples[0].label} in layer {ctx.layer}; {advice}."
            )
        return after

    def streams(runner: Engine, hook: Hook, wanted: Sequence[Sequence[int]]) -> list[Tensor]:
        requests = [Request(example, read_at=at) for example, at in zip(examples, wanted, strict=True)]
        readings = runner.run(requests, Plan(["resid_post"], range(adapter.n_layers), [hook]))
        return [reading.activations["resid_post"] for reading in readings]

    assert suspect.touches is not None
    wanted = [sorted({*suspect.touches.positions(example), len(example.ids) - 1}) for example in examples]
    whole = streams(SingleEngine(adapter), replace(suspect, function=watched, arguments={}), wanted)
    # Cut short after its first token, the span shows whether that token leaned on the later ones.
    for length in (None, 1):
        fast = streams(engine, suspect, [at[:length] for at in wanted])
        error = disagreement(adapter, torch.cat(fast), torch.cat([rows[:length] for rows in whole]))
        if not is_rounding(adapter, error / 10):
            raise AnchorLensError(f"{broken} does not act position by position, or is random; leave `touches` out.")


def check_window(adapter: Adapter, length: int) -> None:
    """When an input first outgrows the sliding window, see that the model uses it as its configuration says."""
    window = min(adapter.windows.values(), default=length)
    if length <= window or adapter.window_checked:
        return
    ids = _trial_examples(adapter)[-1].ids
    long = Example(Question("", id="self-check"), (ids * window)[: min(window + 32, adapter.context_length)], {})
    packed, plain = (_last_tokens(kind(adapter), adapter, [long], [], 16) for kind in (TreeEngine, SingleEngine))
    adapter.window_checked = True
    if not is_rounding(adapter, disagreement(adapter, packed, plain)):
        adapter.reuse_limit = min(adapter.reuse_limit, window)
        message = (
            f"This model does not slide its window as configured, so inputs over {window} tokens run one at a time."
        )
        warnings.warn(message, AnchorLensWarning, stacklevel=2)


def _requests(examples: Sequence[Example], n_tokens: int) -> list[Request]:
    return [Request(example, read_at=range(len(example.ids))[-n_tokens:]) for example in examples]


def _last_tokens(
    engine: Engine,
    adapter: Adapter,
    examples: Sequence[Example],
    hooks: Sequence[Hook],
    n_tokens: int = 1,
    foreign: bool = False,
) -> Float[Tensor, "token layer d_model"]:
    # The plain pass applies each hook as it is written, so that it also checks the cuts that are taken as masks.
    plan = Plan(
        ["resid_post"], range(adapter.n_layers), hooks, opaque=isinstance(engine, SingleEngine), foreign=foreign
    )
    readings = engine.run(_requests(examples, n_tokens), plan)
    return torch.cat([reading.activations["resid_post"] for reading in readings])


def _trial_examples(adapter: Adapter) -> list[Example]:
    """Seeded random tokens with a shared start and end. The first two are equally long."""
    generator = torch.Generator().manual_seed(0)

    def draw(count: int) -> tuple[int, ...]:
        return tuple(torch.randint(min(adapter.model.cfg.d_vocab, 1000), (count,), generator=generator).tolist())

    start = draw(5)
    end = draw(3)
    return [
        Example(Question("", id="self-check"), start + draw(n) + end, {"question": Positions(range(5, 5 + n))})
        for n in (4, 4, 9)
    ]
