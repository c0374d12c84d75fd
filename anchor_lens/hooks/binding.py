"""From whatever a caller passes as `hooks` to a list that is ready to run."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from anchor_lens.data.spans import Example
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.describing import describe_value
from anchor_lens.hooks.hook import Hook, HookFactory

PlainHook = tuple[str | Callable[[str], bool], Callable[..., Any]]
"""TransformerLens's own `(name, function)` pair."""
AnyHook = Hook | HookFactory | PlainHook


def listed(hooks: Iterable[AnyHook] | Hook | HookFactory) -> list[Hook | PlainHook]:
    """The hooks as a list, giving any that was not called its default arguments."""
    given = [hooks] if isinstance(hooks, Hook | HookFactory) else hooks
    bound = [hook() if isinstance(hook, HookFactory) else hook for hook in given]
    for hook in bound:
        if not isinstance(hook, Hook) and not (isinstance(hook, tuple) and len(hook) == 2):
            raise AnchorLensError(f"{hook!r} is no hook; decorate it with @hook, or list a (name, function) pair.")
    return bound


def bind_hooks(hooks: Iterable[AnyHook], examples: Sequence[Example]) -> list[Hook | PlainHook]:
    """Tie donors to examples, before sharding parts them."""
    return [hook.matched(examples) if isinstance(hook, Hook) else hook for hook in listed(hooks)]


def condition_name(hook: Hook | PlainHook) -> str:
    """What the tables call a typed hook or a plain `(name, function)` pair."""
    if isinstance(hook, tuple):
        return f"{describe_value(hook[1])} at {describe_value(hook[0])}"
    return repr(hook)


def refuse_namesakes(hooks: Iterable[Hook | PlainHook]) -> None:
    for name, count in Counter(map(condition_name, hooks)).items():
        if count > 1:
            raise AnchorLensError(f"Two hooks are both called {name}, so their results would mix; rename one.")
