"""The Gram matrix of all the levels, K = [[diag(d), B], [Bᵀ, C]], split at the largest factor."""

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from dridge.core.arrays import Indices, Matrix, Vector, level_mask, spans
from dridge.core.memory import MB, count_within
from dridge.summaries.sparse_gram import SparseGram, pairs_bytes

#: A sparse product takes so many times as long for each pair of values as a dense one, and making
#: a dense result sparse as long as so many more rows.
_SPARSE_COST = 400
_MORE_ROWS = 500
_CACHED_ENTRIES = 2**18
#: More groups of levels than this take longer to multiply one by one than they save.
_MOST_GROUPS = 1000


class LevelCounts:
    def __init__(self, gram: SparseGram) -> None:
        p = len(gram.counts)
        #: The largest comes first, and the intercept last.
        self.factors = [slice(*span) for span in sorted(gram.spans, key=lambda s: s[0] - s[1])]
        self.factors.append(slice(p, p + 1))
        self.weights = np.append(gram.counts, gram.weight)  #: K's diagonal
        self.largest = self.factors[0]
        is_other = np.append(level_mask(gram.spans, p), True)
        is_other[self.largest] = False
        self.others = np.flatnonzero(is_other)

        pairs = gram.pairs.matrix()

        def with_others(own: slice | Indices) -> csr_array:
            """The pairs of these levels with the others, and with the intercept."""
            others = self.others[:-1]
            block = pairs[:, others][own]
            turned = pairs[others][:, own]
            if turned.nnz:
                block = block + turned.T
            return narrowed(scipy.sparse.hstack([block, csr_array(gram.counts[own, None])], "csr"))

        self.cross = with_others(self.largest)  #: B
        weights = self.weights[self.others]
        last = csr_array(np.append(weights[:-1], 0)[None])
        off_diagonal = scipy.sparse.vstack([with_others(self.others[:-1]), last], "csr")
        self.inner = csr_array(off_diagonal + scipy.sparse.diags_array(weights))  #: C
        self._grouped: tuple[Indices, csr_array] | None = None

    def times(self, coef: Matrix) -> Matrix:
        """K times coefficients of shape (p + 1, any)."""
        largest = self.largest
        others = self.others
        product = np.zeros_like(coef)
        product[largest] = self.weights[largest, None] * coef[largest] + self.cross @ coef[others]
        product[others] = self.cross.T @ coef[largest] + self.inner @ coef[others]
        return product

    def between(self, first: slice, second: slice) -> csr_array:
        """The block of two factors. The `second` is not the largest."""

        def among_others(factor: slice) -> slice:
            return slice(*np.searchsorted(self.others, [factor.start, factor.stop]))

        rows = self.cross if first == self.largest else self.inner[among_others(first)]
        return rows[:, among_others(second)]

    def products(self, values: Vector) -> Matrix:
        """The upper triangle of Bᵀ diag(`values`) B. The lower may hold anything."""
        if self._grouped is None:
            return _products(self.cross, values)
        firsts, by_group = self._grouped
        return (values[firsts] @ by_group).reshape(len(self.others), -1)

    def group(self, kinds: Vector, spare_bytes: int) -> None:
        """Prepare for many `products`, whose values are equal for equal weights and `kinds`."""
        m = len(self.others)
        weights = self.weights[self.largest]
        keys = weights + 1j * kinds if np.ptp(kinds) else weights
        _, firsts, group_of = np.unique(keys, return_index=True, return_inverse=True)
        lengths = np.diff(self.cross.indptr).astype(np.float64)
        n_entries = np.minimum(np.bincount(group_of, lengths**2 + lengths), m * (m + 1)).sum() / 2
        if len(firsts) > _MOST_GROUPS or 2 * pairs_bytes(n_entries) > spare_bytes:
            return
        order = np.argsort(group_of, kind="stable")
        products = []
        for levels in np.split(order, np.cumsum(np.bincount(group_of))[:-1]):
            rows = self.cross[levels]
            product = rows.T @ rows if _is_sparse(rows) else _products(rows, np.ones(len(levels)))
            upper = scipy.sparse.triu(scipy.sparse.coo_array(product))
            places = upper.row.astype(np.int32) * m + upper.col
            products.append(
                csr_array((upper.data, places, np.array([0, upper.nnz], np.int32)), (1, m * m))
            )
        self._grouped = firsts, scipy.sparse.vstack(products, "csr")

    def ungroup(self) -> None:
        self._grouped = None


def narrowed(matrix: csr_array) -> csr_array:
    """With 32-bit indices if they suffice. SciPy keeps 64 once any operand has had them."""
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix)
    return matrix


def times_rows(values: Vector, rows: csr_array) -> csr_array:
    """diag(`values`) times `rows`."""
    data = rows.data * np.repeat(values, np.diff(rows.indptr))
    return csr_array((data, rows.indices, rows.indptr), rows.shape)


def _is_sparse(rows: csr_array) -> bool:
    """Whether the product of these rows with themselves is faster as that of a sparse matrix."""
    n, m = rows.shape
    pairs = np.square(np.diff(rows.indptr), dtype=np.float64).sum()
    return bool(_SPARSE_COST * pairs <= (n + _MORE_ROWS) * m**2)


def _products(rows: csr_array, values: Vector) -> Matrix:
    m = rows.shape[1]
    total = np.zeros((m, m))
    if not (rows.nnz and values.any()):
        return total
    if _is_sparse(rows):
        # The rows are met in no order, so only as many are taken at a time as stay in the cache.
        for some in spans(
            len(values), max(_CACHED_ENTRIES, m * m // 4) * len(values) // rows.nnz + 1
        ):
            block = rows[some]
            total += (times_rows(values[some], block).T @ block).toarray().T
        return total
    for some in spans(len(values), count_within(4 * MB, row=m)):
        block = rows[some].toarray()
        block *= np.sqrt(values[some, None])
        total += block.T @ block
    return total
