"""Solves (A + αI) x = g at many alphas from one product with A for each step.

The Krylov space of A and g does not depend on α. Lanczos's recurrence gives A in that space as a
tridiagonal T, and the LDLᵀ factors of T + αI, which grow by a row at each step, give the iterates
of conjugate gradients at that α. No basis is kept, and none is reorthogonalised.
"""

from typing import NamedTuple

import numpy as np

from dridge.core.arrays import EPS, Mask, Matrix, Vector, spans

#: Lanczos vectors wait until there are so many, to update the solutions by a matrix product.
WAITING = 16
#: The values of all the solutions that are updated at a time, in cache.
_PANEL = 2**16
#: As shares of the largest eigenvalue: one that counts as 0, and an alpha that cannot damp it.
_NULL = 1e-13
_TINY = 1e-9


class SolutionSums(NamedTuple):
    """What is known of each solution x. Shapes (alphas, columns)."""

    fit: Matrix  #: gᵀx
    norm: Matrix  #: xᵀx
    #: At most this is eᵀ(A + αI)e for the error e of x, which is also what `fit` lacks.
    error: Matrix
    rounding: Matrix  #: the further error of `fit`


class ShiftedLanczos:
    """A run for each column of `rhs`. Each may have its own A ⪰ 0.

    Only the first `tracked` columns have their solutions formed. An alpha below `floor` is taken
    to be that large in the bound on the error, since rounding hides smaller eigenvalues.
    """

    def __init__(self, rhs: Matrix, alphas: Vector, tracked: int, floor: float) -> None:
        self._alphas = alphas[:, None]
        self._least = np.maximum(self._alphas, floor)
        p, count = rhs.shape
        shape = (len(alphas), rhs.shape[1])
        size = np.sqrt(np.einsum("ij,ij->j", rhs, rhs))
        self.vectors = rhs / np.where(size > 0, size, 1)
        self._previous = np.zeros((p, count))
        self._beta = np.zeros(count)
        self._largest = np.zeros(count)
        #: The residual is this multiple of the next Lanczos vector.
        self._residual = np.tile(size, (len(alphas), 1))
        #: The next direction is the next Lanczos vector less this multiple of the last direction.
        self._carry = np.zeros(shape)
        self._length = np.ones(shape)  #: the squared norm of the next direction
        self._decay = np.zeros(shape)  #: minus the derivative of log |residual| by α
        self._fit = np.zeros(shape)
        self._norm = np.zeros(shape)
        self.active: Mask = self._residual > 0  #: which solutions can still improve
        self._solutions = _Solutions(tracked, len(alphas), p)

    def step(self, product: Matrix) -> None:
        """`product` is each of `vectors` times its A, and is overwritten."""
        vector = self.vectors
        self._previous *= self._beta
        product -= self._previous
        diagonal = np.einsum("ij,ij->j", vector, product)
        product -= np.multiply(vector, diagonal, out=self._previous)
        beta = np.sqrt(np.einsum("ij,ij->j", product, product))
        self._largest = np.maximum(self._largest, diagonal)
        self._extend_factors(diagonal, beta)
        product /= np.where(beta > 0, beta, 1)
        self._previous = vector
        self.vectors = product
        self._beta = beta

    def _extend_factors(self, diagonal: Vector, beta: Vector) -> None:
        pivot = diagonal + self._alphas - self._carry * self._beta
        # Rounding brings null directions into the space, and a tiny alpha would magnify them.
        is_null = pivot / self._length - self._alphas <= _NULL * self._largest
        active = self.active & ~(is_null & (self._alphas <= _TINY * self._largest))
        inverse = np.divide(1, pivot, out=np.zeros_like(pivot), where=active)
        stride = self._residual * inverse
        growth = self._length * inverse
        self._solutions.add(self.vectors, self._carry, stride)
        gain = self._residual * stride
        self._fit += gain
        self._norm += gain * (2 * self._decay + growth)  # xᵀx is minus the derivative of gᵀx by α
        self._decay += growth
        self._carry = beta * inverse
        self._residual = np.where(active, -beta * stride, self._residual)
        self._length = np.where(active, 1 + self._carry**2 * self._length, self._length)
        self.active = active & (self._truncation() > 256 * self._perturbation())

    def _truncation(self) -> Matrix:
        """An upper bound from Gauss–Radau quadrature, in the simple form of Meurant and Tichý."""
        return self._residual / self._least * self._residual / self._length

    def _perturbation(self) -> Matrix:
        """The squared error that changing A by its rounding could cause."""
        noise = EPS * self._largest
        return noise * self._norm * (noise / self._least)

    def sums(self) -> SolutionSums:
        rounding = EPS * (self._largest * self._norm + 8 * self._fit)
        error = self._truncation() + self._perturbation()
        return SolutionSums(self._fit.copy(), self._norm.copy(), error, rounding)

    def solutions(self) -> Matrix:
        """Shape (tracked, alphas, p). Later steps change it."""
        return self._solutions.updated()


class _Solutions:
    """Each solution and its direction, and both as combinations of the vectors that wait."""

    def __init__(self, tracked: int, n_alphas: int, p: int) -> None:
        self._values, self._directions = np.zeros((2, tracked, n_alphas, p))
        self._waiting = np.empty((tracked, WAITING, p))
        self._count = 0
        # The first share is that of the direction as it was last updated.
        self._in_value, self._in_direction = np.zeros((2, tracked, n_alphas, WAITING + 1))
        self._in_direction[..., 0] = 1

    def add(self, vectors: Matrix, carry: Matrix, stride: Matrix) -> None:
        tracked = len(self._values)
        self._waiting[:, self._count] = vectors[:, :tracked].T
        self._count += 1
        self._in_direction *= -carry.T[:tracked, :, None]
        self._in_direction[..., self._count] = 1
        self._in_value += stride.T[:tracked, :, None] * self._in_direction
        if self._count == WAITING:
            self.updated()

    def updated(self) -> Matrix:
        for j, waiting in enumerate(self._waiting[:, : self._count]):
            moved = np.flatnonzero(self._in_value[j].any(axis=1))
            if not len(moved):
                continue
            rows = slice(moved[0], moved[-1] + 1)
            in_value = self._in_value[j, rows, : self._count + 1]
            in_direction = self._in_direction[j, rows, : self._count + 1]
            for some in spans(waiting.shape[1], max(_PANEL // len(in_value), 256)):
                values = self._values[j, rows, some]
                directions = self._directions[j, rows, some]
                values += in_value[:, :1] * directions
                values += in_value[:, 1:] @ waiting[:, some]
                directions *= in_direction[:, :1]
                directions += in_direction[:, 1:] @ waiting[:, some]
        self._count = 0
        self._in_value[:] = 0
        self._in_direction[:] = 0
        self._in_direction[..., 0] = 1
        return self._values
