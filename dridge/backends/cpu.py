"""The backend for the host's own cores."""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from dridge.backends import lapack
from dridge.backends.base import Backend, Uploader, Workspace
from dridge.core.arrays import Array, Indices, Matrix, Vector

#: The error bound for float32 does not hold for longer sums.
_FLOAT32_TERMS = 4096
#: Up to this many columns NumPy's BLAS is faster than SciPy's, and its temporary result is small.
_NARROW = 128
#: NumPy starts its loop anew for each row, so short rows are joined into ones of about this length.
_LONG_ROW = 1024


class CpuBackend(Backend):
    device = "cpu"
    tile_bytes = 2**21

    @property
    def xp(self) -> ModuleType:
        return np

    def free_memory(self) -> None:
        return None

    def running(self) -> AbstractContextManager[object]:
        # NaN and overflow are found from the sums afterwards, and reported with their place.
        return np.errstate(invalid="ignore", over="ignore")

    def uploader(self, workspace: Workspace) -> Uploader:
        return lambda *arrays: arrays

    def shift(self, tile: Array, origin: Array | None, roots: Array | None, out: Array) -> None:
        if origin is None or (out.dtype == np.float64 and tile.dtype != np.float64):
            out[...] = tile  # converting first is faster than a subtraction of mixed types
            tile = out
        if origin is not None:
            _subtract_row(tile, origin, out)
        if roots is not None:
            out *= roots.astype(out.dtype, copy=False)

    def add_gram(self, total: Array, tile: Array) -> None:
        if len(total) > _NARROW and tile.dtype == np.float64:
            lapack.add_gram(total, tile)
        elif len(total) > _NARROW and 0 < len(tile) <= _FLOAT32_TERMS:
            lapack.add_float32_gram(total, tile)
        else:
            self.add_product(total, tile, tile)  # NumPy sees that it is symmetric

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        if left.dtype == right.dtype == np.float64:
            if max(total.shape) <= _NARROW:
                total += np.dot(left.T, right)
            else:
                lapack.add_product(total, left, right)
        else:
            for start in range(0, len(left), _FLOAT32_TERMS):
                rows = slice(start, start + _FLOAT32_TERMS)
                total += np.dot(left[rows].T, right[rows])

    def add_by_class(self, total: Array, tile: Array, codes: Indices, weights: Vector) -> None:
        present: Any = slice(None)
        if len(total) > 2 * len(tile):
            present, codes = np.unique(codes, return_inverse=True)
        members = (weights, codes, np.arange(len(tile) + 1))
        count = len(total) if isinstance(present, slice) else len(present)
        total[present] += scipy.sparse.csc_array(members, (count, len(tile))) @ tile

    def triangularize(self, X: Array, Y: Array) -> tuple[Array, Array, Array]:
        lapack.householder_qr(X, Y)
        k = min(X.shape)
        return np.triu(X[:k]), Y[:k].copy(), np.einsum("ij,ij->j", Y[k:], Y[k:])

    def eigh(self, matrix: Matrix) -> tuple[Vector, Matrix]:
        return scipy.linalg.eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False)

    def svd(self, matrix: Matrix) -> tuple[Matrix, Vector, Matrix]:
        return scipy.linalg.svd(matrix, full_matrices=False, check_finite=False)


def _subtract_row(tile: Array, row: Array, out: Array) -> None:
    n, p = tile.shape
    if 1 < p <= _NARROW and n >= _LONG_ROW and tile.flags.c_contiguous and out.flags.c_contiguous:
        joined = _LONG_ROW // p
        whole = n - n % joined
        shape = (-1, joined * p)
        long_out = out[:whole].reshape(shape)
        np.subtract(tile[:whole].reshape(shape), np.tile(row, joined), out=long_out)
        tile = tile[whole:]
        out = out[whole:]
    np.subtract(tile, row, out=out)
