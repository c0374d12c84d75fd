"""The tables of one or more analyses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields

import pandas as pd

from anchor_lens.display import html_summary
from anchor_lens.results.summary import summarise

Q_ANCHORED, A_ANCHORED, EVERYONE = "Q-Anchored", "A-Anchored", "all"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Results:
    """Every table has `model` and `dataset` columns. docs/run-folder.md lists the rest."""

    overview: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The headline figures, a row per model and dataset."""
    answers: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per answer, with the reason if it was left out of the analysis."""
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per example, layer and condition: the probe's probability before and after."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Every point that a figure draws, with its 95% interval."""
    claims: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The three claims, tested at each layer."""
    gaps: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Q-Anchored less A-Anchored on each measure, raw and adjusted."""
    detection: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per detector: its AUC, its difference from the plain probe, its calibration and its cost."""
    detection_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per example, split and detector: its held-out score and probability."""
    detection_checks: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The pathway probe beside its baseline, and what was chosen or learned inside the training folds."""
    detection_coverage: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each detector's accuracy on the share of answers that it trusts most."""
    transfer: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The AUC on each dataset of a detector that was fitted on another."""
    conditions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each further experiment or custom hook, with its arguments and a hook's source hash."""
    exclusions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """How many rows were left out, from what, and why."""
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Fallbacks and cautions, a sentence each."""

    def to_frame(self) -> pd.DataFrame:
        """The per-example rows."""
        return self.effects.copy()

    def summary(self) -> str:
        """The findings, their controls and the exclusions, in plain text."""
        return summarise(tables_of(self))

    def __repr__(self) -> str:
        return self.summary() or f"<{type(self).__name__}: {len(self.effects)} effects, {len(self.curves)} points>"

    def _repr_html_(self) -> str:
        return html_summary(repr(self), tables_of(self))


TABLES = tuple(table.name for table in fields(Results))


def tables_of(results: Results) -> dict[str, pd.DataFrame]:
    return {name: getattr(results, name) for name in TABLES}


def concatenate(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if not frame.empty]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def combine(parts: Iterable[Results]) -> Results:
    tables = [tables_of(part) for part in parts]
    return Results(**{name: concatenate(part[name] for part in tables) for name in TABLES})


def noted(notes: Iterable[str], model: str, dataset: str) -> Results:
    return results_for(model, dataset, {"notes": pd.DataFrame({"note": list(notes)})})


def results_for(model: str, dataset: str, tables: Mapping[str, pd.DataFrame]) -> Results:
    return Results(**{name: labelled(table, model, dataset) for name, table in tables.items()})


def labelled(frame: pd.DataFrame, model: str, dataset: str) -> pd.DataFrame:
    """`frame` with the two columns that open every table."""
    return frame.assign(model=model, dataset=dataset)[["model", "dataset", *frame.columns]]
