"""Seeded random streams that do not depend on the order in which they are asked for."""

import numpy as np

from anchor_lens.fingerprints import content_hash


def random_stream(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(int(content_hash(seed, *purpose), 16))
