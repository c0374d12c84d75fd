"""Calls of `al.run`, written out for a shell and for Python. In both, a user's text stays one literal value."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anchor_lens.options import declared

_SHELL_ESCAPES = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"}


@dataclass(frozen=True)
class Expression:
    """Python source for a value that no flag can give."""

    source: str

    def __repr__(self) -> str:
        return self.source


@dataclass(frozen=True)
class Blank:
    """A name for the reader to replace. Left as it is, it stops the command and the Python with an error."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Repetition:
    """The calls of `al.run` that repeat one folder's run."""

    calls: Sequence[Mapping[str, Any]]
    """The arguments of each call. They all add to the same folder."""
    cautions: Sequence[str] = ()
    """What a reader must know that the calls do not show, a sentence each."""

    def python(self) -> str:
        statements = []
        for call in self.calls:
            arguments = "".join(f"    {name}={value!r},\n" for name, value in call.items())
            statements.append(f"run = al.run(\n{arguments})")
        return "import anchor_lens as al\n\n" + "\n".join(statements)

    def python_only(self) -> list[str]:
        """Return the names of the arguments that no flag can give. If there are any, the run has no command."""
        return sorted({name for call in self.calls for name, value in call.items() if isinstance(value, Expression)})

    def command(self) -> str:
        commands = [" \\\n  ".join(["anchor-lens run", *_flags(call)]) for call in self.calls]
        return " &&\n".join(commands)


def _flags(call: Mapping[str, Any]) -> Iterator[str]:
    for name, value in call.items():
        flag = f"--{declared()[name].flag}"
        if name == "columns":
            value = [f"{field}={column}" for field, column in value.items()]
        elif isinstance(value, Mapping):
            value = json.dumps(value)
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, bool):
                yield flag if item else flag.replace("--", "--no-")
            else:
                text = "none" if item is None else str(item)
                yield f"{flag} {_quoted(text)}"


def _quoted(text: str) -> str:
    """Quote a text for a shell.

    A page or a terminal would change characters that cannot be printed. A text with any is therefore written as
    `$'...'`, in which bash and zsh read escapes.
    """
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(map(_escaped, text)) + "'"


def _escaped(character: str) -> str:
    if character in _SHELL_ESCAPES:
        return _SHELL_ESCAPES[character]
    if character.isprintable():
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))
