"""Cross-products of sparse tiles, in a time that follows their non-zeros.

Centring would fill a sparse column in. But where at least half of the weight lies on zeros, the
mean is no larger than the spread, and correcting for it afterwards costs at most one bit. So only
the mostly full columns are shifted.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from dridge.core.arrays import Matrix, Vector, spans
from dridge.core.memory import array_bytes
from dridge.summaries.mean import Mean

Sparse: TypeAlias = Any  #: a float64 SciPy sparse array with no duplicate entries


#: SciPy adds terms one after another, and longer sums would be less accurate than BLAS's are.
SPARSE_TERMS = 512
#: Runs of that many rows are multiplied in one call, until their products have this many entries.
_BATCH_ENTRIES = 2**17


def _weighted_sums(tile: Sparse, weights: Vector) -> Vector:
    """Σ w x for each column, by NumPy's pairwise summation."""
    tile = tile.tocsc()
    sums = np.zeros(tile.shape[1])
    filled = np.diff(tile.indptr) > 0
    is_even = (weights == 1).all()
    terms = tile.data if is_even else tile.data * weights.take(tile.indices)
    sums[filled] = np.add.reduceat(terms, tile.indptr[:-1][filled])
    return sums


def less_row(tile: Sparse, row: Vector) -> Sparse:
    """`tile` with `row`, which is mostly zeros, subtracted from each of its rows."""
    if not row.any():
        return tile
    n = tile.shape[0]
    one = scipy.sparse.csr_array(row[None])
    starts = np.arange(n + 1, dtype=scipy.sparse.get_index_dtype(maxval=n * one.nnz)) * one.nnz
    rows = np.tile(one.data, n), np.tile(one.indices, n), starts
    return tile - scipy.sparse.csr_array(rows, tile.shape)


def shift_full_columns(tile: Sparse, weights: Vector) -> tuple[Sparse, Mean]:
    """`tile` less the origin of its weighted mean, which is 0 for sparse columns, and that mean."""
    total = float(weights.sum())
    shares = weights / total
    filled = type(tile)(
        ((tile.data != 0).astype(np.float64), tile.indices, tile.indptr), tile.shape
    )
    origin = np.zeros(tile.shape[1])
    is_full = filled.T @ shares > 0.5
    if is_full.any():
        means = tile.T @ shares
        # A constant column must come out as exactly 0.
        heaviest = int(np.argmax(weights))
        row = tile[heaviest : heaviest + 1].toarray()[0]
        origin[is_full] = np.where(abs(means - row) <= 1e-10 * abs(row), row, means)[is_full]
    shifted = less_row(tile, origin)
    return shifted, Mean(total, origin, _weighted_sums(shifted, weights) / total)


def sparse_variances(shifted: Sparse, mean: Mean, weights: Vector) -> Vector:
    """Those of the columns, from what `shift_full_columns` gives."""
    squares = weights @ shifted.power(2) / mean.weight
    return np.maximum(squares - mean.offset**2, 0)


def batch_bytes(p: int, t: int) -> int:
    """What `add_sparse_products` may take for each row, where it has several runs in hand."""
    n_entries = min(p * (p + t + 1), _BATCH_ENTRIES // 2)
    return array_bytes(entries=(4, n_entries)) // SPARSE_TERMS


def add_sparse_products(xx: Matrix, xy: Matrix, X: Sparse, Y: Matrix) -> None:
    """Add XᵀX to `xx` and XᵀY to `xy`, summing each run of `SPARSE_TERMS` rows apart."""
    X = X.tocsr()
    n, p = X.shape
    t = Y.shape[1]
    counts = np.diff(X.indptr).astype(np.int64)
    pairs = np.add.reduceat(counts**2, np.arange(0, n, SPARSE_TERMS)).max()
    runs = max(_BATCH_ENTRIES // int(min(pairs, p * p) + p * (t + 1)), 1)
    for rows in spans(n, runs * SPARSE_TERMS):
        ends = X.indptr[rows.start : rows.stop + 1]
        entries = slice(ends[0], ends[-1])
        stored = X.data[entries], X.indices[entries], ends - ends[0]
        part = scipy.sparse.csr_array(stored, (len(ends) - 1, p))  # slicing X takes longer
        # Given columns of its own, each run has its product in p rows of its own.
        run = np.arange(part.shape[0], dtype=part.indices.dtype) // SPARSE_TERMS
        columns = part.indices + np.repeat(run * p, counts[rows])
        height = (int(run[-1]) + 1) * p
        apart = scipy.sparse.csc_array((part.data, columns, part.indptr), (height, len(run)))
        product = apart.tocsr() @ part
        starts = np.repeat(np.arange(height) % p * p, np.diff(product.indptr))
        np.add.at(xx.reshape(-1), starts + product.indices, product.data)
        xy += (apart @ Y[rows]).reshape(height // p, p, t).sum(axis=0)
