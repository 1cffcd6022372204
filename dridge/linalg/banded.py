"""A sparse semi-definite matrix, factored within a band so that its memory is known beforehand."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.memory import array_bytes

#: Each step of inverse iteration gains two digits, given this gap above the shift.
_GAP = 100
_STEPS = 8


def _lower(matrix: scipy.sparse.csr_array, order: Indices) -> scipy.sparse.coo_array:
    """The lower triangle, once the rows and the columns are in this order."""
    return scipy.sparse.tril(matrix[order][:, order])


@dataclass(frozen=True, eq=False)
class BandedMatrix:
    matrix: scipy.sparse.csr_array
    order: Indices  #: of its rows and columns, in which the entries lie near the diagonal
    bandwidth: int  #: the diagonals below the main one that then have entries

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_array) -> "BandedMatrix":
        """In its own order or in that of Cuthill and McKee, whichever is narrower."""
        options = []
        for order in (np.arange(matrix.shape[0]), reverse_cuthill_mckee(matrix, True)):
            lower = _lower(matrix, order)
            options.append(cls(matrix, order, int((lower.row - lower.col).max(initial=0))))
        return min(options, key=lambda each: each.bandwidth)

    @property
    def factor_bytes(self) -> int:
        """The memory of one `cholesky`."""
        return array_bytes(band=(self.bandwidth + 1, len(self.order)))

    @property
    def working_bytes(self) -> int:
        """The memory of the matrix, and of copying its entries into a band."""
        return array_bytes(entries=(8, self.matrix.nnz))

    def cholesky(self, sizes: Vector, diagonal: Vector) -> "BandedCholesky":
        """Of the matrix times `sizes` on both sides, plus a `diagonal`. Raises `LinAlgError`."""
        lower = _lower(self.matrix, self.order)
        sizes = sizes[self.order]
        band = np.zeros((self.bandwidth + 1, len(sizes)), order="F")
        band[lower.row - lower.col, lower.col] = lower.data * sizes[lower.row] * sizes[lower.col]
        band[0] += diagonal[self.order]
        band = scipy.linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        return BandedCholesky(band, self.order)

    def lowest_modes(self, count: int, shift: float) -> tuple[Vector, Matrix] | None:
        """Its least eigenvalues and their vectors, if `count` of them reach well beyond `shift`.

        Rows of zeros are left out. Those near 0 are accurate, and the largest are only rough.
        """
        is_live = self.matrix.diagonal() > 0
        count = min(count, int(is_live.sum()))
        factor = self.cholesky(np.ones(len(is_live)), np.full(len(is_live), shift))
        vectors = np.random.default_rng(0).standard_normal((len(is_live), count))
        for _ in range(_STEPS):
            vectors[~is_live] = 0
            vectors = factor.backward(factor.forward(vectors))
            vectors[is_live] = np.linalg.qr(vectors[is_live])[0]
        values, rotation = np.linalg.eigh(vectors.T @ (self.matrix @ vectors))
        if count < is_live.sum() and values[-1] < _GAP * shift:
            return None
        return values, vectors @ rotation


@dataclass(frozen=True)
class BandedCholesky:
    """A matrix as LLᵀ, where the rows of L are those of a banded triangle in another `order`."""

    band: Matrix
    order: Indices

    def forward(self, right: Matrix) -> Matrix:
        """L⁻¹ right."""
        return self._solved(right[self.order], "N")

    def backward(self, right: Matrix) -> Matrix:
        """L⁻ᵀ right."""
        found = np.empty_like(right)
        found[self.order] = self._solved(right, "T")
        return found

    def _solved(self, right: Matrix, trans: str) -> Matrix:
        if right.shape[1] == 0:
            return right
        return lapack.dtbtrs(self.band, right, uplo="L", trans=trans)[0]
