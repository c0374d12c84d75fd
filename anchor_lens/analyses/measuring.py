"""All that the pathway analysis takes from the model, one shard at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.control import random_name, random_span
from anchor_lens.analyses.refusal import ask_again
from anchor_lens.data.answers import Answer, Answers
from anchor_lens.data.encoding import Encoder
from anchor_lens.data.grades import Grade, Grader
from anchor_lens.data.grading import grade
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Span, span
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import knockout, knockout_site
from anchor_lens.hooks.sites import check_indices, check_vector_site
from anchor_lens.model.answering import answer_all, encode_all
from anchor_lens.model.lens import Lens
from anchor_lens.model.selfcheck import relative_error
from anchor_lens.model.shards import shard_examples
from anchor_lens.model.workspace import Workspace
from anchor_lens.results.settings import MeasureSettings


@runtime_checkable
class Indexable(Protocol):
    """An array in memory, or one on disk that is read a layer at a time."""

    def __getitem__(self, index: int, /) -> ndarray: ...


@dataclass(frozen=True)
class Shard:
    """Answers and their measurements. An answer that could not be measured has NaN.

    `clean`, `prompt`, `knockout` and `random_<draw>` are activations, [layer, answer, feature].
    `<cut>.attention` is [layer, answer]. `refusal` is [spoken or probability, answer].
    """

    answers: Answers
    arrays: Mapping[str, Indexable]


def unmeasurable(answer: Answer, settings: MeasureSettings) -> str | None:
    if answer.grade is Grade.TRUNCATED:
        return "graded truncated"
    for wanted in (span(settings.keys), span(settings.at)):
        for name in sorted(wanted.names()):
            if not (found := answer.named_span(name)):
                return f"no {name}: {found.reason}"
        if not wanted.positions(answer):
            return f"span {wanted} is empty"
    return None


def probed_layers(lens: Lens, settings: MeasureSettings) -> tuple[int, ...]:
    """Check the settings against the model, before any long work."""
    knockout_site(settings.mode)
    layers = check_indices(settings.layers, lens.n_layers, "layer")
    for layer in layers:
        lens._adapter.point(check_vector_site(settings.site), layer)
    return layers


def answer_and_measure(
    lens: Lens,
    encoder: Encoder,
    questions: Sequence[Question],
    settings: MeasureSettings,
    grader: Grader = grade,
    controls: bool = True,
) -> Shard:
    """Generate, and run the knockouts while the keys and values are still at hand."""
    examples, skipped = encode_all(encoder, questions, lens.context_length)
    workspace = lens._workspace()
    answers = answer_all(workspace, encoder, examples, grader, record=[settings.site, "pattern"])
    return measure(lens, Answers(tuple(answers), lens.name, excluded=skipped), settings, workspace, controls)


def measure(
    lens: Lens, answers: Answers, settings: MeasureSettings, workspace: Workspace | None = None, controls: bool = True
) -> Shard:
    """Grades play no part beyond truncation, so that a shard can be regraded without the model.

    Without `controls` there are no random knockouts, which a detector has no use for.
    """
    if workspace is None:
        workspace = lens._workspace()
        answers = _rescored(lens, workspace, answers, settings)
    layers, at = probed_layers(lens, settings), span(settings.at).last()
    rows = [row for row, answer in enumerate(answers) if unmeasurable(answer, settings) is None]
    items = list(answers)
    for row in rows:
        draws = (
            random_span(items[row], settings.keys, lens.tokenizer, settings.seed, d) for d in range(settings.draws)
        )
        items[row] = items[row].with_spans(**{random_name(draw): drawn for draw, drawn in enumerate(draws)})
    answers = replace(answers, rows=tuple(items))
    if not rows:
        return Shard(answers, {})

    def activations(chosen: Sequence[int], where: Span, cut: Span | None = None) -> ndarray:
        hooks = [] if cut is None else [knockout(keys=cut, mode=settings.mode)]
        found = workspace.read([items[row] for row in chosen], settings.site, where, layers, hooks)
        width = found[0][0, 0].numel() if found else arrays["clean"].shape[2]
        array = np.full((len(layers), len(items), width), np.nan, dtype=np.float32)
        for row, activation in zip(chosen, found, strict=True):
            array[:, row] = activation[0].flatten(1).numpy()
        return array

    arrays: dict[str, ndarray] = {}
    arrays["clean"] = activations(rows, at)
    arrays["prompt"] = activations(rows, span("prompt").last())
    patterns = workspace.read([items[row] for row in rows], "pattern", at, layers)
    attention = {row: pattern[0].mean(dim=1).numpy() for row, pattern in zip(rows, patterns, strict=True)}
    cuts = {"knockout": span(settings.keys)} | {
        random_name(d): span(random_name(d)) for d in range(settings.draws) if controls
    }
    for name, cut in cuts.items():
        chosen = [row for row in rows if name == "knockout" or items[row].spans[name]]
        arrays[name] = activations(chosen, at, cut)
        removed = arrays[f"{name}.attention"] = np.full((len(layers), len(items)), np.nan, dtype=np.float32)
        for row in chosen:
            query = at.positions(items[row])[0]
            removed[:, row] = attention[row][:, [key for key in cut.positions(items[row]) if key < query]].sum(axis=1)

    arrays["refusal"] = np.full((2, len(items)), np.nan)
    if settings.refusal_prompt is not None:
        arrays["refusal"][:, rows] = ask_again(lens, [items[row].question for row in rows], settings.refusal_prompt)
    return Shard(answers, arrays)


def measure_all(lens: Lens, answers: Answers, settings: MeasureSettings, controls: bool = True) -> list[Shard]:
    shards = track(shard_examples(answers), "Knocking out", "shard")
    return [measure(lens, replace(answers, rows=tuple(shard)), settings, controls=controls) for shard in shards]


def refuse_another_model(
    lens: Lens,
    examples: Sequence[Example],
    reference: Float[ndarray, "example layer feature"],
    settings: MeasureSettings,
    layers: Sequence[int],
    fitted_on: str,
) -> None:
    """Names prove nothing: the lens must reproduce the first examples' activations, as they were probed."""
    expected, tolerance = torch.tensor(reference), 5e-2 if lens._adapter.is_half_precision else 1e-3
    try:
        found = lens.read(examples[: len(expected)], settings.site, settings.at, layers=layers)
    except (AnchorLensError, IndexError):  # another depth or vocabulary
        found = torch.empty(0)
    if not (found.shape == expected.shape and relative_error(found, expected) <= tolerance):
        raise AnchorLensError(
            f"These probes were fitted on {fitted_on}, and this lens gives other activations: "
            "it has another model, checkpoint, site, precision or weight processing."
        )


def _rescored(lens: Lens, workspace: Workspace, answers: Answers, settings: MeasureSettings) -> Answers:
    """The answers with this lens's log-probabilities, since another checkpoint may have written them."""
    scored = [answer for answer in answers if answer.spans["answer"] and not unmeasurable(answer, settings)]
    for answer in scored:
        spelled = lens.tokenizer.decode(answer.ids[len(answer.spans["prompt"]) :], clean_up_tokenization_spaces=False)
        if answer.text not in spelled:
            raise AnchorLensError(f"The ids of {answer.label} do not spell its answer in {lens.name}'s tokenizer.")
    rescored = {
        id(answer): replace(answer, logprobs=tuple(found.logprobs.tolist()), logits=tuple(found.logits.tolist()))
        for answer, found in zip(scored, workspace.score(scored, span("prompt").after()), strict=True)
    }
    rows = (rescored.get(id(answer), answer) for answer in answers)
    return replace(answers, rows=tuple(rows))
