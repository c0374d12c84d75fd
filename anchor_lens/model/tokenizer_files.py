"""Loading a model's tokenizer as its authors published it, in the form that gives each token's characters."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from anchor_lens.errors import AnchorLensError
from anchor_lens.model.source import ModelSource, find_model, has_tokenizer

# Beside a tekken.json, transformers would prefer mistral-common's tokenizer, which gives no offsets.
WITH_OFFSETS = {"mistral_format": False}
_TRIAL = "What is it"


def load_tokenizer(source: ModelSource, trust_remote_code: bool = False) -> Any:
    """Load a tokenizer, and refuse it if it cannot spell a trial text."""
    remedy = "copy all of the tokenizer's files there, above all tokenizer.json and tokenizer_config.json"
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            source.name, revision=source.commit, trust_remote_code=trust_remote_code, **WITH_OFFSETS
        )
        spelled = tokenizer.decode(tokenizer.encode(_TRIAL, add_special_tokens=False), skip_special_tokens=True)
    except Exception as error:  # each of the formats fails in its own way
        if "trust_remote_code" in str(error):
            raise
        raise AnchorLensError(f"The tokenizer in {source.name} is incomplete or damaged; {remedy}.") from error
    # Without its vocabulary a tokenizer loads all the same, and knows only its special tokens.
    if not str(spelled).strip() and len(tokenizer) <= len(tokenizer.get_added_vocab()) + 8:
        raise AnchorLensError(f"The tokenizer in {source.name} has no vocabulary; {remedy}.")
    return tokenizer


def tokenizer_of(model: Any) -> Any:
    """Load the tokenizer that was published or saved with a `transformers` model."""
    try:
        source = find_model(model.name_or_path, getattr(model.config, "_commit_hash", None))
    except AnchorLensError:
        source = None
    if source is None or not (source.commit or has_tokenizer(Path(source.name))):
        raise AnchorLensError("This model's tokenizer cannot be found; pass one as Lens(model, tokenizer=...).")
    return load_tokenizer(source)


def stock_tokenizer(wrapped: Any) -> Any:
    """Return the published form of TransformerLens's tokenizer, which it has made add a BOS token to every text.

    `wrapped` itself is returned if the published files are not at hand, or if the user has changed it.
    """
    if wrapped is None:
        raise AnchorLensError("This model has no tokenizer; pass one as Lens(model, tokenizer=...).")
    try:
        stock = AutoTokenizer.from_pretrained(
            wrapped.name_or_path, local_files_only=True, trust_remote_code=False, **WITH_OFFSETS
        )
    except (OSError, ValueError):
        return wrapped
    # A user's added tokens or chat template must survive.
    is_unchanged = stock.get_vocab() == wrapped.get_vocab() and stock.chat_template == wrapped.chat_template
    return stock if is_unchanged else wrapped


def require_offsets(tokenizer: Any, model: str) -> None:
    if not getattr(tokenizer, "is_fast", False):
        remedy = "; load it with mistral_format=False" if "Mistral" in type(tokenizer).__name__ else ""
        raise AnchorLensError(f"The tokenizer of {model} gives no offsets, so spans cannot be found{remedy}.")
