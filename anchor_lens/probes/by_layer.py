"""`Probes`: an analysis's fitted probes, as a user holds them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy import ndarray
from torch import Tensor

from anchor_lens.data.spans import EVERY_TOKEN, Example, span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.hook import AnyHook
from anchor_lens.model.lens import Lens, Texts, as_examples
from anchor_lens.model.signature import Signature
from anchor_lens.probes.probe import Probe

_READ = "probed"


@dataclass(frozen=True, repr=False, eq=False)
class Probes:
    """The probes that tell right answers from wrong ones, one for each layer and fold. Find them at `result.probes`.

    The examples are split into folds, and each fold has a probe that was fitted on the others.
    """

    layers: tuple[int, ...]
    """The layers that were probed."""
    kind: str
    """The kind of probe, or the name of the user's classifier."""
    _fitted: Mapping[int, Sequence[Probe]]
    _rows: Mapping[str, int]
    _folds: Int[ndarray, " row"]
    _n_layers: int | None
    """The model's depth, where it is known."""
    _signature: Signature

    def __repr__(self) -> str:
        return f"<{self.kind} probes at {len(self.layers)} layers>"

    def read(self, lens: Lens, texts: Texts, *, hooks: Iterable[AnyHook] = ()) -> Float[Tensor, "example layer"]:
        """Run the model, and score each text at the site, token and layers that these probes were fitted on.

        An answer to a question that was analysed is scored by the probe that never saw that question. For any other,
        the folds' log-odds are averaged.

        Args:
            lens: The model that was analysed. Any other is refused.
            texts: What `lens.answer` or `lens.encode` made. A plain string is read at its last token.
            hooks: Interventions that act during the pass.

        Returns:
            The probability that each answer is right, from 0 to 1, as [example, layer] over the probed layers.

        Example:
            result.probes.read(lens, lens.answer(["What is the capital of Peru?"]))
        """
        where = self._signature
        where.check(lens)
        given = list(texts) if isinstance(texts, Iterator) else texts
        examples = as_examples(lens, given)
        items = [given] if isinstance(given, str | Example) else list(given)
        to_read = [
            example.with_spans(**{_READ: (EVERY_TOKEN if isinstance(item, str) else span(where.at)).positions(example)})
            for item, example in zip(items, examples, strict=True)
        ]
        activations = lens.read(to_read, where.site, _READ, layers=self.layers, hooks=hooks)
        return self._held_out_logits(activations, examples).sigmoid().float()

    def _held_out_logits(self, activations: Tensor, examples: Sequence[Example]) -> Float[Tensor, "example layer"]:
        """Score each analysed example by the probe that never saw it, and any other by the folds' mean."""
        logits = self.logits(activations)
        analysed = [row for row, example in enumerate(examples) if example.id in self._rows]
        if analysed:
            logits[analysed] = self.logits(activations[analysed], [examples[row] for row in analysed])
        return logits

    def direction(self, layer: int) -> Float[Tensor, " d_model"]:
        """Find the direction in which a layer's probe grows surer that an answer is right.

        Args:
            layer: One of `layers`.

        Returns:
            The mean of the folds' weight vectors, scaled to length 1. To steer along it, give `hooks.steer` the
            probes' own site and a `scale`.
        """
        return torch.nn.functional.normalize(self.coefficients(layer)[0].mean(dim=0), dim=0).float()

    def coefficients(self, layer: int) -> tuple[Float[Tensor, "fold d_model"], Float[Tensor, " fold"]]:
        """Give a layer's probes as numbers. A classifier that is not linear has none, and gives an error.

        Args:
            layer: One of `layers`.

        Returns:
            Each fold's weights and intercept, in float64. The log-odds are `activation @ weights + intercept`.
        """
        terms = torch.tensor(np.stack([probe.coefficients for probe in self._of(layer)]))
        return terms[:, :-1], terms[:, -1]

    def fold(self, example: Example) -> int:
        """Look up which probe never saw an example.

        Args:
            example: One of the analysed examples, or an edited copy of one.

        Returns:
            The number of its fold.
        """
        return int(self._folds[self._row(example)])

    def logits(self, activations: Tensor | ndarray, examples: Iterable[Example] | None = None) -> Float[Tensor, "..."]:
        """Score activations from the site and token that were probed.

        Args:
            activations: Shaped [..., layer, d_model], with all the model's layers or only the probed ones.
            examples: If the rows belong to analysed examples, those examples. Each row is then scored by the probe
                that never saw it. Otherwise the folds' log-odds are averaged, which suits new answers alone.

        Returns:
            The log-odds that the answer is right, shaped [..., layer] over the probed layers, in float64.
        """
        given = torch.as_tensor(activations).detach().cpu()
        given = given if given.dtype == torch.float64 else given.float()
        linear = self._of(self.layers[0])[0].linear
        if given.ndim < 2 or (linear is not None and given.shape[-1] != len(linear) - 1):
            width = "d_model" if linear is None else len(linear) - 1
            raise AnchorLensError(f"The probes read activations shaped [..., layer, {width}], not {list(given.shape)}.")
        features = given.reshape(-1, *given.shape[-2:]).numpy()[:, self._columns(given.shape[-2])]
        folds = None if examples is None else np.array([self.fold(example) for example in examples])
        if folds is not None and len(folds) != len(features):
            raise AnchorLensError(f"There are {len(folds)} examples, but {len(features)} rows of activations.")
        logits = np.empty(features.shape[:2])
        for column, layer in enumerate(self.layers):
            if folds is None:
                logits[:, column] = Probe.mean(self._of(layer))(features[:, column])
                continue
            for fold, probe in enumerate(self._of(layer)):
                logits[folds == fold, column] = probe(features[folds == fold, column])
        return torch.from_numpy(logits).reshape(*given.shape[:-2], -1)

    def scores(self, activations: Tensor | ndarray, examples: Iterable[Example] | None = None) -> Float[Tensor, "..."]:
        """Turn activations that you already hold into probabilities. To score answers or texts, use `read`.

        A tensor does not say where it came from, so it is for you to read it where the probes were fitted.

        Args:
            activations: Shaped [..., layer, d_model], from `result.settings.site` at `result.settings.at`.
            examples: As for `logits`: give them if the rows belong to analysed examples.

        Returns:
            Probabilities from 0 to 1, shaped [..., layer] over the probed layers.
        """
        return self.logits(activations, examples).sigmoid().float()

    def _row(self, example: Example) -> int:
        if example.id not in self._rows:
            raise AnchorLensError(f"The answer to {example.label} is not among the examples that were analysed.")
        return self._rows[example.id]

    def _of(self, layer: int) -> Sequence[Probe]:
        if not self._at(layer)._fitted:
            raise AnchorLensError(
                f"The classifier {self.kind} is not linear, so was not stored; give it to run.pathways(probe=...)."
            )
        return self._fitted[layer]

    def _at(self, layer: int) -> "Probes":
        if layer not in self.layers:
            raise AnchorLensError(f"There is no probe at layer {layer}; choose from {list(self.layers)}.")
        return replace(self, layers=(layer,), _signature=self._signature.at_layer(layer))

    def _columns(self, count: int) -> Any:
        """Where the probed layers lie on an axis that has either just them or all the model's."""
        if count == len(self.layers):
            return slice(None)
        if count == (self._n_layers or max(count, self.layers[-1] + 1)):
            return list(self.layers)
        every = f"all {self._n_layers} of the model's" if self._n_layers else "all the model's"
        raise AnchorLensError(f"A layer axis has {every} layers or the {len(self.layers)} probed ones, not {count}.")
