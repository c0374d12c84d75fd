"""The answers, their scores and who was left out of what, packed for the page's table."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rapidfuzz.distance import Prefix

from anchor_lens.results.refusals import SCOPE_OF_REFUSALS
from anchor_lens.results.tables import Results
from anchor_lens.results.verdicts import CONTROL_SCOPE
from anchor_lens.results.wording import dataset_titles, model_titles

# A score is two bytes: which of these steps it lies in, plus a bit if the verdict flipped. The steps' edges are the
# multiples of 0.00005, so rounding to four decimals or fewer gives what the full number would.
_STEPS = 20_000
_FLIPPED = 0x8000
_MISSING = 0xFFFF
_LONGEST_GOLD = 300
_GOLD_OF_A_LONG_LIST = 20

# Some values of the column `scope` in the table `exclusions`.
_ANALYSIS = "the analysis"


def example_data(results: Results) -> list[dict[str, Any]]:
    """Return an entry for each model and dataset, in the form that scripts/examples.js reads."""
    if results.answers.empty:
        return []
    effects_by_cell = _by_cell(results.effects)
    exclusions_by_cell = _by_cell(results.exclusions)
    replies_by_cell = _by_cell(results.replies)
    conflicts_by_cell = _by_cell(results.conflict_answers)
    overview = results.overview.set_index(["model", "dataset"]).to_dict("index")
    names = model_titles(results.answers["model"].unique())
    datasets = dataset_titles(results.answers["dataset"].unique())
    cells = []
    for (model, dataset), answers in _by_cell(results.answers).items():
        effects = effects_by_cell.get((model, dataset), pd.DataFrame(columns=["id", "condition"]))
        exclusions = exclusions_by_cell.get((model, dataset), pd.DataFrame())
        layers, scores = _packed_scores(effects, answers["id"])
        best_layer = overview[model, dataset].get("best_layer")
        replies = replies_by_cell.get((model, dataset), pd.DataFrame(columns=["id", "prompt"]))
        transcripts = answers["transcript"].dropna() if "transcript" in answers else ()
        # The text that all the prompts begin with, such as their examples, is stored only once.
        opening = _common_opening([*transcripts, *replies["prompt"]])
        reply_numbers = {id_: number for number, id_ in enumerate(replies["id"])}
        rows = [_row(row, opening, reply_numbers) for row in answers.to_dict("records")]
        cells.append(
            {
                "model": model,
                "name": names[model],
                "dataset": dataset,
                "datasetName": datasets[dataset],
                "opening": opening,
                "layers": layers,
                "best": layers.index(best_layer) if best_layer in layers else 0,
                "rows": rows,
                "replies": [_reply(reply, opening) for reply in replies.to_dict("records")],
                "scores": base64.b64encode(scores.tobytes()).decode(),
                "sources": _packed_sources(effects, answers["id"], layers),
                "measured": _measured(effects, answers),
                "conflicts": _conflicts(conflicts_by_cell.get((model, dataset), pd.DataFrame())),
                "exclusions": list(_left_out(answers, effects, exclusions)),
            }
        )
    return cells


def _row(row: dict[Any, Any], opening: str, reply_numbers: Mapping[str, int]) -> list[Any] | dict[str, Any]:
    """Pack one row of `answers`. A segment only points into its reply, which the page has once."""
    refused = None if pd.isna(row.get("idk_rate")) else int(row["idk_rate"] > 0)
    if row.get("reply_id") in reply_numbers:
        place = {name: int(row[name]) for name in ("position", "start", "end")}
        return {
            "id": row["id"],
            "reply": reply_numbers[row["reply_id"]],
            "grade": row["grade"],
            "refused": refused,
        } | place
    return [
        row["id"],
        row["question"],
        row["text"],
        _shown_gold(row["gold"]),
        row["grade"],
        row["transcript"][len(opening) :],
        json.loads(row["highlights"]),
        refused,
    ]


def _reply(reply: dict[Any, Any], opening: str) -> dict[str, Any]:
    return {
        "id": reply["id"],
        "question": reply["question"],
        "gold": _shown_gold(reply["gold"]),
        "rest": reply["prompt"][len(opening) :],
        "highlights": json.loads(reply["highlights"]),
        "text": reply["text"],
    }


def _shown_gold(gold: Any) -> list[str]:
    """A list question can have thousands of gold answers, which would make up most of the page."""
    if len(gold) <= _LONGEST_GOLD:
        return list(gold)
    return [*gold[:_GOLD_OF_A_LONG_LIST], f"and {len(gold) - _GOLD_OF_A_LONG_LIST:,} more"]


def _by_cell(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """Split a table by model and dataset."""
    if table.empty:
        return {}
    return dict(list(table.groupby(["model", "dataset"], sort=False)))


def _common_opening(texts: Sequence[str]) -> str:
    # What the first and the last text in sorted order begin with, all the texts between them begin with too.
    first = min(texts)
    last = max(texts)
    return first[: Prefix.similarity(first, last)]


def _packed_scores(effects: pd.DataFrame, ids: "pd.Series") -> tuple[list[int], np.ndarray]:
    """Return the probed layers, and the probes' scores in two bytes each, shaped [example, arm, layer].

    The three arms are the clean pass, the knockout, and the first draw of the random control.
    """
    knockout = effects[effects["condition"] == "knockout"]
    if knockout.empty:
        return [], np.empty(0, "<u2")
    random = effects[effects["condition"] == "random"]
    arms = [(knockout, "p_clean"), (knockout, "p"), (random[random["draw"] == 0], "p")]
    layers = pd.Index(sorted(set(knockout["layer"])))

    scores = np.full((len(ids), len(arms), len(layers)), _MISSING, "<u2")
    for arm, (rows, column) in enumerate(arms):
        example_indices = pd.Index(ids).get_indexer(pd.Index(rows["id"]))
        layer_indices = layers.get_indexer(pd.Index(rows["layer"]))
        packed = np.minimum(np.floor(_STEPS * rows[column].astype(float)), _STEPS - 1)
        if column == "p":  # only a cut can flip the verdict
            packed = packed + _FLIPPED * rows["flipped"]
        scores[example_indices, arm, layer_indices] = packed
    return layers.tolist(), scores


def _packed_sources(effects: pd.DataFrame, ids: "pd.Series", layers: Sequence[int]) -> dict[str, str]:
    """Return for each cut of `sources` a character for each example and layer.

    It is 1 where the cut flips the verdict and its control does not, 0 where that is not so, and - where either was not
    measured.
    """
    packed = {}
    measured = effects.reindex(columns=["id", "layer", "cut", "is_source"]).dropna()
    for cut, rows in measured[measured["layer"].isin(layers)].groupby("cut", sort=False):
        marks = np.full((len(ids), len(layers)), "-")
        places = (
            pd.Index(ids).get_indexer(pd.Index(rows["id"])),
            pd.Index(layers).get_indexer(pd.Index(rows["layer"])),
        )
        marks[places] = np.where(rows["is_source"].astype(bool), "1", "0")
        packed[str(cut).replace("_", " ")] = "".join(marks.ravel())
    return packed


def _measured(effects: pd.DataFrame, answers: pd.DataFrame) -> dict[str, str]:
    """Return for each condition and further measurement a character for each example, which is 1 if it has a value."""
    has_value = {
        name: answers["id"].isin(rows["id"].unique()) for name, rows in effects.groupby("condition", sort=False)
    }
    has_value |= {name: answers[name].notna() for name in ("idk_rate", "popularity") if name in answers}
    return {str(name): "".join(np.where(rows, "1", "0")) for name, rows in has_value.items() if rows.any()}


def _conflicts(rows: pd.DataFrame) -> dict[str, list[str | None]]:
    """Return by id whom each answer followed, what its passage says, and what the model remembers."""
    columns = ("follows", "context_answer", "remembered")
    return {
        row["id"]: [None if pd.isna(row[name]) else row[name] for name in columns] for row in rows.to_dict("records")
    }


def _left_out(answers: pd.DataFrame, effects: pd.DataFrame, exclusions: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield which answers each count in `exclusions` stands for, where the tables tell.

    Only the analysis stores a reason with each answer. For any other scope, the answers left out are those that lack
    its measurement, provided that exactly one of the scope's reasons counts that many.
    """
    answers = answers.reindex(columns=["id", "excluded", "idk_rate"])  # without probes, no answer is excluded
    for reason in answers["excluded"].dropna().unique():
        rows = np.flatnonzero(answers["excluded"].isin([reason]))
        yield {"scope": _ANALYSIS, "reason": reason, "rows": rows.tolist()}

    conditions = effects["condition"].unique()
    unambiguous = exclusions.drop_duplicates(["scope", "count"], keep=False)
    for exclusion in unambiguous.to_dict("records"):
        scope = exclusion["scope"]
        if scope == SCOPE_OF_REFUSALS:
            measured = answers["idk_rate"].notna()
        else:
            condition = "random" if scope == CONTROL_SCOPE else scope
            in_scope = [name for name in conditions if name == condition or name.startswith(f"{condition}: ")]
            measured_ids = effects.loc[effects["condition"].isin(in_scope), "id"].unique()
            measured = answers["id"].isin(measured_ids)
        rows = np.flatnonzero(answers["excluded"].isna() & ~measured)
        if (
            scope == SCOPE_OF_REFUSALS and (~measured).sum() == exclusion["count"]
        ):  # answers that no probe read count too
            rows = np.flatnonzero(~measured)
        # A scope such as "the dataset" measures nothing, so its count could match only by chance.
        has_measurement = measured.any() or scope in (CONTROL_SCOPE, SCOPE_OF_REFUSALS)
        if len(rows) == exclusion["count"] and has_measurement:
            yield {"scope": scope, "reason": exclusion["reason"], "rows": rows.tolist()}
