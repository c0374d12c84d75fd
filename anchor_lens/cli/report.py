"""`anchor-lens report`."""

import re
from pathlib import Path
from typing import Annotated

import typer

import anchor_lens as al
from anchor_lens.cli import flags


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders that run or retention wrote.")],
    out: Annotated[Path | None, flags.work_flag("Where to write.", "DIR", "DIR, or runs/report for several")] = None,
    width: Annotated[
        str | None, flags.work_flag("The figures' width for a paper: single, double or inches.", default="for a screen")
    ] = None,
) -> None:
    """Draw the figures and the report again, combining several runs. No model is needed."""
    name_or_inches = float(width) if width and re.fullmatch(r"\d+(\.\d+)?", width) else width
    path = al.write_report(folders, out, width=name_or_inches)
    flags.say(f"Report: {path}")
