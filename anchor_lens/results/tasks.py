"""An experiment or a hook as a run schedules it. The built-in ones and a user's are all of this one kind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results, read_results

if TYPE_CHECKING:
    from anchor_lens.hooks.hook import Hook
    from anchor_lens.probes.probe import ProbeSettings


@dataclass(frozen=True)
class ExperimentTask:
    name: str
    work: Callable[..., Results]
    """A function of a lens, a pathway analysis and the `arguments`."""
    arguments: Mapping[str, object] = field(default_factory=dict)
    code: str | None = None
    """A digest of a user's code. A built-in experiment has the version of its rule instead."""
    is_reusable: bool = True
    """False for code that may compute something else next time, though its digest is the same."""
    hook: "Hook | None" = None
    extends: str | None = None
    """The experiment to whose tables this one only adds rows, and without which they mean nothing."""
    check: Callable[[MeasureSettings, "ProbeSettings"], None] | None = None
    """Raises, before any model loads, if the run's settings rule the experiment out."""
    needs_passages: bool = False
    transfer: Callable[..., Results] | None = None
    """Applies what the experiment fitted on a model's other datasets to one dataset.

    It takes a lens, that dataset's pathway analysis and results, and a list of such pairs for the others.
    """
    read: Callable[[Path], Results] = read_results
    """Opens the experiment's stored results, for `transfer`."""
