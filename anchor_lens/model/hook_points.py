"""Reading a hook point of TransformerLens that is none of our sites, such as `hook_embed` or a norm's output.

The engine knows nothing of such a place. So a plain hook takes its tensor, from one whole example at a time.
"""

from collections.abc import Sequence
from difflib import get_close_matches

from jaxtyping import Float
from torch import Tensor

from anchor_lens.data.spans import EVERY_TOKEN, Example, Span
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.hook import AnyHook
from anchor_lens.hooks.sites import SITES, Layers
from anchor_lens.model.engine.adapters import Adapter
from anchor_lens.model.engine.planning import required_positions
from anchor_lens.model.engine.workspace import Workspace


def is_other_hook_point(adapter: Adapter, name: object, layers: Layers) -> bool:
    """Whether a site's name is that of a hook point which only TransformerLens has. Raise for a misspelt one."""
    if not isinstance(name, str) or name in SITES or "hook_" not in name:
        return False
    if name not in adapter.hook_points:
        nearest = ", ".join(get_close_matches(name[:200], list(adapter.hook_points), cutoff=0))
        raise AnchorLensError(f"This model has no hook point {name!r}; the nearest in lens.model are {nearest}.")
    if layers is not None:
        raise AnchorLensError(f"{name} is a single place in the model, so it takes no layers.")
    return True


def read_hook_point(
    workspace: Workspace, example: Example, name: str, at: Span, hooks: Sequence[AnyHook]
) -> Float[Tensor, "token 1 ..."]:
    """Return what `Workspace.read` would, if this hook point were a site that only one layer has."""
    taken: list[Tensor] = []

    def take(activation: Tensor, hook: object) -> None:
        taken.append(activation.detach().float().cpu().clone())

    try:
        workspace.read([example], "resid_post", EVERY_TOKEN.last(), 0, [*hooks, (name, take)])
    except AnchorLensError as error:
        if taken or f"{take.__name__!r}" not in str(error):
            raise
        raise AnchorLensError(
            f"TransformerLens computes {name} only when one of its switches, such as use_attn_result, is on. "
            "For each head's output, read the site z and multiply it by lens.model.W_O."
        ) from None
    if len(taken) != 1 or taken[0].ndim < 3 or taken[0].shape[:2] != (1, len(example.ids)):
        raise AnchorLensError(f"{name} does not hold one vector for each token; lens.model.run_with_cache gives it.")
    return taken[0][0, list(required_positions(at, example)), None]
