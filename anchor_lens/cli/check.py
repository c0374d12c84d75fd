"""`anchor-lens check`."""

from typing import Annotated, Any

import typer

import anchor_lens as al
from anchor_lens.cli import flags
from anchor_lens.options import GROUPS

_WEIGHTS = typer.Option(
    "--weights/--no-weights",
    help="With --no-weights, size the job from the model's configuration alone.",
    rich_help_panel="Model",
)


@flags.derived(*GROUPS, single=("models", "data"))
def check(weights: Annotated[bool, _WEIGHTS] = True, **options: Any) -> None:
    """Run the model's self-check, show one prompt with its spans, and estimate a run's cost.

    It takes the flags of run, and writes nothing.
    """
    flags.say(al.check(weights=weights, **flags.arguments(options, models="model")))
