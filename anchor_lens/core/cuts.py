"""The cuts that an analysis makes, each with its matched control."""

from dataclasses import dataclass

from anchor_lens.data.spans import Span
from anchor_lens.results.charts import control_name
from anchor_lens.results.settings import MeasureSettings

KNOCKOUT = "knockout"
"""The cut that splits answers into Q-Anchored and A-Anchored, and of which the four claims are tested."""
_TAKEN_NAMES = ("clean", "prompt", "rebatched", "refusal", "random", "difference")
"""Those of a shard's other arrays, and of the knockout's other series."""


@dataclass(frozen=True)
class Cut:
    """Attention to a span is cut in every layer. The control cuts as many other tokens, in the same way."""

    name: str
    """What the tables, the figures and `result.activations` call the cut."""
    keys: Span | str
    """The span that later tokens can no longer attend to."""
    mode: str
    """`zero`, `mask` or `hide`, as for `al.hooks.knockout`."""
    draws: int
    """How many times the control's tokens are drawn. `random_control.py` draws them."""

    def __post_init__(self) -> None:
        if self.name in _TAKEN_NAMES:
            raise ValueError(f"A cut cannot be called {self.name!r}, or its results would replace others.")

    @property
    def control(self) -> str:
        """What the tables and the figures call the control."""
        return "random" if self.name == KNOCKOUT else control_name(self.name)

    @property
    def draw_names(self) -> list[str]:
        """For each draw of the control, the name of its span and of its activations."""
        prefix = "random" if self.name == KNOCKOUT else f"random_{self.name}"
        return [f"{prefix}_{draw}" for draw in range(self.draws)]


def knockout_of(settings: MeasureSettings) -> Cut:
    return Cut(KNOCKOUT, settings.keys, settings.mode, settings.draws)


def cuts_of(settings: MeasureSettings) -> list[Cut]:
    """List the cuts of a pathway analysis.

    A cut that is added here is measured and stored with its control, in `pathways` and in runs. Both get rows in
    `effects` and lines in the figures of ΔP and the flip rate. The cut gets a row in `conditions`, with its span and
    mode, and so a line in the summary. Answers that lack its span are counted. The pathways, the four claims and the
    report's table of examples stay those of the knockout.

    A new cut changes what a run stores, so raise the version of `activations` in `rules.py`. Existing runs then still
    open, but take no new work. For one study alone, change no code: pass `al.hooks.knockout(...)` in `hooks`.
    """
    return [knockout_of(settings)]
