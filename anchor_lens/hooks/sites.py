"""The places in a block where a hook can act or an activation can be read."""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal

from anchor_lens.errors import AnchorLensError

# In the order that a block computes them, each with TransformerLens's name for its hook point.
SITES = {
    "resid_pre": "hook_resid_pre",
    "q": "attn.hook_q",
    "k": "attn.hook_k",
    "v": "attn.hook_v",
    "attn_scores": "attn.hook_attn_scores",
    "pattern": "attn.hook_pattern",
    "z": "attn.hook_z",
    "attn_out": "hook_attn_out",
    "resid_mid": "hook_resid_mid",
    "mlp_post": "mlp.hook_post",
    "mlp_out": "hook_mlp_out",
    "resid_post": "hook_resid_post",
}
_SITE_OF_HOOK_POINT = {
    **{point: site for site, point in SITES.items()},
    **{f"hook_{site}": site for site in SITES},
    # The names that TransformerBridge gives to the same places.
    "hook_in": "resid_pre",
    "hook_out": "resid_post",
}
_HOOK_NAME = re.compile(r"(?:blocks\.(\d{1,6})\.)?(.+)", re.DOTALL)
ATTENTION_SITES = ("attn_scores", "pattern")

Layers = Iterable[int] | int | Literal["all"] | None
"""One layer or several, counted from 0. None means all of them too."""


def site_and_layers(name: Any, layers: Any) -> tuple[Any, Any]:
    """Translate a hook name of TransformerLens: `blocks.5.hook_resid_post` gives "resid_post" and layer 5.

    A name without its block keeps `layers`. Anything that is no such name for one of our sites is returned as it is.
    """
    parts = _HOOK_NAME.fullmatch(name) if isinstance(name, str) else None
    if not parts or parts[2] not in _SITE_OF_HOOK_POINT:
        return name, layers
    if parts[1] is None:
        return _SITE_OF_HOOK_POINT[parts[2]], layers
    layer = int(parts[1])
    if layers is not None and (means_all(layers) or as_indices(layers) != (layer,)):
        raise AnchorLensError(f"{name} names layer {layer}, so it takes no other layers; for those, say {parts[2]!r}.")
    return _SITE_OF_HOOK_POINT[parts[2]], layer


def check_site(site: object) -> str:
    if not isinstance(site, str):
        raise AnchorLensError(f"A site is one name, such as 'mlp_out', not {site!r}; make a call for each site.")
    ours, _ = site_and_layers(site, None)
    if ours != site:
        raise AnchorLensError(f"Here the site and the layers are given apart, and {site!r} is the site {ours!r}.")
    if site not in SITES:
        raise AnchorLensError(f"Unknown site {site!r}; choose from {', '.join(SITES)}.")
    return site


def check_vector_site(site: object) -> str:
    site = check_site(site)
    if site in ATTENTION_SITES:
        raise AnchorLensError(f"Site {site!r} holds attention, not a vector a token; use Lens.attention.")
    return site


def means_all(chosen: object) -> bool:
    return chosen is None or (isinstance(chosen, str) and chosen.strip().lower() == "all")


def as_indices(chosen: object) -> tuple[int, ...]:
    values: tuple[Any, ...] = tuple(chosen) if isinstance(chosen, Iterable) else (chosen,)
    if not values or not all(isinstance(value, Integral) for value in values):
        raise AnchorLensError(f"Layers and heads are given as one or more whole numbers, not {chosen!r}.")
    return tuple(int(value) for value in values)


def check_indices(chosen: object, count: int, kind: str) -> tuple[int, ...]:
    """The chosen layers or heads, or all `count` of them."""
    indices = tuple(range(count)) if means_all(chosen) else as_indices(chosen)
    for index in indices:
        if not 0 <= index < count:
            raise AnchorLensError(f"There is no {kind} {index}; this model has {kind}s 0 to {count - 1}.")
    return indices


def layer_choice(layers: object) -> tuple[int, ...] | None:
    """Each layer once and in order, or None for all."""
    return None if means_all(layers) else tuple(sorted(set(as_indices(layers))))


def layers_of(chosen: object, n_layers: int) -> tuple[int, ...] | None:
    """As `layer_choice`, but also from a slice or from text, which may depend on the model's depth."""
    wanted = parse_layers(chosen)
    if not isinstance(wanted, str):
        return wanted
    layers = sorted({layer for piece in wanted.split(",") for layer in _layers_in(piece, n_layers)})
    if not layers:
        raise AnchorLensError(f"{wanted} takes none of this model's layers, which are 0 to {n_layers - 1}.")
    return tuple(layers)


def parse_layers(chosen: object) -> tuple[int, ...] | str | None:
    """The layers' numbers, or None for all. A choice with a slice stays text, until the model's depth is known."""
    if isinstance(chosen, slice):
        chosen = ":".join("" if part is None else str(part) for part in (chosen.start, chosen.stop, chosen.step))
    if not isinstance(chosen, str) or means_all(chosen):
        return layer_choice(chosen)
    text = "".join(chosen.split())
    layers = {layer for piece in text.split(",") for layer in _layers_in(piece, 0)}
    return text if ":" in text else tuple(sorted(layers))


def _layers_in(piece: str, n_layers: int) -> range:
    numbers = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", piece)
    if numbers and int(numbers[1]) <= int(numbers[2] or numbers[1]):
        return range(int(numbers[1]), int(numbers[2] or numbers[1]) + 1)
    bounds = re.fullmatch(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*)?)?", piece)
    if not bounds:
        raise AnchorLensError(f"Layers are written like 0-7,12, or ::4 for every fourth, or all, not {piece!r}.")
    return range(n_layers)[slice(*(None if bound is None else int(bound) for bound in bounds.groups()))]
