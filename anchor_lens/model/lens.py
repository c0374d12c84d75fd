"""`Lens`: a model that answers questions and shows its activations, under hooks."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd
import torch
from einops import rearrange, reduce
from jaxtyping import Float
from torch import Tensor

from anchor_lens import progress
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
from anchor_lens.data.encoder import Encoder, Pieces
from anchor_lens.data.extraction.extractors import Extractors
from anchor_lens.data.grading import Grader
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.spans import EVERY_TOKEN, AnyExample, Example, Span, span
from anchor_lens.errors import AnchorLensError, AnchorLensWarning, UndefinedError
from anchor_lens.hooks.hook import AnyHook, bind_hooks
from anchor_lens.hooks.sites import Layers, check_indices, check_vector_site, site_and_layers
from anchor_lens.model.copying import bridge_on_copy, refuse_unmeasurable
from anchor_lens.model.engine.checked_model import CheckedModel, EngineKind
from anchor_lens.model.engine.gradients import attention_attribution
from anchor_lens.model.engine.requests import Reading, padded_to
from anchor_lens.model.engine.workspace import Workspace
from anchor_lens.model.hook_points import is_other_hook_point, read_hook_point
from anchor_lens.model.inquiry import Inquiry
from anchor_lens.model.loading import load_bridge
from anchor_lens.model.runner import Runner
from anchor_lens.model.sharding import shard_rows
from anchor_lens.model.source import Loading, find_model
from anchor_lens.model.tokenizer_files import require_offsets, stock_tokenizer, tokenizer_of
from anchor_lens.model.turns import in_turn
from anchor_lens.model.watching import Generation

Texts = Iterable[Example | str] | Example | str
"""Answers or encoded texts. A plain string is encoded as it stands."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class SelfCheck:
    """How a model will be run, now that its knockouts are known to work."""

    engine: str
    error: float
    """The largest relative difference between that engine and a plain pass, a change of experts aside."""
    notes: tuple[str, ...]
    """Each fallback and its cause, as a sentence."""

    @classmethod
    def _of(cls, checked: CheckedModel) -> "SelfCheck":
        return cls(checked.engine.value, checked.error, checked.notes)


