"""A positive definite system, solved together with an estimate of how it magnifies errors."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dridge.backends.triangular import cholesky_solver
from dridge.core.arrays import Array, Matrix, Vector, to_device, to_host


@lru_cache(4)
def probes(length: int) -> Matrix:
    """Random columns G with GGᵀ near I on average, so that ‖AG‖ is near A's Frobenius norm."""
    return np.random.default_rng(0).normal(scale=8**-0.5, size=(length, 8))


class Solved(NamedTuple):
    solution: Matrix  # A⁻¹ right
    inverse: float  #: about the Frobenius norm of N A⁻¹ N, for N = diag(`norms`)
    solve: Callable[[Array], Array]  #: A⁻¹ times another matrix


def solve_positive(matrix: Array, right: Array, norms: Vector) -> Solved | None:
    """The symmetric `matrix` A is overwritten. None if rounding finds it singular."""
    solve = cholesky_solver(matrix)
    if solve is None:
        return None
    t = right.shape[1]
    both = np.hstack([right, to_device(norms[:, None] * probes(len(norms)), right)])
    found = to_host(solve(both))
    return Solved(found[:, :t], float(np.linalg.norm(norms[:, None] * found[:, t:])), solve)
