"""Finding a model by its name or folder, and what identifies its weights, without loading it."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from anchor_lens.errors import AnchorLensError, argument
from anchor_lens.fingerprints import file_hash

ADAPTER_CONFIG = "adapter_config.json"
_IDENTIFYING_FILES = (
    *("*.safetensors", "pytorch_model*.bin", "*.index.json", "adapter_*", "*config.json", "modeling_*.py"),
    *("token*", "vocab*", "merges*", "chat_*", "*_tokens*.json", "*.model"),
)


class MissingRevision(AnchorLensError):
    """The model is on the hub, but not at this revision."""


@dataclass(frozen=True)
class Loading:
    """How a model is placed in memory: the options of `Lens.load`."""

    dtype: Any = None
    device: Any = None
    device_map: str | dict[str, str | int] | None = None
    offload_folder: str | Path | None = None
    trust_remote_code: bool = False
    alone: bool = False


@dataclass(frozen=True)
class ModelSource:
    """Where a model's files are: on the hub at one commit, or in a folder."""

    name: str
    commit: str | None
    """The hub commit that the name and revision resolve to, or None for a folder."""
    n_layers: int | None = None
    base: "ModelSource | None" = None
    """If this is an adapter, the model that it adapts."""
    tokenizer: "ModelSource | None" = None
    """Where the tokenizer is, if not with the weights."""

    @property
    def place(self) -> str:
        """The commit or the resolved folder, which is the same however the model's name was spelled."""
        return self.commit or str(Path(self.name).resolve())

    @property
    def location(self) -> str:
        """The name by which the model loads from any working directory."""
        return self.name if self.commit else self.place

    def fingerprint(self) -> str:
        """Return the hub commit, or a digest of a folder's weights, configuration and tokenizer.

        The digest also covers an adapter's base, and a tokenizer that lies elsewhere.
        """
        if self.commit:
            return self.commit
        paths = {path for pattern in _IDENTIFYING_FILES for path in Path(self.name).glob(pattern)}
        digests = b"".join(bytes.fromhex(file_hash(path)) for path in sorted(paths) if path.is_file())
        for other in (self.base, self.tokenizer):
            if other:
                digests += other.fingerprint().encode()
        return f"sha256:{hashlib.sha256(digests).hexdigest()[:32]}"


def find_model(
    name: str | os.PathLike[str], revision: str | None = None, decoder: bool = True, base: ModelSource | None = None
) -> ModelSource:
    """Find a model in a folder or on the hub. Only its configuration is fetched.

    With `decoder`, a model that is not a decoder-only language model is refused. If the folder holds an adapter, `base`
    takes the place of the model that the adapter's configuration names.
    """
    folder = Path(name).expanduser()
    # Only a folder keeps the separators of Windows. A hub name may have come by way of a path.
    name = name.as_posix() if isinstance(name, PurePath) else os.fspath(name)
    if name and folder.is_dir():
        if folder.name in ("", ".."):  # "." and ".." would make no name for the model
            folder = folder.resolve()
        name = str(folder)
        config_path = folder / "config.json"
        commit = None
        if revision:
            raise AnchorLensError(f"A revision applies to a hub model, but {name} is a folder.")
        if (folder / ADAPTER_CONFIG).is_file():
            base = base or _base_of(folder)
            tokenizer = None if has_tokenizer(folder) else base
            return ModelSource(name, commit=None, n_layers=base.n_layers, base=base, tokenizer=tokenizer)
    else:
        is_spelled_as_path = name.startswith((".", "/", "~")) or "\\" in name or ":" in name
        if not is_spelled_as_path:
            name = name.rstrip("/")
        if is_spelled_as_path or name.count("/") > 1:  # a name on the hub has at most one slash
            raise AnchorLensError(f"There is no model folder at {name}.")
        config_path = _download_config(name, revision)
        commit = config_path.parent.name  # the hub's cache has a folder for each commit
    try:
        config = dict(json.loads(config_path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        raise AnchorLensError(f"{name} holds no readable config.json, so it is not a model.") from None
    if decoder:
        refuse_unless_decoder(name, config)
    text_config = config.get("text_config") or config
    n_layers = text_config.get("num_hidden_layers", text_config.get("n_layer"))
    return ModelSource(name, commit, n_layers)


def has_tokenizer(folder: Path) -> bool:
    return any(folder.glob("tokenizer*"))


def _base_of(adapter: Path) -> ModelSource:
    try:
        config = json.loads((adapter / ADAPTER_CONFIG).read_bytes())
        name = config["base_model_name_or_path"]
        if Path(name).resolve() == adapter.resolve():  # it would be its own base, without end
            raise ValueError
        return find_model(name, config.get("revision"))
    except (ValueError, KeyError, TypeError):
        raise AnchorLensError(
            f"The model that {adapter} adapts cannot be found; mend base_model_name_or_path in its {ADAPTER_CONFIG}, "
            f"or for retention name it with {argument('base')}."
        ) from None


def refuse_unless_decoder(name: str, config: dict[str, Any]) -> None:
    architectures = config.get("architectures") or ["ForCausalLM"]
    generates = any(kind.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for kind in architectures)
    if config.get("is_encoder_decoder") or not generates:
        raise AnchorLensError(f"{name} is a {architectures[0]}, but anchor-lens needs a decoder-only language model.")
    has_attention = "num_attention_heads" in config or "n_head" in config
    if "state_size" in config and not has_attention:
        raise AnchorLensError(f"{name} is a state-space model, which has no attention to knock out.")


def _download_config(name: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except GatedRepoError:
        raise AnchorLensError(f"{name} is gated; accept its terms on the hub and run `hf auth login`.") from None
    except RevisionNotFoundError:
        raise MissingRevision(f"{name} has no revision {revision!r}.") from None
    except (OSError, ValueError):
        wanted = f"{name!r} at revision {revision!r}" if revision else repr(name)
        raise AnchorLensError(
            f"Model {wanted} is not a folder and could not be fetched from the hub; "
            "check its spelling, your access and the network."
        ) from None
