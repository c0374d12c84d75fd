"""A program written against a release keeps working: every name, argument, default and flag that it had is still here.

`python tests/test_interface.py` adds what is new to the record, and removes nothing.
"""

import inspect
import pydoc
from enum import Enum
from pathlib import Path

import typer

import anchor_lens as al
from anchor_lens import cli

RECORD = Path(__file__).parent / "stored" / "interface.txt"
PACKAGES = {"al": al} | {f"al.{name}": getattr(al, name) for name in ("analyses", "figures", "hooks", "retention")}
MADE_BY_USERS = {
    "Answers",
    "Chart",
    "Extractors",
    "Findings",
    "Lens",
    "ModelJudge",
    "Prompt",
    "QAExtractor",
    "Question",
    "RetentionCallback",
    "Series",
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
                yield from arguments(name, value)
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield from (f"anchor-lens {name} {flag}" for parameter in command.params for flag in parameter.opts)


def test_nothing_that_was_promised_is_gone():
    assert set(RECORD.read_text().splitlines()) - set(interface()) == set()


def test_nothing_is_promised_by_accident():
    assert set(interface()) - set(RECORD.read_text().splitlines()) == set()


def documented():
    for prefix, package in PACKAGES.items():
        for name in package.__all__:
            if callable(value := getattr(package, name)):
                made = not inspect.isclass(value) or name in MADE_BY_USERS
                yield f"{prefix}.{name}", value, made
            for member, own in inspect.getmembers(value) if inspect.isclass(value) else ():
                ours = getattr(getattr(own, "fget", own), "__module__", None) or ""
                is_field = member in getattr(value, "__dataclass_fields__", ())
                if (
                    ours.startswith("anchor_lens")
                    and not is_field
                    and not member.startswith(("_", "on_"))
                    and not isinstance(own, Enum)
                ):
                    yield f"{prefix}.{name}.{member}", own, callable(own)


def test_every_public_name_explains_its_arguments_and_result():
    faults = []
    for name, value, is_called in documented():
        text = inspect.getdoc(value) or ""
        signature = inspect.signature(value) if is_called else inspect.Signature(return_annotation=None)
        wanted = [f"{own}:" for own in signature.parameters if own != "self" and not own.startswith("_")]
        wanted += ["Returns"] * (not inspect.isclass(value) and signature.return_annotation is not None)
        generated = inspect.isclass(value) and text.startswith(f"{value.__name__}(")
        if missing := [word for word in wanted if word not in text] or (generated or not text) * ["a docstring"]:
            faults.append(f"{name} lacks {missing}")
    assert faults == []


def test_help_shows_a_hooks_real_signature():
    shown = pydoc.plain(pydoc.render_doc(al.hooks.knockout))
    assert "knockout(keys" in shown and "layers=None" in shown and "ctx" not in shown


if __name__ == "__main__":
    earlier = RECORD.read_text().splitlines() if RECORD.exists() else []
    RECORD.write_text("".join(f"{line}\n" for line in sorted({*earlier, *interface()})))
