"""Preconditioned conjugate gradients, for a matrix that is known only by its products."""

from collections.abc import Callable

import numpy as np

from dridge.core.arrays import Matrix, Vector

Operator = Callable[[Matrix], Matrix]

#: A relative residual below this may be rounding alone.
_SETTLED = 1e-12
#: One above this is growing towards an overflow, as it does where the matrix is indefinite.
_DIVERGED = 1e30


def conjugate_gradients(
    apply: Operator, rhs: Matrix, precondition: Operator, tol: float | Vector, max_iter: int
) -> tuple[Matrix, int, Vector]:
    """Solve A x = rhs: x, how often `apply` was called, and each column's ‖rhs − A x‖ / ‖rhs‖.

    `apply` multiplies by A and `precondition` by an estimate of its inverse, both symmetric and
    positive. They always get all t columns, in order, so each column may have its own A.

    The residual that the iteration updates keeps falling after rounding has stopped the true
    one. So the last call of `apply` measures the true one, and the iteration starts again from
    it for as long as that helps.
    """
    sizes = _norms(rhs)
    sizes[sizes == 0] = 1
    solution = np.zeros(rhs.shape)
    residual = rhs / sizes
    n_iter = 0
    relative = _norms(residual)
    while (relative > tol).any() and n_iter < max_iter:
        n_iter += _descend(apply, precondition, solution, residual, tol, max_iter - n_iter)
        if n_iter == max_iter:
            relative = _norms(residual)
            break
        residual = rhs / sizes - apply(solution)
        n_iter = n_iter + 1
        before = relative
        relative = _norms(residual)
        if not (relative < before / 2)[relative > tol].any():
            break
    return solution * sizes, n_iter, relative


def _descend(
    apply: Operator,
    precondition: Operator,
    x: Matrix,
    residual: Matrix,
    tol: float | Vector,
    most: int,
) -> int:
    """Improve `x` and update `residual`, in place. Returns how many steps that took."""
    direction = np.zeros_like(x)
    previous = np.zeros(x.shape[1])
    active = np.ones(x.shape[1], dtype=bool)
    least = np.ones(x.shape[1])
    best = x.copy()
    for steps in range(most):
        norms = _norms(residual)
        np.copyto(best, x, where=norms <= least)
        least = np.minimum(least, norms)
        # Once only rounding is left, further steps diverge if the matrix is singular.
        active &= (norms > tol) & ((least > _SETTLED) | (norms < 1e3 * least))
        active &= norms < _DIVERGED
        if not active.any():
            np.copyto(x, best, where=least < _SETTLED)
            return steps
        preconditioned = precondition(residual)
        current = _dots(residual, preconditioned)
        direction *= _quotient(current, previous, previous > 0)
        direction += preconditioned
        direction[:, ~active] = 0
        product = apply(direction)
        curvature = _dots(direction, product)
        # No step can follow a direction along which rounding has made the matrix singular.
        active &= (curvature > 0) & (current > 0)
        length = _quotient(current, curvature, active)
        x += length * direction
        residual -= length * product
        previous = current
    return most


def shortfall(relative_residuals: Vector, n_iter: int, tol: float, max_iter: int) -> str:
    """Sentences on how far the iteration is from `tol`, or none if every column met it."""
    worst = float(np.max(relative_residuals, initial=0))
    if worst <= tol:
        return ""
    advice = (
        "Raise max_iter or alpha."
        if n_iter >= max_iter
        else "Rounding keeps it from falling further: raise alpha or tol."
    )
    return (
        f"Conjugate gradients did not converge: after {n_iter:,} iterations the relative "
        f"residual is {worst:.1e}, and tol is {tol:g}. {advice}"
    )


def _dots(a: Matrix, b: Matrix) -> Vector:
    return np.einsum("ij,ij->j", a, b)


def _norms(matrix: Matrix) -> Vector:
    return np.sqrt(_dots(matrix, matrix))


def _quotient(top: Vector, bottom: Vector, where: np.ndarray) -> Vector:
    return np.divide(top, bottom, out=np.zeros_like(top), where=where)
