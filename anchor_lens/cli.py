"""The `anchor-lens` command. It imports the library only once there is work, so `--help` is quick."""

import errno
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from anchor_lens import flags
from anchor_lens.display import printable
from anchor_lens.errors import AnchorLensError, AnchorLensWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def commands() -> None:
    """Study how a language model knows whether its own answer is true."""


@app.command()
def run(
    model: Annotated[
        list[str] | None, flags.model_flag(f"{flags.MODEL_HELP} Repeatable.", default="SmolLM2-360M-Instruct")
    ] = None,
    revision: flags.Revision = None,
    dtype: flags.Dtype = None,
    device: flags.Device = None,
    device_map: flags.DeviceMap = None,
    offload_folder: flags.OffloadFolder = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    data: Annotated[list[str] | None, flags.data_flag(f"{flags.DATA_HELP} Repeatable.", default="geography")] = None,
    limit: flags.Limit = None,
    most_popular: flags.MostPopular = None,
    column: flags.Column = None,
    split: flags.Split = None,
    data_config: flags.DataConfig = None,
    data_revision: flags.DataRevision = None,
    prompt: flags.PromptName = None,
    chat: flags.Chat = False,
    max_new_tokens: flags.MaxNewTokens = None,
    question_extractor: flags.QuestionExtractor = None,
    answer_extractor: flags.AnswerExtractor = None,
    grader: flags.Grader = None,
    refusal_prompt: flags.RefusalPrompt = None,
    site: Annotated[str | None, flags.analysis_flag("Where the probes read.", default="mlp_out")] = None,
    at: Annotated[
        str | None, flags.analysis_flag("The span whose last token they read.", "SPAN", "exact_answer")
    ] = None,
    keys: Annotated[str | None, flags.analysis_flag("The span that is knocked out.", "SPAN", "exact_question")] = None,
    mode: Annotated[
        str | None, flags.analysis_flag("zero cuts after the softmax, mask before it.", default="zero")
    ] = None,
    layers: Annotated[str | None, flags.analysis_flag("The layers to probe, like 0-7,12.", default="all")] = None,
    draws: Annotated[int | None, flags.analysis_flag("Random knockouts per question.", "N", "1")] = None,
    folds: Annotated[int | None, flags.analysis_flag("Folds for cross-fitting.", "N", "5")] = None,
    probe_c: Annotated[
        float | None, flags.analysis_flag("The inverse strength of the probes' penalty.", "C", "0.01")
    ] = None,
    shuffles: Annotated[int | None, flags.analysis_flag("Refits to shuffled labels.", "N", "39")] = None,
    seed: Annotated[
        int | None, flags.analysis_flag("Seeds the sample, controls, folds and intervals.", "N", "0")
    ] = None,
    experiments: Annotated[
        str | None,
        flags.analysis_flag(
            "all, or some of token_patching, answer_only, logit_lens, saliency, activation_patching, "
            "window_knockout, head_knockout and detection, with commas. The pathway analysis always runs."
        ),
    ] = None,
    sweep_limit: Annotated[
        int | None, flags.analysis_flag("Questions for saliency and the three sweeps.", "N", "150", min=1)
    ] = None,
    costly_detectors: Annotated[
        str | None, flags.analysis_flag("Add to detection: all, or some of reweighting, p_true and agreement.")
    ] = None,
    hook: Annotated[
        list[str] | None, flags.analysis_flag("Also measure a file's hooks. Repeatable.", "FILE[:NAME]")
    ] = None,
    out: Annotated[Path | None, flags.work_flag("The run's folder.", "DIR", "under runs/")] = None,
    ray: Annotated[str | None, flags.work_flag("Run on Ray: local, or a cluster's address.", "ADDRESS")] = None,
    gpus_per_worker: Annotated[
        float | None, flags.work_flag("For Ray workers.", "N", "1 if there are any", min=0)
    ] = None,
) -> None:
    """Answer questions, probe, knock out, test the three claims and draw the figures.

    Repeat a command to resume it, or to add a model, dataset or experiment to its folder.
    """
    given = dict(locals())
    from anchor_lens.runs.execute import execute
    from anchor_lens.runs.options import build_job

    job = build_job(given)
    finished = execute(job, out or job.default_folder(), ray, gpus_per_worker)
    typer.echo(finished.summary())
    typer.echo(printable(f"\nReport: {finished.folder / 'report.html'}\nTables: {finished.folder / 'tables'}"))
    if not finished.curves.empty:
        typer.echo(printable(f"Figures: {finished.folder / 'figures'}"))
    for row in finished.overview.to_dict("records"):
        asked = row["model"] in [m.name for m in job.models] and row["dataset"] in [d.name for d in job.datasets]
        if asked and isinstance(row.get("failure"), str):
            raise AnchorLensError(f"{row['model']} on {row['dataset']}: {row['failure']}")


