"""Solves (A + αI) x = g at many alphas from one product with A for each step.

The Krylov space of A and g does not depend on α. Lanczos's recurrence gives A in that space as a
tridiagonal T, and the LDLᵀ factors of T + αI, which grow by a row at each step, give the iterates
of conjugate gradients at that α. No basis is kept, and none is reorthogonalised.
"""

from typing import NamedTuple

import numpy as np

from dridge.core.arrays import EPS, Mask, Matrix, Vector, spans
from dridge.linalg.columnwise import dots, quotient

#: Lanczos vectors wait until there are so many, to update the solutions by a matrix product.
WAITING = 16
#: The values of all the solutions that are updated at a time, in cache.
_PANEL = 2**16
#: As shares of the largest eigenvalue: one that counts as 0, and an alpha that cannot damp it.
_NULL = 1e-13
_TINY = 1e-9


class Recurrence:
    """Lanczos's recurrence from each column of `start`. Each may have its own A."""

    def __init__(self, start: Matrix) -> None:
        self.sizes = np.sqrt(dots(start, start))
        self.vectors = quotient(start, self.sizes)  #: the latest
        self.below = np.zeros_like(self.sizes)  #: T's latest entry below its diagonal
        self._previous = np.zeros(start.shape)

    def step(self, product: Matrix) -> Vector:
        """T's next diagonal entry, from each of `vectors` times its A, which is overwritten."""
        self._previous *= self.below
        product -= self._previous
        diagonal = dots(self.vectors, product)
        product -= np.multiply(self.vectors, diagonal, out=self._previous)
        self.below = np.sqrt(dots(product, product))
        product /= np.where(self.below > 0, self.below, 1)
        self._previous = self.vectors
        self.vectors = product
        return diagonal


class SolutionSums(NamedTuple):
    """What is known of each solution x. Shapes (alphas, columns)."""

    fit: Matrix  #: gᵀx
    norm: Matrix  #: xᵀx
    #: At most this is eᵀ(A + αI)e for the error e of x, which is also what `fit` lacks.
    error: Matrix
    rounding: Matrix  #: the further error of `fit`

    def part(self, alphas: Mask | slice, columns: slice) -> "SolutionSums":
        return SolutionSums(*(each[alphas, columns] for each in self))


class ShiftedLanczos(Recurrence):
    """A run for each column of `rhs`. Each may have its own A ⪰ 0.

    Only the first `tracked` columns have their solutions formed. An alpha below `floor` is taken
    to be that large in the bound on the error, since rounding hides smaller eigenvalues.
    """

    def __init__(self, rhs: Matrix, alphas: Vector, tracked: int, floor: float) -> None:
        super().__init__(rhs)
        self._alphas = alphas[:, None]
        self._least = np.maximum(self._alphas, floor)
        self._largest = np.zeros_like(self.sizes)
        #: The residual is this multiple of the next Lanczos vector.
        self._residual = np.tile(self.sizes, (len(alphas), 1))
        # The next direction is the next Lanczos vector less `_carry` times the last direction.
        # `_decay` is minus the derivative of log |residual| by α.
        self._carry, self._decay, self._fit, self._norm = np.zeros((4, *self._residual.shape))
        self._length = np.ones_like(self._residual)  #: the squared norm of the next direction
        self.active: Mask = self._residual > 0  #: which solutions can still improve
        self._solutions = _Solutions(tracked, len(alphas), len(rhs))

    def step(self, product: Matrix) -> Vector:
        vectors = self.vectors
        fill = self._carry * self.below
        diagonal = super().step(product)
        self._largest = np.maximum(self._largest, diagonal)
        pivot = diagonal + self._alphas - fill
        # Rounding brings null directions into the space, and a tiny alpha would magnify them.
        is_null = pivot / self._length - self._alphas <= _NULL * self._largest
        active = self.active & ~(is_null & (self._alphas <= _TINY * self._largest))
        inverse = quotient(1, pivot, active)
        stride = self._residual * inverse
        growth = self._length * inverse
        self._solutions.add(vectors, self._carry, stride)
        gain = self._residual * stride
        self._fit += gain
        self._norm += gain * (2 * self._decay + growth)  # xᵀx is minus the derivative of gᵀx by α
        self._decay += growth
        self._carry = self.below * inverse
        self._residual = np.where(active, -self.below * stride, self._residual)
        self._length = np.where(active, 1 + self._carry**2 * self._length, self._length)
        self.active = active & (self._truncation() > 256 * self._perturbation())
        return diagonal

    def _truncation(self) -> Matrix:
        """An upper bound from Gauss–Radau quadrature, in the simple form of Meurant and Tichý."""
        return self._residual / self._least * self._residual / self._length

    def _perturbation(self) -> Matrix:
        """The squared error that changing A by its rounding could cause."""
        noise = EPS * self._largest
        return noise * self._norm * (noise / self._least)

    def sums(self) -> SolutionSums:
        """Later steps change them."""
        rounding = EPS * (self._largest * self._norm + 8 * self._fit)
        error = self._truncation() + self._perturbation()
        return SolutionSums(self._fit, self._norm, error, rounding)

    def solutions(self) -> Matrix:
        """Shape (tracked, alphas, p). Later steps change it."""
        return self._solutions.updated()


class _Solutions:
    """Each solution and its direction, and both as combinations of the vectors that wait."""

    def __init__(self, tracked: int, n_alphas: int, p: int) -> None:
        self._values, self._directions = np.zeros((2, tracked, n_alphas, p))
        self._waiting = np.empty((tracked, WAITING, p))
        self._count = 0
        #: Of the solutions' changes, and of the directions. The first share is that of the
        #: direction as it was last updated, and the others are those of the waiting vectors.
        self._shares = np.zeros((2, tracked, n_alphas, WAITING + 1))

    def add(self, vectors: Matrix, carry: Matrix, stride: Matrix) -> None:
        tracked = len(self._values)
        in_value, in_direction = self._shares
        if self._count == 0:
            self._shares[:] = 0
            in_direction[..., 0] = 1
        self._waiting[:, self._count] = vectors[:, :tracked].T
        self._count += 1
        in_direction *= -carry.T[:tracked, :, None]
        in_direction[..., self._count] = 1
        in_value += stride.T[:tracked, :, None] * in_direction
        if self._count == WAITING:
            self.updated()

    def updated(self) -> Matrix:
        for j, waiting in enumerate(self._waiting[:, : self._count]):
            moved = np.flatnonzero(self._shares[0, j].any(axis=1))
            if not (self._count and len(moved)):
                continue
            rows = slice(moved[0], moved[-1] + 1)
            in_value, in_direction = self._shares[:, j, rows, : self._count + 1]
            for some in spans(waiting.shape[1], max(_PANEL // len(in_value), 256)):
                values = self._values[j, rows, some]
                directions = self._directions[j, rows, some]
                values += in_value[:, :1] * directions
                values += in_value[:, 1:] @ waiting[:, some]
                directions *= in_direction[:, :1]
                directions += in_direction[:, 1:] @ waiting[:, some]
        self._count = 0
        return self._values
