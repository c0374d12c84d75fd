"""All that the pathway analysis takes from the model, one shard at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.pathways.shards import REBATCHED, Shard, unmeasurable
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder
from anchor_lens.data.grading import Grader, grade, is_refusal
from anchor_lens.data.prompts import REFUSAL, Prompt
from anchor_lens.data.questions import Question
from anchor_lens.data.spans import Example, Positions, Span, span
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import knockout, knockout_site, reweight_attention
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import check_indices, check_vector_site
from anchor_lens.model.engine.selfcheck import relative_errors
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.generation import answer_all, encode_all, encode_each, generate, score_replies, shard_examples
from anchor_lens.model.lens import Lens
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.stats.bootstrap import random_stream

TOO_FEW = "too few other tokens in the question"
Cuts = Literal["none", "knockout", "random", "all"]
"""Which passes are run. `random` adds the random cuts, and `all` in half precision also one that cuts nothing."""


def control_pool(example: Example, keys: Span | str, tokenizer: Any) -> list[int]:
    """List the tokens from which a random control is drawn.

    Args:
        example: An answer or an encoded text.
        keys: The span that the real intervention acts on.
        tokenizer: The lens's tokenizer.

    Returns:
        The positions of the question's other tokens, without punctuation, special tokens or the attention sink at 0.
    """

    def is_wordlike(token: int) -> bool:
        # One byte of a longer character decodes to the replacement character.
        letters = (c.isalnum() or c == "\N{REPLACEMENT CHARACTER}" for c in tokenizer.decode([token]))
        return any(letters) and token not in special

    special = set(tokenizer.all_special_ids)
    others = (span("question") - keys).positions(example)
    return [at for at in others if at > 0 and is_wordlike(example.ids[at])]


def random_span(example: Example, keys: Span | str, tokenizer: Any, seed: int, draw: int = 0) -> Positions:
    """A draw that depends on the seed and the question alone, not on its batch or shard."""
    pool, count = control_pool(example, keys, tokenizer), len(span(keys).positions(example))
    if len(pool) < count:
        return Positions(reason=TOO_FEW)
    stream = random_stream(seed, "control", example.question.id, draw)
    return Positions(stream.choice(pool, count, replace=False).tolist())


def random_name(draw: int) -> str:
    return f"random_{draw}"


def cut_names(settings: MeasureSettings) -> list[str]:
    return ["knockout", *map(random_name, range(settings.draws))]


def ask_again(
    lens: Lens, questions: Sequence[Question], prompt: Prompt
) -> tuple[Float[ndarray, " row"], Float[ndarray, " row"]]:
    """Whether the model refuses (1 or 0), and the probability of the whole refusal phrase.

    Both are NaN for a question that this prompt cannot ask, and the first for an empty reply.
    """
    encoder, workspace = Encoder(lens.tokenizer, prompt), lens._workspace()
    encoded = list(encode_each(encoder, questions, lens.context_length, reply=REFUSAL))
    rows = [row for row, example in enumerate(encoded) if isinstance(example, Example)]
    examples = [example for example in encoded if isinstance(example, Example)]
    replies = generate(workspace, encoder, examples)
    # Where the model spoke the phrase, its probability is already known.
    phrases = [list(encoder.continuation_ids(example, REFUSAL)) for example in examples]
    said = [reply.ids[: len(phrase)] == phrase for reply, phrase in zip(replies, phrases, strict=True)]
    unsaid = [(example, REFUSAL) for example, known in zip(examples, said, strict=True) if not known]
    scored = iter(score_replies(workspace, encoder, unsaid))

    spoken, probability = np.full(len(questions), np.nan), np.full(len(questions), np.nan)
    for row, reply, phrase, known in zip(rows, replies, phrases, said, strict=True):
        probability[row] = np.exp(sum((reply if known else next(scored)).logprobs[: len(phrase)]))
        if (answer := encoder.reply(reply.ids).answer) and answer[0] < answer[1]:
            spoken[row] = is_refusal(encoder.decode(reply.ids)[slice(*answer)])
    return spoken, probability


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
    workspace = lens._workspace()
    answers = answer_all(workspace, encoder, examples, grader, record=[settings.site, *["pattern"] * (cuts != "none")])
    return measure(lens, Answers(tuple(answers), lens.name, excluded=skipped), settings, workspace, cuts)


def measure(
    lens: Lens, answers: Answers, settings: MeasureSettings, workspace: Workspace | None = None, cuts: Cuts = "all"
) -> Shard:
    """Grades play no part beyond truncation, so that a shard can be regraded without the model."""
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

    def activations(chosen: Sequence[int], where: Span, *hooks: Hook) -> ndarray:
        found = workspace.read([items[row] for row in chosen], settings.site, where, layers, hooks)
        width = found[0][0, 0].numel() if found else arrays["clean"].shape[2]
        array = np.full((len(layers), len(items), width), np.nan, dtype=np.float32)
        for row, activation in zip(chosen, found, strict=True):
            array[:, row] = activation[0].flatten(1).numpy()
        return array

    arrays: dict[str, ndarray] = {}
    arrays["clean"] = activations(rows, at)
    arrays["prompt"] = activations(rows, span("prompt").last())
    patterns = workspace.read([items[row] for row in rows], "pattern", at, layers) if cuts != "none" else []
    attention = {row: pattern[0].numpy().mean(axis=1) for row, pattern in zip(rows, patterns, strict=False)}
    if cuts == "all" and lens._adapter.is_half_precision and not lens._alone:
        # The same tokens as under the knockout are computed again, in other batches, with nothing cut.
        arrays[REBATCHED] = activations(rows[::-1], at, reweight_attention(1.0, settings.keys))
    for name in {"none": [], "knockout": ["knockout"]}.get(cuts, cut_names(settings)):
        cut = span(settings.keys if name == "knockout" else name)
        chosen = [row for row in rows if name == "knockout" or items[row].spans[name]]
        arrays[name] = activations(chosen, at, knockout(keys=cut, mode=settings.mode))
        removed = arrays[f"{name}.attention"] = np.full((len(layers), len(items)), np.nan, dtype=np.float32)
        for row in chosen:
            query = at.positions(items[row])[0]
            removed[:, row] = attention[row][:, [key for key in cut.positions(items[row]) if key < query]].sum(axis=1)

    arrays["refusal"] = np.full((2, len(items)), np.nan)
    if settings.refusal_prompt is not None:
        arrays["refusal"][:, rows] = ask_again(lens, [items[row].question for row in rows], settings.refusal_prompt)
    return Shard(answers, arrays)


def measure_all(lens: Lens, answers: Answers, settings: MeasureSettings, cuts: Cuts = "all") -> list[Shard]:
    shards = track(shard_examples(answers, lens._together), "Knocking out", "shard")
    return [measure(lens, replace(answers, rows=tuple(shard)), settings, cuts=cuts) for shard in shards]


def refuse_another_model(
    lens: Lens,
    examples: Sequence[Example],
    reference: Float[ndarray, "example layer feature"],
    settings: MeasureSettings,
    layers: Sequence[int],
    fitted_on: str,
) -> None:
    """Names prove nothing: the lens must reproduce the first examples' activations, as they were probed."""
    expected = torch.tensor(reference)
    try:
        found = lens.read(examples[: len(expected)], settings.site, settings.at, layers=layers)
    except (AnchorLensError, IndexError):  # another depth or vocabulary
        found = torch.empty(0)
    errors = relative_errors(found, expected) if found.shape == expected.shape else torch.ones(1)
    # In half precision, rounding alone moves single vectors far.
    if not (errors.median() <= 5e-2 if lens._adapter.is_half_precision else errors.max() <= 1e-3):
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
