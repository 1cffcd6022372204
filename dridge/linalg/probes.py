"""Vectors of ±1, from which the trace of a matrix M is estimated as the mean of vᵀMv."""

import numpy as np

from dridge.core.arrays import Matrix, Vector


class Probes:
    """The columns of a Hadamard matrix with random signs on its rows, in a random order.

    A few of them do as well as independent signs. All `total` of them give the trace exactly.
    """

    def __init__(self, length: int, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        self.length = length
        self.total = 1 << max(length - 1, 0).bit_length()
        self._flips = random.integers(2, size=length, dtype=np.uint8)
        self._order = random.permutation(self.total)

    def vectors(self, which: slice) -> Matrix:
        """Shape (length, probes)."""
        bits = np.bitwise_count(np.arange(self.length)[:, None] & self._order[which])
        return 1.0 - 2.0 * ((bits + self._flips[:, None]) & 1)


def standard_error(samples: Matrix, total: int) -> Vector:
    """That of the mean along the last axis, whose values are drawn from `total` without return."""
    count = samples.shape[-1]
    if count == total:
        return np.zeros(samples.shape[:-1])
    return samples.std(axis=-1, ddof=1) * np.sqrt(1 / count - 1 / total)


def count_for(gain: float, count: int, total: int) -> int:
    """How many probes have a standard error `gain` times smaller than `count` of them have."""
    return int(np.ceil(1 / (1 / total + (1 / count - 1 / total) / gain**2)))
