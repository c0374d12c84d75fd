"""What the further experiments share: the fitted probes applied to new passes, and their tables."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort, by_pathway
from anchor_lens.analyses.control import TOO_FEW, random_name
from anchor_lens.analyses.gaps import pathway_gaps
from anchor_lens.analyses.measuring import refuse_another_model
from anchor_lens.analyses.rows import curve, exclusion_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.answers import Answer
from anchor_lens.data.questions import UNSAMPLED
from anchor_lens.data.spans import span
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.binding import AnyHook
from anchor_lens.model.lens import Lens
from anchor_lens.model.shards import shard_examples
from anchor_lens.model.workspace import Workspace
from anchor_lens.results.tables import Results, concatenate, results_for
from anchor_lens.stats.seeding import random_stream

CONTROL = random_name(0)

Examples = Mapping[int, Answer]
"""Answers, perhaps edited, by their row in the cohort."""


class Experiment:
    """One experiment on the examples and probes of a pathway analysis."""

    def __init__(self, name: str, lens: Lens, result: PathwayResult) -> None:
        if not isinstance(result, PathwayResult):
            raise AnchorLensError(f"{name} takes the result of pathways(), not a {type(result).__name__}.")
        self.name, self.lens, self.split = name, lens, result._split
        self.cohort, self.settings = self.split.cohort, self.split.settings
        self.at = span(self.settings.at).last()
        self.everyone: Examples = dict(enumerate(self.cohort.answers))
        self._exclusions: list[pd.DataFrame] = []
        answers = self.cohort.answers
        refuse_another_model(lens, answers, self.split.reference, self.settings, self.cohort.layers, answers.model)

    def at_layer(self, layer: int | None) -> Cohort:
        """The cohort under one fixed probe: by default the best in the later half of the layers."""
        if layer is not None and layer not in self.cohort.layers:
            raise AnchorLensError(f"There is no probe at layer {layer}; choose from {list(self.cohort.layers)}.")
        return self.cohort.at_layer(self.split.later_layer if layer is None else layer)

    def keep(self, examples: Examples, kept: Iterable[int], reason: str) -> Examples:
        """Those of `examples` whose rows are in `kept`. The rest are counted under `reason`."""
        rows = sorted(set(kept) & set(examples))
        self._exclusions.append(exclusion_rows(self.name, {reason: len(examples) - len(rows)}))
        return {row: examples[row] for row in rows}

    def with_span(self, examples: Examples, name: str) -> Examples:
        return self.keep(examples, (row for row, answer in examples.items() if answer.named_span(name)), f"no {name}")

    def with_control(self, examples: Examples) -> Examples:
        return self.keep(examples, (row for row, answer in examples.items() if answer.spans[CONTROL]), TOO_FEW)

    def sample(self, examples: Examples, limit: int | None) -> Examples:
        if limit is not None and limit < 1:
            raise AnchorLensError(f"The limit must be at least 1, not {limit}.")
        shuffled = random_stream(self.cohort.seed, "sweep").permutation(len(self.everyone)).tolist()
        return self.keep(examples, [row for row in shuffled if row in examples][:limit], UNSAMPLED)

    def shards(self, examples: Examples, sweep: bool = False) -> Iterator[tuple[list[int], list[Answer], Workspace]]:
        """Each shard's rows and answers, with a cache for all the passes over them."""
        rows = iter(examples)
        for answers in track(shard_examples(list(examples.values())), self.name, "shard"):
            yield [next(rows) for _ in answers], answers, self.lens._workspace(sweep)

    def probe(
        self, rows: Sequence[int], activations: Sequence[torch.Tensor], layers: Sequence[int]
    ) -> Float[ndarray, "row layer"]:
        stacked = torch.cat(list(activations)).flatten(2).numpy()
        return self.split.probes.at_layers(layers).logits(stacked, self.split.folds[list(rows)])

    def logits(self, examples: Examples, hooks: Sequence[AnyHook] = ()) -> Float[ndarray, "row layer"]:
        """Every layer's probe on these examples, and NaN for the cohort's others."""
        logits = np.full(self.cohort.clean.shape, np.nan)
        for rows, answers, workspace in self.shards(examples):
            activations = workspace.read(answers, self.settings.site, self.at, self.cohort.layers, hooks)
            logits[rows] = self.probe(rows, activations, self.cohort.layers)
        return logits

    def results(
        self,
        effects: Iterable[pd.DataFrame],
        curves: Iterable[pd.DataFrame],
        cohort: Cohort,
        outcomes: Mapping[str, ndarray],
        arguments: Mapping[str, object],
        source_hash: str | None = None,
    ) -> Results:
        """The experiment's tables, with the raw and adjusted gap between the pathways on each outcome."""
        condition = {
            "experiment": [self.name],
            "arguments": json.dumps(arguments),
            "source_hash": source_hash,
        }
        tables = {
            "effects": concatenate(effects),
            "curves": concatenate(curves),
            "gaps": pathway_gaps(cohort, outcomes, self.name),
            "conditions": pd.DataFrame(condition).astype({"source_hash": "string"}),
            "exclusions": concatenate(self._exclusions),
        }
        return results_for(self.cohort.answers.model, self.cohort.answers.dataset, tables)


def pathway_curves(
    cohort: Cohort, measure: str, series: str, values: Float[ndarray, "row layer"]
) -> list[pd.DataFrame]:
    return [
        curve(measure, series, cohort.layers, cohort.bootstrap.mean(values, members), pathway)
        for pathway, members in by_pathway(cohort.q_anchored).items()
    ]
