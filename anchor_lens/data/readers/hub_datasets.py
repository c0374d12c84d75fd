"""Loads a dataset from the Hugging Face hub, or from a folder, through the library `datasets`."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from anchor_lens.data.readers.decoding import ENCODING_REMEDY, codec
from anchor_lens.errors import AnchorLensError, argument

# For each short name, the hub id, the configuration and the split that has gold answers.
BENCHMARKS = {
    "popqa": ("akariasai/PopQA", None, "test"),
    "triviaqa": ("mandarjoshi/trivia_qa", "rc.nocontext", "validation"),
    "hotpotqa": ("hotpotqa/hotpot_qa", "distractor", "validation"),
    "nq": ("google-research-datasets/nq_open", None, "validation"),
}
_CSV_FILES = ["README.md", "*.csv*", "*.tsv*"]
MAX_CSV_COLUMNS = 1000


def load_split(source: str, split: str | None, revision: str | None, config: str | None, encoding: str | None) -> Any:
    """Load one split of a dataset on the hub, or of a folder that is laid out like one or was saved by `datasets`."""
    import datasets

    location, usual_config, usual_split = BENCHMARKS.get(source.lower(), (source, None, None))
    config = config or usual_config
    split = split or usual_split
    try:
        if any((Path(location) / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(location)
            if split:
                if not isinstance(dataset, dict) or split not in dataset:
                    raise ValueError(f"it has no split {split!r}")
                dataset = dataset[split]
        else:
            local_copy = None if Path(location).is_dir() else _local_csv_copy(location, config, revision)
            if local_copy:
                location = local_copy
                revision = None
            builder = datasets.load_dataset_builder(location, config, revision=revision)
            options = _builder_options(builder, encoding)
            dataset = datasets.load_dataset(location, config, split=split, revision=revision, **options)
    except Exception as error:  # datasets and its HTTP clients share no base class for their errors
        raise _loading_error(error, location, encoding) from error
    if not isinstance(dataset, dict):
        return dataset
    if len(dataset) > 1:
        raise AnchorLensError(f"{source} has the splits {', '.join(dataset)}; choose with {argument('split')}.")
    return next(iter(dataset.values()))


def _builder_options(builder: Any, encoding: str | None) -> dict[str, Any]:
    """Return the options that make `datasets` read text files as they are written."""
    options: dict[str, Any] = {}
    if builder.name == "csv":  # pandas would turn None into a gap, and 007 into 7 where no type is declared
        if builder.info.features:
            options["na_values"] = [""]
        else:
            options["converters"] = dict.fromkeys(range(MAX_CSV_COLUMNS), str)
        options["keep_default_na"] = False
    if encoding and builder.name in ("csv", "json"):
        options["encoding"] = codec(encoding)
    return options


def _loading_error(error: Exception, location: str, encoding: str | None) -> AnchorLensError:
    """Turn an error from `datasets` into a message of one line, with a remedy where one is known."""
    cause = error.__cause__ or error
    words = re.sub(r"\[Errno -?\d+\]", "", str(cause)).split()
    reason = " ".join(words)[:300].rstrip(".")
    is_folder = Path(location).is_dir()
    if is_folder and (isinstance(cause, UnicodeError) or "UTF-8" in reason):
        return AnchorLensError(f"A file in {location} is not in {encoding or 'UTF-8'}; {ENCODING_REMEDY}.")
    if is_folder or isinstance(error, ValueError):
        return AnchorLensError(f"{location} could not be loaded: {reason}.")
    return AnchorLensError(
        f"{location} could not be fetched from the Hugging Face hub ({reason}); "
        "check the name, or to work offline pass the path of a saved copy, such as questions.jsonl."
    )


def _local_csv_copy(repository: str, config: str | None, revision: str | None) -> str | None:
    """Return a folder in the hub's cache with this dataset's files, or None unless it is stored as CSV.

    `datasets` caches a dataset under the options that it was read with. Offline, it cannot find one that was read with
    our CSV options, so such a dataset is read from a copy of its files.
    """
    import datasets
    from huggingface_hub import snapshot_download

    fetch = partial(snapshot_download, repository, repo_type="dataset", revision=revision, allow_patterns=_CSV_FILES)
    try:
        builder = datasets.load_dataset_builder(repository, config, revision=revision)
        if type(builder).__name__ != "Cache":  # offline, `datasets` gives this builder, which hides the format
            return str(fetch()) if builder.name == "csv" else None
    except (OSError, ValueError):  # offline, or something that the caller's own attempt will report
        pass
    with suppress(OSError):
        folder = Path(fetch(local_files_only=True))
        return str(folder) if any(folder.rglob("*.[ct]sv*")) else None
    return None
