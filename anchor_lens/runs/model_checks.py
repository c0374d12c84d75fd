"""The checks of a run that need its model. A worker makes them, before anything is measured."""

import warnings
from collections.abc import Sequence

from anchor_lens.core.measuring import probed_layers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensWarning
from anchor_lens.model.generation import encode_all
from anchor_lens.model.lens import Lens, SelfCheck
from anchor_lens.model.loading import dtype_name
from anchor_lens.results.manifest import ModelRecord
from anchor_lens.runs.job import Recipe


def describe_model(lens: Lens, recipe: Recipe, revision: str) -> ModelRecord:
    """Run the self-check, try the recipe against the model, and return what the run records of the model."""
    encoder = recipe.encoder(lens.tokenizer)
    with warnings.catch_warnings(action="ignore", category=AnchorLensWarning):  # the summary has the notes
        # Without probes nothing is cut, so a model whose cuts fail will do.
        check = lens.check() if recipe.has_probes else SelfCheck._of(lens.runner.model_to_run())
    layers = probed_layers(lens, recipe.for_depth(lens.n_layers).measure) if recipe.has_probes else ()
    return ModelRecord(
        revision=revision,
        dtype=dtype_name(lens.dtype),
        device=str(lens.device),
        layers=list(layers),
        n_layers=lens.n_layers,
        engine=check.engine,
        engine_error=check.error,
        notes=[*check.notes, *encoder.notes],
    )


def check_tokens(lens: Lens, recipe: Recipe, questions: Sequence[Question]) -> None:
    """Refuse now, and not in a late shard, a question with a token that the model has no row for."""
    if len(lens.tokenizer) > lens.model.cfg.d_vocab:
        prompts, _ = encode_all(Encoder(lens.tokenizer, recipe.prompt), questions, lens.context_length)
        lens.runner.refuse_unknown_tokens(prompts)
