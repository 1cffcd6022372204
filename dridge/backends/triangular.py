"""Cholesky factors and triangular solves, on the side where the matrix is."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dridge.backends import lapack as unlocked
from dridge.backends.cuda import checked
from dridge.core.arrays import Array, is_on_gpu


def cholesky(matrix: Array) -> Array | None:
    """The upper R with RᵀR = `matrix`, which may be overwritten. None if that is singular."""
    if not is_on_gpu(matrix):
        upper, failed = lapack.dpotrf(_by_columns(matrix), overwrite_a=True)
        return None if failed else upper
    import cupy

    try:
        with checked():
            return cupy.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None


def solve_upper(upper: Array, right: Array, trans: str = "N") -> Array:
    """R⁻¹ right, or with "T" R⁻ᵀ right."""
    if not right.size:
        return right.copy()
    if is_on_gpu(upper):
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(upper, right, trans=trans)
    if right.ndim == 2 and right.shape[1] > 16 and upper.flags.forc:
        # SciPy's holds the GIL, and tasks solve for their tiles of targets side by side.
        solution = np.array(right, np.float64, order="C")
        unlocked.solve_upper(upper, solution, trans == "T")
        return solution
    return scipy.linalg.solve_triangular(upper, right, trans=trans, check_finite=False)


def cholesky_solver(matrix: Array) -> Callable[[Array], Array] | None:
    """What applies the inverse of the symmetric `matrix`, which it may overwrite, if it has one."""
    if not is_on_gpu(matrix):
        by_columns = _by_columns(matrix)
        lower, failed = lapack.dpotrf(by_columns, lower=True, clean=False, overwrite_a=True)
        return None if failed else lambda right: lapack.dpotrs(lower, right, lower=True)[0]
    upper = cholesky(matrix)
    if upper is None:
        return None
    return lambda right: solve_upper(upper, solve_upper(upper, right, "T"))


def _by_columns(symmetric: Array) -> Array:
    return symmetric if symmetric.flags.f_contiguous else symmetric.T
