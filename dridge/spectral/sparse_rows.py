"""The coefficients at one alpha from sparse rows in memory, by an iteration with a proved error.

Write Z for the weighted, centred and scaled columns. Conjugate gradients solve the smaller of
(ZᵀZ + α) c = Zᵀy and (ZZᵀ + α) a = y, with c = Zᵀa. A residual r leaves an error in c of at most
‖r‖ / α in the first, and ‖r‖ / 2√α in the second.
"""

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.memory import array_bytes
from dridge.linalg.columnwise import quotient
from dridge.linalg.conjugate_gradients import conjugate_gradients
from dridge.spectral.basis import Basis
from dridge.spectral.penalty import Penalty
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import Sparse, shift_full_columns, sparse_variances

#: The relative residual that is tried first. It tells how much further the iteration must go.
_FIRST_RESIDUAL = 1e-9
#: Rounding leaves at least this relative residual.
_LEAST_RESIDUAL = 1e-15
#: Times, counted in the operations that a Cholesky factorization makes meanwhile.
_PER_ENTRY_OF_SQUARE = 500
_PER_ENTRY_OF_ROWS = 40
#: A factorization of fewer operations takes under half a second.
_LEAST_OPERATIONS = 1e10


def affordable_steps(n: int, p: int, n_entries: int, t: int) -> int:
    """How many steps take half the time of factoring. It is 0 if that takes little time."""
    order = min(n, p)
    factoring = order**3 / 3 + _PER_ENTRY_OF_SQUARE * order**2
    if factoring < _LEAST_OPERATIONS:
        return 0
    step = _PER_ENTRY_OF_ROWS * (2 * n_entries + 5 * (n + p)) * (1 + t) / 2
    return int(factoring / (2 * step))


def sparse_system_bytes(n: int, p: int, n_entries: int, t: int) -> int:
    """The peak memory of a `SparseSystem` and its iteration, its rows included."""
    return array_bytes(
        entries=(10, n_entries), vectors=(10 + 4 * t, n + p), of_steps=(8, min(n, p), t)
    )


class SparseSystem:
    """Every column is penalised. X is CSR, with no entry twice."""

    def __init__(self, X: Sparse, weights: Vector, targets: Matrix, penalty: Penalty) -> None:
        shifted, x_mean = shift_full_columns(X, weights)
        variances = sparse_variances(shifted, x_mean, weights)
        y_mean = Mean.of_rows(targets, weights)
        scale = penalty.scale(variances)
        self.basis = Basis(
            None,
            scale,
            variances,
            np.zeros((0, 0)),
            np.zeros((0, len(scale))),
            np.zeros((0, targets.shape[1])),
            x_mean,
            y_mean,
            penalty.fit_intercept,
        )
        self._roots = np.sqrt(weights)[:, None]
        if penalty.fit_intercept:
            self._y = self._roots * y_mean.centre(targets)
            self._offset = x_mean.offset / scale
        else:
            self._y = self._roots * targets
            self._offset = np.zeros_like(scale)
            shifted = X
            variances = variances + x_mean.value**2
        #: Z, before the weights and the offset of the mean.
        self.scaled = shifted.copy()
        self.scaled.data /= scale[shifted.indices]
        self._norms = (np.sqrt(variances * x_mean.weight) / scale)[:, None]

    def solve(self, alpha: float, tolerance: float) -> tuple[Matrix, int] | None:
        """The coefficients, shape (t, p), and the steps that they took.

        None unless they are proved to be within the `tolerance` in the `affordable_steps`.
        """
        n, p = self.scaled.shape
        is_wide = p > n
        if is_wide:
            right = self._y
            diagonal = self._roots**2 * (self.scaled.power(2) @ np.ones((p, 1))) + alpha
            magnification = 1 / (2 * np.sqrt(alpha))
        else:
            right = self._transposed_times(self._y)
            diagonal = self._norms**2 + alpha
            magnification = 1 / alpha

        def apply(vectors: Matrix) -> Matrix:
            if is_wide:
                return self._times(self._transposed_times(vectors)) + alpha * vectors
            return self._transposed_times(self._times(vectors)) + alpha * vectors

        most = affordable_steps(n, p, self.scaled.nnz, right.shape[1])
        found = np.zeros_like(right)
        residual = right
        aim: float | Vector = _FIRST_RESIDUAL
        n_steps = 0
        for _ in range(2):
            change, count, _ = conjugate_gradients(
                apply, residual, lambda each: each / diagonal, aim, most - n_steps
            )
            found += change
            n_steps += count
            residual = right - apply(found)
            coef = self._transposed_times(found) if is_wide else found
            # As everywhere, each coefficient counts times its column's norm.
            allowed = tolerance * np.linalg.norm(self._norms * coef, axis=0)
            allowed /= magnification * self._norms.max(initial=np.finfo(float).tiny)
            left = np.linalg.norm(residual, axis=0)
            if (left <= allowed).all():
                return self.basis.coef(coef), max(n_steps, 1)
            if (allowed < _LEAST_RESIDUAL * np.linalg.norm(right, axis=0)).any():
                break
            aim = quotient(allowed, 2 * left)
        return None

    def _times(self, coef: Matrix) -> Matrix:
        return self._roots * (self.scaled @ coef - self._offset @ coef)

    def _transposed_times(self, values: Matrix) -> Matrix:
        weighted = self._roots * values
        return self.scaled.T @ weighted - np.outer(self._offset, weighted.sum(axis=0))
