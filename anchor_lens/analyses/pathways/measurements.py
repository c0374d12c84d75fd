"""All that the pathway analysis takes from the model, one shard at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy import ndarray

from anchor_lens.analyses.pathways.arrays import Spill, whole
from anchor_lens.analyses.pathways.random_control import INSERTED, random_name, random_span, with_unrelated
from anchor_lens.analyses.pathways.refusals import as_asked, ask_again
from anchor_lens.analyses.pathways.shards import REBATCHED, Shard, unmeasurable
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grader, grade
from anchor_lens.data.prompts import Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Span, span
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import knockout, knockout_site, reweight_attention
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import check_indices, check_vector_site
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.generation import answer_what_fits, encode_all, shard_examples
from anchor_lens.model.lens import Lens
from anchor_lens.results.settings import MeasureSettings

Cuts = Literal["none", "knockout", "random", "all"]
"""Which passes are run. `random` adds the random cuts, and `all` in half precision also one that cuts nothing."""

MOST_BYTES_IN_MEMORY = 500_000_000


def cut_names(settings: MeasureSettings) -> list[str]:
    return ["knockout", *map(random_name, range(settings.draws))]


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
    cuts: Cuts = "all",
) -> Shard:
    """Generate, and run the knockouts while the keys and values are still at hand."""
    examples, skipped = encode_all(encoder, questions, lens.context_length)
    sites = [settings.site] if cuts == "none" else [settings.site, "pattern"]
    workspace, answers, too_long = answer_what_fits(
        lens._workspace, encoder, examples, grader, (), sites, settings.layers
    )
    return measure(lens, Answers(tuple(answers), lens.name, excluded=skipped | too_long), settings, workspace, cuts)


def measure(
    lens: Lens, answers: Answers, settings: MeasureSettings, workspace: Workspace | None = None, cuts: Cuts = "all"
) -> Shard:
    """Grades play no part beyond truncation, so that a shard can be regraded without the model."""
    if workspace is None:
        workspace = lens._workspace()
        answers = _rescored(lens, workspace, answers, settings)
    layers = probed_layers(lens, settings)
    at = span(settings.at).last()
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

    def activations(examples: Mapping[int, Example], where: Span, *hooks: Hook) -> ndarray:
        found = workspace.read(list(examples.values()), settings.site, where, layers, hooks)
        width = found[0][0, 0].numel() if found else arrays["clean"].shape[2]
        array = np.full((len(layers), len(items), width), np.nan, dtype=np.float32)
        for row, activation in zip(examples, found, strict=True):
            array[:, row] = activation[0].flatten(1).numpy()
        return array

    def attention(examples: Mapping[int, Example]) -> dict[int, ndarray]:
        patterns = workspace.read(list(examples.values()), "pattern", at, layers)
        return {row: pattern[0].numpy().mean(axis=1) for row, pattern in zip(examples, patterns, strict=True)}

    def knock_out(examples: Mapping[int, Example], cut: Span, weights: Mapping[int, ndarray]) -> list[ndarray]:
        """The activations under the cut, and the attention that it removes."""
        removed = np.full((len(layers), len(items)), np.nan, dtype=np.float32)
        for row, example in examples.items():
            query = at.positions(example)[0]
            removed[:, row] = weights[row][:, [key for key in cut.positions(example) if key < query]].sum(axis=1)
        return [activations(examples, at, knockout(keys=cut, mode=settings.mode)), removed]

    arrays: dict[str, ndarray] = {}
    usable = {row: items[row] for row in rows}
    arrays["clean"] = activations(usable, at)
    arrays["prompt"] = activations(usable, span("prompt").last())
    weights = attention(usable) if cuts != "none" else {}
    if cuts == "all" and lens._adapter.is_half_precision and not lens._alone:
        # The same tokens as under the knockout are computed again, in other batches, with nothing cut.
        arrays[REBATCHED] = activations(dict(reversed(usable.items())), at, reweight_attention(1.0, settings.keys))
    if cuts != "none":
        arrays["knockout"], arrays["knockout.attention"] = knock_out(usable, span(settings.keys), weights)
    for draw in range(settings.draws) if cuts in ("random", "all") else ():
        name = random_name(draw)
        how = (settings.keys, lens.tokenizer, lens.context_length, settings.seed, draw)
        after, removed = knock_out({row: own for row, own in usable.items() if own.spans[name]}, span(name), weights)
        longer = {row: edited for row, own in usable.items() if (edited := with_unrelated(own, *how))}
        if longer:
            before = activations(longer, at)
            own_rows = list(longer)
            cut, lost = knock_out(longer, span(INSERTED), attention(longer))
            after[:, own_rows] = (arrays["clean"] + cut - before)[:, own_rows]
            removed[:, own_rows] = lost[:, own_rows]
        arrays[name] = after
        arrays[f"{name}.attention"] = removed

    arrays["refusal"] = np.full((2, len(items)), np.nan)
    if isinstance(settings.refusal_prompt, Prompt):
        aside = settings.refusal_choice.set_aside if settings.refusal_choice else ()
        asked = [row for row in rows if items[row].question.id not in aside]
        arrays["refusal"][:, asked] = ask_again(lens, [as_asked(items[row]) for row in asked], settings.refusal_prompt)
    return Shard(answers, arrays)


def measure_all(lens: Lens, answers: Answers, settings: MeasureSettings, cuts: Cuts = "all") -> list[Shard]:
    """Activations that would take more than `MOST_BYTES_IN_MEMORY` in all go to disk, a shard at a time."""
    shards = []
    spill = None
    for examples in track(shard_examples(answers, lens._together), "Knocking out", "shard"):
        shard = measure(lens, replace(answers, rows=tuple(examples)), settings, cuts=cuts)
        bytes_an_answer = sum(whole(array).nbytes for array in shard.arrays.values()) / len(examples)
        if bytes_an_answer * len(answers) > MOST_BYTES_IN_MEMORY:
            spill = spill or Spill()
            shard = replace(shard, arrays=spill.moved_to_disk(shard.arrays))
        shards.append(shard)
    return shards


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
