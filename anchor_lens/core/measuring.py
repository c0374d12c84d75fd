"""The one function that takes measurements from a model. Analyses, runs, detectors and retention all use it.

For one batch of rows, in one workspace, so that each pass reuses the keys and values of the passes before it:

1. Answer the questions and, if asked, split the replies into segments. Or score the answers that are already there.
2. Draw each answer's control tokens.
3. Read the clean activations, at the answer and at the end of the prompt.
4. Read the activations under each cut, and under each draw of that cut's control.
5. Ask each question again, with leave to say "I don't know".

Grades play no part, except that a truncated answer is not read. So a shard can be regraded without the model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens import progress
from anchor_lens.core.cuts import Cut, cuts_of, knockout_of
from anchor_lens.core.random_control import INSERTED, random_span, with_unrelated
from anchor_lens.core.refusals import refusals_of
from anchor_lens.core.shards import CLEAN, PROMPT, REBATCHED, REFUSAL, Shard, attention_name, missing_span, unmeasurable
from anchor_lens.data.answer import Answer, Segment
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grader, grade
from anchor_lens.data.questions import Question
from anchor_lens.data.segments import Splitter
from anchor_lens.data.spans import Span, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import knockout_everywhere, knockout_site, reweight_attention
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import check_indices, check_vector_site
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.generation import answer_what_fits, encode_all
from anchor_lens.model.lens import Lens
from anchor_lens.model.sharding import rows_by_reply
from anchor_lens.results.settings import MeasureSettings, refusal_pool

Rows = Answers | Sequence[Question]
"""What is measured: answers, or questions that are answered first."""

# For the progress bar: how long a step takes beside the answering, as measured on the default run.
_TIME_OF_A_CUT = 0.55
_TIME_OF_ASKING_AGAIN = 1.3


@dataclass(frozen=True)
class Asking:
    """How questions are answered and graded."""

    encoder_for: Callable[[Any], Encoder]
    """Makes the encoder from a tokenizer. A Ray worker has the tokenizer, and loads any extractor for itself."""
    grader: Grader = grade
    splitter: Splitter | None = None
    """If given, each reply gives a row for each of its segments."""


@dataclass(frozen=True)
class Measuring:
    """What to take from the model. By default that is the clean activations alone."""

    settings: MeasureSettings
    asking: Asking | None = None
    """Needed only where the rows are questions."""
    cuts: Sequence[Cut] = ()
    has_controls: bool = False
    """Whether each cut's control is measured too, and for both the attention that they remove."""
    has_rounding_control: bool = False
    """Whether, in half precision, the clean activations are read a second time in other batches."""
    reads_activations: bool = True
    """If not, the questions are only answered and asked again."""

    @classmethod
    def for_analysis(cls, settings: MeasureSettings, asking: Asking | None = None) -> "Measuring":
        return cls(settings, asking, cuts_of(settings), has_controls=True, has_rounding_control=True)

    @classmethod
    def with_knockout(cls, settings: MeasureSettings, asking: Asking | None = None) -> "Measuring":
        return cls(settings, asking, [knockout_of(settings)])


def probed_layers(lens: Lens, settings: MeasureSettings) -> tuple[int, ...]:
    """Return the layers that the settings name, after checking the settings against the model."""
    knockout_site(settings.mode)
    layers = check_indices(settings.layers, lens.n_layers, "layer")
    for layer in layers:
        lens.runner.adapter.point(check_vector_site(settings.site), layer)
    return layers


def measure(lens: Lens, measuring: Measuring, rows: Rows) -> Shard:
    settings = measuring.settings
    answering_share = 1 / _time_in_answerings(measuring, _has_rebatched(lens, measuring))

    with progress.share(answering_share):
        workspace, answers = _answered(lens, measuring, rows)
    arrays = {}
    if measuring.reads_activations:
        answers = _with_control_spans(lens, answers, measuring)
        arrays = _activations(lens, workspace, measuring, answers, answering_share * _TIME_OF_A_CUT)
    del workspace  # the refusal prompts share no tokens with it

    pool = refusal_pool(settings.refusal_prompt)
    if pool and answers:
        with progress.share(answering_share * _TIME_OF_ASKING_AGAIN):
            arrays[REFUSAL] = refusals_of(lens, answers, pool)
    return Shard(answers, arrays)


