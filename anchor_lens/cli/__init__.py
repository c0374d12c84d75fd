"""The `anchor-lens` command. Each of its commands parses, calls the library and prints.

The library is imported only once there is work, so `--help` is quick.
"""

import errno
import os
import sys
import warnings

import typer

from anchor_lens.cli import check, report, retention, run, score
from anchor_lens.cli.wording import for_terminal
from anchor_lens.errors import AnchorLensError, AnchorLensWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.info.help = "Study how a language model knows whether its own answer is true."
for command in (run.run, check.check, retention.retention, score.score, report.report):
    app.command()(command)


def _show_warning(message: Warning | str, category: type[Warning], *place: object, **more: object) -> None:
    """Print a warning as one line, without the file and line that Python would add."""
    label = "Warning" if issubclass(category, AnchorLensWarning) else category.__name__
    typer.echo(for_terminal(f"{label}: {message}"), err=True)


def main() -> None:
    """Run the command, turning whatever the user can mend into one sentence and a non-zero exit."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.showwarning = _show_warning
    try:
        app()
    except (AnchorLensError, OSError) as error:
        typer.echo(for_terminal(f"Error: {_message_of(error)}"), err=True)
        sys.exit(1)


def _message_of(error: AnchorLensError | OSError) -> str:
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return "The disk is full; free some space and repeat the command to go on."
        if error.strerror:
            return f"{error.filename or 'A file'} cannot be used: {error.strerror}."
    return str(error)
