"""Retention measured while a `transformers` Trainer runs.

1. When training begins, make a `Tracker` for each metric. A resumed training loads the steps that it measured before.
2. Before the first step, every few steps and after the last, measure a copy of the model and restore the random state.
3. Store that step's measurements, write the tables anew, and log the step's values through the trainer.
4. When training ends, warn of the results' notes that have not been shown yet.
"""

import random
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import Trainer, TrainerCallback

from anchor_lens.data.grading import Grader
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, argument
from anchor_lens.fingerprints import content_hash
from anchor_lens.model.copying import bridge_on_copy
from anchor_lens.model.lens import Lens
from anchor_lens.model.loading import resolve_dtype
from anchor_lens.model.memory import release_memory
from anchor_lens.results.retention import Retention
from anchor_lens.results.settings import AUTO, GivenRefusal
from anchor_lens.retention.logs.tallies import logged_name
from anchor_lens.retention.logs.trainer_folder import run_name
from anchor_lens.retention.ratios import IDK_COLUMNS
from anchor_lens.retention.storage import refuse_earlier_format, save_tables
from anchor_lens.retention.study import SAMPLES, Snapshot, make_study
from anchor_lens.retention.tracker import Tracker
from anchor_lens.written import is_done, is_published, unpublish

_OUT_OF_MEMORY_ADVICE = (
    f"give the callback {argument('device', 'cpu')}, or measure the checkpoints, of which Lens.load holds one at a time"
)