def _activations(
    lens: Lens, workspace: Workspace, measuring: Measuring, answers: Answers, share_of_a_cut: float
) -> dict[str, ndarray]:
    """Return the clean and the cut activations. There are none if no answer can be read."""
    measurable = {row: answer for row, answer in enumerate(answers) if not unmeasurable(answer, measuring.settings)}
    if not measurable:
        return {}
    with progress.share(0.0):  # generation has recorded most of these
        reader = _Reader(lens, workspace, measuring, measurable, len(answers))
        arrays = {CLEAN: reader.clean, PROMPT: reader.activations(measurable, span("prompt").last())}
        weights = reader.attention(measurable) if measuring.has_controls else None

    if _has_rebatched(lens, measuring):
        with progress.share(share_of_a_cut):
            arrays[REBATCHED] = reader.rebatched(measurable)
    for cut in measuring.cuts:
        with_span = {row: answer for row, answer in measurable.items() if not missing_span(answer, cut.keys)}
        with progress.share(share_of_a_cut):
            arrays[cut.name] = reader.under_cut(with_span, cut.keys, cut.mode)
        if weights is None:
            continue
        arrays[attention_name(cut.name)] = reader.attention_to(with_span, cut.keys, weights)
        for draw, name in enumerate(cut.draw_names):
            with progress.share(share_of_a_cut):
                arrays[name], arrays[attention_name(name)] = reader.under_control(with_span, cut, draw, weights)
    return arrays


def _has_rebatched(lens: Lens, measuring: Measuring) -> bool:
    return measuring.has_rounding_control and lens.runner.rounding_depends_on_batch


def _time_in_answerings(measuring: Measuring, has_rebatched: bool) -> float:
    n_cut_passes = len(measuring.cuts)
    if measuring.has_controls:
        n_cut_passes += sum(cut.draws for cut in measuring.cuts)
    if has_rebatched:
        n_cut_passes += 1
    total = 1 + _TIME_OF_A_CUT * n_cut_passes
    return total + _TIME_OF_ASKING_AGAIN if measuring.settings.refusal_prompt else total


# 1. Answers


def _answered(lens: Lens, measuring: Measuring, rows: Rows) -> tuple[Workspace, Answers]:
    """Return the answers, and the workspace that now holds their keys and values."""
    settings = measuring.settings
    if isinstance(rows, Answers):
        workspace = lens.runner.workspace()
        return workspace, _rescored(lens, workspace, rows, settings)
    assert measuring.asking is not None
    encoder = measuring.asking.encoder_for(lens.tokenizer)
    prompts, unaskable = encode_all(encoder, rows, lens.context_length)
    sites = []
    if measuring.reads_activations:
        sites.append(settings.site)
    if measuring.has_controls:
        sites.append("pattern")
    workspace, answers, too_long = answer_what_fits(
        lens.runner, encoder, prompts, measuring.asking.grader, recorded_sites=sites, recorded_layers=settings.layers
    )
    replies = Answers(tuple(answers), lens.name, excluded=unaskable | too_long)
    splitter = measuring.asking.splitter
    return workspace, replies.segments(splitter, grader=measuring.asking.grader) if splitter else replies


def _rescored(lens: Lens, workspace: Workspace, answers: Answers, settings: MeasureSettings) -> Answers:
    """Give the answers this lens's log-probabilities, since another checkpoint may have written them."""
    rows = [row for row, answer in enumerate(answers) if answer.spans["answer"] and not unmeasurable(answer, settings)]
    for row in rows:
        refuse_another_tokenizer(lens, answers[row])

    # A row that is the beginning of a longer row of the same reply takes its scores from that one.
    source_of = {}
    for group in rows_by_reply([answers[row] for row in rows]):
        reply_rows = [rows[index] for index in group]
        longest = max(reply_rows, key=lambda row: len(answers[row].ids))
        for row in reply_rows:
            source_of[row] = longest if _begins(answers[row], answers[longest]) else row
    sources = list(dict.fromkeys(source_of.values()))
    readings = workspace.score([answers[row] for row in sources], span("prompt").after())
    reading_of = dict(zip(sources, readings, strict=True))

    rescored = list(answers)
    for row, source in source_of.items():
        n_scored = len(span("prompt").after().positions(answers[row]))
        logprobs = reading_of[source].logprobs[:n_scored].tolist()
        logits = reading_of[source].logits[:n_scored].tolist()
        rescored[row] = replace(answers[row], logprobs=tuple(logprobs), logits=tuple(logits))
    return replace(answers, rows=tuple(rescored))


def _begins(part: Answer, whole: Answer) -> bool:
    return part.spans["prompt"] == whole.spans["prompt"] and part.ids == whole.ids[: len(part.ids)]


def refuse_another_tokenizer(lens: Lens, answer: Answer) -> None:
    reply_ids = answer.ids[len(answer.spans["prompt"]) :]
    # The last bytes of a segment's last character may lie in the next segment's first token.
    text = answer.text[:-1] if isinstance(answer, Segment) else answer.text
    if text not in lens.tokenizer.decode(reply_ids, clean_up_tokenization_spaces=False):
        raise AnchorLensError(f"The ids of {answer.label} do not spell its answer in {lens.name}'s tokenizer.")


# 2. Control tokens


