"""What a job will cost in arithmetic, memory and disk, from the model's dimensions and the lengths of the texts.

1. Measure the prompts of a sample of the questions. A beginning that several share counts once, as in the engine.
2. Count the tokens that each step takes through the model. A step that covers only some layers counts in part.
3. A token costs two operations for each weight that it is multiplied by. Attention is left out of that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import mean
from typing import Any

from rapidfuzz.distance import Prefix

from anchor_lens.data.encoder import Encoder
from anchor_lens.data.prompts import Prompt, prompt_number
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.spans import Example
from anchor_lens.data.splitting import SENTENCES
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import check_indices
from anchor_lens.model.dimensions import Dimensions
from anchor_lens.model.generation import encode_each
from anchor_lens.model.sharding import shard_questions
from anchor_lens.results.settings import refusal_pool
from anchor_lens.results.tasks import ExperimentTask
from anchor_lens.runs.job import Job

ANALYSIS = "the analysis"
_SAMPLE = 320
"""As many questions as a processor's batch has, so that they share about as many tokens as they will in the run."""
_CHARACTERS_PER_TOKEN = 4
_SHORT_REPLY = 4
"""The tokens of a reply that ends with its line, as the built-in prompts' do."""
_TOKENS_OF_AN_ITEM = 5
_TOKENS_OF_A_SENTENCE = 25
_LAYERS_OF_HEADS = 4
"""How many layers' heads `head_knockout` cuts."""


@dataclass(frozen=True)
class Lengths:
    """The tokens of an average question."""

    whole_prompt: float
    own_prompt: float
    """Those that it shares with no other question of its batch."""
    from_question: float
    """From the start of the question or its passage to the end of the prompt. A cut computes most of them again."""
    own_refusal_prompt: float
    reply: float


def lengths_of(job: Job, questions: Questions, tokenizer: Any | None, reply: float | None = None) -> Lengths:
    """Without a tokenizer, the tokens are estimated from the characters. `reply` is a length that was measured."""
    prompt = job.recipe.prompt
    sample = list(questions.sample(_SAMPLE))
    per_token = 1 if tokenizer else _CHARACTERS_PER_TOKEN
    prompts, starts = zip(*_encoded(sample, prompt, tokenizer), strict=True)
    shows_passages = any(map(prompt._shows_passage, sample))
    pool = [replace(each, open_book=shows_passages) for each in refusal_pool(job.recipe.measure.refusal_prompt)]
    refusal_prompts = [
        ids
        for number, refusal_prompt in enumerate(pool)
        for ids, _ in _encoded([q for q in sample if prompt_number(q, len(pool)) == number], refusal_prompt, tokenizer)
    ]
    if reply is None:
        is_short = "\n" in prompt.stop and not (prompt.by_item or job.recipe.splitter)
        usual = min(_SHORT_REPLY, prompt.max_new_tokens) if is_short else prompt.max_new_tokens
        reply = mean(usual if q.prediction is None else 1 + len(q.prediction) / _CHARACTERS_PER_TOKEN for q in sample)
    return Lengths(
        whole_prompt=mean(map(len, prompts)) / per_token,
        own_prompt=_n_distinct(prompts) / len(prompts) / per_token,
        from_question=mean(len(ids) - start for ids, start in zip(prompts, starts, strict=True)) / per_token,
        own_refusal_prompt=_n_distinct(refusal_prompts) / len(sample) / per_token,
        reply=float(reply),
    )


def _encoded(questions: Sequence[Question], prompt: Prompt, tokenizer: Any | None) -> Iterator[tuple[Any, int]]:
    """Yield each prompt's ids, or else its characters, and the place at which its passage or question begins."""
    if tokenizer is None:
        for question in questions:
            text, fields = prompt._fill(question)
            yield text, min(start for start, _ in fields.values())
        return
    encoded = list(encode_each(Encoder(tokenizer, prompt), questions, context_length=10**9))
    examples = [example for example in encoded if isinstance(example, Example)]
    if questions and not examples:
        raise AnchorLensError(f"None of these questions can be asked: {encoded[0]}.")
    for example in examples:
        yield example.ids, min(example.spans["context"] + example.spans["question"], default=0)


def _n_distinct(sequences: Sequence[Any]) -> int:
    """Count the nodes of the sequences' trie. In sorted order, each shares the most with the one before it."""
    ordered = sorted(sequences)
    n_shared = sum(Prefix.similarity(*pair) for pair in pairwise(ordered))
    return sum(map(len, ordered)) - n_shared


