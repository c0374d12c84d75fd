"""The `anchor-lens` command. It imports the library only once there is work, so `--help` is quick."""

import errno
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from anchor_lens.display import printable
from anchor_lens.errors import AnchorLensError, AnchorLensWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _in_panel(panel: str) -> Any:
    def option(text: str, metavar: str | None = None, default: str | None = None, **more: Any) -> Any:
        return typer.Option(help=text, metavar=metavar, show_default=default or False, rich_help_panel=panel, **more)

    return option


_model, _data, _answers, _analysis, _work = map(_in_panel, ("Model", "Questions", "Answers", "Analysis", "Work"))

Revision = Annotated[str | None, _model("A hub branch, tag or commit.")]
Dtype = Annotated[str | None, _model("float32, bfloat16 or float16.", default="float32 if it fits")]
Device = Annotated[str | None, _model("A torch device.", default="a GPU if there is one")]
DeviceMap = Annotated[str | None, _model("Split the model over devices: auto, or a JSON map.")]
OffloadFolder = Annotated[Path | None, _model("Where weights mapped to disk are kept.")]
TrustRemoteCode = Annotated[bool, _model("Run code that comes with the model.")]
Limit = Annotated[
    int | None, _data("A seeded sample of this many questions per dataset.", "N", "all; 600 without --data")
]
MostPopular = Annotated[float | None, _data("Keep this share of questions, with the best-known subjects.", "SHARE")]
Column = Annotated[list[str] | None, _data("Where a field is in an unusual file. Repeatable.", "FIELD=NAME")]
Split = Annotated[str | None, _data("A hub dataset's split.")]
DataConfig = Annotated[str | None, _data("A hub dataset's configuration.")]
DataRevision = Annotated[str | None, _data("A hub dataset's revision.")]
PromptName = Annotated[
    str | None,
    _answers("few-shot, chat, thinking, context, a template with {question}, or its file.", default="few-shot"),
]
Chat = Annotated[bool, _answers("Send the prompt through the model's chat template.")]
MaxNewTokens = Annotated[int | None, _answers("Longer answers are graded truncated.", "N", "by prompt")]
QuestionExtractor = Annotated[str | None, _answers("rule or FILE.py:function.", default="rule")]
AnswerExtractor = Annotated[str | None, _answers("rule, qa, qa:MODEL or FILE.py:function.", default="rule")]
_MODEL_HELP, _DATA_HELP = (
    "A hub name or a folder.",
    "geography, popqa, triviaqa, hotpotqa, nq, a hub id or a file.",
)


@app.callback()
def commands() -> None:
    """Study how a language model knows whether its own answer is true."""


