"""Low-rank factors of a kernel matrix: to choose landmarks among rows, and to precondition."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.memory import array_bytes
from dridge.linalg.columnwise import dots
from dridge.linalg.conjugate_gradients import Operator
from dridge.solvers.kernel.training import refuse_indefinite

#: A row adds nothing if the others leave less than this share of its k(x, x). Predictions
#: lose accuracy in proportion to it, and not far below it the share is itself rounding.
_DEPENDENT = 1e-13
#: Each row's lead over the next as a pivot. They all start level, and rounding must not choose.
_LEAD = 1e-10
#: Rows of the factor that are made at a time.
_BLOCK = 128


def independent_rows(matrix: Matrix, diagonal: Vector) -> tuple[Indices, Matrix]:
    """Rows that span the others, and the lower Cholesky factor of their part of `matrix`.

    Each is judged against its own `diagonal`, the kernel's before anything was subtracted.
    """
    norms = np.sqrt(np.where(diagonal > 0, diagonal, 1.0)) * (1 + _LEAD * np.arange(len(diagonal)))
    unit = matrix / norms
    unit /= norms[:, None]
    unexplained = np.diagonal(unit).copy()
    upper, pivots, rank, _ = lapack.dpstrf(unit.T, tol=_DEPENDENT, overwrite_a=True)
    if unexplained.max() <= _DEPENDENT:  # LAPACK takes any positive first pivot
        rank = 0
    order = pivots.astype(np.intp) - 1
    lower = np.tril(upper.T[:, :rank])
    if (unexplained[order] - np.vecdot(lower, lower)).min() < -1e-6:
        refuse_indefinite()
    return order[:rank], lower[:rank] * norms[order[:rank], None]


def pivoted_factor(
    rows_of: Callable[[Indices, Matrix], Matrix], diagonal: Vector, rank: int, enough: float
) -> tuple[Matrix, Vector]:
    """F, of at most `rank` rows, with FᵀF ≈ K; and the diagonal of K − FᵀF.

    This is randomly pivoted Cholesky, in blocks: pivots are drawn in proportion to what is left
    of the diagonal. It stops when all that is left sums to `enough`. `rows_of` writes rows of K.
    """
    n = len(diagonal)
    rng = np.random.default_rng(0)
    factor = np.empty((rank, n))
    left = diagonal.copy()
    done = 0
    while done < rank and left.sum() > enough:
        shares = np.where(left > 2 * _DEPENDENT * diagonal, left, 0)
        count = min(_BLOCK, rank - done, int(np.count_nonzero(shares)))
        if count == 0:
            break
        pivots = rng.choice(n, count, replace=False, p=shares / shares.sum())
        # Fortran sees these C-ordered rows as columns, and updates them where they lie.
        block = rows_of(pivots, factor[done : done + count])
        before = factor[:done]
        if done:
            blas.dgemm(-1.0, before.T, before[:, pivots], 1.0, block.T, overwrite_c=True)
        chosen, lower = independent_rows(block[:, pivots], diagonal[pivots])
        if len(chosen):
            block[: len(chosen)] = block[chosen]
            block = block[: len(chosen)]
            blas.dtrsm(1.0, lower.T, block.T, side=1, overwrite_b=True)
            left = np.maximum(left - dots(block, block), 0)
        left[pivots] = 0
        done += len(chosen)
    return factor[:done], left


def preconditioner_bytes(n: int, rank: int) -> int:
    """The peak memory of `pivoted_factor` and a `shifted_inverse`."""
    return array_bytes(
        factor=(rank, n), block=(min(rank, _BLOCK), n), vectors=(4, n), core=(3, rank, rank)
    )


def shifted_inverse(factor: Matrix, shifts: Vector) -> Operator:
    """Multiplies each column by (FᵀF + shift)⁻¹, with its own shift, by Woodbury's identity."""
    values, vectors = scipy.linalg.eigh((factor @ factor.T).T, driver="evd", overwrite_a=True)
    # The identity subtracts, and a smaller shift would leave nothing but rounding.
    shifts = np.maximum(shifts, 1e-12 * values.max(initial=0))
    shifts[shifts == 0] = 1
    sums = np.maximum(values, 0)[:, None] + shifts

    def apply(matrix: Matrix) -> Matrix:
        inner = vectors @ (vectors.T @ (factor @ matrix) / sums)
        return (matrix - factor.T @ inner) / shifts

    return apply
