"""Rewrites the library's messages for the command line: where one names an argument, it shows the flag instead."""

import ast
import re
import shlex
from typing import Any

from anchor_lens.display import printable
from anchor_lens.options import declared

_ARGUMENT = re.compile(r"`(\w+)=([^`]*)`")
_FLAGS = {
    **{name: option.flag for name, option in declared().items()},
    "names": "name",
    "scalars": "scalar",
    "scalar_logs": "scalar-log",
    "revisions": "revision",
    "config": "data-config",
}


def for_terminal(message: str) -> str:
    return printable(_ARGUMENT.sub(_as_flag, message))


def _as_flag(mention: re.Match[str]) -> str:
    """Rewrite one mention that `errors.argument` made: `encoding='cp1250'` becomes `--encoding cp1250`."""
    name, written = mention.groups()
    flag = _FLAGS.get(name, name).replace("_", "-")
    if not written:
        return f"--{flag}"
    try:
        value: Any = ast.literal_eval(written)
    except (ValueError, SyntaxError):  # a user's own text, which only looks like an argument
        return mention[0]
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    values = [f"{key}={inner}" for key, inner in value.items()] if isinstance(value, dict) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(each))}" for each in values)
