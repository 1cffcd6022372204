"""A hash that spreads integers evenly, for random choices that no chunking has a say in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def hashed(numbers: NDArray[Any], seed: Any = 0) -> NDArray[np.uint64]:
    """The outputs of the SplitMix64 generator at these positions. No two are equal."""
    keys = (numbers.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> shift)) * np.uint64(factor)
    return keys ^ (keys >> 31)
