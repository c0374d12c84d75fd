"""A run's checkpoints: which there are, at what steps, and how each is loaded.

1. Turn what the user gave into a list of candidates, each with its step. A trainer's output folder gives one candidate
   for each folder in it that is named by a step.
2. Refuse a candidate without a step, unless it is the only model, and two at one step from different folders.
3. Find each candidate's weights and tokenizer. One that cannot be loaded becomes a gap, with the reason.
4. Where one folder has several for a step, such as `tmp-checkpoint-30` beside `checkpoint-30`, choose one.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.model.source import ADAPTER_CONFIG, MissingRevision, ModelSource, find_model, has_tokenizer
from anchor_lens.retention.logs.trainer_folder import TRAINER_STATE, step_in

Name = str | os.PathLike[str]
"""A model's folder, or its name on the hub."""

# Where verl puts a step's model: under actor/ unless it fine-tunes, and then by backend. With LoRA only the adapter
# holds what was learned, so that comes first.
_MODEL_PLACES = [
    Path(outer, inner) for outer in ("actor", "") for inner in ("lora_adapter", "huggingface", "model/huggingface", "")
]
_TOKENIZER_PLACES = (".", "..", "../huggingface", "../hf_config_and_tokenizer")
"""Where to look for a tokenizer, relative to the folder with the weights."""
_SHARD_PATTERNS = {
    "fsdp": ("model_world_size_*_rank_*.pt",),
    "megatron": ("dist_ckpt/*", "model/dist_ckpt/*", "model/mp_*"),
}
"""The files of verl's unmerged shards, by backend."""


class _Candidate(NamedTuple):
    """A checkpoint that was named, and has not been opened yet."""

    step: int | None
    name: str
    revision: str | None = None


def is_model_folder(path: Path) -> bool:
    """Return whether the folder itself has weights and a configuration, of a model or of an adapter."""
    has_weights = any(next(path.glob(pattern), None) for pattern in ("*.safetensors", "*model*.bin"))
    return has_weights and any((path / name).is_file() for name in ("config.json", ADAPTER_CONFIG))


def holds_checkpoint(folder: Path) -> bool:
    """Return whether the folder holds one step's weights, even if only as shards that cannot be loaded."""
    return bool(_model_in(folder) or _advice_on_shards(folder))


def saved_steps(folder: Path) -> list[Path]:
    """Return the subfolders that are named by step, including incomplete ones, if any of them holds a checkpoint."""
    step_folders = [
        child for child in sorted(folder.glob("[!.]*")) if child.is_dir() and step_in(child.name) is not None
    ]
    return step_folders if any(map(holds_checkpoint, step_folders)) else []


def _model_in(folder: Path) -> Path | None:
    """Return the folder with a step's loadable model: the step's folder itself, or one of verl's places in it."""
    places = [folder, *(folder / place for place in _MODEL_PLACES)]
    return next((place for place in places if is_model_folder(place)), None)


def _advice_on_shards(folder: Path) -> str | None:
    """Return a message on how to merge verl's shards, or None if this step has none."""
    for place in (folder / "actor", folder):
        for backend, patterns in _SHARD_PATTERNS.items():
            if any(any(place.glob(pattern)) for pattern in patterns):
                return (
                    f"{folder} holds verl's unmerged shards; merge them with `python -m verl.model_merger merge "
                    f"--backend {backend} --local_dir {place} --target_dir {place / 'huggingface'}`."
                )
    return None


def unnumbered(folder: Path) -> list[str]:
    """Return the names of the models in a trainer's output that have no step in their name, such as `final`."""
    if not saved_steps(folder):
        return []
    places = [folder, *sorted(folder.glob("[!.]*"))]
    return [place.name for place in places if is_model_folder(place) and step_in(place.name) is None]


def find_checkpoints(
    source: Name | Iterable[Name] | Mapping[int, Name], revisions: Sequence[str], base: Name | None
) -> tuple[dict[int, ModelSource | str], list[str]]:
    """Return each step's checkpoint, or else the reason why that step is a gap, in the order of the steps; and notes.

    The base model is step 0. So is a single model that has no step in its name.
    """
    base_model = None if base is None else find_model(base)
    candidates = _candidates(source, revisions)

    rivals: defaultdict[int, list[_Candidate]] = defaultdict(list)
    for candidate in candidates:
        label = candidate.revision or candidate.name
        if candidate.step is None and (len(candidates) > 1 or base_model):
            raise AnchorLensError(f"{label} has no step in its name, as checkpoint-10 or step512 have.")
        step = candidate.step or 0
        is_elsewhere = any(
            other.revision or Path(other.name).parent != Path(candidate.name).parent for other in rivals[step]
        )
        if is_elsewhere or (base_model and step == 0):
            raise AnchorLensError(f"{label} is a second checkpoint at step {step}; pass one run at a time.")
        rivals[step].append(candidate)

    by_step: dict[int, ModelSource | str] = {0: base_model} if base_model else {}
    notes = []
    patterns = Counter(_pattern(candidate.name) for candidate in candidates)
    for step, at_step in rivals.items():
        opened = {name: _checkpoint_or_reason(name, revision, base_model) for _, name, revision in at_step}
        chosen = _best_of(opened, patterns)
        if len(chosen) > 1:
            names = " and ".join(Path(name).name for name in chosen)
            by_step[step] = f"{names} are both checkpoints at step {step}; pass one run at a time."
            continue
        by_step[step] = opened[chosen[0]]
        others = [Path(name).name for name in opened if name not in chosen]
        if others and isinstance(by_step[step], ModelSource):
            notes.append(f"Step {step} is {Path(chosen[0]).name}, and not {' or '.join(others)} beside it.")

    if not any(isinstance(checkpoint, ModelSource) for checkpoint in by_step.values()):
        first_reason = next(iter(by_step.values()), "There are no checkpoints to measure.")
        raise AnchorLensError(str(first_reason))
    return {step: by_step[step] for step in sorted(by_step)}, notes


