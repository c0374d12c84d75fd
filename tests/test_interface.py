"""A program written against a release keeps working: every name, argument, default and flag that it had is still here.

`python tests/test_interface.py` adds what is new to the record, and removes nothing.
"""

import inspect
from enum import Enum
from pathlib import Path

import typer

import anchor_lens as al
from anchor_lens import cli
from anchor_lens.hooks.hook import HookFactory

RECORD = Path(__file__).parent / "stored" / "interface.txt"
PACKAGES = {"al": al} | {f"al.{name}": getattr(al, name) for name in ("analyses", "figures", "hooks", "retention")}
MADE_BY_USERS = {
    "Answers",
    "Extractors",
    "Lens",
    "ModelJudge",
    "Prompt",
    "QAExtractor",
    "Question",
    "RetentionCallback",
}


def arguments(name, function, skip=0):
    """A line for each argument, with its place if it may be given by position, and its default if that is plain."""
    yield name
    for place, parameter in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if not parameter.name.startswith("_"):
            position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
            plain = isinstance(parameter.default, str | int | float | None) or parameter.default == ()
            yield f"{name}({position}{parameter.name}{f'={parameter.default!r}' if plain else ''})"


def members(name, kind):
    exported = [getattr(al, other) for other in al.__all__ if other != kind.__name__]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("anchor_lens.") and base not in exported]
    yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if base in exported)
    if issubclass(kind, Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
        return
    yield from arguments(name, kind.__init__, skip=1) if kind.__name__ in MADE_BY_USERS else [name]
    fields = [field for base in ours for field in vars(base).get("__annotations__", ())]
    for member in {*fields, *(member for base in ours for member in vars(base))}:
        if not member.startswith(("_", "on_")):
            value = getattr(kind, member, None) if member not in fields else None
            skip = int(inspect.isfunction(value))
            yield from arguments(f"{name}.{member}", value, skip) if callable(value) else [f"{name}.{member}"]


def interface():
    for prefix, package in PACKAGES.items():
        for name in package.__all__:
            value, name = getattr(package, name), f"{prefix}.{name}"
            if inspect.isclass(value):
                yield from members(name, value)
            elif callable(value):
                yield from arguments(name, value, skip=2 * isinstance(value, HookFactory))
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield from (f"anchor-lens {name} {flag}" for parameter in command.params for flag in parameter.opts)


def test_nothing_that_was_promised_is_gone():
    assert set(RECORD.read_text().splitlines()) - set(interface()) == set()


def test_nothing_is_promised_by_accident():
    assert set(interface()) - set(RECORD.read_text().splitlines()) == set()


def test_the_manual_names_every_export():
    manual = (Path(__file__).parents[1] / "docs/api.md").read_text()
    names = (name for package in PACKAGES.values() for name in package.__all__)
    assert [name for name in names if f"`{name}" not in manual and f".{name}`" not in manual] == []


if __name__ == "__main__":
    earlier = RECORD.read_text().splitlines() if RECORD.exists() else []
    RECORD.write_text("".join(f"{line}\n" for line in sorted({*earlier, *interface()})))
