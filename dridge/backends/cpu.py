"""The backend for the host's own cores."""

from contextlib import AbstractContextManager

import numpy as np
import scipy.linalg
import scipy.sparse

from dridge.backends import lapack
from dridge.backends.base import Backend, Uploader, Workspace
from dridge.core.arrays import Array, Indices, Matrix, Vector, spans

#: The error bound for float32 does not hold for longer sums.
_FLOAT32_TERMS = 4096
#: Up to this many columns NumPy's BLAS is faster than SciPy's, and its temporary result is small.
_NARROW = 128
#: A lower triangle is added in bands of so many rows.
_BAND = 128
#: NumPy starts its loop anew for each row, so short rows are joined into ones of about this length.
_LONG_ROW = 1024


class CpuBackend(Backend):
    device = "cpu"
    tile_bytes = 2**21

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
        elif len(total) > _NARROW and len(tile) <= _FLOAT32_TERMS:
            part = np.zeros(total.shape, np.float32)
            lapack.add_gram(part, tile)
            for band in spans(len(total), _BAND):
                total[band, : band.stop] += part[band, : band.stop]
        else:
            self.add_product(total, tile, tile)  # NumPy sees that it is symmetric

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        if not left.dtype == right.dtype == np.float64:
            for rows in spans(len(left), _FLOAT32_TERMS):
                total += np.dot(left[rows].T, right[rows])
        elif max(total.shape) <= _NARROW:
            total += np.dot(left.T, right)
        else:
            lapack.add_product(total, left, right)

    def add_by_class(self, total: Array, tile: Array, codes: Indices, weights: Vector) -> None:
        if len(total) > 2 * len(tile):  # most classes have no row here, and take no time
            present, places = np.unique(codes, return_inverse=True)
            total[present] += _sums_by_class(tile, places, weights, len(present))
        else:
            total += _sums_by_class(tile, codes, weights, len(total))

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


def _sums_by_class(tile: Array, codes: Indices, weights: Vector, n_classes: int) -> Array:
    n = len(tile)
    return scipy.sparse.csc_array((weights, codes, np.arange(n + 1)), (n_classes, n)) @ tile
