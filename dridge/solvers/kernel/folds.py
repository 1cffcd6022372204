"""Held-out errors of many folds from the one decomposition of all the rows.

With G = (K + α)⁻¹ and a = Gy, the residuals of the rows I when they are left out together are
G[I, I]⁻¹ a[I]. Leave-one-out is the case of a single row.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.linalg.columnwise import dots
from dridge.linalg.conjugate_gradients import conjugate_gradients
from dridge.selection.fold_errors import TestSet
from dridge.selection.folds import Uses
from dridge.solvers.dual.targets import RowSplit
from dridge.spectral.dual import DualFactor

#: G is as ill-conditioned as K + α. Beyond this, a fold's own decomposition keeps more digits.
_WORST_CONDITION = 1e12
#: A symmetric eigendecomposition of order n takes about as long as this many n³ in products.
_EIGH_FLOPS = 10
#: Alphas within this ratio share one factor of G[I, I], which preconditions them all. That is
#: cheaper than a factor for each if the fold has so many rows for each target.
_SPAN = 25
_ROWS_PER_TARGET = 300


def suits(factor: DualFactor, train: Uses, test: Uses, alphas: Vector, t: int) -> bool:
    """Whether a split is better served by `AllRowsBut` than by decomposing its training rows.

    `train` and `test` say how often the split uses each row.
    """
    values = factor.eigenvalues
    n = len(train)
    held = int(test.sum())
    groups = _groups(alphas, held, t)
    iterated = sum(len(group) for group in groups if len(group) > 1)
    flops = held * n * (len(groups) * held + iterated * t * _ROWS_PER_TARGET / 2)
    return bool(
        (train + test == 1).all()
        and values.max(initial=0) < _WORST_CONDITION * (values.min(initial=np.inf) + alphas.min())
        and flops < _EIGH_FLOPS * (n - held) ** 3
    )


@dataclass
class AllRowsBut:
    """The `Training` of any split that trains on all the rows but its test rows."""

    factor: DualFactor
    _coordinates: Matrix | None = None  #: of the targets, which all its splits share

    def hold_out(self, split: RowSplit) -> TestSet:
        if self._coordinates is None:
            weighted, _ = self.factor.weighted(split.targets.whole)
            self._coordinates = self.factor.left.T @ weighted
        return split.scored(_LeftOut(self.factor, self._coordinates, np.flatnonzero(split.uses[1])))

    def prepare(self, alphas: Vector) -> None:
        pass


@dataclass(frozen=True)
class _LeftOut:
    """Test rows whose training rows are all the others."""

    factor: DualFactor
    coordinates: Matrix
    rows: Indices

    def rounding(self, alphas: Vector) -> Vector:
        return np.zeros(len(alphas))

    @property
    def n_samples(self) -> int:
        return len(self.rows)

    def residuals(self, alpha: float) -> Matrix:
        """√w e of each test row."""
        return self._residuals(self.factor.left[self.rows], np.array([alpha]))

    def squared_errors(self, alphas: Vector) -> Matrix:
        """Σ w e² over the test rows. Shape (a, t)."""
        left = self.factor.left[self.rows]
        t = self.coordinates.shape[1]
        totals = np.empty((len(alphas), t))
        for group in _groups(alphas, len(left), t):
            residuals = self._residuals(left, alphas[group])
            totals[group] = dots(residuals, residuals).reshape(-1, t)
        return totals

    def _residuals(self, left: Matrix, alphas: Vector) -> Matrix:
        """G[I, I]⁻¹ a[I] for each alpha and target, from one factor. `left` is U[I]."""
        values = self.factor.eigenvalues
        middle = np.sqrt(alphas.min()) * np.sqrt(alphas.max())
        # SciPy's BLAS throughout: its threads and NumPy's would spin against each other.
        block = blas.dsyrk(1.0, (left * (values + middle) ** -0.5).T, trans=True)
        upper = scipy.linalg.cholesky(block, overwrite_a=True, check_finite=False)
        inverses = np.repeat(1 / (values[:, None] + alphas), self.coordinates.shape[1], axis=1)

        def whitened(matrix: Matrix) -> Matrix:
            product = blas.dgemm(1.0, left.T, inverses * matrix, trans_a=True)
            return blas.dtrsm(1.0, upper, product, trans_a=True)

        def apply(matrix: Matrix) -> Matrix:
            return whitened(blas.dgemm(1.0, left.T, blas.dtrsm(1.0, upper, matrix)))

        solution = whitened(np.tile(self.coordinates, len(alphas)))
        if len(alphas) > 1:
            # Whitened by the factor, each alpha's matrix has a condition number of at most √_SPAN,
            # whatever the data. The residual therefore falls at least 2.5 times in each step.
            solution = conjugate_gradients(apply, solution, lambda r: r, 1e-12, 64).solution
        return blas.dtrsm(1.0, upper, solution)


def _groups(alphas: Vector, held: int, t: int) -> list[Indices]:
    """The alphas that share a factor: those close together, if iterating is the cheaper way."""
    if held < _ROWS_PER_TARGET * t:
        return list(np.arange(len(alphas))[:, None])
    with np.errstate(divide="ignore"):
        bins = np.floor(np.log(alphas) / np.log(_SPAN))
    return [np.flatnonzero(bins == each) for each in np.unique(bins)]