def _with_control_spans(lens: Lens, answers: Answers, measuring: Measuring) -> Answers:
    """Give each measurable answer a span for each draw of each control. Experiments and the report use these too."""
    settings = measuring.settings
    cuts = dict.fromkeys([*cuts_of(settings), *measuring.cuts])

    def with_spans(answer: Answer) -> Answer:
        if unmeasurable(answer, settings):
            return answer
        spans = {
            name: random_span(answer, cut.keys, lens.tokenizer, settings.seed, draw)
            for cut in cuts
            if not missing_span(answer, cut.keys)
            for draw, name in enumerate(cut.draw_names)
        }
        return answer.with_spans(**spans)

    return replace(answers, rows=tuple(map(with_spans, answers)))


# 3. and 4. Activations

_ByRow = Mapping[int, Answer]
_Weights = Mapping[int, ndarray]
"""By row, the attention of the token that is read, as [layer, key]. It is the mean over the heads."""


class _Reader:
    """Reads some of a batch's answers, given by their rows. Each array has all the rows, with NaN in the others."""

    def __init__(self, lens: Lens, workspace: Workspace, measuring: Measuring, answers: _ByRow, n_rows: int) -> None:
        self._lens = lens
        self._workspace = workspace
        self._settings = measuring.settings
        self._layers = probed_layers(lens, self._settings)
        self._at = span(self._settings.at).last()
        self._n_rows = n_rows
        self.clean = self.activations(answers, self._at)

    def activations(self, answers: _ByRow, at: Span, *hooks: Hook) -> Float[ndarray, "layer row feature"]:
        if not answers:
            return np.full_like(self.clean, np.nan)
        read = self._workspace.read(list(answers.values()), self._settings.site, at, self._layers, hooks)
        width = read[0][0, 0].numel()
        array = np.full((len(self._layers), self._n_rows, width), np.nan, dtype=np.float32)
        for row, activations in zip(answers, read, strict=True):
            array[:, row] = activations[0].flatten(1).numpy()
        return array

    def under_cut(self, answers: _ByRow, keys: Span | str, mode: str) -> Float[ndarray, "layer row feature"]:
        return self.activations(
            answers, self._at, knockout_everywhere(keys, mode, self._at, self._lens.runner.is_hybrid)
        )

    def rebatched(self, answers: _ByRow) -> Float[ndarray, "layer row feature"]:
        """Compute the same tokens as the knockout does, in other batches and with nothing cut."""
        in_reverse = dict(reversed(list(answers.items())))
        return self.activations(in_reverse, self._at, reweight_attention(1.0, self._settings.keys))

    def under_control(
        self, answers: _ByRow, cut: Cut, draw: int, weights: _Weights
    ) -> tuple[Float[ndarray, "layer row feature"], Float[ndarray, "layer row"]]:
        """Return the activations under one draw of a cut's control, and the attention that the draw removes."""
        name = cut.draw_names[draw]
        drawn = {row: answer for row, answer in answers.items() if answer.spans[name]}
        lengthened = {}
        for row, answer in answers.items():
            longer = with_unrelated(
                answer, cut.keys, self._lens.tokenizer, self._lens.context_length, self._settings.seed, draw
            )
            if longer:
                lengthened[row] = longer

        with progress.share(len(drawn) / max(1, len(answers))):
            activations = self.under_cut(drawn, name, cut.mode)
        removed = self.attention_to(drawn, name, weights)
        if lengthened:
            # The inserted tokens change the activations by being there. Only what cutting them changes is the control.
            rows = list(lengthened)
            with progress.share(len(rows) / len(answers) / 2):
                before = self.activations(lengthened, self._at)
            with progress.share(0.0):
                longer_weights = self.attention(lengthened)
            with progress.share(len(rows) / len(answers) / 2):
                after = self.under_cut(lengthened, INSERTED, cut.mode)
            activations[:, rows] = (self.clean + after - before)[:, rows]
            removed[:, rows] = self.attention_to(lengthened, INSERTED, longer_weights)[:, rows]
        return activations, removed

    def attention(self, answers: _ByRow) -> _Weights:
        patterns = self._workspace.read(list(answers.values()), "pattern", self._at, self._layers)
        return {row: pattern[0].numpy().mean(axis=1) for row, pattern in zip(answers, patterns, strict=True)}

    def attention_to(self, answers: _ByRow, keys: Span | str, weights: _Weights) -> Float[ndarray, "layer row"]:
        """How much of the read token's attention a cut of these keys removes. A token's attention to itself stays."""
        removed = np.full((len(self._layers), self._n_rows), np.nan, dtype=np.float32)
        for row, answer in answers.items():
            (query,) = self._at.positions(answer)
            earlier_keys = [key for key in span(keys).positions(answer) if key < query]
            removed[:, row] = weights[row][:, earlier_keys].sum(axis=1)
        return removed
