"""A generation that its caller watches, a step at a time, and may stop.

A token has activations only once the model has read it, in the pass that chooses the token after it. So each of the
engine's passes does two things here:

1. It yields a `Step` for the tokens that the pass has read, which the pass before it chose.
2. It chooses the next tokens. The caller is not shown those yet, and a row that it stops does not keep its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
from anchor_lens.data.batch_grading import before_judging, with_batch_verdicts
from anchor_lens.data.grading import Grade
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example
from anchor_lens.data.verdicts import with_grader_recorded
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.engine import decoding
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.generation import Continuation, add_token, answer_all
from anchor_lens.model.inquiry import Batch, Inquiry

_NOT_BEGUN = "the generation was left before its reply began"


@dataclass
class _Reply:
    """One question's reply, as far as it has come."""

    place: int
    prompt: Example
    written: Continuation = field(default_factory=Continuation)
    n_shown: int = 0
    """How many of its tokens the caller has seen."""
    is_finished: bool = False
    is_stopped: bool = False


@dataclass(frozen=True, eq=False)
class Step:
    """The token that each unfinished reply has just been given. Its tensors are on the processor."""

    rows: Int[Tensor, " row"]
    """The questions, by their places in the input."""
    tokens: Int[Tensor, " row"]
    """Each one's token id."""
    logprobs: Float[Tensor, " row"]
    """That token's log-probability, at a temperature of 1."""
    _activations: Float[Tensor, "row layer d_model"] | None = field(repr=False)
    _replies: list[_Reply] = field(repr=False)
    """It is emptied once the generation has moved on."""

    @property
    def activations(self) -> Float[Tensor, "row layer d_model"]:
        """The activations at those tokens, at the `site` and `layers` that were asked for."""
        if self._activations is None:
            raise AnchorLensError(
                'No activations were read; ask for them, as in lens.generate(..., site="resid_post").'
            )
        return self._activations

    def stop(self, where: Any = True) -> None:
        """End some replies with this step's token. Their answers get the grade `stopped`, and no other reply changes.

        Args:
            where: A truth value for each of `rows`; by default all are stopped.
        """
        if not self._replies:
            raise AnchorLensError("This step is over; only the latest step of a generation can stop a reply.")
        mask = where if isinstance(where, Tensor) else torch.from_numpy(np.array(where))
        if mask.dtype != torch.bool or mask.shape not in ((), self.rows.shape):
            raise AnchorLensError(
                f"stop takes a truth value for each of the step's {len(self.rows)} rows, not {mask.dtype} values "
                f"shaped {list(mask.shape)}."
            )
        for reply, is_stopped in zip(self._replies, mask.expand(self.rows.shape).tolist(), strict=True):
            reply.is_stopped |= is_stopped