class Lens:
    """A language model that answers questions and shows its activations, with or without hooks.

    `lens.model` is the TransformerLens model, with its `run_with_cache`, its weights and its `cfg`.

    It keeps no activations between calls and leaves no hooks behind. What it returns is float32, on the processor.
    Calls from several threads take turns.

    TransformerLens makes its tokenizer add a BOS token, so the published one is loaded from the local cache instead.
    If that is missing or you have changed its vocabulary, the model's own is used.

    Args:
        model: A TransformerLens model, or a `transformers` or PEFT model. The latter two are copied as they are
            now, however they are split or quantised, so yours is never changed. `Lens.load` saves the memory of
            that copy.
        tokenizer: A fast tokenizer; by default the one that was published or saved with the model.
        name: What results call the model; by default its own name.
        alone: Read each example by itself, which is slow, so that no rounding depends on its batch.

    Example:
        lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
        lens.read(lens.answer("Who wrote Dune?"), site="mlp_out")
    """

    @in_turn
    def __init__(self, model: Any, *, tokenizer: Any = None, name: str | None = None, alone: bool = False) -> None:
        if hasattr(model, "set_attn_implementation") and not hasattr(model, "hook_dict"):
            suffix = " with its adapter" if hasattr(model, "peft_config") else ""
            name = name or f"{model.name_or_path or 'model'}{suffix}"
            refuse_unmeasurable(model, name)
            tokenizer = tokenizer_of(model) if tokenizer is None else tokenizer
            require_offsets(tokenizer, name)
            model = bridge_on_copy(model, tokenizer)
        elif tokenizer is None and hasattr(model, "tokenizer"):
            tokenizer = stock_tokenizer(model.tokenizer)
        self.runner = Runner(model, tokenizer, reads_alone=alone)
        self.model = model
        """The TransformerLens model: a `TransformerBridge`, or the `HookedTransformer` that was given."""
        self.tokenizer = tokenizer
        """The `transformers` tokenizer as it was published, which adds a BOS token only if its authors' does."""
        self.name: str = name or model.cfg.model_name
        self.revision: str | None = None
        """The hub commit that `load` loaded, or None for any other model."""
        require_offsets(self.tokenizer, self.name)

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        revision: str | None = None,
        dtype: torch.dtype | str | None = None,
        device: torch.device | str | None = None,
        device_map: str | dict[str, str | int] | None = None,
        offload_folder: str | Path | None = None,
        trust_remote_code: bool = False,
        alone: bool = False,
    ) -> "Lens":
        """Load a decoder-only language model. One that lacks any of its weights is refused.

        Args:
            model: A hub name, a model's folder, or a LoRA adapter's folder.
            revision: A hub model's branch, tag or commit.
            dtype: `float32`, `bfloat16` or `float16`; by default float32 if it fits.
            device: A torch device; by default a GPU if there is one.
            device_map: In place of `device`, how to split a large model over devices, as in `transformers`.
            offload_folder: Where weights that the device map sends to disk are kept.
            trust_remote_code: Whether to run code that comes with the model.
            alone: Read each example by itself, which is slow, so that no rounding depends on its batch.

        Returns:
            A lens on that model.
        """
        source = find_model(model, revision)
        bridge, tokenizer = load_bridge(source, Loading(dtype, device, device_map, offload_folder, trust_remote_code))
        lens = cls(bridge, tokenizer=tokenizer, name=source.name, alone=alone)
        lens.revision = source.commit
        return lens

    def __repr__(self) -> str:
        return f"<Lens on {self.name}: {self.n_layers} layers, {self.dtype}, {self.device}>"

    @property
    def n_layers(self) -> int:
        """The number of layers, which are counted from 0."""
        return self.runner.adapter.n_layers

    @property
    def n_heads(self) -> int:
        """The number of query heads."""
        return self.runner.adapter.n_heads

    @property
    def d_model(self) -> int:
        """The width of the residual stream."""
        return self.runner.adapter.d_model

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self.runner.adapter.context_length

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the weights."""
        return self.runner.adapter.dtype

    @property
    def device(self) -> torch.device:
        """Where the model takes its input."""
        return self.runner.adapter.device

    def check(self) -> SelfCheck:
        """Make sure that cutting attention works in this model, or raise an error.

        This runs by itself before the first use. A model that fails can still answer and be read, but not be cut.

        Returns:
            The `engine` that will run the model, its `error` against a plain pass, and `notes` on any fallback.
        """
        checked = self.runner.model_to_run()
        if checked.cut_problem:
            raise AnchorLensError(checked.cut_problem)
        return SelfCheck._of(checked)

    def answer(
        self,
        questions: Iterable[Question | str] | Question | str,
        *,
        prompt: Prompt | str | None = None,
        grader: Grader | str | None = None,
        extractors: Extractors | None = None,
        hooks: Iterable[AnyHook] = (),
        temperature: float = 0.0,
        seed: int = 0,
    ) -> Answers:
        """Answer questions, grade the answers, and find their spans.

        Args:
            questions: One or several `Question`s or strings. Without a gold answer the grade is `ungraded`.
                A question's own `prediction` is scored in place of generating one.
            prompt: `few-shot`, `chat`, `sentences`, `thinking`, `context`, `list`, a template with {question}, or a
                `Prompt`. By default it is `context` for a question with a passage, and `few-shot` for the others.
            grader: `lexical`, `exact`, `substring`, a function of the answer, the gold answers and the question, or
                what `al.batch_grader` made. By default it is `lexical`, and 20 or more questions that are mostly not
                English are refused.
            extractors: How the exact question and the exact answer are found; by default by rule.
            hooks: Interventions that act while the model answers. The span `generating` covers every token that chooses
                a token of the reply.
            temperature: 0 takes the likeliest token each time. Above 0, tokens are sampled.
            seed: A sample depends on this and on its question's id, and not on the other questions. A question that is
                given several times gets a new sample each time.

        Returns:
            The answers, in order. A question that cannot be asked is in their `excluded`, with a warning.
        """
        return self._inquiry(questions, prompt, grader, extractors, hooks, temperature, seed).answer_all()

    def generate(
        self,
        questions: Iterable[Question | str] | Question | str,
        *,
        site: str | None = None,
        layers: Layers = None,
        prompt: Prompt | str | None = None,
        grader: Grader | str | None = None,
        extractors: Extractors | None = None,
        hooks: Iterable[AnyHook] = (),
        temperature: float = 0.0,
        seed: int = 0,
    ) -> Generation:
        """Answer as `answer` does, a token at a time, so that you can watch the replies and stop any of them.

        Args:
            questions: As for `answer`. A question that brings its own `prediction` is scored, and is in no step.
            site: Where in a layer to read each new token, such as `resid_post`; by default nowhere.
            layers: The layers to read; by default all.
            prompt: As for `answer`.
            grader: As for `answer`.
            extractors: As for `answer`.
            hooks: As for `answer`.
            temperature: As for `answer`.
            seed: As for `answer`.

        Returns:
            The generation. Going through it gives its steps, and its `answers` are those so far.

        Example:
            generation = lens.generate(questions, site="resid_post", layers=[19])
            for step in generation:
                step.stop(step.logprobs < -5)
            generation.answers
        """
        if site is not None:
            site, layers = site_and_layers(site, layers)
            check_vector_site(site)
        elif layers is not None:
            raise AnchorLensError('To read these layers, also give a site, such as site="resid_post".')
        chosen_layers = check_indices(layers, self.n_layers, "layer")
        inquiry = self._inquiry(questions, prompt, grader, extractors, hooks, temperature, seed)
        return Generation(inquiry, site, chosen_layers)

    def _inquiry(
        self,
        questions: object,
        prompt: Prompt | str | None,
        grader: Grader | str | None,
        extractors: Extractors | None,
        hooks: Iterable[AnyHook],
        temperature: float,
        seed: int,
    ) -> Inquiry:
        wanted = "strings or questions; al.load_questions makes them"
        asked = questions if isinstance(questions, Questions) else _all_of(Question, questions, Question, wanted)
        encoder = Encoder(self.tokenizer, resolve_prompt(prompt), extractors)
        return Inquiry(self.runner, self.name, asked, encoder, grader, hooks, temperature, seed)

    def encode(self, text: str, answer: str | None = None, *, spans: Mapping[str, Pieces] | None = None) -> Answer:
        """Turn any text into tokens with named spans, to read or patch. The model does not run.

        Args:
            text: The text as the model shall see it. Only the tokenizer's own opening token is added, if it has one.
            answer: What follows the text, with its leading space. It becomes `answer` and `exact_answer`.
            spans: For each name, its words, or a (start, end) range of characters, or a list of those.
                `subject` and `property` together also become `exact_question`, which is otherwise found by rule,
                within `question`. Only `prompt` and the spans that you name can hold position 0.

        Returns:
            An `Answer` graded `ungraded`, with `ids`, `tokens` and `spans`.

        Example:
            lens.encode("The Eiffel Tower is in", answer=" Paris", spans={"subject": "Eiffel Tower"})
        """
        if not isinstance(text, str) or not isinstance(answer, str | None):
            raise AnchorLensError("`encode` takes one text and its answer, as strings; for several, call it on each.")
        if not text:
            raise AnchorLensError("There is no text to encode.")
        return Encoder(self.tokenizer, Prompt("{question}")).encode_text(text, answer or "", spans or {})

    def read(
        self,
        answers: Texts,
        site: str = "resid_post",
        at: Span | str = "exact_answer",
        *,
        pool: Literal["last", "first", "mean"] = "last",
        layers: Layers = None,
        hooks: Iterable[AnyHook] = (),
    ) -> Float[Tensor, "example layer d_model"]:
        """Read one activation vector for each answer and layer.

        Args:
            answers: What `answer` or `encode` made.
            site: Where in a layer to read, such as `resid_post`, `attn_out` or `mlp_out`. Heads come flattened.
                A hook name of TransformerLens, such as `blocks.5.hook_resid_post`, reads that one place.
            at: The span to read, such as `exact_answer` or `prompt`.
            pool: Whether to take the span's `last` token, its `first`, or the `mean` of all.
            layers: The layers to read; by default all.
            hooks: Interventions that act during the pass.

        Returns:
            A tensor [example, layer, d_model].
        """
        tokens = {"last": span(at).last(), "first": span(at).first(), "mean": span(at)}
        if pool not in list(tokens):
            raise AnchorLensError(f"Unknown pool {pool!r}; choose from {', '.join(tokens)}.")
        pooled = self._read_vectors(answers, site, tokens[pool], layers, hooks, _mean_over_tokens)
        return rearrange(pooled, "example layer ... -> example layer (...)")

    def stream(
        self,
        answers: Texts,
        site: str = "resid_post",
        at: Span | str | None = None,
        *,
        layers: Layers = None,
        hooks: Iterable[AnyHook] = (),
    ) -> list[Float[Tensor, "_token layer d_model"]]:
        """Read the activations at every position.

        Args:
            answers: What `answer` or `encode` made, or plain strings.
            site: Where in a layer to read, such as `resid_post`, `attn_out` or `mlp_out`. Heads come flattened.
                A hook name of TransformerLens, such as `blocks.5.hook_resid_post`, reads that one place.
            at: Read only this span's tokens.
            layers: The layers to read; by default all.
            hooks: Interventions that act during the pass.

        Returns:
            For each text a tensor [token, layer, d_model]. Without `at`, row i is position i of its `ids`.
        """
        where = EVERY_TOKEN if at is None else span(at)
        return self._read_vectors(answers, site, where, layers, hooks, lambda read: read.flatten(2))

    def attention(
        self, answers: Texts, at: Span | str = "exact_answer", *, layers: Layers = None, hooks: Iterable[AnyHook] = ()
    ) -> Float[Tensor, "example layer head key"]:
        """Read how much one token attends to each of those before it.

        Args:
            answers: What `answer` or `encode` made.
            at: The span whose last token attends.
            layers: The layers to read; by default all.
            hooks: Interventions that act during the pass.

        Returns:
            A tensor [example, layer, head, key]. Key j is position j of the answer's `ids`, and padding is 0.
        """
        examples = as_examples(self, answers)
        rows = self._read(examples, "pattern", span(at).last(), layers, hooks, lambda read: read[0])
        n_keys = max(len(example.ids) for example in examples)
        return torch.stack([padded_to(n_keys, row) for row in rows])

    def logprob(
        self, answers: Texts, at: Span | str = "answer", *, hooks: Iterable[AnyHook] = ()
    ) -> Float[Tensor, " example"]:
        """Measure how likely the model finds a span, given all that comes before it.

        Args:
            answers: What `answer` or `encode` made.
            at: The span to score.
            hooks: Interventions that act during the pass.

        Returns:
            For each answer, the sum of the natural logarithms of its tokens' probabilities.
        """
        readings = self._in_batches(answers, hooks, lambda workspace, batch, bound: workspace.score(batch, at, bound))
        return torch.stack([reading.logprobs.sum() for reading in readings])

    def read_with_logprob(
        self, answers: Texts, site: str, at: Span | str, layer: int, *, hooks: Iterable[AnyHook] = ()
    ) -> tuple[Float[Tensor, "example 1 d_model"], Float[Tensor, " example"]]:
        """Do `read` at one layer and `logprob` of the exact answer in a single pass.

        Args:
            answers: What `answer` or `encode` made.
            site: Where in the layer to read.
            at: The span whose last token is read.
            layer: The layer to read.
            hooks: Interventions that act during the pass.

        Returns:
            What those two methods return.
        """
        check_vector_site(site)

        def read_and_score(workspace: Workspace, batch: list[Example], bound: Sequence[AnyHook]) -> list[Reading]:
            return workspace.read_and_score(batch, site, span(at).last(), layer, span("exact_answer"), bound)

        readings = self._in_batches(answers, hooks, read_and_score)
        vectors = torch.cat([reading.activations[site] for reading in readings]).flatten(2)
        return vectors, torch.stack([reading.logprobs.sum() for reading in readings])

    @in_turn
    def unembed(self, stream: Float[Tensor, "example layer d_model"]) -> Float[Tensor, "example layer vocab"]:
        """Apply the model's final norm, output weights and any scale or cap on its logits, as the logit lens does.

        Args:
            stream: Vectors of the residual stream, such as `read` gives.

        Returns:
            The logits of the next token, if each vector had been the last layer's.
        """
        scale = self.runner.checked_model().logit_scale
        if scale is None:
            raise UndefinedError(f"The final norm and unembedding of {self.name} do not reproduce its logits.")
        return self.runner.adapter.unembed(stream, scale).cpu()

    @in_turn
    def attribute(
        self, answer: Example, site: str, at: Span | str, layer: int, loss: Callable[[Tensor], Tensor]
    ) -> Float[Tensor, "layer head query key"]:
        """Measure how much a function of one activation depends on each attention weight.

        Args:
            answer: One answer or encoded text.
            site: Where in the layer the activation is read.
            at: The span at whose last token it is read.
            layer: The layer in which it is read.
            loss: A differentiable function from that vector, in float64, to a number.

        Returns:
            Each weight times the loss's gradient for it, as [layer, head, query, key], in layers 0 to `layer`.
        """
        self.check()
        (layer,) = check_indices(layer, self.n_layers, "layer")
        (position,) = span(at).last().positions(answer)
        return attention_attribution(
            self.runner.checked_model(), answer.ids, check_vector_site(site), layer, position, loss
        )

    def sweep(self, answers: Iterable[AnyExample]) -> Iterator[tuple["Lens", list[AnyExample]]]:
        """Run many interventions on the same answers, without computing again what a hook cannot have changed.

        Args:
            answers: What `answer` or `encode` made.

        Returns:
            Batches of the answers, each with a lens that remembers its passes, so the weights must not change.
            After one read without hooks, that lens starts each pass at the first hooked token and layer.

        Example:
            for cached, batch in lens.sweep(answers):
                cached.logprob(batch)
                drops = [cached.logprob(batch, hooks=[knockout(layers=n)]) for n in range(lens.n_layers)]
        """
        checked = self.runner.model_to_run()
        if checked.engine is EngineKind.PACKED and not checked.skips_blocks:
            message = "This model cannot start a pass at a later layer, so a sweep runs all of them each time."
            warnings.warn(message, AnchorLensWarning, stacklevel=2)
        examples = list(answers)
        # One shard at a time on any device, since the streams that a sweep keeps are larger than its keys and values.
        for rows in progress.track(shard_rows(examples), "Sweeping", "questions", size=len):
            cached = copy(self)
            cached.runner = self.runner.for_sweep()
            yield cached, [examples[row] for row in rows]

    def _read_vectors(
        self,
        answers: Texts,
        site: str,
        at: Span,
        layers: Layers,
        hooks: Iterable[AnyHook],
        shrink: Callable[[Tensor], Tensor],
    ) -> list[Tensor]:
        """Do `_read` at one of our sites, or at any hook point of TransformerLens."""
        site, layers = site_and_layers(site, layers)
        if not is_other_hook_point(self.runner.adapter, site, layers):
            return self._read(answers, check_vector_site(site), at, layers, hooks, shrink)

        def read(workspace: Workspace, batch: list[Example], bound: Sequence[AnyHook]) -> Iterable[Tensor]:
            return (shrink(read_hook_point(workspace, example, site, at, bound)) for example in batch)

        return self._in_batches(answers, hooks, read)

    def _read(
        self,
        answers: Texts,
        site: str,
        at: Span,
        layers: Layers,
        hooks: Iterable[AnyHook],
        shrink: Callable[[Tensor], Tensor],
    ) -> list[Tensor]:
        """Read each example's activations, and keep only what `shrink` makes of them."""
        examples = as_examples(self, answers)
        chosen_layers = check_indices(layers, self.n_layers, "layer")
        for example in examples:  # so that a missing span fails now, and not in the last batch
            at.positions(example)

        def read(workspace: Workspace, batch: list[Example], bound: Sequence[AnyHook]) -> Iterable[Tensor]:
            return map(shrink, workspace.read(batch, site, at, chosen_layers, bound))

        return self._in_batches(examples, hooks, read)

    def _in_batches(
        self,
        answers: Texts,
        hooks: Iterable[AnyHook],
        work: Callable[[Workspace, list[Example], Sequence[AnyHook]], Iterable[Result]],
    ) -> list[Result]:
        examples = as_examples(self, answers)
        if not examples:
            raise AnchorLensError("There are no answers to read.")
        bound = bind_hooks(hooks, examples)
        return self.runner.map_batches(lambda batch: work(self.runner.workspace(), batch, bound), examples, "Reading")

    def _fingerprinted(self) -> object:
        config = getattr(self.runner.adapter.network, "config", self.model.cfg).to_dict() | {"_name_or_path": None}
        return self.runner.weights_digest() or self.name, config, self.tokenizer


def as_examples(lens: Lens, texts: Texts) -> list[Example]:
    return _all_of(Example, texts, lens.encode, "answers; Lens.answer and Lens.encode make them")


def _mean_over_tokens(activations: Float[Tensor, "token layer ..."]) -> Float[Tensor, "layer ..."]:
    return reduce(activations, "token layer ... -> layer ...", "mean")


def _all_of(kind: type, given: object, from_text: Callable[[str], object], wanted: str) -> list[Any]:
    """Return one or several things as a list of `kind`, with each string made into one by `from_text`."""
    if isinstance(given, pd.DataFrame | Mapping):  # going through these gives their column names
        raise AnchorLensError("Expected a list, not a table; pass one column, or read it with al.load_questions.")
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    items = [from_text(item) if isinstance(item, str) and item.strip() else item for item in several]
    if not all(isinstance(item, kind) for item in items):
        raise AnchorLensError(f"Expected a list of {wanted}.")
    return items
