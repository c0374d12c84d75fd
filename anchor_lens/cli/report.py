"""`anchor-lens report`."""

from pathlib import Path
from typing import Annotated

import typer

import anchor_lens as al
from anchor_lens.cli import flags


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders that run or retention wrote.")],
    out: Annotated[Path | None, flags.work_flag("Where to write.", "DIR", "DIR, or runs/report for several")] = None,
) -> None:
    """Draw the figures and the report again, combining several runs. No model is needed."""
    flags.say(f"Report: {al.write_report(folders, out)}")
