"""Rows of a dataset on the Hugging Face hub, or of a local folder laid out like one."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anchor_lens.data.readers.memory import read_objects
from anchor_lens.data.readers.rows import Table
from anchor_lens.errors import AnchorLensError

MAX_CSV_COLUMNS = 1000


@dataclass(frozen=True)
class HubDataset:
    id: str
    config: str | None = None
    split: str | None = None


# The splits that have gold answers.
BENCHMARKS = {
    "popqa": HubDataset("akariasai/PopQA", None, "test"),
    "triviaqa": HubDataset("mandarjoshi/trivia_qa", "rc.nocontext", "validation"),
    "hotpotqa": HubDataset("hotpotqa/hotpot_qa", "distractor", "validation"),
    "nq": HubDataset("google-research-datasets/nq_open", None, "validation"),
}


def read_hub(source: str, split: str | None, revision: str | None, config: str | None) -> Table:
    known = BENCHMARKS.get(source.lower(), HubDataset(source))
    dataset = _load(replace(known, config=config or known.config, split=split or known.split), revision)
    if isinstance(dataset, dict):
        if len(dataset) > 1:
            raise AnchorLensError(f"{source} has the splits {', '.join(dataset)}; choose with --split.")
        (dataset,) = dataset.values()
    return read_objects(dataset, source)


def _load(wanted: HubDataset, revision: str | None) -> Any:
    import datasets

    try:
        if any((Path(wanted.id) / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            return _saved_split(datasets.load_from_disk(wanted.id), wanted.split)
        builder = datasets.load_dataset_builder(wanted.id, wanted.config, revision=revision)
        options = _csv_as_text(builder) if builder.name == "csv" else {}
        return datasets.load_dataset(wanted.id, wanted.config, split=wanted.split, revision=revision, **options)
    except Exception as error:  # datasets and its HTTP clients share no base class for their errors
        reason = " ".join(re.sub(r"\[Errno -?\d+\]", "", str(error.__cause__ or error)).split())[:300].rstrip(".")
        if Path(wanted.id).is_dir() or isinstance(error, ValueError):
            raise AnchorLensError(f"{wanted.id} could not be loaded: {reason}.") from error
        raise AnchorLensError(
            f"{wanted.id} could not be fetched from the Hugging Face hub ({reason}); "
            "check the name, or to work offline pass a saved copy, as in --data questions.jsonl."
        ) from error


def _saved_split(saved: Any, split: str | None) -> Any:
    if split is None:
        return saved
    if not isinstance(saved, dict) or split not in saved:
        raise ValueError(f"it has no split {split!r}")
    return saved[split]


def _csv_as_text(builder: Any) -> dict[str, object]:
    """`datasets` reads CSV with pandas, which would turn None into a gap and 007 into 7."""
    if builder.info.features:  # the dataset declares its types
        return {"keep_default_na": False, "na_values": [""]}
    return {"keep_default_na": False, "converters": dict.fromkeys(range(MAX_CSV_COLUMNS), str)}