@dataclass(frozen=True)
class Size:
    """One job on one dataset."""

    job: Job
    questions: Questions
    model: Dimensions
    lengths: Lengths
    bytes_per_number: int

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that are probed."""
        if not self.job.recipe.has_probes:
            return ()
        return check_indices(
            self.job.recipe.for_depth(self.model.n_layers).measure.layers, self.model.n_layers, "layer"
        )

    def operations(self) -> dict[str, float | None]:
        """The floating-point operations of the analysis and of each experiment, or None where they are not known."""
        tokens = {ANALYSIS: self._tokens_of_analysis()} | {
            task.name: self._tokens_of(task) for task in self.job.experiments
        }
        operations = {name: None if n is None else 2 * n * self.model.n_working_weights for name, n in tokens.items()}
        n_predictions = self.lengths.reply + (2 * _SHORT_REPLY if self.lengths.own_refusal_prompt else 0)
        of_logits = 2 * n_predictions * len(self.questions) * self.model.n_unembedding_weights
        return operations | {ANALYSIS: (operations[ANALYSIS] or 0) + of_logits}

    @property
    def _cut(self) -> float:
        """The tokens of one question under one cut. A cut begins within the question, and ends at the answer."""
        return self.lengths.from_question / 2 + self.lengths.reply

    @property
    def _depth(self) -> float:
        """The share of the layers that a read of the probed layers runs."""
        return (max(self.layers, default=0) + 1) / self.model.n_layers

    def _tokens_of_analysis(self) -> float:
        lengths = self.lengths
        tokens = lengths.own_prompt + lengths.reply
        if self.job.recipe.has_probes:
            tokens += self._n_cut_arrays * self._cut * self._depth
        if lengths.own_refusal_prompt:
            tokens += lengths.own_refusal_prompt + 1.5 * _SHORT_REPLY
        return tokens * len(self.questions)

    @property
    def _n_cut_arrays(self) -> int:
        """The knockout, the draws of its control, and in half precision the pass that measures rounding."""
        has_rebatched = self.bytes_per_number < 4 and not self.job.loading.alone
        return (2 if has_rebatched else 1) + self.job.recipe.measure.draws

    def _tokens_of(self, task: ExperimentTask) -> float | None:
        """Count as if every question were used. Most experiments leave some out, and so cost less."""
        clean = self.lengths.own_prompt + self.lengths.reply
        cut = self._cut
        # A sweep ends at its probe, which is one of the later half, and starts on average halfway there.
        probe_layer = self.layers[3 * len(self.layers) // 4] + 1
        to_probe = probe_layer / self.model.n_layers
        sweep = cut * to_probe / 2
        by_experiment = {
            "token_patching": 2 * (clean + cut) * self._depth,
            "answer_only": (clean + cut) * self._depth,
            "restated_subject": 4 * (clean + cut) * self._depth,
            "logit_lens": clean + len(self.layers) * self.model.n_unembedding_weights / self.model.n_working_weights,
            "saliency": 3 * (self.lengths.whole_prompt + self.lengths.reply) * to_probe,  # with its backward pass
            "window_knockout": clean * to_probe + 2 * probe_layer * sweep,
            "head_knockout": clean * to_probe
            + (probe_layer + 2 * min(_LAYERS_OF_HEADS, probe_layer) * self.model.n_heads) * sweep,
            # These passes run to the last layer, for the answer's log-probability.
            "activation_patching": 2 * clean + 2 * probe_layer * cut * (1 - to_probe / 2),
            "detection": (clean + cut) * self._depth,
        }
        if task.hook:
            per_question = 2 * (clean + cut) if task.hook.touches else self.lengths.whole_prompt + self.lengths.reply
        elif task.code is None and task.name in by_experiment:
            per_question = by_experiment[task.name]
        else:
            return None
        limit = task.arguments.get("limit")
        return per_question * (min(limit, len(self.questions)) if isinstance(limit, int) else len(self.questions))

    @property
    def weight_bytes(self) -> int:
        return self.model.n_weights * self.bytes_per_number

    @property
    def disk_bytes(self) -> int:
        """The activations, in float32: clean, at the end of the prompt, and under each cut."""
        width = self.model.width_of(self.job.recipe.measure.site)
        return 4 * (2 + self._n_cut_arrays) * len(self.layers) * width * round(self._n_rows)

    @property
    def _n_rows(self) -> float:
        splitter = self.job.recipe.splitter
        if splitter is None:
            return float(len(self.questions))
        tokens_of_a_segment = _TOKENS_OF_A_SENTENCE if splitter.identity == SENTENCES else _TOKENS_OF_AN_ITEM
        return len(self.questions) * max(1.0, self.lengths.reply / tokens_of_a_segment)

    @property
    def shard_bytes(self) -> float:
        """The keys, values and activations of the largest shard, which is the least that is run at once."""
        n_questions = max(map(len, shard_questions(self.questions, self.job.recipe.prompt)))
        n_tokens = self.lengths.whole_prompt + n_questions * (
            self.lengths.from_question + self.lengths.reply + self._cut
        )
        per_token = 2 * self.model.n_key_heads * self.model.d_head * self.model.n_layers * self.bytes_per_number
        # The activations are held three times: as they are read, as arrays, and split into shards.
        return n_tokens * per_token + 3 * self.disk_bytes * n_questions / len(self.questions)
