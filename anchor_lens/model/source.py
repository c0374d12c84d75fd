"""Finding a model by its name or folder, and what identifies its weights, without loading it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from anchor_lens.errors import AnchorLensError

_IDENTIFYING_FILES = ("*.safetensors", "pytorch_model*.bin", "*config.json", "token*", "vocab*", "merges*", "chat_*")


class MissingRevision(AnchorLensError):
    """The model is on the hub, but not at this revision."""


@dataclass(frozen=True)
class ModelSource:
    name: str
    commit: str | None
    """The hub commit that the name and revision resolve to, or None for a folder."""
    n_layers: int | None

    def fingerprint(self) -> str:
        """The commit, or a digest of a folder's weights, configuration and tokenizer."""
        if self.commit:
            return self.commit
        digest = hashlib.sha256()
        for path in sorted({path for pattern in _IDENTIFYING_FILES for path in Path(self.name).glob(pattern)}):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"sha256:{digest.hexdigest()[:32]}"


def find_model(name: str, revision: str | None = None, decoder: bool = True) -> ModelSource:
    """Fetch only the configuration, and refuse at once what could never run."""
    if Path(name).is_dir():
        config_path, commit = Path(name) / "config.json", None
        if revision:
            raise AnchorLensError(f"A revision applies to a hub model, but {name} is a folder.")
    elif name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise AnchorLensError(f"There is no model folder at {name}.")
    else:
        config_path = _download_config(name, revision)
        commit = config_path.parent.name
    try:
        config = json.loads(config_path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        raise AnchorLensError(f"{name} holds no readable config.json, so it is not a model.") from None
    if decoder:
        refuse_unless_decoder(name, config)
    return ModelSource(name, commit, config.get("num_hidden_layers", config.get("n_layer")))


def refuse_unless_decoder(name: str, config: dict[str, Any]) -> None:
    architectures = config.get("architectures") or ["ForCausalLM"]
    generates = any(kind.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for kind in architectures)
    if config.get("is_encoder_decoder") or not generates:
        raise AnchorLensError(f"{name} is a {architectures[0]}, but anchor-lens needs a decoder-only language model.")
    if "state_size" in config and not {"num_attention_heads", "n_head"} & config.keys():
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