class RetentionCallback(TrainerCallback):
    """Logs retention before the first step, every `every` steps and after the last.

    Add it with `trainer.add_callback(RetentionCallback(trainer, knowledge=questions))`. It measures a copy of the
    model, so training goes exactly as it would without it.

    Args:
        trainer: A `transformers` or TRL trainer. The results go to `retention/` in its output folder.
        knowledge: The questions on which to measure knowledge retention.
        replay: The questions on which to measure replay retention.
        every: The number of steps between measurements.
        name: What the run is called; by default after the output folder.
        tokenizer: A fast tokenizer, if the trainer has none.
        prompt: `few-shot`, `chat`, `thinking`, `context`, a template with {question}, or a `Prompt`.
        grader: `lexical`, `exact`, `substring` or a function.
        refusal_prompt: For `knowledge`, asks each question again with leave to say "I don't know". None skips that.
        layer: Where `knowledge` probes and splits; by default the middle layer.
        probe: The kind of that probe, as in `al.analyses.pathways`.
        balance: Whether right and wrong answers count equally in its fit; by default as in `pathways`.
        samples: How many answers `replay` draws for each question.
        temperature: At which it draws them, and its retries.
        seed: Seeds the folds, the sampling and the intervals.
        device: Where the copy of the model is measured; by default where the model is.
        dtype: The copy's precision.
    """

    def __init__(
        self,
        trainer: Trainer,
        *,
        knowledge: Iterable[Question] | None = None,
        replay: Iterable[Question] | None = None,
        every: int = 10,
        name: str | None = None,
        tokenizer: Any = None,
        prompt: Prompt | str | None = None,
        grader: Grader | str | None = None,
        refusal_prompt: GivenRefusal = AUTO,
        layer: int | None = None,
        probe: Any = "logistic",
        balance: bool | None = None,
        samples: int = SAMPLES,
        temperature: float = 1.0,
        seed: int = 0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | str | None = None,
    ) -> None:
        self._studies = {
            metric: make_study(
                questions, prompt, grader, refusal_prompt, layer, samples, temperature, seed, probe, balance
            )
            for metric, questions in (("knowledge", knowledge), ("replay", replay))
            if questions is not None
        }
        self._tokenizer = trainer.processing_class if tokenizer is None else tokenizer
        if not self._studies or every < 1:
            raise AnchorLensError("The callback needs questions for knowledge or replay, and `every` of at least 1.")
        if not getattr(self._tokenizer, "is_fast", False):
            raise AnchorLensError("The trainer has no fast tokenizer; pass one to the callback as tokenizer=...")
        if trainer.is_fsdp_enabled or _uses_zero_3(trainer):
            raise AnchorLensError("Weights sharded over processes cannot be copied; measure the checkpoints instead.")
        self._trainer = trainer
        self._every = every
        self._device = device
        self._dtype = resolve_dtype(dtype)
        self._folder = Path(trainer.args.output_dir or ".") / "retention"
        for metric in self._studies:
            refuse_earlier_format(self._folder / metric, "another output_dir, or that folder moved away")
        self._name = name or run_name(self._folder.parent)
        self._trackers: dict[str, Tracker] = {}
        self._warned: set[str] = set()
        self._last_measured_step: int | None = None

    @property
    def results(self) -> dict[str, Retention]:
        """What has been measured so far, by metric. Only the main process measures."""
        return {
            metric: tracker.result(self._name) for metric, tracker in self._trackers.items() if not tracker.is_empty
        }

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._trackers = {metric: Tracker(metric, study) for metric, study in self._studies.items()}
        for tracker in self._trackers.values():
            self._restore(tracker, state.global_step)
        without_reference = [tracker for tracker in self._trackers.values() if tracker.is_empty]
        self._measure(without_reference, state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % self._every == 0 or control.should_training_stop:
            self._measure(list(self._trackers.values()), state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The trainer also calls this after an early stop. By `on_train_end` it may have loaded the best checkpoint
        # in place of the last step's weights, so that would be too late to measure.
        if control.should_training_stop and state.global_step != self._last_measured_step:
            self._measure(list(self._trackers.values()), state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for result in self.results.values():
            for note in result.notes["note"]:
                self._warn_once(note)

    def _restore(self, tracker: Tracker, resumed_at: int) -> None:
        """Load the stored steps up to `resumed_at`, which is 0 for a new training, and delete all others.

        Steps after the checkpoint are about to be trained again, so their measurements no longer apply.
        """
        stored = {}
        for path in self._work_folder(tracker).glob("*"):
            if path.name.isdecimal() and is_published(path):
                stored[int(path.name)] = path

        starts_over = resumed_at == 0
        for step, path in sorted(stored.items()):
            if starts_over or step > resumed_at:
                unpublish(path)
            elif is_done(path):
                tracker.add(step, Snapshot.load(path))
            elif tracker.is_empty:  # the reference is damaged, and without it the later steps have no meaning
                starts_over = True
                unpublish(path)
            else:
                tracker.add_gap(step, "its stored measurements are damaged.")
        if tracker.is_empty and self._trainer.state.global_step:
            self._warn_once(f"No earlier {tracker.metric} measurements were found, so they start again at this step.")

    def _measure(self, trackers: list[Tracker], state: Any, control: Any) -> None:
        """Measure the present step for each tracker, save the results and log them."""
        if not trackers:
            return
        step = state.global_step
        self._last_measured_step = step
        logs: dict[str, float] = {}
        for tracker, outcome in zip(trackers, self._snapshots_or_reasons(trackers, step), strict=True):
            if isinstance(outcome, str):
                tracker.add_gap(step, outcome)
                self._warn_once(f"Step {step} is a gap: {outcome}")
            else:
                tracker.add(step, outcome)
                outcome.save(self._work_folder(tracker) / str(step))
            result = tracker.result(self._name)
            save_tables(result, self._folder / tracker.metric)
            logs |= _values_to_log(result, step)
            # The first step's notes are shown at once, while the user can still stop the training.
            if len(result.steps) == 1:
                for note in result.notes["note"]:
                    self._warn_once(note)
        # Logging clears the flag that asks for this step's loss, and a subclass's `log` would flush its own averages.
        should_log = control.should_log
        Trainer.log(self._trainer, logs)
        control.should_log = should_log

    def _snapshots_or_reasons(self, trackers: list[Tracker], step: int) -> Sequence[Snapshot | str]:
        """Return each tracker's measurements, or the reason why measuring failed.

        A failure at the reference step is raised. A later failure must not stop the training.
        """
        try:
            with _same_random_state(), warnings.catch_warnings(action="ignore", category=AnchorLensWarning):
                return self._measure_copy(trackers, step)
        except Exception as error:
            if any(tracker.is_empty for tracker in trackers):
                raise
            reason = str(error) or type(error).__name__
            return [reason] * len(trackers)
        finally:
            release_memory()

    def _measure_copy(self, trackers: list[Tracker], step: int) -> list[Snapshot]:
        model = self._trainer.accelerator.unwrap_model(self._trainer.model, keep_torch_compile=False)
        # A resumed training goes on in the reference's precision, or a change in rounding would pass for forgetting.
        reference_dtype = next((tracker.dtype for tracker in trackers if tracker.dtype), None)
        dtype = resolve_dtype(reference_dtype or self._dtype)
        bridge = bridge_on_copy(model, self._tokenizer, self._device, dtype, _OUT_OF_MEMORY_ADVICE)
        lens = Lens(bridge, tokenizer=self._tokenizer)
        return [tracker.measure(lens, step) for tracker in trackers]

    def _work_folder(self, tracker: Tracker) -> Path:
        """Return the folder of a tracker's stored steps. Other questions or settings get another folder."""
        return self._folder / tracker.metric / "work" / content_hash(tracker.study.record(tracker.metric))

    def _warn_once(self, note: str) -> None:
        if note not in self._warned:
            self._warned.add(note)
            warnings.warn(note, AnchorLensWarning, stacklevel=2)


def _values_to_log(result: Retention, step: int) -> dict[str, float]:
    """Return a step's numbers under their logged names, without those that are NaN.

    The I-don't-know rate is logged as a share like the others, so that the key has one scale in every trainer's log.
    """
    row = result.steps.set_index("step").drop(columns=["run", "metric"]).loc[step].to_dict()
    row |= {column: row[column] / 100 for column in IDK_COLUMNS if column in row}
    return {
        logged_name(result.metric, str(column)): float(value) for column, value in row.items() if not pd.isna(value)
    }


def _uses_zero_3(trainer: Trainer) -> bool:
    """Return whether the trainer uses stage 3 of DeepSpeed's ZeRO, which shards the weights over processes."""
    plugin = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    return bool(getattr(plugin, "zero_stage", 0) == 3)


@contextmanager
def _same_random_state() -> Iterator[None]:
    """Restore the global random state of Python, NumPy and torch on exit.

    Our own sampling uses none of them, but a user's grader or a library might, and that would change the training.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
