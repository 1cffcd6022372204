"""Hashes, for random choices that no chunking has a say in, and for counting distinct values."""

import numpy as np
from numpy.typing import NDArray

#: The least hashes that a sketch keeps. The number that they give is good to about 3%.
SKETCH_LENGTH = 1024


def hashed(numbers: NDArray[np.integer], seed: int = 0) -> NDArray[np.uint64]:
    """The outputs of the SplitMix64 generator at these positions. No two are equal."""
    keys = (numbers.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> shift)) * np.uint64(factor)
    return keys ^ (keys >> 31)


def sketch_of(*hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The least of these hashes, which may be sketches themselves."""
    return np.unique(np.concatenate(hashes))[:SKETCH_LENGTH].copy()


def distinct_count(sketch: NDArray[np.uint64]) -> int:
    """About how many distinct values a sketch stands for."""
    n = len(sketch)
    return n if n < SKETCH_LENGTH else int((n - 1) * 2.0**64 / sketch[-1])
