"""What reaches the user's screen: text made safe for a terminal or a notebook."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from html import escape
from itertools import groupby

ROWS_SHOWN = 8

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def consecutive(numbers: Iterable[int]) -> list[list[int]]:
    return [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]


def number_ranges(numbers: Iterable[int]) -> str:
    """`0-2, 5` for 0, 1, 2 and 5."""
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in consecutive(numbers))


def html_text(text: str, background: str | None = None) -> str:
    """Dollar signs are parted from each other, or a notebook would typeset what lies between them."""
    style = f' style="background:{background};color:#000;border-radius:3px"' if background else ""
    return f"<span{style}>{escape(text).replace('$', '<span>$</span>')}</span>"


def html_summary(text: str, tables: Mapping[str, Sized]) -> str:
    sizes = ", ".join(f"<code>.{name}</code> ({len(table):,})" for name, table in tables.items() if len(table))
    return f'<pre style="white-space:pre-wrap">{escape(text)}</pre><p>Tables and their rows: {sizes}</p>'


def html_table(caption: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The rows' cells are HTML already."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left;white-space:pre-wrap">{c}</{tag}>' for c in cells)
            + "</tr>"
        )

    body = "".join(line("td", row) for row in rows)
    return f"<p>{html_text(caption)}</p><table>{line('th', headings)}{body}</table>"


def name_of(function: object) -> str:
    """The name of a function or a class. Any other object goes by the name of its class."""
    return getattr(function, "__name__", type(function).__name__)
