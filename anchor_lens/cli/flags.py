"""The flags that are derived from a run's options, and the way from flags back to the library's arguments."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from anchor_lens.cli.wording import for_terminal
from anchor_lens.options import GROUPS, Function, Option, declared


def _in_panel(panel: str) -> Any:
    """Return a function that declares a flag in this panel of `--help`. Its `default` is only shown, not applied."""

    def flag(text: str, metavar: str | None = None, default: str | None = None, **more: Any) -> Any:
        return typer.Option(help=text, metavar=metavar, show_default=default or False, rich_help_panel=panel, **more)

    return flag


model_flag = _in_panel("Model")
data_flag = _in_panel("Questions")
analysis_flag = _in_panel("Analysis")
work_flag = _in_panel("Work")


def derived(*names: str, single: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Give a command that takes `**options` a flag for each of these options or groups of options.

    The options in `single` take one value here, though a run takes several. An option that the command declares itself
    keeps that declaration.
    """

    def add_flags(command: Function) -> Function:
        signature = inspect.signature(command)
        parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        for panel, options in GROUPS.items():
            for option in options:
                is_wanted = panel in names or option.name in names
                if is_wanted and option.name not in signature.parameters:
                    kind = str if option.name in single else option.kind
                    parameters.append(_parameter(option, panel, kind))
        # Typer reads a command's flags from its signature.
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        return command

    return add_flags


def _parameter(option: Option, panel: str, kind: Any) -> inspect.Parameter:
    """Return an option as Typer takes it. Its default is None, so that the library's own default applies."""
    spelling = f"--{option.flag}"
    if kind is bool:
        spelling += f"/--no-{option.flag}"
    help_text = option.help.replace("`", "")
    if get_origin(kind) is list:
        help_text += " Repeatable."
    hides_default = option.default is False or option.default in (None, ())
    flag = typer.Option(
        spelling,
        help=help_text,
        metavar=option.metavar,
        show_default=False if hides_default else str(option.default),
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, flag]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def arguments(given: Mapping[str, Any], **renamed: str) -> dict[str, Any]:
    """Turn the flags that were given into the library's keyword arguments.

    `given` has the flags by name. If it is a command's `locals()`, the derived flags are inside its entry `options`.
    `renamed` gives the library's name for each flag that is called otherwise.
    """
    flags = {name: value for name, value in given.items() if name != "options"}
    flags |= given.get("options", {})
    keywords = {}
    for name, value in flags.items():
        if value in (None, [], ()):
            continue
        from_flag = declared()[name].from_flag if name in declared() else None
        if from_flag:
            value = from_flag(value)
        elif isinstance(value, Path):
            value = Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib raises for an unknown user)
        keywords[renamed.get(name, name)] = value
    return keywords


def say(text: str) -> None:
    typer.echo(for_terminal(text))
