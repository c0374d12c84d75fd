"""A run's checkpoints: which there are, at what steps, and how each is loaded."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.model.source import ADAPTER_CONFIG, MissingRevision, ModelSource, find_model, has_tokenizer
from anchor_lens.retention.logs.trainer_folder import TRAINER_STATE, step_in

Name = str | os.PathLike[str]

# Where verl puts a step's model: under actor/ unless it fine-tunes, and then by backend. With LoRA only the adapter
# holds what was learned, so that comes first.
_MODEL_PLACES = [Path(a, b) for a in ("actor", "") for b in ("lora_adapter", "huggingface", "model/huggingface", "")]
_TOKENIZER_PLACES = (".", "..", "../huggingface", "../hf_config_and_tokenizer")
_SHARDS = {"fsdp": ("model_world_size_*_rank_*.pt",), "megatron": ("dist_ckpt/*", "model/dist_ckpt/*", "model/mp_*")}


def is_model_folder(path: Path) -> bool:
    has_weights = any(next(path.glob(pattern), None) for pattern in ("*.safetensors", "*model*.bin"))
    return has_weights and any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG))


def holds_checkpoint(folder: Path) -> bool:
    """Whether one step's weights are here, loadable or not."""
    return bool(_model_in(folder) or _unmerged(folder))


def saved_steps(folder: Path) -> list[Path]:
    """The folders in a trainer's output that are named by step, even if they are incomplete."""
    named = [child for child in sorted(folder.glob("[!.]*")) if child.is_dir() and step_in(child.name) is not None]
    return named if any(map(holds_checkpoint, named)) else []


def _model_in(folder: Path) -> Path | None:
    places = [folder, *(folder / place for place in _MODEL_PLACES)]
    return next((place for place in places if is_model_folder(place)), None)


def _unmerged(folder: Path) -> str | None:
    """What to do about verl's shards, if this step has any."""
    for place in (folder / "actor", folder):
        for backend, patterns in _SHARDS.items():
            if any(any(place.glob(pattern)) for pattern in patterns):
                return (
                    f"{folder} holds verl's unmerged shards; merge them with `python -m verl.model_merger merge "
                    f"--backend {backend} --local_dir {place} --target_dir {place / 'huggingface'}`."
                )
    return None


def unnumbered(folder: Path) -> list[str]:
    """Models in a trainer's output that have no step in their name, and so no place on the chart."""
    places = [folder, *sorted(folder.glob("[!.]*"))] if saved_steps(folder) else []
    return [place.name for place in places if is_model_folder(place) and step_in(place.name) is None]


def find_checkpoints(
    source: Name | Iterable[Name] | Mapping[int, Name], revisions: Sequence[str], base: Name | None
) -> dict[int, ModelSource | str]:
    """By step, each checkpoint, or else the reason why that step is a gap."""
    start = None if base is None else find_model(base)
    named: list[tuple[int | None, str, str | None]]
    if revisions:
        if not isinstance(source, str):
            raise AnchorLensError("Revisions belong to one model on the hub, given by its name.")
        if len({stage for revision in revisions for stage in re.findall(r"stage\d+", revision)}) > 1:
            raise AnchorLensError("These revisions are from several stages, which count their steps apart; pass one's.")
        named = [(step_in(revision), source, revision) for revision in revisions]
    elif isinstance(source, Mapping):
        named = [(int(step), _as_given(name), None) for step, name in source.items()]
    else:
        names = [source] if isinstance(source, str | os.PathLike) else list(source)
        distinct = {Path(name).expanduser().resolve(): _as_given(name) for name in names}.values()
        places = [place for name in distinct for place in list(map(str, saved_steps(Path(name)))) or [name]]
        named = [(_step_of(Path(place)), place, None) for place in places]

    found: dict[int, ModelSource | str] = {0: start} if start else {}
    for step, name, revision in named:
        if step is None and (len(named) > 1 or start):
            raise AnchorLensError(f"{revision or name} has no step in its name, as checkpoint-10 or step512 have.")
        if (step or 0) in found:
            raise AnchorLensError(f"{revision or name} is a second checkpoint at step {step}; pass one run at a time.")
        found[step or 0] = _checkpoint(name, revision, start)
    if not any(isinstance(checkpoint, ModelSource) for checkpoint in found.values()):
        raise AnchorLensError(str(next(iter(found.values()), "There are no checkpoints to measure.")))
    return dict(sorted(found.items(), key=lambda entry: entry[0]))


def _as_given(name: Name) -> str:
    """A folder's path, or a hub name as it was typed. As a path, Windows would turn its slash round."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder)
    return name if isinstance(name, str) else folder.as_posix()


def _step_of(folder: Path) -> int | None:
    inner = {part for place in _MODEL_PLACES for part in place.parts}
    if folder.name in inner and (outer := next((part for part in folder.parts[::-1] if part not in inner), None)):
        return step_in(outer)
    try:
        return step_in(folder.name) or int(json.loads((folder / TRAINER_STATE).read_bytes())["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        return step_in(folder.name)


def _checkpoint(name: str, revision: str | None, base: ModelSource | None) -> ModelSource | str:
    given = Path(name)
    if not given.is_dir():
        try:
            return find_model(name, revision)
        except MissingRevision as error:
            return str(error)
    folder = _model_in(given)
    if folder is None:
        return _unmerged(given) or f"{given.name} holds no configuration and weights that transformers can load."
    try:
        model = find_model(folder, base=base)
    except AnchorLensError as error:
        return str(error)
    nearby = (ModelSource(str(folder / place), None) for place in _TOKENIZER_PLACES if has_tokenizer(folder / place))
    words = next(nearby, model.base or base)
    if words is None:
        raise AnchorLensError(f"{folder} has no tokenizer; name the model before training with {argument('base')}.")
    return replace(model, tokenizer=None if has_tokenizer(folder) else words)
