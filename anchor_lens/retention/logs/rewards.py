"""What the tallies of `groups` share: when two rewards are equal, and the checks of a log's groups."""

import hashlib
import math
from collections import Counter

from anchor_lens.errors import AnchorLensError
from anchor_lens.retention.ratios import StepRow

NO_NUMBER = "a reward is NaN, infinite or missing"
NOT_APART = "the groups of rollouts cannot be told apart"
_FILTERED_NOTE = (
    "Every prompt has unequal rewards at every step. A dump made after group filtering (dynamic sampling) reads "
    "1.0 whatever the model does, and so do continuous rewards; to measure groups, dump before the filter."
)


def is_same_reward(first: float, second: float) -> bool:
    """Whether two rewards differ by no more than a few roundings in float32, as 1 and 0.99999994 do."""
    return math.isclose(first, second, rel_tol=5e-7, abs_tol=1.5e-7)


def check_groups(rows: list[StepRow], group_sizes: Counter[int]) -> list[str]:
    """Raise if no group has several rollouts. Return notes on signs of filtering and on groups of unusual size."""
    if set(group_sizes) == {1}:
        raise AnchorLensError(
            "Every prompt has a single rollout, so there are no groups whose rewards could differ. "
            "The rollouts of a group need the same uid, or the same input."
        )
    notes = []
    if rows and all(row["value"] == 1 for row in rows):
        notes.append(_FILTERED_NOTE)
    if len(group_sizes) > 1:
        usual_size, n_usual = group_sizes.most_common(1)[0]
        n_groups = group_sizes.total()
        notes.append(f"{n_groups - n_usual} of {n_groups} groups do not have the usual {usual_size} rollouts.")
    return notes


def digest(text: str) -> bytes:
    """Return a short hash to keep in place of a prompt, which may be very long."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
