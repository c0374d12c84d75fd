"""How a lens proves to be the model that some probes were fitted on. Names prove nothing, but activations do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.data.answers import Answers
from anchor_lens.data.spans import Example, Span
from anchor_lens.errors import AnchorLensError
from anchor_lens.model.engine.rounding import relative_errors
from anchor_lens.model.lens import Lens


@dataclass(frozen=True, eq=False)
class Signature:
    """A model's activations on a few examples, and where they were read."""

    model: str
    examples: Sequence[Example]
    activations: Float[ndarray, "example layer feature"]
    site: str
    at: Span | str
    layers: tuple[int, ...]

    @classmethod
    def of_answers(
        cls,
        answers: Answers,
        activations: Float[ndarray, "example layer feature"],
        site: str,
        at: Span | str,
        layers: tuple[int, ...],
    ) -> "Signature":
        """From the activations of the first few answers."""
        return cls(answers.model, answers[: len(activations)], activations, site, at, layers)

    def at_layer(self, layer: int) -> "Signature":
        return replace(self, activations=self.activations[:, [self.layers.index(layer)]], layers=(layer,))

    def check(self, lens: Lens) -> None:
        expected = torch.tensor(self.activations)
        try:
            actual = lens.read(self.examples, self.site, self.at, layers=self.layers)
        except (AnchorLensError, IndexError):  # another depth or vocabulary
            actual = torch.empty(0)
        errors = relative_errors(actual, expected) if actual.shape == expected.shape else torch.ones(1)
        # In half precision, rounding alone moves single vectors far.
        if not (errors.median() <= 5e-2 if lens.runner.adapter.is_half_precision else errors.max() <= 1e-3):
            raise AnchorLensError(
                f"These probes were fitted on {self.model}, and this lens gives other activations: "
                "it has another model, checkpoint, site, precision or weight processing."
            )
