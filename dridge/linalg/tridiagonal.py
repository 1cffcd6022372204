"""A symmetric matrix as Q T Qᵀ, with T tridiagonal: the first third of an eigendecomposition.

That gives the eigenvalues, a few vectors along the eigenvectors, and the solution under any shift.
"""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dridge.backends import lapack as unlocked
from dridge.core.arrays import Matrix, Vector
from dridge.core.records import record

#: Rounding leaves a null eigenvalue below this share of the largest.
NULL = 1e-13


@record
class Tridiagonal:
    reflectors: Matrix  #: Q, as the rows of Householder vectors, in the upper triangle
    reflector_sizes: Vector
    diagonal: Vector
    below: Vector  #: T's other diagonal

    @classmethod
    def of(cls, matrix: Matrix) -> "Tridiagonal":
        """The C-ordered `matrix` is overwritten."""
        length, _ = lapack.dsytrd_lwork(len(matrix), lower=True)
        found = lapack.dsytrd(matrix.T, lower=True, lwork=int(length), overwrite_a=True)
        reflectors, diagonal, below, sizes, _ = found
        return cls(reflectors.T, sizes, diagonal, below)

    def eigenvalues_with(self, columns: Matrix) -> tuple[Vector, Matrix] | None:
        """The descending eigenvalues, and the `columns` along the eigenvectors, up to their signs.

        None unless the matrix is positive semi-definite.
        """
        # T + shift = BBᵀ for a bidiagonal B, whose left singular vectors are T's eigenvectors.
        shift = NULL * self.diagonal.max()
        pivots, multipliers, failed = lapack.dpttrf(self.diagonal + shift, self.below)
        if failed:
            return None
        roots = np.sqrt(pivots)
        along = self._reflected(np.array(columns, order="F"), transposed=True)
        if not unlocked.bidiagonal_svd(roots, multipliers * roots[:-1], along):
            return None
        return roots**2 - shift, along

    def solve(self, shifts: Vector, columns: Matrix) -> Matrix:
        """Each column's solution, with its own shift added to the matrix's diagonal."""
        found = self._reflected(np.array(columns, order="F"), transposed=True)
        for j, shift in enumerate(shifts):
            bands = np.array([self.diagonal + shift, np.append(self.below, 0)])
            found[:, j] = scipy.linalg.solveh_banded(bands, found[:, j], lower=True)
        return self._reflected(found, transposed=False)

    def eigenvectors(self) -> Matrix:
        """For descending eigenvalues."""
        of_tridiagonal = unlocked.tridiagonal_eigenvectors(self.diagonal, self.below)
        return self._reflected(of_tridiagonal, transposed=False)[:, ::-1]

    def _reflected(self, columns: Matrix, *, transposed: bool) -> Matrix:
        reflectors = np.require(self.reflectors, requirements=["C_CONTIGUOUS", "WRITEABLE"])
        unlocked.reflect(reflectors.T, self.reflector_sizes, columns, transposed=transposed)
        return columns