@app.command()
def run(
    model: Annotated[list[str] | None, _model(f"{_MODEL_HELP} Repeatable.", default="SmolLM2-360M-Instruct")] = None,
    revision: Revision = None,
    dtype: Dtype = None,
    device: Device = None,
    device_map: DeviceMap = None,
    offload_folder: OffloadFolder = None,
    trust_remote_code: TrustRemoteCode = False,
    data: Annotated[list[str] | None, _data(f"{_DATA_HELP} Repeatable.", default="geography")] = None,
    limit: Limit = None,
    most_popular: MostPopular = None,
    column: Column = None,
    split: Split = None,
    data_config: DataConfig = None,
    data_revision: DataRevision = None,
    prompt: PromptName = None,
    chat: Chat = False,
    max_new_tokens: MaxNewTokens = None,
    question_extractor: QuestionExtractor = None,
    answer_extractor: AnswerExtractor = None,
    grader: Annotated[
        str | None, _answers("lexical, exact, substring, judge:MODEL or FILE.py:function.", default="lexical")
    ] = None,
    refusal_prompt: Annotated[
        str | None, _answers('The template or file that permits "I don\'t know", or none.', default="refusal")
    ] = None,
    site: Annotated[str | None, _analysis("Where the probes read.", default="mlp_out")] = None,
    at: Annotated[str | None, _analysis("The span whose last token they read.", "SPAN", "exact_answer")] = None,
    keys: Annotated[str | None, _analysis("The span that is knocked out.", "SPAN", "exact_question")] = None,
    mode: Annotated[str | None, _analysis("zero cuts after the softmax, mask before it.", default="zero")] = None,
    layers: Annotated[str | None, _analysis("The layers to probe, like 0-7,12.", default="all")] = None,
    draws: Annotated[int | None, _analysis("Random knockouts per question.", "N", "1")] = None,
    folds: Annotated[int | None, _analysis("Folds for cross-fitting.", "N", "5")] = None,
    probe_c: Annotated[float | None, _analysis("The inverse strength of the probes' penalty.", "C", "0.01")] = None,
    shuffles: Annotated[int | None, _analysis("Refits to shuffled labels.", "N", "39")] = None,
    seed: Annotated[int | None, _analysis("Seeds the sample, controls, folds and intervals.", "N", "0")] = None,
    experiments: Annotated[
        str | None,
        _analysis(
            "all, or some of token_patching, answer_only, logit_lens, saliency, activation_patching, "
            "window_knockout and head_knockout, with commas. The pathway analysis always runs."
        ),
    ] = None,
    sweep_limit: Annotated[int | None, _analysis("Questions for the last four of those.", "N", "150", min=1)] = None,
    hook: Annotated[list[str] | None, _analysis("Also measure a file's hooks. Repeatable.", "FILE[:NAME]")] = None,
    out: Annotated[Path | None, _work("The run's folder.", "DIR", "under runs/")] = None,
    ray: Annotated[str | None, _work("Run on Ray: local, or a cluster's address.", "ADDRESS")] = None,
    gpus_per_worker: Annotated[float | None, _work("For Ray workers.", "N", "1 if there are any", min=0)] = None,
) -> None:
    """Answer questions, probe, knock out, test the three claims and draw the figures.

    Repeat a command to resume it, or to add a model, dataset or experiment to its folder.
    """
    flags = dict(locals())
    from anchor_lens.runs.execute import execute
    from anchor_lens.runs.options import build_job

    job = build_job(flags)
    finished = execute(job, out or job.default_folder(), ray, gpus_per_worker)
    typer.echo(finished.summary())
    typer.echo(printable(f"\nTables: {finished.folder / 'tables'}"))
    if not finished.curves.empty:
        typer.echo(printable(f"Figures: {finished.folder / 'figures'}"))
    for row in finished.overview.to_dict("records"):
        asked = row["model"] in [m.name for m in job.models] and row["dataset"] in [d.name for d in job.datasets]
        if asked and isinstance(row.get("failure"), str):
            raise AnchorLensError(f"{row['model']} on {row['dataset']}: {row['failure']}")


@app.command()
def check(
    model: Annotated[str | None, _model(_MODEL_HELP, default="SmolLM2-360M-Instruct")] = None,
    revision: Revision = None,
    dtype: Dtype = None,
    device: Device = None,
    device_map: DeviceMap = None,
    offload_folder: OffloadFolder = None,
    trust_remote_code: TrustRemoteCode = False,
    data: Annotated[str | None, _data(_DATA_HELP, default="geography")] = None,
    limit: Limit = None,
    most_popular: MostPopular = None,
    column: Column = None,
    split: Split = None,
    data_config: DataConfig = None,
    data_revision: DataRevision = None,
    prompt: PromptName = None,
    chat: Chat = False,
    max_new_tokens: MaxNewTokens = None,
    question_extractor: QuestionExtractor = None,
    answer_extractor: AnswerExtractor = None,
) -> None:
    """Run the model's self-check, show one prompt with its spans, and estimate a run's cost."""
    flags = dict(locals(), model=model and [model], data=data and [data])
    from anchor_lens.runs.options import build_job

    job = build_job(flags)
    from anchor_lens.runs.checking import check as report

    for line in report(job):
        typer.echo(printable(line))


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
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        message = "The disk is full; free some space and repeat the command to go on." if full else error
        typer.echo(printable(f"Error: {message}"), err=True)
        sys.exit(1)
