"""Preconditioned conjugate gradients, for a matrix that is known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.linalg.columnwise import dots, quotient

Operator = Callable[[Matrix], Matrix]

#: A relative residual below this may be rounding alone.
_SETTLED = 1e-12
#: One above this is growing towards an overflow, as it does where the matrix is indefinite.
_DIVERGED = 1e30


class Iterated(NamedTuple):
    solution: Matrix
    n_iter: int  #: the products with A
    residuals: Vector  #: each column's ‖rhs − A x‖ / ‖rhs‖


def conjugate_gradients(
    apply: Operator,
    rhs: Matrix,
    precondition: Operator,
    tol: float | Vector,
    max_iter: int,
    weights: Matrix | None = None,
) -> Iterated:
    """Solve A x = rhs. Given `weights`, the squared norm of a residual r is Σ weights · r².

    `apply` multiplies by A and `precondition` by an estimate of its inverse, both symmetric and
    positive. They always get all t columns, in order, so each column may have its own A.

    The residual that the iteration updates keeps falling after rounding has stopped the true
    one. So the last call of `apply` measures the true one, and the iteration starts again from
    it for as long as that helps.
    """

    def norms_of(matrix: Matrix) -> Vector:
        return np.sqrt(dots(matrix, matrix if weights is None else weights * matrix))

    def descend(x: Matrix, residual: Matrix, most: int) -> int:
        """Improve `x` and update `residual`, in place. Returns how many steps that took."""
        direction = np.zeros_like(x)
        previous = np.zeros_like(sizes)
        active = np.ones_like(sizes, bool)
        least = np.ones_like(sizes)
        best = x.copy()
        for steps in range(most):
            norms = norms_of(residual)
            np.copyto(best, x, where=norms <= least)
            least = np.minimum(least, norms)
            # Once only rounding is left, further steps diverge if the matrix is singular.
            active &= (norms > tol) & ((least > _SETTLED) | (norms < 1e3 * least))
            active &= norms < _DIVERGED
            if not active.any():
                np.copyto(x, best, where=least < _SETTLED)
                return steps
            preconditioned = precondition(residual)
            current = dots(residual, preconditioned)
            direction *= quotient(current, previous)
            direction += preconditioned
            direction[:, ~active] = 0
            product = apply(direction)
            curvature = dots(direction, product)
            # No step can follow a direction along which rounding has made the matrix singular.
            active &= (curvature > 0) & (current > 0)
            length = quotient(current, curvature, active)
            x += length * direction
            residual -= length * product
            previous = current
        return most

    sizes = norms_of(rhs)
    sizes[sizes == 0] = 1
    solution = np.zeros(rhs.shape)
    residual = rhs / sizes
    n_iter = 0
    relative = norms_of(residual)
    while (relative > tol).any() and n_iter < max_iter:
        n_iter += descend(solution, residual, max_iter - n_iter)
        if n_iter < max_iter:
            residual = rhs / sizes - apply(solution)
            n_iter += 1
        before = relative
        relative = norms_of(residual)
        if not (relative < before / 2)[relative > tol].any():
            break
    return Iterated(solution * sizes, n_iter, relative)


def shortfall(relative_residuals: Vector, n_iter: int, tol: float, max_iter: int) -> str:
    """Sentences on how far the iteration is from `tol`, or none if every column met it."""
    worst = relative_residuals.max()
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
