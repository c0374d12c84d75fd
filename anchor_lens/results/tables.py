"""The tables of one or more analyses, as a user holds them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from anchor_lens.display import html_summary
from anchor_lens.errors import AnchorLensError, check_name
from anchor_lens.results.frames import joined, labelled, read_tables, write_tables
from anchor_lens.results.saving import ToSave, save_results
from anchor_lens.results.summary import summarise

Q_ANCHORED = "Q-Anchored"
A_ANCHORED = "A-Anchored"
EVERYONE = "all"

AnyResults = TypeVar("AnyResults", bound="Results")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Results:
    """What an analysis or an experiment found, as pandas tables. Printing it gives the findings in words.

    Every table has `model` and `dataset` columns, and docs/formats.md lists the rest. `al.figures` draws them.
    """

    overview: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The headline figures, a row per model and dataset."""
    answers: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per answer, with the reason if it was left out of the analysis."""
    replies: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per long reply whose segments are the rows of `answers`, with its prompt, text and gold answers."""
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per example, layer and condition: the probe's probability before and after."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Every point that a figure draws, with its 95% interval."""
    claims: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The four claims, tested at each layer."""
    gaps: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Q-Anchored less A-Anchored on each measure, raw and adjusted."""
    refusals: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Accuracy and the I-don't-know rate, from 0 to 100, for each group of questions and for each refusal prompt."""
    refusal_gaps: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Those measures for wrong less right answers and for obscure less popular subjects, raw and within relation."""
    detection: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per detector: its AUC, its difference from the plain probe, its calibration and its cost."""
    detection_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per example, split and detector: its held-out score and probability."""
    detection_checks: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The pathway probe beside its baseline, and what was chosen or learned inside the training folds."""
    detection_coverage: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each detector's accuracy on the share of answers that it trusts most."""
    token_detection: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per detector of wrong parts and level (tokens, segments, answers): its AUC, and ours less that."""
    token_detection_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per segment or answer and detector of wrong parts: its held-out probability of being right."""
    conflict: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The share of answers, from 0 to 100, that followed the passage, memory, both or neither, for each group."""
    conflict_answers: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per answer to a passage: what the passage and the model's memory say, and which of them it `follows`."""
    copying_heads: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per head that may copy from the passage, and one for the chosen together: what a cut takes, held out."""
    sources: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per cut (question, passage, earlier answer): what it flips and takes, and whether it is a source."""
    comparison: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row per measure of two sets of answers, from 0 to 100: each set's rate, and their paired difference."""
    transfer: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The AUC on each dataset of a detector that was fitted on another."""
    conditions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each further experiment or custom hook, with its arguments and a digest of a user's code."""
    charts: pd.DataFrame = field(default_factory=pd.DataFrame)
    """How each experiment's measures are drawn, as JSON."""
    exclusions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """How many rows were left out, from what, and why."""
    notes: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Fallbacks and cautions, a sentence each."""

    def to_frame(self) -> pd.DataFrame:
        """Returns a copy of `effects`, which has a row for each example, layer and condition."""
        return self.effects.copy()

    def named(self: AnyResults, name: str) -> AnyResults:
        """Give the result the name that figures shall show, so that two results on one dataset can be drawn together.

        Args:
            name: What takes the dataset's place in every table. Of several datasets, each is put after it.

        Returns:
            A copy with that name. The experiments that are then run on a pathway analysis take it too.

        Example:
            al.figures.delta_p([logistic.named("Logistic"), mass_mean.named("Mass-mean")])
        """
        datasets = {dataset for table in tables_of(self).values() for dataset in set(table.get("dataset", ()))}
        check_name(name)
        return self._renamed({dataset: f"{name}, {dataset}" if len(datasets) > 1 else name for dataset in datasets})

    def _renamed(self: AnyResults, names: Mapping[str, str]) -> AnyResults:
        """Return a copy in which each dataset has its new name. A result with more than tables renames that too."""
        columns: Any = {"dataset": names, "trained_on": names}
        tables: dict[str, Any] = {key: table.replace(columns) for key, table in tables_of(self).items() if len(table)}
        return replace(self, **tables)

    def summary(self) -> str:
        """Returns the findings, their controls and the exclusions, in plain text."""
        return summarise(self._tables_to_word())

    def _tables_to_word(self) -> dict[str, pd.DataFrame]:
        """The tables from which the summary and the report are written."""
        return tables_of(self)

    def save(
        self, folder: str | os.PathLike[str], *, also: "Iterable[Results] | Results" = (), activations: bool = True
    ) -> None:
        """Store the result as a folder that `al.load_run` and `anchor-lens report` open.

        A pathway analysis keeps its answers and probes, and a comparison of detectors keeps its detectors.

        Args:
            folder: A new folder, or one that `save` wrote before. Its results are replaced, its report and figures are
                removed, and your own files stay.
            also: Further results to store with it, such as those of experiments.
            activations: Whether to store a pathway analysis's activations, which take most of the space. With them,
                `activations()` and another probe need no model.
        """
        parts = [self, also] if isinstance(also, Results) else [self, *also]
        if not all(isinstance(part, Results) for part in parts):
            raise AnchorLensError("`also` takes the results of analyses and experiments.")
        save_results([part._to_save() for part in parts], Path(folder).expanduser(), activations)

    def _to_save(self) -> ToSave:
        """What `save` stores. A result that holds more than tables adds that."""
        return ToSave(tables_of(self))

    def _write(self, folder: Path) -> None:
        """Write the files of a stage. A result that holds more than tables adds its own."""
        write_tables(tables_of(self), folder)

    def _methods(self) -> dict[str, object]:
        """The settings and the versions of the rules that shaped these numbers, where the result knows them."""
        return {}

    def __repr__(self) -> str:
        return self.summary() or f"<{type(self).__name__}: {len(self.effects)} effects, {len(self.curves)} points>"

    def _repr_html_(self) -> str:
        return html_summary(repr(self), tables_of(self))


TABLES = tuple(table.name for table in fields(Results))


def tables_of(results: Results) -> dict[str, pd.DataFrame]:
    return {name: getattr(results, name) for name in TABLES}


def combine(parts: Iterable[Results]) -> Results:
    return Results(**joined(map(tables_of, parts)))


def noted(notes: Iterable[str], model: str, dataset: str) -> Results:
    return results_for(model, dataset, {"notes": pd.DataFrame({"note": list(notes)})})


def results_for(model: str, dataset: str, tables: Mapping[str, pd.DataFrame]) -> Results:
    return Results(**{name: labelled(table, model, dataset) for name, table in tables.items()})


def read_results(folder: Path) -> Results:
    return Results(**read_tables(TABLES, folder))