def _pattern(name: str) -> str:
    """Return a folder's name without its numbers, which the checkpoints of one trainer share."""
    return re.sub(r"\d+", "", Path(name).name)


def _best_of(opened: Mapping[str, ModelSource | str], patterns: Counter[str]) -> list[str]:
    """Return the name of one step's best candidate, or several that nothing tells apart.

    One that can be loaded comes first, then one that is no temporary copy, and then one that is named like the most.
    """

    def merit(name: str) -> tuple[bool, bool, int]:
        is_temporary = re.search(r"(?<![a-z])te?mp(?![a-z])", Path(name).name.lower())
        return isinstance(opened[name], ModelSource), not is_temporary, patterns[_pattern(name)]

    highest = max(map(merit, opened))
    best = [name for name in opened if merit(name) == highest]
    can_be_loaded, _, _ = highest
    return best if can_be_loaded else best[:1]


def _candidates(source: Name | Iterable[Name] | Mapping[int, Name], revisions: Sequence[str]) -> list[_Candidate]:
    if revisions:
        if not isinstance(source, str):
            raise AnchorLensError("Revisions belong to one model on the hub, given by its name.")
        stages = {stage for revision in revisions for stage in re.findall(r"stage\d+", revision)}
        if len(stages) > 1:
            raise AnchorLensError("These revisions are from several stages, which count their steps apart; pass one's.")
        return [_Candidate(step_in(revision), source, revision) for revision in revisions]
    if isinstance(source, Mapping):
        return [_Candidate(int(step), _folder_or_hub_name(name)) for step, name in source.items()]

    names = [source] if isinstance(source, str | os.PathLike) else list(source)
    # A folder counts once, in however many spellings it is given.
    name_by_path = {Path(name).expanduser().resolve(): _folder_or_hub_name(name) for name in names}
    candidates = []
    for name in name_by_path.values():
        step_folders = [str(folder) for folder in saved_steps(Path(name))]
        for place in step_folders or [name]:
            candidates.append(_Candidate(_step_of(Path(place)), place))
    return candidates


def _folder_or_hub_name(name: Name) -> str:
    """Return a folder's path, or a hub name as it was typed. As a path, a hub name would get a backslash on Windows."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder)
    return name if isinstance(name, str) else folder.as_posix()


def _step_of(folder: Path) -> int | None:
    """Return a checkpoint's step, from its folder's name or else from its trainer's state.

    For one of verl's inner folders, such as `global_step_10/actor/huggingface`, the outer folder's name counts.
    """
    inner_names = {part for place in _MODEL_PLACES for part in place.parts}
    outer_parts = [part for part in folder.parts if part not in inner_names]
    if folder.name in inner_names and outer_parts:
        return step_in(outer_parts[-1])

    step_in_name = step_in(folder.name)
    if step_in_name:
        return step_in_name
    try:
        state = json.loads((folder / TRAINER_STATE).read_bytes())
        return int(state["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        return step_in_name


def _checkpoint_or_reason(name: str, revision: str | None, base: ModelSource | None) -> ModelSource | str:
    """Return where to load a checkpoint and its tokenizer from, or the reason why it cannot be loaded."""
    path = Path(name)
    if not path.is_dir():
        try:
            return find_model(name, revision)
        except MissingRevision as error:
            return str(error)

    folder = _model_in(path)
    if folder is None:
        return _advice_on_shards(path) or f"{path.name} holds no configuration and weights that transformers can load."
    for file in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(file, "numpy"):  # this compares the file's length with its header, and reads no weights
                pass
        except (SafetensorError, OSError):
            return f"{path.name} could not be loaded: {file.name} is half-saved or damaged."
    try:
        model = find_model(folder, base=base)
    except AnchorLensError as error:
        return str(error)

    # Trainers often save no tokenizer with a checkpoint. Then one from a folder nearby serves, or the base model's.
    nearby = (ModelSource(str(folder / place), None) for place in _TOKENIZER_PLACES if has_tokenizer(folder / place))
    tokenizer_source = next(nearby, model.base or base)
    if tokenizer_source is None:
        return f"{folder} has no tokenizer; name the model before training with {argument('base')}."
    return replace(model, tokenizer=None if has_tokenizer(folder) else tokenizer_source)
