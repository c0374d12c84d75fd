"""Words for a hook's arguments and code that differ whenever its effect might."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from anchor_lens.data.questions import content_hash
from anchor_lens.data.spans import Example
from anchor_lens.display import number_ranges


def describe_value(value: object) -> str:
    """Like `repr`, but an array gives a digest of all its numbers and a function gives its name."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return f"<array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:8]}>"
    if isinstance(value, Example):
        return f"<example {content_hash(value.ids)[:8]}>"
    if isinstance(value, partial):
        given = [*map(describe_value, value.args), *(f"{k}={describe_value(v)}" for k, v in value.keywords.items())]
        return f"{describe_value(value.func)}({', '.join(given)})"
    if isinstance(value, list | tuple | range) and all(type(item) is int and item >= 0 for item in value):
        return f"[{number_ranges(value)}]"
    if isinstance(value, Mapping | Sequence) and not isinstance(value, str | range):
        parts = [describe_value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        return f"[{', '.join(parts)}]" if len(parts) <= 8 else f"<{len(parts)} items {content_hash(parts)[:8]}>"
    return str(getattr(value, "__name__", None) or repr(value))


def source_hash(function: Callable[..., Any]) -> str:
    """A digest of the function's source, or of its bytecode where the source is gone."""
    if isinstance(function, partial):
        return source_hash(function.func)
    if not inspect.isroutine(function):
        return source_hash(type(function).__call__)
    try:
        return content_hash(inspect.getsource(function))
    except (OSError, TypeError):
        code = inspect.unwrap(function).__code__
        return content_hash(code.co_code.hex(), [repr(c) for c in code.co_consts if not inspect.iscode(c)])


def describe_data(namespace: Mapping[str, object]) -> list[str]:
    """The numbers, text and arrays among a module's globals, which it may have read from other files."""

    def is_data(value: object) -> bool:
        if isinstance(value, list | tuple | dict):
            return all(map(is_data, value.values() if isinstance(value, dict) else value))
        return isinstance(value, Tensor | np.ndarray | int | float | str)

    return [describe_value(value) for name, value in namespace.items() if not name.startswith("__") and is_data(value)]
