"""`anchor-lens retention`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import anchor_lens as al
from anchor_lens.cli import flags


@flags.derived(
    *("Questions", "prompt", "chat", "max_new_tokens", "grader", "refusal_prompt", "probe", "balance"),
    *("dtype", "device", "device_map", "offload_folder", "trust_remote_code"),
)
def retention(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="A run each: a log, a trainer's output folder or a hub model. Checkpoint folders make one run.",
        ),
    ],
    metric: Annotated[str, typer.Option(help="replay, knowledge or groups.", show_default=False)],
    name: Annotated[list[str] | None, flags.work_flag("What each run is called. Repeatable.")] = None,
    out: Annotated[
        Path | None, flags.work_flag("The results' folder.", "DIR", "one under runs/ for these inputs")
    ] = None,
    reference: Annotated[int | None, flags.analysis_flag("Where knowledge starts.", "STEP", "the first")] = None,
    scalar: Annotated[list[str] | None, flags.analysis_flag("Also plot this logged number. Repeatable.")] = None,
    scalar_log: Annotated[list[Path] | None, flags.analysis_flag("For each run, the file that logs it.")] = None,
    group_size: Annotated[int | None, flags.analysis_flag("TRL's rollouts per prompt.", "N", "inferred")] = None,
    smoothing: Annotated[
        float | None, flags.analysis_flag("As a share of the steps.", "SHARE", "0.025", min=0, max=1)
    ] = None,
    layer: Annotated[int | None, flags.analysis_flag("The probe's layer, for knowledge.", "N", "the middle")] = None,
    samples: Annotated[int | None, flags.analysis_flag("Answers per question, for replay.", "N", "8")] = None,
    temperature: Annotated[float | None, flags.analysis_flag("For those and the retries.", "T", "1")] = None,
    seed: Annotated[int | None, flags.analysis_flag("Seeds the sample, folds and sampling.", "N", "0")] = None,
    base: Annotated[str | None, flags.model_flag("The model before training, measured as step 0.")] = None,
    revision: Annotated[list[str] | None, flags.model_flag("A hub model's step, like step512. Repeatable.")] = None,
    **options: Any,
) -> None:
    """Plot retention against training steps, from logs or by measuring checkpoints.

    Repeat a command to resume measuring, or to take in new steps.
    """
    # This comes before the import, while `locals()` holds only the flags.
    given = flags.arguments(locals(), name="names", scalar="scalars", scalar_log="scalar_logs", revision="revisions")
    from anchor_lens.retention.sources import default_folder

    given["out"] = given.get("out") or default_folder(**given)
    flags.say(al.retention.run(**given).summary())
    flags.say(f"\nFigure and table: {given['out'] / 'figures'}\nReport: {given['out'] / 'report.html'}")
