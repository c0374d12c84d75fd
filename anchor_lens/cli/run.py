"""`anchor-lens run`."""

from typing import Any

import anchor_lens as al
from anchor_lens.cli import flags
from anchor_lens.errors import AnchorLensError
from anchor_lens.options import GROUPS


@flags.derived(*GROUPS)
def run(**options: Any) -> None:
    """Answer questions, probe, knock out, test the four claims and draw the figures.

    Repeat a command to resume it, to add a model, dataset or experiment to its folder, or to raise its limit.
    """
    try:
        _show(al.run(**flags.arguments(options)))
    except AnchorLensError as error:
        stored = getattr(error, "run", None)
        if stored:  # the answers are there, though they allow no probe
            _show(stored)
        raise


def _show(finished: "al.Run") -> None:
    flags.say(
        f"{finished.summary()}\n\nReport: {finished.folder / 'report.html'}\nTables: {finished.folder / 'tables'}"
    )
    if len(finished.curves) or len(finished.refusals):
        flags.say(f"Figures: {finished.folder / 'figures'}")