class Generation:
    """Replies that are being written. Go through it for its `Step`s; `Lens.generate` makes one.

    No hook is attached and no lock is held between two steps, so the loop's body can use the lens. A loop that is left
    early can be taken up again, but not one whose pass failed, as for a question that is too long for the memory.
    The model's weights must not change meanwhile.
    """

    def __init__(self, inquiry: Inquiry, site: str | None, layers: Sequence[int]) -> None:
        self._inquiry = inquiry
        self._site = site
        self._layers = layers
        self._replies: dict[int, _Reply] = {}
        self._graded: dict[int, Answer] = {}
        self._steps: Iterator[Step] | None = None
        self._has_failed = False

    @property
    def questions(self) -> Sequence[Question]:
        """The questions as they were given. A step's `rows` index these."""
        return self._inquiry.questions

    def __repr__(self) -> str:
        return f"<Generation for {len(self.questions)} questions>"

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Step:
        if self._steps is None:
            self._steps = (step for batch in self._inquiry.batches for step in self._steps_of(batch))
        if self._has_failed:
            raise AnchorLensError(
                "This generation was interrupted within a pass and cannot go on; its `answers` are those so far."
            )
        self._has_failed = True  # unless the next line returns
        step = next(self._steps, None)
        self._has_failed = False
        if step is None:
            raise StopIteration
        return step

    @property
    def answers(self) -> Answers:
        """The answers so far, as `Lens.answer` gives them. If no step has been taken, all are taken now.

        A reply that was stopped, or that is still unfinished, has the tokens that its steps showed and the grade
        `stopped`. One that has not begun is in `excluded`.
        """
        if self._steps is None:
            for _ in self:
                pass
        # A reply in the latest step can still be stopped, so a finished one's grade is looked up only if it is not.
        finished = [reply for reply in self._replies.values() if reply.is_finished and not reply.is_stopped]
        ungraded = [reply for reply in finished if reply.place not in self._graded]
        graded = with_batch_verdicts(map(self._whole, ungraded), self._inquiry.grader)
        self._graded.update(zip((reply.place for reply in ungraded), graded, strict=True))

        answers = []
        excluded: dict[str, str] = {}
        for batch in self._inquiry.batches:
            excluded |= batch.unaskable
            for place, prompt in batch.prompts.items():
                reply = self._replies.get(place)
                if reply and (reply.is_stopped or (reply.n_shown and not reply.is_finished)):
                    answers.append(self._stopped(reply))
                elif place in self._graded:
                    answers.append(self._graded[place])
                else:
                    excluded[prompt.id] = _NOT_BEGUN
        return self._inquiry.collected(answers, excluded)

    def _whole(self, reply: _Reply) -> Answer:
        written = reply.written
        encoder = self._inquiry.encoder
        return encoder.answer(
            reply.prompt, written.ids, written.logprobs, written.logits, written.ended, self._inquiry.grader
        )

    def _stopped(self, reply: _Reply) -> Answer:
        written = reply.written
        shown = slice(reply.n_shown)
        answer = self._inquiry.encoder.answer(
            reply.prompt, written.ids[shown], written.logprobs[shown], written.logits[shown], False, before_judging
        )
        answer = with_grader_recorded(answer, self._inquiry.grader)
        return replace(answer, grade=Grade.STOPPED, reply_grade=None, cut_off=False)

    def _steps_of(self, batch: Batch) -> Iterator[Step]:
        inquiry = self._inquiry
        workspace = inquiry.runner.workspace()
        supplied = {place: prompt for place, prompt in batch.prompts.items() if prompt.question.prediction is not None}
        if supplied:
            scored = answer_all(workspace, inquiry.encoder, list(supplied.values()), inquiry.grader, inquiry.hooks)
            self._graded.update(zip(supplied, scored, strict=True))

        replies = [_Reply(place, prompt) for place, prompt in batch.prompts.items() if place not in supplied]
        self._replies |= {reply.place: reply for reply in replies}
        prompts = [reply.prompt for reply in replies]
        draws = list(map(inquiry.draws_for, prompts)) if inquiry.draws_for else None
        for chosen in workspace.watch(prompts, inquiry.hooks, draws, [self._site] if self._site else [], self._layers):
            active = [replies[row] for row in chosen.rows]
            step = self._step_of(active, chosen)
            is_over = [not self._goes_on(workspace, reply, chosen, index) for index, reply in enumerate(active)]
            if step:
                yield step
                step._replies.clear()
            for row, reply, has_ended in zip(chosen.rows, active, is_over, strict=True):
                if has_ended or reply.is_stopped:
                    chosen.stop(row)

    def _step_of(self, active: Sequence[_Reply], chosen: decoding.Step) -> Step | None:
        """Describe the tokens that a pass has read. A reply's first pass reads only its prompt."""
        indices = [index for index, reply in enumerate(active) if reply.written.ids]
        if not indices:
            return None
        shown = [active[index] for index in indices]
        for reply in shown:
            reply.n_shown = len(reply.written.ids)
        activations = None
        if self._site:
            activations = torch.cat([chosen.activations[index][self._site] for index in indices]).flatten(2)
        return Step(
            rows=torch.tensor([reply.place for reply in shown]),
            tokens=torch.tensor([reply.written.ids[-1] for reply in shown]),
            logprobs=torch.tensor([reply.written.logprobs[-1] for reply in shown]),
            _activations=activations,
            _replies=shown,
        )

    def _goes_on(self, workspace: Workspace, reply: _Reply, chosen: decoding.Step, index: int) -> bool:
        """Give a reply the token that was chosen for it, and return whether it needs another pass."""
        if reply.is_finished:
            return False
        encoder = self._inquiry.encoder
        scores = (chosen.logprobs[index], chosen.logits[index])
        if add_token(workspace, encoder, reply.prompt, reply.written, chosen.tokens[index], *scores):
            return True
        reply.is_finished = True
        # A token such as ".\n" ends the reply and is still part of the answer, so it must be read and shown too.
        ids = reply.written.ids
        _, answer_end = encoder.reply(ids).answer or (0, 0)
        return len(ids) > reply.n_shown and answer_end > len(encoder.decode(ids[:-1]))