@app.command()
def check(
    model: Annotated[str | None, flags.model_flag(flags.MODEL_HELP, default="SmolLM2-360M-Instruct")] = None,
    revision: flags.Revision = None,
    dtype: flags.Dtype = None,
    device: flags.Device = None,
    device_map: flags.DeviceMap = None,
    offload_folder: flags.OffloadFolder = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    data: Annotated[str | None, flags.data_flag(flags.DATA_HELP, default="geography")] = None,
    limit: flags.Limit = None,
    most_popular: flags.MostPopular = None,
    column: flags.Column = None,
    split: flags.Split = None,
    data_config: flags.DataConfig = None,
    data_revision: flags.DataRevision = None,
    prompt: flags.PromptName = None,
    chat: flags.Chat = False,
    max_new_tokens: flags.MaxNewTokens = None,
    question_extractor: flags.QuestionExtractor = None,
    answer_extractor: flags.AnswerExtractor = None,
) -> None:
    """Run the model's self-check, show one prompt with its spans, and estimate a run's cost."""
    given = dict(locals(), model=model and [model], data=data and [data])
    from anchor_lens.runs.options import build_job

    job = build_job(given)
    from anchor_lens.runs.checking import check as report

    for line in report(job):
        typer.echo(printable(line))


@app.command()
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
    out: Annotated[Path | None, flags.work_flag("The results' folder.", "DIR", "runs/retention-METRIC")] = None,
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
    dtype: flags.Dtype = None,
    device: flags.Device = None,
    device_map: flags.DeviceMap = None,
    offload_folder: flags.OffloadFolder = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    data: Annotated[str | None, flags.data_flag(flags.DATA_HELP, default="geography")] = None,
    limit: flags.Limit = None,
    most_popular: flags.MostPopular = None,
    column: flags.Column = None,
    split: flags.Split = None,
    data_config: flags.DataConfig = None,
    data_revision: flags.DataRevision = None,
    prompt: flags.PromptName = None,
    chat: flags.Chat = False,
    max_new_tokens: flags.MaxNewTokens = None,
    grader: flags.Grader = None,
    refusal_prompt: flags.RefusalPrompt = None,
) -> None:
    """Plot retention against training steps, from logs or by measuring checkpoints.

    Repeat a command to resume measuring, or to take in new steps.
    """
    out = out or Path("runs") / f"retention-{metric}"
    given = dict(locals())
    from anchor_lens.retention.command import run_command

    typer.echo(run_command(given).summary())
    typer.echo(printable(f"\nFigure and table: {out / 'figures'}\nReport: {out / 'report.html'}"))


@app.command()
def score(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run with the experiment detection, or a detector.")],
    question: Annotated[list[str] | None, flags.data_flag("A question to answer. Repeatable.", "TEXT")] = None,
    subject: Annotated[list[str] | None, flags.data_flag("For each question, what it asks about.", "TEXT")] = None,
    data: Annotated[str | None, flags.data_flag("A file of questions. It needs no gold answers.", "FILE")] = None,
    limit: Annotated[int | None, flags.data_flag("A seeded sample of this many.", "N", "all")] = None,
    column: flags.Column = None,
    trained_on: Annotated[str | None, flags.analysis_flag("Which of a run's detectors.", "DATASET")] = None,
    error_rate: Annotated[float | None, flags.analysis_flag("Abstain so as to be wrong this rarely.", "SHARE")] = None,
    model: Annotated[str | None, flags.model_flag("Which of a run's models, or where its model is now.")] = None,
    device: flags.Device = None,
    device_map: flags.DeviceMap = None,
    offload_folder: flags.OffloadFolder = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    question_extractor: flags.QuestionExtractor = None,
    answer_extractor: flags.AnswerExtractor = None,
    out: Annotated[Path | None, flags.work_flag("Write a .csv, .jsonl or .parquet file.", "FILE")] = None,
) -> None:
    """Answer new questions, each with the probability that its answer is right, and its pathway."""
    given = dict(locals())
    from anchor_lens.runs.scoring import score as lines

    for line in lines(given):
        typer.echo(printable(line))


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders that run or retention wrote.")],
    out: Annotated[Path | None, flags.work_flag("Where to write.", "DIR", "DIR, or runs/report for several")] = None,
) -> None:
    """Draw the figures and the report again, combining several runs. No model is needed."""
    from anchor_lens.redrawing import redraw

    typer.echo(printable(f"Report: {redraw(folders, out)}"))


def _show_warning(message: Warning | str, category: type[Warning], *place: object, **more: object) -> None:
    label = "Warning" if issubclass(category, AnchorLensWarning) else category.__name__
    typer.echo(printable(f"{label}: {message}"), err=True)


def main() -> None:
    """Run the command, turning whatever the user can mend into one sentence and a non-zero exit."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.showwarning = _show_warning
    try:
        app()
    except (AnchorLensError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = "The disk is full; free some space and repeat the command to go on."
        elif isinstance(error, OSError) and error.strerror:
            message = f"{error.filename or 'A file'} cannot be used: {error.strerror}."
        typer.echo(printable(f"Error: {message}"), err=True)
        sys.exit(1)
