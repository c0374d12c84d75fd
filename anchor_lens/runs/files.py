"""Shards and fitted probes on disk, as Parquet and safetensors."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy import ndarray
from safetensors import safe_open
from safetensors.numpy import load_file

from anchor_lens.analyses.cohort import Cohort
from anchor_lens.analyses.measuring import Shard
from anchor_lens.analyses.split import PathwayResult, Split
from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.grades import Grade
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import spans_from_json, spans_to_json
from anchor_lens.probes.crossfit import Probes
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import tables_of
from anchor_lens.runs.results import read_results, write_results
from anchor_lens.store import write_arrays

_ACTIVATIONS, _PROBES, _EXAMPLES = "activations.safetensors", "probes.safetensors", "examples.parquet"


@dataclass(frozen=True)
class _StoredArray:
    """Opens its file for each layer, so that no more than that layer stays mapped."""

    path: Path
    name: str

    def __getitem__(self, index: int, /) -> ndarray:
        with safe_open(self.path, "numpy") as file:
            return np.array(file.get_slice(self.name)[index])


def write_shard(shard: Shard, folder: Path) -> None:
    _write_answers(shard.answers, folder / _EXAMPLES)
    write_arrays({name: np.asarray(array) for name, array in shard.arrays.items()}, folder / _ACTIVATIONS)


def read_shard(folder: Path, model: str, dataset: str) -> Shard:
    path = folder / _ACTIVATIONS
    with safe_open(path, "numpy") as file:
        names = file.keys()
    return Shard(_read_answers(folder / _EXAMPLES, model, dataset), {name: _StoredArray(path, name) for name in names})


def write_pathways(result: PathwayResult, folder: Path) -> None:
    split = result._split
    write_results(result, folder)
    _write_answers(split.cohort.answers, folder / _EXAMPLES)
    arrays = {
        "layers": np.array(split.probes.layers),
        "weights": split.probes.weights,
        "intercepts": split.probes.intercepts,
        "folds": split.folds,
        "clean": split.cohort.clean,
        "knocked_out": split.cohort.knocked_out,
        "reference": split.reference,
        "later_layer": np.array([split.later_layer]),
    }
    write_arrays(arrays, folder / _PROBES)


def has_probes(folder: Path) -> bool:
    return (folder / _PROBES).exists()


def read_pathways(folder: Path, model: str, dataset: str, settings: MeasureSettings) -> PathwayResult:
    arrays = load_file(folder / _PROBES)
    layers, answers = tuple(arrays["layers"].tolist()), _read_answers(folder / _EXAMPLES, model, dataset)
    cohort = Cohort(answers, layers, arrays["clean"], arrays["knocked_out"], settings.seed)
    probes = Probes(layers, arrays["weights"], arrays["intercepts"])
    split = Split(cohort, probes, arrays["folds"], settings, int(arrays["later_layer"][0]), arrays["reference"])
    return PathwayResult(**tables_of(read_results(folder)), _split=split)


def _write_answers(answers: Answers, path: Path) -> None:
    rows = [
        {
            **vars(answer),
            "question": json.dumps(vars(answer.question)),
            "spans": json.dumps(spans_to_json(answer.spans)),
            "grade": answer.grade.value,
        }
        for answer in answers
    ]
    pq.write_table(pa.Table.from_pylist(rows, metadata={"excluded": json.dumps(answers.excluded)}), path)


def _read_answers(path: Path, model: str, dataset: str) -> Answers:
    table = pq.read_table(path)
    answers = tuple(
        Answer(
            Question(**json.loads(row["question"])),
            tuple(row["ids"]),
            spans_from_json(json.loads(row["spans"])),
            row["text"],
            Grade(row["grade"]),
            tuple(row["logprobs"]),
            tuple(row["logits"]),
            tuple(row["tokens"]),
            row["restates_subject"],
        )
        for row in table.to_pylist()
    )
    return Answers(answers, model, dataset, json.loads(table.schema.metadata[b"excluded"]))
