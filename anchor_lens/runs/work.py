"""Reading a run's `work/`: each shard's answers and activations, from which any grader and probe can be tried again."""

from pathlib import Path

from safetensors import safe_open

from anchor_lens.core.arrays import StoredArray
from anchor_lens.core.shards import Shard
from anchor_lens.core.storage import ACTIVATIONS_FILE
from anchor_lens.data.answers import Answers, read_answers
from anchor_lens.data.methods import Methods
from anchor_lens.data.prompts import Prompt
from anchor_lens.errors import AnchorLensError
from anchor_lens.results.manifest import Cell, Manifest
from anchor_lens.written import damage


def read_shards(folder: Path, cell: Cell, manifest: Manifest) -> list[Shard]:
    paths = cell.shard_folders(folder, cell.shards, manifest.saves)
    if not paths or any(map(damage, paths)):
        advice = "repeat the run's command for them"
        if manifest.saved:
            advice = "this saved result has none, so call pathways() again"
        elif manifest.is_earlier_format:
            advice = "run it again in a new folder"
        raise AnchorLensError(f"The activations of {cell} are missing or damaged; {advice}.")
    shards = []
    for path in paths:
        with safe_open(path / ACTIVATIONS_FILE, "numpy") as file:
            arrays = {name: StoredArray(path / ACTIVATIONS_FILE, name) for name in list(file.keys())}
        shards.append(Shard(answers_in(path, cell, manifest), arrays))
    return shards


def answers_in(folder: Path, cell: Cell, manifest: Manifest) -> Answers:
    """The answers of a shard or a stage. Those of an earlier format take their methods from the run's settings."""
    settings = manifest.settings
    methods = Methods.under(manifest.rules)
    if "prompt" in settings:
        extractors = {
            role: settings.get(f"{role}_extractor", "rule").partition("@")[0] for role in ("question", "answer")
        }
        methods = Methods.under(manifest.rules, Prompt(**settings["prompt"]), extractors)
    return read_answers(folder, cell.model, cell.dataset, methods)
