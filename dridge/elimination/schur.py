"""The Schur complement of the largest factor, S = C + diag(ridge) − Bᵀ diag(w) B.

It is factored if the other levels are few enough, and else iterated on. What needs its inverse
comes as *draws* along a last axis, each an unbiased estimate. An exact value is a single draw.
Both raise `LinAlgError` where rounding finds S singular.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from dridge.core.arrays import Matrix, Vector
from dridge.core.memory import array_bytes
from dridge.elimination.counts import LevelCounts, narrowed
from dridge.linalg.conjugate_gradients import conjugate_gradients
from dridge.linalg.quadrature import logarithm_and_inverse_root

#: Up to so many other levels are factored at once. Up to the second number they are factored for
#: traces and variances, which iterating can only estimate.
FEW_OTHERS = 1500
MOST_FACTORED = 10_000
#: The random vectors behind an estimated trace, and those behind an estimated variance.
N_PROBES = 16
N_SAMPLES = 128
#: The relative residual that the iteration aims at, and the largest that is accepted.
_AIM = 1e-12
_ACCEPTED = 1e-9
#: A row of B with up to so many entries is quicker multiplied out than applied twice.
_SHORT_ROW = 4
TOO_MANY = (
    "The levels beside the largest factor are too many to factor within the budget and the limit"
)
_SINGULAR = "The levels are too nearly dependent for this to be solved. Use a larger alpha."


def factored_bytes(m: int) -> int:
    return array_bytes(matrices=(4, m, m))


class Schur(ABC):
    """S for the other levels that are `free`, which is to say not held at 0."""

    def __init__(self, counts: LevelCounts, w: Vector, ridge: Vector) -> None:
        self.counts = counts
        self.w = w
        self.free = np.flatnonzero(np.isfinite(ridge))
        self.ridge = ridge[self.free]

    @abstractmethod
    def solve(self, right: Matrix) -> Matrix: ...

    @abstractmethod
    def log_determinant(self) -> float: ...

    @abstractmethod
    def inverse_diagonal(self) -> Matrix:
        """Shape (free, draws)."""

    @abstractmethod
    def trace(self, counts: LevelCounts, values: Vector) -> Vector:
        """tr(S⁻¹ Bᵀ diag(`values`) B), for the B of these `counts`. Shape (draws,)."""

    @abstractmethod
    def inverse_root(self) -> Matrix:
        """R, such that RRᵀ is S⁻¹ or an estimate of it."""

    def forget(self) -> None:  # noqa: B027
        """Free what is quickly made again."""

    def _of_free(self, matrix: Matrix) -> Matrix:
        return matrix if len(self.free) == len(matrix) else matrix[np.ix_(self.free, self.free)]

    def upper_triangle(self) -> Matrix:
        """S. The lower triangle may hold anything."""
        matrix = self.counts.products(self.w)
        np.negative(matrix, out=matrix)
        inner = self.counts.inner.tocoo()
        matrix[inner.coords] += inner.data
        matrix = self._of_free(matrix)
        matrix[np.diag_indices_from(matrix)] += self.ridge
        return matrix


class FactoredSchur(Schur):
    @cached_property
    def _lower(self) -> Matrix:
        lower, failed = lapack.dpotrf(self.upper_triangle().T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError(_SINGULAR)
        return lower

    @cached_property
    def _inverse(self) -> Matrix:
        """The upper triangle of S⁻¹, with zeros below."""
        return lapack.dpotri(self._lower, lower=True)[0].T

    def solve(self, right: Matrix) -> Matrix:
        return lapack.dpotrs(self._lower, right, lower=True)[0]

    def log_determinant(self) -> float:
        return 2 * float(np.log(np.diagonal(self._lower)).sum())

    def inverse_diagonal(self) -> Matrix:
        return np.diagonal(self._inverse)[:, None]

    def trace(self, counts: LevelCounts, values: Vector) -> Vector:
        products = self._of_free(counts.products(values))
        # Not by NumPy's BLAS, whose threads would go on spinning while SciPy's factorize.
        upper = np.einsum("ij,ij->", self._inverse, products)
        return np.array([2 * upper - np.diagonal(self._inverse) @ np.diagonal(products)])

    def inverse_root(self) -> Matrix:
        return lapack.dtrtri(self._lower, lower=True)[0].T


class _Scaled:
    """H = D^−½ S D^−½, with D the diagonal of S."""

    def __init__(self, schur: Schur) -> None:
        free = schur.free
        rows = schur.counts.cross[:, free]
        lengths = np.diff(rows.indptr)
        rows.data *= np.repeat(np.sqrt(schur.w), lengths)
        short = rows[lengths <= _SHORT_ROW]
        long = rows[lengths > _SHORT_ROW]
        del rows
        whole = schur.counts.inner[free][:, free] + scipy.sparse.diags_array(schur.ridge)
        explicit = whole - short.T @ short
        diagonal = explicit.diagonal() - np.bincount(long.indices, long.data**2, len(free))
        # A level that the others determine has only rounding there.
        self.diagonal = np.maximum(diagonal, 1e-8 * whole.diagonal())
        scale = self.diagonal**-0.5
        self.scale = scale[:, None]
        scaling = scipy.sparse.diags_array(scale)
        self._explicit = narrowed(scaling @ explicit @ scaling)
        long.data *= scale[long.indices]
        self._long = long

    def times(self, x: Matrix) -> Matrix:
        product = self._explicit @ x
        if self._long.nnz:
            product -= self._long.T @ (self._long @ x)
        return product


class IteratedSchur(Schur):
    """By conjugate gradients and probes. It also serves where no level is free."""

    @cached_property
    def _scaled(self) -> _Scaled:
        return _Scaled(self)

    @property
    def _most_steps(self) -> int:
        return 5 * len(self.free) + 1000

    def forget(self) -> None:
        vars(self).pop("_scaled", None)

    def solve(self, right: Matrix) -> Matrix:
        if not right.any():
            return right
        scaled = self._scaled
        found, _, residuals = conjugate_gradients(
            scaled.times, scaled.scale * right, lambda residual: residual, _AIM, self._most_steps
        )
        if not (residuals <= _ACCEPTED).all():
            raise np.linalg.LinAlgError(_SINGULAR)
        return scaled.scale * found

    def _probed(self, count: int) -> tuple[Matrix, Vector, Matrix]:
        """For seeded z of ±1: D^−½ z, zᵀ log(H) z, and D^−½ H^−½ z, whose covariance is S⁻¹."""
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.free), count))
        if not len(probes):
            return probes, np.zeros(count), probes
        scaled = self._scaled
        logarithms, roots = logarithm_and_inverse_root(scaled.times, probes, self._most_steps)
        return scaled.scale * probes, logarithms, scaled.scale * roots

    @cached_property
    def _probes(self) -> tuple[Matrix, Vector, Matrix]:
        return self._probed(N_PROBES)

    def log_determinant(self) -> float:
        return float(np.log(self._scaled.diagonal).sum() + self._probes[1].mean())

    def inverse_diagonal(self) -> Matrix:
        return self._probes[2] ** 2

    def trace(self, counts: LevelCounts, values: Vector) -> Vector:
        # With D⁻¹ for S⁻¹ it is known exactly, so only the difference is estimated.
        plain, _, samples = self._probes
        cross = counts.cross[:, self.free]
        differences = [
            values @ ((cross @ sample) ** 2 - (cross @ probe) ** 2)
            for sample, probe in zip(samples.T, plain.T, strict=True)
        ]
        return values @ (cross**2 @ (1 / self._scaled.diagonal)) + np.array(differences)

    def inverse_root(self) -> Matrix:
        return self._probed(N_SAMPLES)[2] / np.sqrt(N_SAMPLES)
