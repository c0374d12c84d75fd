"""`Lens`: a model that answers questions and shows its activations, under hooks."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from einops import rearrange, reduce
from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.answers import Answer, Answers, resolve_grader
from anchor_lens.data.encoding import Encoder
from anchor_lens.data.grades import Grader
from anchor_lens.data.locating import Extractors
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.data.questions import Question, Questions
from anchor_lens.data.spans import Example, Span, span
from anchor_lens.display import track
from anchor_lens.errors import AnchorLensError, AnchorLensWarning
from anchor_lens.hooks.binding import AnyHook, bind_hooks
from anchor_lens.hooks.sites import Layers, check_indices, check_vector_site
from anchor_lens.model.adapters import adapt
from anchor_lens.model.answering import answer_all, encode_all
from anchor_lens.model.engines import SingleEngine
from anchor_lens.model.loading import load_bridge, stock_tokenizer
from anchor_lens.model.selfcheck import EngineType, SelfCheck, check_knockouts_bite, choose_engine, find_token_axes
from anchor_lens.model.shards import shard_examples, shard_questions
from anchor_lens.model.source import Loading, find_model
from anchor_lens.model.workspace import Workspace, pad_keys, refuse_unknown_tokens

Item = TypeVar("Item")


class Lens:
    """Wraps a TransformerLens model. It keeps no activations between calls, and leaves no hooks."""

    def __init__(self, model: Any, *, tokenizer: Any = None, name: str | None = None) -> None:
        self._adapter = adapt(model)
        self.model = model
        self.tokenizer = stock_tokenizer(model.tokenizer) if tokenizer is None else tokenizer
        self.name: str = name or model.cfg.model_name
        self._checked: dict[tuple[torch.dtype, torch.device], tuple[EngineType, SelfCheck]] = {}
        if not self.tokenizer.is_fast:
            raise AnchorLensError(f"The tokenizer of {self.name} gives no offsets, so spans cannot be found.")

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
    ) -> "Lens":
        """Load a decoder from the hub or a folder: on a GPU if there is one, in float32 if it fits.

        `device_map` and `offload_folder` split a large model over devices, as in `transformers`.
        """
        source = find_model(str(model), revision)
        bridge, tokenizer = load_bridge(source, Loading(dtype, device, device_map, offload_folder, trust_remote_code))
        return cls(bridge, tokenizer=tokenizer, name=source.name)

    def __repr__(self) -> str:
        return f"<Lens on {self.name}: {self.n_layers} layers, {self.dtype}, {self.device}>"

    @property
    def n_layers(self) -> int:
        return self._adapter.n_layers

    @property
    def n_heads(self) -> int:
        """The number of query heads."""
        return self._adapter.n_heads

    @property
    def d_model(self) -> int:
        return self._adapter.d_model

    @property
    def context_length(self) -> int:
        return self._adapter.context_length

    @property
    def dtype(self) -> torch.dtype:
        return self._adapter.dtype

    @property
    def device(self) -> torch.device:
        return self._adapter.device

    def check(self) -> SelfCheck:
        """Refuse a model whose knockouts do nothing, and say how it will be run. Runs before first use."""
        return self._engine()[1]

    def answer(
        self,
        questions: Iterable[Question],
        *,
        prompt: Prompt | str = "few-shot",
        grader: Grader | str = "lexical",
        extractors: Extractors | None = None,
        hooks: Iterable[AnyHook] = (),
    ) -> Answers:
        """Generate greedily, grade, and locate spans. A question's own `prediction` is used as given."""
        dataset = questions.name if isinstance(questions, Questions) else "questions"
        questions = _all_of(Question, questions, "al.load_questions makes them")
        encoder, judge = Encoder(self.tokenizer, resolve_prompt(prompt), extractors), resolve_grader(grader)
        shards = [encode_all(encoder, s, self.context_length) for s in shard_questions(questions, encoder.prompt)]
        everyone = [example for examples, _ in shards for example in examples]
        refuse_unknown_tokens(self._adapter, self.tokenizer, everyone)
        hooks = bind_hooks(hooks, everyone)
        answers: list[Answer] = []
        excluded: dict[str, str] = {}
        for examples, skipped in track(shards, "Answering", "shard"):
            answers += answer_all(self._workspace(), encoder, examples, judge, hooks)
            excluded |= skipped
        if excluded:
            reasons = "; ".join(sorted(set(excluded.values())))
            warnings.warn(f"{len(excluded)} questions were skipped: {reasons}.", AnchorLensWarning, stacklevel=2)
        return Answers(tuple(answers), self.name, dataset, excluded)

    def read(
        self,
        answers: Iterable[Example],
        site: str = "resid_post",
        at: Span | str = "exact_answer",
        *,
        pool: Literal["last", "first", "mean"] = "last",
        layers: Layers = None,
        hooks: Iterable[AnyHook] = (),
    ) -> Float[Tensor, "example layer d_model"]:
        """The activations at a span, a row per answer. Sites with heads come with them flattened."""
        tokens = {"last": span(at).last(), "first": span(at).first(), "mean": span(at)}
        if pool not in list(tokens):
            raise AnchorLensError(f"Unknown pool {pool!r}; choose from {', '.join(tokens)}.")
        rows = self._read(answers, check_vector_site(site), tokens[pool], layers, hooks)
        pooled = [reduce(row, "token layer ... -> layer ...", "mean") for row in rows]
        return rearrange(pooled, "example layer ... -> example layer (...)")

    def attention(
        self,
        answers: Iterable[Example],
        at: Span | str = "exact_answer",
        *,
        layers: Layers = None,
        hooks: Iterable[AnyHook] = (),
    ) -> Float[Tensor, "example layer head key"]:
        """The attention weights from a span's last token. Key `j` is position `j` of the answer's `ids`."""
        answers = _all_of(Example, answers, "Lens.answer makes them")
        rows = [row[0] for row in self._read(answers, "pattern", span(at).last(), layers, hooks)]
        return pad_keys(rows, max(len(answer.ids) for answer in answers))

    def logprob(
        self, answers: Iterable[Example], at: Span | str = "answer", *, hooks: Iterable[AnyHook] = ()
    ) -> Float[Tensor, " example"]:
        """The summed log-probability of a span's tokens."""
        answers = _all_of(Example, answers, "Lens.answer makes them")
        hooks = bind_hooks(hooks, answers)
        scored = (row for shard in self._shards(answers) for row in self._workspace().score(shard, at, hooks))
        return torch.stack([row.logprobs.sum() for row in scored])

    def _read(
        self,
        answers: Iterable[Example],
        site: str,
        at: Span,
        layers: Layers,
        hooks: Iterable[AnyHook],
    ) -> Iterator[Tensor]:
        answers = _all_of(Example, answers, "Lens.answer makes them")
        hooks = bind_hooks(hooks, answers)
        layers = check_indices(layers, self.n_layers, "layer")
        for answer in answers:  # so that a missing span fails now, not in the last shard
            at.positions(answer)
        for shard in self._shards(answers):
            yield from self._workspace().read(shard, site, at, layers, hooks)

    def _shards(self, answers: Iterable[Example]) -> Iterator[Sequence[Example]]:
        shards = shard_examples(list(answers))
        if not shards:
            raise AnchorLensError("There are no answers to read.")
        return track(shards, "Reading", "shard")

    def _workspace(self, sweep: bool = False) -> Workspace:
        """A fresh cache. The analyses hold one for a shard, to share it between passes.

        A `sweep` also keeps the residual streams, so that its many passes skip the layers before their hooks.
        """
        return Workspace(self._adapter, self._engine()[0], self.tokenizer, sweep)

    def _fingerprinted(self) -> object:
        network: Any = self._adapter.network
        weights, config = list(network.parameters()), getattr(network, "config", self.model.cfg).to_dict()
        # Offloaded weights cannot be read, so only the name is left to tell such models apart.
        name = self.name if any(weight.is_meta for weight in weights) else None
        return weights, config | {"_name_or_path": name}, self.tokenizer

    def _engine(self) -> tuple[EngineType, SelfCheck]:
        if self._adapter.carries_foreign_hooks():
            with self._adapter.without_foreign_hooks():
                self._engine()
            note = "The model carries hooks of its own, so it is run one example at a time."
            return SingleEngine, SelfCheck(SingleEngine.description, 0.0, (note,))
        key = (self.dtype, self.device)
        if key not in self._checked:
            find_token_axes(self._adapter)
            check_knockouts_bite(self._adapter)
            self._checked[key] = choose_engine(self._adapter)
            for note in self._checked[key][1].notes:
                warnings.warn(note, AnchorLensWarning, stacklevel=4)
        return self._checked[key]


def _all_of(kind: type[Item], given: object, advice: str) -> list[Item]:
    items = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(item, kind) for item in items):
        raise AnchorLensError(f"Expected a list of {'answers' if kind is Example else 'questions'}; {advice}.")
    return items  # type: ignore[return-value]
