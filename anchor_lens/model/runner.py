"""The `Runner`, through which the rest of the package reaches a lens's model. It is no part of the public interface."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from anchor_lens import progress
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import AnyExample, Example
from anchor_lens.errors import AnchorLensWarning
from anchor_lens.fingerprints import fingerprint
from anchor_lens.model import sharding
from anchor_lens.model.engine.adapters import adapt
from anchor_lens.model.engine.checked_model import CheckedModel, EngineKind
from anchor_lens.model.engine.foreign_hooks import carries_foreign_hooks, without_foreign_hooks
from anchor_lens.model.engine.selfcheck import check_model
from anchor_lens.model.engine.workspace import Workspace, refuse_unknown_tokens
from anchor_lens.model.tuning import adapter_settings
from anchor_lens.model.turns import in_turn

Result = TypeVar("Result")

_CACHE_SHARE = 0.25
"""Of the free memory, what a batch's keys and values may take."""
_MOST_SHARDS_ON_A_GPU = 16
_MOST_SHARDS_ON_A_PROCESSOR = 2
"""A processor gains little from more, and an interruption would lose more work."""


class Runner:
    """Checks a model once, splits work into batches that suit its device, and gives each batch a workspace."""

    def __init__(self, model: Any, tokenizer: Any, reads_alone: bool) -> None:
        self.adapter = adapt(model)
        self.tokenizer = tokenizer
        self._reads_alone = reads_alone
        self._checked: dict[tuple[object, ...], CheckedModel] = {}
        self._sweeps_workspace: Workspace | None = None

    @in_turn
    def checked_model(self) -> CheckedModel:
        """Return the self-check's record. It is made again if the model's dtype, device or processing has changed."""
        adapter = self.adapter
        state = (adapter.dtype, adapter.device, adapter.has_processed_weights)
        if state not in self._checked:
            with without_foreign_hooks(adapter), progress.share(0.0):
                self._checked = {state: check_model(adapter)}
            for note in self._checked[state].notes:
                warnings.warn(note, AnchorLensWarning, stacklevel=5)
        return self._checked[state]

    @in_turn
    def model_to_run(self) -> CheckedModel:
        """Return that record, with the slowest engine while the model carries hooks of the user's."""
        checked = self.checked_model()
        if not carries_foreign_hooks(self.adapter):
            return checked
        note = "The model carries hooks of its own, so it is run one example at a time."
        warnings.warn(note, AnchorLensWarning, stacklevel=5)
        return replace(checked, engine=EngineKind.SINGLE, error=0.0, notes=(note,))

    def workspace(self) -> Workspace:
        """Return a workspace with an empty cache. A sweep's runner returns the same workspace each time."""
        return self._sweeps_workspace or Workspace(self.model_to_run(), self.tokenizer, reads_alone=self._reads_alone)

    def for_sweep(self) -> "Runner":
        """Return a runner on the same model that remembers its passes."""
        runner = copy(self)
        runner._sweeps_workspace = Workspace(
            self.model_to_run(), self.tokenizer, reads_alone=self._reads_alone, keep_streams=True
        )
        return runner

    # Batches

    @in_turn
    def shards_at_once(self) -> int:
        """How many shards make a batch. Run together, shards make fewer and fuller passes."""
        most = _MOST_SHARDS_ON_A_GPU if self.adapter.device.type == "cuda" else _MOST_SHARDS_ON_A_PROCESSOR
        with_room = int(_CACHE_SHARE * self.adapter.cache_room() / sharding.SHARD_TOKENS)
        return max(1, min(most, with_room))

    def question_batches(self, questions: Sequence[Question], prompt: Prompt) -> list[list[Question]]:
        return sharding.shard_questions(questions, prompt, self.shards_at_once())

    def map_batches(
        self, work: Callable[[list[AnyExample]], Iterable[Result]], examples: Sequence[AnyExample], description: str
    ) -> list[Result]:
        """Call `work` on each batch of the examples, under a bar. Returns its result for each, in order."""
        results: dict[int, Result] = {}
        with progress.bar(description, len(examples)):
            for rows in sharding.shard_rows(examples, self.shards_at_once()):
                with progress.share(len(rows) / len(examples)):
                    results.update(zip(rows, work([examples[row] for row in rows]), strict=True))
        return [results[row] for row in range(len(examples))]

    # Facts about the model

    @property
    def rounding_depends_on_batch(self) -> bool:
        """Whether the rounding is coarse enough that an example's batch could change a probe's verdict."""
        return self.adapter.is_half_precision and not self._reads_alone

    @property
    def is_hybrid(self) -> bool:
        """Whether some layers are recurrent or convolutional. Those can hide a span only from all later tokens."""
        return bool(self.adapter.mixers)

    def refuse_unknown_tokens(self, examples: Iterable[Example]) -> None:
        refuse_unknown_tokens(self.adapter, self.tokenizer, examples)

    @in_turn
    def weights_digest(self) -> str | None:
        """A digest that is the same for equal weights however they were stored, or None if some are offloaded."""
        weights = list(self.adapter.network.parameters())
        if any(weight.is_meta for weight in weights):
            return None
        return fingerprint([weights, adapter_settings(self.adapter.network)])
