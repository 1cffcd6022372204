"""Coordinates for everything that is orthogonal to a few given vectors."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dridge.core.arrays import Matrix


class Complement:
    """An orthonormal basis C of the complement of the columns of `spanning`, never formed.

    Changing to these coordinates removes the columns exactly. Subtracting a projection would
    leave rounding along them, which a small alpha magnifies.
    """

    def __init__(self, spanning: Matrix) -> None:
        self._n, self._m = spanning.shape
        # Reflections keep light rows accurate only if the heavy ones come first.
        self.order = np.argsort(-np.abs(spanning).max(axis=1, initial=0), kind="stable")
        if self._m:
            # Q, as its reflectors and their sizes.
            self._q, _ = scipy.linalg.qr(spanning[self.order], mode="raw")

    def restrict(self, matrix: Matrix) -> Matrix:
        """Cᵀ matrix."""
        return self._apply("T", np.asfortranarray(matrix[self.order]))[self._m :]

    def extend(self, matrix: Matrix) -> Matrix:
        """C matrix."""
        padded = np.zeros((self._n, matrix.shape[1]), order="F")
        padded[self._m :] = matrix
        return self._apply("N", padded)[np.argsort(self.order)]

    def rotate(self, matrix: Matrix) -> Matrix:
        """Overwrite a Fortran-ordered square A, in `order`, so that its last corner is CᵀAC."""
        return self._apply("N", self._apply("T", matrix), side="R")

    def _apply(self, transpose: str, matrix: Matrix, side: str = "L") -> Matrix:
        if self._m == 0 or matrix.size == 0:
            return matrix
        work_size = 64 * matrix.shape[1] + 4160  # what LAPACK's blocked algorithm asks for
        return lapack.dormqr(side, transpose, *self._q, matrix, work_size, overwrite_c=True)[0]
