"""What mkdocs adds to docs/: a reference made from the docstrings and flags, and the files that pages link to."""

import inspect
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from textwrap import dedent, indent
from typing import Any

import griffe
import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from anchor_lens import cli

ROOT = Path(__file__).parents[1]
PACKAGES = ["anchor_lens", *(f"anchor_lens.{name}" for name in ("hooks", "analyses", "retention", "figures"))]


def exports(package: str) -> dict[str, Callable[..., Any]]:
    module = import_module(package)
    return {name: value for name in sorted(module.__all__, key=str.lower) if callable(value := getattr(module, name))}


def commands() -> Iterator[str]:
    yield "# Commands"
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield f"\n## anchor-lens {name}\n\n{command.help}\n"
        for flag in command.params:
            default = f" Default: {flag.show_default}." if isinstance(flag.show_default, str) else ""
            yield f"- `{', '.join(flag.opts)}`: {flag.help or ''}{default}"


def links_outside(page: File) -> re.Pattern[str]:
    """The pattern of a page's links that leave docs/, with their words and their path from the repository's root."""
    depth = len(Path(page.src_uri).parts)
    return re.compile(rf"\[([^]]*)\]\((?:\.\./){{{depth}}}([^)]+)\)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = files.documentation_pages()
    for linked in {link[2] for page in pages for link in links_outside(page).finditer(page.content_string)}:
        if (ROOT / linked).is_file():
            files.append(File.generated(config, linked, abs_src_path=str(ROOT / linked)))
    for package in PACKAGES:
        entries = "".join(f"\n::: {package}.{name}\n" for name in exports(package))
        files.append(File.generated(config, f"reference/{package}.md", content=f"# {package}\n{entries}"))
    files.append(File.generated(config, "reference/commands.md", content="\n".join(commands())))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """A linked file is copied into the site. A linked folder is only named, since a site cannot list one."""
    return links_outside(page.file).sub(
        lambda link: link[1] if (ROOT / link[2]).is_dir() else link[0].replace("(../", "(", 1), markdown
    )


class AsHelpShowsIt(griffe.Extension):
    """Hooks, experiments and figures get their signatures when imported, so the source alone would mislead."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for package in PACKAGES:
            module = pkg.modules_collection[package]
            for name, value in exports(package).items():
                if not inspect.isclass(value):
                    module.set_member(name, _described(name, value))

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _with_fenced_example(obj.docstring.value)


def _described(name: str, function: Callable[..., Any]) -> griffe.Function:
    parameters = [
        griffe.Parameter(
            own.name,
            kind=griffe.ParameterKind[own.kind.name.lower()],
            default=None if own.default is own.empty else repr(own.default),
        )
        for own in inspect.signature(function).parameters.values()
    ]
    described = griffe.Function(name, parameters=griffe.Parameters(*parameters))
    described.docstring = griffe.Docstring(_with_fenced_example(inspect.getdoc(function) or ""), parent=described)
    return described


def _with_fenced_example(docstring: str) -> str:
    before, heading, code = docstring.partition("\nExample:\n")
    return before + heading + indent(f"```python\n{dedent(code)}\n```", "    ") if code else docstring
