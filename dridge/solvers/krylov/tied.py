"""Conjugate gradients under a penalty matrix S, which ties coefficients together.

G is about F Fᵀ + R, for a diagonal R. With R + αS = LLᵀ and b = L⁻ᵀu, the system (G + αS) b = g is

    u + L⁻¹(G − R) L⁻ᵀu = L⁻¹g.

The iteration then never multiplies by S. That product cancels for smooth coefficients, and its
rounding would keep the residual far above the tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from dridge.core.arrays import Matrix, Vector
from dridge.core.memory import array_bytes
from dridge.linalg.conjugate_gradients import Operator, conjugate_gradients
from dridge.spectral.tikhonov import SparsePenalty


def tied_bytes(penalty: SparsePenalty | None, rank: int, n_alphas: int) -> int:
    """What a solve holds at so many distinct alphas, with an F of this rank."""
    if penalty is None:
        return 0
    p = len(penalty.unit.order)
    each = penalty.unit.factor_bytes + array_bytes(factor=(p, rank), diagonals=(4, p))
    return n_alphas * each + penalty.unit.working_bytes


class _AtAlpha:
    """L and the preconditioner of the columns that have one alpha."""

    def __init__(self, system: "TiedSystem", alpha: float) -> None:
        penalty = system.penalty
        sizes = np.sqrt(alpha) * system.sizes
        diagonal = np.maximum(system.rest, penalty.shift * sizes**2)
        #: A column of zeros that nothing ties keeps a coefficient of 0.
        self.is_live = (diagonal > 0)[:, None]
        self.diagonal = np.where(diagonal > 0, diagonal, 1.0)
        self.lower = penalty.unit.cholesky(sizes, self.diagonal)
        self.factor = self.lower.forward(system.factor)
        self.core = scipy.linalg.cho_factor(
            np.eye(self.factor.shape[1]) + self.factor.T @ self.factor
        )

    def forward(self, products: Matrix) -> Matrix:
        return self.lower.forward(np.where(self.is_live, products, 0))

    def backward(self, values: Matrix) -> Matrix:
        return self.lower.backward(values)

    def precondition(self, residuals: Matrix) -> Matrix:
        """By Woodbury's formula for I + L⁻¹F FᵀL⁻ᵀ."""
        along = scipy.linalg.cho_solve(self.core, self.factor.T @ residuals)
        return residuals - self.factor @ along

    def times_diagonal(self, coef: Matrix) -> Matrix:
        return self.diagonal[:, None] * coef


@dataclass(frozen=True)
class TiedSystem:
    penalty: SparsePenalty
    sizes: Vector  #: S is the penalty's matrix, times these on both sides
    factor: Matrix  # F
    rest: Vector  # R

    def solve(
        self, multiply: Operator, rhs: Matrix, alphas: Vector, tol: float | Vector, max_iter: int
    ) -> tuple[Matrix, int, Vector]:
        """As `conjugate_gradients`, with each column at its own alpha. `multiply` applies G."""
        groups = [(alphas == alpha, _AtAlpha(self, alpha)) for alpha in np.unique(alphas)]

        def each(function: Callable[[_AtAlpha, Matrix], Matrix], matrix: Matrix) -> Matrix:
            result = np.empty_like(matrix)
            for columns, group in groups:
                result[:, columns] = function(group, matrix[:, columns])
            return result

        def apply(values: Matrix) -> Matrix:
            coef = each(_AtAlpha.backward, values)
            products = multiply(coef)
            products -= each(_AtAlpha.times_diagonal, coef)
            return values + each(_AtAlpha.forward, products)

        values, n_iter, residuals = conjugate_gradients(
            apply,
            each(_AtAlpha.forward, rhs),
            lambda residuals: each(_AtAlpha.precondition, residuals),
            tol,
            max_iter,
        )
        return each(_AtAlpha.backward, values), n_iter, residuals
