"""At which layers a model reads the answer from its passage: cuts of a window of layers at a time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.core.cohort import curve
from anchor_lens.data.spans import span
from anchor_lens.hooks.attention import knockout
from anchor_lens.hooks.hook import Hook
from anchor_lens.model.lens import Lens
from anchor_lens.passages.margins import Rivals, control_changes, margins_under
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.charts import Chart, Series, chart_rows
from anchor_lens.results.frames import concatenate
from anchor_lens.results.passages import TURNED_BACK
from anchor_lens.stats.bootstrap import Bootstrap

_MARGIN = "conflict_margin"


def windows_of(n_layers: int, width: int) -> list[range]:
    """Return windows that overlap by half, and that together cover every layer."""
    last_start = n_layers - width
    starts = sorted({*range(0, last_start, max(1, width // 2)), last_start})
    return [range(start, start + width) for start in starts]


def _cut_in(lens: Lens, layers: range, keys: str) -> list[Hook]:
    """Only the tokens after the passage are cut off from it, so the passage itself reads as it did."""
    queries = None if lens.runner.is_hybrid else span("context").after()
    return [knockout(keys, queries, mode="mask", layers=layers)]


def cut_by_depth(
    lens: Lens, rivals: Sequence[Rivals], width: int, seed: int
) -> tuple[dict[str, pd.DataFrame], list[str | None]]:
    """Cut the passage in each window. Return the tables, and for each row any reason why it is not in them."""
    windows = windows_of(lens.n_layers, width)
    cuts = [partial(_cut_in, lens, window) for window in windows]
    clean, changes = margins_under(lens, rivals, [cut("context") for cut in cuts])
    controls = control_changes(lens, rivals, cuts, seed)

    left_out = list(map(_why_left_out, clean[:, 0], controls[:, 0]))
    counted = np.array([[reason is None] for reason in left_out])

    bootstrap = Bootstrap(related_groups([each.copied.question for each in rivals]), seed)
    centres = [window.start + width // 2 for window in windows]
    places = {"patched_layer": centres, "first_layer": [w[0] for w in windows], "last_layer": [w[-1] for w in windows]}

    def curves_of(series: str, of_series: Float[ndarray, "row window"]) -> list[pd.DataFrame]:
        turned = bootstrap.rate(100.0 * (clean + of_series < 0), counted)
        return [
            curve(TURNED_BACK, series, centres, turned, "all", **places),
            curve(_MARGIN, series, centres, bootstrap.mean(of_series, counted), "all", **places),
        ]

    curves = concatenate([*curves_of("passage", changes), *curves_of("control", controls)])
    return {"curves": curves, "charts": chart_rows(_charts(width))}, left_out


def _why_left_out(margin: float, control: float) -> str | None:
    # A greedy answer of several tokens can be less likely as a whole than the remembered one, as can a supplied one.
    if margin <= 0:
        return "the remembered answer is the likelier even without a cut"
    return "no room in the context for the control's tokens" if np.isnan(control) else None


def _charts(width: int) -> dict[str, Chart]:
    chart = partial(
        Chart,
        series={
            "passage": Series("Passage cut"),
            "control": Series("Control: as many unrelated tokens cut", "dashed", control=True),
        },
        x="patched_layer",
        x_label="Layer cut" if width == 1 else f"Centre of the {width} layers cut",
        reference=0.0,
        by_dataset=True,
        probe_role="",
    )
    return {
        TURNED_BACK: chart(
            "Answers turned back to memory (%)",
            "Among answers that followed the passage against the model's memory: how often the remembered answer "
            "becomes the likelier when the passage is cut in only these layers.",
        ),
        _MARGIN: chart(
            "Change in the passage's margin (nats)",
            "What the same cuts take from log P(passage's answer) − log P(remembered answer).",
        ),
    }
