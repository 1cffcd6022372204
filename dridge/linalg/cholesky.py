"""A positive definite system, solved together with an estimate of how it magnifies errors."""

from functools import lru_cache

import numpy as np

from dridge.backends.triangular import solve_by_cholesky
from dridge.core.arrays import Array, Matrix, Vector, to_device, to_host


@lru_cache(4)
def probes(length: int) -> Matrix:
    """Random columns G with GGᵀ near I on average, so that ‖AG‖ is near A's Frobenius norm."""
    return np.random.default_rng(0).normal(scale=8**-0.5, size=(length, 8))


def solve_positive(matrix: Array, right: Array, norms: Vector) -> tuple[Matrix, float] | None:
    """A⁻¹ right, and about the Frobenius norm of N A⁻¹ N for N = diag(`norms`).

    The symmetric `matrix` A is overwritten. None if rounding finds it singular.
    """
    t = right.shape[1]
    both = np.hstack([right, to_device(norms[:, None] * probes(len(norms)), right)])
    found = solve_by_cholesky(matrix, both)
    if found is None:
        return None
    found = to_host(found)
    return found[:, :t], float(np.linalg.norm(norms[:, None] * found[:, t:]))
