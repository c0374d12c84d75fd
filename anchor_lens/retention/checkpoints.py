"""A run's checkpoints: which there are, at what steps, and how each is loaded."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from anchor_lens.data.questions import content_hash
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.source import MissingRevision, ModelSource, find_model
from anchor_lens.retention.logs.finding import TRAINER_STATE
from anchor_lens.retention.naming import step_in

ADAPTER_CONFIG = "adapter_config.json"
Name = str | os.PathLike[str]


@dataclass(frozen=True)
class Checkpoint:
    label: str
    model: ModelSource
    tokenizer: ModelSource
    lora: Path | None = None

    def fingerprint(self) -> str:
        adapter = hashlib.sha256()
        for path in sorted(self.lora.glob("adapter_*")) if self.lora else ():
            adapter.update(path.read_bytes())
        words = None if self.tokenizer == self.model else self.tokenizer.fingerprint()
        return content_hash(self.model.fingerprint(), words, adapter.hexdigest())


def is_model_folder(path: Path) -> bool:
    has_weights = any(next(path.glob(pattern), None) for pattern in ("*.safetensors", "*model*.bin"))
    return has_weights and any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG))


def saved_steps(folder: Path) -> list[Path]:
    """The folders in a trainer's output that are named by step, even if they are incomplete."""
    named = [child for child in sorted(folder.glob("[!.]*")) if child.is_dir() and step_in(child.name) is not None]
    # verl keeps the loadable model two levels down.
    found = [inner if is_model_folder(inner := child / "actor" / "huggingface") else child for child in named]
    return found if any(map(is_model_folder, found)) else []


def unnumbered(folder: Path) -> list[str]:
    """Models in a trainer's output that have no step in their name, and so no place on the chart."""
    places = [folder, *sorted(folder.glob("[!.]*"))] if saved_steps(folder) else []
    return [place.name for place in places if is_model_folder(place) and step_in(place.name) is None]


def find_checkpoints(
    source: Name | Iterable[Name] | Mapping[int, Name], revisions: Sequence[str], base: Name | None
) -> dict[int, Checkpoint | str]:
    """By step, each checkpoint, or else the reason why that step is a gap."""
    start = None if base is None else find_model(os.fspath(base))
    named: list[tuple[int | None, str, str | None]]
    if revisions:
        if not isinstance(source, str):
            raise AnchorLensError("Revisions belong to one model on the hub, given by its name.")
        if len({stage for revision in revisions for stage in re.findall(r"stage\d+", revision)}) > 1:
            raise AnchorLensError("These revisions are from several stages, which count their steps apart; pass one's.")
        named = [(step_in(revision), source, revision) for revision in revisions]
    elif isinstance(source, Mapping):
        named = [(int(step), os.fspath(name), None) for step, name in source.items()]
    else:
        names = [source] if isinstance(source, str | os.PathLike) else list(source)
        paths = [path for name in names for path in list(map(str, saved_steps(Path(name)))) or [os.fspath(name)]]
        named = [(_step_of(Path(path)), path, None) for path in paths]

    found: dict[int, Checkpoint | str] = {0: Checkpoint(start.name, start, start)} if start else {}
    for step, name, revision in named:
        if step is None and (len(named) > 1 or start):
            raise AnchorLensError(f"{revision or name} has no step in its name, as checkpoint-10 or step512 have.")
        if (step or 0) in found:
            raise AnchorLensError(f"{revision or name} is a second checkpoint at step {step}; pass one run at a time.")
        found[step or 0] = _checkpoint(name, revision, start)
    if not any(isinstance(checkpoint, Checkpoint) for checkpoint in found.values()):
        raise AnchorLensError(str(next(iter(found.values()), "There are no checkpoints to measure.")))
    return dict(sorted(found.items(), key=lambda entry: entry[0]))


def _step_of(folder: Path) -> int | None:
    if folder.parts[-2:] == ("actor", "huggingface"):
        return step_in(folder.parents[1].name)
    try:
        return step_in(folder.name) or int(json.loads((folder / TRAINER_STATE).read_bytes())["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        return step_in(folder.name)


def _checkpoint(name: str, revision: str | None, base: ModelSource | None) -> Checkpoint | str:
    folder, lora = Path(name), None
    if not folder.is_dir():
        try:
            model = find_model(name, revision)
        except MissingRevision as error:
            return str(error)
        return Checkpoint(revision or name, model, model)
    if not is_model_folder(folder):
        return f"{folder.name} holds no configuration and weights that transformers can load."
    if (folder / ADAPTER_CONFIG).is_file():
        model, lora = base or _base_of(folder), folder
        if not find_spec("peft"):
            raise AnchorLensError(f"{folder} is a LoRA adapter, which needs peft; install anchor-lens's extra lora.")
    else:
        model = find_model(name)
    with_words = (place for place in (folder, folder.parent) if any(place.glob("tokenizer*")))
    words = ModelSource(str(place), None, None) if (place := next(with_words, None)) else model if lora else base
    if words is None:
        raise AnchorLensError(f"{folder} has no tokenizer; name the model before training with --base.")
    return Checkpoint(folder.name, model, model if words.name == str(Path(model.name)) else words, lora)


def _base_of(adapter: Path) -> ModelSource:
    try:
        config = json.loads((adapter / ADAPTER_CONFIG).read_bytes())
        return find_model(config["base_model_name_or_path"], config.get("revision"))
    except (ValueError, KeyError, TypeError):
        raise AnchorLensError(f"The model that {adapter} adapts cannot be found; name it with --base.") from None
