"""The rows of a result's tables, by cell. A cell is one model on one dataset."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchor_lens.results.wording import dataset_titles, model_titles, span_words

Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Cell:
    """What was found for one model on one dataset. `cell["claims"]` gives its rows of that table."""

    overview: dict[Any, Any]
    """Its row of that table. For the result of an experiment alone, this has only the model and the dataset."""
    model_title: str
    dataset_title: str
    all_tables: Tables

    def __getitem__(self, name: str) -> pd.DataFrame:
        table = self.all_tables[name]
        if table.empty:
            return table
        is_in_cell: pd.Series[bool] = (table["model"] == self.model) & (table["dataset"] == self.dataset)
        return table[is_in_cell]

    @property
    def model(self) -> str:
        return str(self.overview["model"])

    @property
    def dataset(self) -> str:
        return str(self.overview["dataset"])

    @property
    def cut_words(self) -> str:
        """The tokens that the knockout cut, such as "the question's key words"."""
        return span_words(self.overview.get("keys"))

    @property
    def noun(self) -> str:
        """What its rows are called."""
        return "answers" if pd.isna(self.overview.get("replies")) else "segments"

    def is_users(self, experiment: str) -> bool:
        """Whether this is an experiment that a user wrote, whose names need not mean what the same names of ours do."""
        has_users_code = any(
            row["experiment"] == experiment and isinstance(row.get("source_hash"), str)
            for row in self["conditions"].to_dict("records")
        )
        # A hook has its code recorded too, but we measure it, and it has no chart of its own.
        return has_users_code and experiment in set(self["charts"].get("measure", ()))

    def points(self, measure: str) -> pd.DataFrame:
        """Return its rows of `curves` for one figure."""
        curves = self["curves"]
        return curves[curves["measure"] == measure] if len(curves) else curves


def cells_of(tables: Tables) -> Iterator[Cell]:
    overviews = {(row["model"], row["dataset"]): row for row in tables["overview"].to_dict("records")}
    for row in tables["conditions"].to_dict("records"):
        overviews.setdefault((row["model"], row["dataset"]), {"model": row["model"], "dataset": row["dataset"]})
    models = model_titles(model for model, _ in overviews)
    datasets = dataset_titles(dataset for _, dataset in overviews)
    for (model, dataset), overview in overviews.items():
        yield Cell(overview, models[model], datasets[dataset], tables)
